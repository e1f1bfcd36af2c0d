//! Where buffers stay while their request is pending: in a *berth* in the engine's heap.
//!
//! A berth never moves, and needs no destructor of the program's to be run, so a forgotten request only
//! leaks it. One that has no owner is on a [`Roster`]: its scope's from the start, or else the engine's
//! from when its request is dropped. Rosters and berths are changed only while the engine is lent.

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

/// A roster is swept after this many arrivals, or as many as its last sweep left if that is more.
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
struct Berth<B: Buffers, O = ()> {
    head: Head,
    anchor: B::Anchor,
    buffers: B,
    operator: O,
}

unsafe fn drop_buffers<B: Buffers>(head: NonNull<Head>) {
    // SAFETY: a head has this function only in a berth of `B`, and the caller says that they are there.
    unsafe { ptr::drop_in_place(&raw mut (*head.cast::<Berth<B>>().as_ptr()).buffers) }
}

/// # Safety
///
/// The berth must be this engine's, and nothing may use it again.
#[cfg_attr(unix, inline(always))]
unsafe fn vacate<T>(engine: &mut Engine<'_, T>, head: NonNull<Head>) {
    // SAFETY: the caller's promise.
    engine.state.heap.restore_chain(&mut unsafe { (&raw const (*head.as_ptr()).block).read() });
}

/// Takes the outcome of a request that is not pending, and frees it even if it is persistent.
#[cfg_attr(unix, inline(always))]
fn conclude<T: Transport>(engine: &mut Engine<'_, T>, request: Option<RequestId>) -> Result<Status> {
    let Some(request) = request else { return Ok(Status::EMPTY) };
    engine.try_finish(request).map_or_else(|| conclude_any(engine, request), Ok)
}

#[inline(never)]
fn conclude_any<T: Transport>(engine: &mut Engine<'_, T>, request: RequestId) -> Result<Status> {
    let is_persistent = engine.is_persistent(request);
    let outcome = engine.finish(request)?;
    if is_persistent {
        engine.free_request(request)?;
    }
    outcome.result()
}

/// Berths of one engine, the newest first.
pub(super) struct Roster {
    first: Option<NonNull<Head>>,
    arrivals: u32,
    survivors: u32,
    /// A failure of a request that nobody waited for.
    pub error: Option<Error>,
}

// SAFETY: the berths move with their engine, and what they hold is `Send`.
unsafe impl Send for Roster {}

impl Roster {
    pub const EMPTY: Self = Self { first: None, arrivals: 0, survivors: 0, error: None };

    /// # Safety
    ///
    /// The berth must be on no roster, and be vacated only by this one.
    #[cfg_attr(unix, inline(always))]
    unsafe fn push(&mut self, head: NonNull<Head>) {
        // SAFETY: the caller's promise.
        unsafe { (*head.as_ptr()).next = self.first.replace(head) };
    }

