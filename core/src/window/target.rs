//! What an origin has under way to each target, and the calls that wait for it.

use super::access::Checked;
use super::locking::{Hold, Stage};
use super::{LockMode, Result, Window, WindowError, Windows};
use crate::engine::service::{Cx, Outbox, Promise};
use crate::matching::ContextKind;
use crate::memory::{Id, Links, List, linked};
use crate::transport::Peer;
use crate::{Error, Rank, RequestId, Resource};

/// How many operations are not over, and how many of those still use the origin's buffers.
#[derive(Clone, Copy, Default)]
pub struct Pending {
    pub all: u32,
    pub locally: u32,
}

/// It exists only while it is locked or has operations.
pub struct Target {
    pub window: Id<Window>,
    pub rank: Rank,
    pub peer: Peer,
    /// If it shares this process's header.
    pub place: Option<u32>,
    /// Whether the program has locked it.
    pub is_open: bool,
    pub hold: Hold,
    /// The operations that have not set out, in order.
    pub waiting: List<Op>,
    pub pending: Pending,
    /// How many that have set out could be overtaken by an unlock.
    pub unordered: u32,
    /// The bytes of the posted ones; how many polls have passed with no sign of the target; and its last claim.
    pub posted: u64,
    pub polls: u32,
    pub claim: u32,
    is_active: bool,
    links: Links<Self>,
}

linked!(Target);

#[derive(Clone, Copy)]
pub enum Step {
    Access(Checked),
    /// Holds up the operations behind it until the lock is held.
    Lock(LockMode, Stage),
    Unlock,
    /// Asks a distant target for the lock.
    Ask(LockMode),
    /// Asks it to take the lock, carry out the one access of the epoch, and let go.
    Brief(Checked, LockMode),
    /// Asks it for its key.
    Describe,
}

impl Step {
    pub fn access(&self) -> Option<&Checked> {
        match self {
            Self::Access(access) | Self::Brief(access, _) => Some(access),
            _ => None,
        }
    }
}

/// It is on its target's `waiting`, its channel's `queue` or the service's `moving`.
pub struct Op {
    pub step: Step,
    pub target: Id<Target>,
    serial: u64,
    pub promise: Option<Promise>,
    is_done_locally: bool,
    pub has_failed: bool,
    pub is_unordered: bool,
    pub is_moving: bool,
    /// Of its lowest byte in a target on this host, once that is known.
    pub address: Option<u64>,
    /// If it is posted, its position in its lane.
    pub claim: Option<u32>,
    /// How many of its packed bytes have been sent, and how many fetched.
    pub sent: u64,
    pub received: u64,
    /// Its frames' positions in its channel, and whether it has any more.
    pub frames: Option<(u64, u64)>,
    pub is_sent: bool,
    links: Links<Self>,
}

linked!(Op);

/// A call that waits for some operations that are older than itself.
pub struct Waiter {
    pub promise: Option<Promise>,
    pub window: Id<Window>,
    pub scope: Scope,
    serial: u64,
    pub remaining: u32,
}

/// Which operations those are.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Those of its window, to one target or all.
    Window { rank: Option<Rank>, locally: bool },
    /// Any at all, since each makes room.
    Room,
}

/// What became of the first of a target's waiting operations.
#[derive(PartialEq)]
pub enum Advance {
    /// It has left the list.
    Gone,
    /// Each flush of the service tries it again.
    Stalled,
    /// Whatever it waits for will [activate](Windows::activate) the target.
    Parked,
}

impl Windows {
    #[inline]
    fn key(window: Id<Window>, rank: Rank) -> (u64, u32) {
        (rank.0.into(), window.bits())
    }

    #[inline]
    pub(super) fn find_target(&self, window: Id<Window>, rank: Rank) -> Option<Id<Target>> {
        self.targets.find(Self::key(window, rank))
    }

    #[inline]
    pub(super) fn open_target(&self, window: Id<Window>, rank: Rank) -> Option<Id<Target>> {
        self.find_target(window, rank).filter(|&target| self.targets[target].is_open)
    }

