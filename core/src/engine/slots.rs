//! Keeps the buffers of the typed interface while their requests are pending, each in a *buffer slot* in the heap.
//!
//! A buffer slot never moves, and needs no destructor of the program's to be run, so a forgotten request only
//! leaks it. One that has no owner is on a [`SlotList`]: its scope's from the start, or else the engine's
//! from when its request is dropped. Lists and slots are changed only while the engine is lent.

use core::marker::PhantomData;
use core::mem;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU8, Ordering};

use super::{Engine, RequestId};
use crate::memory::Chain;
use crate::transport::Transport;
use crate::{Error, Result, Status};

/// Its handle exists, or was forgotten.
pub const HELD: u8 = 0;
/// Its handle was dropped, and its scope finishes the request.
pub const DROPPED: u8 = 1;
/// Its request is finished and its buffers are gone.
pub const SPENT: u8 = 2;
/// The engine removes its request when that ends.
pub const DETACHED: u8 = 3;

/// What a buffer slot begins with.
pub struct Head {
    pub next: Option<NonNull<Head>>,
    pub drop_buffers: unsafe fn(NonNull<Head>),
    pub block: Chain,
    pub request: Option<RequestId>,
    /// Atomic so that dropping a handle in a scope need not borrow the engine.
    pub state: AtomicU8,
}

/// # Safety
///
/// The buffer slot must be this engine's, and nothing may use it again.
#[inline]
pub unsafe fn vacate<T>(engine: &mut Engine<'_, T>, head: NonNull<Head>) {
    // SAFETY: the caller's promise.
    engine.state.heap.restore_chain(&mut unsafe { (&raw const (*head.as_ptr()).block).read() });
}

/// Takes the outcome of a request that is not pending, and frees it even if it is persistent.
#[cfg_attr(feature = "fast", inline(always))]
pub fn conclude<T: Transport>(engine: &mut Engine<'_, T>, request: Option<RequestId>) -> Result<Status> {
    let Some(request) = request else { return Ok(Status::EMPTY) };
    match engine.finish_if_succeeded(request) {
        Some((status, false)) => Ok(status),
        Some((status, true)) => engine.free_request(request).map(|()| status),
        None => conclude_any(engine, request),
    }
}

#[cfg_attr(feature = "fast", inline(never))]
fn conclude_any<T: Transport>(engine: &mut Engine<'_, T>, request: RequestId) -> Result<Status> {
    let is_persistent = engine.is_persistent(request);
    let outcome = engine.finish(request)?;
    if is_persistent {
        engine.free_request(request)?;
    }
    outcome.result()
}

/// Buffer slots of one engine, the newest first.
pub struct SlotList {
    first: Option<NonNull<Head>>,
    pub arrivals: u32,
    pub survivors: u32,
    /// A failure of a request that nobody waited for.
    pub error: Option<Error>,
}

// SAFETY: the buffer slots move with their engine, and what they hold is `Send`.
unsafe impl Send for SlotList {}

impl SlotList {
    pub const EMPTY: Self = Self { first: None, arrivals: 0, survivors: 0, error: None };

    /// # Safety
    ///
    /// The buffer slot must be on no slot list, and be vacated only by this one.
    #[inline]
    pub unsafe fn push(&mut self, head: NonNull<Head>) {
        // SAFETY: the caller's promise.
        unsafe { (*head.as_ptr()).next = self.first.replace(head) };
    }

    /// Takes a buffer slot's outcome, drops its buffers and vacates it.
    ///
    /// # Safety
    ///
    /// It must be this engine's, and on no slot list; its request must not be pending, nor its handle used.
    #[cfg_attr(feature = "fast", inline(always))]
    unsafe fn retire<T: Transport>(engine: &mut Engine<'_, T>, head: NonNull<Head>) -> Option<Error> {
        // SAFETY: the caller's promise, and the buffers are there unless the buffer slot is spent.
        unsafe {
            let Head { drop_buffers, request, ref state, .. } = *head.as_ptr();
            let state = state.load(Ordering::Acquire);
            let error = if state < SPENT { conclude(engine, request).err() } else { None };
            if state != SPENT {
                drop_buffers(head);
            }
            vacate(engine, head);
            error
        }
    }

    /// Retires the buffer slots that nobody needs any more. Returns whether there were any.
    ///
    /// # Safety
    ///
    /// The engine must be that of the buffer slots.
    #[cfg_attr(feature = "fast", inline(never))]
    pub unsafe fn sweep<T: Transport>(&mut self, engine: &mut Engine<'_, T>) -> bool {
        let (mut link, mut any) = (&raw mut self.first, false);
        (self.arrivals, self.survivors) = (0, 0);
        // SAFETY: a link is in this slot list or in a buffer slot on it. A buffer slot is taken off before it
        // is retired, and is over only once its handle has let go.
        unsafe {
            while let Some(head) = *link {
                let Head { next, request, ref state, .. } = *head.as_ptr();
                let is_over = match (state.load(Ordering::Acquire), request) {
                    (HELD, _) => false,
                    (DROPPED, Some(request)) => !engine.is_pending(request),
                    // If the id has been given out again meanwhile, the buffer slot only stays longer.
                    (DETACHED, Some(request)) => engine.state.requests.get(request.0).is_none(),
                    _ => true,
                };
                if is_over {
                    (*link, any) = (next, true);
                    self.error = self.error.or(Self::retire(engine, head));
                } else {
                    (link, self.survivors) = (&raw mut (*head.as_ptr()).next, self.survivors + 1);
                }
            }
        }
        any
    }

