//! The predefined reductions, as kernels over elements in memory.
//!
//! [`Kernel::find`] picks one at run time, and links them all. [`Combine`] picks one at compile time.
//!
//! A result's bits depend on its two operands alone, not on the processor or the place in the array:
//! - Integers wrap. Logical operations take any value but zero as true, and give 0 or 1.
//! - A sum, product, minimum or maximum with a NaN is the one positive quiet NaN.
//! - For [`Min`] and [`Max`], -0 is less than +0.
//! - For [`MinLoc`] and [`MaxLoc`], a NaN beats every number, and the lower index wins a tie.

#[allow(unsafe_code)]
mod cpu;
#[allow(unsafe_code)]
mod kernel;
mod lookup;
mod number;
#[allow(unsafe_code)]
mod operators;
#[cfg(test)]
#[allow(unsafe_code)]
mod tests;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x87;

pub use cpu::Cpu;
pub use kernel::Kernel;
pub use lookup::{Kind, Op};
pub use operators::{
    BitAnd, BitOr, BitXor, Combine, LogicalAnd, LogicalOr, LogicalXor, Max, MaxLoc, Min, MinLoc, Product, Sum,
};
