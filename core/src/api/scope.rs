//! Scopes, in which requests may borrow.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicPtr, Ordering};
use core::{fmt, mem};

use super::Communicator;
use super::operation::InFlight;
use crate::engine::slots::SlotList;
use crate::raw::Need;
use crate::{Result, Runtime};

/// Lets requests borrow their buffers, by waiting for them all at its end. See [`Communicator::scope`].
pub struct Scope<'scope, 'env: 'scope, R> {
    pub(super) runtime: &'env R,
    pub(super) slot_list: UnsafeCell<SlotList>,
    /// Neither lifetime may shrink or grow.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

// SAFETY: the slot list is touched only by whoever has the engine.
unsafe impl<R: Sync> Sync for Scope<'_, '_, R> {}

impl<R: Runtime> Scope<'_, '_, R> {
    /// [Cancels](crate::Request::cancel) its sends and receives. A receive that no message has matched is then over. A
    /// send may have to hear from its receiver first, and a collective goes on.
    pub fn cancel(&self) {
        // SAFETY: whoever has the engine may use the slot list, which is this runtime's. No request is finished.
        unsafe { self.runtime.with(|engine| (*self.slot_list.get()).cancel_all(engine)) }
    }
}

impl<R> fmt::Debug for Scope<'_, '_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// Ends a scope as one that has failed, unless it is forgotten.
struct Unwinding<'a, R: Runtime>(&'a R, &'a UnsafeCell<SlotList>);

impl<R: Runtime> Unwinding<'_, R> {
    #[inline]
    fn drain(&self) -> Result<()> {
        let (in_flight, slot_list, mut awaited) = (InFlight, AtomicPtr::new(self.1.get()), None);
        // SAFETY: the scope's closure has ended, so only a reduction's can still use the slot list or a handle,
        // and none runs while the engine is lent. The buffer slots are this runtime's, their requests the
        // scope's.
        let error = unsafe {
            self.0.wait_in(
                "the end of a scope, waiting",
                |need| need(Need::Pending),
                |engine| {
                    let slot_list = &mut *slot_list.load(Ordering::Relaxed);
                    slot_list.drain(engine, &mut awaited).then_some(slot_list.error)
                },
            )
        };
        in_flight.land();
        error.map_or(Ok(()), Err)
    }
}

impl<R: Runtime> Drop for Unwinding<'_, R> {
    #[cold]
    fn drop(&mut self) {
        let in_flight = InFlight;
        // SAFETY: as in `drain`.
        unsafe { self.0.with(|engine| (*self.1.get()).cancel_all(engine)) };
        in_flight.land();
        // The closure's own failure is the one to report.
        let _ = self.drain();
    }
}

impl<'r, R: Runtime> Communicator<'r, R> {
    /// Runs `body`, in which requests on any communicator may borrow, and waits for all of them.
    ///
    /// A request's handle may be dropped or forgotten: it is waited for all the same, and if it fails so
    /// does the scope. If `body` fails or panics, the sends and receives are cancelled first. A scope
    /// allocates nothing, and takes as many requests as the engine does.
    ///
    /// ```
    /// use dunlin::{Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let world = mpi.world();
    /// let mine = world.rank().0;
    /// let mut all = vec![0; world.size() as usize];
    /// world.scope(|scope| {
    ///     for (rank, slot) in world.ranks().zip(&mut all) {
    ///         world.receive(slot, rank, Tag(0)).start_in(scope)?;
    ///         world.send(&mine, rank, Tag(0)).start_in(scope)?;
    ///     }
    ///     Ok(())
    /// })?;
    /// assert!(world.ranks().eq(all.into_iter().map(Rank)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// A buffer in flight cannot be read, even if its request is forgotten:
    ///
    /// ```compile_fail,E0502
    /// # use dunlin::{Rank, Tag};
    /// # let mpi = dunlin::init().unwrap();
    /// # let world = mpi.world();
    /// let mut values = vec![0];
    /// world.scope(|scope| {
    ///     std::mem::forget(world.receive(&mut values, Rank(0), Tag(0)).start_in(scope)?);
    ///     Ok(values[0])
    /// });
    /// ```
    ///
    /// Nor can it be written:
    ///
    /// ```compile_fail,E0502
    /// # use dunlin::{Rank, Tag};
    /// # let mpi = dunlin::init().unwrap();
    /// # let world = mpi.world();
    /// let values = &mut vec![0];
    /// world.scope(|scope| {
    ///     world.send(&*values, Rank(0), Tag(0)).start_in(scope)?;
    ///     values.clear();
    ///     Ok(())
    /// });
    /// ```
    ///
    /// Nor freed:
    ///
    /// ```compile_fail,E0597
    /// # use dunlin::{Rank, Tag};
    /// # let mpi = dunlin::init().unwrap();
    /// # let world = mpi.world();
    /// world.scope(|scope| {
    ///     let values = vec![0];
    ///     world.send(&values, Rank(0), Tag(0)).start_in(scope)?;
    ///     Ok(())
    /// });
    /// ```
    ///
    /// And a request cannot leave its scope:
    ///
    /// ```compile_fail
    /// # use dunlin::{Rank, Tag};
    /// # let mpi = dunlin::init().unwrap();
    /// # let world = mpi.world();
    /// let request = world.scope(|scope| Ok(world.send(&1, Rank(0), Tag(0)).start_in(scope)?));
    /// ```
    #[inline]
    pub fn scope<'env, T>(
        &self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env, R>) -> Result<T>,
    ) -> Result<T>
    where
        'r: 'env,
    {
        let slot_list = UnsafeCell::new(SlotList::EMPTY);
        let scope = Scope { runtime: self.runtime, slot_list, lifetimes: PhantomData };
        let unwinding = Unwinding(scope.runtime, &scope.slot_list);
        let value = body(&scope)?;
        let drained = unwinding.drain();
        mem::forget(unwinding);
        drained.map(|()| value)
    }
}
