//! Shortcuts for the commonest calls, short enough to be inlined whole.
//!
//! Each has exactly the effect of the general call, or else declines and has none. So none reports an
//! error, and none needs the request, or the queue, that the general call would go through. Where
//! code must be small, they all decline.

mod steps;
mod wait;

pub(crate) use steps::{DirectSteps, HeadStart};

use super::request::Owner;
use super::send::eager_cost;
use super::store::{Message, cost};
use super::{Engine, Incoming, Operation, Phase, Request, RequestId, State};
use crate::comm::CommId;
use crate::datatype::{Buffer, BufferMut};
use crate::matching::Key;
use crate::memory::Id;
use crate::transport::{Flow, Peer, Transport};
use crate::wire::{Envelope, Frame};
use crate::{Rank, SMALL_CODE, Status, Tag};

/// Up to here a message is copied without a call, and fits in one cache line with any header.
const MAX_SHORT_BYTES: u64 = 32;

const MAX_REQUESTS_OF_SMALL_POOL: u32 = 1024;

impl State<'_> {
    #[cfg_attr(unix, inline(always))]
    pub(super) fn send_direct(
        &mut self,
        transport: &mut impl Transport,
        peer: Peer,
        envelope: Envelope,
        data: Buffer,
    ) -> bool {
        if SMALL_CODE {
            false
        } else if data.len() <= MAX_SHORT_BYTES {
            self.send_frame_direct(transport, peer, envelope, data)
        } else {
            self.send_long_direct(transport, peer, envelope, data)
        }
    }

    #[inline(never)]
    fn send_long_direct(
        &mut self,
        transport: &mut impl Transport,
        peer: Peer,
        envelope: Envelope,
        data: Buffer,
    ) -> bool {
        peer != self.me()
            && eager_cost(transport, peer, data).is_some()
            && self.send_frame_direct(transport, peer, envelope, data)
    }

    #[cfg_attr(unix, inline(always))]
    fn send_frame_direct(
        &mut self,
        transport: &mut impl Transport,
        peer: Peer,
        envelope: Envelope,
        data: Buffer,
    ) -> bool {
        let Some(link) = self.peers.recent(peer) else { return false };
        let (cost, header) = (cost(data.len() as usize), Frame::Eager { envelope, send: None });
        let is_sent = cost <= link.credit.units
            && link.sends.is_empty()
            && transport.send_direct(
                peer,
                header.len() + data.len() as usize,
                #[cfg_attr(unix, inline(always))]
                move |out| data.pack(0, Frame::Eager { envelope, send: None }.write(out)),
            );
        if is_sent {
            link.credit.units -= cost;
        }
        is_sent
    }

    #[cold]
    fn add_sent_at_once(&mut self) -> Option<Id<Request>> {
        // It is never given back, so a small pool is spared.
        if !SMALL_CODE && self.spare_requests > MAX_REQUESTS_OF_SMALL_POOL {
            self.sent_at_once = Some(self.finished(Status::EMPTY).0);
        }
        self.sent_at_once
    }

    #[cfg_attr(unix, inline(always))]
    pub(super) fn is_sent_at_once(&self, id: Id<Request>) -> bool {
        !SMALL_CODE && self.sent_at_once == Some(id)
    }

    /// Takes the unexpected message that `pattern` finds, if `accept` wants it and it is all here, fits, and
    /// needs no reply.
    #[inline(never)]
    fn receive_stored(
        &mut self,
        (pattern, into): (Key, BufferMut),
        accept: impl Fn(Envelope, u64) -> bool,
    ) -> Option<(Key, u64)> {
        let id = self.unexpected.find(&mut self.store, pattern)?;
        let Message { envelope, len, .. } = self.store[id];
        if !self.store[id].is_whole_within(into) || !accept(envelope, len) {
            return None;
        }
        self.unexpected.remove(&mut self.store, id);
        let freed = self.store.remove(id, into);
        self.budget.put_back(freed);
        Some((envelope.key, len))
    }

    /// The same for a deep queue and a key without wildcards, which is then the message's. Returns the length.
    #[cfg_attr(unix, inline(always))]
    fn receive_indexed(&mut self, key: Key, into: BufferMut) -> Option<u64> {
        let cells = &mut self.store.cells();
        let id = self.unexpected.take_plainly(cells, key, |message| message.is_whole_within(into))?;
        let len = cells[id].len;
        self.budget.put_back(cells.remove(id, into));
        Some(len)
    }

    /// Takes the next frame from `peer`, if it is a message that `accept` wants and that fits.
    #[cfg_attr(unix, inline(always))]
    pub(super) fn receive_direct(
        &mut self,
        transport: &mut impl Transport,
        (peer, into): (Peer, BufferMut),
        spin_count: u32,
        accept: impl Fn(Envelope, u64) -> bool,
    ) -> Option<(Key, u64)> {
        // Anything that waits could come first, and anything owed should not wait for us.
        if SMALL_CODE || !self.posted.is_empty() || !self.unexpected.is_empty() || self.has_deferred {
            return None;
        }
        self.watch(
            transport,
            (peer, spin_count),
            #[cfg_attr(unix, inline(always))]
            move |envelope, len| len <= into.len() && accept(envelope, len),
            #[cfg_attr(unix, inline(always))]
            move |data| into.unpack(0, data),
        )
    }

    /// Gives `consume` the data of the next frame from `peer`, if it is a message that `accept` wants.
    #[cfg_attr(unix, inline(always))]
    fn watch(
        &mut self,
        transport: &mut impl Transport,
        (peer, spin_count): (Peer, u32),
        accept: impl Fn(Envelope, u64) -> bool,
        consume: impl Fn(&[u8]),
    ) -> Option<(Key, u64)> {
        let (receive_credit, budget) = (&mut self.peers.recent(peer)?.receive_credit, &mut self.budget);
        let mut taken = None;
        transport.receive_direct(
            peer,
            spin_count,
            #[cfg_attr(unix, inline(always))]
            |frame| {
                let (envelope, data) = Frame::parse_plain_eager(frame)?;
                let (len, cost) = (data.len() as u64, cost(data.len()));
                if !accept(envelope, len) || !receive_credit.spend_if_ample(cost) {
                    return None;
                }
                consume(data);
                budget.put_back(cost);
                taken = Some((envelope.key, len));
                Some(Flow::Enough)
            },
        );
        taken
    }
}

