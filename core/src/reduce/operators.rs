//! The operations as types, so that a program links only the kernels that it names.

use core::cmp::Ordering;

use super::kernel::Operator;
use super::number::{Integer, Ordered, Value};
use super::{Cpu, Kernel};
use crate::datatype::ValueIndex;

/// An operation that applies to elements of type `T`.
///
/// # Safety
///
/// The kernel must work on arrays of `T`, and write only valid values.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot reduce elements of type `{T}`")]
pub unsafe trait Combine<T> {
    /// The kernel that suits `cpu`.
    fn kernel(cpu: Cpu) -> Kernel;
}

macro_rules! operators {
    ($(
        $(#[$doc:meta])*
        $name:ident<$($parameter:ident: $bound:ident),*> on $type:ty, exact: $exact:expr, |$a:ident, $b:ident| $result:expr;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        impl<$($parameter: $bound),*> Operator<$type> for $name {
            const EXACT: bool = $exact;

            #[inline(always)]
            fn combine($a: $type, $b: $type) -> $type {
                $result
            }
        }

        // SAFETY: the kernel is made for this very type.
        unsafe impl<$($parameter: $bound),*> Combine<$type> for $name {
            #[inline]
            fn kernel(cpu: Cpu) -> Kernel {
                Kernel::new::<Self, $type>(cpu)
            }
        }
    )*};
}

operators! {
    /// The sum of integers, floats or complex numbers.
    Sum<T: Value> on T, exact: T::EXACT, |a, b| a.sum(b);
    /// The product of integers, floats or complex numbers.
    Product<T: Value> on T, exact: T::EXACT, |a, b| a.product(b);
    /// The least of integers or floats.
    Min<T: Ordered> on T, exact: true, |a, b| a.least(b);
    /// The greatest of integers or floats.
    Max<T: Ordered> on T, exact: true, |a, b| a.greatest(b);
    /// Whether all integers or `bool`s are true.
    LogicalAnd<T: Integer> on T, exact: true, |a, b| T::from_truth(a.is_true() & b.is_true());
    /// Whether any integer or `bool` is true.
    LogicalOr<T: Integer> on T, exact: true, |a, b| T::from_truth(a.is_true() | b.is_true());
    /// Whether an odd number of integers or `bool`s are true.
    LogicalXor<T: Integer> on T, exact: true, |a, b| T::from_truth(a.is_true() ^ b.is_true());
    /// The bits that are set in all integers.
    BitAnd<T: Integer> on T, exact: true, |a, b| a & b;
    /// The bits that are set in any integer.
    BitOr<T: Integer> on T, exact: true, |a, b| a | b;
    /// The bits that are set in an odd number of integers.
    BitXor<T: Integer> on T, exact: true, |a, b| a ^ b;
    /// The [`ValueIndex`] with the least value.
    MinLoc<V: Ordered, I: Ordered> on ValueIndex<V, I>, exact: V::EXACT && I::EXACT,
        |a, b| locate(a, b, Ordering::Less);
    /// The [`ValueIndex`] with the greatest value.
    MaxLoc<V: Ordered, I: Ordered> on ValueIndex<V, I>, exact: V::EXACT && I::EXACT,
        |a, b| locate(a, b, Ordering::Greater);
}

#[inline(always)]
fn locate<V: Ordered, I: Ordered>(
    a: ValueIndex<V, I>,
    b: ValueIndex<V, I>,
    wanted: Ordering,
) -> ValueIndex<V, I> {
    let is_nan = |value: V| value.compare(value).is_none();
    let (a_wins, b_wins) = match a.value.compare(b.value) {
        Some(order) => (order == wanted, order == wanted.reverse()),
        None => (!is_nan(b.value), !is_nan(a.value)),
    };
    if b_wins || (!a_wins && b.index.compare(a.index) == Some(Ordering::Less)) { b } else { a }
}

macro_rules! on_bool {
    ($($name:ident),*) => {$(
        // SAFETY: a `bool` is a byte, and the logical kernels write only 0 and 1.
        unsafe impl Combine<bool> for $name {
            #[inline]
            fn kernel(cpu: Cpu) -> Kernel {
                Kernel::new::<Self, u8>(cpu)
            }
        }
    )*};
}

on_bool!(LogicalAnd, LogicalOr, LogicalXor);
