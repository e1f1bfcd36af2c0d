//! Runs collectives. A task has a schedule, whose sends and receives are its steps. It takes a request only
//! once it has to wait.
//!
//! A schedule has no error handling. At the first failure it is never polled again: the task takes back
//! its unmatched steps, tells the other members, and ends once nothing touches its buffers.

use core::ptr::NonNull;
use core::task::Poll;

use super::request::Fault;
use super::schedule::{Holdings, Home, TaskBox};
use super::service::Event;
use super::store::{Body, Message};
use super::{Engine, Looks, Operation, Phase, Request, RequestId, Run, State, Wire};
use super::{Piece, Work};
use crate::comm::{Comm, CommId};
use crate::datatype::Buffer;
use crate::matching::{Context, ContextKind, Key};
use crate::memory::{Chain, Heap, Id, List};
use crate::transport::{Loss, Peer, Sent, Transport};
use crate::wire::{Cause, Envelope, Frame};
use crate::{Call, Error, Rank, Result, SMALL_CODE, Status, Tag};

/// The source under which a notice of failure waits among the unexpected messages.
const NOTICE: Rank = Rank::ROOT;
/// In a program that recovers, the largest communicator in which a member that finds a death tells all the others.
const MAX_TOLD: u32 = 64;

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

/// What the maker of a task decides.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub comm: Id<Comm>,
    /// What its messages carry.
    pub key: Key,
    /// Whether the tag is the communicator's next, which the task then takes.
    pub takes_turn: bool,
    pub is_persistent: bool,
    /// Whether its caller is going to block, and so needs no request for one that is over.
    pub blocks: bool,
    /// How many steps it needs, and can use, at a time.
    pub needed_steps: u32,
    pub useful_steps: u32,
    pub name: Option<&'static &'static str>,
    /// As the user gave it, or [`Rank::NULL`].
    pub given_root: Rank,
}

#[repr(C)]
pub(crate) struct Task {
    pub plan: Plan,
    pub(super) request: Option<Id<Request>>,
    pub(super) holdings: Holdings,
    /// Returned at the end of each run.
    pub(super) scratch: Chain,
    stage: Stage,
    /// How many requests it has set aside for its steps.
    pub(super) max_steps: u32,
    pub(super) pending: u32,
    /// It is polled again when no more than this many steps are pending.
    pub(super) wake_at: u32,
    /// The size that all ranks must have given. With `None`, each message speaks for itself.
    pub total_bytes: Option<u64>,
    /// For a collective that goes by hosts, the root's host and the root.
    pub root: Option<(u32, u32)>,
    pub work: Option<Piece>,
    /// The scratch on which its user's function gets packed elements, once this run has needed it.
    pub stage_at: Option<[*mut u8; 2]>,
    /// The communicator that it makes. It holds that, so that the id names no other if the user frees it.
    pub makes: Option<Id<Comm>>,
    /// The one that the user makes it from, for reports. That may since have been freed.
    pub parent: Option<CommId>,
    pub error: Option<Error>,
    /// That of the receive, in an exchange.
    pub status: Option<Status>,
}

impl Task {
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn new(plan: Plan, holdings: Holdings) -> Self {
        Self {
            plan,
            request: None,
            holdings,
            scratch: Chain::EMPTY,
            stage: Stage::Polling,
            max_steps: 0,
            pending: 0,
            wake_at: 0,
            total_bytes: None,
            root: None,
            work: None,
            stage_at: None,
            makes: None,
            parent: None,
            error: None,
            status: None,
        }
    }
}

pub(super) struct Tasks {
    pub ready: List<Request>,
    /// Counts the times that some were run, which shows that a long collective is moving.
    pub runs: u32,
    /// Those that wait for a user's reduction to be run.
    pub with_work: List<Request>,
    /// How many collectives have failed elsewhere that have yet to start here.
    pub notices: u32,
    pub home: Home,
}

impl Tasks {
    pub fn new(heap: &mut Heap) -> Self {
        Self { ready: List::EMPTY, runs: 0, with_work: List::EMPTY, notices: 0, home: Home::new(heap) }
    }
}

