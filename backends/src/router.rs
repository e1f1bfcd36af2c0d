//! One transport made of two, with each peer reached through one of them.

use dunlin_core::transport::{
    Flow, Loss, MIN_FRAME_LIMIT, Moved, Peer, Sent, Sink, Transfer, Transport, Wake,
};

/// The most polls in a row that end early, without a look at the second transport.
const MAX_SKIPS: u8 = 8;

/// Which transport reaches a peer, and the peer's number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The router's first transport.
    First(Peer),
    /// The router's second transport.
    Second(Peer),
}

/// Maps the engine's peers to those of a [`Router`]'s transports, and back.
pub trait Routes {
    /// The way to a peer. It must not change while the peer is in use.
    fn route(&self, peer: Peer) -> Route;

    /// The inverse of [`route`](Self::route).
    fn peer(&self, route: Route) -> Peer;
}

/// Picks one of two transports for each peer. Either may be absent, or another router.
///
/// The first is the fast path, and is polled first. A peer that is routed to an
/// absent transport is reported [`Unreachable`](Loss::Unreachable). It has no
/// [`remote_memory`](Transport::remote_memory): nothing binds its routes to report a move's end truly.
#[derive(Debug)]
pub struct Router<A, B, R> {
    first: Option<A>,
    second: Option<B>,
    routes: R,
    skips: u8,
    /// A peer with no transport, to be reported by the next poll.
    stranded: Option<Peer>,
}

/// Evaluates `$call` with the peer's transport and its number there, or else `$absent`.
macro_rules! routed {
    ($router:ident.$borrow:ident(), $peer:ident, |$transport:ident| $call:expr, $absent:expr) => {
        match ($router.routes.route($peer), $router.first.$borrow(), $router.second.$borrow()) {
            (Route::First($peer), Some($transport), _) => $call,
            (Route::Second($peer), _, Some($transport)) => $call,
            _ => $absent,
        }
    };
}

impl<A, B, R> Router<A, B, R> {
    /// Joins two transports.
    pub const fn new(first: Option<A>, second: Option<B>, routes: R) -> Self {
        Self { first, second, routes, skips: 0, stranded: None }
    }

    /// The first transport's place, which can be filled while running.
    pub const fn first_mut(&mut self) -> &mut Option<A> {
        &mut self.first
    }

    /// The second transport's place, which can be filled while running.
    pub const fn second_mut(&mut self) -> &mut Option<B> {
        &mut self.second
    }

    #[cold]
    fn strand(&mut self, peer: Peer) -> Sent {
        self.stranded = Some(peer);
        Sent::Full
    }
}

impl<A: Transport, B: Transport, R: Routes> Transport for Router<A, B, R> {
    #[inline]
    fn frame_limit(&self, peer: Peer) -> usize {
        routed!(self.as_ref(), peer, |transport| transport.frame_limit(peer), MIN_FRAME_LIMIT)
    }

    #[inline]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        routed!(self.as_mut(), peer, |transport| transport.send(peer, len, fill), self.strand(peer))
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let routes = &self.routes;
        let mut near = Renumbered::new(sink, |peer| routes.peer(Route::First(peer)));
        let mut worked = self.first.as_mut().is_some_and(|first| first.poll(&mut near));
        if let Some(second) = &mut self.second {
            if near.has_had_enough() && self.skips < MAX_SKIPS {
                self.skips += 1;
                return true;
            }
            self.skips = 0;
            worked |= second.poll(&mut Renumbered::new(sink, |peer| routes.peer(Route::Second(peer))));
        }
        if let Some(peer) = self.stranded {
            self.stranded = None;
            sink.lost(peer, Loss::Unreachable);
            return true;
        }
        worked
    }

    #[inline]
    fn poll_peer(&mut self, peer: Peer, spin_count: u32, sink: &mut impl Sink) {
        if let (Route::First(inner), Some(first)) = (self.routes.route(peer), &mut self.first) {
            first.poll_peer(inner, spin_count, &mut Renumbered::new(sink, |_| peer));
        }
    }

    #[inline]
    fn fragment_limit(&self, peer: Peer, bytes: u64) -> usize {
        routed!(self.as_ref(), peer, |transport| transport.fragment_limit(peer, bytes), MIN_FRAME_LIMIT)
    }

    #[inline]
    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        routed!(self.as_mut(), peer, |transport| transport.send_fragment(peer, len, fill), self.strand(peer))
    }

    fn check(&mut self, peer: Peer) {
        routed!(self.as_mut(), peer, |transport| transport.check(peer), self.stranded = Some(peer));
    }

    fn prepare_sleep(&mut self) -> Wake {
        if self.stranded.is_some() {
            return Wake::Now;
        }
        let first = self.first.as_mut().map_or(Wake::Arranged, A::prepare_sleep);
        let second = self.second.as_mut().map_or(Wake::Arranged, B::prepare_sleep);
        match (first, second) {
            (Wake::Now, _) | (_, Wake::Now) => Wake::Now,
            (Wake::Arranged, other) | (other, Wake::Arranged) => other,
            _ => Wake::Unknown,
        }
    }

    fn disconnect(&mut self, peer: Peer) {
        routed!(self.as_mut(), peer, |transport| transport.disconnect(peer), self.stranded = Some(peer));
    }

    fn abandon(&mut self, peer: Peer) {
        routed!(self.as_mut(), peer, |transport| transport.abandon(peer), self.stranded = Some(peer));
    }

    fn leave(&mut self) -> bool {
        // Both say goodbye at once: a peer on one side may be waiting for a peer on the other.
        self.first.as_mut().is_none_or(A::leave) & self.second.as_mut().is_none_or(B::leave)
    }
}

/// Gives a transport's findings to the engine under the engine's numbers.
pub struct Renumbered<'a, S, F> {
    sink: &'a mut S,
    peer: F,
    enough: bool,
}

impl<'a, S, F: Fn(Peer) -> Peer> Renumbered<'a, S, F> {
    /// `peer` gives the engine's number for the transport's.
    #[inline]
    pub fn new(sink: &'a mut S, peer: F) -> Self {
        Self { sink, peer, enough: false }
    }

    /// Whether the sink has answered a frame with [`Flow::Enough`].
    #[inline]
    pub fn has_had_enough(&self) -> bool {
        self.enough
    }
}

impl<S: Sink, F: Fn(Peer) -> Peer> Sink for Renumbered<'_, S, F> {
    #[inline(always)]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        let flow = self.sink.frame((self.peer)(from), frame);
        self.enough |= flow == Flow::Enough;
        flow
    }

    #[inline]
    fn drained(&mut self, peer: Peer) {
        self.sink.drained((self.peer)(peer));
    }

    #[inline]
    fn moved(&mut self, transfer: Transfer, outcome: Moved) {
        self.sink.moved(transfer, outcome);
    }

    #[inline]
    fn lost(&mut self, peer: Peer, loss: Loss) {
        self.sink.lost((self.peer)(peer), loss);
    }
}
