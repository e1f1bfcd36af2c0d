//! The transports of a Linux process, as one. Each peer, of any job, has an endpoint on one of them.

mod external;
mod join_segment;
mod neighbours;
mod overseer;
mod policy;
mod vigil;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use dunlin_backends::router::Renumbered;
use dunlin_core::raw::in_own_frame;
use dunlin_core::transport::{
    Direction, MIN_FRAME_LIMIT, Medium, MemoryOf, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Span,
    Started, Transfer, Transport, Wake,
};
use dunlin_shm::Shm;

pub(crate) use self::external::{ExternalPeers, Reach};
pub(crate) use self::neighbours::Neighbours;
pub(crate) use self::overseer::Overseer;
pub(crate) use self::policy::Policy;
pub(crate) use self::vigil::{Vigil, ring_alarms};
use crate::reactor::Reactor;
use crate::remote::{Remote, either};
use crate::{Error, Settings};

/// The most polls in a row that end with shared memory, because that had what a caller waits for.
const MAX_SKIPS: u8 = 8;

/// Shared memory within a host, TCP or verbs beyond it, and any of them to the jobs that have joined this one.
pub struct Network {
    shm: Option<Shm>,
    neighbours: Neighbours,
    remote: Option<Box<Remote>>,
    /// `None` until the program first opens a port or meets another job.
    external: Option<Box<ExternalPeers>>,
    job_size: u32,
    skips: u8,
    reactor: Arc<Reactor>,
    policy: Arc<Policy>,
    pub(crate) overseer: Option<Overseer>,
}

/// The transport that reaches a peer. In shared memory, the peer goes by its place there.
enum Endpoint<S, R> {
    Shm(S, Peer),
    Remote(R),
    /// It has not been introduced, or its join segment has reported it lost.
    None,
}

/// Evaluates `$call` with the peer's transport and its number there, or else `$absent`.
macro_rules! at {
    ($endpoint:expr, $peer:ident, |$transport:ident| $call:expr, $absent:expr) => {
        match $endpoint {
            Endpoint::Shm($transport, $peer) => $call,
            Endpoint::Remote(remote) => either!(remote, |$transport| $call),
            Endpoint::None => $absent,
        }
    };
}

use at;

impl Network {
    pub(crate) fn new(
        shm: Option<Shm>,
        neighbours: Neighbours,
        remote: Option<Remote>,
        settings: &Settings,
        job_size: u32,
    ) -> io::Result<Self> {
        let reactor = Arc::new(Reactor::new(shm.as_ref().map(Shm::doorbell))?);
        let (remote, policy) = (remote.map(Box::new), Arc::new(Policy::new(settings)));
        Ok(Self {
            shm,
            neighbours,
            remote,
            external: None,
            job_size,
            skips: 0,
            reactor,
            policy,
            overseer: None,
        })
    }

    fn endpoint(&self, peer: Peer) -> Endpoint<&Shm, &Remote> {
        match (self.neighbours.place_of(peer), &self.shm, &self.remote, &self.external) {
            (Some(place), Some(shm), ..) => Endpoint::Shm(shm, place),
            (_, _, Some(remote), _) if peer.0 < self.job_size => Endpoint::Remote(remote),
            (.., external) => external.as_ref().map_or(Endpoint::None, |external| external.endpoint(peer)),
        }
    }

    #[inline]
    fn endpoint_mut(&mut self, peer: Peer) -> Endpoint<&mut Shm, &mut Remote> {
        match (self.neighbours.place_of(peer), &mut self.shm, &mut self.remote, &mut self.external) {
            (Some(place), Some(shm), ..) => Endpoint::Shm(shm, place),
            (_, _, Some(remote), _) if peer.0 < self.job_size => Endpoint::Remote(remote),
            (.., external) => {
                external.as_mut().map_or(Endpoint::None, |external| external.endpoint_mut(peer))
            }
        }
    }

    /// Has the next poll report the loss of a peer with no endpoint.
    #[cold]
    fn mark_lost(&mut self, peer: Peer) -> Sent {
        self.external.iter_mut().for_each(|external| external.mark_lost(peer));
        Sent::Full
    }

    #[inline(never)]
    fn poll_afar(&mut self, sink: &mut impl Sink) -> bool {
        self.skips = 0;
        let remote = self.remote.as_deref_mut().is_some_and(|remote| either!(remote, |it| it.poll(sink)));
        remote | self.external.as_mut().is_some_and(|external| external.poll(sink, &self.reactor))
    }

    /// Tells the engine what no transport can: of the launcher's notices, and of alarms.
    pub(crate) fn attend(engine: &mut crate::Engine<'_, Self>, now: Duration) {
        Overseer::pass_on_deaths(engine, now);
        ring_alarms(engine);
    }

