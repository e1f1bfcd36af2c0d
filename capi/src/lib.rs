//! The C interface of Dunlin: `mpi.h` and `libmpi_abi`. It checks arguments and translates them for
//! [the objects](objects) and the engine. With the feature `mpich`, the same code makes `libmpi.so.12`.
//! The package in `library/` links those libraries, and `dunlin-interop` links the calls into Rust code, which `routing`
//! explains.
//!
//! # Adding a call
//!
//! `abi/functions.tsv` has a row for every call, and the build script exports an `MPI_`/`PMPI_` pair
//! for each. Write a function, put its path in the row's `body` column, and run `make docs`:
//!
//! ```ignore
//! use crate::prelude::*;
//!
//! // MPI_Pack_size  pack::size  local  int  incount:COUNT datatype:DATATYPE comm:COMM size:COUNT:out
//! pub fn size(count: MPI_Count, datatype: MPI_Datatype, _: MPI_Comm, size: Out<impl Count>) -> Result {
//!     ensure!(count >= 0, MPI_ERR_COUNT, "the count is {count}; it must not be negative");
//!     size.set_count(count * inspect(datatype, |layout| layout.size())? as i64)
//! }
//! ```
//!
//! - `abi/kinds.tsv` lists the kinds of parameter, and `abi/parameter.rs` says how one is written.
//! - The body, safe or `unsafe`, takes the C arguments in order. `T *` and `T[]` arrive as `Out<T>`, their
//!   `const` forms as `In<T>`, a buffer as a raw pointer, and a callback as an `Option`.
//! - What a `_c` or `_x` row leaves empty is as in its `int` form, and any rows may name the same body.
//!   An integer that is wider in one of them is widened in all; for a pointer, take `impl Count`.
//! - A message says what was wrong, in numbers, then what to do. The export adds the rank and the call.
//! - A failure goes to the handler of the first communicator, window, file or session among the arguments.
//!   `Failure::on` names another.
//! - Success costs one load and one branch beyond the body. Mark a hot body `#[inline(always)]`.
//!
//! | First of the `traits` | Allowed | The body returns |
//! |---|---|---|
//! | none of these, or `collective` | while MPI is initialised or a session is open; it joins the job | `Result` |
//! | `local` | the same, but it needs no engine | `Result` |
//! | `anytime` | always | `Result` |
//! | `tool` | while `MPI_T` is initialised | `Result`, whose code is returned past every handler |
//! | `value` | always | the call's own return value |
//!
//! | Further trait | Meaning |
//! |---|---|
//! | `named` | The body asks `blocked::call` for the call's name. |
//! | `files` | A failure goes to the handler of `MPI_FILE_NULL`. |
//! | `returns` | A failure goes to no handler. |
//!
//! A `collective` body gets the arguments after the communicator as one `Form`. If it has two datatypes, it gets
//! the arguments from each buffer to its datatype as one `Side`.
//!
//! A `tool` call whose subject cannot exist here, such as an event, has its error code for a body.

extern crate dunlin_objects as objects;

mod abi;
mod argument;
mod attributes;
mod buffered;
mod collective;
mod comm;
mod datatype;
mod deadline;
mod embedding;
mod engine;
mod environment;
mod errhandler;
mod error_code;
mod exports;
mod file;
mod fortran;
mod group;
mod handle;
mod hardware;
mod info;
mod life;
mod loan;
mod message;
#[cfg(feature = "mpich")]
mod mpich;
mod names;
mod offer;
mod op;
mod partitioned;
mod request;
mod routing;
mod session;
mod status;
mod stdio;
mod tool;
mod topology;
mod version;
mod window;

pub use offer::offer;

/// What nearly every body needs.
mod prelude {
    pub use crate::abi::*;
    pub use crate::argument::{Count, In, Out};
    pub use objects::handle::Handle;
    pub use objects::info::Hints;
    pub use objects::{Failure, Result, bail, ensure, failure, lock};
    pub use std::ffi::{c_char, c_int, c_void};
}

#[test]
#[cfg(not(feature = "mpich"))]
fn the_list_of_supported_calls_is_current() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/supported.md"));
    assert!(
        generated == include_str!("../../docs/supported.md"),
        "docs/supported.md is stale: run `make docs`"
    );
}
