//! Lets Rust and C code in one process share a job, and pass communicators to each other.
//!
//! | The program is in | It starts MPI with | A communicator crosses by |
//! |---|---|---|
//! | Rust, and calls a C library | [`share`] | [`as_mpi_comm`](CommunicatorExt::as_mpi_comm) |
//! | C, and calls a Rust library | `MPI_Init` | [`from_mpi_comm`](CommunicatorExt::from_mpi_comm) |
//!
//! ```
//! use dunlin::Communicator;
//! use dunlin_interop::{CommunicatorExt, MpiComm};
//!
//! let mpi = dunlin_interop::share(dunlin::init()?)?;
//! let row = mpi.world().split(0, 0)?;
//! let handle: MpiComm = row.as_mpi_comm()?;
//!
//! // SAFETY: `row` outlives it.
//! let same = unsafe { Communicator::from_mpi_comm(handle) }?;
//! assert_eq!(same.compare(&row), dunlin::Comparison::Identical);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The C code is built with `mpicc` as usual. This crate links Dunlin's whole C interface into the Rust code, and
//! `libmpi_abi` passes each call on to it, so the process has one engine. All Rust code that uses this crate must
//! therefore be in one program or library, which is loaded before the first MPI call in C.

use std::ffi::c_void;
use std::ops::Deref;
use std::{error, fmt, mem, ptr, thread};

use dunlin::{BorrowedCommunicator, Communicator, Mpi};
use dunlin_objects::handle::{Comm, Handle};
use dunlin_objects::{Failure, job, life, rust};

/// C's `MPI_Comm`. Use `cast` to get the pointer type that `bindgen` gives it.
pub type MpiComm = *mut c_void;

/// Why a job or a communicator could not be shared. Its text is one line that says what to do.
#[derive(Clone, PartialEq, Eq)]
pub struct InteropError(String);

impl InteropError {
    fn of(failure: Failure) -> Self {
        Self(failure.to_string())
    }
}

impl fmt::Display for InteropError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same as `Display`, since that is what a `main` that returns the error should print.
impl fmt::Debug for InteropError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for InteropError {}

fn expect_to_answer() -> Result<(), InteropError> {
    const SECOND: &str = "another Rust program or library in this process also uses dunlin-interop, and has the job; \
        link all such Rust code into one";
    if dunlin_capi::offer() { Ok(()) } else { Err(InteropError(SECOND.into())) }
}

/// Shares a job with the C code in this process, for which MPI is then initialized with `MPI_THREAD_MULTIPLE`.
///
/// Like `MPI_Init`, it works once in a process. If it fails, the process leaves the job.
pub fn share(mpi: Mpi) -> Result<SharedMpi, InteropError> {
    expect_to_answer()?;
    life::share(mpi).map(|()| SharedMpi(())).map_err(InteropError::of)
}

/// An [`Mpi`] that C code uses too. It has all of its methods.
///
/// Dropping it finalizes MPI for C, unless C has done so, and then drops the `Mpi`. Until then Rust can go on using the
/// job, even after `MPI_Finalize`.
#[derive(Debug)]
pub struct SharedMpi(());

impl SharedMpi {
    /// Like a drop, but leaves the job as [`Mpi::leave`] does.
    pub fn leave(self) -> dunlin::Result<()> {
        mem::forget(self);
        let mut outcome = Ok(());
        // SAFETY: `self` was the proof of `share`, and is gone with all that borrowed from it.
        unsafe { rust::stop_sharing(|mpi| outcome = mpi.leave()) };
        outcome
    }
}

impl Deref for SharedMpi {
    type Target = Mpi;

    #[inline]
    fn deref(&self) -> &Mpi {
        job::mpi()
    }
}

impl Drop for SharedMpi {
    fn drop(&mut self) {
        // In a panic the process stays in its job, so that the other ranks see it fail.
        if !thread::panicking() {
            // SAFETY: as in `leave`.
            unsafe { rust::stop_sharing(drop) };
        }
    }
}

/// Turns a [`Communicator`] into an `MPI_Comm` and back. It stays the same communicator, and nothing is communicated.
pub trait CommunicatorExt {
    /// The handle by which C knows it, which is valid until it is freed. C must not free it.
    ///
    /// It is an error if its job is not [shared](share).
    fn as_mpi_comm(&self) -> Result<MpiComm, InteropError>;

    /// Borrows a communicator from C, which still frees it. A null or stale handle is an error.
    ///
    /// # Safety
    ///
    /// The result must be dropped before the communicator is freed. It, and all that is made from it, such as
    /// duplicates and requests, must be dropped before MPI is finalized.
    unsafe fn from_mpi_comm<'c>(comm: MpiComm) -> Result<BorrowedCommunicator<'c>, InteropError>;
}

impl CommunicatorExt for Communicator<'_> {
    fn as_mpi_comm(&self) -> Result<MpiComm, InteropError> {
        rust::lend(self).map(|handle| ptr::without_provenance_mut(handle.bits())).map_err(InteropError::of)
    }

    unsafe fn from_mpi_comm<'c>(comm: MpiComm) -> Result<BorrowedCommunicator<'c>, InteropError> {
        const NO_JOB: &str = "this Rust code sees no running MPI; call it between MPI_Init and MPI_Finalize, in a \
            program that is built with Dunlin's mpicc, and load its library before the first MPI call";
        if !job::is_running() {
            return expect_to_answer().and(Err(InteropError(NO_JOB.into())));
        }
        // SAFETY: the contracts are the same.
        unsafe { rust::borrow(Comm::from_bits(comm.addr())) }.map_err(InteropError::of)
    }
}
