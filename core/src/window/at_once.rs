//! The first try of the commonest calls, which is over at once if the target is on this host and nothing is amiss.
//!
//! It gives no reasons, which is what keeps it short. Whatever it declines, the full call takes up from the start.
//! An access and a flush do not even borrow the engine, so threads make them side by side: what they need to know of the
//! epoch is in the member's [`Gate`](super::host::Gate).

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::fence;

use super::access::{Access, offset_in};
use super::epoch::{AccessEpoch, Next, SYNCHRONIZATIONS_PER_POLL};
use super::host::Host;
use super::lock::{Mutex, Wakes};
use super::locking::Hold;
use super::update::{Effect, Update, Updater, bytes_of};
use super::{LockMode, Result, Window, WindowId, Windows};
use crate::datatype::Buffer;
use crate::datatype::Primitive::{I64, Long, U64, UnsignedLong};
use crate::engine::service::Cx;
use crate::memory::Id;
use crate::reduce::{Cpu, Kind, Op};
use crate::transport::{Region, Transport};
use crate::{Engine, Error, Rank};

/// A member's way to the parts that are mapped, past the engine.
#[derive(Clone, Copy, Debug)]
pub struct Direct {
    pub(super) host: Host,
    cpu: Cpu,
    /// Whether every member is on this host, so that none needs this one's polls.
    has_all: bool,
}

// SAFETY: it reaches only atomics, and the memory of accesses.
unsafe impl Sync for Direct {}

/// An access has let go of a mutex that others wait for. [`Engine::wake_waiters`] tells them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct HasWaiters(pub bool);

/// An access that has passed its checks.
struct Turn<'h> {
    host: &'h Host,
    /// If it is atomic.
    mutex: Option<&'h Mutex>,
    target: Region,
    result: Option<Region>,
}

impl Turn<'_> {
    /// Fetches, and then has `update` change the target. `None` if the mutex is taken.
    #[inline(always)]
    fn take(self, update: impl FnOnce()) -> Option<HasWaiters> {
        self.mutex.is_none_or(|mutex| mutex.try_lock(self.host.place)).then_some(())?;
        self.host.own().gate.has_accessed.store(1, Relaxed);
        if let Some(result) = self.result {
            // SAFETY: both regions are valid during the access.
            unsafe { bytes_of(result).copy_from(&bytes_of(self.target).as_buffer()) };
        }
        update();
        Some(HasWaiters(self.mutex.is_some_and(|mutex| mutex.unlock() != Wakes::NONE)))
    }
}

impl Direct {
    /// Does an [access](Engine::access) if that needs nothing but loads and stores. `None` if it has done nothing.
    ///
    /// # Safety
    ///
    /// The window must not have been closed.
    #[inline(always)]
    pub unsafe fn access(&self, access: Access) -> Option<HasWaiters> {
        let (Access { rank, displacement, target, source, result, effect }, host) = (access, &self.host);
        let (len, only_reads) =
            (target.len(), matches!(effect, Effect::Get | Effect::Atomic(Update::Keep, _)));
        let whole = |region: Option<Region>| region.filter(|region| region.len() as u64 == len);
        let source = if only_reads { Buffer::EMPTY.region()? } else { whole(source.region())? };
        let result = match result {
            Some(result) if effect != Effect::Put => Some(whole(result.region())?),
            _ => None,
        };
        let (place, is_atomic) = (host.place_at_once(rank)?, matches!(effect, Effect::Atomic(..)));
        // An earlier accumulate may be waiting for the mutex.
        (host.is_mapped && target.is_contiguous() && host.own().gate.lets(place, is_atomic)).then_some(())?;
        let entry = host.entry(place);
        let (start, size, unit) = (&entry.part.start, &entry.part.size, &entry.part.unit);
        let offset =
            offset_in(displacement, target.span(), (size.load(Relaxed) as u64, unit.load(Relaxed) as u64))?;
        let lowest = host.mapped(start.load(Relaxed).wrapping_add(offset as usize), len as usize)?;
        // SAFETY: these bytes are in memory that was given to the window.
        let target = unsafe { Region::new(lowest, len as usize) };
        let turn = Turn { host, mutex: is_atomic.then_some(&entry.mutex), target, result };
        match effect {
            // A counter takes fewer instructions to add to than a kernel takes to find.
            Effect::Atomic(Update::Combine(Op::Sum), Kind::Scalar(I64 | U64 | Long | UnsignedLong))
                if len == 8 && Long.size() == 8 =>
            {
                let [sum, term] = [target, source].map(|region| region.start().cast::<u64>());
                // SAFETY: both have the eight bytes.
                turn.take(|| unsafe {
                    sum.write_unaligned(sum.read_unaligned().wrapping_add(term.read_unaligned()))
                })
            }
            _ => {
                let updater = Updater::new(effect, self.cpu).filter(|updater| updater.suits(len))?;
                turn.take(
                    #[inline(always)]
                    || updater.update(target, source),
                )
            }
        }
    }

    /// The same for a [flush](super::Synchronize::Flush) of one rank or all.
    ///
    /// # Safety
    ///
    /// The window must not have been closed.
    #[inline(always)]
    pub unsafe fn flush(&self, rank: Option<Rank>, locally: bool) -> Option<Next> {
        let gate = &self.host.own().gate;
        let is_over = match rank {
            Some(rank) => gate.lets(self.host.place_at_once(rank)?, true),
            None => gate.lets_all(),
        };
        is_over.then_some(())?;
        if !locally {
            fence(SeqCst);
        }
        Some(self.host.after_synchronizing(self.has_all))
    }

