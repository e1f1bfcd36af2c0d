//! A simulated network that does everything a transport may do, as a seed dictates.
//!
//! Time is counted in the polls of each endpoint, so the same seed and the same calls give the same run.
//!
//! ```
//! use dunlin_backends::fabric::{Fabric, Settings};
//! use dunlin_core::transport::{Peer, Sent, Transport};
//!
//! let fabric = Fabric::new(2, Settings::calm());
//! let mut endpoints = fabric.endpoints();
//! assert_eq!(endpoints[0].send(Peer(1), 2, |frame| frame.copy_from_slice(b"hi")), Sent::Gone);
//! assert!(fabric.in_flight());
//! ```

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::vec::Vec;

use dunlin_core::transport::{
    Direction, Loss, MIN_FRAME_LIMIT, MemoryOf, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Span,
    Started, Transfer, Transport, Wake,
};

use fastrand::Rng;

mod network;

use network::Network;

/// How a [`Fabric`] behaves. Start from [`calm`](Self::calm) or [`random`](Self::random).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Decides every random choice.
    pub seed: u64,
    /// The longest frame: at least [`MIN_FRAME_LIMIT`].
    pub frame_limit: usize,
    /// The longest piece of a matched message, if not the frame limit.
    pub fragment_limit: Option<usize>,
    /// The frames that a link holds before it is full, and the accesses that a rank has under way: at least one.
    pub link_frames: usize,
    /// A frame is held back for up to this many polls of its receiver.
    pub max_delay: u32,
    /// The share of sends that are queued until a later poll of the sender.
    pub queued_percent: u8,
    /// Buffers of at least this many bytes can be registered for a bulk move.
    pub bulk_from: Option<usize>,
    /// The share of gets and accesses that are declined or refused part of the way through, or of accesses put off.
    pub refused_percent: u8,
    /// A peer's end is noticed only by those who send to it, fetch from it or check on it.
    pub quiet_losses: bool,
    /// Ranks can [copy](RemoteMemory::copy), as on one host.
    pub can_copy: bool,
    /// Ranks can [expose](RemoteMemory::expose) and access memory, as with RDMA.
    pub can_access: bool,
}

impl Settings {
    /// Frames of up to 4 KiB that arrive at the next poll, roomy links, and no bulk moves.
    pub fn calm() -> Self {
        Self {
            seed: 0,
            frame_limit: 4096,
            fragment_limit: None,
            link_frames: 1024,
            max_delay: 0,
            queued_percent: 0,
            bulk_from: None,
            refused_percent: 0,
            quiet_losses: false,
            can_copy: false,
            can_access: false,
        }
    }

    /// Draws every setting from the seed, with the extremes well represented.
    pub fn random(seed: u64) -> Self {
        fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
            choices[random.usize(..choices.len())]
        }
        let random = &mut Rng::with_seed(!seed);
        Self {
            seed,
            frame_limit: pick(random, &[MIN_FRAME_LIMIT, 101, 256, 4096]),
            fragment_limit: pick(random, &[None, None, Some(MIN_FRAME_LIMIT), Some(5003)]),
            link_frames: pick(random, &[1, 2, 8, 64]),
            max_delay: pick(random, &[0, 1, 4, 16]),
            queued_percent: pick(random, &[0, 0, 30, 100]),
            bulk_from: pick(random, &[None, Some(1), Some(1024)]),
            refused_percent: pick(random, &[0, 30]),
            quiet_losses: random.bool(),
            can_copy: random.bool(),
            can_access: random.bool(),
        }
    }
}

/// Totals since a [`Fabric`] was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Frames taken from senders.
    pub frames: u64,
    /// The bytes in those frames.
    pub frame_bytes: u64,
    /// Sends answered with [`Sent::Full`].
    pub full: u64,
    /// Bulk moves that ended whole.
    pub moves: u64,
    /// Copies that were made.
    pub copies: u64,
    /// Accesses that ended whole.
    pub accesses: u64,
}

/// The test's handle on a simulated network. Clones share it. A [`Sink`] must not call it.
#[derive(Clone)]
pub struct Fabric {
    network: Arc<Mutex<Network>>,
    ranks: u32,
}

impl Fabric {
    /// A network of `ranks` ranks, which keeps state only for the links in use.
    ///
    /// # Panics
    ///
    /// If a setting is below its stated minimum.
    pub fn new(ranks: usize, settings: Settings) -> Self {
        let least = settings.frame_limit.min(settings.fragment_limit.unwrap_or(usize::MAX));
        assert!(least >= MIN_FRAME_LIMIT && settings.link_frames > 0, "impossible settings: {settings:?}");
        let ranks = u32::try_from(ranks).expect("ranks are numbered in 32 bits");
        Self { network: Arc::new(Mutex::new(Network::new(settings))), ranks }
    }

    /// The transport of one rank. Dropping it is that rank's death.
    ///
    /// # Panics
    ///
    /// If there is no such rank, or it has had one before.
    pub fn endpoint(&self, rank: Peer) -> Endpoint {
        assert!(rank.0 < self.ranks, "no rank {rank} among {}", self.ranks);
        assert!(self.network().attached.insert(rank), "rank {rank} has an endpoint already");
        Endpoint { fabric: self.clone(), rank }
    }

