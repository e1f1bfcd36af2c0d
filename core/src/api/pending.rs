//! Starts an operation from a [buffer slot](crate::engine::slots), and is its handle until it ends.

use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU8, Ordering};

use super::buffer::{Buffers, Lent};
use super::communicator::expect_same;
use super::operation::{Form, InFlight, Launch};
use super::operator::Kept;
use super::{Failed, Operation, Scope};
use crate::engine::slots::{DETACHED, DROPPED, Detached, HELD, Head, SPENT, SlotList, conclude, vacate};
use crate::memory::Chain;
use crate::raw::Need;
use crate::transport::Transport;
use crate::{Engine, Error, RequestId, Result, Runtime, Status, engine};

/// A slot list is swept after this many arrivals, or as many as its last sweep left if that is more.
const SWEEP_EVERY: u32 = 256;

/// The operator comes last, so that a handle need not know its type.
#[repr(C)]
struct BufferSlot<B: Buffers, O = ()> {
    head: Head,
    anchor: B::Anchor,
    buffers: B,
    operator: O,
}

impl<B: Buffers> BufferSlot<B> {
    /// Its buffers, settled, to be taken or dropped.
    ///
    /// # Safety
    ///
    /// The buffers and their anchor must be there, and the engine must have let go of them.
    #[inline]
    unsafe fn buffers(this: NonNull<Self>) -> *mut B {
        // SAFETY: the caller's promise.
        unsafe {
            B::settle(&(*this.as_ptr()).anchor);
            &raw mut (*this.as_ptr()).buffers
        }
    }
}

unsafe fn drop_buffers<B: Buffers>(head: NonNull<Head>) {
    // SAFETY: a head has this function only in a buffer slot of `B`, and the caller says that they are there.
    unsafe { ptr::drop_in_place(BufferSlot::<B>::buffers(head.cast())) }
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
#[cfg_attr(feature = "fast", inline(always))]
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
                let buffers = BufferSlot::<B>::buffers(buffer_slot.cast()).read();
                engine.state.heap.restore_chain(&mut block);
                Err(Failed { error, buffers })
            }
        }
    }
}

impl<'s, R: Runtime, B: Buffers> PendingRequest<'s, R, B> {
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn owned<L: Launch<B>>(operation: Operation<'s, R, B, L>, form: Form) -> Result<Self, Failed<B>>
    where
        B: 'static,
        L::Operator: 'static,
    {
        let Operation { runtime, buffers, kind } = operation;
        // SAFETY: nothing is borrowed.
        unsafe { Self::new(runtime, None, buffers, kind, form) }
    }

    #[cfg_attr(feature = "fast", inline(always))]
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
    #[cfg_attr(feature = "fast", inline(always))]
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
                #[cfg_attr(feature = "fast", inline(always))]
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
                #[cfg_attr(feature = "fast", inline(always))]
                move |engine| {
                    request.is_none_or(|request| engine.is_over(request)).then(|| {
                        let result = conclude(engine, request);
                        (exit.take(engine), result)
                    })
                },
            )
        }
    }

    #[inline]
    fn exit(&self) -> Exit<B> {
        Exit { buffer_slot: self.buffer_slot, is_scoped: self.is_scoped }
    }

    /// # Safety
    ///
    /// The request must not be pending, nor be started while the view is in use.
    pub unsafe fn view(&mut self) -> B::View<'_> {
        // SAFETY: the buffers are in their buffer slot, and neither the engine nor anyone else is using them.
        unsafe {
            let anchor = &(*self.buffer_slot.as_ptr()).anchor;
            B::settle(anchor);
            B::view(anchor)
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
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
    #[cfg_attr(feature = "fast", inline(always))]
    unsafe fn take<T>(&self, engine: &mut Engine<'_, T>) -> B {
        let head = self.buffer_slot.cast::<Head>();
        // SAFETY: the caller's promise. A scope's buffer slot is on its slot list, which vacates it.
        unsafe {
            let buffers = BufferSlot::buffers(self.buffer_slot).read();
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
    #[cfg_attr(feature = "fast", inline(always))]
    fn drop(&mut self) {
        if self.is_scoped {
            // SAFETY: until its scope ends, which a handle does not outlive, a held buffer slot is not vacated.
            unsafe { (*self.buffer_slot.as_ptr()).head.state.store(DROPPED, Ordering::Release) };
        } else {
            self.abandon();
        }
    }
}