    pub(super) fn is_idle(&self, window: Id<Window>, rank: Rank) -> bool {
        self.find_target(window, rank).is_none_or(|target| self.targets[target].pending.all == 0)
    }

    /// Finds or makes it. The caller gives it an operation, or opens it.
    #[inline]
    pub(super) fn target(&mut self, cx: &Cx, window: Id<Window>, rank: Rank) -> Result<Id<Target>> {
        if let Some(found) = self.find_target(window, rank) {
            return Ok(found);
        }
        let target = Target {
            window,
            rank,
            peer: self.windows[window].peer(cx.0, rank),
            place: self.windows[window].host.place_of(rank),
            is_open: false,
            hold: Hold::None,
            waiting: List::EMPTY,
            pending: Pending::default(),
            unordered: 0,
            posted: 0,
            polls: 0,
            claim: 0,
            is_active: false,
            links: Links::NONE,
        };
        Ok(self.targets.insert(Self::key(window, rank), target).ok_or_else(|| cx.0.heap_full())?)
    }

    #[inline]
    pub(super) fn remove_if_unused(&mut self, id: Id<Target>) {
        let Target { is_open, pending, is_active, .. } = self.targets[id];
        if !is_open && pending.all == 0 && !is_active {
            self.targets.remove(id);
        }
    }

    pub(super) fn activate(&mut self, cx: &mut Cx, id: Id<Target>) {
        if !core::mem::replace(&mut self.targets[id].is_active, true) {
            self.active.push(&mut self.targets, id);
        }
        self.stir(cx);
    }

    pub(super) fn wake_targets_of(&mut self, cx: &mut Cx, peer: Peer) {
        let mut at = None;
        while let Some(id) = self.targets.next(at) {
            if self.targets[id].peer == peer {
                self.activate(cx, id);
            }
            at = Some(id);
        }
        self.stir(cx);
    }

    /// A request to wait for, unless there is room for the two operations that a call may make. A quarter of the pool
    /// is kept for what those need in turn, and for unlocks.
    pub(super) fn await_room(&mut self, cx: &mut Cx, window: Id<Window>) -> Result<Option<RequestId>> {
        if self.live_ops + 2 <= self.ops.capacity() * 3 / 4 {
            return Ok(None);
        }
        self.await_some(cx, window)
    }

    /// The same for the one operation of an unlock.
    pub(super) fn await_room_to_unlock(
        &mut self,
        cx: &mut Cx,
        window: Id<Window>,
    ) -> Result<Option<RequestId>> {
        if self.live_ops < self.ops.capacity() * 7 / 8 { Ok(None) } else { self.await_some(cx, window) }
    }

    fn await_some(&mut self, cx: &mut Cx, window: Id<Window>) -> Result<Option<RequestId>> {
        self.hasten(cx, |_| true);
        self.add_waiter(cx, window, Scope::Room, 1).map(Some)
    }

    /// Has the lazy lock asked for, if it is of such a target.
    #[inline]
    pub(super) fn hasten(&mut self, cx: &mut Cx, is_needed: impl FnOnce(&Target) -> bool) {
        if let Some(lazy) = self.lazy.take_if(|lazy| is_needed(&self.targets[*lazy])) {
            self.activate(cx, lazy);
        }
    }

    /// Makes an operation that is on no list. `None` if the pool is full.
    pub(super) fn add_op(&mut self, target: Id<Target>, step: Step) -> Option<Id<Op>> {
        self.last_serial += 1;
        let id = self.ops.insert(Op {
            step,
            target,
            serial: self.last_serial,
            promise: None,
            is_done_locally: false,
            has_failed: false,
            is_unordered: false,
            is_moving: false,
            address: None,
            claim: None,
            sent: 0,
            received: 0,
            frames: None,
            is_sent: false,
            links: Links::NONE,
        })?;
        step.access().inspect(|access| access.hold());
        let target = &mut self.targets[target];
        for pending in [&mut self.windows[target.window].pending, &mut target.pending] {
            (pending.all, pending.locally) = (pending.all + 1, pending.locally + 1);
        }
        self.live_ops += 1;
        Some(id)
    }

