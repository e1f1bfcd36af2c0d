//! MPI for Rust programs on Linux.
//!
//! [`init`] joins the job that `mpirun`, `srun`, or the launcher of MPICH or Open MPI started; with no launcher
//! the program is a job of one rank. The crate installs no signal handler, and starts no thread unless it is
//! [asked to](Settings::progress_thread) or the launcher offers only PMIx, whose library has one.
//!
//! ```
//! use dunlin::reduce::Sum;
//!
//! let mpi = dunlin::init()?;
//! let world = mpi.world();
//! let total = world.all_reduce_value(world.rank().0, Sum)?;
//! println!("rank {} of {}: the ranks add up to {total}", world.rank(), world.size());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | read and write files together | [`File`] |
//! | write and read a message in place, in shared memory | [`Loan`], [`Borrowed`] |
//! | start the ranks without a launcher | [`init_forked`], [`run_threads`] |
//! | find the other ranks by means of your own | [`init_through`] |
//! | see what a rank is doing | [`Mpi::counters`], [`TraceHook`] |
//! | sleep in an event loop, such as tokio's | [`EventSource`], [`RequestFuture`] |
//!
//! The rest comes from [`dunlin_core`], and what only bindings need is in [`raw`]. Start at
//! [`Communicator`](dunlin_core::Communicator).

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod arena;
#[allow(unsafe_code)]
mod board;
mod bootstrap;
mod cores;
#[doc(hidden)] // Shared with the C library, and not promised to others.
#[allow(unsafe_code)]
pub mod ending;
mod error;
mod family;
mod launch;
#[allow(unsafe_code)]
mod local_socket;
#[allow(unsafe_code)]
mod lock;
mod mailbox;
#[allow(unsafe_code)]
mod mpi;
mod names;
mod network;
mod ports;
#[allow(unsafe_code)]
mod quiet_thread;
#[allow(unsafe_code)]
mod reactor;
mod remote;
mod rendezvous;
mod reservation;
mod settings;
mod spawn;
#[allow(unsafe_code)]
mod steady;
mod trace;
mod wait_policy;
#[allow(unsafe_code)]
mod windows;

#[doc(hidden)] // For the C library.
pub use arena::SharedBuffer;
pub use bootstrap::{init, init_through, init_with};
#[cfg(feature = "serde")]
pub use dunlin_core::SerdeError;
pub use dunlin_core::datatype::Element;
pub use dunlin_core::{
    Accumulate, Argument, Axis, Call, CommunicatorFuture, Comparison, Completer, Construction, Counters,
    Edge, Engine, Error, Failed, Graph, Grid, Idle, Job, Limits, LocalRuntime, LockMode, Message, Neighbors,
    Operation, Operator, Owned, Packing, Parties, Persistent, Rank, Request, RequestFuture, Resource, Result,
    Runtime, Scope, Selected, SelectedMut, SendMode, Senders, SharedRuntime, Status, Storage, Strided,
    StridedMut, Tag, Topology, Varying, Waitable, WindowError, balance_dimensions, buffers, datatype,
    element, kind, raw, reduce, service, test_all, test_any, test_some, transport, wait_all, wait_any,
    wait_some,
};
pub use dunlin_core::{Counter, CounterKind, PeerCounters, raw::Passage};
pub use dunlin_core::{Deadline, wait_all_until, wait_any_until, wait_some_until};
/// Makes a struct an [`Element`](trait@Element).
#[cfg(feature = "derive")]
pub use dunlin_derive::Element;
pub use dunlin_io::{FileError, FileErrorKind, OpenOptions, raw as raw_file};
pub use dunlin_uring_tcp::{Driver as TcpDriver, InterfaceFilter, Options as TcpOptions};
#[doc(hidden)] // For the C library.
pub use dunlin_verbs::KeptRegistered;
pub use dunlin_verbs::{Options as VerbsOptions, Partition as VerbsPartition, Registered};
pub use error::InitError;
pub use launch::{RankFailed, init_forked, run_threads};
pub use mpi::{EventSource, Mpi};
pub use names::{NameError, Names, Publication};
pub use network::Network;
pub use ports::{Joining, Lobby, Port, PortError};
pub use rendezvous::{Rendezvous, launched_size};
pub use settings::{InitialErrhandler, Setting, Settings, TransportChoice, Wait};
pub use spawn::{Children, Program, SpawnError};
pub use trace::{TraceEvent, TraceHook};

/// A [`dunlin_core::Communicator`], by default of an [`Mpi`].
pub type Communicator<'m, R = Mpi> = dunlin_core::Communicator<'m, R>;
/// A [`dunlin_core::BorrowedCommunicator`], by default of an [`Mpi`].
pub type BorrowedCommunicator<'c, R = Mpi> = dunlin_core::BorrowedCommunicator<'c, R>;
/// A [`dunlin_core::Group`], by default of an [`Mpi`].
pub type Group<'m, R = Mpi> = dunlin_core::Group<'m, R>;
/// A [`dunlin_core::Loan`] of items of type `T`, by default of an [`Mpi`].
pub type Loan<'c, T, R = Mpi> = dunlin_core::Loan<'c, R, T>;
/// A [`dunlin_core::Borrowed`] message of items of type `T`, by default of an [`Mpi`].
pub type Borrowed<'m, T, R = Mpi> = dunlin_core::Borrowed<'m, R, T>;
/// A [`dunlin_core::Window`] of items of type `T`, by default of an [`Mpi`].
pub type Window<'m, T, R = Mpi> = dunlin_core::Window<'m, R, T>;
/// A [`dunlin_core::Epoch`] on items of type `T`, by default of an [`Mpi`].
pub type Epoch<'env, T, R = Mpi> = dunlin_core::Epoch<'env, R, T>;
/// A [`dunlin_io::File`], by default of an [`Mpi`].
pub type File<'m, R = Mpi> = dunlin_io::File<'m, R>;
/// A [`dunlin_io::Items`] of type `T`, by default of an [`Mpi`].
pub type Items<'f, T, R = Mpi> = dunlin_io::Items<'f, R, T>;
