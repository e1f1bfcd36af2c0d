//! Runs collectives. A task is a request with a schedule, whose sends and receives are its steps.
//!
//! A schedule has no error handling. At the first failure it is never polled again: the task takes back
//! its unmatched steps, tells the other members, and ends once nothing touches its buffers.

use core::task::Poll;

use super::request::{Fault, Owner};
use super::store::{Body, Message};
use super::{Engine, HeadStart, Incoming, Operation, Outgoing, Phase, Request, RequestId, SendMode, State};
use crate::collective::{Holdings, Piece, Work};
use crate::comm::{Comm, CommId};
use crate::datatype::Buffer;
use crate::matching::{Context, ContextKind, Key};
use crate::memory::{Chain, Id};
use crate::transport::{Loss, Peer, Sent, Transport};
use crate::wire::{Cause, Envelope, Frame};
use crate::{Call, Error, Rank, Result, Status, Tag};

/// The source under which a notice of failure waits among the unexpected messages.
const NOTICE: Rank = Rank::ROOT;

/// A longer message is unlikely to come whole, or soon.
pub(super) const MAX_AWAITED_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Fresh,
    Polling,
    /// The schedule has ended, or has failed and everyone who should be has been told.
    Draining,
    /// It has failed, and its steps have not been taken back yet.
    Failed {
        tell: bool,
    },
    /// The members from this number on have not been told.
    Telling(u32),
}

pub(crate) struct Task {
    pub holdings: Holdings,
    /// Returned at the end of each run.
    pub scratch: Chain,
    stage: Stage,
    /// How many steps it needs, and can use, at a time.
    needed_steps: u32,
    useful_steps: u32,
    /// How many requests it has set aside for them.
    pub max_steps: u32,
    pub pending: u32,
    /// It is polled again when no more than this many steps are pending.
    pub wake_at: u32,
    /// The size that all ranks must have given. With `None`, each message speaks for itself.
    pub total_bytes: Option<u64>,
    /// For a collective that goes by hosts, the root's host and the root.
    pub root: Option<(u32, u32)>,
    /// How long a step may look for its message while the caller is blocked anyway.
    pub spin_count: u32,
    /// The steps that a shortcut has taken, and that the schedule has yet to pass.
    pub head_start: HeadStart,
    pub name: Option<&'static &'static str>,
    /// As the user gave it, or [`Rank::NULL`].
    pub given_root: Rank,
    /// The communicator that it makes. It holds that, so that the id names no other if the user frees it.
    pub makes: Option<Id<Comm>>,
    /// The one that the user makes it from, for reports. That may since have been freed.
    pub parent: Option<CommId>,
    pub work: Option<Piece>,
    pub error: Option<Error>,
    pub status: Status,
}

impl Task {
    #[cfg_attr(unix, inline(always))]
    pub fn new(holdings: Holdings, needed_steps: u32, useful_steps: u32, spin_count: u32) -> Self {
        Self {
            holdings,
            scratch: Chain::EMPTY,
            stage: Stage::Fresh,
            needed_steps,
            useful_steps,
            max_steps: 0,
            pending: 0,
            wake_at: 0,
            total_bytes: None,
            root: None,
            spin_count,
            head_start: HeadStart::default(),
            name: None,
            given_root: Rank::NULL,
            makes: None,
            parent: None,
            work: None,
            error: None,
            status: Status::EMPTY,
        }
    }
}

/// What schedules need of a transport, so that they are compiled once for all transports.
pub(crate) trait Wire {
    fn send_step(&mut self, state: &mut State, task: Id<Request>, message: &Outgoing);
    /// Returns whether the message came within `spin_count`, so that it needs no step.
    fn receive_now(&mut self, state: &mut State, receive: &Incoming, spin_count: u32) -> bool;
    fn send_control(&mut self, peer: Peer, frame: Frame) -> Sent;
    fn flush(&mut self, state: &mut State);
}

impl<T: Transport> Wire for T {
    fn send_step(&mut self, state: &mut State, task: Id<Request>, message: &Outgoing) {
        if !state.send_direct(self, message.peer, message.envelope, message.data) {
            state.send(self, *message, SendMode::Standard, Owner::Task(task));
        }
    }

    fn receive_now(&mut self, state: &mut State, receive: &Incoming, spin_count: u32) -> bool {
        let accept = |envelope, len| envelope == receive.envelope && len == receive.into.len();
        state.receive_direct(self, (receive.peer, receive.into), spin_count, accept).is_some()
    }

    fn send_control(&mut self, peer: Peer, frame: Frame) -> Sent {
        super::send::send_whole(self, peer, frame, Buffer::EMPTY)
    }