    /// Adds an operation to those that wait. There must be room.
    pub(super) fn enqueue(&mut self, cx: &mut Cx, target: Id<Target>, step: Step) -> Id<Op> {
        let op = self.add_op(target, step).expect("room was awaited");
        self.targets[target].waiting.push(&mut self.ops, op);
        if self.lazy != Some(target) {
            self.activate(cx, target);
        }
        op
    }

    /// Notes why an operation has failed. It still has to finish.
    pub(super) fn fail(&mut self, id: Id<Op>, error: WindowError) {
        self.ops[id].has_failed = true;
        self.windows[self.targets[self.ops[id].target].window].fault.get_or_insert(error);
    }

    /// Its buffers are free.
    pub(super) fn finish_locally(&mut self, cx: &mut Cx, id: Id<Op>) {
        let op = &mut self.ops[id];
        if core::mem::replace(&mut op.is_done_locally, true) {
            return;
        }
        match op.promise.take() {
            Some(promise) if op.has_failed => cx.refuse(promise),
            Some(promise) => cx.end(promise, None),
            None => {}
        }
        let target = &mut self.targets[op.target];
        target.pending.locally -= 1;
        self.windows[target.window].pending.locally -= 1;
        self.count_for_waiters(cx, id, true);
    }

    /// Ends an operation that is on no list.
    pub(super) fn finish(&mut self, cx: &mut Cx, id: Id<Op>) {
        self.finish_locally(cx, id);
        self.count_for_waiters(cx, id, false);
        let op = &self.ops[id];
        let target = &mut self.targets[op.target];
        if let Some(access) = op.step.access() {
            target.posted -= op.claim.map_or(0, |_| access.len());
            access.release();
        }
        target.unordered -= u32::from(op.is_unordered);
        target.pending.all -= 1;
        let window = &mut self.windows[target.window];
        window.pending.all -= 1;
        if let Some(place) = target.place.filter(|_| op.claim.is_some() && target.posted == 0) {
            window.free_lane(place, op.has_failed);
        }
        let (id_of_target, has_waiting) = (op.target, !target.waiting.is_empty());
        self.ops.remove(id);
        self.live_ops -= 1;
        if has_waiting {
            self.activate(cx, id_of_target);
        } else {
            self.remove_if_unused(id_of_target);
        }
    }

    /// Ends the first of a target's waiting operations.
    pub(super) fn finish_first(
        &mut self,
        cx: &mut Cx,
        target: Id<Target>,
        error: Option<WindowError>,
    ) -> Advance {
        if let Some(op) = self.targets[target].waiting.pop(&mut self.ops) {
            error.inspect(|&error| self.fail(op, error));
            self.finish(cx, op);
        }
        Advance::Gone
    }

    fn count_for_waiters(&mut self, cx: &mut Cx, op: Id<Op>, is_local: bool) {
        let (serial, &Target { window, rank, .. }) =
            (self.ops[op].serial, &self.targets[self.ops[op].target]);
        let mut at = None;
        while let Some(id) = self.waiters.next(at) {
            at = Some(id);
            let waiter = &mut self.waiters[id];
            let counts = match waiter.scope {
                Scope::Window { rank: awaited, locally } => {
                    (waiter.window, locally) == (window, is_local)
                        && awaited.is_none_or(|awaited| awaited == rank)
                        && serial <= waiter.serial
                }
                Scope::Room => !is_local,
            };
            waiter.remaining -= u32::from(counts);
            if let Some(promise) = waiter.promise.take_if(|_| waiter.remaining == 0) {
                self.waiters.remove(id);
                cx.end(promise, None);
            }
        }
    }

