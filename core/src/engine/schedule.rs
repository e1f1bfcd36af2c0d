//! Keeps a task and its schedule in the engine's heap, and lets the schedule reach the engine while it is polled.
//!
//! Everything here that points into the heap is made for one task, is kept only in that task's schedule,
//! and so is never used after [`Home::release`] or the end of the run. The scratch of a [vacancy](Home::vacancy) is
//! lent before there is a task: to one call, which ends its use or at once makes the task that gets that block.

use core::future::poll_fn;
use core::mem::{self, MaybeUninit};
use core::ops::{Deref, DerefMut};
use core::pin::Pin;
use core::ptr::{self, NonNull};
use core::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};

use super::{Plan, Run, Task};
use crate::datatype::{Buffer, BufferMut, Layout};
use crate::memory::{Chain, Heap};
use crate::{Result, SMALL_CODE};

/// Marks a waker whose data is a [`Run`]. Steps wake their task themselves, so it does nothing.
static RUN_WAKER: RawWakerVTable =
    RawWakerVTable::new(|_| RawWaker::new(ptr::null(), Waker::noop().vtable()), |_| (), |_| (), |_| ());

/// `None` for a schedule that has failed, which stops where it is.
#[inline]
fn run_of<'c>(context: &'c mut Context) -> Option<&'c mut Run<'c, 'c>> {
    assert!(ptr::eq(context.waker().vtable(), &RUN_WAKER));
    // SAFETY: only `Cursor::poll` makes a waker with this table, from a `&mut Run` that it leaves alone until the
    // poll returns, and a clone has another table. The borrow of the context rules out a second one, and the only
    // caller hands it to a closure that works for any lifetimes, and so cannot keep or shorten anything.
    let run = unsafe { &mut *context.waker().data().cast::<Run>().cast_mut() };
    run.task().error.is_none().then_some(run)
}

/// Waits until `ready` gives a value. It must arrange for the task to be woken otherwise.
#[cfg_attr(feature = "fast", inline(always))]
pub fn until<R>(mut ready: impl FnMut(&mut Run) -> Option<R>) -> impl Future<Output = R> {
    poll_fn(
        #[cfg_attr(feature = "fast", inline(always))]
        move |context| run_of(context).and_then(&mut ready).map_or(Poll::Pending, Poll::Ready),
    )
}

/// Does something with the engine at once. An error ends the collective.
#[cfg_attr(feature = "fast", inline(always))]
pub fn attempt<R>(mut action: impl FnMut(&mut Run) -> Result<R>) -> impl Future<Output = R> {
    until(move |run| action(run).map_err(|error| run.fail(error)).ok())
}

/// Does something with the engine at once.
#[cfg_attr(feature = "fast", inline(always))]
pub fn with<R>(mut action: impl FnMut(&mut Run) -> R) -> impl Future<Output = R> {
    until(move |run| Some(action(run)))
}

/// Memory until the end of the run, aligned to 16 and not initialised.
pub fn raw_scratch(run: &mut Run, bytes: u64) -> Result<*mut u8> {
    let lease = usize::try_from(bytes).ok().and_then(|bytes| run.state.heap.lease_uninit::<u8>(bytes));
    let lease = lease.ok_or_else(|| run.state.heap_full())?;
    let mut chain = mem::replace(&mut run.task().scratch, Chain::EMPTY);
    let start = run.state.heap.chain(&mut chain, lease).cast::<u8>().as_ptr();
    run.task().scratch = chain;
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

type AnyCursor = dyn Future<Output = ()>;

trait Resumable {
    /// The cursor of a new run, or else of the last one, which may not have been written.
    fn cursor(&mut self, afresh: bool) -> NonNull<AnyCursor>;
}

struct Program<M, F> {
    make: M,
    cursor: MaybeUninit<F>,
}

impl<M: Fn() -> F, F: Future<Output = ()> + 'static> Resumable for Program<M, F> {
    fn cursor(&mut self, afresh: bool) -> NonNull<AnyCursor> {
        if afresh {
            // Schedules hold only plain data, so nothing is lost by not dropping the last run's cursor.
            self.cursor.write((self.make)());
        }
        NonNull::from(&mut self.cursor).cast::<F>()
    }
}

