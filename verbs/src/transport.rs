//! The transport as its user sees it.

mod links;
mod progress;

use std::fmt;
use std::os::fd::OwnedFd;

use dunlin_core::transport::{
    Direction, MemoryOf, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Started, Transfer, Transport,
    Wake,
};

use self::links::{Links, Way};
use crate::sys::Pool;
use crate::{Device, exposures};

/// Reaches each peer through a queue pair where both ends can, and through the channel where they cannot.
///
/// Each peer must have wrapped its channel in this or in [`Plain`](crate::Plain). A link is made at first
/// use, and is [`Full`](Sent::Full) until the peer has answered. No frame may start with the eight bytes
/// `\0verbs\0\0`. Any thread may drive it, one at a time, and it starts none.
pub struct Verbs<T> {
    channel: T,
    links: Links,
    /// Holds the card's descriptors, and the channel's once that is known.
    watched: OwnedFd,
    channel_descriptor: Option<i32>,
    /// How many polls in a row have not looked at the channel.
    skips: u8,
}

impl<T> Verbs<T> {
    /// Wraps a channel that has not been used yet, and whose frames can be 16,448 bytes long.
    pub fn new(device: Device, channel: T) -> Self {
        let Device { inbox, outbox, setup, watched } = device;
        Self { channel, links: Links::new(inbox, outbox, setup), watched, channel_descriptor: None, skips: 0 }
    }

    /// Has a peer that the card cannot reach reported as unreachable, and not served by the channel.
    pub fn forbid_fallback(&mut self) {
        self.links.may_fall_back = false;
    }

    /// Has `warn` told, once of each kind, when a peer has a card that this one cannot reach, and when a
    /// message or a window is copied because of the limit on locked memory.
    pub fn on_warning(&mut self, warn: impl FnMut(&str) + Send + 'static) {
        self.links.warn = Box::new(warn);
    }

    /// The channel.
    pub fn channel(&self) -> &T {
        &self.channel
    }

    /// The channel, to add or remove peers. It must not be sent on or polled.
    pub fn channel_mut(&mut self) -> &mut T {
        &mut self.channel
    }

    /// Forgets a peer that the channel has removed, or whose number it has given to another, with its
    /// registrations and moves.
    pub fn forget(&mut self, peer: Peer) {
        self.links.forget(peer);
    }

    /// Whether a queue pair has been opened with this peer, and not yet lost.
    pub fn reaches(&self, peer: Peer) -> bool {
        self.links.link(peer).is_some_and(|link| !link.is_unopened())
    }

    /// Whether the channel carries this peer's frames, since the card cannot.
    pub fn falls_back(&self, peer: Peer) -> bool {
        matches!(self.links.way(peer), Way::Channel)
    }

    /// Why a peer was lost, in one line that calls it "it". `None` if the channel knows better.
    pub fn explain_loss(&self, peer: Peer) -> Option<&str> {
        match self.links.way(peer) {
            Way::Lost(ending) => ending.explanation.as_deref(),
            _ => None,
        }
    }
}

impl<T: Transport> Verbs<T> {
    fn begin_if_unused(&mut self, peer: Peer) {
        if matches!(self.links.way(peer), Way::Unused) {
            self.links.begin(peer);
            self.links.attend(&mut self.channel);
        }
    }

    /// A send to a peer that has no queue pair.
    #[inline(never)]
    fn send_otherwise(&mut self, peer: Peer, send: impl FnOnce(&mut T) -> Sent) -> Sent {
        self.begin_if_unused(peer);
        if matches!(self.links.way(peer), Way::Channel) {
            return send(&mut self.channel);
        }
        self.links.report_if_lost(peer);
        Sent::Full
    }

    #[inline]
    fn send_with<F: FnOnce(&mut [u8])>(
        &mut self,
        peer: Peer,
        len: usize,
        fill: F,
        by_channel: impl FnOnce(&mut T, F) -> Sent,
    ) -> Sent {
        match *self.links.way(peer) {
            Way::Link(index) => self.links.send(index, len, fill),
            _ => self.send_otherwise(peer, |channel| by_channel(channel, fill)),
        }
    }
}

