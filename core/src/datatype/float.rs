//! The floating-point formats that Rust has no type for, and IEEE arithmetic on them in software.
//!
//! Results round to nearest, ties to even. Every NaN comes out as the one positive quiet NaN.

/// A binary interchange format of at most 128 bits.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

/// A magnitude. A finite one is `significand * 2^exponent`, with the significand's top bit at [`TOP`].
#[derive(Clone, Copy)]
enum Magnitude {
    Zero,
    Finite { exponent: i32, significand: u128 },
    Infinite,
    Nan,
}

/// Leaves room for a carry above a significand, and for 13 guard bits below the longest.
const TOP: u32 = 125;

/// Shifts right, and sets the lowest bit if any was lost: enough for rounding to see.
fn shift_sticky(value: u128, by: u32) -> u128 {
    let kept = value.checked_shr(by).unwrap_or(0);
    kept | u128::from(kept.checked_shl(by).unwrap_or(0) != value)
}

impl Magnitude {
    fn new(exponent: i32, significand: u128) -> Self {
        let Some(top) = significand.checked_ilog2() else { return Self::Zero };
        let significand =
            if top > TOP { shift_sticky(significand, top - TOP) } else { significand << (TOP - top) };
        Self::Finite { exponent: exponent + top as i32 - TOP as i32, significand }
    }
}

impl Format {
    pub const HALF: Self = Self { exponent_bits: 5, fraction_bits: 10 };
    pub const SINGLE: Self = Self { exponent_bits: 8, fraction_bits: 23 };
    pub const DOUBLE: Self = Self { exponent_bits: 11, fraction_bits: 52 };
    pub const QUAD: Self = Self { exponent_bits: 15, fraction_bits: 112 };

    pub const fn sign(self) -> u128 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    pub const fn infinity(self) -> u128 {
        self.sign() - (1 << self.fraction_bits)
    }

    pub const fn nan(self) -> u128 {
        self.infinity() | 1 << (self.fraction_bits - 1)
    }

    pub const fn is_nan(self, bits: u128) -> bool {
        bits & !self.sign() > self.infinity()
    }

    /// The power of two that the smallest subnormal number is.
    const fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1)) - self.fraction_bits as i32
    }

    fn decode(self, bits: u128) -> (bool, Magnitude) {
        let (negative, bits) = (bits & self.sign() != 0, bits & !self.sign());
        if bits >= self.infinity() {
            return (negative, if bits == self.infinity() { Magnitude::Infinite } else { Magnitude::Nan });
        }
        // Taking all but one from the exponent field leaves the implicit bit of a normal number.
        let scale = (bits >> self.fraction_bits).saturating_sub(1);
        (negative, Magnitude::new(self.least_exponent() + scale as i32, bits - (scale << self.fraction_bits)))
    }

    fn encode(self, negative: bool, magnitude: Magnitude) -> u128 {
        let bits = match magnitude {
            Magnitude::Nan => return self.nan(),
            Magnitude::Zero => 0,
            Magnitude::Infinite => self.infinity(),
            Magnitude::Finite { exponent, significand } => {
                let last_place = (exponent + (TOP - self.fraction_bits) as i32).max(self.least_exponent());
                let quarters = shift_sticky(significand, (last_place - exponent) as u32 - 2);
                let rounded = (quarters + 1 + (quarters >> 2 & 1)) >> 2;
                // The implicit bit, and a carry out of rounding, add themselves to the exponent field.
                let scale = (last_place - self.least_exponent()).min(1 << self.exponent_bits) as u128;
                ((scale << self.fraction_bits) + rounded).min(self.infinity())
            }
        };
        if negative { bits | self.sign() } else { bits }
    }

    pub fn convert(self, bits: u128, to: Self) -> u128 {
        let (negative, magnitude) = self.decode(bits);
        to.encode(negative, magnitude)
    }

    pub fn add(self, a: u128, b: u128) -> u128 {
        use Magnitude::*;
        let (larger, smaller) = if a & !self.sign() >= b & !self.sign() { (a, b) } else { (b, a) };
        let ((negative, larger), (other_sign, smaller)) = (self.decode(larger), self.decode(smaller));
        let opposed = negative != other_sign;
        let sum = match (larger, smaller) {
            (Infinite, Infinite) if opposed => Nan,
            (Finite { exponent, significand }, Finite { exponent: lower, significand: other }) => {
                let other = shift_sticky(other, (exponent - lower) as u32);
                Magnitude::new(exponent, if opposed { significand - other } else { significand + other })
            }
            _ => larger,
        };
        self.encode(negative && !(opposed && matches!(sum, Zero)), sum)
    }

    pub fn multiply(self, a: u128, b: u128) -> u128 {
        use Magnitude::*;
        let ((a_sign, a), (b_sign, b)) = (self.decode(a), self.decode(b));
        let product = match (a, b) {
            (Nan, _) | (_, Nan) | (Infinite, Zero) | (Zero, Infinite) => Nan,
            (Infinite, _) | (_, Infinite) => Infinite,
            (Zero, _) | (_, Zero) => Zero,
            (Finite { exponent, significand: a }, Finite { exponent: other, significand: b }) => {
                let halves = |value: u128| (value >> 64, value as u64 as u128);
                let ((a_high, a_low), (b_high, b_low)) = (halves(a), halves(b));
                let (carry, lowest) = halves(a_low * b_low);
                let (carry, low) = halves(a_high * b_low + a_low * b_high + carry);
                Magnitude::new(
                    exponent + other + 128,
                    (a_high * b_high + carry) | u128::from(low | lowest != 0),
                )
            }
        };
        self.encode(a_sign != b_sign, product)
    }
}

