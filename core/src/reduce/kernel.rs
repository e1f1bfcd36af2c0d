//! The loop that applies an operation to two arrays.

use core::mem::offset_of;

use super::Cpu;
use super::number::Value;
use crate::datatype::ValueIndex;

type Function = unsafe fn(left: *const u8, right: *const u8, out: *mut u8, count: usize);

/// One operation on one type of element, compiled for one kind of processor.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    function: Function,
    exact: bool,
}

/// An operation on two values of `T`.
pub trait Operator<T> {
    /// Whether it is associative and commutative to the last bit.
    const EXACT: bool;

    fn combine(left: T, right: T) -> T;
}

/// An element as it lies in an array: valid for any bytes, and perhaps unaligned.
pub trait Stored: Copy {
    /// Whether the compiler can work on several in one vector.
    const VECTORISES: bool;

    unsafe fn load(from: *const Self) -> Self;

    unsafe fn store(self, to: *mut Self);
}

impl<T: Value> Stored for T {
    const VECTORISES: bool = T::NATIVE && !crate::SMALL_CODE;

    #[inline(always)]
    unsafe fn load(from: *const Self) -> Self {
        // SAFETY: the caller vouches for the element, and a value has no padding.
        unsafe { from.read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut Self) {
        // SAFETY: as above.
        unsafe { to.write_unaligned(self) }
    }
}

/// Goes field by field, since the padding may be another's data or lie beyond the end of the buffer.
impl<V: Value, I: Value> Stored for ValueIndex<V, I> {
    const VECTORISES: bool = false;

    #[inline(always)]
    unsafe fn load(from: *const Self) -> Self {
        // SAFETY: the caller vouches for both fields, and the value comes first.
        unsafe {
            Self {
                value: V::load(from.cast()),
                index: I::load(from.byte_add(offset_of!(Self, index)).cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut Self) {
        // SAFETY: as above.
        unsafe {
            self.value.store(to.cast());
            self.index.store(to.byte_add(offset_of!(Self, index)).cast());
        }
    }
}

impl Kernel {
    #[inline]
    pub(super) fn new<O: Operator<T>, T: Stored>(cpu: Cpu) -> Self {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if T::VECTORISES && cpu.avx2 {
            return Self { function: with_avx2::<O, T>, exact: O::EXACT };
        }
        let _ = cpu.avx2;
        Self { function: combine_arrays::<O, T>, exact: O::EXACT }
    }

    /// Sets `out[i]` to `left[i] op right[i]` for `count` elements in their in-memory layout.
    ///
    /// Padding is neither read nor written, and no alignment is needed.
    ///
    /// # Safety
    ///
    /// The data of `count` elements must be initialised at `left` and `right`, and writable at `out`.
    /// `out` may be `left` or `right` exactly, but must not overlap them otherwise.
    #[inline]
    pub unsafe fn apply(self, left: *const u8, right: *const u8, out: *mut u8, count: usize) {
        // SAFETY: the contracts are the same, and a `Cpu` claims AVX2 only if it was detected.
        unsafe { (self.function)(left, right, out, count) }
    }

    /// Whether operands may be regrouped and reordered without changing a bit of the result.
    #[inline]
    pub const fn is_exact(self) -> bool {
        self.exact
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[target_feature(enable = "avx2")]
unsafe fn with_avx2<O: Operator<T>, T: Stored>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) {
    // SAFETY: the contracts are the same.
    unsafe { combine_arrays::<O, T>(left, right, out, count) }
}

/// [`Kernel::apply`]. The compiler vectorises a loop only if it can tell how the arrays overlap, so each
/// way in which they may has its own copy.
#[inline(always)]
unsafe fn combine_arrays<O: Operator<T>, T: Stored>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    // SAFETY: the contracts are the same, and each branch passes the same addresses.
    unsafe {
        if T::VECTORISES && left == out {
            combine_each::<O, T>(out, right, out, count);
        } else if T::VECTORISES && right == out {
            combine_each::<O, T>(left, out, out, count);
        } else {
            combine_each::<O, T>(left, right, out, count);
        }
    }
}

#[inline(always)]
unsafe fn combine_each<O: Operator<T>, T: Stored>(
    left: *const T,
    right: *const T,
    out: *mut T,
    count: usize,
) {
    for index in 0..count {
        // SAFETY: the caller vouches for `count` elements, and each is read before it is written.
        unsafe { O::combine(T::load(left.add(index)), T::load(right.add(index))).store(out.add(index)) }
    }
}
