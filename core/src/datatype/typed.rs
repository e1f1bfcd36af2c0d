//! Rust types that know their layout.

use core::marker::PhantomData;

use super::{Block, Layout, Primitive};

/// A type that can be sent: a number, a `bool`, a `char`, or an array, a tuple or a struct of such.
///
/// A struct becomes one with `#[derive(Element)]`, or by being declared in [`element!`](crate::element). It is then also
/// [`Receivable`] and [`AnyBytes`] if all its fields are. Fields travel in the order of their declaration, and padding
/// does not travel. A `#[repr(C)]` struct without padding is copied fastest, as one run of bytes.
///
/// ```
/// #![forbid(unsafe_code)]
/// use dunlin::Element;
///
/// #[derive(Clone, Copy, Element)]
/// struct Particle<T, const AXES: usize> {
///     position: [T; AXES],
///     species: Species,
/// }
///
/// #[derive(Clone, Copy, Element)]
/// struct Species(u8);
///
/// let layout = Particle::<f64, 3>::LAYOUT;
/// assert_eq!((layout.size(), layout.extent()), (25, 32));
/// ```
///
/// Each field must be an `Element`:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, dunlin::Element)]
/// struct Name(&'static str);
/// ```
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, dunlin::Element)]
/// struct Wrapper<T>(T);
///
/// let _ = dunlin::Packing::Native.size(&Wrapper("sea"));
/// ```
///
/// An enum is none, because a peer could send a variant that does not exist:
///
/// ```compile_fail
/// #[derive(Clone, Copy, dunlin::Element)]
/// enum Phase { Solid, Liquid }
/// ```
///
/// # Safety
///
/// [`LAYOUT`](Self::LAYOUT) must have a lower bound of zero and the type's size as its extent, and its
/// data must be bytes that are initialised in every value: no padding.
#[diagnostic::on_unimplemented(
    note = "numbers, `bool`, `char`, arrays, tuples and structs with `#[derive(Element)]` can be sent"
)]
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// Where the data of a value lies.
    const LAYOUT: &'static Layout<'static>;
}

/// A type that can be received. A peer may send any bytes, so that is an [`Element`] with no `char` in it.
///
/// A `bool` is received as `true` unless its byte is zero.
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, dunlin::Element)]
/// struct Wrapper<T>(T);
///
/// let _ = dunlin::Packing::Native.unpack(&[255; 5], &mut Wrapper((true, 'a')));
/// ```
///
/// # Safety
///
/// Any bytes in the places of [`Element::LAYOUT`] must make a valid value, whatever the other bytes are, as long as each
/// [`Bool8`](Primitive::Bool8) is 0 or 1.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be received, because not all bytes make a valid value of it",
    note = "use a `u32` in place of a `char`"
)]
pub unsafe trait Receivable: Element {}

/// A type for memory that other ranks write in place, such as a window's: a [`Receivable`] with no `bool` in it.
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, dunlin::Element)]
/// struct Vote { yes: bool }
///
/// # let mpi = dunlin::init().unwrap();
/// let _ = mpi.world().allocate_window(1, Vote { yes: true });
/// ```
///
/// # Safety
///
/// Any bytes in the places of [`Element::LAYOUT`] must make a valid value, whatever the other bytes are.
#[diagnostic::on_unimplemented(
    message = "other ranks cannot write `{Self}` in place, because not all bytes make a valid value of it",
    note = "use an integer in place of a `bool` or a `char`"
)]
pub unsafe trait AnyBytes: Receivable {}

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
        unsafe impl Receivable for $type {}
        // SAFETY: likewise.
        unsafe impl AnyBytes for $type {}
    )*};
}

primitives!(bool: Bool8, char: U32);
numbers! {
    i8: I8, i16: I16, i32: I32, i64: I64, i128: I128, isize: if isize::BITS == 64 { I64 } else { I32 },
    u8: U8, u16: U16, u32: U32, u64: U64, u128: U128, usize: if usize::BITS == 64 { U64 } else { U32 },
    f32: F32, f64: F64, Complex<f32>: ComplexF32, Complex<f64>: ComplexF64,
}

// SAFETY: it is one `Bool8`.
unsafe impl Receivable for bool {}

// SAFETY: an array is its elements, each the size of `T` after the last.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    const LAYOUT: &'static Layout<'static> = &Layout::of::<Self>(Layout::contiguous(N as u64, T::LAYOUT));
}

