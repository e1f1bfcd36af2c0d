//! Keeps a schedule in the engine's heap, and lets it reach the engine while it is polled.
//!
//! Everything here that points into the heap is made for one task, is kept only in that task's schedule,
//! and so is never used after [`Holdings::release`] or the end of the run.

use core::future::poll_fn;
use core::mem::MaybeUninit;
use core::pin::Pin;
use core::ptr::{self, NonNull};
use core::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use crate::Result;
use crate::datatype::{Buffer, BufferMut, Layout};
use crate::engine::{HeadStart, Run};
use crate::memory::{Chain, Heap};

/// Marks a waker whose data is a [`Run`]. Steps wake their task themselves, so it does nothing.
static RUN_WAKER: RawWakerVTable =
    RawWakerVTable::new(|_| RawWaker::new(ptr::null(), Waker::noop().vtable()), |_| (), |_| (), |_| ());

/// Waits until `ready` gives a value. It must arrange for the task to be woken otherwise.
#[cfg_attr(unix, inline(always))]
pub fn until<R>(mut ready: impl FnMut(&mut Run) -> Option<R>) -> impl Future<Output = R> {
    poll_fn(
        #[cfg_attr(unix, inline(always))]
        move |context| {
            assert!(ptr::eq(context.waker().vtable(), &RUN_WAKER));
            // SAFETY: only `Schedule::poll` makes a waker with this table, from a `&mut Run` that it leaves
            // alone until the poll returns, and a clone has another table. `ready` cannot keep the borrow,
            // and has no context with which to make a second one.
            let run = unsafe { &mut *context.waker().data().cast::<Run>().cast_mut() };
            // A schedule that has failed stops where it is.
            if run.task().error.is_some() {
                Poll::Pending
            } else {
                ready(run).map_or(Poll::Pending, Poll::Ready)
            }
        },
    )
}

/// Does something with the engine at once. An error ends the collective.
#[cfg_attr(unix, inline(always))]
pub fn attempt<R>(mut action: impl FnMut(&mut Run) -> Result<R>) -> impl Future<Output = R> {
    until(move |run| action(run).map_err(|error| run.fail(error)).ok())
}

/// Does something with the engine at once.
#[cfg_attr(unix, inline(always))]
pub fn with<R>(mut action: impl FnMut(&mut Run) -> R) -> impl Future<Output = R> {
    until(move |run| Some(action(run)))
}

/// Memory until the end of the run, aligned to 16 and not initialised.
#[inline]
pub(super) fn raw_scratch(run: &mut Run, bytes: u64) -> Result<*mut u8> {
    let lease = usize::try_from(bytes).ok().and_then(|bytes| run.state.heap.lease_uninit::<u8>(bytes));
    let lease = lease.ok_or_else(|| run.state.heap_full())?;
    let mut chain = core::mem::replace(&mut run.task().scratch, Chain::EMPTY);
    let start = run.state.heap.chain(&mut chain, lease).cast::<u8>().as_ptr();
    run.task().scratch = chain;
    // A program that breaks the order of collectives can give this one another's head start. The steps that it
    // then skips are ones that would have written here.
    let HeadStart { receives, combinations, .. } = run.task().head_start;
    if !crate::SMALL_CODE && receives | combinations != 0 {
        // SAFETY: the block is ours, and has that many bytes.
        unsafe { start.write_bytes(0, bytes as usize) };
    }
    Ok(start)
}

/// Zeroed bytes until the end of the run.
pub fn scratch(bytes: u64) -> impl Future<Output = BufferMut> {
    // SAFETY: the block is this run's alone, and outlives its schedule and its steps.
    attempt(move |run| raw_scratch(run, bytes).map(|start| unsafe { zeroed(start, bytes as usize) }))
}

/// # Safety
///
/// As for [`BufferMut::bytes`].
unsafe fn zeroed(start: *mut u8, len: usize) -> BufferMut {
    // SAFETY: the caller's promise.
    unsafe {
        start.write_bytes(0, len);
        BufferMut::bytes(start, len)
    }
}

trait Resumable {
    /// # Safety
    ///
    /// `self` must never move, and the first call must be `afresh`.
    unsafe fn resume(&mut self, afresh: bool, context: &mut Context) -> Poll<()>;
}

struct Program<M, F> {
    make: M,
    cursor: MaybeUninit<F>,
}

impl<M: Fn() -> F, F: Future<Output = ()>> Resumable for Program<M, F> {
    unsafe fn resume(&mut self, afresh: bool, context: &mut Context) -> Poll<()> {
        if afresh {
            // Schedules hold only plain data, so nothing is lost by not dropping the last run's cursor.
            self.cursor.write((self.make)());
        }
        // SAFETY: written now or by the first call, and it stays where it is, as the caller promises.
        unsafe { Pin::new_unchecked(self.cursor.assume_init_mut()) }.poll(context)
    }
}

/// A task's schedule, while the task is being run.
pub struct Schedule(Option<NonNull<dyn Resumable>>);

