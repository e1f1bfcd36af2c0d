//! The calls that open and close epochs, and that complete accesses.
//!
//! Each is a few steps, between which its caller waits for a request. The passive ones, which lock, are here.
//! `engine` has the way in, and the calls that also send messages or run a collective.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::fence;

use super::locking::Hold;
use super::target::{Step, Target};
use super::{LockMode, Result, Window, WindowError, Windows};
use crate::engine::service::Cx;
use crate::group::{Group, GroupId};
use crate::memory::Id;
use crate::{Error, Rank, RequestId};

/// A program may loop on calls that never wait while it waits for another's access, so some of them poll.
pub const SYNCHRONIZATIONS_PER_POLL: u32 = 64;

/// Whom this process may access.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessEpoch {
    None,
    /// It has made an access since a fence.
    Fence,
    Started(Id<Group>),
    /// So many targets.
    Locked(u32),
    /// One target, which has no entry yet.
    LockedAtOnce(Rank, LockMode),
    LockedAll {
        is_checked: bool,
    },
}

/// The origins that may access this process, and how many of them have completed.
#[derive(Clone, Copy)]
pub struct ExposureEpoch {
    pub group: Id<Group>,
    pub completed: u32,
}

/// A call that synchronizes a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Synchronize {
    /// Completes all members' accesses. It is collective.
    Fence {
        /// Whether accesses may follow.
        opens_epoch: bool,
    },
    /// Lets these origins access this process.
    Post(GroupId),
    /// Waits until these targets have posted.
    Start(GroupId),
    /// Completes the accesses since the start, and tells their targets.
    Complete,
    /// Waits until the origins of the post have completed.
    Wait,
    /// Opens a passive epoch. With no mode, the program promises that no lock conflicts with it.
    Lock {
        /// The target.
        rank: Rank,
        /// How it is locked.
        mode: Option<LockMode>,
        /// Whether a distant lock may wait for its first use. The next such call takes it first, so that locks keep
        /// their order, which suits only a program whose calls come from one thread at a time.
        is_lazy: bool,
    },
    /// Completes the accesses to a target, and closes its epoch.
    Unlock(Rank),
    /// Opens a passive epoch with a shared lock on all.
    LockAll {
        /// Whether it takes the locks, or has a promise that it needs none.
        is_checked: bool,
    },
    /// Completes all accesses, and closes that epoch.
    UnlockAll,
    /// Completes the accesses to one target or all.
    Flush {
        /// The target.
        rank: Option<Rank>,
        /// Whether it is enough that their buffers are free.
        locally: bool,
    },
    /// Orders this process's own loads and stores with accesses.
    Memory,
}

/// How far a call of [`Synchronize`] has come. It starts from its default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Synchronization {
    step: u32,
    /// How many members it has been through.
    index: u32,
    error: Option<WindowError>,
}

impl Synchronization {
    /// Notes that the request of a step has failed. The call still goes on to its end, and fails there.
    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error.into());
    }

    /// The request of a step that has started. One member's loss must not keep the others waiting.
    fn note(&mut self, started: crate::Result<Option<RequestId>>) -> Option<RequestId> {
        started.inspect_err(|&error| self.fail(error)).ok()?
    }

    /// Whether this is the first time at a step, which the call then moves beyond.
    #[inline]
    fn reaches(&mut self, step: u32) -> bool {
        let is_first = self.step == step;
        self.step += u32::from(is_first);
        is_first
    }
}

/// What the caller of [`Engine::synchronize`](crate::Engine::synchronize) does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Next {
    /// It returns.
    Return,
    /// It polls once, and returns.
    Poll,
    /// It waits for this request, finishes it, and calls again.
    Wait(RequestId),
}

/// Returns from a step if there is a request to wait for.
macro_rules! wait_for {
    ($request:expr) => {
        if let Some(request) = $request {
            return Ok(Next::Wait(request));
        }
    };
}

// After the macro, which it uses.
mod engine;

fn misplaced<T>(rank: Option<Rank>, rule: &'static str) -> Result<T> {
    Err(WindowError::Epoch { rank, rule })
}

