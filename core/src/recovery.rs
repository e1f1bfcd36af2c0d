//! Going on after a death, as a service: revoke, agree, shrink and evict.
//!
//! A communicator gets a `record` when any member first uses one of these. Its frames need no credit and no matching, so
//! they get through whatever state the communicator is in. Each carries the members that its sender holds absent.
//!
//! An agreement returns as soon as its decision is here and has been passed on. Since a survivor may ask for that decision
//! again, a record outlives the program's communicator until a *release* round has shown that all have it, and
//! [`Engine::leave`](crate::Engine::leave) waits for that.

mod call;
mod calls;
mod frame;
mod record;
mod send;
mod sets;

use core::ops::Range;

use self::call::{Call, Wish};
use self::frame::{Frame, KIND, Lane, List as Absentees, MAX_MEMBERS, RANGE_BYTES, Say, Vote};
use self::record::Record;
use self::sets::Set;
use crate::comm::Comm;
use crate::datatype::Buffer;
use crate::engine::service::{Cx, Event, Garbled, Header, Outbox, Service};
use crate::engine::{Builtin, Fault, Place, State};
use crate::matching::{Context, ContextKind};
use crate::memory::{Arena, Id, List, Map, Pool};
use crate::transport::{Loss, Peer, Sent};

/// How many revocations of unknown communicators are remembered, in case those are still to be made here.
const MAX_EARLY_REVOCATIONS: usize = if crate::SMALL_CODE { 8 } else { 256 };

pub(crate) struct Recovery {
    /// By context.
    records: Map<'static, Record>,
    /// Those that may be able to move on.
    busy: List<Record>,
    calls: Pool<'static, Call>,
    /// Who is owed an [`Unknown`](Say::Unknown), and for which context.
    unknowns: Pool<'static, (Peer, u64)>,
    early_revocations: heapless::Deque<u64, MAX_EARLY_REVOCATIONS>,
    /// A report has come that no record could take, so later records ask for theirs.
    has_missed_report: bool,
    /// Whether any record waits for a frame to leave.
    awaits_drain: bool,
}

/// How many records, calls and answers there is room for.
fn capacities(state: &State, heap_bytes: usize) -> [usize; 3] {
    let share = |one: usize, most: usize| (heap_bytes / 64 / one).max(4).min(most);
    [
        share(size_of::<Record>(), state.comms.capacity()),
        share(size_of::<Call>(), state.requests.capacity()),
        share(size_of::<(Peer, u64)>(), 1 << 20).max(2 * state.job.size as usize),
    ]
}

// SAFETY: only this has that place, and its pools stay in it.
#[allow(unsafe_code)]
unsafe impl Builtin for Recovery {
    fn place() -> Place {
        Place::Recovery
    }

    fn bytes(state: &State) -> usize {
        let [records, calls, unknowns] = capacities(state, state.heap.capacity());
        Map::<Record>::bytes_for(records)
            + Pool::<Call>::bytes_for(calls)
            + Pool::<(Peer, u64)>::bytes_for(unknowns)
    }

    fn new(state: &State, heap_bytes: usize, arena: &mut Arena<'static>) -> Option<Self> {
        let [records, calls, unknowns] = capacities(state, heap_bytes);
        Some(Self {
            records: Map::new(arena, records)?,
            busy: List::EMPTY,
            calls: Pool::new(arena, calls)?,
            unknowns: Pool::new(arena, unknowns)?,
            early_revocations: heapless::Deque::new(),
            has_missed_report: false,
            awaits_drain: false,
        })
    }

    fn on_event(&mut self, cx: &mut Cx, event: Event) {
        match event {
            Event::Check => self.check(cx),
            Event::Opened(comm) => self.on_opened(cx, comm),
            Event::Freed(comm) => self.find(cx.0, comm).into_iter().for_each(|id| self.wake(cx, id)),
            Event::Drained(peer) if self.awaits_drain => self.on_drained(cx, peer),
            Event::Blamed(peer, loss) if peer != cx.0.me() => self.note_absent(cx, peer, loss),
            _ => {}
        }
    }

    fn is_at_rest(&self) -> bool {
        self.busy.is_empty()
    }
}

impl Service for Recovery {
    fn kinds(&self) -> Range<u8> {
        KIND..KIND + 1
    }

