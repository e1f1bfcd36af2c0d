//! The start and the end of the world model.

use crate::prelude::*;
use crate::stdio;
pub use objects::life::finalize;
use objects::life::{self, Join};
use objects::session::ThreadLevel;

/// In the order of [`ThreadLevel::ALL`].
pub const THREAD_LEVELS: [c_int; 4] =
    [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE];

/// In a job that outlives deaths, a rank can abort alone.
pub fn abort(comm: MPI_Comm, status: c_int) -> Result {
    if comm != MPI_COMM_WORLD
        && objects::job::running().is_some_and(|mpi| mpi.keeps_going())
        && crate::engine::borrow(comm).is_ok_and(|comm| comm.size() == 1 && comm.remote_size().is_none())
    {
        dunlin::ending::flush_output();
        dunlin::ending::exit_now(status);
    }
    objects::job::end(status, None)
}

fn start(level: ThreadLevel, join: Option<Join>) -> Result {
    stdio::line_buffer_python();
    life::initialize(level, join)
}

pub fn init(_argc: Out<c_int>, _argv: Out<*mut *mut c_char>) -> Result {
    start(ThreadLevel::Single, None)
}

pub fn init_thread(_: Out<c_int>, _: Out<*mut *mut c_char>, required: c_int, provided: Out<c_int>) -> Result {
    start_at_level(required, provided, None)
}

pub fn start_at_level(required: c_int, provided: Out<c_int>, join: Option<Join>) -> Result {
    // All levels are there. One that is none of them gets the next above it, or else the highest.
    let index = THREAD_LEVELS.iter().position(|&level| level >= required).unwrap_or(THREAD_LEVELS.len() - 1);
    provided.set_with(|| start(ThreadLevel::ALL[index], join).map(|()| THREAD_LEVELS[index]))
}

pub fn initialized(flag: Out<c_int>) -> Result {
    flag.set(life::is_initialized().into())
}

pub fn finalized(flag: Out<c_int>) -> Result {
    flag.set(life::is_finalized().into())
}

pub fn query_thread(provided: Out<c_int>) -> Result {
    provided.set(THREAD_LEVELS[life::thread_level() as usize])
}

pub fn is_thread_main(flag: Out<c_int>) -> Result {
    flag.set(life::is_main_thread().into())
}