impl<T: Transport + RemoteMemory> Transport for Verbs<T> {
    #[inline]
    fn frame_limit(&self, _: Peer) -> usize {
        Pool::SLOT_LEN
    }

    #[inline]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.send_with(peer, len, fill, |channel, fill| channel.send(peer, len, fill))
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.progress(sink)
    }

    #[inline]
    fn fragment_limit(&self, peer: Peer, bytes: u64) -> usize {
        match self.links.way(peer) {
            Way::Channel => self.channel.fragment_limit(peer, bytes),
            _ => Pool::SLOT_LEN,
        }
    }

    #[inline]
    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.send_with(peer, len, fill, |channel, fill| channel.send_fragment(peer, len, fill))
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    /// An idle queue pair never learns of a death, so this is the channel's job.
    fn check(&mut self, peer: Peer) {
        self.links.hear_alarms();
        if !self.links.report_if_lost(peer) {
            self.channel.check(peer);
        }
    }

    fn prepare_sleep(&mut self) -> Wake {
        self.arrange_wake()
    }

    fn disconnect(&mut self, peer: Peer) {
        self.links.close(peer);
        self.links.attend(&mut self.channel);
    }

    /// The loss on the channel stops the queue pair.
    fn abandon(&mut self, peer: Peer) {
        self.links.report_if_lost(peer);
        self.channel.abandon(peer);
    }

    fn leave(&mut self) -> bool {
        if !self.links.is_leaving {
            self.links.close_all();
            self.links.attend(&mut self.channel);
        }
        // The channel's goodbye must not overtake frames on a queue pair.
        self.links.all(|link| link.is_over()) && self.channel.leave() && self.links.all(|_| false)
    }
}

// SAFETY: the card touches the buffer of a get or an access only for a posted request, and a move is reported after a
// read that was posted no earlier than its last has completed. Withdrawing a registration ends its keys. A window whose
// bind is still queued goes when that completes: the peer will not fetch it, and its block stays pinned. A link is
// dropped, which destroys its queue pair and ends all its keys, before its loss of any kind is reported, and with this
// value. Exposed memory is deregistered by `conceal`, and with this value. Other regions go to the channel, which
// promises the same and alone reports the loss of their peers.
#[allow(unsafe_code)]
unsafe impl<T: Transport + RemoteMemory> RemoteMemory for Verbs<T> {
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        match *self.links.way(peer) {
            Way::Link(index) => self.links.register(index, source),
            Way::Channel => self.channel.register(peer, source),
            _ => None,
        }
    }

    fn deregister(&mut self, peer: Peer, remote_key: RemoteKey) {
        match *self.links.way(peer) {
            Way::Link(index) => self.links.at(index).link.deregister(remote_key),
            Way::Channel => self.channel.deregister(peer, remote_key),
            _ => {}
        }
    }

    fn get(&mut self, peer: Peer, remote_key: RemoteKey, target: Region, transfer: Transfer) -> bool {
        match *self.links.way(peer) {
            Way::Link(index) => self.links.get(index, (remote_key, target, transfer), &mut self.channel),
            Way::Channel => self.channel.get(peer, remote_key, target, transfer),
            _ => false,
        }
    }

    fn can_access(&mut self, peer: Peer) -> bool {
        self.links.can_access(peer)
    }

    fn expose(&mut self, peer: Peer, name: u64, memory: Region) -> Option<RemoteKey> {
        self.links.expose(peer, name, memory)
    }

    fn conceal(&mut self, name: u64) {
        self.links.exposures.conceal(name);
    }

    fn access(
        &mut self,
        peer: Peer,
        direction: Direction,
        remote: (RemoteKey, u64),
        local: Region,
        transfer: Transfer,
    ) -> Started {
        let Some(remote) = exposures::locate(remote, local.len()).filter(|_| !local.is_empty()) else {
            return Started::Never;
        };
        self.begin_if_unused(peer);
        match *self.links.way(peer) {
            Way::Link(index) => self.links.access(index, (direction, remote, local, transfer)),
            _ => Started::Never,
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Verbs<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verbs").field("channel", &self.channel).finish_non_exhaustive()
    }
}
