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

    /// How to sleep when each transport names a descriptor: on an epoll set that holds both, say.
    fn join_descriptors(&mut self, first: i32, second: i32) -> Wake {
        let _ = (first, second);
        Wake::Unknown
    }
}

/// Picks one of two transports for each peer. Either may be absent, or another router.
///
/// The first is the fast path: it is polled first and its calls are inlined. A peer that is routed to an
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
            (Route::Second($peer), _, Some($transport)) => out_of_line(move || $call),
            _ => $absent,
        }
    };
}

/// Keeps the second transport's code out of the first one's path.
#[inline(never)]
fn out_of_line<T>(call: impl FnOnce() -> T) -> T {
    call()
}

impl<A, B, R> Router<A, B, R> {
    /// Joins two transports.
    pub const fn new(first: Option<A>, second: Option<B>, routes: R) -> Self {
        Self { first, second, routes, skips: 0, stranded: None }
    }

    /// The first transport.
    pub const fn first(&self) -> Option<&A> {
        self.first.as_ref()
    }

    /// The second transport.
    pub const fn second(&self) -> Option<&B> {
        self.second.as_ref()
    }

    /// The mapping.
    pub const fn routes(&self) -> &R {
        &self.routes
    }

    /// The first transport's place, which can be filled while running.
    pub const fn first_mut(&mut self) -> &mut Option<A> {
        &mut self.first
    }

    /// The second transport's place, which can be filled while running.
    pub const fn second_mut(&mut self) -> &mut Option<B> {
        &mut self.second
    }

    /// The mapping, to add or drop peers.
    pub const fn routes_mut(&mut self) -> &mut R {
        &mut self.routes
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

    #[cfg_attr(unix, inline(always))]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        routed!(self.as_mut(), peer, |transport| transport.send(peer, len, fill), self.strand(peer))
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let routes = &self.routes;
        let (mut worked, mut enough) = (false, false);
        if let Some(first) = &mut self.first {
            let mut sink = Renumbered { sink, peer: |peer| routes.peer(Route::First(peer)), enough };
            worked = first.poll(&mut sink);
            enough = sink.enough;
        }
        if let Some(second) = &mut self.second {
            if enough && self.skips < MAX_SKIPS {
                self.skips += 1;
                return true;
            }
            self.skips = 0;
            let mut sink = Renumbered { sink, peer: |peer| routes.peer(Route::Second(peer)), enough };
            worked |= out_of_line(|| second.poll(&mut sink));
        }
        if let Some(peer) = self.stranded {
            self.stranded = None;
            sink.lost(peer, Loss::Unreachable);
            return true;
        }
        worked
    }

    #[cfg_attr(unix, inline(always))]
    fn poll_peer(&mut self, peer: Peer, spin_count: u32, sink: &mut impl Sink) {
        if let (Route::First(inner), Some(first)) = (self.routes.route(peer), &mut self.first) {
            first.poll_peer(inner, spin_count, &mut Renumbered { sink, peer: |_| peer, enough: false });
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
            (Wake::Descriptor(first), Wake::Descriptor(second)) => {
                self.routes.join_descriptors(first, second)
            }
            _ => Wake::Unknown,
        }
    }

    fn disconnect(&mut self, peer: Peer) {
        routed!(self.as_mut(), peer, |transport| transport.disconnect(peer), self.stranded = Some(peer));
    }

    fn leave(&mut self) -> bool {
        // Both say goodbye at once: a peer on one side may be waiting for a peer on the other.
        self.first.as_mut().is_none_or(A::leave) & self.second.as_mut().is_none_or(B::leave)
    }
}

/// Gives a transport's findings to the engine under the engine's numbers.
struct Renumbered<'a, S, F> {
    sink: &'a mut S,
    peer: F,
    enough: bool,
}

impl<S: Sink, F: Fn(Peer) -> Peer> Sink for Renumbered<'_, S, F> {
    #[cfg_attr(unix, inline(always))]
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
