//! The part of a process that has no verbs: it turns down the peers that propose them.

use std::fs;

use dunlin_core::transport::{
    Direction, Flow, Loss, MemoryOf, Moved, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Span, Started,
    Transfer, Transport, Wake,
};

/// Starts a greeting on the channel, and no frame of an engine. Alone it is a refusal, in every version.
pub(crate) const MARK: [u8; 8] = *b"\0verbs\0\0";

/// The peers that have yet to be told that the channel will carry their frames.
#[derive(Debug, Default)]
pub(crate) struct Refusals(Vec<Peer>);

impl Refusals {
    pub fn owe(&mut self, peer: Peer) {
        if !self.0.contains(&peer) {
            self.0.push(peer);
        }
    }

    #[cold]
    pub fn forget(&mut self, peer: Peer) {
        self.0.retain(|&owed| owed != peer);
    }

    /// Returns whether any left.
    #[inline]
    pub fn send(&mut self, channel: &mut impl Transport) -> bool {
        !self.0.is_empty() && self.send_owed(channel)
    }

    #[cold]
    fn send_owed(&mut self, channel: &mut impl Transport) -> bool {
        let owed = self.0.len();
        self.0.retain(|&peer| channel.send(peer, MARK.len(), |out| out.copy_from_slice(&MARK)) == Sent::Full);
        self.0.len() < owed
    }
}

/// The name of a device with a port that is up, as the kernel lists them.
pub fn active_device() -> Option<String> {
    let entries = |folder| fs::read_dir::<std::path::PathBuf>(folder).into_iter().flatten().flatten();
    let is_active = |port: fs::DirEntry| {
        fs::read_to_string(port.path().join("state")).is_ok_and(|state| state.trim_end().ends_with(" ACTIVE"))
    };
    entries("/sys/class/infiniband".into())
        .filter(|device| entries(device.path().join("ports")).any(is_active))
        .map(|device| device.file_name().to_string_lossy().into_owned())
        .min()
}

/// A channel that carries all frames itself, and says so to the peers that have verbs.
#[derive(Debug)]
pub struct Plain<T> {
    channel: T,
    refusals: Refusals,
}

impl<T> Plain<T> {
    /// Wraps a channel that has not been used yet.
    pub fn new(channel: T) -> Self {
        Self { channel, refusals: Refusals::default() }
    }

    /// The channel.
    pub fn channel(&self) -> &T {
        &self.channel
    }

    /// The channel, to add or remove peers. It must not be sent on or polled.
    pub fn channel_mut(&mut self) -> &mut T {
        &mut self.channel
    }

    /// Unwraps a channel that has had no peer yet.
    pub fn into_channel(self) -> T {
        self.channel
    }

    /// Forgets a peer that the channel has removed, or whose number it has given to another.
    pub fn forget(&mut self, peer: Peer) {
        self.refusals.forget(peer);
    }
}

impl<T: Transport + RemoteMemory> Transport for Plain<T> {
    #[inline]
    fn frame_limit(&self, peer: Peer) -> usize {
        self.channel.frame_limit(peer)
    }

    #[inline]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.channel.send(peer, len, fill)
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.channel.poll(&mut Sieve { sink, refusals: &mut self.refusals })
            | self.refusals.send(&mut self.channel)
    }

    #[inline]
    fn fragment_limit(&self, peer: Peer, bytes: u64) -> usize {
        self.channel.fragment_limit(peer, bytes)
    }

    #[inline]
    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.channel.send_fragment(peer, len, fill)
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    fn check(&mut self, peer: Peer) {
        self.channel.check(peer);
    }

    fn prepare_sleep(&mut self) -> Wake {
        self.channel.prepare_sleep()
    }

    fn disconnect(&mut self, peer: Peer) {
        self.channel.disconnect(peer);
    }

    fn abandon(&mut self, peer: Peer) {
        self.channel.abandon(peer);
    }

    fn leave(&mut self) -> bool {
        self.channel.leave()
    }
}

// SAFETY: regions go to the channel, which is dropped with this value and alone reports moves and losses.
#[allow(unsafe_code)]
unsafe impl<T: RemoteMemory> RemoteMemory for Plain<T> {
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        self.channel.register(peer, source)
    }

    fn deregister(&mut self, peer: Peer, remote_key: RemoteKey) {
        self.channel.deregister(peer, remote_key);
    }

    fn get(&mut self, peer: Peer, remote_key: RemoteKey, target: Region, transfer: Transfer) -> bool {
        self.channel.get(peer, remote_key, target, transfer)
    }

    fn can_copy(&mut self, peer: Peer) -> bool {
        self.channel.can_copy(peer)
    }

    unsafe fn copy(&mut self, peer: Peer, direction: Direction, local: Region, remote: &[Span]) -> bool {
        // SAFETY: the caller's promise is passed on, for the same peer.
        unsafe { self.channel.copy(peer, direction, local, remote) }
    }

    fn can_access(&mut self, peer: Peer) -> bool {
        self.channel.can_access(peer)
    }

    fn expose(&mut self, peer: Peer, name: u64, memory: Region) -> Option<RemoteKey> {
        self.channel.expose(peer, name, memory)
    }

    fn conceal(&mut self, name: u64) {
        self.channel.conceal(name);
    }

    fn access(
        &mut self,
        peer: Peer,
        direction: Direction,
        remote: (RemoteKey, u64),
        local: Region,
        transfer: Transfer,
    ) -> Started {
        self.channel.access(peer, direction, remote, local, transfer)
    }
}

/// Takes the greetings out of what the channel delivers.
struct Sieve<'a, S> {
    sink: &'a mut S,
    refusals: &'a mut Refusals,
}

impl<S: Sink> Sink for Sieve<'_, S> {
    #[inline]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        if !frame.starts_with(&MARK) {
            return self.sink.frame(from, frame);
        }
        if frame.len() > MARK.len() {
            self.refusals.owe(from);
        }
        Flow::More
    }

    #[inline]
    fn drained(&mut self, peer: Peer) {
        self.sink.drained(peer);
    }

    #[inline]
    fn moved(&mut self, transfer: Transfer, outcome: Moved) {
        self.sink.moved(transfer, outcome);
    }

    fn lost(&mut self, peer: Peer, loss: Loss) {
        self.refusals.forget(peer);
        self.sink.lost(peer, loss);
    }
}
