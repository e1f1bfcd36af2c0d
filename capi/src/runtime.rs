//! The state of this process.

use crate::prelude::*;
use crate::{comm_record, info};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    BeforeInit,
    Running,
    Finalized,
}

/// A `DUNLIN_*` setting, which `MPI_T` shows as a control variable.
pub struct Setting {
    pub name: &'static str,
    pub description: &'static str,
    pub value: String,
}

static PHASE: AtomicU8 = AtomicU8::new(Phase::BeforeInit as u8);
static WORLD_RANK: OnceLock<c_int> = OnceLock::new();

#[inline(always)]
pub fn is_running() -> bool {
    PHASE.load(Ordering::Acquire) == Phase::Running as u8
}

pub fn phase() -> Phase {
    [Phase::BeforeInit, Phase::Running, Phase::Finalized][usize::from(PHASE.load(Ordering::Acquire))]
}

/// `None` until the process has joined its job.
pub fn world_rank() -> Option<c_int> {
    WORLD_RANK.get().copied()
}

/// Which of the launcher's commands this process runs, if the launcher says.
pub fn appnum() -> Option<c_int> {
    None
}

/// How many processes could usefully run, if the launcher says.
pub fn universe_size() -> Option<c_int> {
    None
}

/// The settings in force: the same list at any time, even before `MPI_Init`.
pub fn settings() -> &'static [Setting] {
    &[]
}

/// Ends the job after a fatal error.
pub fn abort(code: c_int) -> ! {
    // An exit status has 8 bits, and a failure must not read as success.
    let status = if code & 0xff == 0 { 1 } else { code };
    // SAFETY: both calls are valid at any time; a null stream means all of them.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(status)
    }
}

pub fn init(_argc: Out<c_int>, _argv: Out<*mut *mut c_char>) -> Result {
    start(MPI_THREAD_SINGLE)
}

pub fn init_thread(_: Out<c_int>, _: Out<*mut *mut c_char>, required: c_int, provided: Out<c_int>) -> Result {
    provided.set_with(|| start(required).map(|()| required))
}

/// Starts a job of one rank.
fn start(thread_level: c_int) -> Result {
    ensure!(phase() == Phase::BeforeInit, MPI_ERR_OTHER, "MPI was initialised before; do it only once");
    info::describe_job(1, thread_level);
    WORLD_RANK.get_or_init(|| 0);
    PHASE.store(Phase::Running as u8, Ordering::Release);
    Ok(())
}

pub fn finalize() -> Result {
    comm_record::finalize()?;
    PHASE.store(Phase::Finalized as u8, Ordering::Release);
    Ok(())
}

pub fn initialized(flag: Out<c_int>) -> Result {
    flag.set((phase() != Phase::BeforeInit).into())
}

pub fn finalized(flag: Out<c_int>) -> Result {
    flag.set((phase() == Phase::Finalized).into())
}
