//! Starts receives and probes, and joins a receive to its message.

use super::request::{Fault, Owner};
use super::store::{Body, Message};
use super::{Engine, Operation, Phase, Request, RequestId, State};
use crate::comm::{Comm, CommId};
use crate::datatype::BufferMut;
use crate::matching::Key;
use crate::memory::Id;
use crate::transport::{Loss, Peer, Transport};
use crate::wire::{Envelope, Token};
use crate::{Argument, Call, Error, Rank, Result, Status, Tag, out_of_line};

crate::public_id! {
    /// Names a message that [`Engine::claim`] has set aside.
    MessageId(Message)
}

/// A receive that is about to be posted.
#[derive(Clone, Copy)]
pub(crate) struct Incoming {
    pub comm: Id<Comm>,
    /// Meaningless if the source is a wildcard.
    pub peer: Peer,
    pub envelope: Envelope,
    pub into: BufferMut,
}

impl Incoming {
    /// Whether a message that it accepts is no error.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn suits(&self, message: Envelope, len: u64) -> bool {
        if self.envelope.key.context.is_user() {
            len <= self.into.len()
        } else {
            len == self.into.len() && message.total_bytes == self.envelope.total_bytes
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn request(self, phase: Phase, owner: Owner) -> Request {
        let Key { source, tag, .. } = self.envelope.key;
        let operation = Operation::Receive { into: self.into, source, tag, len: 0 };
        let mut request = Request::new(phase, operation).on(self.comm, self.envelope.key);
        (request.peer, request.total_bytes, request.owner) = (self.peer, self.envelope.total_bytes, owner);
        request
    }
}

#[inline]
pub(super) fn status_of(key: Key, bytes: u64) -> Status {
    Status { source: key.source, tag: key.tag, bytes, cancelled: false }
}

impl State<'_> {
    /// Checks a user's receive. `None` if it is from nobody.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn incoming(&self, comm: CommId, from: Rank, tag: Tag, into: BufferMut) -> Result<Option<Incoming>> {
        let pattern = self.comms.pattern(comm, from, tag)?;
        Ok(pattern.map(|(peer, key)| Incoming {
            comm: comm.0,
            peer,
            envelope: Envelope { key, total_bytes: 0 },
            into,
        }))
    }

    /// Matches a new receive with a waiting message, or posts it.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn post(&mut self, id: Id<Request>) {
        if !self.unexpected.is_empty() && self.match_stored(id) {
            return;
        }
        self.posted.push(&mut self.requests.entries(), id);
        let Request { key, peer, .. } = self.requests[id];
        if self.peers.any_lost && (key.source == Rank::ANY || self.peers.loss(peer).is_some()) {
            self.fail_posted_if_lost(id);
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn match_stored(&mut self, id: Id<Request>) -> bool {
        let found = self.unexpected.take(&mut self.store, self.requests[id].key, |_| true);
        found.and_then(Result::ok).map(|message| self.deliver(id, message)).is_some()
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn post_new(&mut self, receive: &Incoming, is_resumable: bool) -> Id<Request> {
        let mut request = receive.request(Phase::Posted, Owner::User);
        request.is_resumable = is_resumable;
        let id = self.add_request(request);
        self.post(id);
        id
    }

    /// Gives a stored message, which is in no queue, to a receive.
    #[inline]
    fn deliver(&mut self, id: Id<Request>, message: Id<Message>) {
        let Message { peer, envelope, len, send, body, .. } = self.store[message];
        let target = self.requests[id].bind(peer, envelope, len);
        let freed = self.store.remove(message, target);
        self.budget.put_back(freed);
        if body.has_data() {
            if send == 0 { self.complete(id) } else { self.reply(id, Phase::OwesFin { send }) }
        } else if peer == self.me() {
            self.copy_from_own_send(id, target, send);
        } else {
            self.reply(id, Phase::OwesCts { send, remote_key: body.remote_key() });
        }
    }

    fn copy_from_own_send(&mut self, id: Id<Request>, target: BufferMut, send: Token) {
        if let Some(send) = Id::from_bits(send) {
            target.copy_from(&self.requests[send].data());
            self.complete(send);
        }
        self.complete(id);
    }

    /// Queues a matched receive's answer to the sender.
    #[cfg_attr(feature = "fast", inline(never))]
    pub(super) fn reply(&mut self, id: Id<Request>, phase: Phase) {
        let link = self.peers.member(self.requests[id].peer);
        match (self.peers[link].loss, phase) {
            (Some(_), Phase::OwesFin { .. }) => self.complete(id),
            (Some(loss), _) => self.fail(id, Fault::Lost(loss)),
            (None, _) => {
                self.requests[id].phase = phase;
                self.peers[link].replies.push(&mut self.requests, id);
                self.wake_link(link);
            }
        }
    }

    #[inline]
    pub(super) fn restart_receive(&mut self, transport: &mut impl Transport, id: Id<Request>) {
        let request = &mut self.requests[id];
        if let Operation::Receive { len, .. } = &mut request.operation {
            *len = 0;
        }
        request.phase = Phase::Posted;
        self.post(id);
        self.flush_if_busy(transport);
    }

    /// Frees the unexpected messages that are `unwanted`, without a word to their senders.
    pub(super) fn discard_unexpected(&mut self, unwanted: impl Fn(&Self, &Message) -> bool) {
        let mut next = self.unexpected.iter(&self.store).next();
        while let Some(message) = next {
            next = self.unexpected.after(&self.store, message);
            if unwanted(self, &self.store[message]) {
                self.unexpected.remove(&mut self.store, message);
                self.discard(message);
            }
        }
    }

    pub(super) fn discard(&mut self, message: Id<Message>) {
        self.tasks.notices -= u32::from(matches!(self.store[message].body, Body::Notice(_)));
        let freed = self.store.remove(message, BufferMut::EMPTY);
        self.budget.put_back(freed);
    }

    /// The message that a receive would match. Not finding one from a dead peer is an error.
    #[inline]
    fn look(&mut self, comm: CommId, peer: Peer, pattern: Key) -> Result<Option<Id<Message>>> {
        let found = self.unexpected.find(&mut self.store, pattern);
        if found.is_none() {
            self.note_awaited(comm.0, pattern, peer);
            if let Some(lost) = self.lost_source(comm.0, pattern, peer).filter(|lost| lost.1 != Loss::Left) {
                return Err(self.peer_lost(comm.0, Call::Probe, lost));
            }
        }
        Ok(found)
    }

    /// A message that has been claimed, and its communicator.
    #[inline]
    pub(super) fn claimed(&self, message: Id<Message>) -> Result<(Id<Comm>, &Message)> {
        let stale = Error::Stale(Argument::Message);
        let found = self.store.get(message).filter(|found| found.probed).ok_or(stale)?;
        Ok((Id::from_bits(found.envelope.total_bytes as u32).ok_or(stale)?, found))
    }

    fn status_of(&self, message: Id<Message>) -> Status {
        status_of(self.store[message].envelope.key, self.store[message].len)
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Starts to receive a message of at most the buffer's length.
    #[cfg_attr(feature = "fast", inline(always))]
    #[cfg_attr(not(feature = "fast"), inline(never))]
    pub fn start_receive(
        &mut self,
        comm: CommId,
        from: Rank,
        tag: Tag,
        into: BufferMut,
    ) -> Result<RequestId> {
        self.post_receive(comm, from, tag, into, false)
    }

    /// The same, but in a program that [expects recovery](Self::expect_recovery), a death does not end a receive from any
    /// rank. It is [interrupted](crate::raw::Outcome::is_interrupted): it looks complete, but may still be matched, and is
    /// pending again once the death has been [acknowledged](Self::acknowledge).
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn start_resumable_receive(
        &mut self,
        comm: CommId,
        from: Rank,
        tag: Tag,
        into: BufferMut,
    ) -> Result<RequestId> {
        self.post_receive(comm, from, tag, into, true)
    }

    #[inline(always)]
    fn post_receive(
        &mut self,
        comm: CommId,
        from: Rank,
        tag: Tag,
        into: BufferMut,
        is_resumable: bool,
    ) -> Result<RequestId> {
        let state = &mut self.state;
        let receive = state.incoming(comm, from, tag, into)?;
        state.expect_spare_requests(1)?;
        let Some(receive) = receive else { return Ok(state.finished(Status::FROM_NULL)) };
        let id = state.post_new(&receive, is_resumable);
        state.flush_if_busy(&mut self.transport);
        Ok(RequestId(id))
    }

    /// The same for a caller that is going to block. It takes a request only if the message does not come within
    /// the [spin count](Self::set_spin_count), or takes more than a copy. Otherwise `over` gets its status.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn receive(
        &mut self,
        comm: CommId,
        from: Rank,
        tag: Tag,
        into: BufferMut,
        mut over: impl FnMut(Status),
    ) -> Result<Option<RequestId>> {
        let Self { state, transport } = self;
        let Some(receive) = state.incoming(comm, from, tag, into)? else {
            over(Status::FROM_NULL);
            return Ok(None);
        };
        if !state.receive_at_once::<true>(transport, receive, &mut state.looks_when_blocked(), &mut over) {
            return out_of_line(move || state.receive_later(transport, &receive, over));
        }
        if state.has_deferred {
            state.deferred(transport);
        }
        Ok(None)
    }

    /// An inactive persistent receive.
    pub fn prepare_receive(
        &mut self,
        comm: CommId,
        from: Rank,
        tag: Tag,
        into: BufferMut,
    ) -> Result<RequestId> {
        let mut request = match self.state.incoming(comm, from, tag, into)? {
            Some(receive) => receive.request(Phase::Inactive, Owner::User),
            None => Request::new(Phase::Inactive, Operation::Finished(Status::FROM_NULL)),
        };
        request.persistent = true;
        self.state.expect_spare_requests(1)?;
        Ok(RequestId(self.state.add_request(request)))
    }

    /// The same for one that is [resumable](Self::start_resumable_receive).
    pub fn prepare_resumable_receive(
        &mut self,
        comm: CommId,
        from: Rank,
        tag: Tag,
        into: BufferMut,
    ) -> Result<RequestId> {
        self.prepare_receive(comm, from, tag, into)
            .inspect(|request| self.state.requests[request.0].is_resumable = true)
    }

    /// Describes the message that a receive would match now, if there is one. It does not poll.
    #[inline]
    pub fn probe(&mut self, comm: CommId, from: Rank, tag: Tag) -> Result<Option<Status>> {
        let Some((peer, pattern)) = self.state.comms.pattern(comm, from, tag)? else {
            return Ok(Some(Status::FROM_NULL));
        };
        Ok(self.state.look(comm, peer, pattern)?.map(|message| self.state.status_of(message)))
    }

    /// Like [`probe`](Self::probe), and sets the message aside for
    /// [`start_receive_claimed`](Self::start_receive_claimed). There is no id for [`Rank::NULL`].
    pub fn claim(
        &mut self,
        comm: CommId,
        from: Rank,
        tag: Tag,
    ) -> Result<Option<(Option<MessageId>, Status)>> {
        let state = &mut self.state;
        let Some((peer, pattern)) = state.comms.pattern(comm, from, tag)? else {
            return Ok(Some((None, Status::FROM_NULL)));
        };
        let Some(message) = state.look(comm, peer, pattern)? else { return Ok(None) };
        state.unexpected.remove(&mut state.store, message);
        // A point-to-point context has no use for `total_bytes`, so it remembers the communicator.
        (state.store[message].probed, state.store[message].envelope.total_bytes) = (true, comm.bits().into());
        state.comms[comm.0].ref_count += 1;
        Ok(Some((Some(MessageId(message)), state.status_of(message))))
    }

    /// Starts to receive a message that was [claimed](Self::claim).
    pub fn start_receive_claimed(
        &mut self,
        message: Option<MessageId>,
        into: BufferMut,
    ) -> Result<RequestId> {
        let state = &mut self.state;
        state.expect_spare_requests(1)?;
        let Some(MessageId(message)) = message else { return Ok(state.finished(Status::FROM_NULL)) };
        let (comm, &Message { peer, envelope, .. }) = state.claimed(message)?;
        let id =
            state.add_request(Incoming { comm, peer, envelope, into }.request(Phase::Waiting, Owner::User));
        state.release_comm(comm);
        state.deliver(id, message);
        state.flush_if_busy(&mut self.transport);
        Ok(RequestId(id))
    }

    /// Receives none of a claimed message, which is then no error.
    pub(crate) fn discard_claimed(&mut self, message: MessageId) -> Result<()> {
        let request = self.start_receive_claimed(Some(message), BufferMut::EMPTY)?;
        self.state.requests[request.0].fault.take_if(|fault| *fault == Fault::Truncated);
        self.free_request(request)
    }
}