/// Where a task's schedule has come to. It is polled at once, with that task's [`Run`].
pub(super) struct Cursor(NonNull<AnyCursor>);

impl Cursor {
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn poll(mut self, run: &mut Run) -> Poll<()> {
        // SAFETY: the table's functions do nothing with the data, so any pointer will do for a waker.
        let waker = mem::ManuallyDrop::new(unsafe { Waker::new(ptr::from_mut(run).cast(), &RUN_WAKER) });
        // SAFETY: it has been written, and stays in its block until its task is released, which cannot happen
        // while the task is running; nor can that be run twice at once.
        unsafe { Pin::new_unchecked(self.0.as_mut()) }.poll(&mut Context::from_waker(&waker))
    }
}

#[repr(C)]
struct Block<P = ()> {
    task: Task,
    program_at: NonNull<dyn Resumable>,
    program: P,
}

/// A task in its block. Its request has one, and so has the code that is running it. They take turns: no
/// reference from one is kept over a call that can reach another.
pub(crate) struct TaskBox(NonNull<Block>);

// SAFETY: all that it points to is in the engine's heap and moves with the engine. A schedule is made
// from `Send` values, and holds nothing else but plain data and pointers into that heap.
unsafe impl Send for TaskBox {}

impl TaskBox {
    #[inline]
    pub(super) fn alias(&self) -> Self {
        Self(self.0)
    }

    /// It must be `afresh` at the start of each run.
    pub(super) fn cursor(&self, afresh: bool) -> Cursor {
        // SAFETY: `place` wrote the pointer, and the program that it points to.
        Cursor(unsafe { (*self.0.as_ptr()).program_at.as_mut().cursor(afresh) })
    }
}

impl Deref for TaskBox {
    type Target = Task;

    #[inline]
    fn deref(&self) -> &Task {
        // SAFETY: `place` wrote it, and the boxes take turns.
        unsafe { &(*self.0.as_ptr()).task }
    }
}

impl DerefMut for TaskBox {
    #[inline]
    fn deref_mut(&mut self) -> &mut Task {
        // SAFETY: as in `deref`.
        unsafe { &mut (*self.0.as_ptr()).task }
    }
}

pub const HOME_SCRATCH_BYTES: usize = 16 << 10;

/// A block that is kept for one task at a time, with some scratch. So a collective that begins with no task is sure of
/// room for one.
pub(super) struct Home {
    block: Option<NonNull<Block>>,
    /// The same, unless a task has it.
    vacant: Option<NonNull<Block>>,
    /// What it takes at the start of the heap, which is no operation's use.
    pub footprint: usize,
}

// SAFETY: the block is in the engine's heap.
unsafe impl Send for Home {}

impl Home {
    const TASK_BYTES: usize = 4 << 10;
    const BYTES: usize = Self::TASK_BYTES + HOME_SCRATCH_BYTES;

    pub fn new(heap: &mut Heap) -> Self {
        // A small heap cannot spare it.
        let is_ample = !SMALL_CODE && heap.capacity() >= 32 * Self::BYTES;
        let block = is_ample
            .then(|| heap.lease_uninit::<u8>(Self::BYTES))
            .flatten()
            .map(|lease| lease.as_ptr().cast());
        Self { block, vacant: block, footprint: if is_ample { heap.used() } else { 0 } }
    }

    /// Its scratch, aligned to 16, if no task has it. The next task that is placed may go on using that.
    #[inline]
    pub fn vacancy(&self) -> Option<NonNull<u8>> {
        // SAFETY: the block has `BYTES`.
        self.vacant.map(|block| unsafe { block.cast::<u8>().add(Self::TASK_BYTES) })
    }