    /// # Safety
    ///
    /// The engine must be that of the buffer slots.
    pub unsafe fn cancel_all<T: Transport>(&self, engine: &mut Engine<'_, T>) {
        let mut at = self.first;
        while let Some(head) = at {
            // SAFETY: it is on this slot list.
            let Head { next, request, state, .. } = unsafe { head.as_ref() };
            if let Some(request) = request.filter(|_| state.load(Ordering::Acquire) != SPENT) {
                // A collective refuses, and is waited for.
                let _ = engine.cancel(request);
            }
            at = *next;
        }
    }

    /// The requests of the buffer slots, newest first.
    ///
    /// # Safety
    ///
    /// The slot list must not change meanwhile.
    unsafe fn requests(&self) -> impl Iterator<Item = RequestId> {
        // SAFETY: each is on this slot list.
        let follow = |head: Option<NonNull<Head>>| head.map(|head| unsafe { head.as_ref() });
        let heads = core::iter::successors(follow(self.first), move |head| follow(head.next));
        heads.filter(|head| head.state.load(Ordering::Acquire) != SPENT).filter_map(|head| head.request)
    }

    /// Whether none of its requests is pending.
    ///
    /// `awaited` spares most calls a look at every buffer slot. It is the middle one of those pending, so about
    /// half are over by the next look, in whichever order they end.
    #[inline]
    pub fn are_over<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        awaited: &mut Option<RequestId>,
    ) -> bool {
        if awaited.is_some_and(|id| !engine.is_over(id)) {
            return false;
        }
        // SAFETY: we have it mutably.
        let pending = unsafe { self.requests() }.filter(|&id| !engine.is_over(id)).count();
        if pending > 0 {
            // SAFETY: likewise.
            *awaited = unsafe { self.requests() }.filter(|&id| engine.is_pending(id)).nth(pending / 2);
        }
        pending == 0
    }

    /// Retires all buffer slots once they [are over](Self::are_over), and returns whether it has. Until then a
    /// reduction's closure may run, and use any handle. The newest go first, since one may have borrowed from an
    /// older persistent request that was leaked.
    ///
    /// # Safety
    ///
    /// The engine must be that of the buffer slots, and only their own closures may use their handles again.
    #[inline]
    pub unsafe fn drain<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        awaited: &mut Option<RequestId>,
    ) -> bool {
        if !self.are_over(engine, awaited) {
            return false;
        }
        while let Some(head) = self.first {
            // SAFETY: it is on this slot list.
            let Head { next, .. } = unsafe { head.as_ref() };
            self.first = *next;
            // SAFETY: the caller's promise, and it has just been found over and taken off.
            if let Some(error) = unsafe { Self::retire(engine, head) } {
                self.error = Some(error);
            }
        }
        true
    }
}

/// The buffer slots of requests that were dropped while pending. They borrow nothing.
pub struct Detached<'m>(pub SlotList, PhantomData<&'m mut [u8]>);

impl Detached<'_> {
    pub const fn new() -> Self {
        Self(SlotList::EMPTY, PhantomData)
    }

    /// Sweeps so seldom that each call costs a constant on average.
    #[inline]
    pub fn sweep_when_due<T: Transport>(engine: &mut Engine<'_, T>) {
        let dropped = &mut engine.state.dropped.0;
        if dropped.first.is_some() {
            dropped.arrivals += 1;
            if dropped.arrivals >= dropped.survivors {
                Self::sweep(engine);
            }
        }
    }

    /// Frees the buffers of those that have ended. Returns whether there were any.
    #[inline]
    pub fn sweep<T: Transport>(engine: &mut Engine<'_, T>) -> bool {
        if engine.state.dropped.0.first.is_none() {
            return false;
        }
        let mut slot_list = mem::replace(&mut engine.state.dropped.0, SlotList::EMPTY);
        // SAFETY: they are this engine's.
        let any = unsafe { slot_list.sweep(engine) };
        engine.state.dropped.0 = slot_list;
        any
    }
}

impl Drop for Detached<'_> {
    fn drop(&mut self) {
        while let Some(head) = self.0.first {
            // SAFETY: the heap's memory outlives 'm, an orphan has its buffers, and the transport, which
            // is dropped before the engine's state, has let go of them.
            unsafe {
                let Head { next, drop_buffers, .. } = *head.as_ptr();
                self.0.first = next;
                drop_buffers(head);
            }
        }
    }
}
