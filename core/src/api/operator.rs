//! Predefined operations and closures, as the engine's combiners.

use core::mem::MaybeUninit;
use core::ptr;

use super::buffer::{Dense, FITS, Lent, Place, Target};
use crate::datatype::{Receivable, normalize_bools};
use crate::raw::{Combiner, Reduction, UserFunction};
use crate::reduce::{self, Combine, Cpu};

/// How a reduction combines two items: a type of [`reduce`], such as [`Sum`](reduce::Sum), or a closure.
///
/// A closure gets the lower ranks' item first, and must be associative but need not commute. It runs in
/// whichever thread polls, and a panic in it ends the process. If it is not `Copy`, pass a reference to it.
///
/// ```
/// let mpi = dunlin::init()?;
/// let world = mpi.world();
/// let longest = |a: [f32; 2], b: [f32; 2]| if a[0].hypot(a[1]) < b[0].hypot(b[1]) { b } else { a };
/// let mut arrows = [[1.0, world.rank().0 as f32]];
/// world.all_reduce_in_place(&mut arrows, longest).run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` cannot reduce items of type `{T}`")]
pub trait Operator<T>: Copy + Send + Sync + sealed::Combining<T> {}

impl<T, O: Copy + Send + Sync + sealed::Combining<T>> Operator<T> for O {}

mod sealed {
    use super::{Combiner, Cpu};

    #[diagnostic::on_unimplemented(message = "`{Self}` cannot reduce items of type `{T}`")]
    pub trait Combining<T> {
        /// # Safety
        ///
        /// The result may be used only on arrays of `T`, and while `self` stays where it is.
        unsafe fn combiner(&self, cpu: Cpu) -> Combiner;
    }
}

macro_rules! predefined {
    ($($name:ident),*) => {$(
        impl<T> sealed::Combining<T> for reduce::$name
        where
            Self: Combine<T>,
        {
            #[inline]
            unsafe fn combiner(&self, cpu: Cpu) -> Combiner {
                Combiner::Kernel(Self::kernel(cpu))
            }
        }
    )*};
}

predefined!(Sum, Product, Min, Max, MinLoc, MaxLoc);
predefined!(LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor);

impl<T: Receivable, F: Fn(T, T) -> T + Sync> sealed::Combining<T> for F {
    unsafe fn combiner(&self, _: Cpu) -> Combiner {
        // SAFETY: the caller keeps the closure in place and the arrays of `T`, and any thread may call it.
        Combiner::User(unsafe {
            UserFunction::new(call::<T, F>, [ptr::from_ref(self).expose_provenance(), 0])
        })
    }
}

unsafe extern "C" fn call<T: Receivable, F: Fn(T, T) -> T>(
    state: &[usize; 2],
    left: *const u8,
    right: *mut u8,
    count: usize,
) {
    // SAFETY: `combiner` put the closure's address there.
    let combine = unsafe { &*ptr::with_exposed_provenance::<F>(state[0]) };
    let (left, right) = (left.cast::<T>(), right.cast::<T>());
    for index in 0..count {
        // SAFETY: both arrays have `count` whole items, and `right` is writable.
        unsafe {
            let (left, right) = (left.add(index), right.add(index));
            right.write_unaligned(combine(read(left), read(right)));
        }
    }
}

/// An item as a peer sent it, from scratch that may be less aligned than `T`.
///
/// # Safety
///
/// A whole item must be readable there, with its data initialised.
#[inline]
unsafe fn read<T: Receivable>(item: *const T) -> T {
    // SAFETY: the caller's promise, and with valid `bool`s any data makes a valid item.
    unsafe {
        let mut item = item.cast::<MaybeUninit<T>>().read_unaligned();
        normalize_bools(ptr::slice_from_raw_parts_mut(item.as_mut_ptr(), 1));
        item.assume_init()
    }
}

/// An operator that stays in its place until the request made from it has ended.
pub struct Kept<'a, O>(&'a O);

impl<'a, O> Kept<'a, O> {
    /// # Safety
    ///
    /// The caller keeps the promise above.
    #[inline]
    pub(super) unsafe fn new(operator: &'a O) -> Self {
        Self(operator)
    }

    /// The reduction from `input` into `output`, which may be the same buffer.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn reduction<S: Dense, T: Dense<Item = S::Item> + Target>(
        self,
        input: &Lent<S>,
        output: &Lent<T>,
        cpu: Cpu,
    ) -> Reduction
    where
        O: Operator<S::Item>,
    {
        let Place { base, count, layout } = S::place(input.0);
        let output = T::place(output.0);
        // SAFETY: `Lent` and `Kept` keep the arrays and the operator. Both arrays are dense, so `layout` is
        // the constant one of the operator's items. A target shares its items with no other buffer.
        unsafe { Reduction::new((base, count), (output.base, output.count), layout, self.0.combiner(cpu)) }
            .expect(FITS)
    }
}
