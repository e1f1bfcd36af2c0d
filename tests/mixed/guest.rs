//! A Rust library that keeps things on the communicators of `program.c`.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use dunlin::Communicator;
use dunlin_interop::{CommunicatorExt, MpiComm};

static DROPS: AtomicI32 = AtomicI32::new(0);

/// It calls MPI as it is dropped.
struct State(Communicator<'static>);

impl Drop for State {
    fn drop(&mut self) {
        self.0.barrier().run().unwrap();
        DROPS.fetch_add(1, Relaxed);
    }
}

/// Gives the size of `comm`, or else prints why it cannot and gives 0.
#[unsafe(no_mangle)]
extern "C" fn guest_attach(comm: MpiComm) -> c_int {
    // SAFETY: the duplicate is dropped with the attribute, and the program frees `comm` before it finalizes.
    let Ok(comm) = unsafe { Communicator::from_mpi_comm(comm) }.inspect_err(|error| eprintln!("{error}"))
    else {
        return 0;
    };
    comm.set_attribute(State(comm.duplicate().unwrap()));
    comm.private_duplicate::<State>().unwrap().size() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn guest_drops() -> c_int {
    DROPS.load(Relaxed)
}