    /// Takes a berth's outcome, drops its buffers and vacates it.
    ///
    /// # Safety
    ///
    /// It must be this engine's, and on no roster; its request must not be pending, nor its handle used.
    #[cfg_attr(unix, inline(always))]
    unsafe fn retire<T: Transport>(engine: &mut Engine<'_, T>, head: NonNull<Head>) -> Option<Error> {
        // SAFETY: the caller's promise, and the buffers are there unless the berth is spent.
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

    /// Retires the berths that nobody needs any more. Returns whether there were any.
    ///
    /// # Safety
    ///
    /// The engine must be that of the berths.
    #[inline(never)]
    unsafe fn sweep<T: Transport>(&mut self, engine: &mut Engine<'_, T>) -> bool {
        let (mut link, mut any) = (&raw mut self.first, false);
        (self.arrivals, self.survivors) = (0, 0);
        // SAFETY: a link is in this roster or in a berth on it. A berth is taken off before it is retired,
        // and is over only once its handle has let go.
        unsafe {
            while let Some(head) = *link {
                let Head { next, request, ref state, .. } = *head.as_ptr();
                let is_over = match (state.load(Ordering::Acquire), request) {
                    (HELD, _) => false,
                    (DROPPED, Some(request)) => !engine.is_pending(request),
                    // If the id has been given out again meanwhile, the berth only stays longer.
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
    /// The engine must be that of the berths.
    pub unsafe fn cancel_all<T: Transport>(&self, engine: &mut Engine<'_, T>) {
        let mut at = self.first;
        while let Some(head) = at {
            // SAFETY: it is on this roster.
            let Head { next, request, state, .. } = unsafe { head.as_ref() };
            if let Some(request) = request.filter(|_| state.load(Ordering::Acquire) != SPENT) {
                // A collective refuses, and is waited for.
                let _ = engine.cancel(request);
            }
            at = *next;
        }
    }

    /// The requests of the berths, newest first.
    ///
    /// # Safety
    ///
    /// The roster must not change meanwhile.
    unsafe fn requests(&self) -> impl Iterator<Item = RequestId> {
        // SAFETY: each is on this roster.
        let follow = |head: Option<NonNull<Head>>| head.map(|head| unsafe { head.as_ref() });
        let heads = core::iter::successors(follow(self.first), move |head| follow(head.next));
        heads.filter(|head| head.state.load(Ordering::Acquire) != SPENT).filter_map(|head| head.request)
    }

    /// Retires all berths once none is pending, and returns whether it has. Until then a reduction's
    /// closure may run, and use any handle. The newest go first, since one may have borrowed from an older
    /// persistent request that was leaked.
    ///
    /// `awaited` spares most calls a look at every berth. It is the middle one of those pending, so about
    /// half are over by the next look, in whichever order they end.
    ///
    /// # Safety
    ///
    /// The engine must be that of the berths, and only their own closures may use their handles again.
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
            // SAFETY: it is on this roster.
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

/// The berths of requests that were dropped while pending. They borrow nothing.
pub(crate) struct Orphans<'m>(Roster, PhantomData<&'m mut [u8]>);

impl Orphans<'_> {
    pub const fn new() -> Self {
        Self(Roster::EMPTY, PhantomData)
    }

    /// Sweeps so seldom that each call costs a constant on average.
    #[inline]
    pub(super) fn sweep_when_due<T: Transport>(engine: &mut Engine<'_, T>) {
        let orphans = &mut engine.state.orphans.0;
        if orphans.first.is_some() {
            orphans.arrivals += 1;
            if orphans.arrivals >= orphans.survivors {
                Self::sweep(engine);
            }
        }
    }

    /// Frees the buffers of those that have ended. Returns whether there were any.
    #[inline]
    fn sweep<T: Transport>(engine: &mut Engine<'_, T>) -> bool {
        if engine.state.orphans.0.first.is_none() {
            return false;
        }
        let mut roster = mem::replace(&mut engine.state.orphans.0, Roster::EMPTY);
        // SAFETY: they are this engine's.
        let any = unsafe { roster.sweep(engine) };
        engine.state.orphans.0 = roster;
        any
    }
}

impl Drop for Orphans<'_> {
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

/// The sole handle on a request and its berth.
pub(super) struct Parked<'s, R: Runtime, B: Buffers> {
    pub runtime: &'s R,
    pub request: Option<RequestId>,
    is_scoped: bool,
    berth: NonNull<Berth<B>>,
}

// SAFETY: it owns buffers that are `Send`, and reaches all else through the runtime.
unsafe impl<R: Runtime + Sync, B: Buffers> Send for Parked<'_, R, B> {}

// SAFETY: a shared handle reaches nothing but the runtime.
unsafe impl<R: Runtime + Sync, B: Buffers> Sync for Parked<'_, R, B> {}

/// Moves the buffers to a new berth, and launches the operation from there.
///
/// # Safety
///
/// The buffers and the operator must stay valid until the berth is vacated, or for ever.
#[cfg_attr(unix, inline(always))]
unsafe fn park<T: Transport, B: Buffers, L: Launch<B>>(
    engine: &mut Engine<'_, T>,
    buffers: B,
    kind: &mut L,
    form: Form,
) -> Result<(NonNull<Head>, Option<RequestId>), Failed<B>> {
    let Some(lease) = engine.state.heap.lease_uninit::<Berth<B, L::Operator>>(1) else {
        return Err(Failed { error: engine.state.heap_full(), buffers });
    };
    let mut block = Chain::EMPTY;
    let berth = engine.state.heap.chain(&mut block, lease).cast::<Berth<B, L::Operator>>();
    let at = berth.as_ptr();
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
                Ok((berth.cast(), request))
            }
            Err(error) => {
                let buffers = (&raw const (*at).buffers).read();
                engine.state.heap.restore_chain(&mut block);
                Err(Failed { error, buffers })
            }
        }
    }
}

