//! Sends what the links owe, as far as the transport has room.

use super::counting::Count;
use super::credit::Asking;
use super::link::{Flags, Link, Refusal};
use super::request::Cancellation;
use super::send::{eager_cost, send_any, send_whole};
use super::{Phase, Request, State};
use crate::datatype::Buffer;
use crate::memory::{Id, List};
use crate::transport::{FRAGMENT_HEADER, Peer, RemoteKey, Sent, Transfer, Transport};
use crate::wire::{Frame, Token};

/// What one poll sends on one link at most, so that it also gets round to receiving.
const FRAMES_PER_POLL: u32 = 256;
const PIECES_PER_POLL: u32 = 8;

/// The link can take no more in this poll.
struct Blocked;

/// One link's turn at sending.
struct Turn<'t, T> {
    transport: &'t mut T,
    link: Id<Link>,
    peer: Peer,
    frames: u32,
    active: bool,
}

impl<T: Transport> Turn<'_, T> {
    /// The frames of a handshake are written by code of their own, where there is room for it.
    #[cfg_attr(feature = "fast", inline(always))]
    fn send(&mut self, header: Frame, data: Buffer) -> Result<Sent, Blocked> {
        if crate::SMALL_CODE {
            return self.send_seldom(header, data);
        }
        self.count_frame()?;
        let sent = send_whole(self.transport, self.peer, move || header, data);
        self.taken(sent)
    }

    fn send_seldom(&mut self, header: Frame, data: Buffer) -> Result<Sent, Blocked> {
        self.count_frame()?;
        let sent = send_any(self.transport, self.peer, &header, data);
        self.taken(sent)
    }

    #[inline]
    fn count_frame(&mut self) -> Result<(), Blocked> {
        self.frames += 1;
        if self.frames > FRAMES_PER_POLL { Err(Blocked) } else { Ok(()) }
    }

    fn control(&mut self, frame: Frame) -> Result<Sent, Blocked> {
        self.send_seldom(frame, Buffer::EMPTY)
    }

    fn taken(&mut self, sent: Sent) -> Result<Sent, Blocked> {
        self.active |= sent != Sent::Full;
        if sent == Sent::Full { Err(Blocked) } else { Ok(sent) }
    }
}

