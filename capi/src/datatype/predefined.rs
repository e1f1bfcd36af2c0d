//! The named datatypes. The Fortran ones have the default kinds of gfortran.

use crate::attributes::Attributes;
use crate::prelude::*;
use dunlin_core::datatype::{Block, Layout, Primitive};
use dunlin_core::reduce::Kind;

pub struct Predefined {
    pub layout: Layout<'static>,
    pub kind: Kind,
}

/// The ABI keeps this many handles for datatypes, from `MPI_DATATYPE_NULL` up.
const HANDLES: usize = 256;

macro_rules! named {
    (
        scalars { $($($scalar:ident)|+ => $primitive:expr,)* }
        pairs { $($($pair:ident)|+ => ($value:ident, $index:ident),)* }
    ) => {
        #[inline]
        pub const fn find(datatype: MPI_Datatype) -> Option<&'static Predefined> {
            use Primitive::*;
            Some(match datatype {
                $($($scalar)|+ => const {
                    &Predefined { layout: Layout::primitive($primitive), kind: Kind::Scalar($primitive) }
                },)*
                $($($pair)|+ => const {
                    const INDEX_OFFSET: usize = $value.size().next_multiple_of($index.alignment());
                    const FIELDS: [Block; 2] = Block::chain([
                        Block::new(0, 1, &Layout::primitive($value)),
                        Block::new(INDEX_OFFSET as i64, 1, &Layout::primitive($index)),
                    ]);
                    const LAYOUT: Layout = Layout::expect(Layout::from_chain(&FIELDS));
                    &Predefined { layout: LAYOUT, kind: Kind::Pair($value, $index) }
                },)*
                _ => return None,
            })
        }
    };
}

named! {
    scalars {
        MPI_BYTE => Byte,
        MPI_PACKED | MPI_CHARACTER => Opaque,
        MPI_WCHAR => WideChar,
        // The standard gives `char` no operations, but programs rely on them.
        MPI_CHAR => if c_char::MIN == 0 { U8 } else { I8 },
        MPI_SIGNED_CHAR | MPI_INT8_T | MPI_INTEGER1 => I8,
        MPI_SHORT | MPI_INT16_T | MPI_INTEGER2 => I16,
        MPI_INT | MPI_INT32_T | MPI_INTEGER | MPI_INTEGER4 => I32,
        MPI_LONG_LONG | MPI_INT64_T | MPI_INTEGER8 | MPI_AINT | MPI_COUNT | MPI_OFFSET => I64,
        MPI_INTEGER16 => I128,
        MPI_UNSIGNED_CHAR | MPI_UINT8_T => U8,
        MPI_UNSIGNED_SHORT | MPI_UINT16_T => U16,
        MPI_UNSIGNED | MPI_UINT32_T => U32,
        MPI_UNSIGNED_LONG_LONG | MPI_UINT64_T => U64,
        MPI_LONG => Long,
        MPI_UNSIGNED_LONG => UnsignedLong,
        MPI_C_BOOL | MPI_CXX_BOOL | MPI_LOGICAL1 => Bool8,
        MPI_LOGICAL2 => Bool16,
        MPI_LOGICAL | MPI_LOGICAL4 => Bool32,
        MPI_LOGICAL8 => Bool64,
        MPI_LOGICAL16 => Bool128,
        MPI_REAL2 => F16,
        MPI_FLOAT | MPI_REAL | MPI_REAL4 => F32,
        MPI_DOUBLE | MPI_DOUBLE_PRECISION | MPI_REAL8 => F64,
        MPI_REAL16 => F128,
        MPI_LONG_DOUBLE => LongDouble,
        MPI_COMPLEX4 => ComplexF16,
        MPI_C_FLOAT_COMPLEX | MPI_CXX_FLOAT_COMPLEX | MPI_COMPLEX | MPI_COMPLEX8 => ComplexF32,
        MPI_C_DOUBLE_COMPLEX | MPI_CXX_DOUBLE_COMPLEX | MPI_DOUBLE_COMPLEX | MPI_COMPLEX16 => ComplexF64,
        MPI_COMPLEX32 => ComplexF128,
        MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX => ComplexLongDouble,
    }
    pairs {
        MPI_SHORT_INT => (I16, I32),
        MPI_2INT | MPI_2INTEGER => (I32, I32),
        MPI_LONG_INT => (Long, I32),
        MPI_FLOAT_INT => (F32, I32),
        MPI_DOUBLE_INT => (F64, I32),
        MPI_LONG_DOUBLE_INT => (LongDouble, I32),
        MPI_2REAL => (F32, F32),
        MPI_2DOUBLE_PRECISION => (F64, F64),
    }
}

const _: () = assert!(size_of::<MPI_Aint>() == Primitive::I64.size());

/// The size of a named datatype without gaps. Zero for any other handle.
#[inline(always)]
pub fn dense_size(datatype: MPI_Datatype) -> u8 {
    static SIZES: [u8; HANDLES] = {
        let (mut sizes, mut index) = ([0; HANDLES], 0);
        while index < HANDLES {
            sizes[index] = match find(MPI_Datatype(MPI_DATATYPE_NULL.0 + index)) {
                Some(Predefined { layout, .. }) if layout.is_dense() => layout.size() as u8,
                _ => 0,
            };
            index += 1;
        }
        sizes
    };
    SIZES.get(datatype.0.wrapping_sub(MPI_DATATYPE_NULL.0)).copied().unwrap_or(0)
}

/// The attributes and name of a named datatype.
pub fn attributes(datatype: MPI_Datatype) -> Option<&'static Attributes<MPI_Datatype>> {
    static CACHES: [Attributes<MPI_Datatype>; HANDLES] = [const { Attributes::new() }; HANDLES];
    find(datatype).map(|_| &CACHES[datatype.0 - MPI_DATATYPE_NULL.0])
}
