//! The basic types from which every layout is built.

use core::ffi::c_long;

use super::float::LongDouble;

/// A basic type. MPI's names share one when they agree in size, arithmetic and external32 form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Primitive {
    /// A byte that has only the bitwise operations.
    Byte,
    /// A byte that has no operations: text, or packed data.
    Opaque,
    /// C's `wchar_t`, which has 2 bytes in external32.
    WideChar,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `i128`.
    I128,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// `u128`.
    U128,
    /// C's `long`, which has 4 bytes in external32.
    Long,
    /// C's `unsigned long`, which has 4 bytes in external32.
    UnsignedLong,
    /// A truth value of 8 bits. Zero is false.
    Bool8,
    /// A truth value of 16 bits.
    Bool16,
    /// A truth value of 32 bits.
    Bool32,
    /// A truth value of 64 bits.
    Bool64,
    /// A truth value of 128 bits.
    Bool128,
    /// IEEE binary16.
    F16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// IEEE binary128.
    F128,
    /// C's `long double`: the x87 format on x86-64, binary128 on other 64-bit targets, else `f64`.
    LongDouble,
    /// A complex number of two binary16.
    ComplexF16,
    /// A complex number of two `f32`.
    ComplexF32,
    /// A complex number of two `f64`.
    ComplexF64,
    /// A complex number of two binary128.
    ComplexF128,
    /// A complex number of two `long double`.
    ComplexLongDouble,
}

impl Primitive {
    /// Its bytes in memory.
    pub const fn size(self) -> usize {
        use Primitive::*;
        match self {
            Byte | Opaque | I8 | U8 | Bool8 => 1,
            I16 | U16 | Bool16 | F16 => 2,
            WideChar | I32 | U32 | Bool32 | F32 | ComplexF16 => 4,
            I64 | U64 | Bool64 | F64 | ComplexF32 => 8,
            I128 | U128 | Bool128 | F128 | ComplexF64 => 16,
            ComplexF128 => 32,
            Long | UnsignedLong => size_of::<c_long>(),
            LongDouble => size_of::<self::LongDouble>(),
            ComplexLongDouble => 2 * size_of::<self::LongDouble>(),
        }
    }

    /// The alignment that C gives it in a struct.
    pub const fn alignment(self) -> usize {
        match self.part().size() {
            8 => align_of::<u64>(),
            16 => align_of::<u128>(),
            size => size,
        }
    }

    /// Its bytes in external32.
    pub const fn external_size(self) -> usize {
        match self {
            Self::WideChar => 2,
            Self::Long | Self::UnsignedLong => 4,
            Self::LongDouble => 16,
            Self::ComplexLongDouble => 32,
            _ => self.size(),
        }
    }

    /// The type of each half of a complex number; any other type itself.
    pub(super) const fn part(self) -> Self {
        match self {
            Self::ComplexF16 => Self::F16,
            Self::ComplexF32 => Self::F32,
            Self::ComplexF64 => Self::F64,
            Self::ComplexF128 => Self::F128,
            Self::ComplexLongDouble => Self::LongDouble,
            _ => self,
        }
    }
}