impl<T: Transport> Engine<'_, T> {
    /// A standard [`send`](Self::send), if it is short and can be over at once.
    #[cfg_attr(unix, inline(always))]
    pub fn try_send(&mut self, comm: CommId, to: Rank, tag: Tag, data: Buffer) -> bool {
        if SMALL_CODE {
            return false;
        }
        let Some((peer, key)) = self.state.comms.plain_destination(comm, to, tag) else { return false };
        self.state.send_direct(&mut self.transport, peer, Envelope { key, total_bytes: 0 }, data)
    }

    /// Like [`try_send`](Self::try_send), with a request that is complete. It is the same one for all such
    /// sends, and outlives being finished or freed.
    #[cfg_attr(unix, inline(always))]
    pub fn try_start_send(&mut self, comm: CommId, to: Rank, tag: Tag, data: Buffer) -> Option<RequestId> {
        let request = self.state.sent_at_once.or_else(|| self.state.add_sent_at_once())?;
        self.try_send(comm, to, tag, data).then_some(RequestId(request))
    }

    /// How many times a call that is going to block may look for its message, before it sets up for a
    /// wait. It starts at 0, which suits a rank that shares its core.
    pub fn set_spin_count(&mut self, looks: u32) {
        self.state.spin_count = looks;
    }

    /// What a collective's shortcut does when its spin count runs out, for a rank that shares its core.
    /// `yield_hook` lets other ranks run and returns `true`, or returns `false` to have the shortcut decline.
    /// It is told how often it has been called in the same wait.
    pub fn set_yield_hook(&mut self, yield_hook: fn(u32) -> bool) {
        self.state.yield_hook = Some(yield_hook);
    }

    /// A whole receive, if its message has come with its data, or is the next to come from `from` within
    /// the engine's [spin count](Self::set_spin_count).
    #[cfg_attr(unix, inline(always))]
    pub fn try_receive(&mut self, comm: CommId, from: Rank, tag: Tag, into: BufferMut) -> Option<Status> {
        let state = &mut self.state;
        let (peer, pattern) = if SMALL_CODE { None } else { state.comms.plain_pattern(comm, from, tag) }?;
        let (key, bytes) = if !state.unexpected.is_empty() {
            match state.receive_indexed(pattern, into) {
                Some(bytes) => (pattern, bytes),
                None => state.receive_stored((pattern, into), |_, _| true)?,
            }
        } else if from != Rank::ANY {
            let accept = |envelope: Envelope, _| pattern.accepts(envelope.key);
            state.receive_direct(&mut self.transport, (peer, into), state.spin_count, accept)?
        } else {
            return None;
        };
        Some(Status { source: key.source, tag: key.tag, bytes, cancelled: false })
    }

    /// [`start_receive`](Self::start_receive), if no message waits and there is nothing else to do.
    #[cfg_attr(unix, inline(always))]
    pub fn try_start_receive(
        &mut self,
        comm: CommId,
        from: Rank,
        tag: Tag,
        into: BufferMut,
    ) -> Option<RequestId> {
        let state = &mut self.state;
        let (peer, key) = if SMALL_CODE { None } else { state.comms.plain_pattern(comm, from, tag) }?;
        if state.spare_requests == 0
            || !state.requests.has_vacancy()
            || !state.unexpected.is_empty()
            || state.peers.any_lost
            || state.has_deferred
        {
            return None;
        }
        let requests = &mut state.requests.entries();
        state.comms[comm.0].ref_count += 1;
        state.spare_requests -= 1;
        let receive = Incoming { comm: comm.0, peer, envelope: Envelope { key, total_bytes: 0 }, into };
        let id = requests.refill(receive.request(Phase::Posted, Owner::User)).expect("there is a vacancy");
        into.hold();
        if state.posted.is_deep() {
            state.posted.push(&mut state.requests, id);
        } else {
            state.posted.push_recent(requests, id);
        }
        Some(RequestId(id))
    }

    /// [`try_send`](Self::try_send), as the first half of an exchange whose receive has good arguments.
    #[cfg_attr(unix, inline(always))]
    pub fn try_send_for_exchange(
        &mut self,
        comm: CommId,
        (to, send_tag, data): (Rank, Tag, Buffer),
        (from, receive_tag): (Rank, Tag),
    ) -> bool {
        self.state.spare_requests > 0
            && self.state.comms.plain_pattern(comm, from, receive_tag).is_some()
            && self.try_send(comm, to, send_tag, data)
    }

    /// [`finish`](Self::finish), for a send or a receive that has simply succeeded and is not persistent.
    #[cfg_attr(unix, inline(always))]
    pub fn try_finish(&mut self, RequestId(id): RequestId) -> Option<Status> {
        let state = &mut self.state;
        if state.is_sent_at_once(id) {
            return Some(Status::EMPTY);
        }
        let request = state.requests.get(id).filter(|_| !SMALL_CODE)?;
        let Request {
            phase: Phase::Complete, owner: Owner::User, fault: None, persistent: false, comm, ..
        } = *request
        else {
            return None;
        };
        let status = match request.operation {
            Operation::Finished(status) => status,
            Operation::Receive { into, source, tag, len } => {
                into.release();
                Status { source, tag, bytes: len, cancelled: false }
            }
            Operation::Send { data, .. } => {
                data.release();
                Status::EMPTY
            }
            _ => return None,
        };
        state.remove_plain(id, comm);
        Some(status)
    }
}