impl State<'_> {
    /// For a call that may have left a link owing something, and does not poll.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn flush_if_busy(&mut self, transport: &mut impl Transport) {
        if self.has_deferred {
            self.flush(transport);
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    pub(super) fn flush(&mut self, transport: &mut impl Transport) -> bool {
        let mut active = !self.deregistrations.is_empty();
        while let Some(id) = self.deregistrations.pop(&mut self.requests) {
            let Request { peer, phase: Phase::Withdrawing { remote_key, receive, len }, .. } =
                self.requests[id]
            else {
                unreachable!()
            };
            deregister(transport, peer, remote_key);
            let link = self.peers.member(peer);
            self.stream(link, id, receive, len);
        }
        let mut next = self.peers.busy.first();
        while let Some(link) = next {
            next = List::after(&self.peers.links, link);
            active |= self.flush_link(transport, link);
        }
        active
    }

    pub(super) fn flush_link(&mut self, transport: &mut impl Transport, link: Id<Link>) -> bool {
        let mut turn = Turn { transport, link, peer: self.peers[link].peer, frames: 0, active: false };
        if self.peers[link].loss.is_some() || self.send_all(&mut turn).is_ok() {
            self.peers.mark_idle(link);
        }
        turn.active
    }

    fn send_all(&mut self, turn: &mut Turn<impl Transport>) -> Result<(), Blocked> {
        self.send_flags(turn)?;
        while let Some(id) = self.peers[turn.link].replies.first() {
            self.send_reply(turn, id)?;
        }
        // Pieces have room of their own, so a link that is full for messages may still take them.
        let messages = self.send_messages(turn);
        self.send_fragments(turn).and(messages)
    }

    /// The frames that the link itself owes. `Resume` must come before any new announcement.
    fn send_flags(&mut self, turn: &mut Turn<impl Transport>) -> Result<(), Blocked> {
        let link = &mut self.peers[turn.link];
        if let Some(frame) = link.receive_credit.owed() {
            let _ = turn.control(frame)?;
            link.receive_credit.told();
        }
        if let Refusal::Owed(send) = link.refusal {
            let _ = turn.control(Frame::Refuse { send, envelopes: self.store.envelopes })?;
            link.refusal = Refusal::Sent;
        }
        if link.has(Flags::OWES_RESUME) {
            let _ = turn.control(Frame::Resume)?;
            link.flags.set(Flags::OWES_RESUME, false);
        }
        while let Some(message) = self.peers[turn.link].cancel_acks.first() {
            let _ = turn.control(Frame::CancelAck { send: self.store[message].send })?;
            self.peers[turn.link].cancel_acks.pop(&mut self.store);
            self.discard(message);
        }
        Ok(())
    }

    fn send_reply(&mut self, turn: &mut Turn<impl Transport>, id: Id<Request>) -> Result<(), Blocked> {
        let target = self.requests[id].target();
        let phase = match self.requests[id].phase {
            Phase::OwesCts { send, remote_key } if !target.is_empty() => {
                let get = |(remote_key, region)| {
                    let memory = turn.transport.remote_memory();
                    memory.is_some_and(|mut memory| {
                        memory.get(turn.peer, remote_key, region, Transfer(id.bits()))
                    })
                };
                if remote_key.zip(target.region()).is_some_and(get) {
                    turn.active = true;
                    Phase::Getting { send }
                } else {
                    let _ = turn.control(Frame::Cts { send, receive: id.bits(), len: target.len() })?;
                    Phase::Filling { filled: 0 }
                }
            }
            Phase::OwesCts { send, .. } | Phase::OwesFin { send } => {
                let sent = turn.send(Frame::Fin { send }, Buffer::EMPTY)?;
                self.peers[turn.link].replies.pop(&mut self.requests);
                self.end_after(sent, turn.link, id);
                return Ok(());
            }
            Phase::AwaitsCts { remote_key, .. } => {
                let _ = turn.control(Frame::Cancel { send: id.bits() })?;
                Phase::AwaitsCts { remote_key, cancellation: Cancellation::Sent }
            }
            _ => unreachable!(),
        };
        self.peers[turn.link].replies.pop(&mut self.requests);
        self.requests[id].phase = phase;
        Ok(())
    }

    fn send_messages(&mut self, turn: &mut Turn<impl Transport>) -> Result<(), Blocked> {
        while let Some(id) = self.peers[turn.link].sends.first() {
            if !self.send_message(turn, id)? {
                return Ok(());
            }
        }
        if self.peers[turn.link].has(Flags::OWES_CLOSING) {
            let _ = turn.control(Frame::Closing)?;
            // All that waited to be sent is announced now, so it can be given up.
            self.peers[turn.link].flags.set(Flags::OWES_CLOSING, false);
            self.detached_need_a_look = true;
        }
        Ok(())
    }

    /// Sends the only message of a link that owes nothing else, and says whether it could.
    pub(super) fn send_first(
        &mut self,
        transport: &mut impl Transport,
        link: Id<Link>,
        id: Id<Request>,
    ) -> bool {
        let mut turn = Turn { transport, link, peer: self.peers[link].peer, frames: 0, active: false };
        self.send_message(&mut turn, id).unwrap_or(false)
    }

    /// `false` if the message waits for credit, whose coming wakes the link again.
    #[cfg_attr(feature = "fast", inline(always))]
    fn send_message(&mut self, turn: &mut Turn<impl Transport>, id: Id<Request>) -> Result<bool, Blocked> {
        let (credit, request) = (&mut self.peers[turn.link].credit, &self.requests[id]);
        let carried = if request.is_loan() { Buffer::EMPTY } else { request.data() };
        match (eager_cost(turn.transport, turn.peer, carried), credit.asking) {
            (Some(cost), _) if cost <= credit.units => self.send_eagerly(turn, id, cost).map(|()| true),
            (Some(units), Asking::Allowed) => {
                let _ = turn.control(Frame::Ask { units })?;
                credit.asking = Asking::Asked;
                self.counters.credit_stalls += 1;
                self.count_on(turn.link, Count::CreditStall);
                Ok(false)
            }
            (Some(_), Asking::Asked) => Ok(false),
            _ => self.announce(turn, id).map(|()| true),
        }
    }

    fn send_eagerly(
        &mut self,
        turn: &mut Turn<impl Transport>,
        id: Id<Request>,
        cost: u32,
    ) -> Result<(), Blocked> {
        let request = &self.requests[id];
        let send = request.is_synchronous().then_some(id.bits());
        #[cfg(feature = "fast")]
        let time = self.observed_time();
        let sent = match request.is_loan() {
            #[cfg(feature = "fast")]
            true => {
                turn.count_frame()?;
                let sent = self.lend_queued(turn.transport, id);
                turn.taken(sent)?
            }
            _ => turn.send(Frame::Eager { envelope: request.envelope(), send }, request.data())?,
        };
        self.peers[turn.link].credit.units -= cost;
        self.count_on(turn.link, Count::Sent(request.data().len()));
        #[cfg(feature = "fast")]
        self.observe_send(time, turn.link, request.envelope(), request.data().len());
        #[cfg(not(feature = "fast"))]
        {
            self.counters.eager_sends += 1;
        }
        self.has_deferred |= sent == Sent::Queued;
        self.peers[turn.link].sends.pop(&mut self.requests);
        match send {
            Some(_) => self.await_match(id, None),
            None => self.end_after(sent, turn.link, id),
        }
        Ok(())
    }

    fn announce(&mut self, turn: &mut Turn<impl Transport>, id: Id<Request>) -> Result<(), Blocked> {
        let (envelope, data) = (self.requests[id].envelope(), self.requests[id].data());
        let remote_key =
            data.region().and_then(|region| turn.transport.remote_memory()?.register(turn.peer, region));
        let rts = Frame::Rts { envelope, send: id.bits(), len: data.len(), remote_key };
        #[cfg(feature = "fast")]
        let time = self.observed_time();
        let sent = turn.send(rts, Buffer::EMPTY).inspect_err(|Blocked| {
            remote_key.into_iter().for_each(|remote_key| deregister(turn.transport, turn.peer, remote_key));
        })?;
        self.has_deferred |= sent == Sent::Queued;
        if let Some((remote_key, mut memory)) = remote_key.zip(turn.transport.remote_memory()) {
            memory.announced(turn.peer, remote_key);
        }
        self.peers[turn.link].sends.pop(&mut self.requests);
        self.counters.rendezvous_sends += 1;
        self.count_on(turn.link, Count::Sent(data.len()));
        #[cfg(feature = "fast")]
        self.observe_send(time, turn.link, envelope, data.len());
        self.await_match(id, remote_key);
        Ok(())
    }

    fn await_match(&mut self, id: Id<Request>, remote_key: Option<crate::transport::RemoteKey>) {
        let turn = self.next_send_turn();
        let request = &mut self.requests[id];
        request.turn = turn;
        request.phase = Phase::AwaitsCts { remote_key, cancellation: Cancellation::Unwanted };
    }

    /// Has a matched send stream its first `len` bytes, which may be none.
    pub(super) fn stream(&mut self, link: Id<Link>, id: Id<Request>, receive: Token, len: u64) {
        if len == 0 {
            return self.complete(id);
        }
        if let Some(loss) = self.peers[link].loss {
            return self.fail(id, super::request::Fault::Lost(loss));
        }
        self.requests[id].phase = Phase::Streaming { receive, sent: 0, len };
        self.peers[link].streams.push(&mut self.requests, id);
        self.wake_link(link);
    }

    fn send_fragments(&mut self, turn: &mut Turn<impl Transport>) -> Result<(), Blocked> {
        for _ in 0..PIECES_PER_POLL {
            let Some(id) = self.peers[turn.link].streams.first() else { return Ok(()) };
            let request = &mut self.requests[id];
            let (Phase::Streaming { receive, sent, len }, data) = (request.phase, request.data()) else {
                unreachable!()
            };
            let limit = turn.transport.fragment_limit(turn.peer, len);
            let piece = (len - sent).min((limit - FRAGMENT_HEADER) as u64);
            let fill = |out: &mut [u8]| data.pack_frame(sent, Frame::Fragment { receive }.write(out));
            let last = turn.transport.send_fragment(turn.peer, FRAGMENT_HEADER + piece as usize, fill);
            let last = turn.taken(last)?;
            request.phase = Phase::Streaming { receive, sent: sent + piece, len };
            if sent + piece == len {
                self.peers[turn.link].streams.pop(&mut self.requests);
                self.end_after(last, turn.link, id);
            }
        }
        if self.peers[turn.link].streams.is_empty() { Ok(()) } else { Err(Blocked) }
    }

    /// Completes a request once its last frame needs no more polls: the caller may never poll again.
    pub(super) fn end_after(&mut self, last_frame: Sent, link: Id<Link>, id: Id<Request>) {
        if last_frame == Sent::Gone {
            return self.complete(id);
        }
        self.has_deferred = true;
        self.requests[id].phase = Phase::Leaving;
        self.peers[link].leaving.push(&mut self.requests, id);
    }
}

fn deregister(transport: &mut impl Transport, peer: Peer, remote_key: RemoteKey) {
    if let Some(mut memory) = transport.remote_memory() {
        memory.deregister(peer, remote_key);
    }
}