    fn flush(&mut self, state: &mut State) {
        state.flush(self);
    }
}

/// The engine, as a schedule sees it while it is polled.
pub(crate) struct Run<'r, 'm> {
    pub state: &'r mut State<'m>,
    wire: &'r mut dyn Wire,
    pub id: Id<Request>,
}

impl Run<'_, '_> {
    #[cfg_attr(unix, inline(always))]
    pub fn task(&mut self) -> &mut Task {
        self.state.task(self.id)
    }

    #[cfg_attr(unix, inline(always))]
    pub fn send(&mut self, message: &Outgoing) {
        self.wire.send_step(self.state, self.id, message);
    }

    /// Like [`receive`](Self::receive), but first looks for a short message from a known source.
    #[cfg_attr(unix, inline(always))]
    pub fn receive_soon(&mut self, receive: &Incoming) {
        let spin_count = self.task().spin_count;
        if receive.into.len() > MAX_AWAITED_BYTES || !self.wire.receive_now(self.state, receive, spin_count) {
            self.task().spin_count = 0;
            self.receive(*receive);
        }
    }

    #[inline(never)]
    pub fn receive(&mut self, receive: Incoming) {
        let step = self.state.add_request(receive.request(Phase::Posted, Owner::Task(self.id)));
        self.state.post(step);
    }

    /// Ends the collective here and on the other members.
    pub fn fail(&mut self, error: Error) {
        self.state.fail_task(self.id, error, true);
    }
}

