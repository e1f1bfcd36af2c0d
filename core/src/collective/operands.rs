//! The arrays of a reduction, and the function that combines them.
//!
//! Scratch is laid out like the user's arrays, gaps and all, so a user's function can be run on it.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::Collective;
use super::schedule::{attempt, raw_scratch, until};
use super::tree::{Circle, Pairing};
use crate::datatype::{Buffer, BufferMut, Layout};
use crate::engine::{DirectSteps, HeadStart};
use crate::reduce::Kernel;
use crate::transport::Transport;
use crate::{RequestId, Result};

/// A user's way to combine two arrays of elements.
#[derive(Clone, Copy, Debug)]
pub struct UserFunction {
    call: unsafe extern "C" fn(&[usize; 2], *const u8, *mut u8, usize),
    state: [usize; 2],
}

impl UserFunction {
    /// `call(state, left, right, count)` must set each `right[i]` to `left[i]` combined with `right[i]`.
    /// The operation need not commute. Being `extern "C"`, it cannot unwind.
    ///
    /// # Safety
    ///
    /// That call must be sound, from any thread that polls the engine, for arrays of the layout that the
    /// function is used with, as long as such a reduction exists.
    pub const unsafe fn new(
        call: unsafe extern "C" fn(&[usize; 2], *const u8, *mut u8, usize),
        state: [usize; 2],
    ) -> Self {
        Self { call, state }
    }
}

/// How a reduction combines elements.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Combiner {
    /// A predefined operation, run inside the engine.
    Kernel(Kernel),
    /// A user's, run as [`Work`].
    User(UserFunction),
}

/// Elements that may be read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Elements {
    base: *mut u8,
    pub count: u64,
}

/// Elements that may be read and written.
#[derive(Clone, Copy, Debug)]
pub(super) struct ElementsMut(pub Elements);

/// What the elements are, and how they combine.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arithmetic {
    layout: NonNull<Layout<'static>>,
    pub combiner: Combiner,
}

/// The arguments of a reduction.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    pub(super) input: Elements,
    pub(super) output: ElementsMut,
    pub(super) arithmetic: Arithmetic,
}

// SAFETY: `new` and `UserFunction::new` make their callers vouch for the use from any thread.
unsafe impl Send for Reduction {}

impl Reduction {
    /// Combines `count` elements at `input` into the `output_count` at `output`, which is `input` itself
    /// for a reduction in place. A rank that gets no result may give an output of none.
    ///
    /// `None` if either array is larger than an address can span.
    ///
    /// # Safety
    ///
    /// Until the request made from it is finished or freed, the arrays must meet the terms of
    /// [`Buffer::new`] and [`BufferMut::new`], and be the same or apart; the layout must stay alive while
    /// it is held; and a kernel must be one for elements of this layout.
    #[inline]
    pub unsafe fn new(
        (input, count): (*const u8, u64),
        (output, output_count): (*mut u8, u64),
        layout: &Layout,
        combiner: Combiner,
    ) -> Option<Self> {
        // SAFETY: the buffer is only measured.
        unsafe { Buffer::new(input, count.max(output_count), layout) }?;
        Some(Self {
            input: Elements { base: input.cast_mut(), count },
            output: ElementsMut(Elements { base: output, count: output_count }),
            arithmetic: Arithmetic { layout: NonNull::from(layout).cast(), combiner },
        })
    }

    #[cfg_attr(unix, inline(always))]
    pub(super) fn is_in_place(&self) -> bool {
        self.input.base == self.output.0.base && self.input.count > 0 && self.output.0.count > 0
    }

    /// The size of the input, packed.
    #[cfg_attr(unix, inline(always))]
    pub(super) fn bytes(&self) -> u64 {
        self.arithmetic.bytes(self.input.count)
    }
}

/// The most that a shortcut combines of a message that it did not find in the transport.
const MAX_STAGED_BYTES: usize = 1024;
/// The same for all the messages of a circle.
const MAX_STAGED_FOR_CIRCLE: usize = 4096;

/// For the shortcuts, in which the input stands for this rank's partial result.
impl Reduction {
    /// Whether a kernel can combine a message's bytes as they are, into an output as long as the input.
    #[cfg_attr(unix, inline(always))]
    pub(super) fn is_plain(&self) -> bool {
        let Arithmetic { combiner, .. } = self.arithmetic;
        matches!(combiner, Combiner::Kernel(_))
            && self.arithmetic.layout().is_dense()
            && self.arithmetic.layout().true_lower_bound() == 0
            && self.output.0.count == self.input.count
    }

    #[cfg_attr(unix, inline(always))]
    pub(super) fn partial(&self) -> Buffer {
        debug_assert!(self.is_plain());
        // SAFETY: the elements are plain, so these are the bytes that `new` was promised.
        unsafe { Buffer::bytes(self.input.base, self.bytes() as usize) }
    }