    fn on_frame(&mut self, cx: &mut Cx, from: Peer, header: Header, data: &[u8]) -> Result<(), Garbled> {
        let frame = Frame::parse(header.words).ok_or(Garbled)?;
        let id = self.records.find((frame.context, 0)).or_else(|| self.record_for(cx, frame));
        match id {
            Some(id) => self.hear(cx, id, from, frame, data),
            None if !matches!(frame.say, Say::Ask | Say::Report) => Ok(()),
            None if frame.lane == Lane::Agreement => {
                self.has_missed_report = true;
                Ok(())
            }
            None => {
                cx.ask_to_flush();
                self.unknowns.insert((from, frame.context)).map(drop).ok_or(Garbled)
            }
        }
    }

    fn flush(&mut self, cx: &mut Cx, out: &mut Outbox) {
        out.look_after_the_dead(cx);
        // A shrink can wake the record of what it has made.
        let mut blocked = List::EMPTY;
        while let Some(id) = self.busy.pop(&mut self.records) {
            if self.advance(cx, out, id) {
                self.records[id].is_busy = false;
                self.remove_if_over(cx.0, id);
            } else {
                blocked.push(&mut self.records, id);
            }
        }
        self.busy = blocked;
        let mut at = None;
        while let Some(id) = self.unknowns.next(at) {
            let (peer, context) = self.unknowns[id];
            let header = Frame::new(context, Say::Unknown).header();
            if cx.0.peers.loss(peer).is_some()
                || out.send(cx, peer, header, &[0; RANGE_BYTES], Buffer::EMPTY) != Sent::Full
            {
                self.unknowns.remove(id);
            }
            at = Some(id);
        }
    }

    fn on_lost(&mut self, cx: &mut Cx, peer: Peer, loss: Loss) {
        // Its number may go to another.
        let mut at = None;
        while let Some(id) = self.unknowns.next(at) {
            if self.unknowns[id].0 == peer {
                self.unknowns.remove(id);
            }
            at = Some(id);
        }
        self.note_absent(cx, peer, loss);
    }
}

impl Recovery {
    fn find(&self, state: &State, comm: Id<Comm>) -> Option<Id<Record>> {
        let id = self.records.find((state.comms[comm].context(ContextKind::User).0, 0));
        id.filter(|&id| self.records[id].comm == comm)
    }

    /// Finds or makes a communicator's record.
    fn record(&mut self, cx: &mut Cx, comm: Id<Comm>) -> Option<Id<Record>> {
        if let Some(id) = self.find(cx.0, comm) {
            return Some(id);
        }
        let has_room = !self.records.is_full() && cx.0.comms[comm].numbers() <= MAX_MEMBERS;
        let mut record = has_room.then(|| Record::new(cx.0, comm, self.has_missed_report))??;
        let mut at = None;
        while let Some((link, peer, loss)) = cx.0.next_absent(at) {
            if let Some(member) = cx.0.comms.number_of_peer(comm, peer) {
                record.note_absent(member, loss);
                cx.0.confirm_loss(peer, loss);
            }
            at = Some(link);
        }
        cx.0.comms[comm].ref_count += 1;
        cx.0.services.records += 1;
        let id = self.records.insert((record.context, 0), record)?;
        self.wake(cx, id);
        Some(id)
    }

    /// The record for a frame that has found none, if the frame calls for one.
    fn record_for(&mut self, cx: &mut Cx, frame: Frame) -> Option<Id<Record>> {
        let Some(comm) = cx.0.comms.with_context(Context(frame.context)) else {
            if frame.is_revoked && !self.early_revocations.iter().any(|&known| known == frame.context) {
                if self.early_revocations.is_full() {
                    self.early_revocations.pop_front();
                }
                self.early_revocations.push_back(frame.context).expect("there is room");
            }
            return None;
        };
        let is_news = frame.is_revoked && !cx.0.comms[comm].health.is_revoked;
        if is_news {
            self.revoke(cx, comm);
            return self.find(cx.0, comm);
        }
        let is_wanted = frame.lane == Lane::Agreement && matches!(frame.say, Say::News | Say::Report);
        (is_wanted && !cx.0.comms[comm].is_freed() && !cx.0.is_leaving()).then(|| self.record(cx, comm))?
    }

    /// Revokes a communicator and those that follow it, and passes that on as far as there is room for their records.
    fn revoke(&mut self, cx: &mut Cx, comm: Id<Comm>) {
        let mut next = Some(comm);
        while let Some(comm) = next {
            // Once the transport has said goodbye, no round could end.
            let may_begin = !cx.0.may_have_left();
            let record = if may_begin { self.record(cx, comm) } else { self.find(cx.0, comm) };
            if let Some(id) = record.filter(|_| !cx.0.comms[comm].health.is_revoked) {
                self.records[id].flood(true);
                self.wake(cx, id);
            }
            cx.0.revoke(comm);
            next = cx.0.comms.unrevoked_follower();
        }
    }