impl<'s, R: Runtime, B: Buffers> Parked<'s, R, B> {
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
        // SAFETY: the roster is this runtime's, and its scope drains it before 's ends.
        unsafe { Self::new(scope.runtime, Some(scope.roster.get()), buffers, kind, form) }
    }

    /// # Safety
    ///
    /// As for [`park`]. A roster must be this runtime's, and valid for 's.
    #[cfg_attr(unix, inline(always))]
    unsafe fn new<L: Launch<B>>(
        runtime: &'s R,
        roster: Option<*mut Roster>,
        mut buffers: B,
        mut kind: L,
        form: Form,
    ) -> Result<Self, Failed<B>> {
        let (in_flight, kind) = (InFlight, &mut kind);
        // SAFETY: the caller's promises. Nobody else has the roster while we have the engine, and a sweep
        // finishes only the requests that their owners have left to it.
        let parked = unsafe {
            runtime.with(
                #[cfg_attr(unix, inline(always))]
                |engine| {
                    let mut roster = roster.map(|roster| &mut *roster);
                    // A small pool is swept sooner, so that blocking calls find room.
                    let every = SWEEP_EVERY.min(engine.state.requests.capacity() as u32 / 2);
                    if let Some(roster) = &mut roster
                        && roster.arrivals >= every.max(roster.survivors)
                    {
                        roster.sweep(engine);
                    }
                    loop {
                        let failed = match park(engine, buffers, kind, form) {
                            Ok((head, request)) => {
                                if let Some(roster) = roster {
                                    roster.push(head);
                                    roster.arrivals += 1;
                                }
                                return Ok((head, request));
                            }
                            Err(failed) => failed,
                        };
                        let has_room = matches!(failed.error, Error::PoolFull { .. })
                            && Orphans::sweep(engine) | roster.as_mut().is_some_and(|own| own.sweep(engine));
                        if !has_room {
                            return Err(failed);
                        }
                        buffers = failed.buffers;
                    }
                },
            )
        };
        in_flight.land();
        parked.map(|(head, request)| Self {
            runtime,
            request,
            is_scoped: roster.is_some(),
            berth: head.cast(),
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
        Exit { berth: self.berth, is_scoped: self.is_scoped }
    }

    /// # Safety
    ///
    /// The request must not be pending, nor be started while the view is in use.
    pub unsafe fn view(&mut self) -> B::View<'_> {
        // SAFETY: the buffers are in their berth, and neither the engine nor anyone else is using them.
        unsafe { B::view(&(*self.berth.as_ptr()).anchor) }
    }

    #[inline(never)]
    fn abandon(&mut self) {
        let (request, exit) = (self.request, self.exit());
        // SAFETY: the request is ours. The buffers are taken only if it is gone, and otherwise the berth,
        // which borrows nothing and is on no roster, is left to the engine.
        let buffers = unsafe {
            self.runtime.with(|engine| {
                if !request.is_some_and(|request| let_go(engine, request)) {
                    return Some(exit.take(engine));
                }
                let head = exit.berth.cast::<Head>();
                head.as_ref().state.store(DETACHED, Ordering::Release);
                engine.state.orphans.0.push(head);
                Orphans::sweep_when_due(engine);
                None
            })
        };
        drop(buffers);
    }
}

/// Cancels a request if it receives, and has the engine remove it when it ends. Returns whether that is
/// still to come.
pub(super) fn let_go<T: Transport>(engine: &mut Engine<'_, T>, request: RequestId) -> bool {
    if !matches!(engine.state.requests[request.0].operation, engine::Operation::Send { .. }) {
        // A collective refuses, and goes on.
        let _ = engine.cancel(request);
    }
    let is_pending = engine.is_pending(request);
    engine.state.detach(request.0);
    is_pending
}

/// The way for buffers out of their berth.
struct Exit<B: Buffers> {
    berth: NonNull<Berth<B>>,
    is_scoped: bool,
}

// SAFETY: it leads to buffers that are `Send`.
unsafe impl<B: Buffers> Send for Exit<B> {}

impl<B: Buffers> Exit<B> {
    /// # Safety
    ///
    /// The berth must be this engine's and its request gone, and its handle must not be used again.
    #[cfg_attr(unix, inline(always))]
    unsafe fn take<T>(&self, engine: &mut Engine<'_, T>) -> B {
        let head = self.berth.cast::<Head>();
        // SAFETY: the caller's promise. A scope's berth is on its roster, which vacates it.
        unsafe {
            let buffers = (&raw const (*self.berth.as_ptr()).buffers).read();
            if self.is_scoped {
                (*head.as_ptr()).state.store(SPENT, Ordering::Release);
            } else {
                vacate(engine, head);
            }
            buffers
        }
    }
}

impl<R: Runtime, B: Buffers> Drop for Parked<'_, R, B> {
    #[cfg_attr(unix, inline(always))]
    fn drop(&mut self) {
        if self.is_scoped {
            // SAFETY: until its scope ends, which a handle does not outlive, a held berth is not vacated.
            unsafe { (*self.berth.as_ptr()).head.state.store(DROPPED, Ordering::Release) };
        } else {
            self.abandon();
        }
    }
}
