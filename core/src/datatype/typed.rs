//! Rust types that know their layout.

use super::{Block, Layout, Primitive};

/// A type that can be sent. Declare a struct with [`element!`](crate::element) to make it one.
///
/// # Safety
///
/// [`LAYOUT`](Self::LAYOUT) must have a lower bound of zero and the type's size as its extent, and its
/// data must be bytes that are initialised in every value: no padding.
#[diagnostic::on_unimplemented(note = "numbers, `bool`, `char`, arrays and `element!` structs can be sent")]
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// Where the data of a value lies.
    const LAYOUT: &'static Layout<'static>;
}

/// A type that can be received, since a peer may send any bytes.
///
/// # Safety
///
/// Any bytes in the places of [`Element::LAYOUT`] must make a valid value, whatever the other bytes are.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be received, because not all bytes make a valid value of it",
    note = "use an integer in place of a `bool` or a `char`"
)]
pub unsafe trait AnyBytes: Element {}

/// An [`Element`] that is not an array, so that a reference to it is a buffer of one item.
pub trait Single: Element {}

/// A complex number, laid out as in C.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Complex<T> {
    /// The real part.
    pub re: T,
    /// The imaginary part.
    pub im: T,
}

/// A value and where it was found, for [`MinLoc`](crate::reduce::MinLoc) and
/// [`MaxLoc`](crate::reduce::MaxLoc).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct ValueIndex<V, I = i32> {
    /// What is compared.
    pub value: V,
    /// What travels with it. Among equal values the lowest index wins.
    pub index: I,
}

macro_rules! primitives {
    ($($type:ty: $primitive:expr),* $(,)?) => {$(
        // SAFETY: the type has no padding, and is as large as the primitive.
        unsafe impl Element for $type {
            const LAYOUT: &'static Layout<'static> = {
                use Primitive::*;
                assert!($primitive.size() == size_of::<Self>());
                &Layout::primitive($primitive)
            };
        }

        impl Single for $type {}
    )*};
}

macro_rules! numbers {
    ($($type:ty: $primitive:expr),* $(,)?) => {$(
        primitives!($type: $primitive);
        // SAFETY: every pattern of bits is a number.
        unsafe impl AnyBytes for $type {}
    )*};
}

primitives!(bool: Bool8, char: U32);
numbers! {
    i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: if isize::BITS == 64 { I64 } else { I32 },
    u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: if usize::BITS == 64 { U64 } else { U32 },
    f32: F32, f64: F64, Complex<f32>: ComplexF32, Complex<f64>: ComplexF64,
}

// SAFETY: an array is its elements, each the size of `T` after the last.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const LAYOUT: &'static Layout<'static> = &Layout::of::<Self>(Layout::contiguous(N as u64, T::LAYOUT));
}

// SAFETY: an array is valid if its elements are.
unsafe impl<T: AnyBytes, const N: usize> AnyBytes for [T; N] {}

// SAFETY: the blocks are the two fields, where the compiler put them.
unsafe impl<V: Element, I: Element> Element for ValueIndex<V, I> {
    const LAYOUT: &'static Layout<'static> = crate::element!(@layout value: V, index: I);
}

impl<V: Element, I: Element> Single for ValueIndex<V, I> {}

// SAFETY: the pair is valid if its fields are.
unsafe impl<V: AnyBytes, I: AnyBytes> AnyBytes for ValueIndex<V, I> {}

impl Layout<'static> {
    /// Gives `fields` the bounds of `T`.
    #[doc(hidden)]
    pub const fn of<T>(fields: Result<Self, super::LayoutError>) -> Self {
        Self::expect(Self::expect(fields).resized(0, size_of::<T>() as i64))
    }
}

impl Block<'static> {
    /// A field of type `T` at `offset`.
    #[doc(hidden)]
    pub const fn of<T: Element>(offset: usize) -> Self {
        Self::new(offset as i64, 1, T::LAYOUT)
    }
}

/// Declares a struct that can be sent and, if all its fields can, received.
///
/// Fields travel in the order of their declaration, and padding does not travel. A `#[repr(C)]` struct
/// without padding is copied fastest, as one run of bytes.
///
/// ```
/// #![forbid(unsafe_code)]
/// use dunlin_core::datatype::{AnyBytes, Element};
///
/// dunlin_core::element! {
///     #[derive(Clone, Copy)]
///     pub struct Particle {
///         pub position: [f64; 3],
///         pub species: u8,
///     }
/// }
///
/// fn receivable<T: AnyBytes>() {}
/// receivable::<Particle>();
/// assert_eq!((Particle::LAYOUT.size(), Particle::LAYOUT.extent()), (25, 32));
/// ```
///
/// A struct with a `bool` or a `char` can only be sent:
///
/// ```compile_fail,E0277
/// dunlin_core::element! {
///     #[derive(Clone, Copy)]
///     struct Vote { yes: bool }
/// }
///
/// fn receivable<T: dunlin_core::datatype::AnyBytes>() {}
/// receivable::<Vote>();
/// ```
///
/// The offsets are the compiler's, whatever `core` means where it is used:
///
/// ```standalone_crate
/// extern crate self as core;
///
/// dunlin_core::element! {
///     #[derive(Clone, Copy)]
///     struct Count { value: u8 }
/// }
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! element {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty),* $(,)?
        }
    )*) => {$(
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type),*
        }

        // An attribute may rewrite the struct. This compiles only if it still has just these fields.
        const _: fn($name) = |$name { $($field),* }| {
            $(let _: *const $type = &raw const $field;)*
        };

        // SAFETY: the blocks are the fields, where the compiler put them.
        unsafe impl $crate::datatype::Element for $name {
            const LAYOUT: &'static $crate::datatype::Layout<'static> = $crate::element!(@layout $($field: $type),*);
        }

        impl $crate::datatype::Single for $name {}

        // SAFETY: the struct is valid if its fields are. The `for` makes a bound that does not hold
        // withhold the trait, where it would otherwise be an error.
        unsafe impl $crate::datatype::AnyBytes for $name where $(for<'any> $type: $crate::datatype::AnyBytes),* {}
    )*};
    (@layout $($field:ident: $type:ty),*) => {
        &$crate::datatype::Layout::of::<Self>($crate::datatype::Layout::from_chain(const {
            &$crate::datatype::Block::chain([
                $($crate::datatype::Block::of::<$type>($crate::datatype::offset_of!(Self, $field))),*
            ])
        }))
    };
}