impl Window {
    fn expect_no_access(&self) -> Result<()> {
        match self.access {
            AccessEpoch::None => Ok(()),
            AccessEpoch::Fence => {
                misplaced(None, "accesses have been made since the last fence; fence again first")
            }
            AccessEpoch::Started(_) => misplaced(None, "an access epoch has been started; complete it first"),
            _ => misplaced(None, "the window is locked; unlock it first"),
        }
    }

    #[inline]
    fn expect_unrevoked(&self) -> Result<()> {
        if self.is_revoked { Err(Error::Revoked.into()) } else { Ok(()) }
    }

    fn expect_no_exposure(&self) -> Result<()> {
        self.exposure
            .map_or(Ok(()), |_| misplaced(None, "an exposure epoch has been posted; wait for it first"))
    }

    pub(super) fn expect_no_epoch(&self) -> Result<()> {
        self.expect_no_access().and(self.expect_no_exposure())
    }

    #[inline]
    fn expect_member(&self, rank: Rank) -> Result<()> {
        if rank.0 < self.size { Ok(()) } else { Err(Error::NoSuchRank { rank, size: self.size }.into()) }
    }

    /// Ends a call.
    #[cfg_attr(feature = "fast", inline(always))]
    fn conclude(&mut self, progress: &Synchronization) -> Result<Next> {
        if self.fault.is_some() || progress.error.is_some() {
            return self.fault.take().or(progress.error).map_or(Ok(Next::Return), Err);
        }
        let next = self.host.after_synchronizing(self.host.members == self.size);
        Ok(if progress.step < WAITED { next } else { Next::Return })
    }
}

/// The step that a passive call is at once it has waited for its accesses.
const WAITED: u32 = 1 << 16;

impl Windows {
    /// A call that would bring the window nearer to having no epoch and no access, if it has any.
    pub(super) fn closing_call(&self, id: Id<Window>) -> Option<Synchronize> {
        let window = &self.windows[id];
        match window.access {
            _ if window.exposure.is_some() => Some(Synchronize::Wait),
            AccessEpoch::None if window.pending.all == 0 => None,
            AccessEpoch::None | AccessEpoch::Fence => Some(Synchronize::Fence { opens_epoch: false }),
            AccessEpoch::Started(_) => Some(Synchronize::Complete),
            AccessEpoch::LockedAll { .. } => Some(Synchronize::UnlockAll),
            AccessEpoch::Locked(_) | AccessEpoch::LockedAtOnce(..) => {
                let locked = self.targets.iter().find(|(_, target)| target.window == id && target.is_open);
                locked.map(|(_, target)| Synchronize::Unlock(target.rank))
            }
        }
    }

