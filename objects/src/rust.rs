//! A job and communicators that Rust and C share in one process.
//!
//! Both languages use the one engine, so a communicator only changes its handle. Whoever made it frees it.

use crate::comm::{self, Heritage};
use crate::failure::Scope;
use crate::handle::Comm;
use crate::info::Hints;
use crate::{Result, blocked, buffered, class, engine, ensure, job, life, lock, raise};
use dunlin::{BorrowedCommunicator, Communicator, Mpi};
use std::sync::Mutex;
use std::thread;

/// An attribute of a communicator that Rust has made and C has a handle to. It ends C's part when Rust drops that.
struct OwnedByRust(Comm);

impl Drop for OwnedByRust {
    fn drop(&mut self) {
        const CALL: &str = "the drop of a Communicator";
        let &mut Self(handle) = self;
        // A delete callback may wait for other ranks, which must rather see this one fail.
        if job::is_running() && !thread::panicking() {
            let release = || buffered::take(Some(engine::comm(handle)?)).and_then(|_| comm::release(handle));
            if let Err(failure) = blocked::in_call(CALL, release) {
                raise::failed(failure, CALL, Scope::Comm(handle));
            }
        }
        comm::forget(handle);
    }
}

/// C's handle to a communicator of Rust's. It starts with the error handler that the world has.
pub fn lend(communicator: &Communicator) -> Result<Comm> {
    static LENDING: Mutex<()> = Mutex::new(());
    ensure!(
        job::is(communicator.runtime()),
        class::COMM,
        "the communicator belongs to a job that C does not share; pass the Mpi to dunlin_interop::share first"
    );
    let (handle, _alone) = (engine::comm_handle(communicator.as_raw(job::mpi())), lock(&LENDING));
    if Heritage::of(handle).is_err() {
        comm::create(handle, Heritage::of(Comm::WORLD)?, &Hints::default())?;
        comm::share_with_rust(handle)?;
        communicator.set_attribute(OwnedByRust(handle));
    }
    Ok(handle)
}

/// Rust's view of a communicator that C has a handle to. The job must be running.
///
/// # Safety
/// While the result lives, the communicator must not be freed. While anything that is made from it lives, the process
/// must not leave its job.
pub unsafe fn borrow<'c>(handle: Comm) -> Result<BorrowedCommunicator<'c>> {
    comm::share_with_rust(handle)?;
    Ok(engine::borrow(handle)?.into())
}

/// Refuses to let C free what Rust will.
pub fn expect_owned_by_c(handle: Comm) -> Result {
    ensure!(
        engine::ask(handle, |engine, comm| Ok(engine.attribute::<OwnedByRust>(comm).is_none()))?,
        class::COMM,
        "the communicator belongs to Rust code, which frees it; to have one of your own, use MPI_Comm_dup"
    );
    Ok(())
}

/// Ends the world model unless C has, and gives the job to `leave` unless a session keeps it.
///
/// # Safety
/// It must follow a [`life::share`] that succeeded, once, and the Rust program must no longer borrow the job.
pub unsafe fn stop_sharing(leave: impl FnOnce(Mpi)) {
    const CALL: &str = "MPI_Finalize";
    if !life::is_finalized()
        && let Err(failure) = blocked::in_call(CALL, life::finalize)
    {
        raise::failed(failure, CALL, Scope::Comm(Comm::NULL));
    }
    // SAFETY: the contracts are the same.
    unsafe { life::take_back(leave) }
}