impl State<'_> {
    #[cfg_attr(unix, inline(always))]
    pub fn task(&mut self, id: Id<Request>) -> &mut Task {
        let Operation::Task(task) = &mut self.requests[id].operation else { unreachable!() };
        &mut task[0]
    }

    #[inline]
    pub fn start_task(&mut self, wire: &mut dyn Wire, id: Id<Request>) -> Result<()> {
        let (spare, requests_full) = (self.spare_requests, self.requests.capacity());
        let task = self.task(id);
        if spare < task.needed_steps {
            return Err(Error::full(crate::Resource::Requests, requests_full));
        }
        // Leave most of a small pool to others.
        task.max_steps = task.useful_steps.min(spare / 4).max(task.needed_steps);
        // A persistent collective that has failed stays so: a new run would meet the last one's messages.
        let stage = if task.error.is_some() { Stage::Draining } else { Stage::Fresh };
        (task.stage, task.total_bytes, task.status) = (stage, None, Status::EMPTY);
        self.spare_requests -= task.max_steps;
        self.requests[id].phase = Phase::Running;
        if self.has_had_notices || self.peers.any_lost {
            self.fail_task_if_doomed(id);
        }
        self.run_task(wire, id);
        if self.has_deferred {
            wire.flush(self);
        }
        Ok(())
    }

    #[cold]
    fn fail_task_if_doomed(&mut self, id: Id<Request>) {
        let Request { key, comm: Some(comm), .. } = self.requests[id] else { return };
        if key.context.is_user() {
            return;
        }
        if let Some(notice) = self.unexpected.find(&mut self.store, Key { source: NOTICE, ..key }) {
            let Message { body: Body::Notice(ranks), len, envelope, .. } = self.store[notice] else {
                unreachable!()
            };
            let cause = Cause([u64::from_ne_bytes(ranks), len, envelope.total_bytes]);
            self.fail_task_as_told(id, cause);
            self.unexpected.remove(&mut self.store, notice);
            self.discard(notice);
        }
        if let Some(rank) = self.comms[comm].broken_by {
            self.fail_task(id, Error::Abandoned { rank }, true);
        }
        self.fail_task_if_member_died(id);
    }

    #[cold]
    fn fail_task_as_told(&mut self, id: Id<Request>, cause: Cause) {
        let comm = self.requests[id].comm;
        let error = cause.error(|number, loss| {
            let comm = comm.filter(|&comm| number < self.comms[comm].numbers())?;
            Some(self.peer_lost(comm, Call::Collective, (self.comms.peer_of_number(comm, number), loss)))
        });
        if let (Some(comm), Error::PeerLost { peer, loss, .. }) = (comm, error)
            && loss != Loss::Left
        {
            // Later collectives get no notice of it.
            self.comms[comm].death.get_or_insert((peer, loss));
            self.has_had_notices = true;
        }
        self.fail_task(id, error, false);
    }

    pub(super) fn fail_task_if_member_died(&mut self, id: Id<Request>) {
        let request = &self.requests[id];
        if let Some(comm) = request.comm
            && let Some(death) = self.comms[comm].death
            && !matches!(request.phase, Phase::Complete | Phase::Inactive)
        {
            // A member that has not found the death would blame this one, if it went on to say goodbye.
            let is_untold = !self.comms[comm].has_failed;
            self.fail_task(id, self.peer_lost(comm, Call::Collective, death), is_untold);
        }
    }

    #[cold]
    fn fail_task(&mut self, id: Id<Request>, error: Error, tell: bool) {
        // The two halves of a user's exchange are independent, so the other one goes on.
        let goes_on = self.requests[id].key.context.is_user();
        let task = self.task(id);
        if task.error.is_none() {
            (task.error, task.wake_at) = (Some(error), 0);
            task.stage = if goes_on { Stage::Draining } else { Stage::Failed { tell } };
            self.wake_task(id);
        }
    }

    #[cfg_attr(unix, inline(always))]
    fn wake_task(&mut self, id: Id<Request>) {
        if self.requests[id].phase == Phase::Waiting {
            self.requests[id].phase = Phase::Ready;
            self.ready_tasks.push(&mut self.requests, id);
            self.has_deferred = true;
        }
    }

    #[inline(never)]
    pub(super) fn end_step(&mut self, id: Id<Request>, step: Id<Request>) {
        let ended = &self.requests[step];
        if ended.fault.is_some() || ended.key.context.is_user() {
            let (status, error) = (ended.status(), self.error_of(ended));
            if ended.key.context.is_user() && (ended.is_receive() || ended.fault == Some(Fault::Cancelled)) {
                self.task(id).status = status;
            }
            if let Some(error) = error {
                self.fail_task(id, error, true);
            }
        }
        self.requests.remove(step);
        let task = self.task(id);
        task.pending -= 1;
        if task.pending <= task.wake_at {
            self.wake_task(id);
        }
    }

    /// Runs the tasks that are ready now, but not those that this makes ready.
    pub(super) fn run_ready_tasks(&mut self, wire: &mut dyn Wire) -> bool {
        let mut ready = core::mem::replace(&mut self.ready_tasks, crate::memory::List::EMPTY);
        let mut active = false;
        self.task_runs = self.task_runs.wrapping_add(1);
        while let Some(id) = ready.pop(&mut self.requests) {
            self.requests[id].phase = Phase::Running;
            active |= self.run_task(wire, id);
        }
        active
    }

    /// Returns whether it moved.
    fn run_task(&mut self, wire: &mut dyn Wire, id: Id<Request>) -> bool {
        let task = self.task(id);
        if let stage @ (Stage::Fresh | Stage::Polling) = task.stage {
            task.stage = Stage::Polling;
            let schedule = task.holdings.schedule();
            let poll = schedule.poll(stage == Stage::Fresh, &mut Run { state: self, wire, id });
            let task = self.task(id);
            task.spin_count = 0;
            if poll == Poll::Ready(()) && task.stage == Stage::Polling {
                (task.stage, task.wake_at) = (Stage::Draining, 0);
            }
        }
        if matches!(self.task(id).stage, Stage::Failed { .. } | Stage::Telling(_)) && !self.abandon(wire, id)
        {
            self.requests[id].phase = Phase::Waiting;
            self.wake_task(id);
            return false;
        }
        let task = self.task(id);
        if task.stage == Stage::Draining && task.pending == 0 {
            let (max_steps, mut scratch) =
                (task.max_steps, core::mem::replace(&mut task.scratch, Chain::EMPTY));
            let has_failed = task.error.is_some();
            self.failures = self.failures.wrapping_add(has_failed.into());
            self.heap.restore_chain(&mut scratch);
            self.spare_requests += max_steps;
            self.complete(id);
        } else if task.work.is_some() {
            self.requests[id].phase = Phase::HasWork;
            self.tasks_with_work.push(&mut self.requests, id);
        } else {
            self.requests[id].phase = Phase::Waiting;
        }
        true
    }

    /// Returns `false` while a link is too full for its notice.
    #[cold]
    fn abandon(&mut self, wire: &mut dyn Wire, id: Id<Request>) -> bool {
        let Request { key, comm: Some(comm), .. } = self.requests[id] else { unreachable!() };
        if let Stage::Failed { tell } = self.task(id).stage {
            let may_tell = !self.comms[comm].errors_are_fatal
                && key.context == key.context.of_kind(ContextKind::Collective);
            if !self.cancel_steps_after(id, |state, peer| !may_tell || state.tell(wire, id, peer)) {
                return false;
            }
            self.comms[comm].has_failed = true;
            self.discard_leftovers(comm);
            self.task(id).stage = if tell && may_tell { Stage::Telling(0) } else { Stage::Draining };
        }
        while let Stage::Telling(number) = self.task(id).stage {
            if !self.tell(wire, id, self.comms.peer_of_number(comm, number)) {
                return false;
            }
            let is_last = number + 1 == self.comms[comm].numbers();
            self.task(id).stage = if is_last { Stage::Draining } else { Stage::Telling(number + 1) };
        }
        true
    }

    /// Sends a member the notice of a task's failure. Returns `false` if the link is full.
    fn tell(&mut self, wire: &mut dyn Wire, id: Id<Request>, peer: Peer) -> bool {
        let Request { key: Key { context, tag, .. }, comm, .. } = self.requests[id];
        let Some((comm, error)) = comm.zip(self.task(id).error) else { unreachable!() };
        let cause = Cause::new(error, self.comms[comm].rank, |peer| self.comms.number_of_peer(comm, peer));
        if peer == self.me() || self.peers.loss(peer).is_some() {
            return true;
        }
        let is_sent = wire.send_control(peer, Frame::CollectiveFailed { context, tag, cause }) != Sent::Full;
        let link = self.peers.member(peer);
        self.peers[link].notices_sent = self.peers[link].notices_sent.wrapping_add(is_sent.into());
        is_sent
    }

    #[cold]
    pub(super) fn on_collective_failed(&mut self, from: Peer, context: Context, tag: Tag, cause: Cause) {
        let link = self.peers.member(from);
        self.peers[link].notices_heard = self.peers[link].notices_heard.wrapping_add(1);
        let is_it = |request: &Request| {
            matches!(request.operation, Operation::Task(_))
                && (request.key.context, request.key.tag) == (context, tag)
                && !matches!(request.phase, Phase::Complete | Phase::Inactive)
        };
        let running = self.requests.iter().find(|(_, request)| is_it(request)).map(|(id, _)| id);
        if let Some(id) = running {
            return self.fail_task_as_told(id, cause);
        }
        let comm = self.comms.with_context(context);
        if context.is_user() || comm.is_some_and(|comm| self.comms[comm].age(tag).is_some()) {
            return;
        }
        let Cause([ranks, len, total_bytes]) = cause;
        let envelope = Envelope { key: Key { context, source: NOTICE, tag }, total_bytes };
        if self.unexpected.find(&mut self.store, envelope.key).is_some() {
            return;
        }
        comm.inspect(|&comm| self.comms[comm].has_failed = true);
        self.has_had_notices = true;
        match self.store.add_envelope(Message::new(from, envelope, len, 0, Body::Notice(ranks.to_ne_bytes())))
        {
            Some(notice) => self.unexpected.push(&mut self.store, notice),
            // With no room to remember which collective failed, all that follow have to.
            None => comm.into_iter().for_each(|comm| self.comms[comm].broken_by = Some(Rank(ranks as u32))),
        }
    }

    /// Frees what came too late for earlier collectives that failed, so that failures do not pile up.
    fn discard_leftovers(&mut self, id: Id<Comm>) {
        let (comm, context) = (&self.comms[id], self.comms[id].context(ContextKind::Collective));
        let keys = self.requests.iter().map(|(_, request)| request.key);
        let oldest = keys.filter(|key| key.context == context).filter_map(|key| comm.age(key.tag)).max();
        self.discard_unexpected(|state, Message { envelope: Envelope { key, .. }, body, .. }| {
            key.context == context && body.has_data() && state.comms[id].age(key.tag) > oldest
        });
    }

    /// Frees what the failed collectives of a communicator left in the queue. What was announced stays
    /// until its sender takes it back.
    pub fn discard_collective_traffic(&mut self, context: Context) {
        self.discard_unexpected(|_, Message { envelope, body, .. }| {
            envelope.key.context == context && (body.has_data() || matches!(body, Body::Notice(_)))
        });
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Whether [`take_work`](Self::take_work) has any.
    #[cfg_attr(unix, inline(always))]
    pub fn has_work(&self) -> bool {
        !self.state.tasks_with_work.is_empty()
    }

    /// A user's reduction that a collective waits for. Run it while the engine is not borrowed, since it
    /// may call the engine, and then give it to [`finish_work`](Self::finish_work).
    #[cfg_attr(unix, inline(always))]
    pub fn take_work(&mut self) -> Option<Work> {
        let state = &mut self.state;
        let id = state.tasks_with_work.pop(&mut state.requests)?;
        state.requests[id].phase = Phase::Running;
        state.task(id).work.take().map(|piece| Work::new(RequestId(id), piece))
    }

    /// Lets a collective go on after its [work](Self::take_work) has been run.
    pub fn finish_work(&mut self, work: Work) {
        let RequestId(id) = work.request();
        if let Some(request) =
            self.state.requests.get_mut(id).filter(|request| request.phase == Phase::Running)
        {
            request.phase = Phase::Waiting;
            self.state.wake_task(id);
        }
    }
}
