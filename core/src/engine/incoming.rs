//! Consumes what the transport delivers. Nothing here sends, or needs a free entry to go on.

use super::counting::Count;
use super::link::{Flags, Link, Refusal};
use super::request::{Cancellation, Fault};
use super::service::Event;
use super::store::{Body, Message, cost};
use super::{Phase, Request, State};
use crate::memory::Id;
use crate::transport::{Flow, Loss, Moved, Peer, RemoteKey, Sink, Transfer};
use crate::wire::{Envelope, Frame, Token};

/// A frame that parses, but that a peer which keeps the protocol cannot have sent.
#[derive(Debug)]
pub struct Garbled;

impl Sink for State<'_> {
    #[cfg_attr(feature = "fast", inline(always))]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        let Some(link) = self.link_of(from, frame) else { return Flow::More };
        let flow = match Frame::parse_plain_eager(frame) {
            Some((envelope, data)) => self.on_eager((link, from), (envelope, data), frame),
            None => self.on_other_frame(link, from, frame),
        };
        flow.unwrap_or_else(|Garbled| {
            self.cut_off(link, Loss::Garbled);
            Flow::More
        })
    }

    fn drained(&mut self, peer: Peer) {
        let Some(link) = self.remote_link(peer) else { return };
        while let Some(id) = self.peers[link].leaving.pop(&mut self.requests) {
            self.complete(id);
        }
        self.tell_services(Event::Drained(peer));
    }

    fn moved(&mut self, Transfer(token): Transfer, outcome: Moved) {
        let Some(id) = Id::from_bits(token) else { return self.tell_services(Event::Moved(token, outcome)) };
        let Some(&Request { phase: Phase::Getting { send }, .. }) = self.requests.get(id) else { return };
        let phase = match outcome {
            Moved::Whole => Phase::OwesFin { send },
            Moved::Refused => Phase::OwesCts { send, remote_key: None },
        };
        self.reply(id, phase);
    }

    fn lost(&mut self, peer: Peer, loss: Loss) {
        if let Some(link) = self.remote_link(peer).filter(|&link| !self.peers[link].has(Flags::RELEASED)) {
            self.peers[link].flags.set(Flags::RELEASED, true);
            self.cut_off(link, loss);
        }
    }
}