    /// Makes a task, which takes over the holdings.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn place<M: Fn() -> F + Send + 'static, F: Future<Output = ()> + 'static>(
        &mut self,
        heap: &mut Heap,
        (plan, holdings): (&Plan, &mut Holdings),
        make: M,
    ) -> Option<TaskBox> {
        const { assert!(align_of::<Block<Program<M, F>>>() <= 16) };
        let block = self.start_block(heap, plan, holdings, size_of::<Block<Program<M, F>>>())?;
        let at = block.cast::<Block<Program<M, F>>>().as_ptr();
        // SAFETY: the block is this task's alone, large enough, and aligned to 16.
        unsafe {
            let program = &raw mut (*at).program;
            (&raw mut (*at).program_at).write(NonNull::new_unchecked(program));
            (&raw mut (*program).make).write(make);
        }
        Some(TaskBox(block))
    }

    /// A block of so many bytes, in which only the task has been written.
    fn start_block(
        &mut self,
        heap: &mut Heap,
        plan: &Plan,
        holdings: &mut Holdings,
        bytes: usize,
    ) -> Option<NonNull<Block>> {
        let block = match self.vacant.take_if(|_| bytes <= Self::TASK_BYTES && !plan.is_persistent) {
            Some(block) => block,
            None => {
                let lease = heap.lease_uninit::<u8>(bytes)?;
                heap.chain(&mut holdings.blocks, lease).cast()
            }
        };
        // SAFETY: a block is aligned to 16, begins with room for its task, and is nobody else's.
        unsafe { block.cast().write(Task::new(*plan, mem::replace(holdings, Holdings::EMPTY))) };
        Some(block)
    }

    /// Ends a task, whose other boxes must be gone.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn release(&mut self, heap: &mut Heap, mut task: TaskBox) {
        if self.block == Some(task.0) {
            self.vacant = self.block;
        }
        if !task.holdings.is_empty() {
            mem::replace(&mut task.holdings, Holdings::EMPTY).release(heap);
        }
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
    blocks: Chain,
    held: Option<NonNull<HeldNode>>,
}

impl Holdings {
    pub const EMPTY: Self = Self { blocks: Chain::EMPTY, held: None };

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn keep<I>(&mut self, heap: &mut Heap, len: usize, item: impl FnMut(usize) -> I) -> Option<Kept<I>> {
        let lease = heap.lease(len, item)?;
        Some(Kept(heap.chain(&mut self.blocks, lease)))
    }

    pub fn keep_zeroed(&mut self, heap: &mut Heap, bytes: u64) -> Option<BufferMut> {
        let lease = heap.lease_uninit::<u8>(bytes.try_into().ok()?)?;
        let block = heap.chain(&mut self.blocks, lease);
        // SAFETY: the block is this task's alone, and outlives its schedule and its steps.
        Some(unsafe { zeroed(block.cast().as_ptr(), block.len()) })
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn hold(&mut self, heap: &mut Heap, buffer: Buffer) -> Option<()> {
        if buffer.region().is_some() {
            return Some(());
        }
        self.note(heap, Held::Buffer(buffer)).map(|()| buffer.hold())
    }

    /// # Safety
    ///
    /// The layout must stay alive while it is held.
    pub unsafe fn hold_layout(&mut self, heap: &mut Heap, layout: &Layout) -> Option<()> {
        self.note(heap, Held::Layout(NonNull::from(layout).cast())).map(|()| layout.hold())
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn note(&mut self, heap: &mut Heap, held: Held) -> Option<()> {
        let mut node = Some(HeldNode { held, next: self.held });
        self.held = Some(self.keep(heap, 1, |_| node.take().expect("one item is made"))?.0.cast());
        Some(())
    }

    #[cfg_attr(feature = "fast", inline(never))]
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
        heap.restore_chain(&mut self.blocks);
    }
}