    /// The transports of all ranks, in order.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        (0..self.ranks).map(|rank| self.endpoint(Peer(rank))).collect()
    }

    /// Ends a rank without a goodbye. Its queued frames vanish and its endpoint does nothing more.
    pub fn kill(&self, rank: Peer) {
        self.network().end(rank, Loss::Died);
    }

    /// Puts any bytes on a link as one frame, whatever its limits.
    pub fn inject(&self, from: Peer, to: Peer, frame: &[u8]) {
        self.network().put_on_wire(from, to, frame.to_vec());
    }

    /// Whether some endpoint's polls will still find something. If not, and no engine has work of its own,
    /// then ranks that wait are deadlocked.
    pub fn in_flight(&self) -> bool {
        self.network().in_flight()
    }

    /// Offers that were neither deregistered nor made void by a loss, and names that are still exposed.
    pub fn open_registrations(&self) -> usize {
        self.network().open_registrations()
    }

    /// What has been carried so far.
    pub fn counters(&self) -> Counters {
        self.network().counters
    }

    fn network(&self) -> MutexGuard<'_, Network> {
        // A test that fails inside a sink still drops its endpoints.
        self.network.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One rank's transport on a [`Fabric`]. It panics when its user breaks the rules of [`Transport`].
pub struct Endpoint {
    fabric: Fabric,
    rank: Peer,
}

impl Endpoint {
    fn toward(&self, peer: Peer) -> MutexGuard<'_, Network> {
        assert!(peer != self.rank && peer.0 < self.fabric.ranks, "rank {} has no peer {peer}", self.rank);
        self.fabric.network()
    }

    fn send_within(&self, limit: usize, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        assert!((1..=limit).contains(&len), "a frame of {len} bytes, with a limit of {limit}");
        self.toward(peer).send(self.rank, peer, len, fill)
    }
}

impl Transport for Endpoint {
    fn frame_limit(&self, _: Peer) -> usize {
        self.fabric.network().settings.frame_limit
    }

    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.send_within(self.frame_limit(peer), peer, len, fill)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.fabric.network().poll(self.rank, sink)
    }

    fn poll_peer(&mut self, peer: Peer, _: u32, sink: &mut impl Sink) {
        self.fabric.network().poll_peer(self.rank, peer, sink);
    }

    fn fragment_limit(&self, _: Peer, _: u64) -> usize {
        let settings = &self.fabric.network().settings;
        settings.fragment_limit.unwrap_or(settings.frame_limit)
    }

    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.send_within(self.fragment_limit(peer, len as u64), peer, len, fill)
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    fn check(&mut self, peer: Peer) {
        self.toward(peer).reaches(self.rank, peer);
    }

    fn prepare_sleep(&mut self) -> Wake {
        if self.fabric.network().has_work(self.rank) { Wake::Now } else { Wake::Unknown }
    }

    fn disconnect(&mut self, peer: Peer) {
        self.toward(peer).disconnect(self.rank, peer);
    }

    fn abandon(&mut self, peer: Peer) {
        self.toward(peer).abandon(self.rank, peer);
    }

    fn leave(&mut self) -> bool {
        self.fabric.network().leave(self.rank)
    }
}

// SAFETY: the network touches a region only within `copy`, or in a poll of the one endpoint that gets or accesses. It
// forgets the registrations and moves of a link before it reports their end or the loss of either rank, and what a
// rank has exposed when that is concealed or the rank ends.
#[allow(unsafe_code)]
unsafe impl RemoteMemory for Endpoint {
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        self.toward(peer).register(self.rank, peer, source)
    }

    fn deregister(&mut self, peer: Peer, remote_key: RemoteKey) {
        self.toward(peer).deregister(self.rank, peer, remote_key);
    }

    fn get(&mut self, peer: Peer, remote_key: RemoteKey, target: Region, transfer: Transfer) -> bool {
        self.toward(peer).get(self.rank, peer, remote_key, target, transfer)
    }

    fn can_copy(&mut self, peer: Peer) -> bool {
        self.toward(peer).can_copy(self.rank, peer)
    }

    unsafe fn copy(&mut self, peer: Peer, direction: Direction, local: Region, remote: &[Span]) -> bool {
        // SAFETY: the caller's promise is passed on, for the same peer.
        unsafe { self.toward(peer).copy(self.rank, peer, direction, local, remote) }
    }

    fn can_access(&mut self, peer: Peer) -> bool {
        self.toward(peer).settings.can_access
    }

    fn expose(&mut self, peer: Peer, name: u64, memory: Region) -> Option<RemoteKey> {
        self.toward(peer).expose(self.rank, peer, name, memory)
    }

    fn conceal(&mut self, name: u64) {
        self.fabric.network().conceal(self.rank, name);
    }

    fn access(
        &mut self,
        peer: Peer,
        direction: Direction,
        remote: (RemoteKey, u64),
        local: Region,
        transfer: Transfer,
    ) -> Started {
        self.toward(peer).access(self.rank, peer, direction, remote, local, transfer)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.fabric.kill(self.rank);
    }
}
