//! The C interface of Dunlin: `mpi.h` and `libmpi_abi`. It checks arguments and translates them.
//!
//! # Adding a call
//!
//! `abi/functions.tsv` has a row for every call, and the build script exports an `MPI_`/`PMPI_` pair
//! for each. Write a function, put its path in the row's `body` column, and run `make docs`:
//!
//! ```ignore
//! use crate::prelude::*;
//!
//! // MPI_Pack_size <tab> pack::size <tab> <tab> int <tab> int;MPI_Datatype;MPI_Comm;int * ...
//! pub fn size(count: MPI_Count, datatype: MPI_Datatype, _: MPI_Comm, size: Out<impl Count>) -> Result {
//!     ensure!(count >= 0, MPI_ERR_COUNT, "the count is {count}; it must not be negative");
//!     size.set_count(count * DATATYPES.get(datatype)?.size())
//! }
//! ```
//!
//! - The body, safe or `unsafe`, takes the C arguments in order. `T *` and `T[]` arrive as `Out<T>`, their
//!   `const` forms as `In<T>`, `void *` as a raw pointer, and a callback as an `Option`.
//! - A `_c` or `_x` row with no body shares that of its `int` form, and any rows may name the same one.
//!   An integer that is an `MPI_Count` in one of them is widened in all; for a pointer, take `impl Count`.
//! - A message says what was wrong, in numbers, then what to do. The export adds the rank and the call.
//! - A failure goes to the handler of the first `MPI_Comm` argument, or else as `comm_record::handler_for` says.
//!   `Failure::on` names another communicator.
//! - Success costs one load and one branch beyond the body. Mark a hot body `#[inline(always)]`.
//!
//! | `kind` column | Allowed | The body returns |
//! |---|---|---|
//! | empty | between `MPI_Init` and `MPI_Finalize` | `Result` |
//! | `collective` | the same | `Result` |
//! | `anytime` | always | `Result` |
//! | `tool` | while `MPI_T` is initialised | `Result`, whose code is returned past every handler |
//! | `value` | always | the call's own return value |
//!
//! A `collective` body gets the arguments after the communicator as one `Form`. Where blocks are moved,
//! it gets those from `sendbuf` on as one `Side`, and those from `recvbuf` on as another.
//!
//! A `tool` call whose subject cannot exist here, such as an event, has its error code for a body.

mod abi;
mod argument;
mod attributes;
mod blocked;
mod buffered;
mod collective;
mod comm;
mod comm_record;
mod datatype;
mod embedding;
mod engine;
mod environment;
mod errhandler;
mod error_code;
mod exports;
mod failure;
mod general;
mod group;
mod handle;
mod hardware;
mod info;
mod message;
mod names;
mod op;
mod raise;
mod request;
mod runtime;
mod status;
mod stdio;
mod table;
mod tool;
mod topology;
mod version;

/// What nearly every body needs.
mod prelude {
    pub use crate::abi::*;
    pub use crate::argument::{Count, In, Out};
    pub use crate::failure::{Failure, Result};
    pub(crate) use crate::failure::{bail, ensure, failure};
    pub use crate::handle::Handle;
    pub use crate::status::MPI_Status;
    pub use std::ffi::{c_char, c_int, c_void};

    use std::sync::{Mutex, MutexGuard, PoisonError};

    /// Takes a lock. A panic ends the process, so no lock is ever seen poisoned.
    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[test]
fn the_list_of_supported_calls_is_current() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/supported.md"));
    assert!(
        generated == include_str!("../../docs/supported.md"),
        "docs/supported.md is stale: run `make docs`"
    );
}

// Loading the shared unwinder would add a twentieth to the start of a process, and nothing here unwinds.
#[cfg(all(target_env = "gnu", panic = "abort"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
