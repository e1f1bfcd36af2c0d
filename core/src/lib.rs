//! The engine of Dunlin and its safe, typed interface: all of MPI's logic, with no allocator, I/O, clock or
//! thread.
//!
//! Programs on Linux use the crate `dunlin`, which exports all of this and joins a job. So do the examples:
//!
//! ```
//! use dunlin::reduce::Sum;
//!
//! let mpi = dunlin::init()?;
//! let world = mpi.world();
//! let mut total = 0;
//! world.all_reduce(&1, &mut total, Sum).run()?;
//! assert_eq!(total, world.size());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | send, receive, and call collectives | [`Communicator`] |
//! | choose between blocking, nonblocking and persistent | [`Operation`] |
//! | know what can be a buffer | [`buffers`], [`Element`](trait@Element), [`Strided`], [`Selected`], [`Varying`] |
//! | write and read a message in place, in shared memory | `Communicator::loan`, with the feature `fast` |
//! | turn a buffer into bytes, and back | [`Packing`] |
//! | have many requests borrow at once | [`Communicator::scope`] |
//! | wait for one of several | [`wait_any`] |
//! | give up on a wait, or on a slow receiver | [`Deadline`], [`Operation::try_run`] |
//! | read and write other ranks' memory | [`Window`] |
//! | reduce | [`reduce`], [`Operator`] |
//! | run without an operating system | [`LocalRuntime`], [`SharedRuntime`], [`Storage`], [`Limits`] |
//! | write a transport, a runtime or a binding | [`transport`], [`Runtime`], [`Engine`], [`raw`] |
//! | go on after a death | [`Communicator::shrink`] |
//! | add a protocol | [`service`] |
//!
//! The feature `alloc` makes buffers of `Vec`, `Box` and `Arc`, `derive` gives `#[derive(Element)]`, and `serde` sends
//! whatever serde can serialize. The feature `fast`, which `dunlin` turns on, gives
//! up small code for speed: it inlines, matches deep queues in constant time, and serves [crowded](Job::crowded) jobs.

#![no_std]
#![deny(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(test)]
extern crate std;

mod api;
mod collective;
mod comm;
mod counters;
mod create;
pub mod datatype;
mod engine;
mod error;
mod group;
mod limits;
mod matching;
mod memory;
mod rank;
mod recovery;
pub mod reduce;
#[allow(unsafe_code)]
mod runtime;
mod sort;
mod thrift;
pub mod transport;
mod tree;
mod window;
mod wire;

pub use api::*;
pub use comm::{Axis, Edge, Graph, Grid, Neighbors, Topology, balance_dimensions};

#[cfg(feature = "fast")]
pub use counters::PeerCounters;
pub use counters::{Counter, CounterKind, Counters};
pub use datatype::Element;
/// Makes a struct an [`Element`](trait@Element).
#[cfg(feature = "derive")]
pub use dunlin_derive::CoreElement as Element;
pub use engine::{BUFFERED_OVERHEAD, Engine, SendMode, service};
pub use error::{Argument, Call, Error, Parties, Resource, Result};
pub use group::Comparison;
pub use limits::{Job, Limits};
pub use rank::{Rank, Status, Tag};
pub use runtime::Runtime;
pub use window::{LockMode, WindowError};

/// What the methods of an [`Engine`] take and give, for runtimes and language bindings.
pub mod raw {
    pub use crate::api::buffer::{with_source, with_target};
    pub use crate::api::raw_window::RawWindow;
    pub use crate::api::try_send::{send_until, try_send};
    pub use crate::collective::{Blocks, Shares};
    pub use crate::comm::CommId;
    pub use crate::create::Creation;
    #[cfg(feature = "fast")]
    pub use crate::engine::Continuation;
    pub use crate::engine::{
        Activity, Address, Attachment, BUFFERED_OVERHEAD, Collective, Combiner, CommFacts, Inspection,
        MessageId, Need, Outcome, PeerName, Progress, Reduction, RequestId, UserFunction, Work, YieldHook,
    };
    #[cfg(feature = "fast")]
    pub use crate::engine::{Column, InPlace, LOAN_ALIGNMENT, Observer, Passage, Row};
    pub use crate::group::GroupId;
    pub use crate::window::{
        Access, Awaited, Direct, Effect, Exposure, Flavor, HasWaiters, Immediate, Issued, Next, OpenEpoch,
        Sharing, Synchronization, Synchronize, Update, WindowId, WindowMemory,
    };
    pub use crate::wire::Reader;

    /// Keeps code, and the stack that it needs, out of its caller. Give it a `move` closure: what that captures is then
    /// copied only on the way here, and can otherwise stay in registers.
    #[cfg_attr(feature = "fast", inline(never))]
    pub fn in_own_frame<R>(code: impl FnOnce() -> R) -> R {
        code()
    }
}

pub(crate) use raw::{GroupId, PeerName, RequestId, in_own_frame};

/// Whether small code matters more than the last cycle, as it does without the feature `fast`.
#[doc(hidden)]
pub const SMALL_CODE: bool = !cfg!(feature = "fast");

/// [`in_own_frame`] for rare code.
#[cfg_attr(feature = "fast", cold, inline(never))]
fn out_of_line<R>(rare: impl FnOnce() -> R) -> R {
    rare()
}

/// Declares the public name of a pool's entries.
macro_rules! public_id {
    ($(#[$doc:meta])* $name:ident($entry:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub(crate) $crate::memory::Id<$entry>);

        impl $name {
            /// The id as a number from 2²³ to 2²⁷ − 1, whose low 23 bits tell live ids apart.
            #[inline]
            pub const fn bits(self) -> u32 {
                self.0.bits()
            }

            /// The id with these [`bits`](Self::bits), if there can be one. The engine checks it when it
            /// is used.
            #[cfg_attr(feature = "fast", inline(always))]
            pub const fn from_bits(bits: u32) -> Option<Self> {
                match $crate::memory::Id::from_bits(bits) {
                    Some(id) => Some(Self(id)),
                    None => None,
                }
            }
        }
    };
}

pub(crate) use public_id;