impl State<'_> {
    /// The link to a peer that the transport names. It has no say in what this rank sends to itself, where a
    /// waiting message points straight to its request.
    #[inline]
    pub(super) fn remote_link(&mut self, peer: Peer) -> Option<Id<Link>> {
        if peer == self.me() { None } else { self.peers.link(peer) }
    }

    /// The same for a frame that is about to be consumed.
    #[inline(always)]
    #[cfg_attr(not(feature = "fast"), expect(unused_variables))]
    pub(super) fn link_of(&mut self, from: Peer, frame: &[u8]) -> Option<Id<Link>> {
        #[cfg(feature = "fast")]
        return self.peers.recent(from).or_else(|| self.uncached_link_of(from, frame));
        #[cfg(not(feature = "fast"))]
        self.remote_link(from)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn pay(&mut self, link: Id<Link>, data: &[u8]) -> Result<u32, Garbled> {
        let paying = &mut self.peers[link];
        paying.count(Count::Received(data.len() as u64));
        let (receive_credit, cost) = (&mut paying.receive_credit, cost(data.len()));
        if !receive_credit.spend(cost) {
            return Err(Garbled);
        }
        if receive_credit.is_low() {
            self.top_up(link);
        }
        Ok(cost)
    }

    #[cold]
    fn top_up(&mut self, link: Id<Link>) {
        if self.budget.top_up(&mut self.peers[link].receive_credit) {
            self.wake_link(link);
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn on_eager(
        &mut self,
        (link, from): (Id<Link>, Peer),
        (envelope, data): (Envelope, &[u8]),
        frame: &[u8],
    ) -> Result<Flow, Garbled> {
        let cost = self.pay(link, data)?;
        if !self.fill_posted(from, envelope, data) {
            self.keep_eager(from, frame);
            return Ok(Flow::More);
        }
        self.budget.put_back(cost);
        Ok(self.flow_after_an_end())
    }

    /// With no receive posted, a further message would have to be stored.
    #[cfg_attr(feature = "fast", inline(always))]
    fn flow_after_an_end(&self) -> Flow {
        if self.posted.is_empty() { Flow::Enough } else { Flow::More }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn fill_posted(&mut self, from: Peer, envelope: Envelope, data: &[u8]) -> bool {
        let requests = &mut self.requests.entries();
        let Some(id) = self.posted.take(requests, envelope.key) else { return false };
        let request = &mut requests[id];
        let into = request.bind(from, envelope, data.len() as u64);
        let needs_no_more = request.complete();
        into.unpack_frame(0, data);
        self.has_progressed = true;
        if !needs_no_more {
            self.follow_end(id);
        }
        true
    }

    /// Parsing the frame again is faster than passing its envelope through the stack.
    #[cfg_attr(feature = "fast", inline(never))]
    fn keep_eager(&mut self, from: Peer, frame: &[u8]) {
        if let Some((envelope, data)) = Frame::parse_plain_eager(frame) {
            self.keep((from, envelope, 0), data);
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn keep(&mut self, (from, envelope, send): (Peer, Envelope, Token), data: &[u8]) {
        (self.has_progressed, self.counters.unexpected) = (true, self.counters.unexpected + 1);
        let cells = &mut self.store.cells();
        match (!crate::SMALL_CODE && send == 0).then(|| cells.try_add(from, envelope, data)).flatten() {
            Some(message) => self.unexpected.push(cells, message),
            None => {
                let message = self.store.add_arrived((from, envelope, send), data);
                self.unexpected.push(&mut self.store.cells(), message);
            }
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn on_other_frame(&mut self, link: Id<Link>, from: Peer, bytes: &[u8]) -> Result<Flow, Garbled> {
        self.has_progressed = true;
        if self.peers[link].loss.is_some() {
            return Ok(Flow::More);
        }
        let Some((frame, data)) = Frame::parse(bytes) else {
            #[cfg(feature = "fast")]
            if let Some(loan) = crate::wire::LoanFrame::parse(bytes) {
                return self.on_loan(link, from, loan);
            }
            return self
                .with_service(|service, state| service.on_bytes(state, from, bytes))
                .ok_or(Garbled)?;
        };
        match frame {
            Frame::Eager { send: None, .. } => unreachable!("it is taken before"),
            Frame::Eager { envelope, send: Some(send) } => self.on_synchronous(link, envelope, send, data)?,
            Frame::Rts { envelope, send, len, remote_key } => {
                self.on_rts(link, envelope, send, len, remote_key)
            }
            Frame::Fragment { receive } => return self.on_fragment(from, receive, data),
            Frame::Cts { send, receive, len } => self.on_match(link, send, receive, len)?,
            Frame::Fin { send } => return self.on_match(link, send, 0, 0).map(|()| self.flow_after_an_end()),
            Frame::Cancel { send } => self.on_cancel(link, send),
            Frame::CancelAck { send } => {
                let id = self.announced_to(from, send)?;
                self.end_announced(id, self.requests[id].fault.or(Some(Fault::Cancelled)), 0, 0);
            }
            Frame::Ask { units } => {
                self.budget.answer(&mut self.peers[link].receive_credit, units);
                self.wake_link(link);
            }
            Frame::Credit { units, answer } => {
                self.peers[link].credit.receive(units, answer);
                self.wake_link(link);
            }
            Frame::Refuse { send, envelopes } => self.on_refuse(link, send, envelopes)?,
            Frame::Resume => self.peers[link].refusal = Refusal::None,
            Frame::CollectiveFailed { context, tag, cause } => {
                self.on_collective_failed(from, context, tag, cause)
            }
            Frame::Closing => self.detached_need_a_look |= self.peers[link].set(Flags::CLOSING, true),
        }
        Ok(Flow::More)
    }

    fn on_synchronous(
        &mut self,
        link: Id<Link>,
        envelope: Envelope,
        send: Token,
        data: &[u8],
    ) -> Result<(), Garbled> {
        let (cost, from) = (self.pay(link, data)?, self.peers[link].peer);
        if self.peers[link].refusal != Refusal::None {
            self.budget.put_back(cost);
        } else if let Some(id) = self.posted.take(&mut self.requests, envelope.key) {
            self.requests[id].bind(from, envelope, data.len() as u64).unpack(0, data);
            self.budget.put_back(cost);
            self.reply(id, Phase::OwesFin { send });
        } else {
            self.keep((from, envelope, send), data);
        }
        Ok(())
    }

    fn on_rts(
        &mut self,
        link: Id<Link>,
        envelope: Envelope,
        send: Token,
        len: u64,
        remote_key: Option<RemoteKey>,
    ) {
        let from = self.peers[link].peer;
        self.count_on(link, Count::Received(len));
        if self.peers[link].refusal == Refusal::None {
            if let Some(id) = self.posted.take(&mut self.requests, envelope.key) {
                self.requests[id].bind(from, envelope, len);
                return self.reply(id, Phase::OwesCts { send, remote_key });
            }
            let message = Message::new(from, envelope, len, send, Body::announced(remote_key));
            if let Some(message) = self.store.add_envelope(message) {
                self.counters.unexpected += 1;
                return self.unexpected.push(&mut self.store, message);
            }
            self.peers[link].refusal = Refusal::Owed(send);
            self.wake_link(link);
        }
    }

    fn on_fragment(&mut self, from: Peer, receive: Token, data: &[u8]) -> Result<Flow, Garbled> {
        let id = Id::from_bits(receive).ok_or(Garbled)?;
        let request = self.requests.get_mut(id).filter(|request| request.peer == from).ok_or(Garbled)?;
        let (Phase::Filling { filled }, target) = (request.phase, request.target()) else {
            return Err(Garbled);
        };
        let remaining = (target.len() - filled).checked_sub(data.len() as u64).ok_or(Garbled)?;
        target.unpack_frame(filled, data);
        request.phase = Phase::Filling { filled: filled + data.len() as u64 };
        if remaining > 0 {
            return Ok(Flow::More);
        }
        self.complete(id);
        Ok(Flow::Enough)
    }

    fn announced_to(&self, peer: Peer, send: Token) -> Result<Id<Request>, Garbled> {
        let waits =
            |request: &Request| request.peer == peer && matches!(request.phase, Phase::AwaitsCts { .. });
        Id::from_bits(send).filter(|&id| self.requests.get(id).is_some_and(waits)).ok_or(Garbled)
    }

    fn on_match(&mut self, link: Id<Link>, send: Token, receive: Token, len: u64) -> Result<(), Garbled> {
        let id = self.announced_to(self.peers[link].peer, send)?;
        if len > self.requests[id].data().len() {
            return Err(Garbled);
        }
        self.peers[link].credit.reconsider();
        self.end_announced(id, None, receive, len);
        Ok(())
    }

    /// Moves an announced send on, to stream `len` bytes to `receive` or to end.
    fn end_announced(&mut self, id: Id<Request>, fault: Option<Fault>, receive: Token, len: u64) {
        let request = &mut self.requests[id];
        let Phase::AwaitsCts { remote_key, cancellation } = request.phase else { return };
        request.fault = fault;
        let link = self.peers.member(request.peer);
        if cancellation == Cancellation::Owed {
            self.peers[link].replies.remove(&mut self.requests, id);
        }
        let Some(remote_key) = remote_key else { return self.stream(link, id, receive, len) };
        self.requests[id].phase = Phase::Withdrawing { remote_key, receive, len };
        self.deregistrations.push(&mut self.requests, id);
        self.has_deferred = true;
    }

    fn on_refuse(&mut self, link: Id<Link>, send: Token, envelopes: u32) -> Result<(), Garbled> {
        let peer = self.peers[link].peer;
        let first_turn = self.requests[self.announced_to(peer, send)?].turn;
        self.for_each_request(|state, id| {
            if state.announced_to(peer, id.bits()).is_ok() && state.requests[id].turn >= first_turn {
                state.end_announced(id, Some(Fault::ReceiverFull { envelopes }), 0, 0);
            }
        });
        self.peers[link].flags.set(Flags::OWES_RESUME, true);
        self.wake_link(link);
        Ok(())
    }

    /// A message that is not in the queue has been matched, and its sender will hear of that instead.
    fn on_cancel(&mut self, link: Id<Link>, send: Token) {
        if let Some(message) = self.take_unexpected_from(self.peers[link].peer, send) {
            self.peers[link].cancel_acks.push(&mut self.store, message);
            self.wake_link(link);
        }
    }
}
