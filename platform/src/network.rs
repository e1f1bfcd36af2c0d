//! The transports of a Linux process, as one.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use dunlin_backends::router::{Route, Router, Routes};
use dunlin_core::transport::{
    MemoryOf, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Transfer, Transport, Wake,
};
use dunlin_shm::Shm;
use rustix::event::epoll;

use crate::external_peers::{Beyond, Boundary, ExternalPeers, Policy, include};
use crate::remote::Remote;
use crate::{Error, Settings};

/// The ranks that share memory with this one.
pub(crate) struct Neighbours {
    /// The first of them, and how many follow it without a gap. Nearly always that is all.
    first: u32,
    run: u32,
    /// The others, in rising order.
    rest: Box<[u32]>,
}

impl Neighbours {
    pub fn new(ranks: Vec<u32>) -> Self {
        let first = ranks.first().copied().unwrap_or(0);
        let run = (first..).zip(&ranks).take_while(|&(next, &rank)| next == rank).count();
        Self { first, run: run as u32, rest: ranks[run..].into() }
    }

    #[cold]
    fn route_beyond_run(&self, peer: Peer) -> Route {
        let index = self.rest.binary_search(&peer.0);
        index.map_or(Route::Second(peer), |index| Route::First(Peer(self.run + index as u32)))
    }
}

pub(crate) struct Ways {
    neighbours: Neighbours,
    /// Holds the descriptors of both transports, with the two that were last put in.
    both: Option<OwnedFd>,
    watched: [Option<i32>; 2],
}

impl Routes for Ways {
    #[inline(always)]
    fn route(&self, peer: Peer) -> Route {
        match peer.0.wrapping_sub(self.neighbours.first) {
            index if index < self.neighbours.run => Route::First(Peer(index)),
            _ => self.neighbours.route_beyond_run(peer),
        }
    }

    #[inline(always)]
    fn peer(&self, route: Route) -> Peer {
        let Neighbours { first, run, rest } = &self.neighbours;
        match route {
            Route::First(Peer(index)) if index < *run => Peer(first + index),
            Route::First(Peer(index)) => Peer(rest[(index - run) as usize]),
            Route::Second(peer) => peer,
        }
    }

    fn join_descriptors(&mut self, first: i32, second: i32) -> Wake {
        if self.both.is_none() {
            self.both = epoll::create(epoll::CreateFlags::CLOEXEC).ok();
        }
        let Some(both) = self.both.as_ref().map(AsRawFd::as_raw_fd) else { return Wake::Unknown };
        let mut each = [first, second].into_iter().zip(&mut self.watched);
        let has_both =
            each.all(|(one, watched)| include(both, Wake::Descriptor(one), watched) == Wake::Arranged);
        if has_both { Wake::Descriptor(both) } else { Wake::Unknown }
    }
}

/// Shared memory within a host, TCP beyond it, and either to the jobs that have joined this one.
pub struct Network(Router<Shm, Beyond, Ways>, Reception);

/// What it takes to have external peers.
struct Reception {
    job_size: u32,
    policy: Arc<Policy>,
}

impl Network {
    pub(crate) fn new(
        shm: Option<Shm>,
        neighbours: Neighbours,
        remote: Option<Remote>,
        settings: &Settings,
        job_size: u32,
    ) -> Self {
        let beyond = remote.map(|remote| Beyond::new(Some(remote), None, Boundary::new(job_size)));
        let ways = Ways { neighbours, both: None, watched: [None; 2] };
        Self(Router::new(shm, beyond, ways), Reception { job_size, policy: Arc::new(Policy::new(settings)) })
    }

    pub(crate) fn policy(&self) -> Arc<Policy> {
        self.1.policy.clone()
    }

    /// `None` until the program first opens a port or meets another job.
    pub(crate) fn external_peers(&mut self) -> Option<&mut ExternalPeers> {
        self.0.second_mut().as_mut()?.second_mut().as_mut()
    }

    /// The external peers' transport, which is made the first time.
    pub(crate) fn expect_external_peers(&mut self) -> io::Result<&mut ExternalPeers> {
        if let Some(shm) = self.0.first_mut() {
            shm.wake_by_descriptor(true)?;
        }
        let boundary = Boundary::new(self.1.job_size);
        match self.0.second_mut().get_or_insert_with(|| Beyond::new(None, None, boundary)).second_mut() {
            Some(external_peers) => Ok(external_peers),
            unmade => Ok(unmade.insert(ExternalPeers::new()?)),
        }
    }

