//! The arithmetic of each type of number.

use core::cmp::Ordering;
use core::ops::{BitAnd, BitOr, BitXor};

use crate::datatype::Complex;
use crate::datatype::float::{Binary, Half, Quad};

/// A number without padding, for which any bytes are valid. Nothing outside the crate can name this trait.
pub trait Value: Copy {
    /// Whether vector instructions exist for it.
    const NATIVE: bool;
    /// Whether its arithmetic is that of integers, which never rounds.
    const EXACT: bool;

    fn sum(self, other: Self) -> Self;

    fn product(self, other: Self) -> Self;
}

pub trait Ordered: Value {
    /// `None` if either is a NaN.
    fn compare(self, other: Self) -> Option<Ordering>;

    fn least(self, other: Self) -> Self;

    fn greatest(self, other: Self) -> Self;
}

pub trait Integer: Ordered + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> {
    fn is_true(self) -> bool;

    fn from_truth(truth: bool) -> Self;
}

pub trait Real: Ordered {
    fn negated(self) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            const NATIVE: bool = Self::BITS <= 64;
            const EXACT: bool = true;

            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn product(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }

        impl Ordered for $type {
            #[inline(always)]
            fn compare(self, other: Self) -> Option<Ordering> {
                Some(self.cmp(&other))
            }

            #[inline(always)]
            fn least(self, other: Self) -> Self {
                self.min(other)
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                self.max(other)
            }
        }

        impl Integer for $type {
            #[inline(always)]
            fn is_true(self) -> bool {
                self != 0
            }

            #[inline(always)]
            fn from_truth(truth: bool) -> Self {
                truth.into()
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);

/// Which NaN the hardware returns depends on the order of the operands, which the compiler may swap.
/// The choice is made on the bits, because among floats it may also take any NaN for any other.
macro_rules! one_nan {
    ($is_nan:expr, $bits:expr) => {
        Self::from_bits(if $is_nan { Self::FORMAT.nan() as _ } else { $bits })
    };
}

macro_rules! hardware_floats {
    ($($type:ty),*) => {$(
        impl Value for $type {
            const NATIVE: bool = true;
            const EXACT: bool = false;

            #[inline(always)]
            fn sum(self, other: Self) -> Self {
                let sum = self + other;
                one_nan!(sum.is_nan(), sum.to_bits())
            }

            #[inline(always)]
            fn product(self, other: Self) -> Self {
                let product = self * other;
                one_nan!(product.is_nan(), product.to_bits())
            }
        }

        /// Choosing both ways round differs only for two zeros, whose signs then combine.
        impl Ordered for $type {
            #[inline(always)]
            fn compare(self, other: Self) -> Option<Ordering> {
                self.partial_cmp(&other)
            }

            #[inline(always)]
            fn least(self, other: Self) -> Self {
                let choose = |a: Self, b: Self| if a < b { a } else { b }.to_bits();
                one_nan!(self.is_nan() | other.is_nan(), choose(self, other) | choose(other, self))
            }

            #[inline(always)]
            fn greatest(self, other: Self) -> Self {
                let choose = |a: Self, b: Self| if a > b { a } else { b }.to_bits();
                one_nan!(self.is_nan() | other.is_nan(), choose(self, other) & choose(other, self))
            }
        }

        impl Real for $type {
            #[inline(always)]
            fn negated(self) -> Self {
                -self
            }
        }
    )*};
}

hardware_floats!(f32, f64);

/// A format that Rust has no type for.
pub trait Emulated: Binary {
    fn add(self, other: Self) -> Self {
        Self::with_bits(Self::FORMAT.add(self.bits(), other.bits()))
    }

    fn multiply(self, other: Self) -> Self {
        Self::with_bits(Self::FORMAT.multiply(self.bits(), other.bits()))
    }

    /// An integer that sorts as the number does, with -0 at -1 and +0 at 0. `None` for a NaN.
    fn rank(self) -> Option<i128> {
        let (bits, sign) = (self.bits(), Self::FORMAT.sign());
        (!Self::FORMAT.is_nan(bits)).then_some(if bits & sign == 0 { bits } else { !(bits ^ sign) } as i128)
    }

    fn choose(self, other: Self, wanted: Ordering) -> Self {
        Self::with_bits(match (self.rank(), other.rank()) {
            (Some(a), Some(b)) => if a.cmp(&b) == wanted { self } else { other }.bits(),
            _ => Self::FORMAT.nan(),
        })
    }
}

impl Emulated for Half {}
impl Emulated for Quad {}

impl<T: Emulated> Value for T {
    const NATIVE: bool = false;
    const EXACT: bool = false;

    fn sum(self, other: Self) -> Self {
        self.add(other)
    }

    fn product(self, other: Self) -> Self {
        self.multiply(other)
    }
}

impl<T: Emulated> Ordered for T {
    fn compare(self, other: Self) -> Option<Ordering> {
        let one_zero = |rank: i128| rank + i128::from(rank < 0);
        Some(one_zero(self.rank()?).cmp(&one_zero(other.rank()?)))
    }

    fn least(self, other: Self) -> Self {
        self.choose(other, Ordering::Less)
    }

    fn greatest(self, other: Self) -> Self {
        self.choose(other, Ordering::Greater)
    }
}

impl<T: Emulated> Real for T {
    fn negated(self) -> Self {
        Self::with_bits(self.bits() ^ Self::FORMAT.sign())
    }
}

impl<T: Real> Value for Complex<T> {
    const NATIVE: bool = T::NATIVE;
    const EXACT: bool = false;

    #[inline(always)]
    fn sum(self, other: Self) -> Self {
        Self { re: self.re.sum(other.re), im: self.im.sum(other.im) }
    }

    #[inline(always)]
    fn product(self, other: Self) -> Self {
        Self {
            re: self.re.product(other.re).sum(self.im.product(other.im).negated()),
            im: self.re.product(other.im).sum(self.im.product(other.re)),
        }
    }
}