/// A number whose value is given by its bits in a [`Format`].
pub trait Binary: Copy {
    const FORMAT: Format;

    /// The number that these bytes, read as an integer, are in memory.
    fn from_memory(memory: u128) -> Self;

    fn memory(self) -> u128;

    fn with_bits(bits: u128) -> Self {
        Self::from_memory(bits)
    }

    fn bits(self) -> u128 {
        self.memory()
    }
}

/// IEEE binary16.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Half(u16);

/// IEEE binary128.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Quad(u128);

macro_rules! binary {
    ($($type:ty: $format:ident, $from:expr, $to:expr;)*) => {$(
        impl Binary for $type {
            const FORMAT: Format = Format::$format;

            fn from_memory(memory: u128) -> Self {
                $from(memory as _)
            }

            fn memory(self) -> u128 {
                $to(self).into()
            }
        }
    )*};
}

binary! {
    Half: HALF, Half, |Half(bits)| bits;
    f32: SINGLE, f32::from_bits, f32::to_bits;
    f64: DOUBLE, f64::from_bits, f64::to_bits;
    Quad: QUAD, Quad, |Quad(bits)| bits;
}

/// The x87's 80 bits, in 16 bytes. Unlike the interchange formats it stores its integer bit.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct LongDouble(u128);
#[cfg(all(not(target_arch = "x86_64"), target_pointer_width = "64"))]
pub type LongDouble = Quad;
#[cfg(not(any(target_arch = "x86_64", target_pointer_width = "64")))]
pub type LongDouble = f64;

#[cfg(target_arch = "x86_64")]
impl Binary for LongDouble {
    const FORMAT: Format = Format { exponent_bits: 15, fraction_bits: 63 };

    fn from_memory(memory: u128) -> Self {
        Self(memory)
    }

    fn memory(self) -> u128 {
        self.0
    }

    fn with_bits(bits: u128) -> Self {
        let integer_bit = u128::from(bits & Self::FORMAT.infinity() != 0);
        Self((bits >> 63) << 64 | integer_bit << 63 | bits & i64::MAX as u128)
    }

    fn bits(self) -> u128 {
        u128::from((self.0 >> 64) as u16) << 63 | self.0 & i64::MAX as u128
    }
}