    fn on_opened(&mut self, cx: &mut Cx, comm: Id<Comm>) {
        let context = cx.0.comms[comm].context(ContextKind::User).0;
        if self.early_revocations.iter().any(|&known| known == context) {
            self.revoke(cx, comm);
        }
    }

    fn hear(
        &mut self,
        cx: &mut Cx,
        id: Id<Record>,
        from: Peer,
        frame: Frame,
        data: &[u8],
    ) -> Result<(), Garbled> {
        let record = &mut self.records[id];
        let (comm, size) = (record.comm, record.size);
        let member = cx.0.comms.number_of_peer(comm, from).ok_or(Garbled)?;
        let absentees = Absentees::parse(data, size).ok_or(Garbled)?;
        let is_current = frame.lane == Lane::Agreement && frame.round >= record.next_round(Lane::Agreement);
        if record.is_outcast {
            return Ok(());
        } else if record.sets.contains(Set::Absent, member) {
            // If it is alive after all, it must not wait for an answer.
            if is_current && frame.say != Say::Decision {
                cx.0.confirm_loss(from, Loss::Evicted);
            }
            return Ok(());
        }
        if frame.say != Say::Unknown && record.sets.remove(Set::Skipped, member) {
            record.reconsider(&Lane::ALL[1..]);
        }
        // Lists of one decision overwrite each other, so it may come from several members at once.
        let is_verdict = is_current && frame.say == Say::Decision && record.is_voting;
        if is_verdict {
            record.sets.clear(Set::Decided, absentees.range.clone());
        }
        self.wake(cx, id);
        for (absentee, loss) in absentees.entries() {
            let record = &mut self.records[id];
            if absentee == record.me {
                self.cast_out(cx, id);
                return Ok(());
            } else if is_verdict {
                record.sets.insert(Set::Decided, absentee);
            }
            let peer = cx.0.comms.peer_of_number(comm, absentee);
            if loss == Loss::Left {
                record.note_absent(absentee, loss);
            } else if cx.0.death_of(peer).is_none() || !record.sets.contains(Set::Absent, absentee) {
                self.hear_of_loss(cx, peer, loss);
            }
        }
        if frame.is_revoked && !cx.0.comms[comm].health.is_revoked {
            self.revoke(cx, comm);
        }
        let is_whole = absentees.range.end == size || frame.say == Say::Unknown;
        if is_whole && self.records[id].hear(member, frame) {
            self.decide(cx, id, frame.vote);
        } else if let Some(decision) = self.records[id].crossing(frame) {
            self.decide(cx, id, decision);
        }
        Ok(())
    }

    /// Takes another's word for a death.
    fn hear_of_loss(&mut self, cx: &mut Cx, peer: Peer, loss: Loss) {
        if peer != cx.0.me() {
            cx.0.confirm_loss(peer, loss);
            self.note_absent(cx, peer, loss);
        }
    }

    fn note_absent(&mut self, cx: &mut Cx, peer: Peer, loss: Loss) {
        let (loss, mut at) = (cx.0.list_death(peer, loss), None);
        while let Some(id) = self.records.next(at) {
            if let Some(member) = cx.0.comms.number_of_peer(self.records[id].comm, peer) {
                self.records[id].note_absent(member, loss);
                cx.0.confirm_loss(peer, loss);
                self.wake(cx, id);
            }
            at = Some(id);
        }
    }

    /// Gives up a communicator whose other members hold this one absent, and tells any that do not yet.
    fn cast_out(&mut self, cx: &mut Cx, id: Id<Record>) {
        let record = &mut self.records[id];
        record.is_outcast = true;
        record.note_absent(record.me, Loss::Evicted);
        cx.0.revoke(record.comm);
        while let Some(follower) = cx.0.comms.unrevoked_follower() {
            cx.0.revoke(follower);
        }
    }

    fn on_drained(&mut self, cx: &mut Cx, peer: Peer) {
        let mut at = None;
        self.awaits_drain = false;
        while let Some(id) = self.records.next(at) {
            let record = &mut self.records[id];
            let member = cx.0.comms.number_of_peer(record.comm, peer);
            let has_left = member.is_some_and(|member| record.sets.remove(Set::Unflushed, member));
            self.awaits_drain |= !record.sets.is_empty(Set::Unflushed);
            if has_left {
                self.wake(cx, id);
            }
            at = Some(id);
        }
    }

