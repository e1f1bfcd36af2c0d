//! Starts sends.

use super::counting::Count;
use super::link::{Flags, Link};
use super::request::{Cancellation, Fault, Owner};
use super::store::{Body, Message, cost};
use super::{Engine, Operation, Phase, Request, RequestId, State};
use crate::comm::{Comm, CommId};
use crate::datatype::Buffer;
use crate::matching::Key;
use crate::memory::Id;
use crate::transport::{MIN_FRAME_LIMIT, Peer, Sent, Transport};
use crate::wire::{Envelope, Frame, LONGEST_EAGER_HEADER};
use crate::{Rank, Result, SMALL_CODE, Status, Tag, out_of_line};

/// A longer message to this process itself waits for its receive, which saves a copy.
const LONGEST_STORED_SELF_SEND: u64 = 64 << 10;

/// Up to here a message is copied without a call, and fits in one cache line with any header.
const MAX_SHORT_BYTES: u64 = 32;

/// How often a call that queues a send tries the full link again. A program that starts many sends
/// without polling would otherwise leave their receiver idle.
const SENDS_PER_TRY: u8 = 16;

/// When a send may complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SendMode {
    /// A small message at once, if its receiver has room; any other once it is received.
    #[default]
    Standard,
    /// Once a receive has matched it.
    Synchronous,
    /// At once: it is copied to the attached buffer.
    Buffered,
    /// The receive is known to be posted. It is sent like a standard one.
    Ready,
}

/// A message on its way out.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing {
    pub comm: Id<Comm>,
    pub peer: Peer,
    pub envelope: Envelope,
    pub data: Buffer,
}

impl Outgoing {
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn request(self, operation: Operation, owner: Owner) -> Request {
        let mut request = Request::new(Phase::Inactive, operation).on(self.comm, self.envelope.key);
        (request.peer, request.total_bytes, request.owner) = (self.peer, self.envelope.total_bytes, owner);
        request
    }
}

impl Request {
    pub(super) fn envelope(&self) -> Envelope {
        Envelope { key: self.key, total_bytes: self.total_bytes }
    }

    /// A point-to-point context has no use for `total_bytes`, so this there marks a send that is to go as a loan.
    pub(super) const LOAN: u64 = u64::MAX;

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn is_loan(&self) -> bool {
        !SMALL_CODE && self.total_bytes == Self::LOAN && self.key.context.is_user()
    }

    pub(super) fn is_synchronous(&self) -> bool {
        matches!(self.operation, Operation::Send { mode: SendMode::Synchronous, .. })
    }
}

/// The credit that `data` costs, if it fits in one frame.
#[cfg_attr(feature = "fast", inline(always))]
pub(super) fn eager_cost(transport: &impl Transport, peer: Peer, data: Buffer) -> Option<u32> {
    let fits = data.len() <= (MIN_FRAME_LIMIT - LONGEST_EAGER_HEADER) as u64
        || data.len() <= transport.frame_limit(peer).saturating_sub(LONGEST_EAGER_HEADER) as u64;
    fits.then(|| cost(data.len() as usize))
}

/// The header is made where it is written, so that the code for other kinds drops out there.
#[cfg_attr(feature = "fast", inline(always))]
pub(super) fn send_whole(
    transport: &mut impl Transport,
    peer: Peer,
    header: impl Fn() -> Frame,
    data: Buffer,
) -> Sent {
    transport.send(
        peer,
        header().len() + data.len() as usize,
        #[cfg_attr(feature = "fast", inline(always))]
        move |out| data.pack_frame(0, header().write(out)),
    )
}

/// One copy of that for all kinds.
#[cfg_attr(feature = "fast", inline(never))]
pub(super) fn send_any(transport: &mut impl Transport, peer: Peer, header: &Frame, data: Buffer) -> Sent {
    send_whole(transport, peer, || *header, data)
}

