//! Arithmetic on x86-64's `long double`, which only the x87 unit has.

use core::arch::asm;
use core::mem::MaybeUninit;

use super::number::Emulated;
use crate::datatype::float::{Binary, LongDouble};

macro_rules! x87 {
    ($instruction:literal, $left:expr, $right:expr) => {{
        let (significand, exponent): (u64, u64);
        let mut scratch = MaybeUninit::<u128>::uninit();
        // SAFETY: this reads 10 bytes of each operand and writes 10 of `scratch`. The x87 stack is empty
        // on entry because all its registers are declared clobbered, and both pushes are popped.
        unsafe {
            asm!(
                "fld tbyte ptr [{left}]",
                "fld tbyte ptr [{right}]",
                $instruction,
                "fstp tbyte ptr [{scratch}]",
                // A load that is wider than either part would wait for the store to reach the cache.
                "mov {significand}, qword ptr [{scratch}]",
                "movzx {exponent}, word ptr [{scratch} + 8]",
                left = in(reg) &raw const $left,
                right = in(reg) &raw const $right,
                scratch = in(reg) &raw mut scratch,
                significand = out(reg) significand,
                exponent = out(reg) exponent,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                options(nostack),
            );
        }
        let result = Self::from_memory(u128::from(exponent) << 64 | u128::from(significand));
        if Self::FORMAT.is_nan(result.bits()) { Self::with_bits(Self::FORMAT.nan()) } else { result }
    }};
}

impl Emulated for LongDouble {
    #[inline]
    fn add(self, other: Self) -> Self {
        x87!("faddp st(1), st", self, other)
    }

    #[inline]
    fn multiply(self, other: Self) -> Self {
        x87!("fmulp st(1), st", self, other)
    }
}