    /// Has the engine ask after the members that a round waits for. It also comes when the engine begins to leave.
    fn check(&mut self, cx: &mut Cx) {
        let mut at = None;
        while let Some(id) = self.records.next(at) {
            let record = &mut self.records[id];

            for lane in Lane::ALL {
                if record.is_running(cx.0, lane) {
                    let mut awaits = |record: &mut Record, member| {
                        cx.0.await_peer(cx.0.comms.peer_of_number(record.comm, member));
                        true
                    };
                    record.parent(lane).map(|parent| awaits(record, parent));
                    record.for_silent_children(lane, awaits);
                }
            }
            // One that is blocked waits for room at members that may be dead.
            cx.0.comms[record.comm].awaited |= record.is_busy || !record.has_passed_on();
            // A member that is computing may be holding the round up.
            let is_overdue =
                core::mem::take(&mut record.spares_connections) && record.is_running(cx.0, Lane::Revocation);
            if is_overdue {
                record.flood(false);
            }
            if is_overdue || record.is_closing(cx.0) {
                self.wake(cx, id);
            }
            at = Some(id);
        }
        cx.0.remind_of_the_dead();
    }

    fn wake(&mut self, cx: &mut Cx, id: Id<Record>) {
        if !core::mem::replace(&mut self.records[id].is_busy, true) {
            self.busy.push(&mut self.records, id);
        }
        cx.ask_to_flush();
    }

    /// Ends the running agreement with a decision, whose absent members are in the record.
    fn decide(&mut self, cx: &mut Cx, id: Id<Record>, decision: Vote) {
        let record = &mut self.records[id];
        record.decision = decision;
        record.decide(Lane::Agreement, record.next_round(Lane::Agreement));
        // Members have gone on sending until they heard of it.
        if cx.0.comms.is_revoked(record.comm) {
            cx.0.reclaim_credit(record.comm);
        }
        let Some(call) = record.calls.first().map(|call| &mut self.calls[call]) else { return };
        call.outcome = Some(record.grant(cx.0, call.wish));
        if let Wish::Shrink(new) = call.wish
            && cx.0.comms[new].is_made()
        {
            self.on_opened(cx, new);
        }
    }

    /// Returns `false` if a link is full.
    fn advance(&mut self, cx: &mut Cx, out: &mut Outbox, id: Id<Record>) -> bool {
        loop {
            let record = &mut self.records[id];
            let first = record.calls.first();
            if let Some(call) = first.map(|call| &mut self.calls[call]).filter(|call| call.outcome.is_none())
            {
                if !record.is_voting && record.partner(Lane::Agreement).is_some() {
                    record.proposal = cx.0.comms.fresh_context().0;
                }
                record.is_voting = !record.is_outcast;
                record.votes.add(call.vote);
                call.outcome = record.is_outcast.then_some(Err((Fault::Revoked, cx.0.me())));
            }
            for lane in Lane::ALL {
                let record = &mut self.records[id];
                if !record.is_running(cx.0, lane) || !record.advance(lane) {
                    continue;
                } else if lane == Lane::Agreement {
                    let decision = record.make_decision(cx.0);
                    self.decide(cx, id, decision);
                } else {
                    record.decide(lane, record.next_round(lane));
                }
            }
            let record = &mut self.records[id];
            let is_done = record.send_owed(cx, out);
            self.awaits_drain |= !record.sets.is_empty(Set::Unflushed);
            let outcome = first.and_then(|call| self.calls[call].outcome).filter(|_| record.has_passed_on());
            let Some((call, outcome)) = first.zip(outcome) else { return is_done };
            record.calls.pop(&mut self.calls);
            let Call { promise, wish, .. } = &mut self.calls[call];
            if let Wish::Shrink(new) = *wish {
                cx.0.release_comm(new);
            }
            promise.take().into_iter().for_each(|promise| cx.settle(promise, outcome.err()));
            self.calls.remove(call);
            out.note_progress();
            if record.calls.is_empty() {
                return is_done;
            }
        }
    }

    /// For a record that owes nothing.
    fn remove_if_over(&mut self, state: &mut State, id: Id<Record>) {
        let record = &mut self.records[id];
        if record.is_closing(state)
            && record.calls.is_empty()
            && !Lane::ALL.into_iter().any(|lane| record.is_running(state, lane))
        {
            core::mem::take(&mut record.sets).restore(&mut state.heap);
            state.release_comm(record.comm);
            state.services.records -= 1;
            state.note_progress();
            self.records.remove(id);
        }
    }
}