impl Schedule {
    /// The first poll of a schedule must be `afresh`.
    #[cfg_attr(unix, inline(always))]
    pub fn poll(self, afresh: bool, run: &mut Run) -> Poll<()> {
        let Some(mut program) = self.0 else { return Poll::Ready(()) };
        // SAFETY: the table's functions do nothing with the data, so any pointer will do for a waker.
        let waker =
            core::mem::ManuallyDrop::new(unsafe { Waker::new(ptr::from_mut(run).cast(), &RUN_WAKER) });
        // SAFETY: the program stays in its block until its task is removed, which cannot happen while the
        // task is running; nor can it be run twice at once. A task starts in the stage that asks `afresh`.
        unsafe { program.as_mut().resume(afresh, &mut Context::from_waker(&waker)) }
    }
}

/// A table that lives as long as its task.
pub struct Kept<I>(NonNull<[I]>);

// SAFETY: it is only read, like a `&[I]` whose items are copied out.
unsafe impl<I: Copy + Send> Send for Kept<I> {}

impl<I> Clone for Kept<I> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I> Copy for Kept<I> {}

impl<I: Copy> Kept<I> {
    pub fn get(self, index: u32) -> I {
        // SAFETY: the block is initialised and never written again, and outlives the schedule.
        let items = unsafe { self.0.as_ref() };
        items[index as usize]
    }
}

enum Held {
    Buffer(Buffer),
    Layout(NonNull<Layout<'static>>),
}

struct HeldNode {
    held: Held,
    next: Option<NonNull<HeldNode>>,
}

/// What a task owns from its making to its removal.
pub struct Holdings {
    program: Option<NonNull<dyn Resumable>>,
    blocks: Chain,
    held: Option<NonNull<HeldNode>>,
}

// SAFETY: all that it points to is in the engine's heap and moves with the engine. A schedule is made
// from `Send` values, and holds nothing else but plain data and pointers into that heap.
unsafe impl Send for Holdings {}

impl Holdings {
    pub const EMPTY: Self = Self { program: None, blocks: Chain::EMPTY, held: None };

    #[cfg_attr(unix, inline(always))]
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    #[cfg_attr(unix, inline(always))]
    pub fn schedule(&self) -> Schedule {
        Schedule(self.program)
    }

    #[cfg_attr(unix, inline(always))]
    pub(super) fn set_schedule<M, F>(&mut self, heap: &mut Heap, make: M) -> Option<()>
    where
        M: Fn() -> F + Copy + Send + 'static,
        F: Future<Output = ()> + 'static,
    {
        let lease = heap.lease(1, |_| Program { make, cursor: MaybeUninit::<F>::uninit() })?;
        self.program = Some(heap.chain(&mut self.blocks, lease).cast::<Program<M, F>>());
        Some(())
    }

    pub(super) fn keep<I>(
        &mut self,
        heap: &mut Heap,
        len: usize,
        item: impl FnMut(usize) -> I,
    ) -> Option<Kept<I>> {
        let lease = heap.lease(len, item)?;
        Some(Kept(heap.chain(&mut self.blocks, lease)))
    }

    pub(super) fn keep_zeroed(&mut self, heap: &mut Heap, bytes: u64) -> Option<BufferMut> {
        let lease = heap.lease_uninit::<u8>(bytes.try_into().ok()?)?;
        let block = heap.chain(&mut self.blocks, lease);
        // SAFETY: the block is this task's alone, and outlives its schedule and its steps.
        Some(unsafe { zeroed(block.cast().as_ptr(), block.len()) })
    }

    #[cfg_attr(unix, inline(always))]
    pub(super) fn hold(&mut self, heap: &mut Heap, buffer: Buffer) -> Option<()> {
        if buffer.region().is_some() {
            return Some(());
        }
        self.note(heap, Held::Buffer(buffer)).map(|()| buffer.hold())
    }

    /// # Safety
    ///
    /// The layout must stay alive while it is held.
    pub(super) unsafe fn hold_layout(&mut self, heap: &mut Heap, layout: &Layout) -> Option<()> {
        self.note(heap, Held::Layout(NonNull::from(layout).cast())).map(|()| layout.hold())
    }

    #[inline(never)]
    fn note(&mut self, heap: &mut Heap, held: Held) -> Option<()> {
        let mut node = Some(HeldNode { held, next: self.held });
        self.held = Some(self.keep(heap, 1, |_| node.take().expect("one item is made"))?.0.cast());
        Some(())
    }

    #[inline]
    pub fn release(&mut self, heap: &mut Heap) {
        while let Some(node) = self.held {
            // SAFETY: `note` wrote the node, and its block is returned only below.
            let node = unsafe { node.as_ref() };
            match node.held {
                Held::Buffer(buffer) => buffer.release(),
                // SAFETY: it has been held until now.
                Held::Layout(layout) => unsafe { layout.as_ref() }.release(),
            }
            self.held = node.next;
        }
        self.program = None;
        heap.restore_chain(&mut self.blocks);
    }
}