    /// For an access whose request was over at once, since a wait for that will not poll.
    ///
    /// # Safety
    ///
    /// The window must not have been closed.
    #[inline(always)]
    pub unsafe fn after_request(&self) -> Next {
        self.host.after_synchronizing(self.has_all)
    }
}

impl Host {
    /// Counts a call that has not had to wait, and says whether it should poll. A distant origin needs that every time.
    #[inline(always)]
    pub(super) fn after_synchronizing(&self, has_all: bool) -> Next {
        let count = &self.own().gate.synchronizations;
        let before = count.load(Relaxed);
        count.store(before.wrapping_add(1), Relaxed);
        if has_all && !before.is_multiple_of(SYNCHRONIZATIONS_PER_POLL) { Next::Return } else { Next::Poll }
    }
}

impl Window {
    /// For the end of every call. Until then the gate may be shut for no reason, but is never wrongly open.
    #[inline]
    pub(super) fn update_gate(&mut self) {
        if self.is_revoked {
            self.fault = Some(Error::Revoked.into());
        }
        let reaches_all =
            self.follows_fence || matches!(self.access, AccessEpoch::Fence | AccessEpoch::LockedAll { .. });
        self.host.own().gate.set(reaches_all, self.pending.all > 0 || self.fault.is_some());
    }

    /// For the start of every call: the first access after a fence opens an epoch.
    #[inline]
    pub(super) fn notice_accesses(&mut self) {
        if self.follows_fence && self.host.own().gate.has_accessed.load(Relaxed) != 0 {
            self.access = AccessEpoch::Fence;
        }
    }

    /// Notes whether the epoch of a lock or of a group reaches a rank.
    pub(super) fn note_reach(&self, rank: Rank, is_reached: bool) {
        self.host.place_at_once(rank).inspect(|&place| self.host.own().gate.set_place(place, is_reached));
    }

    #[inline(always)]
    fn lock_at_once(&mut self, rank: Rank, mode: LockMode) -> Option<Wakes> {
        let place = self.host.place_at_once(rank)?;
        (self.access == AccessEpoch::None
            && !self.follows_fence
            && self.pending.all == 0
            && !self.is_revoked)
            .then_some(())?;
        self.show_ticket(place);
        let lock = &self.host.entry(place).lock;
        let Some(wakes) = lock.try_join(mode).and_then(|ticket| lock.enter(ticket, mode)) else {
            self.drop_ticket();
            return None;
        };
        self.access = AccessEpoch::LockedAtOnce(rank, mode);
        self.host.own().gate.set_place(place, true);
        Some(wakes)
    }

    #[inline(always)]
    fn unlock_at_once(&mut self, rank: Rank) -> Option<(Wakes, Next)> {
        let AccessEpoch::LockedAtOnce(locked, mode) = self.access else { return None };
        let place = self.host.place_at_once(rank).filter(|_| locked == rank && self.fault.is_none())?;
        self.host.own().gate.set_place(place, false);
        let wakes = self.host.entry(place).lock.leave(mode);
        self.drop_ticket();
        self.access = AccessEpoch::None;
        Some((wakes, self.host.after_synchronizing(self.host.members == self.size)))
    }
}

impl Windows {
    /// Gives a lock that was taken at once the target that full calls look for.
    #[cold]
    pub(super) fn adopt_lock(&mut self, cx: &Cx, id: Id<Window>, rank: Rank, mode: LockMode) -> Result<()> {
        let target = self.target(cx, id, rank)?;
        (self.targets[target].is_open, self.targets[target].hold) = (true, Hold::Held(mode));
        self.windows[id].access = AccessEpoch::Locked(1);
        Ok(())
    }
}

impl<T: Transport> Engine<'_, T> {
    /// That of a window which is [ready](Self::ready_window).
    pub fn direct(&mut self, id: WindowId) -> Result<Direct> {
        self.with_window(id, |service, _, _| {
            let Window { host, size, .. } = service.windows[id.0];
            Ok(Direct { host, cpu: service.cpu, has_all: host.members == size })
        })
    }

    /// See [`HasWaiters`].
    pub fn wake_waiters(&mut self, window: WindowId) {
        self.wake(window, Wakes::MUTEX);
    }

    #[cold]
    fn wake(&mut self, window: WindowId, wakes: Wakes) {
        // A window that is gone has no sleepers.
        let _ = self.with_window(window, |service, cx, _| {
            service.wake(cx, window.0, wakes);
            Ok(())
        });
    }

    /// Opens the window's only epoch with a [lock](super::Synchronize::Lock) that is free, and says whether it has.
    #[inline(always)]
    pub fn lock_at_once(&mut self, window: WindowId, rank: Rank, mode: LockMode) -> bool {
        // Locks keep their order, so one that is still to be taken comes first.
        let service = self.state.services.get_mut::<Windows>().filter(|service| service.last_lazy.is_none());
        let Some(found) = service.and_then(|service| service.windows.get_mut(window.0)) else { return false };
        let Some(wakes) = found.lock_at_once(rank, mode) else { return false };
        if wakes != Wakes::NONE {
            self.wake(window, wakes);
        }
        true
    }

    /// Closes such an epoch, if no full call has been made in it. `None` if it has done nothing.
    #[inline(always)]
    pub fn unlock_at_once(&mut self, window: WindowId, rank: Rank) -> Option<Next> {
        let (wakes, next) =
            self.state.services.get_mut::<Windows>()?.windows.get_mut(window.0)?.unlock_at_once(rank)?;
        if wakes != Wakes::NONE {
            self.wake(window, wakes);
        }
        Some(next)
    }
}