    pub(crate) fn reactor(&self) -> Arc<Reactor> {
        self.reactor.clone()
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.policy.clone()
    }

    pub(crate) fn external_peers(&mut self) -> Option<&mut ExternalPeers> {
        self.external.as_deref_mut()
    }

    /// The same, made the first time.
    pub(crate) fn expect_external_peers(&mut self) -> io::Result<&mut ExternalPeers> {
        if let Some(shm) = &mut self.shm {
            shm.wake_by_descriptor(true)?;
        }
        Ok(self.external.get_or_insert_with(|| Box::new(ExternalPeers::new(self.job_size))))
    }

    /// The ranks that share memory with this one, in rising order.
    pub(crate) fn neighbours(&self) -> impl Iterator<Item = u32> {
        self.neighbours.ranks()
    }

    pub(crate) fn segment(&self) -> Option<dunlin_shm::Segment> {
        self.shm.as_ref().map(Shm::segment)
    }

    /// Whether anything outside the job could end a wait: an open port, a pending connect or a joined job.
    pub(crate) fn is_open_to_outside(&self) -> bool {
        self.external.as_deref().is_some_and(ExternalPeers::are_expected)
    }

    /// Adds all that the transports know of an error's cause to a text that ends with it.
    pub(crate) fn elaborate(&self, error: Error, mut text: String) -> String {
        let Error::PeerLost { peer, .. } = error else { return text };
        if let Some(process) = self.external.as_ref().and_then(|external| external.process_of(peer)) {
            text = text.replacen("of another job", &format!("(process {process}) of another job"), 1);
        }
        let Endpoint::Remote(remote) = self.endpoint(peer) else { return text };
        remote.explain_loss(peer).map_or_else(|| text.clone(), |cause| format!("{text}: {cause}"))
    }
}

impl Transport for Network {
    #[inline]
    fn frame_limit(&self, peer: Peer) -> usize {
        let last_known =
            || self.external.as_ref().map_or(MIN_FRAME_LIMIT, |external| external.frame_limit(peer));
        at!(self.endpoint(peer), peer, |transport| transport.frame_limit(peer), last_known())
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        match (self.neighbours.place_of(peer), &mut self.shm) {
            (Some(place), Some(shm)) => shm.send(place, len, fill),
            _ => in_own_frame(move || {
                at!(
                    self.endpoint_mut(peer),
                    peer,
                    |transport| transport.send(peer, len, fill),
                    self.mark_lost(peer)
                )
            }),
        }
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut near = Renumbered::new(sink, |place| self.neighbours.peer_at(place));
        let worked = match &mut self.shm {
            Some(shm) => shm.poll(&mut near),
            None => false,
        };
        if self.remote.is_none() & self.external.is_none() {
            worked
        } else if near.has_had_enough() && self.skips < MAX_SKIPS {
            self.skips += 1;
            true
        } else {
            self.poll_afar(sink) | worked
        }
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.remote.is_none() & self.external.is_none() && self.shm.as_ref().is_none_or(Shm::is_idle)
    }

    #[inline(always)]
    fn poll_peer(&mut self, peer: Peer, spin_count: u32, sink: &mut impl Sink) {
        if let (Some(place), Some(shm)) = (self.neighbours.place_of(peer), &mut self.shm) {
            shm.poll_peer(place, spin_count, &mut Renumbered::new(sink, |_| peer));
        }
    }

    #[inline]
    fn pause(&self) {
        if self.remote.is_none() {
            std::hint::spin_loop();
        }
    }

    fn fragment_limit(&self, peer: Peer, bytes: u64) -> usize {
        at!(self.endpoint(peer), peer, |transport| transport.fragment_limit(peer, bytes), MIN_FRAME_LIMIT)
    }

    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        at!(
            self.endpoint_mut(peer),
            peer,
            |transport| transport.send_fragment(peer, len, fill),
            self.mark_lost(peer)
        )
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    fn medium(&self, peer: Peer) -> Medium {
        match self.endpoint(peer) {
            #[cfg(feature = "verbs")]
            Endpoint::Remote(Remote::Verbs(verbs)) if !verbs.falls_back(peer) => Medium::Verbs,
            Endpoint::Remote(_) => Medium::Tcp,
            // Only a join segment takes away the endpoint of a peer that was in use.
            Endpoint::Shm(..) | Endpoint::None => Medium::SharedMemory,
        }
    }

    fn check(&mut self, peer: Peer) {
        at!(self.endpoint_mut(peer), peer, |transport| transport.check(peer), _ = self.mark_lost(peer));
    }

