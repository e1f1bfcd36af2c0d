//! Where buffers stay while their request is pending: in a *buffer slot* in the engine's heap.
//!
//! A buffer slot never moves, and needs no destructor of the program's to be run, so a forgotten request only
//! leaks it. One that has no owner is on a [`SlotList`]: its scope's from the start, or else the engine's
//! from when its request is dropped. Rosters and buffer slots are changed only while the engine is lent.

use core::marker::PhantomData;
use core::mem::{self, ManuallyDrop};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU8, Ordering};

use super::buffer::{Buffers, Lent};
use super::communicator::expect_same;
use super::operation::{Form, InFlight, Launch};
use super::operator::Kept;
use super::{Failed, Operation, Scope};
use crate::memory::Chain;
use crate::raw::Need;
use crate::transport::Transport;
use crate::{Engine, Error, RequestId, Result, Runtime, Status, engine};

/// Its handle exists, or was forgotten.
const HELD: u8 = 0;
/// Its handle was dropped, and its scope finishes the request.
const DROPPED: u8 = 1;
/// Its request is finished and its buffers are gone.
const SPENT: u8 = 2;
/// The engine removes its request when that ends.
const DETACHED: u8 = 3;

/// A slot list is swept after this many arrivals, or as many as its last sweep left if that is more.
const SWEEP_EVERY: u32 = 256;

struct Head {
    next: Option<NonNull<Head>>,
    drop_buffers: unsafe fn(NonNull<Head>),
    block: Chain,
    request: Option<RequestId>,
    /// Atomic so that dropping a handle in a scope need not borrow the engine.
    state: AtomicU8,
}

/// The operator comes last, so that a handle need not know its type.
#[repr(C)]
struct BufferSlot<B: Buffers, O = ()> {
    head: Head,
    anchor: B::Anchor,
    buffers: B,
    operator: O,
}

unsafe fn drop_buffers<B: Buffers>(head: NonNull<Head>) {
    // SAFETY: a head has this function only in a buffer slot of `B`, and the caller says that they are there.
    unsafe { ptr::drop_in_place(&raw mut (*head.cast::<BufferSlot<B>>().as_ptr()).buffers) }
}

/// # Safety
///
/// The buffer slot must be this engine's, and nothing may use it again.
#[cfg_attr(unix, inline(always))]
unsafe fn vacate<T>(engine: &mut Engine<'_, T>, head: NonNull<Head>) {
    // SAFETY: the caller's promise.
    engine.state.heap.restore_chain(&mut unsafe { (&raw const (*head.as_ptr()).block).read() });
}

/// Takes the outcome of a request that is not pending, and frees it even if it is persistent.
#[cfg_attr(unix, inline(always))]
fn conclude<T: Transport>(engine: &mut Engine<'_, T>, request: Option<RequestId>) -> Result<Status> {
    let Some(request) = request else { return Ok(Status::EMPTY) };
    match engine.finish_if_succeeded(request) {
        Some((status, false)) => Ok(status),
        Some((status, true)) => engine.free_request(request).map(|()| status),
        None => conclude_any(engine, request),
    }
}

#[cfg_attr(unix, inline(never))]
fn conclude_any<T: Transport>(engine: &mut Engine<'_, T>, request: RequestId) -> Result<Status> {
    let is_persistent = engine.is_persistent(request);
    let outcome = engine.finish(request)?;
    if is_persistent {
        engine.free_request(request)?;
    }
    outcome.result()
}

/// Berths of one engine, the newest first.
pub(super) struct SlotList {
    first: Option<NonNull<Head>>,
    arrivals: u32,
    survivors: u32,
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
    #[cfg_attr(unix, inline(always))]
    unsafe fn push(&mut self, head: NonNull<Head>) {
        // SAFETY: the caller's promise.
        unsafe { (*head.as_ptr()).next = self.first.replace(head) };
    }

