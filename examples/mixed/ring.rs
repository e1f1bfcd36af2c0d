//! A Rust library for C programs, such as `calls_rust.c`.

use std::error::Error;
use std::ffi::c_int;

use dunlin::{Communicator, Rank, Tag};
use dunlin_interop::{CommunicatorExt, MpiComm};

/// Stands for this library.
struct Ring;

fn pass_on(caller: &Communicator, value: c_int) -> dunlin::Result<c_int> {
    // The caller may have receives of its own pending, which must not take these messages.
    let ring = caller.private_duplicate::<Ring>()?;
    ring.set_name("ring")?;
    let (rank, size) = (ring.rank().0, ring.size());
    let sending = ring.send(Box::new(value), Rank((rank + 1) % size), Tag(0)).start()?;
    let mut received = 0;
    ring.receive(&mut received, Rank((rank + size - 1) % size), Tag(0)).run()?;
    sending.wait()?;
    Ok(received)
}

/// Replaces `value` by that of the rank before this one. Returns 0, or else prints why it could not.
///
/// # Safety
///
/// `comm` must not be freed during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ring_pass_on(comm: MpiComm, value: &mut c_int) -> c_int {
    let mut attempt = || -> Result<(), Box<dyn Error>> {
        // SAFETY: the caller's promise. Nothing that is made from it is kept here.
        let caller = unsafe { Communicator::from_mpi_comm(comm) }?;
        *value = pass_on(&caller, *value)?;
        Ok(())
    };
    attempt().inspect_err(|error| eprintln!("ring: {error}")).is_err().into()
}