    #[cfg_attr(unix, inline(always))]
    pub(super) fn result(&self) -> BufferMut {
        debug_assert!(self.is_plain());
        // SAFETY: as in `partial`, and the output is as long.
        unsafe { BufferMut::bytes(self.output.0.base, self.bytes() as usize) }
    }

    /// Combines another rank's partial result with this one's, where it lies in the transport if it can.
    #[cfg_attr(unix, inline(always))]
    pub(super) fn absorb(
        &mut self,
        steps: &mut DirectSteps<impl Transport>,
        from: u32,
        theirs_first: bool,
    ) -> Option<()> {
        let Combiner::Kernel(kernel) = self.arithmetic.combiner else { return None };
        let (mine, Elements { base: out, count }) = (self.input.base.cast_const(), self.output.0);
        let combine = move |theirs: *const u8| {
            let (left, right) = if theirs_first { (theirs, mine) } else { (mine, theirs) };
            // SAFETY: the elements are plain, and each message of these steps is as long as the input.
            // `out` is `mine` or apart from it, and the transport's memory and the stage are apart from both.
            unsafe { kernel.apply(left, right, out, count as usize) }
        };
        if !steps.look(from, move |theirs| combine(theirs.as_ptr())) {
            let len = Some(self.bytes() as usize).filter(|&len| len <= MAX_STAGED_BYTES)?;
            let mut stage = MaybeUninit::<[u8; MAX_STAGED_BYTES]>::uninit();
            // SAFETY: the stage has room, and a receive that succeeds has filled its buffer and let it go.
            steps.await_message(from, unsafe { BufferMut::bytes(stage.as_mut_ptr().cast(), len) })?;
            combine(stage.as_ptr().cast());
        }
        steps.done.combinations += 1;
        self.input = self.output.0;
        Some(())
    }

    /// Combines the partial results of a circle of several ranks. It takes all of them or none, since a
    /// schedule could not go on from a stage.
    pub(super) fn absorb_circle(
        &mut self,
        steps: &mut DirectSteps<impl Transport>,
        circle: Circle,
    ) -> Option<()> {
        let (Combiner::Kernel(kernel), len) = (self.arithmetic.combiner, self.bytes() as usize) else {
            return None;
        };
        (len <= MAX_STAGED_FOR_CIRCLE / circle.size as usize).then_some(())?;
        let mut stage = MaybeUninit::<[u8; MAX_STAGED_FOR_CIRCLE]>::uninit();
        let stage = stage.as_mut_ptr().cast::<u8>();
        let slot = |place: u32| stage.wrapping_add(place as usize * len);
        // SAFETY: the stage has a slot for each place, and outlives these buffers.
        let buffer = |place| unsafe { BufferMut::bytes(slot(place), len) };
        steps.receive_all(circle.others().map(|(place, rank)| (rank, buffer(place))))?;
        buffer(circle.place).copy_from(&self.partial());
        for (left, right) in Pairing::new(circle.size, 0).combinations() {
            // SAFETY: the elements are plain, and each slot has been filled with as many as the input has.
            unsafe { kernel.apply(slot(left), slot(right), slot(left), self.input.count as usize) };
        }
        self.result().copy_from(&buffer(0).as_buffer());
        steps.done.combinations += circle.size - 1;
        self.input = self.output.0;
        Some(())
    }
}

impl Collective<'_, '_> {
    #[cfg_attr(unix, inline(always))]
    pub(super) fn hold_reduction(&mut self, reduction: &Reduction) -> Result<()> {
        if !reduction.arithmetic.layout().counts_refs() {
            return Ok(());
        }
        // SAFETY: `Reduction::new` has the layout kept alive while it is held.
        match unsafe { self.holdings.hold_layout(&mut self.state.heap, reduction.arithmetic.layout()) } {
            Some(()) => Ok(()),
            None => Err(self.state.heap_full()),
        }
    }
}