    /// Takes a buffer slot's outcome, drops its buffers and vacates it.
    ///
    /// # Safety
    ///
    /// It must be this engine's, and on no slot list; its request must not be pending, nor its handle used.
    #[cfg_attr(unix, inline(always))]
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
    #[cfg_attr(unix, inline(never))]
    unsafe fn sweep<T: Transport>(&mut self, engine: &mut Engine<'_, T>) -> bool {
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

    /// Retires all buffer slots once none is pending, and returns whether it has. Until then a reduction's
    /// closure may run, and use any handle. The newest go first, since one may have borrowed from an older
    /// persistent request that was leaked.
    ///
    /// `awaited` spares most calls a look at every buffer slot. It is the middle one of those pending, so about
    /// half are over by the next look, in whichever order they end.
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
        if awaited.is_some_and(|id| !engine.is_over(id)) {
            return false;
        }
        // SAFETY: we have it mutably.
        let pending = unsafe { self.requests() }.filter(|&id| !engine.is_over(id)).count();
        // SAFETY: likewise.
        *awaited = unsafe { self.requests() }.filter(|&id| engine.is_pending(id)).nth(pending / 2);
        if pending > 0 {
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
pub(crate) struct Detached<'m>(SlotList, PhantomData<&'m mut [u8]>);

impl Detached<'_> {
    pub const fn new() -> Self {
        Self(SlotList::EMPTY, PhantomData)
    }

    /// Sweeps so seldom that each call costs a constant on average.
    #[inline]
    pub(super) fn sweep_when_due<T: Transport>(engine: &mut Engine<'_, T>) {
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
    fn sweep<T: Transport>(engine: &mut Engine<'_, T>) -> bool {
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

/// The sole handle on a request and its buffer slot.
pub(super) struct PendingRequest<'s, R: Runtime, B: Buffers> {
    pub runtime: &'s R,
    pub request: Option<RequestId>,
    is_scoped: bool,
    buffer_slot: NonNull<BufferSlot<B>>,
}

// SAFETY: it owns buffers that are `Send`, and reaches all else through the runtime.
unsafe impl<R: Runtime + Sync, B: Buffers> Send for PendingRequest<'_, R, B> {}

// SAFETY: a shared handle reaches nothing but the runtime.
unsafe impl<R: Runtime + Sync, B: Buffers> Sync for PendingRequest<'_, R, B> {}

/// Moves the buffers to a new buffer slot, and launches the operation from there.
///
/// # Safety
///
/// The buffers and the operator must stay valid until the buffer slot is vacated, or for ever.
#[cfg_attr(unix, inline(always))]
unsafe fn park<T: Transport, B: Buffers, L: Launch<B>>(
    engine: &mut Engine<'_, T>,
    buffers: B,
    kind: &mut L,
    form: Form,
) -> Result<(NonNull<Head>, Option<RequestId>), Failed<B>> {
    let Some(lease) = engine.state.heap.lease_uninit::<BufferSlot<B, L::Operator>>(1) else {
        return Err(Failed { error: engine.state.heap_full(), buffers });
    };
    let mut block = Chain::EMPTY;
    let buffer_slot = engine.state.heap.chain(&mut block, lease).cast::<BufferSlot<B, L::Operator>>();
    let at = buffer_slot.as_ptr();
    // SAFETY: the block is ours, and each field is written before it is read. It is vacated only once the
    // request has ended, or here if there is none.
    unsafe {
        (&raw mut (*at).buffers).write(buffers);
        (&raw mut (*at).operator).write(kind.operator());
        (&raw mut (*at).anchor).write((*at).buffers.anchor());
        match kind.launch(engine, Lent::new(&(*at).anchor), Kept::new(&(*at).operator), form) {
            Ok(request) => {
                let (drop_buffers, state) = (drop_buffers::<B>, AtomicU8::new(HELD));
                (&raw mut (*at).head).write(Head { next: None, drop_buffers, block, request, state });
                Ok((buffer_slot.cast(), request))
            }
            Err(error) => {
                let buffers = (&raw const (*at).buffers).read();
                engine.state.heap.restore_chain(&mut block);
                Err(Failed { error, buffers })
            }
        }
    }
}

impl<'s, R: Runtime, B: Buffers> PendingRequest<'s, R, B> {
    #[cfg_attr(unix, inline(always))]
    pub fn owned<L: Launch<B>>(operation: Operation<'s, R, B, L>, form: Form) -> Result<Self, Failed<B>>
    where
        B: 'static,
        L::Operator: 'static,
    {
        let Operation { runtime, buffers, kind } = operation;
        // SAFETY: nothing is borrowed.
        unsafe { Self::new(runtime, None, buffers, kind, form) }
    }

    #[cfg_attr(unix, inline(always))]
    pub fn scoped<L: Launch<B>>(
        operation: Operation<'_, R, B, L>,
        scope: &'s Scope<'s, '_, R>,
        form: Form,
    ) -> Result<Self, Failed<B>>
    where
        B: 's,
        L::Operator: 's,
    {
        let Operation { runtime, buffers, kind } = operation;
        expect_same(runtime, scope.runtime);
        // SAFETY: the slot list is this runtime's, and its scope drains it before 's ends.
        unsafe { Self::new(scope.runtime, Some(scope.slot_list.get()), buffers, kind, form) }
    }

    /// # Safety
    ///
    /// As for [`park`]. A slot list must be this runtime's, and valid for 's.
    #[cfg_attr(unix, inline(always))]
    unsafe fn new<L: Launch<B>>(
        runtime: &'s R,
        slot_list: Option<*mut SlotList>,
        mut buffers: B,
        mut kind: L,
        form: Form,
    ) -> Result<Self, Failed<B>> {
        let (in_flight, kind) = (InFlight, &mut kind);
        // SAFETY: the caller's promises. Nobody else has the slot list while we have the engine, and a sweep
        // finishes only the requests that their owners have left to it.
        let pending = unsafe {
            runtime.with(
                #[cfg_attr(unix, inline(always))]
                |engine| {
                    let mut slot_list = slot_list.map(|slot_list| &mut *slot_list);
                    // A small pool is swept sooner, so that blocking calls find room.
                    let every = SWEEP_EVERY.min(engine.state.requests.capacity() as u32 / 2);
                    if let Some(slot_list) = &mut slot_list
                        && slot_list.arrivals >= every.max(slot_list.survivors)
                    {
                        slot_list.sweep(engine);
                    }
                    loop {
                        let failed = match park(engine, buffers, kind, form) {
                            Ok((head, request)) => {
                                if let Some(slot_list) = slot_list {
                                    slot_list.push(head);
                                    slot_list.arrivals += 1;
                                }
                                return Ok((head, request));
                            }
                            Err(failed) => failed,
                        };
                        let has_room = matches!(failed.error, Error::PoolFull { .. })
                            && Detached::sweep(engine)
                                | slot_list.as_mut().is_some_and(|own| own.sweep(engine));
                        if !has_room {
                            return Err(failed);
                        }
                        buffers = failed.buffers;
                    }
                },
            )
        };
        in_flight.land();
        pending.map(|(head, request)| Self {
            runtime,
            request,
            is_scoped: slot_list.is_some(),
            buffer_slot: head.cast(),
        })
    }

    /// Waits for the request, frees it and takes the buffers back.
    #[inline]
    pub fn redeem(self) -> (B, Result<Status>) {
        // After a panic the handle counts as forgotten.
        let this = ManuallyDrop::new(self);
        let (request, exit) = (this.request, this.exit());
        // SAFETY: the request is ours, and is over before the buffers are taken, which is done once.
        unsafe {
            this.runtime.wait_in(
                "wait",
                move |need| request.into_iter().map(Need::Request).for_each(need),
                #[cfg_attr(unix, inline(always))]
                move |engine| {
                    request.is_none_or(|request| engine.is_over(request)).then(|| {
                        let result = conclude(engine, request);
                        (exit.take(engine), result)
                    })
                },
            )
        }
    }

    #[cfg_attr(unix, inline(always))]
    fn exit(&self) -> Exit<B> {
        Exit { buffer_slot: self.buffer_slot, is_scoped: self.is_scoped }
    }

    /// # Safety
    ///
    /// The request must not be pending, nor be started while the view is in use.
    pub unsafe fn view(&mut self) -> B::View<'_> {
        // SAFETY: the buffers are in their buffer slot, and neither the engine nor anyone else is using them.
        unsafe { B::view(&(*self.buffer_slot.as_ptr()).anchor) }
    }

    #[cfg_attr(unix, inline(never))]
    fn abandon(&mut self) {
        let (request, exit) = (self.request, self.exit());
        // SAFETY: the request is ours. The buffers are taken only if it is gone, and otherwise the buffer slot,
        // which borrows nothing and is on no slot list, is left to the engine.
        let buffers = unsafe {
            self.runtime.with(|engine| {
                if !request.is_some_and(|request| let_go(engine, request)) {
                    return Some(exit.take(engine));
                }
                let head = exit.buffer_slot.cast::<Head>();
                head.as_ref().state.store(DETACHED, Ordering::Release);
                engine.state.dropped.0.push(head);
                Detached::sweep_when_due(engine);
                None
            })
        };
        drop(buffers);
    }
}

/// Cancels a request if it receives, and has the engine remove it when it ends. Returns whether that is
/// still to come.
pub(super) fn let_go<T: Transport>(engine: &mut Engine<'_, T>, request: RequestId) -> bool {
    let found = engine.state.requests.get(request.0);
    if found.is_some_and(|found| !matches!(found.operation, engine::Operation::Send { .. })) {
        // A collective refuses, and goes on.
        let _ = engine.cancel(request);
    }
    let is_pending = engine.is_pending(request);
    engine.state.detach(request.0);
    is_pending
}

/// The way for buffers out of their buffer slot.
struct Exit<B: Buffers> {
    buffer_slot: NonNull<BufferSlot<B>>,
    is_scoped: bool,
}

// SAFETY: it leads to buffers that are `Send`.
unsafe impl<B: Buffers> Send for Exit<B> {}

impl<B: Buffers> Exit<B> {
    /// # Safety
    ///
    /// The buffer slot must be this engine's and its request gone, and its handle must not be used again.
    #[cfg_attr(unix, inline(always))]
    unsafe fn take<T>(&self, engine: &mut Engine<'_, T>) -> B {
        let head = self.buffer_slot.cast::<Head>();
        // SAFETY: the caller's promise. A scope's buffer slot is on its slot list, which vacates it.
        unsafe {
            let buffers = (&raw const (*self.buffer_slot.as_ptr()).buffers).read();
            if self.is_scoped {
                (*head.as_ptr()).state.store(SPENT, Ordering::Release);
            } else {
                vacate(engine, head);
            }
            buffers
        }
    }
}

impl<R: Runtime, B: Buffers> Drop for PendingRequest<'_, R, B> {
    #[cfg_attr(unix, inline(always))]
    fn drop(&mut self) {
        if self.is_scoped {
            // SAFETY: until its scope ends, which a handle does not outlive, a held buffer slot is not vacated.
            unsafe { (*self.buffer_slot.as_ptr()).head.state.store(DROPPED, Ordering::Release) };
        } else {
            self.abandon();
        }
    }
}