    fn add_waiter(
        &mut self,
        cx: &mut Cx,
        window: Id<Window>,
        scope: Scope,
        remaining: u32,
    ) -> Result<RequestId> {
        if self.waiters.is_full() {
            return Err(Error::full(Resource::Requests, self.waiters.capacity()).into());
        }
        let promise = cx.promise(self.windows[window].comm, ContextKind::User, cx.0.me())?;
        let request = promise.request();
        self.waiters.insert(Waiter {
            promise: Some(promise),
            window,
            scope,
            serial: self.last_serial,
            remaining,
        });
        Ok(request)
    }

    /// A request that ends with the operations that are now under way to one target or all, unless there are none.
    #[inline]
    pub(super) fn drain(
        &mut self,
        cx: &mut Cx,
        (window, rank): (Id<Window>, Option<Rank>),
        locally: bool,
    ) -> Result<Option<RequestId>> {
        if self.windows[window].pending.all == 0 {
            return Ok(None);
        }
        crate::out_of_line(move || {
            self.hasten(cx, |lazy| lazy.window == window && rank.is_none_or(|rank| rank == lazy.rank));
            let pending = match rank {
                Some(rank) => {
                    self.find_target(window, rank).map(|id| self.targets[id].pending).unwrap_or_default()
                }
                None => self.windows[window].pending,
            };
            let remaining = if locally { pending.locally } else { pending.all };
            (remaining > 0)
                .then(|| self.add_waiter(cx, window, Scope::Window { rank, locally }, remaining))
                .transpose()
        })
    }

    pub(super) fn advance_targets(&mut self, cx: &mut Cx, out: &mut Outbox) {
        let mut next = self.active.first();
        while let Some(id) = next {
            let stays = self.advance(cx, out, id);
            next = List::after(&self.targets, id);
            if !stays {
                self.active.remove(&mut self.targets, id);
                self.targets[id].is_active = false;
                self.remove_if_unused(id);
            }
        }
    }

    /// Returns whether the target stays active.
    fn advance(&mut self, cx: &mut Cx, out: &mut Outbox, id: Id<Target>) -> bool {
        let awaits_frame = self.targets[id].posted > 0 && !self.watch_posted(cx, out, id);
        let mut advance = Advance::Gone;
        while let Some(op) = self.targets[id].waiting.first().filter(|_| self.lazy != Some(id)) {
            advance = match self.ops[op].step {
                Step::Lock(mode, stage) => self.advance_lock(cx, out, (id, op), mode, stage),
                Step::Unlock => self.advance_unlock(cx, id),
                _ => self.advance_access(cx, out, id, op),
            };
            if advance != Advance::Gone {
                break;
            }
            out.note_progress();
        }
        if self.targets[id].posted > 0 && !awaits_frame {
            out.spin();
        }
        advance == Advance::Stalled || self.targets[id].posted > 0
    }

    fn advance_access(&mut self, cx: &mut Cx, out: &mut Outbox, id: Id<Target>, op: Id<Op>) -> Advance {
        let Target { window, rank, place, hold, .. } = self.targets[id];
        let Step::Access(access) = self.ops[op].step else { unreachable!("no other step waits") };
        let failure = if let Hold::Failed(error) = hold { Some(error) } else { None };
        if let Some(error) = failure.or_else(|| self.windows[window].loss_of(cx.0, rank)) {
            return self.finish_first(cx, id, Some(error));
        }
        let directly = match place {
            Some(place) => self.advance_near(cx, out, (id, op), place, &access),
            None => self.advance_by_card(cx, out, (id, op), &access),
        };
        directly.unwrap_or_else(|| self.send_first(cx, id))
    }

    /// Moves the first of a target's waiting operations to its channel.
    pub(super) fn send_first(&mut self, cx: &mut Cx, id: Id<Target>) -> Advance {
        if let Some(op) = self.targets[id].waiting.pop(&mut self.ops) {
            if self.ops[op].step.access().is_some_and(Checked::fetches) {
                self.mark_unordered(op);
            }
            self.send(cx, op);
        }
        Advance::Gone
    }

    pub(super) fn mark_unordered(&mut self, op: Id<Op>) {
        self.ops[op].is_unordered = true;
        self.targets[self.ops[op].target].unordered += 1;
    }
}
