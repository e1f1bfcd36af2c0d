//! The safe, typed interface.
//!
//! A method of [`Communicator`] only describes an [`Operation`]: its buffers, and a [`Launch`] that hands
//! them to the engine. `operation` runs any description to its end, and `pending` starts any without
//! waiting. Those two alone decide how long a buffer stays lent.

#[allow(unsafe_code)]
mod blocks;
#[allow(unsafe_code)]
pub(crate) mod buffer;
mod buffered;
mod collectives;
#[allow(unsafe_code)]
mod communicator;
#[cfg(feature = "fast")]
mod counters;
mod create;
#[allow(unsafe_code)]
mod futures;
mod general;
mod group;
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
mod reductions;
#[allow(unsafe_code)]
mod request;
#[allow(unsafe_code)]
mod runtimes;
#[allow(unsafe_code)]
mod scope;
#[allow(unsafe_code)]
mod selected;
#[allow(unsafe_code)]
mod storage;
#[allow(unsafe_code)]
mod strided;
#[allow(unsafe_code)]
mod waiting;
#[allow(unsafe_code)]
mod window;

pub use blocks::Varying;
pub use buffer::Owned;
pub use communicator::Communicator;
pub use create::Construction;
pub use futures::{CommunicatorFuture, RequestFuture};
pub use general::Completer;
pub use group::Group;
pub use operation::Operation;
pub use packing::Packing;
pub use probe::Message;
pub use request::{Failed, Persistent, Request};
pub use runtimes::{Idle, LocalRuntime, SharedRuntime};
pub use scope::Scope;
pub use selected::{Selected, SelectedMut};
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
/// | [`Strided`], [`Selected`] | yes | | if `'static` |
/// | [`StridedMut`], [`SelectedMut`] | yes | yes | if `'static` |
/// | `Option` of any of them, where `None` is empty | alike | alike | alike |
///
/// The items are any [`Element`](crate::datatype::Element), and to be received they must be
/// [`AnyBytes`](crate::datatype::AnyBytes). A receive fills a buffer's present length: a `Vec` never grows.
/// `Vec`, `Box` and `Arc` need the feature `alloc`.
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
    pub use super::reductions::Reducing;
}

/// Keeps other crates from implementing a trait whose hidden items `unsafe` code relies on.
mod sealed {
    pub trait Sealed {}

    /// A kind of operation that leaves a persistent request inactive.
    pub trait Restartable {}
}