    /// For a peer of another job, its transport and its number there.
    pub(crate) fn external_peer(&mut self, peer: Peer) -> Option<(&mut ExternalPeers, Peer)> {
        let external_peer = Peer(peer.0.checked_sub(self.1.job_size)?);
        Some((self.external_peers()?, external_peer))
    }

    /// The transport that reaches a peer, and the peer's number there.
    fn memory_for(&mut self, peer: Peer) -> Option<(&mut dyn RemoteMemory, Peer)> {
        if let Route::First(neighbour) = self.0.routes().route(peer) {
            return Some((self.0.first_mut().as_mut()?, neighbour));
        }
        let beyond = self.0.second_mut().as_mut()?;
        match beyond.routes().route(peer) {
            Route::First(peer) => Some((beyond.first_mut().as_mut()?, peer)),
            Route::Second(external_peer) => Some((beyond.second_mut().as_mut()?, external_peer)),
        }
    }

    /// The engine's peers that are of other jobs.
    pub(crate) fn added_peers(&mut self) -> Vec<Peer> {
        let first = self.1.job_size;
        self.external_peers()
            .into_iter()
            .flat_map(|external_peers| external_peers.added())
            .map(|external_peer| Peer(first + external_peer.0))
            .collect()
    }

    /// The ranks that share memory with this one, in rising order.
    pub(crate) fn neighbours(&self) -> impl Iterator<Item = u32> {
        let Neighbours { first, run, rest } = &self.0.routes().neighbours;
        (*first..first + run).chain(rest.iter().copied())
    }

    /// Whether anything outside the job could end a wait: an open port, a pending connect or a joined job.
    pub(crate) fn is_open_to_outside(&self) -> bool {
        self.0.second().and_then(Beyond::second).is_some_and(ExternalPeers::are_expected)
    }
}

/// Adds all that the transports know of an error's cause to a text that ends with it.
pub(crate) fn elaborate(network: &mut Network, error: Error, mut text: String) -> String {
    let Error::PeerLost { peer, .. } = error else { return text };
    let cause = match network.external_peer(peer) {
        Some((external_peers, external_peer)) => {
            let (process, cause) = external_peers.explain_loss(external_peer).unzip();
            if let Some(process) = process {
                text = text.replacen("of another job", &format!("(process {process}) of another job"), 1);
            }
            cause.flatten()
        }
        None => network.0.second().and_then(Beyond::first).and_then(|remote| remote.explain_loss(peer)),
    };
    cause.map_or_else(|| text.clone(), |cause| format!("{text}: {cause}"))
}

impl Transport for Network {
    #[inline(always)]
    fn frame_limit(&self, peer: Peer) -> usize {
        self.0.frame_limit(peer)
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.0.send(peer, len, fill)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.0.poll(sink)
    }

    #[inline(always)]
    fn poll_peer(&mut self, peer: Peer, spin_count: u32, sink: &mut impl Sink) {
        self.0.poll_peer(peer, spin_count, sink);
    }

    #[inline]
    fn fragment_limit(&self, peer: Peer, bytes: u64) -> usize {
        self.0.fragment_limit(peer, bytes)
    }

    #[inline]
    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.0.send_fragment(peer, len, fill)
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    fn check(&mut self, peer: Peer) {
        self.0.check(peer);
    }

    fn prepare_sleep(&mut self) -> Wake {
        self.0.prepare_sleep()
    }

    fn disconnect(&mut self, peer: Peer) {
        self.0.disconnect(peer);
    }

    fn leave(&mut self) -> bool {
        self.0.leave()
    }
}

// SAFETY: a peer's regions go to the transport that its fixed route names, and the routers pass on that
// transport's reports under the inverse of that route. No other speaks of that peer: the job's TCP has no
// address for a neighbour, so it takes no call from one.
#[allow(unsafe_code)]
unsafe impl RemoteMemory for Network {
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        self.memory_for(peer).and_then(|(memory, peer)| memory.register(peer, source))
    }

    fn deregister(&mut self, peer: Peer, remote_key: RemoteKey) {
        if let Some((memory, peer)) = self.memory_for(peer) {
            memory.deregister(peer, remote_key);
        }
    }

    fn get(&mut self, peer: Peer, remote_key: RemoteKey, target: Region, transfer: Transfer) -> bool {
        self.memory_for(peer).is_some_and(|(memory, peer)| memory.get(peer, remote_key, target, transfer))
    }
}