// SAFETY: an array is valid if its elements are.
unsafe impl<T: Receivable, const N: usize> Receivable for [T; N] {}

// SAFETY: likewise.
unsafe impl<T: AnyBytes, const N: usize> AnyBytes for [T; N] {}

crate::element!(@impl [<V, I>] ValueIndex<V, I>, [] value: V, index: I);
crate::element!(@fields [<T: ?Sized>] PhantomData<T>, [] (PhantomData));

macro_rules! tuples {
    (@any $type:ident) => { _ };
    ($(($($field:tt: $type:ident),*))*) => {$(
        crate::element!(@fields [<$($type),*>] ($($type,)*), [] (($(tuples!(@any $type),)*)) $($field: $type),*);
    )*};
}

tuples! {
    (0: A)
    (0: A, 1: B)
    (0: A, 1: B, 2: C)
    (0: A, 1: B, 2: C, 3: D)
    (0: A, 1: B, 2: C, 3: D, 4: E)
    (0: A, 1: B, 2: C, 3: D, 4: E, 5: F)
    (0: A, 1: B, 2: C, 3: D, 4: E, 5: F, 6: G)
    (0: A, 1: B, 2: C, 3: D, 4: E, 5: F, 6: G, 7: H)
}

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

/// Declares a struct that is an [`Element`], as `#[derive(Element)]` would, with no procedural macro to compile. It
/// takes only structs with named fields and no generics.
///
/// ```
/// #![forbid(unsafe_code)]
/// use dunlin_core::datatype::{Element, Receivable};
///
/// dunlin_core::element! {
///     #[derive(Clone, Copy)]
///     pub struct Particle {
///         pub position: [f64; 3],
///         pub species: u8,
///     }
/// }
///
/// fn receivable<T: Receivable>() {}
/// receivable::<Particle>();
/// assert_eq!((Particle::LAYOUT.size(), Particle::LAYOUT.extent()), (25, 32));
/// ```
///
/// A struct with a `char` can only be sent:
///
/// ```compile_fail,E0277
/// dunlin_core::element! {
///     #[derive(Clone, Copy)]
///     struct Key { letter: char }
/// }
///
/// fn receivable<T: dunlin_core::datatype::Receivable>() {}
/// receivable::<Key>();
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

        $crate::element!(@impl [] $name, [] $($field: $type),*);
    )*};
    // The rest is for this crate and its derive only: generics, a type, its bounds, and its fields.
    (@impl $generics:tt $name:ty, $bounds:tt $($field:tt: $type:ty),*) => {
        $crate::element!(@fields $generics $name, $bounds (Self { $($field: _),* }) $($field: $type),*);
    };
    (@fields [$($generics:tt)*] $name:ty, [$($bounds:tt)*] ($all_fields:pat) $($field:tt: $type:ty),*) => {
        // SAFETY: the blocks are the fields, where the compiler put them.
        unsafe impl $($generics)* $crate::datatype::Element for $name
        where
            $($bounds)*
            $($type: $crate::datatype::Element,)*
            Self: $crate::datatype::marker::Copy + $crate::datatype::marker::Send + $crate::datatype::marker::Sync + 'static,
        {
            const LAYOUT: &'static $crate::datatype::Layout<'static> = {
                // An attribute may rewrite a struct. This compiles only if it still has just these fields.
                let _ = |value: Self| {
                    let $all_fields = value;
                    $(let _: *const $type = &raw const value.$field;)*
                };
                &$crate::datatype::Layout::of::<Self>($crate::datatype::Layout::from_chain(const {
                    &$crate::datatype::Block::chain([
                        $($crate::datatype::Block::of::<$type>($crate::datatype::offset_of!(Self, $field))),*
                    ])
                }))
            };
        }

        impl $($generics)* $crate::datatype::Single for $name where $($bounds)* Self: $crate::datatype::Element {}

        // SAFETY: the struct is valid if its fields are. The `for` makes a bound that does not hold
        // withhold the trait, where it would otherwise be an error.
        unsafe impl $($generics)* $crate::datatype::Receivable for $name
        where
            $($bounds)*
            $(for<'any> $type: $crate::datatype::Receivable,)*
            Self: $crate::datatype::Element,
        {
        }

        // SAFETY: likewise.
        unsafe impl $($generics)* $crate::datatype::AnyBytes for $name
        where
            $($bounds)*
            $(for<'any> $type: $crate::datatype::AnyBytes,)*
            Self: $crate::datatype::Element,
        {
        }
    };
}