impl State<'_> {
    /// Checks a user's send. `None` if it is to nobody.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn outgoing(&self, comm: CommId, to: Rank, tag: Tag, data: Buffer) -> Result<Option<Outgoing>> {
        let destination = self.comms.destination(comm, to, tag)?;
        Ok(destination.map(|(peer, key)| Outgoing {
            comm: comm.0,
            peer,
            envelope: Envelope { key, total_bytes: 0 },
            data,
        }))
    }

    /// Sends a message with its data, if it fits in a frame and nothing holds it up. Otherwise it gives
    /// [`Full`](Sent::Full).
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn send_at_once(&mut self, transport: &mut impl Transport, message: &Outgoing) -> Sent {
        // Firmware has only the queue. Compiled for short messages alone, the code makes no call.
        if SMALL_CODE {
            Sent::Full
        } else if message.data.len() <= MAX_SHORT_BYTES && message.data.region().is_some() {
            self.send_frame(transport, message)
        } else {
            let Key { source, tag, .. } = message.envelope.key;
            self.send_long(transport, &{ *message }, source, tag)
        }
    }

    /// The source and tag come in registers. Read from memory as one word, they would wait for all earlier stores, the
    /// last frame's among them.
    #[cfg_attr(feature = "fast", inline(never))]
    fn send_long(
        &mut self,
        transport: &mut impl Transport,
        message: &Outgoing,
        source: Rank,
        tag: Tag,
    ) -> Sent {
        let key = Key { source, tag, ..message.envelope.key };
        self.send_frame(transport, &Outgoing { envelope: Envelope { key, ..message.envelope }, ..*message })
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn send_frame(&mut self, transport: &mut impl Transport, message: &Outgoing) -> Sent {
        match self.peers.recent(message.peer) {
            Some(link) => self.send_on(transport, link, message),
            #[cfg(feature = "fast")]
            None => self.send_uncached(transport, &{ *message }),
            #[cfg(not(feature = "fast"))]
            None => Sent::Full,
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn send_on(
        &mut self,
        transport: &mut impl Transport,
        link: Id<Link>,
        message: &Outgoing,
    ) -> Sent {
        let &Outgoing { peer, envelope, data, .. } = message;
        let link = &mut self.peers[link];
        let cost = eager_cost(transport, peer, data);
        let Some(cost) = cost.filter(|&cost| cost <= link.credit.units && link.sends.is_empty()) else {
            return Sent::Full;
        };
        let sent = send_whole(transport, peer, move || Frame::Eager { envelope, send: None }, data);
        if sent != Sent::Full {
            link.credit.units -= cost;
            link.count(Count::Sent(data.len()));
        }
        sent
    }

    /// Sends a message, and returns a request unless it is already complete.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn send(
        &mut self,
        transport: &mut impl Transport,
        message: Outgoing,
        mode: SendMode,
        owner: Owner,
    ) -> Option<Id<Request>> {
        let sent =
            if mode == SendMode::Synchronous { Sent::Full } else { self.send_at_once(transport, &message) };
        if sent == Sent::Gone {
            return None;
        }
        out_of_line(move || {
            let is_over = !SMALL_CODE
                && message.peer == self.me()
                && self.copy_to_self(message.envelope, message.data, mode == SendMode::Synchronous);
            (!is_over).then(|| self.send_later(transport, &message, mode, owner, sent))
        })
    }

    /// Whether an empty message to another process would end without waiting for its receive.
    pub fn has_credit_for(&self, peer: Peer) -> bool {
        let link = self.peers.find(peer).filter(|_| peer != self.me()).map(|link| &self.peers[link]);
        link.is_some_and(|link| link.sends.is_empty() && link.credit.units >= cost(0))
    }

    /// Makes the request of a message that was not simply `sent`.
    #[cold]
    pub(super) fn send_later(
        &mut self,
        transport: &mut impl Transport,
        message: &Outgoing,
        mode: SendMode,
        owner: Owner,
        sent: Sent,
    ) -> Id<Request> {
        let id = self.add_request(message.request(Operation::Send { data: message.data, mode }, owner));
        self.follow_up(transport, id, sent);
        id
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn follow_up(&mut self, transport: &mut impl Transport, id: Id<Request>, sent: Sent) {
        match sent {
            Sent::Gone => self.complete(id),
            Sent::Queued => {
                let link = self.peers.member(self.requests[id].peer);
                self.end_after(sent, link, id);
            }
            Sent::Full => self.enqueue_send(transport, id),
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    pub(super) fn enqueue_send(&mut self, transport: &mut impl Transport, id: Id<Request>) {
        let peer = self.requests[id].peer;
        if peer == self.me() {
            return self.send_to_self(id);
        }
        let link = self.peers.member(peer);
        let is_idle = !SMALL_CODE && !self.peers[link].has(Flags::BUSY) && self.peers[link].sends.is_empty();
        let Link { sends, queued, .. } = &mut self.peers[link];
        *queued = if sends.is_empty() { 0 } else { queued.wrapping_add(1) };
        let is_time_to_try = queued.is_multiple_of(SENDS_PER_TRY);
        self.requests[id].phase = Phase::Unsent;
        self.peers[link].sends.push(&mut self.requests, id);
        if self.peers[link].loss.is_some() {
            self.fail_if_lost(transport, id);
        } else if is_time_to_try && !(is_idle && self.send_first(transport, link, id)) {
            self.wake_link(link);
            self.flush_link(transport, link);
        }
    }

    /// Gives a message to a posted receive of this rank, or stores it. Returns whether it could.
    fn copy_to_self(&mut self, envelope: Envelope, data: Buffer, is_synchronous: bool) -> bool {
        // A probe may be waiting for it, and no poll will find it.
        self.has_progressed = true;
        let me = self.me();
        if let Some(receive) = self.posted.take(&mut self.requests, envelope.key) {
            self.requests[receive].bind(me, envelope, data.len()).copy_from(&data);
            self.complete(receive);
            return true;
        }
        let may_store = !is_synchronous && data.len() <= LONGEST_STORED_SELF_SEND;
        let is_stored = may_store && self.budget.take(cost(data.len() as usize));
        if is_stored {
            let message = self.store.add_copy(me, envelope, data);
            self.unexpected.push(&mut self.store, message);
        }
        is_stored
    }

    fn send_to_self(&mut self, id: Id<Request>) {
        let request = &self.requests[id];
        let (me, envelope, data) = (self.me(), request.envelope(), request.data());
        if self.copy_to_self(envelope, data, request.is_synchronous()) {
            return self.complete(id);
        }
        match self.store.add_envelope(Message::new(me, envelope, data.len(), id.bits(), Body::AwaitsCts)) {
            Some(message) => {
                self.unexpected.push(&mut self.store, message);
                self.requests[id].phase =
                    Phase::AwaitsCts { remote_key: None, cancellation: Cancellation::Unwanted };
            }
            None => self.fail(id, Fault::ReceiverFull { envelopes: self.store.envelopes }),
        }
    }

    #[inline]
    pub(super) fn restart_send(&mut self, transport: &mut impl Transport, id: Id<Request>) -> Result<()> {
        let request = &self.requests[id];
        let (&Operation::Send { data, mode }, Some(comm)) = (&request.operation, request.comm) else {
            unreachable!()
        };
        let message = Outgoing { comm, peer: request.peer, envelope: request.envelope(), data };
        let sent = match mode {
            SendMode::Synchronous => Sent::Full,
            SendMode::Buffered => self.send_copy(transport, message).map(|()| Sent::Gone)?,
            SendMode::Standard | SendMode::Ready => self.send_at_once(transport, &message),
        };
        self.follow_up(transport, id, sent);
        Ok(())
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Sends `data`, and returns a request only if that takes more polls.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn send(
        &mut self,
        comm: CommId,
        to: Rank,
        tag: Tag,
        data: Buffer,
        mode: SendMode,
    ) -> Result<Option<RequestId>> {
        let message = self.state.outgoing(comm, to, tag, data)?;
        self.state.expect_spare_requests(1)?;
        let Some(message) = message else { return Ok(None) };
        if mode == SendMode::Buffered {
            return out_of_line(move || self.state.send_copy(&mut self.transport, message)).map(|()| None);
        }
        Ok(self.state.send(&mut self.transport, message, mode, Owner::User).map(RequestId))
    }

    /// Like [`send`](Self::send), with [`DONE`](RequestId::DONE) in place of no request.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn start_send(
        &mut self,
        comm: CommId,
        to: Rank,
        tag: Tag,
        data: Buffer,
        mode: SendMode,
    ) -> Result<RequestId> {
        Ok(self.send(comm, to, tag, data, mode)?.unwrap_or(RequestId::DONE))
    }

    /// An inactive persistent send.
    pub fn prepare_send(
        &mut self,
        comm: CommId,
        to: Rank,
        tag: Tag,
        data: Buffer,
        mode: SendMode,
    ) -> Result<RequestId> {
        let mut request = match self.state.outgoing(comm, to, tag, data)? {
            Some(message) => message.request(Operation::Send { data, mode }, Owner::User),
            None => Request::new(Phase::Inactive, Operation::Finished(Status::EMPTY)),
        };
        request.persistent = true;
        self.state.expect_spare_requests(1)?;
        Ok(RequestId(self.state.add_request(request)))
    }
}
