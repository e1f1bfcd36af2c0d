//! Tells an observer of each message, and costs no instruction when there is none.
//!
//! The quick ways of a message find their link in a cache. An observed engine keeps that cache empty, so all its
//! messages come by the ways in this file.

use core::time::Duration;

use super::link::Link;
use super::tally::Column;
use super::{Engine, Outgoing, State};
use crate::memory::Id;
use crate::transport::{Peer, Sent, Transport};
use crate::wire::{Envelope, Frame, LoanFrame};
use crate::{Rank, Tag};

/// A message as it leaves one rank, or reaches another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Passage {
    /// When it did.
    pub time: Duration,
    /// The world rank at the other end. `None` for a process of another job.
    pub peer: Option<Rank>,
    /// `None` for a message that is part of a collective.
    pub tag: Option<Tag>,
    /// The length of its data.
    pub bytes: u64,
    /// How many messages went the same way between these two ranks before it. Both ends give it the same number.
    pub number: u64,
}

/// Hears of the messages between an engine and its peers. It is called with the engine borrowed.
pub trait Observer: Sync {
    /// The time, by any clock.
    fn now(&self) -> Duration;

    /// The transport has taken a message, or the announcement of one whose data waits for its receive.
    fn sent(&self, message: Passage);

    /// A poll has found one of those, which may yet have to wait for its receive.
    fn arrived(&self, message: Passage);
}

impl State<'_> {
    /// Taken before a send, since its message may arrive before the transport returns.
    #[inline]
    pub(super) fn observed_time(&self) -> Option<Duration> {
        self.peers.observer.map(Observer::now)
    }

    fn passage(&self, time: Duration, peer: Peer, envelope: Envelope, bytes: u64, number: u64) -> Passage {
        let (peer, key) = ((peer.0 < self.job.size).then_some(Rank(peer.0)), envelope.key);
        Passage { time, peer, tag: key.context.is_user().then_some(key.tag), bytes, number }
    }

    /// The link must have counted the message.
    #[inline]
    pub(super) fn observe_send(
        &self,
        time: Option<Duration>,
        link: Id<Link>,
        envelope: Envelope,
        bytes: u64,
    ) {
        if let Some((observer, time)) = self.peers.observer.zip(time) {
            let Link { peer, tally, .. } = self.peers[link];
            let number = tally.get(Column::MessagesSent).wrapping_sub(1);
            observer.sent(self.passage(time, peer, envelope, bytes, number));
        }
    }

    /// [`send_at_once`](Self::send_at_once) to a peer whose link is not in the cache.
    #[cold]
    #[inline(never)]
    pub(super) fn send_uncached(&mut self, transport: &mut impl Transport, message: &Outgoing) -> Sent {
        let Some(link) = self.remote_link(message.peer) else { return Sent::Full };
        let time = self.observed_time();
        let sent = self.send_on(transport, link, message);
        if sent != Sent::Full {
            self.observe_send(time, link, message.envelope, message.data.len());
        }
        sent
    }

    /// The link that a frame has come by, if it is not in the cache. The frame must be consumed next.
    #[cold]
    #[inline(never)]
    pub(super) fn uncached_link_of(&mut self, from: Peer, frame: &[u8]) -> Option<Id<Link>> {
        let link = self.remote_link(from)?;
        let Some(observer) = self.peers.observer else { return Some(link) };
        let (envelope, bytes) = match Frame::parse(frame) {
            Some((Frame::Eager { envelope, .. }, data)) => (envelope, data.len() as u64),
            Some((Frame::Rts { envelope, len, .. }, _)) => (envelope, len),
            _ => match LoanFrame::parse(frame) {
                Some(LoanFrame { key, len, .. }) => (Envelope { key, total_bytes: 0 }, len),
                None => return Some(link),
            },
        };
        let number = self.peers[link].tally.get(Column::MessagesReceived);
        observer.arrived(self.passage(observer.now(), from, envelope, bytes, number));
        Some(link)
    }
}

impl<'m, T: Transport> Engine<'m, T> {
    /// Tells `observer` of every message from now on, or nobody.
    pub fn set_observer(&mut self, observer: Option<&'m dyn Observer>) {
        self.state.peers.observer = observer;
        self.state.peers.empty_cache();
    }
}
