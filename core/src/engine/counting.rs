//! Counts traffic, and works out the [`Counters`]. Sums are made when they are read, so a message adds only to its link.

use super::link::Link;
#[cfg(feature = "fast")]
use super::tally::{Column, Row, Tally};
use super::{Engine, State};
use crate::memory::Id;
use crate::transport::Transport;
#[cfg(feature = "fast")]
use crate::transport::{Medium, Peer};
#[cfg(feature = "fast")]
use crate::{Argument, Error, PeerCounters, Result};
use crate::{Counters, SMALL_CODE};

/// What is counted for the engine as a whole.
#[derive(Default)]
pub struct Counts {
    /// With `fast`, it follows from the links' counts.
    #[cfg(not(feature = "fast"))]
    pub eager_sends: u64,
    pub rendezvous_sends: u64,
    pub unexpected: u64,
    pub credit_stalls: u64,
    pub sleeps: u64,
    /// What was sent to the peers that have been dropped, by medium.
    #[cfg(feature = "fast")]
    dropped_bytes: [u64; Medium::COUNT],
}

/// One thing for a link to count.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "fast"), expect(dead_code, reason = "firmware counts nothing for each peer"))]
pub enum Count {
    /// A message of so many bytes.
    Sent(u64),
    Received(u64),
    /// The data in a service's frame, which is no message.
    ServiceSent(u64),
    ServiceReceived(u64),
    CreditStall,
}

impl Link {
    #[inline(always)]
    pub fn count(&self, count: Count) {
        #[cfg(not(feature = "fast"))]
        let _ = count;
        #[cfg(feature = "fast")]
        match (count, self.tally) {
            (Count::Sent(bytes), tally) => {
                tally.add(Column::MessagesSent, 1);
                tally.add(Column::BytesSent, bytes);
            }
            (Count::Received(bytes), tally) => {
                tally.add(Column::MessagesReceived, 1);
                tally.add(Column::BytesReceived, bytes);
            }
            (Count::ServiceSent(bytes), tally) => tally.add(Column::BytesSent, bytes),
            (Count::ServiceReceived(bytes), tally) => tally.add(Column::BytesReceived, bytes),
            (Count::CreditStall, tally) => tally.add(Column::CreditStalls, 1),
        }
    }
}

impl State<'_> {
    /// Firmware is spared even the look-up of the link.
    #[inline(always)]
    pub(super) fn count_on(&self, link: Id<Link>, count: Count) {
        if !SMALL_CODE {
            self.peers[link].count(count);
        }
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        self.peers.links.iter().map(|(_, link)| link)
    }

    fn queued_sends(&self, link: &Link) -> u64 {
        link.sends.iter(&self.requests).count() as u64
    }

    /// Keeps the totals from falling when a link is dropped.
    #[cfg(feature = "fast")]
    pub(super) fn keep_counts_of(&mut self, tally: Tally, medium: Medium) {
        self.counters.dropped_bytes[medium as usize] += tally.get(Column::BytesSent);
        self.peers.rows.close(tally);
    }
}

impl<T: Transport> Engine<'_, T> {
    /// What this rank has done so far. It costs a look at each peer in use, and at each queued send.
    pub fn counters(&self) -> Counters {
        let (state, counts) = (&self.state, &self.state.counters);
        #[cfg(not(feature = "fast"))]
        let messages_sent = counts.eager_sends + counts.rendezvous_sends;
        #[cfg(feature = "fast")]
        let (mut traffic, mut by_medium) = (traffic_in(state.peers.rows.dropped), counts.dropped_bytes);
        #[cfg(feature = "fast")]
        for link in state.links() {
            let more = traffic_in(link.tally);
            traffic.messages_sent += more.messages_sent;
            traffic.messages_received += more.messages_received;
            traffic.bytes_sent += more.bytes_sent;
            // A peer may announce any length.
            traffic.bytes_received = traffic.bytes_received.wrapping_add(more.bytes_received);
            if more.bytes_sent > 0 {
                by_medium[self.transport.medium(link.peer) as usize] += more.bytes_sent;
            }
        }
        #[cfg(feature = "fast")]
        let messages_sent = traffic.messages_sent;
        Counters {
            eager_sends: messages_sent - counts.rendezvous_sends,
            rendezvous_sends: counts.rendezvous_sends,
            unexpected: counts.unexpected,
            credit_stalls: counts.credit_stalls,
            sleeps: counts.sleeps,
            messages_sent,
            #[cfg(feature = "fast")]
            messages_received: traffic.messages_received,
            #[cfg(feature = "fast")]
            bytes_sent: traffic.bytes_sent,
            #[cfg(feature = "fast")]
            bytes_received: traffic.bytes_received,
            #[cfg(feature = "fast")]
            shm_bytes_sent: by_medium[Medium::SharedMemory as usize],
            #[cfg(feature = "fast")]
            tcp_bytes_sent: by_medium[Medium::Tcp as usize],
            #[cfg(feature = "fast")]
            verbs_bytes_sent: by_medium[Medium::Verbs as usize],
            posted_receives: state.posted.len().into(),
            unmatched_messages: state.unexpected.len().into(),
            queued_sends: state.links().map(|link| state.queued_sends(link)).sum(),
            requests: (state.requests.capacity() - state.spare_requests as usize) as u64,
            peak_requests: state.requests.peak() as u64,
            peak_unmatched_bytes: state.store.peak_bytes() as u64,
            peak_communicators: state.comms.peak() as u64,
            #[cfg(feature = "fast")]
            peak_heap_bytes: state.heap.peak() as u64,
        }
    }

    /// Counts a sleep of the runtime's.
    pub fn count_sleep(&mut self) {
        self.state.counters.sleeps += 1;
    }
}

#[cfg(feature = "fast")]
fn traffic_in(tally: Tally) -> PeerCounters {
    PeerCounters {
        messages_sent: tally.get(Column::MessagesSent),
        messages_received: tally.get(Column::MessagesReceived),
        bytes_sent: tally.get(Column::BytesSent),
        bytes_received: tally.get(Column::BytesReceived),
        credit_stalls: tally.get(Column::CreditStalls),
        queued_sends: 0,
    }
}

#[cfg(feature = "fast")]
impl<'m, T: Transport> Engine<'m, T> {
    /// What has passed between this rank and a [peer](Self::peer).
    pub fn peer_counters(&self, peer: Peer) -> PeerCounters {
        let link = self.state.peers.find(peer).map(|link| &self.state.peers[link]);
        link.map_or_else(PeerCounters::default, |link| PeerCounters {
            queued_sends: self.state.queued_sends(link),
            ..traffic_in(link.tally)
        })
    }

    /// Has the first peers counted in these rows, which another process may read at any time. The first row gets the
    /// sums of the peers that are dropped. The engine must not have been used yet.
    pub fn count_in(&mut self, rows: &'m [Row]) -> Result<()> {
        if self.state.links().next().is_some() {
            return Err(Error::invalid(Argument::Other, "the engine has begun to count already"));
        }
        self.state.peers.rows.lend(rows);
        Ok(())
    }

    /// Adds to the time that the runtime has waited for a peer, which shows in [that peer's row](Self::count_in).
    pub fn count_wait(&mut self, peer: Peer, nanoseconds: u64) {
        if let Some(link) = self.state.remote_link(peer) {
            self.state.peers[link].tally.add(Column::WaitedNanoseconds, nanoseconds);
        }
    }
}
