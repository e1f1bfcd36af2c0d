//! Stand-ins for two parts of the standard library that take 2 KiB of a microcontroller's flash: its division of
//! 64-bit numbers, and its padding of strings.

use core::fmt;

use crate::SMALL_CODE;

/// The quotient and the remainder. The divisor must be from 1 to `i64::MAX`.
#[inline]
pub fn div_rem(dividend: u64, divisor: u64) -> (u64, u64) {
    if SMALL_CODE { long_division(dividend, divisor) } else { (dividend / divisor, dividend % divisor) }
}

fn long_division(dividend: u64, divisor: u64) -> (u64, u64) {
    (0..u64::BITS - dividend.leading_zeros()).rev().fold((0, 0), |(quotient, rest), bit| {
        let rest = rest << 1 | dividend >> bit & 1;
        if rest < divisor { (quotient << 1, rest) } else { (quotient << 1 | 1, rest - divisor) }
    })
}

pub struct Number(pub u64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tens, digit) = div_rem(self.0, 10);
        if tens > 0 {
            Self(tens).fmt(f)?;
        }
        write!(f, "{}", digit as u32)
    }
}

/// A rank, a tag or another argument that may be negative.
pub struct Signed(pub i32);

impl fmt::Display for Signed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if SMALL_CODE {
            f.write_str(if self.0 < 0 { "-" } else { "" }).and_then(|()| self.0.unsigned_abs().fmt(f))
        } else {
            self.0.fmt(f)
        }
    }
}

pub struct Text(pub &'static str);

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

#[test]
fn they_agree_with_the_standard_library() {
    let random = &mut fastrand::Rng::with_seed(0);
    for _ in 0..10_000 {
        let (dividend, divisor) =
            (random.u64(..) >> random.u32(..64), (random.u64(..) >> random.u32(1..64)).max(1));
        assert_eq!(long_division(dividend, divisor), (dividend / divisor, dividend % divisor));
        assert_eq!(std::format!("{}", Number(dividend)), std::format!("{dividend}"));
    }
}