    /// The descriptors go to the reactor, on which an `Mpi` sleeps.
    fn prepare_sleep(&mut self) -> Wake {
        let mut sources = self.reactor.sources();
        self.shm.iter_mut().for_each(|shm| sources.add(shm.prepare_sleep()));
        self.remote
            .iter_mut()
            .for_each(|remote| sources.add(either!(&mut **remote, |it| it.prepare_sleep())));
        self.external.iter_mut().for_each(|external| external.prepare_sleep(&mut sources));
        self.overseer.iter_mut().for_each(|overseer| sources.add(overseer.prepare_sleep()));
        Wake::Arranged
    }

    fn disconnect(&mut self, peer: Peer) {
        self.external.iter_mut().for_each(|external| external.note_parting(peer));
        at!(self.endpoint_mut(peer), peer, |transport| transport.disconnect(peer), _ = self.mark_lost(peer));
    }

    fn abandon(&mut self, peer: Peer) {
        match (&self.overseer, self.external.as_ref().and_then(|external| external.name_of(peer))) {
            (Some(overseer), Some(name)) => overseer.evict(name.rank.0, Some(name.job)),
            (Some(overseer), None) if peer.0 < self.job_size => overseer.evict(peer.0, None),
            _ => {}
        }
        at!(self.endpoint_mut(peer), peer, |transport| transport.abandon(peer), _ = self.mark_lost(peer));
    }

    /// All say goodbye at once: a peer on one may be waiting for a peer on another.
    fn leave(&mut self) -> bool {
        self.shm.as_mut().is_none_or(Shm::leave)
            & self.remote.as_deref_mut().is_none_or(|remote| either!(remote, |it| it.leave()))
            & self.external.as_deref_mut().is_none_or(ExternalPeers::leave)
    }
}

// SAFETY: a peer's regions go to the one transport that its endpoint names, and only that one reports its moves and
// its loss. The job's TCP has no address for a neighbour, so it takes no call from one; a join segment reports only
// its own members, and the other TCP only those that were added to it. An endpoint changes only after that report,
// and a peer with none, whose loss `poll` reports by itself, is given no region. Memory is exposed only
// on the two transports between hosts, and `conceal` reaches both.
#[allow(unsafe_code)]
unsafe impl RemoteMemory for Network {
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        at!(self.endpoint_mut(peer), peer, |transport| transport.register(peer, source), None)
    }

    fn announced(&mut self, peer: Peer, remote_key: RemoteKey) {
        if let Endpoint::Shm(shm, place) = self.endpoint_mut(peer) {
            shm.announced(place, remote_key);
        }
    }

    fn deregister(&mut self, peer: Peer, remote_key: RemoteKey) {
        at!(self.endpoint_mut(peer), peer, |transport| transport.deregister(peer, remote_key), ());
    }

    fn get(&mut self, peer: Peer, remote_key: RemoteKey, target: Region, transfer: Transfer) -> bool {
        at!(
            self.endpoint_mut(peer),
            peer,
            |transport| transport.get(peer, remote_key, target, transfer),
            false
        )
    }

    fn has_departed(&mut self, peer: Peer) -> bool {
        self.neighbours
            .place_of(peer)
            .zip(self.shm.as_mut())
            .is_some_and(|(place, shm)| shm.has_departed(place))
    }

    fn can_copy(&mut self, peer: Peer) -> bool {
        at!(self.endpoint_mut(peer), peer, |transport| transport.can_copy(peer), false)
    }

    unsafe fn copy(&mut self, peer: Peer, direction: Direction, local: Region, remote: &[Span]) -> bool {
        // SAFETY: the caller's promise is passed on, for the same peer.
        unsafe {
            at!(
                self.endpoint_mut(peer),
                peer,
                |transport| transport.copy(peer, direction, local, remote),
                false
            )
        }
    }

    fn can_access(&mut self, peer: Peer) -> bool {
        at!(self.endpoint_mut(peer), peer, |transport| transport.can_access(peer), false)
    }

    fn expose(&mut self, peer: Peer, name: u64, memory: Region) -> Option<RemoteKey> {
        let Endpoint::Remote(remote) = self.endpoint_mut(peer) else { return None };
        either!(remote, |transport| transport.expose(peer, name, memory))
    }

    fn conceal(&mut self, name: u64) {
        let external = self.external.as_deref_mut().and_then(ExternalPeers::remote_mut);
        for remote in self.remote.as_deref_mut().into_iter().chain(external) {
            either!(remote, |transport| transport.conceal(name));
        }
    }

    fn access(
        &mut self,
        peer: Peer,
        direction: Direction,
        remote: (RemoteKey, u64),
        local: Region,
        transfer: Transfer,
    ) -> Started {
        at!(
            self.endpoint_mut(peer),
            peer,
            |transport| transport.access(peer, direction, remote, local, transfer),
            Started::Never
        )
    }
}
