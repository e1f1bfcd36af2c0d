//! Datatypes: where the data of an element lies, and how it moves to and from a stream of packed bytes.
//!
//! A [`Layout`] describes one element. A [`Buffer`] or [`BufferMut`] puts a number of them at an
//! address. Rust types bring their layout along through [`Element`].
//!
//! ```
//! use dunlin_core::datatype::{Buffer, Element, Layout};
//!
//! let matrix = [[1u8, 2, 3], [4, 5, 6]];
//! let column = Layout::vector(2, 1, 3, u8::LAYOUT)?;
//! let second = matrix.as_flattened()[1..].as_ptr();
//! // SAFETY: the column lies within the matrix, and both outlive the buffer.
//! let buffer = unsafe { Buffer::new(second, 1, &column) }.unwrap();
//! let mut packed = [0; 2];
//! buffer.pack(0, &mut packed);
//! assert_eq!(packed, [2, 5]);
//! # Ok::<(), dunlin_core::datatype::LayoutError>(())
//! ```

mod arrangement;
mod array;
#[allow(unsafe_code)]
mod bools;
#[allow(unsafe_code)]
mod buffer;
mod build;
#[allow(unsafe_code)]
mod copy;
#[allow(unsafe_code)]
mod cursor;
#[allow(unsafe_code)]
mod external;
pub(crate) mod float;
mod items;
mod layout;
mod primitive;
#[allow(unsafe_code)]
mod runs;
#[cfg(test)]
#[allow(unsafe_code)]
pub(crate) mod tests;
#[allow(unsafe_code)]
mod typed;

// For `element!`, whose user can give the name `core` to a crate of their own.
#[doc(hidden)]
pub use core::{marker, mem::offset_of};

pub use arrangement::{Arrangement, Sequence};
pub use array::{Axis, Distribution, Order};
pub use buffer::{Buffer, BufferMut, Outline};
pub use build::LayoutError;
pub use layout::{Block, Layout};
pub use primitive::Primitive;
pub use runs::Run;
pub use typed::{AnyBytes, Complex, Element, Receivable, Single, ValueIndex};

pub(crate) use bools::normalize_bools;