impl Arithmetic {
    #[cfg_attr(unix, inline(always))]
    fn layout(&self) -> &Layout<'_> {
        // SAFETY: `Reduction::new` has it kept alive, and every collective holds it.
        unsafe { self.layout.as_ref() }
    }

    #[cfg_attr(unix, inline(always))]
    pub fn bytes(&self, count: u64) -> u64 {
        count * self.layout().size()
    }

    /// How many elements make a segment: at least one, and the same on every rank.
    #[cfg_attr(unix, inline(always))]
    pub fn per_segment(&self, count: u64, segment: u32) -> u64 {
        if self.bytes(count) <= segment.into() {
            count.max(1)
        } else {
            (u64::from(segment) / self.layout().size()).max(1)
        }
    }

    /// `len` elements from `start` on, or as many of them as there are.
    #[cfg_attr(unix, inline(always))]
    pub fn part(&self, elements: Elements, (start, len): (u64, u64)) -> Elements {
        let start = start.min(elements.count);
        let base =
            elements.base.wrapping_offset((start as i64).wrapping_mul(self.layout().extent()) as isize);
        Elements { base, count: len.min(elements.count - start) }
    }

    #[cfg_attr(unix, inline(always))]
    pub fn part_mut(&self, elements: ElementsMut, range: (u64, u64)) -> ElementsMut {
        ElementsMut(self.part(elements.0, range))
    }

    #[cfg_attr(unix, inline(always))]
    pub fn buffer(&self, elements: Elements) -> Buffer {
        // SAFETY: elements are part of an array that `Reduction::new` was promised, or of this run's scratch.
        unsafe { Buffer::new(elements.base, elements.count, self.layout()) }.unwrap_or(Buffer::EMPTY)
    }

    #[cfg_attr(unix, inline(always))]
    pub fn buffer_mut(&self, ElementsMut(elements): ElementsMut) -> BufferMut {
        // SAFETY: as in `buffer`, and only the output and scratch are made `ElementsMut`.
        unsafe { BufferMut::new(elements.base, elements.count, self.layout()) }.unwrap_or(BufferMut::EMPTY)
    }

    #[inline]
    pub fn copy(&self, from: Elements, into: ElementsMut) {
        if from.base != into.0.base {
            self.buffer_mut(into).copy_from(&self.buffer(from));
        }
    }

    /// Room for `count` elements until the end of the run.
    #[cfg_attr(unix, inline(always))]
    pub fn scratch(self, count: u64) -> impl Future<Output = ElementsMut> {
        attempt(move |run| {
            let layout = self.layout();
            let stretch = (count.saturating_sub(1) as i64).saturating_mul(layout.extent());
            // Whole elements, since a user's function may copy padding; and the same alignment as at 0.
            let lowest =
                layout.true_lower_bound().min(layout.lower_bound()).saturating_add(stretch.min(0)) & !15;
            let true_end = layout.true_lower_bound().saturating_add_unsigned(layout.true_extent());
            let end = true_end.max(layout.upper_bound()).saturating_add(stretch.max(0));
            let start = raw_scratch(run, if count == 0 { 0 } else { end.abs_diff(lowest) })?;
            Ok(ElementsMut(Elements { base: start.wrapping_offset(lowest.wrapping_neg() as isize), count }))
        })
    }

    /// Sets `out`, which is `mine` or apart from it, to `mine` and `theirs` combined. `theirs` is
    /// overwritten unless it goes first.
    #[cfg_attr(unix, inline(always))]
    pub fn combine(
        self,
        mine: Elements,
        theirs: ElementsMut,
        theirs_first: bool,
        out: ElementsMut,
    ) -> impl Future<Output = ()> {
        let count = out.0.count.min(mine.count).min(theirs.0.count);
        let mut piece =
            Some(Piece { arithmetic: self, mine, theirs, theirs_first, out, count }).filter(|_| count > 0);
        until(move |run| match (piece.take(), self.combiner) {
            _ if HeadStart::covers(&mut run.task().head_start.combinations) => Some(()),
            (Some(piece), Combiner::User(_)) => {
                run.task().work = Some(piece);
                None
            }
            (piece, _) => {
                piece.inspect(|piece| piece.run());
                Some(())
            }
        })
    }
}

/// One combination of two arrays.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    arithmetic: Arithmetic,
    mine: Elements,
    theirs: ElementsMut,
    theirs_first: bool,
    out: ElementsMut,
    count: u64,
}

// SAFETY: as for `Reduction`, and scratch moves with the engine that lent it.
unsafe impl Send for Piece {}

impl Piece {
    #[inline]
    fn run(&self) {
        let Self { arithmetic, mine, theirs, theirs_first, out, count } = *self;
        match arithmetic.combiner {
            Combiner::Kernel(kernel) => {
                let (left, right) = if theirs_first { (theirs.0, mine) } else { (mine, theirs.0) };
                // SAFETY: each array has `count` elements of the kernel's layout, and `out` is writable and
                // either `mine` or apart from both.
                unsafe { kernel.apply(left.base, right.base, out.0.base, count as usize) }
            }
            Combiner::User(UserFunction { call, state }) => {
                if theirs_first {
                    arithmetic.copy(mine, out);
                }
                let (left, right) = if theirs_first { (theirs.0, out) } else { (mine, theirs) };
                // SAFETY: two arrays apart, of `count` elements of the function's layout, the second writable.
                unsafe { call(&state, left.base, right.0.base, count as usize) };
                arithmetic.copy(right.0, out);
            }
        }
    }
}

/// A user's reduction that a collective waits for; see [`Engine::take_work`](crate::Engine::take_work).
#[derive(Debug)]
#[must_use]
pub struct Work {
    request: RequestId,
    piece: Option<Piece>,
}

impl Work {
    pub(crate) fn new(request: RequestId, piece: Piece) -> Self {
        Self { request, piece: Some(piece) }
    }

    pub(crate) fn request(self) -> RequestId {
        self.request
    }

    /// Calls the user's function, the first time.
    ///
    /// # Safety
    ///
    /// The engine that gave the work must still be alive.
    pub unsafe fn run(&mut self) {
        self.piece.take().inspect(|piece| piece.run());
    }
}