    /// Waits once for the operations to one target or all.
    #[cfg_attr(feature = "fast", inline(always))]
    fn drain_once(
        &mut self,
        cx: &mut Cx,
        scope: (Id<Window>, Option<Rank>),
        locally: bool,
        progress: &mut Synchronization,
    ) -> Result<Option<RequestId>> {
        let request = if progress.step < WAITED { self.drain(cx, scope, locally)? } else { None };
        if request.is_some() {
            progress.step = WAITED;
        }
        Ok(request)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn flush_accesses(
        &mut self,
        cx: &mut Cx,
        (id, rank): (Id<Window>, Option<Rank>),
        locally: bool,
        progress: &mut Synchronization,
    ) -> Result<Next> {
        let window = &self.windows[id];
        match (window.access, rank) {
            (_, Some(Rank::NULL)) => return Ok(Next::Return),
            (_, Some(rank)) if rank.0 >= window.size => window.expect_member(rank)?,
            (AccessEpoch::None, _) if !window.follows_fence => {
                return misplaced(None, "no epoch is open; lock the window first");
            }
            (AccessEpoch::Locked(_), Some(rank)) if self.open_target(id, rank).is_none() => {
                return misplaced(Some(rank), "is not locked; lock it first");
            }
            _ => {}
        }
        wait_for!(self.drain_once(cx, (id, rank), locally, progress)?);
        if !locally {
            fence(SeqCst);
        }
        self.windows[id].conclude(progress)
    }

    /// A request for the last lazy lock, which must be held before the next is taken.
    #[inline]
    fn take_lazy_lock(&mut self, cx: &mut Cx) -> Result<Option<RequestId>> {
        let Some((window, rank)) = self.last_lazy else { return Ok(None) };
        let first = self.find_target(window, rank).and_then(|target| self.targets[target].waiting.first());
        if first.is_some_and(|op| matches!(self.ops[op].step, Step::Lock(..))) {
            return self.drain(cx, (window, Some(rank)), false);
        }
        self.last_lazy = None;
        Ok(None)
    }

    /// Takes a lock on this host at once, or else has its target wait for it. There must be room for an operation.
    #[inline]
    fn lock_near(&mut self, cx: &mut Cx, target: Id<Target>, place: u32, mode: LockMode) {
        let id = self.targets[target].window;
        let ticket = self.windows[id].join(place);
        match self.windows[id].host.entry(place).lock.enter(ticket, mode) {
            Some(wakes) => {
                (self.targets[target].is_open, self.targets[target].hold) = (true, Hold::Held(mode));
                self.wake(cx, id, wakes);
            }
            None => self.ask_for_lock(cx, target, mode, Some(ticket)),
        }
    }

    /// Closes a target on this host that has no operations. Returns whether it had its lock.
    #[inline]
    fn close_near(&mut self, cx: &mut Cx, target: Id<Target>, keeps_lock: bool) -> bool {
        let Target { window, place, hold, .. } = self.targets[target];
        (self.targets[target].is_open, self.targets[target].hold) = (false, Hold::None);
        self.remove_if_unused(target);
        if let (Hold::Held(mode), Some(place), false) = (hold, place, keeps_lock) {
            self.leave(cx, (window, place), mode);
        }
        matches!(hold, Hold::Held(_))
    }

    fn count_lock(&mut self, id: Id<Window>, change: i32) {
        let window = &mut self.windows[id];
        window.follows_fence = false;
        let locks = if let AccessEpoch::Locked(locks) = window.access { locks } else { 0 };
        window.access = match locks.wrapping_add_signed(change) {
            0 => AccessEpoch::None,
            locks => AccessEpoch::Locked(locks),
        };
    }

    #[inline]
    fn lock(
        &mut self,
        cx: &mut Cx,
        (id, rank): (Id<Window>, Rank),
        (mode, is_lazy): (Option<LockMode>, bool),
        progress: &mut Synchronization,
    ) -> Result<Next> {
        if progress.step == 0 {
            let window = &self.windows[id];
            window.expect_member(rank).and(window.expect_unrevoked())?;
            if !matches!(window.access, AccessEpoch::Locked(_)) {
                window.expect_no_access()?;
            } else if self.open_target(id, rank).is_some() {
                return misplaced(Some(rank), "is locked already; unlock it first");
            }
            wait_for!(self.take_lazy_lock(cx)?);
            // Another thread may still be in its unlock.
            wait_for!(self.drain(cx, (id, Some(rank)), false)?);
            wait_for!(self.await_room(cx, id)?);
            // A place in the queue cannot be given up for want of a request.
            cx.0.expect_spare_requests(1)?;
            let target = self.target(cx, id, rank)?;
            self.count_lock(id, 1);
            match (mode, self.targets[target].place) {
                (None, _) => self.targets[target].is_open = true,
                (Some(mode), Some(place)) => self.lock_near(cx, target, place, mode),
                (Some(mode), None) => {
                    (self.lazy, self.last_lazy) = is_lazy.then_some((target, (id, rank))).unzip();
                    self.ask_for_lock(cx, target, mode, None);
                }
            }
            if self.lazy == Some(target) {
                return Ok(Next::Return);
            }
            wait_for!(self.drain_once(cx, (id, Some(rank)), false, progress)?);
        } else if let Some(target) = self.open_target(id, rank)
            && let Hold::Failed(error) = self.targets[target].hold
        {
            self.close_near(cx, target, false);
            self.count_lock(id, -1);
            self.windows[id].fault.take_if(|fault| *fault == error);
            return Err(error);
        }
        self.windows[id].note_reach(rank, true);
        Ok(Next::Return)
    }

    /// Has a distant target unlocked after its accesses. There must be room for an operation.
    fn close_far(&mut self, cx: &mut Cx, target: Id<Target>) {
        let Target { hold, ref waiting, .. } = self.targets[target];
        let is_wanted = waiting.first().is_some_and(|op| matches!(self.ops[op].step, Step::Lock(..)));
        self.lazy.take_if(|lazy| *lazy == target);
        self.targets[target].is_open = false;
        if hold != Hold::None || is_wanted {
            self.enqueue(cx, target, Step::Unlock);
        }
        self.remove_if_unused(target);
    }

    #[inline]
    fn unlock(
        &mut self,
        cx: &mut Cx,
        (id, rank): (Id<Window>, Rank),
        progress: &mut Synchronization,
    ) -> Result<Next> {
        let is_locked = matches!(self.windows[id].access, AccessEpoch::Locked(_));
        if is_locked && progress.step == 0 {
            self.windows[id].note_reach(rank, false);
        }
        match self.open_target(id, rank).filter(|_| is_locked && progress.index == 0) {
            None if progress.step == 0 => {
                return self.windows[id]
                    .expect_member(rank)
                    .and(misplaced(Some(rank), "is not locked; lock it first"));
            }
            None => {}
            Some(target) if self.targets[target].place.is_some() => {
                wait_for!(self.drain_once(cx, (id, Some(rank)), false, progress)?);
                if !self.close_near(cx, target, false) {
                    fence(SeqCst);
                }
                self.count_lock(id, -1);
            }
            Some(target) => {
                wait_for!(self.await_room_to_unlock(cx, id)?);
                self.close_far(cx, target);
                self.count_lock(id, -1);
                progress.index = 1;
                wait_for!(self.drain_once(cx, (id, Some(rank)), false, progress)?);
            }
        }
        self.windows[id].conclude(progress)
    }

    /// The locks of this host are taken now and in order, since loads and stores may follow.
    fn lock_all(
        &mut self,
        cx: &mut Cx,
        id: Id<Window>,
        is_checked: bool,
        progress: &mut Synchronization,
    ) -> Result<Next> {
        if progress.reaches(0) {
            self.windows[id].expect_unrevoked().and(self.windows[id].expect_no_access())?;
        }
        let host = self.windows[id].host;
        while is_checked && progress.index < host.members {
            let (place, rank) = (progress.index, host.rank_at(progress.index));
            let target = match self.open_target(id, rank) {
                Some(target) => target,
                None => {
                    wait_for!(self.take_lazy_lock(cx)?);
                    wait_for!(self.await_room(cx, id)?);
                    let has_room = cx.0.expect_spare_requests(1).map_err(WindowError::from);
                    let target = self.windows[id]
                        .expect_member(rank)
                        .and(has_room)
                        .and_then(|()| self.target(cx, id, rank));
                    let target = target.inspect_err(|_| self.leave_all(cx, id, place))?;
                    self.lock_near(cx, target, place, LockMode::Shared);
                    wait_for!(self.drain(cx, (id, Some(rank)), false)?);
                    target
                }
            };
            let hold = self.targets[target].hold;
            self.close_near(cx, target, true);
            if let Hold::Failed(error) = hold {
                self.leave_all(cx, id, place);
                self.windows[id].fault.take_if(|fault| *fault == error);
                return Err(error);
            }
            progress.index += 1;
        }
        let window = &mut self.windows[id];
        (window.access, window.follows_fence) = (AccessEpoch::LockedAll { is_checked }, false);
        Ok(Next::Return)
    }

    fn leave_all(&mut self, cx: &mut Cx, id: Id<Window>, places: u32) {
        (0..places).for_each(|place| self.leave(cx, (id, place), LockMode::Shared));
    }

    fn unlock_all(&mut self, cx: &mut Cx, id: Id<Window>, progress: &mut Synchronization) -> Result<Next> {
        let AccessEpoch::LockedAll { is_checked } = self.windows[id].access else {
            return misplaced(None, "the window is not locked on all ranks; lock it so first");
        };
        let mut at = None;
        while let Some(target) = self.targets.next(at).filter(|_| progress.step == 0) {
            if self.targets[target].window == id && self.targets[target].is_open {
                wait_for!(self.await_room_to_unlock(cx, id)?);
                self.close_far(cx, target);
            }
            at = Some(target);
        }
        wait_for!(self.drain_once(cx, (id, None), false, progress)?);
        fence(SeqCst);
        self.leave_all(cx, id, if is_checked { self.windows[id].host.members } else { 0 });
        self.windows[id].access = AccessEpoch::None;
        self.windows[id].conclude(progress)
    }
}
