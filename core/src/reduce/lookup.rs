//! Which operations MPI defines on which types, for callers that learn both at run time.

use core::ffi::{c_long, c_ulong};

use super::number::{Integer, Ordered, Value};
use super::operators::*;
use super::{Cpu, Kernel};
use crate::datatype::float::{Half, LongDouble, Quad};
use crate::datatype::{Complex, Primitive, ValueIndex};

/// A predefined operation. Each has a type of the same name, which says what it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// `MPI_SUM`.
    Sum,
    /// `MPI_PROD`.
    Product,
    /// `MPI_MIN`.
    Min,
    /// `MPI_MAX`.
    Max,
    /// `MPI_LAND`.
    LogicalAnd,
    /// `MPI_LOR`.
    LogicalOr,
    /// `MPI_LXOR`.
    LogicalXor,
    /// `MPI_BAND`.
    BitAnd,
    /// `MPI_BOR`.
    BitOr,
    /// `MPI_BXOR`.
    BitXor,
    /// `MPI_MINLOC`.
    MinLoc,
    /// `MPI_MAXLOC`.
    MaxLoc,
}

/// A type of element that predefined operations may apply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One primitive.
    Scalar(Primitive),
    /// A C struct of a value and its index.
    Pair(Primitive, Primitive),
}

impl Kernel {
    /// The kernel for `op` on elements of `kind`, or `None` if MPI does not define one.
    pub fn find(op: Op, kind: Kind, cpu: Cpu) -> Option<Self> {
        use Kind::{Pair, Scalar};
        use Primitive as P;
        let find = match kind {
            Scalar(P::Byte) => bitwise::<u8>,
            Scalar(P::Opaque | P::WideChar) => return None,
            Scalar(P::I8) => integer::<i8, u8>,
            Scalar(P::I16) => integer::<i16, u16>,
            Scalar(P::I32) => integer::<i32, u32>,
            Scalar(P::I64) => integer::<i64, u64>,
            Scalar(P::I128) => integer::<i128, u128>,
            Scalar(P::U8) => integer::<u8, u8>,
            Scalar(P::U16) => integer::<u16, u16>,
            Scalar(P::U32) => integer::<u32, u32>,
            Scalar(P::U64) => integer::<u64, u64>,
            Scalar(P::U128) => integer::<u128, u128>,
            Scalar(P::Long) => integer::<c_long, c_ulong>,
            Scalar(P::UnsignedLong) => integer::<c_ulong, c_ulong>,
            Scalar(P::Bool8) => logical::<u8>,
            Scalar(P::Bool16) => logical::<u16>,
            Scalar(P::Bool32) => logical::<u32>,
            Scalar(P::Bool64) => logical::<u64>,
            Scalar(P::Bool128) => logical::<u128>,
            Scalar(P::F16) => real::<Half>,
            Scalar(P::F32) => real::<f32>,
            Scalar(P::F64) => real::<f64>,
            Scalar(P::F128) => real::<Quad>,
            Scalar(P::LongDouble) => real::<LongDouble>,
            Scalar(P::ComplexF16) => arithmetic::<Complex<Half>>,
            Scalar(P::ComplexF32) => arithmetic::<Complex<f32>>,
            Scalar(P::ComplexF64) => arithmetic::<Complex<f64>>,
            Scalar(P::ComplexF128) => arithmetic::<Complex<Quad>>,
            Scalar(P::ComplexLongDouble) => arithmetic::<Complex<LongDouble>>,
            Pair(P::I16, P::I32) => located::<i16, i32>,
            Pair(P::I32, P::I32) => located::<i32, i32>,
            Pair(P::Long, P::I32) => located::<c_long, i32>,
            Pair(P::F32, P::I32) => located::<f32, i32>,
            Pair(P::F64, P::I32) => located::<f64, i32>,
            Pair(P::LongDouble, P::I32) => located::<LongDouble, i32>,
            Pair(P::F32, P::F32) => located::<f32, f32>,
            Pair(P::F64, P::F64) => located::<f64, f64>,
            Pair(..) => return None,
        };
        find(op, cpu)
    }
}

macro_rules! families {
    ($($family:ident<$($parameter:ident: $bound:ident),*> on $type:ty: $($op:ident),*;)*) => {$(
        fn $family<$($parameter: $bound),*>(op: Op, cpu: Cpu) -> Option<Kernel> {
            match op {
                $(Op::$op => Some(<$op as Combine<$type>>::kernel(cpu)),)*
                _ => None,
            }
        }
    )*};
}

families! {
    arithmetic<T: Value> on T: Sum, Product;
    extremes<T: Ordered> on T: Min, Max;
    logical<T: Integer> on T: LogicalAnd, LogicalOr, LogicalXor;
    bitwise<T: Integer> on T: BitAnd, BitOr, BitXor;
    located<V: Ordered, I: Ordered> on ValueIndex<V, I>: MinLoc, MaxLoc;
}

/// Only the order of `T` depends on its sign, so it shares the other kernels with its unsigned twin.
fn integer<T: Integer, Unsigned: Integer>(op: Op, cpu: Cpu) -> Option<Kernel> {
    arithmetic::<Unsigned>(op, cpu)
        .or_else(|| extremes::<T>(op, cpu))
        .or_else(|| logical::<Unsigned>(op, cpu))
        .or_else(|| bitwise::<Unsigned>(op, cpu))
}

fn real<T: Ordered>(op: Op, cpu: Cpu) -> Option<Kernel> {
    arithmetic::<T>(op, cpu).or_else(|| extremes::<T>(op, cpu))
}
