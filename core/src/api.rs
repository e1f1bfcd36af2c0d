//! The safe, typed interface.
//!
//! A method of [`Communicator`] only describes an [`Operation`]: its buffers, and a [`Launch`] that hands
//! them to the engine. `operation` runs any description to its end, and `pending` starts any without
//! waiting. Those two alone decide how long a buffer stays lent.

#[cfg(feature = "alloc")]
mod any_length;
#[allow(unsafe_code)]
mod blocks;
#[allow(unsafe_code)]
pub(crate) mod buffer;
mod buffered;
#[cfg(feature = "alloc")]
mod caching;
mod collectives;
#[allow(unsafe_code)]
mod communicator;
#[cfg(feature = "fast")]
mod counters;
mod create;
#[allow(unsafe_code)]
mod deadline;
#[allow(unsafe_code)]
mod futures;
mod general;
mod group;
#[cfg(feature = "fast")]
#[allow(unsafe_code)]
mod loan;
#[allow(unsafe_code)]
mod operation;
#[allow(unsafe_code)]
mod operator;
#[allow(unsafe_code)]
mod packing;
#[allow(unsafe_code)]
mod pending;
mod point_to_point;
mod probe;
#[allow(unsafe_code)]
pub(crate) mod raw_window;
mod recovery;
mod reductions;
#[allow(unsafe_code)]
mod request;
#[allow(unsafe_code)]
mod runtimes;
#[allow(unsafe_code)]
mod scope;
#[allow(unsafe_code)]
mod selected;
#[cfg(feature = "serde")]
mod serialized;
#[allow(unsafe_code)]
mod storage;
#[allow(unsafe_code)]
mod strided;
#[allow(unsafe_code)]
pub(crate) mod try_send;
#[allow(unsafe_code)]
mod waiting;
#[allow(unsafe_code)]
mod window;

pub use blocks::Varying;
pub use buffer::Owned;
#[cfg(feature = "alloc")]
pub use caching::BorrowedCommunicator;
pub use communicator::Communicator;
pub use create::Construction;
pub use deadline::{Deadline, wait_all_until, wait_any_until, wait_some_until};
pub use futures::{CommunicatorFuture, RequestFuture};
pub use general::Completer;
pub use group::Group;
#[cfg(feature = "fast")]
pub use loan::{Borrowed, Loan};
pub use operation::Operation;
pub use packing::Packing;
pub use probe::Message;
pub use request::{Failed, Persistent, Request};
pub use runtimes::{Idle, LocalRuntime, SharedRuntime};
pub use scope::Scope;
pub use selected::{Selected, SelectedMut};
#[cfg(feature = "serde")]
pub use serialized::SerdeError;
pub use storage::Storage;
pub use strided::{Strided, StridedMut};
pub use waiting::{Waitable, test_all, test_any, test_some, wait_all, wait_any, wait_some};
pub use window::{Accumulate, Epoch, Window};

pub use self::buffered::Senders;
pub use self::operator::Operator;

/// What can be sent from and received into.
///
/// | Buffer | Sent from | Received into | Outside a [scope](crate::Scope) |
/// |---|---|---|---|
/// | `&value`, `&slice`, `&array`, `&vec` | yes | | if `'static` |
/// | `&mut value`, `&mut slice`, `&mut array`, `&mut vec` | yes | yes | if `'static` |
/// | `Vec<T>`, `Box<[T]>`, `Box<T>`, [`Owned`] | yes | yes | yes |
/// | `Arc<[T]>`, `Arc<T>` | yes | | yes |
/// | `&str`, `&String` | yes | | if `'static` |
/// | `String`, `Box<str>`, `Arc<str>` | yes | | yes |
/// | [`Strided`], [`Selected`] | yes | | if `'static` |
/// | [`StridedMut`], [`SelectedMut`] | yes | yes | if `'static` |
/// | `Option` of any of them, where `None` is empty | alike | alike | alike |
///
/// The items are any [`Element`](crate::datatype::Element), and to be received they must be
/// [`Receivable`](crate::datatype::Receivable). Text is sent as its bytes. A receive fills a buffer's present length:
/// a `Vec` never grows. `Vec`, `String`, `Box` and `Arc` need the feature `alloc`.
///
/// A buffer is moved into the call, so pass `&mut *slice` to use a `&mut` variable again afterwards.
pub mod buffers {
    pub use super::blocks::{Blocks, BlocksMut};
    pub use super::buffer::{Buffers, Dense, Elements, Source, Target};
}

/// The kinds of [`Operation`]. Programs seldom need to name them.
pub mod kind {
    pub use super::buffered::Flushing;
    pub use super::collectives::Moving;
    pub use super::operation::{Launch, Repeatable};
    pub use super::point_to_point::{Exchanging, Receiving, Sending};
    pub use super::recovery::Agreeing;
    pub use super::reductions::Reducing;
}

/// Keeps other crates from implementing a trait whose hidden items `unsafe` code relies on.
mod sealed {
    pub trait Sealed {}

    /// A kind of operation that leaves a persistent request inactive.
    pub trait Restartable {}
}
