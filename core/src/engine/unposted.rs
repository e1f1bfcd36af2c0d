//! A receive whose caller is blocked: it looks for its message itself, and takes a request only if it must wait.

use super::link::Refusal;
use super::receive::{Incoming, status_of};
use super::request::Owner;
use super::send::send_whole;
use super::store::Message;
use super::{Phase, Request, RequestId, State};
use crate::datatype::Buffer;
use crate::matching::Key;
use crate::memory::Id;
use crate::transport::{Flow, Loss, Moved, Peer, Sent, Sink, Transfer, Transport};
use crate::wire::{Envelope, Frame, Token};
use crate::{Rank, Result, SMALL_CODE, Status, in_own_frame, out_of_line};

/// However busy other peers keep a rank, a receive that has no request ends its call after so many polls.
const MAX_POLLS_FOR_ONE: u32 = 256;

/// How many more times a receive that has no request may look for its message.
#[derive(Clone, Copy)]
pub(crate) struct Looks {
    pub at_source: u32,
    /// Polls of all peers, which store whatever else they find.
    pub at_all: u32,
    /// What `at_source` becomes after a yield, if it may yield.
    pub after_yield: Option<u32>,
}

impl Looks {
    pub const NONE: Self = Self { at_source: 0, at_all: 0, after_yield: None };
    const PER_SOURCE: u32 = 32;
    const MAX_SOURCES: u32 = 32;

    /// For a rank that many wait for. Once it has yielded, those on its own core have had their turn, and the others are
    /// about to. So it spins for half as long as their turns take: to yield again would cost them all a whole turn.
    #[inline]
    pub fn for_sources(self, sources: u32) -> Self {
        let spins = if sources > 1 { sources.min(Self::MAX_SOURCES) * Self::PER_SOURCE } else { 0 };
        Self { after_yield: self.after_yield.and(Some(spins)), ..self }
    }
}

/// What a user's receive did at the frame that stopped it, which saved storing that frame's message.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    Posted(Id<Request>),
    /// It took the message of a synchronous send, and owes it the answer.
    OwesFin {
        peer: Peer,
        send: Token,
        status: Status,
    },
}

/// The newest receive of all, while its caller polls for it. It has no request, and is in no queue.
struct Unposted<'a, 'm, const IS_USERS: bool> {
    state: &'a mut State<'m>,
    receive: Incoming,
    /// It stops once its message may have come in a way that it cannot take, so that it takes no later one.
    is_waiting: bool,
    is_over: bool,
    status: Status,
}

impl<'a, 'm, const IS_USERS: bool> Unposted<'a, 'm, IS_USERS> {
    #[inline]
    fn new(state: &'a mut State<'m>, receive: Incoming) -> Self {
        Self { state, receive, is_waiting: true, is_over: false, status: Status::EMPTY }
    }

    /// What is owed to others must not wait for this message.
    fn may_go_on(&self) -> bool {
        self.is_waiting && !self.state.has_deferred
    }

    /// Polls until so many polls have found nothing.
    #[inline]
    fn poll(&mut self, transport: &mut impl Transport, mut idle_polls: u32) {
        for _ in 0..MAX_POLLS_FOR_ONE {
            if idle_polls == 0 || !self.may_go_on() {
                return;
            }
            self.state.has_polled_aside = true;
            if !transport.poll(self) {
                idle_polls -= 1;
                transport.pause();
            }
        }
    }
}

impl<const IS_USERS: bool> Sink for Unposted<'_, '_, IS_USERS> {
    #[cfg_attr(feature = "fast", inline(always))]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        let (state, receive) = (&mut *self.state, self.receive);
        let parsed = Frame::parse_plain_eager(frame);
        let is_anothers = parsed.is_some_and(|(envelope, _)| !receive.envelope.key.accepts(envelope.key));
        if is_anothers || !core::mem::take(&mut self.is_waiting) {
            return state.on_frame_aside(from, frame);
        }
        if let Some((envelope, data)) = parsed
            && let Some(status) = state.fill_unposted(&receive, (from, frame), envelope, data)
        {
            (self.is_over, self.status) = (true, status);
            Flow::Enough
        } else if IS_USERS {
            out_of_line(move || state.stop_at(&receive, from, frame))
        } else {
            state.on_frame_aside(from, frame)
        }
    }

    fn drained(&mut self, peer: Peer) {
        self.state.drained(peer);
    }

    fn moved(&mut self, transfer: Transfer, outcome: Moved) {
        self.state.moved(transfer, outcome);
    }

    fn lost(&mut self, peer: Peer, loss: Loss) {
        self.state.lost(peer, loss);
    }
}