impl State<'_> {
    #[inline]
    pub(super) fn task(&mut self, id: Id<Request>) -> &mut Task {
        let Operation::Task(task) = &mut self.requests[id].operation else { unreachable!() };
        task
    }

    /// The scratch of a collective that may take steps before it has a task, since nothing could keep it from
    /// getting one with so many steps.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn vacancy(&self, comm: Id<Comm>, needed_steps: u32) -> Option<NonNull<u8>> {
        if self.spare_requests <= needed_steps || self.may_be_doomed(comm) {
            None
        } else {
            self.tasks.home.vacancy()
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn flush_if_deferred(&mut self, wire: &mut dyn Wire) {
        if self.has_deferred {
            wire.flush(self);
        }
    }

    /// For a collective that has succeeded with no request. It may have failed elsewhere after its last message left.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn forget_notice(&mut self, key: Key) {
        if self.tasks.notices > 0 {
            crate::out_of_line(move || self.take_notice(key));
        }
    }

    /// A request for a collective that is over. Unlike a send's, it refuses to be cancelled.
    pub fn finished_collective(&mut self, comm: Id<Comm>, key: Key) -> RequestId {
        RequestId(
            self.add_request(Request::new(Phase::Complete, Operation::Finished(Status::EMPTY)).on(comm, key)),
        )
    }

    fn take_notice(&mut self, key: Key) -> Option<Cause> {
        let notice = self.unexpected.take(&mut self.store, Key { source: NOTICE, ..key }, |_| true)?.ok()?;
        let Message { body: Body::Notice(ranks), len, envelope, .. } = self.store[notice] else {
            unreachable!()
        };
        self.discard(notice);
        Some(Cause([u64::from_ne_bytes(ranks), len, envelope.total_bytes]))
    }

    /// Makes a task of the holdings, and runs it as far as it goes unless it is persistent. A step that it has
    /// to wait for may look `looks` times for its message. `schedule` is called for each run.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn launch<F: Future<Output = ()> + 'static>(
        &mut self,
        wire: &mut dyn Wire,
        (plan, holdings): (&Plan, &mut Holdings),
        looks: Looks,
        schedule: impl Fn() -> F + Copy + Send + 'static,
    ) -> Result<RequestId> {
        self.expect_spare_requests(if plan.is_persistent { 1 } else { 1 + plan.needed_steps })?;
        match self.tasks.home.place(&mut self.heap, (plan, holdings), schedule) {
            Some(task) => Ok(self.begin(wire, task, looks)),
            None => Err(self.heap_full()),
        }
    }

    fn begin(&mut self, wire: &mut dyn Wire, mut task: TaskBox, looks: Looks) -> RequestId {
        let Plan { comm, takes_turn, is_persistent, needed_steps, .. } = task.plan;
        if is_persistent {
            self.comms[comm].take_turn(takes_turn);
            return RequestId(self.add_task(task, Phase::Inactive));
        }
        (task.max_steps, self.spare_requests) = (needed_steps, self.spare_requests - needed_steps);
        if SMALL_CODE || self.may_be_doomed(comm) {
            self.request_of(task.alias());
        }
        let poll = task.cursor(true).poll(&mut Run::new(self, wire, task.alias(), looks));
        // Only now, or a notice that came before it had a request would seem to be of an earlier collective.
        self.comms[comm].take_turn(takes_turn);
        let id = if SMALL_CODE || !task.plan.blocks || poll.is_pending() || task.request.is_some() {
            let id = self.request_of(task);
            self.after_poll(wire, id, poll);
            RequestId(id)
        } else {
            self.forget_notice(task.plan.key);
            self.end_run(&mut task);
            self.tasks.home.release(&mut self.heap, task);
            RequestId::DONE
        };
        self.flush_if_deferred(wire);
        id
    }

    fn add_task(&mut self, task: TaskBox, phase: Phase) -> Id<Request> {
        let Plan { comm, key, is_persistent, .. } = task.plan;
        let mut request = Request::new(phase, Operation::Task(task)).on(comm, key);
        request.persistent = is_persistent;
        let id = self.add_request(request);
        // Until it has received, if it is to.
        self.task(id).status = key.context.is_user().then_some(Status::FROM_NULL);
        self.task(id).request = Some(id);
        id
    }

    /// The request of a running task, which takes the spare one that `launch` found if it has none yet.
    #[cfg_attr(feature = "fast", inline(never))]
    pub(super) fn request_of(&mut self, task: TaskBox) -> Id<Request> {
        task.request.unwrap_or_else(|| {
            let id = self.add_task(task, Phase::Running);
            self.fail_task_if_doomed(id);
            id
        })
    }

    #[cfg_attr(feature = "fast", inline(never))]
    pub(super) fn restart_task(&mut self, wire: &mut dyn Wire, id: Id<Request>) -> Result<()> {
        let max_steps = self.task(id).plan.needed_steps;
        self.expect_spare_requests(max_steps)?;
        self.spare_requests -= max_steps;
        let task = self.task(id);
        // A persistent collective that has failed stays so: a new run would meet the last one's messages.
        let stage = if task.error.is_some() { Stage::Draining } else { Stage::Fresh };
        (task.stage, task.total_bytes, task.max_steps, task.stage_at) = (stage, None, max_steps, None);
        self.requests[id].phase = Phase::Running;
        self.fail_task_if_doomed(id);
        self.run_task(wire, id);
        self.flush_if_deferred(wire);
        Ok(())
    }

    #[inline]
    fn may_be_doomed(&self, comm: Id<Comm>) -> bool {
        let comm = &self.comms[comm];
        comm.death.is_some() | comm.broken_by.is_some() | (self.tasks.notices > 0)
    }

    fn fail_task_if_doomed(&mut self, id: Id<Request>) {
        let Request { key, comm: Some(comm), .. } = self.requests[id] else { return };
        if key.context.is_user() || !SMALL_CODE && !self.may_be_doomed(comm) {
            return;
        }
        if let Some(cause) = self.take_notice(key) {
            self.fail_task_as_told(id, cause);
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
            self.tell_services(Event::Blamed(peer, loss));
        }
        self.fail_task(id, error, false);
    }

    /// From now on, a dead member fails every collective of the communicator, whether or not that needs it.
    pub(super) fn doom_collectives(&mut self, comm: Id<Comm>) {
        if !core::mem::replace(&mut self.comms[comm].health.is_overdue, true) {
            (self.peers.unreaped, self.has_deferred) = (true, true);
        }
    }

    pub(super) fn fail_task_if_member_died(&mut self, id: Id<Request>) {
        let request = &self.requests[id];
        if let Some(comm) = request.comm
            && let Some(death) = self.comms[comm].death
            && !matches!(request.phase, Phase::Complete | Phase::Inactive)
        {
            let (recovers, is_small) =
                (!SMALL_CODE && self.services.expects_recovery, self.comms[comm].numbers() <= MAX_TOLD);
            // The dead member may have done its part. If not, a step fails somewhere and all are told, or else the next check ends it.
            if recovers && is_small && !self.comms[comm].has_failed && !self.comms[comm].health.is_overdue {
                return;
            }
            // A member that has not found the death would blame this one, if it went on to say goodbye.
            // Where all members may find it at once, that would take the square of their number, and they will revoke instead.
            let is_untold = !self.comms[comm].has_failed && (is_small || !recovers);
            self.fail_task(id, self.peer_lost(comm, Call::Collective, death), is_untold);
        }
    }

    #[cold]
    pub(super) fn fail_task(&mut self, id: Id<Request>, error: Error, tell: bool) {
        // The two halves of a user's exchange are independent, so the other one goes on.
        let goes_on = self.requests[id].key.context.is_user();
        let task = self.task(id);
        if task.error.is_none() {
            (task.error, task.wake_at) = (Some(error), 0);
            task.stage = if goes_on { Stage::Draining } else { Stage::Failed { tell } };
            self.wake_task(id);
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn wake_task(&mut self, id: Id<Request>) {
        if matches!(self.requests[id].phase, Phase::Waiting) {
            self.requests[id].phase = Phase::Ready;
            self.tasks.ready.push(&mut self.requests, id);
            self.has_deferred = true;
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    pub(super) fn end_step(&mut self, id: Id<Request>, step: Id<Request>) {
        let ended = &self.requests[step];
        if ended.fault.is_some() || ended.key.context.is_user() {
            let (status, error) = (ended.status(), self.error_of(ended));
            if ended.key.context.is_user() && (ended.is_receive() || ended.fault == Some(Fault::Cancelled)) {
                self.task(id).status = Some(status);
            }
            if let Some(error) = error {
                // A revocation reaches the others by itself.
                let is_revoked =
                    !SMALL_CODE && self.requests[id].comm.is_some_and(|comm| self.comms.is_revoked(comm));
                self.fail_task(id, error, !is_revoked);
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
        let mut ready = core::mem::replace(&mut self.tasks.ready, List::EMPTY);
        let mut active = false;
        self.tasks.runs = self.tasks.runs.wrapping_add(1);
        while let Some(id) = ready.pop(&mut self.requests) {
            self.requests[id].phase = Phase::Running;
            active |= self.run_task(wire, id);
        }
        active
    }

    /// Returns whether it moved.
    fn run_task(&mut self, wire: &mut dyn Wire, id: Id<Request>) -> bool {
        let Operation::Task(task) = &mut self.requests[id].operation else { unreachable!() };
        let mut poll = Poll::Pending;
        if let stage @ (Stage::Fresh | Stage::Polling) = task.stage {
            task.stage = Stage::Polling;
            let task = task.alias();
            let cursor = task.cursor(stage == Stage::Fresh);
            poll = cursor.poll(&mut Run::new(self, wire, task, Looks::NONE));
        }
        self.after_poll(wire, id, poll)
    }

    #[inline]
    fn end_run(&mut self, task: &mut Task) {
        self.heap.restore_chain(&mut task.scratch);
        self.spare_requests += task.max_steps;
    }

    fn after_poll(&mut self, wire: &mut dyn Wire, id: Id<Request>, poll: Poll<()>) -> bool {
        let task = self.task(id);
        if poll.is_ready() && task.stage == Stage::Polling {
            (task.stage, task.wake_at) = (Stage::Draining, 0);
        }
        if matches!(self.task(id).stage, Stage::Failed { .. } | Stage::Telling(_)) && !self.abandon(wire, id)
        {
            self.requests[id].phase = Phase::Waiting;
            self.wake_task(id);
            return false;
        }
        let Operation::Task(task) = &mut self.requests[id].operation else { unreachable!() };
        let mut task = task.alias();
        if task.stage == Stage::Draining && task.pending == 0 {
            self.outcomes.failures = self.outcomes.failures.wrapping_add(task.error.is_some().into());
            self.end_run(&mut task);
            self.complete(id);
        } else if task.work.is_some() {
            self.requests[id].phase = Phase::HasWork;
            self.tasks.with_work.push(&mut self.requests, id);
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
        let is_sent = wire.send_frame(peer, Frame::CollectiveFailed { context, tag, cause }, Buffer::EMPTY)
            != Sent::Full;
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
        if let Some(comm) =
            comm.filter(|_| !SMALL_CODE && self.services.expects_recovery && !context.is_user())
        {
            // The sender will fail later collectives without a word.
            self.doom_collectives(comm);
        }
        if context.is_user() || comm.is_some_and(|comm| self.comms[comm].age(tag).is_some()) {
            return;
        }
        let Cause([ranks, len, total_bytes]) = cause;
        let envelope = Envelope { key: Key { context, source: NOTICE, tag }, total_bytes };
        if self.unexpected.find(&mut self.store, envelope.key).is_some() {
            return;
        }
        comm.inspect(|&comm| self.comms[comm].has_failed = true);
        match self.store.add_envelope(Message::new(from, envelope, len, 0, Body::Notice(ranks.to_ne_bytes())))
        {
            Some(notice) => {
                self.tasks.notices += 1;
                self.unexpected.push(&mut self.store, notice);
            }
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

    /// Frees what the failed collectives of a communicator left in the queue, or with `all` its messages too. What was
    /// announced stays until its sender takes it back.
    pub fn discard_traffic(&mut self, context: Context, all: bool) {
        self.discard_unexpected(|_, message @ Message { envelope: Envelope { key, .. }, body, .. }| {
            let is_meant =
                key.context == context || all && key.context.of_kind(ContextKind::Collective) == context;
            is_meant && (message.send == 0 && body.has_data() || matches!(body, Body::Notice(_)))
        });
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Whether [`take_work`](Self::take_work) has any.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.state.tasks.with_work.is_empty()
    }

    /// A user's reduction that a collective waits for, or a continuation. Run it while the engine is not borrowed, since it
    /// may call the engine, and then give it to [`finish_work`](Self::finish_work).
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn take_work(&mut self) -> Option<Work> {
        let state = &mut self.state;
        let id = state.tasks.with_work.pop(&mut state.requests)?;
        #[cfg(feature = "fast")]
        if let Operation::Continue(continuation) = state.requests[id].operation {
            state.remove_plain(id, None);
            return Some(Work::continuing(continuation));
        }
        state.requests[id].phase = Phase::Running;
        state.task(id).work.take().map(|piece| Work::new(RequestId(id), piece))
    }

    /// Lets a collective go on after its [work](Self::take_work) has been run.
    pub fn finish_work(&mut self, work: Work) {
        let RequestId(id) = work.request();
        if let Some(request) =
            self.state.requests.get_mut(id).filter(|request| matches!(request.phase, Phase::Running))
        {
            request.phase = Phase::Waiting;
            self.state.wake_task(id);
        }
    }
}