impl State<'_> {
    #[inline]
    pub fn looks_when_blocked(&self) -> Looks {
        Looks { at_source: self.spin_count, at_all: self.spin_count + 1, after_yield: Some(0) }
    }

    /// Ends a receive with no request, if its message has come with its data, or does within the caller's `looks`, and
    /// gives `over` its status. If not, the receive must be posted before the next poll, and a user's by
    /// [`receive_later`](Self::receive_later).
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn receive_at_once<const IS_USERS: bool>(
        &mut self,
        transport: &mut impl Transport,
        receive: Incoming,
        looks: &mut Looks,
        over: impl FnOnce(Status),
    ) -> bool {
        if SMALL_CODE {
            return false;
        }
        if !self.unexpected.is_empty()
            && let Some(found) = self.receive_stored(receive)
        {
            return found.map(over).is_some();
        }
        let mut unposted = Unposted::<IS_USERS>::new(self, receive);
        if receive.envelope.key.source != Rank::ANY {
            let spin_count = if unposted.state.has_deferred { 0 } else { looks.at_source };
            transport.poll_peer(receive.peer, spin_count, &mut unposted);
        }
        if unposted.is_over {
            over(unposted.status);
            return true;
        }
        let before = *looks;
        if !unposted.is_waiting || before.at_all == 0 && before.after_yield.is_none() {
            return false;
        }
        let found;
        (found, looks.at_source) =
            in_own_frame(move || self.poll_for::<IS_USERS>(transport, receive, before));
        found.map(over).is_some()
    }

    /// Goes on with a user's receive that did not end at once.
    #[inline]
    pub(super) fn receive_later(
        &mut self,
        transport: &mut impl Transport,
        receive: &Incoming,
        over: impl FnOnce(Status),
    ) -> Result<Option<RequestId>> {
        let id = match if SMALL_CODE { None } else { self.stop.take() } {
            Some(Stop::Posted(id)) => Some(id),
            Some(Stop::OwesFin { peer, send, status }) => {
                let id = self.send_fin(transport, receive, (peer, send), status);
                if id.is_none() {
                    over(status);
                }
                id
            }
            None => Some(self.expect_spare_requests(1).map(|()| self.post_new(receive, false))?),
        };
        self.flush_if_busy(transport);
        Ok(id.map(RequestId))
    }

    /// Also returns what [`Looks::at_source`] has become.
    #[inline]
    fn poll_for<const IS_USERS: bool>(
        &mut self,
        transport: &mut impl Transport,
        receive: Incoming,
        mut looks: Looks,
    ) -> (Option<Status>, u32) {
        let mut unposted = Unposted::<IS_USERS>::new(self, receive);
        for turn in 0.. {
            unposted.poll(transport, looks.at_all);
            let Some((hook, after_yield)) = unposted.state.yield_hook.zip(looks.after_yield) else { break };
            if !unposted.may_go_on() || !hook(turn, receive.envelope.key.context.is_user()) {
                break;
            }
            (looks.at_source, looks.at_all) = (after_yield, 1);
            transport.poll_peer(receive.peer, after_yield, &mut unposted);
        }
        (unposted.is_over.then_some(unposted.status), looks.at_source)
    }

    /// `None` if no stored message matches, and `Some(None)` if the one that does needs a request.
    #[cfg_attr(feature = "fast", inline(always))]
    fn receive_stored(&mut self, receive: Incoming) -> Option<Option<Status>> {
        let cells = &mut self.store.cells();
        let is_whole = |message: &Message| message.is_whole() && receive.suits(message.envelope, message.len);
        let Ok(id) = self.unexpected.take(cells, receive.envelope.key, is_whole)? else { return Some(None) };
        let status = status_of(cells[id].envelope.key, cells[id].len);
        self.budget.put_back(cells.remove(id, receive.into));
        Some(Some(status))
    }

    /// Gives the receive a message that it accepts, unless that would be an error or out of turn.
    #[cfg_attr(feature = "fast", inline(always))]
    fn fill_unposted(
        &mut self,
        receive: &Incoming,
        (from, frame): (Peer, &[u8]),
        envelope: Envelope,
        data: &[u8],
    ) -> Option<Status> {
        if !receive.suits(envelope, data.len() as u64) || self.posted.may_accept(&self.requests, envelope.key)
        {
            return None;
        }
        let link = self.link_of(from, frame)?;
        let cost = self.pay(link, data).ok()?;
        self.budget.put_back(cost);
        receive.into.unpack_frame(0, data);
        Some(status_of(envelope.key, data.len() as u64))
    }

    #[inline]
    fn stop_at(&mut self, receive: &Incoming, from: Peer, frame: &[u8]) -> Flow {
        if self.spare_requests > 0 {
            self.stop = self.take_synchronous(receive, from, frame);
            if self.stop.is_some() {
                return Flow::Enough;
            }
            self.stop = Some(Stop::Posted(self.post_new(receive, false)));
        }
        self.on_frame_aside(from, frame)
    }

    #[inline]
    fn take_synchronous(&mut self, receive: &Incoming, peer: Peer, frame: &[u8]) -> Option<Stop> {
        let (Frame::Eager { envelope, send: Some(send) }, data) = Frame::parse(frame)? else { return None };
        let link = self.remote_link(peer).map(|link| &self.peers[link])?;
        if link.loss.is_some() || link.refusal != Refusal::None || !receive.envelope.key.accepts(envelope.key)
        {
            return None;
        }
        Some(Stop::OwesFin {
            peer,
            send,
            status: self.fill_unposted(receive, (peer, frame), envelope, data)?,
        })
    }

    /// Tells a synchronous send of its match. The receive takes a request only if that needs more polls.
    #[inline]
    fn send_fin(
        &mut self,
        transport: &mut impl Transport,
        receive: &Incoming,
        (peer, send): (Peer, Token),
        status: Status,
    ) -> Option<Id<Request>> {
        let sent = send_whole(transport, peer, move || Frame::Fin { send }, Buffer::EMPTY);
        if sent == Sent::Gone {
            return None;
        }
        let id = self.add_request(receive.request(Phase::Waiting, Owner::User));
        let key = Key { source: status.source, tag: status.tag, ..receive.envelope.key };
        self.requests[id].bind(peer, Envelope { key, ..receive.envelope }, status.bytes);
        if sent == Sent::Full {
            self.reply(id, Phase::OwesFin { send });
        } else {
            self.follow_up(transport, id, sent);
        }
        Some(id)
    }

    #[cold]
    #[cfg_attr(feature = "fast", inline(never))]
    fn on_frame_aside(&mut self, from: Peer, frame: &[u8]) -> Flow {
        (self.has_polled_aside, self.has_progressed) = (true, true);
        self.frame(from, frame)
    }
}
