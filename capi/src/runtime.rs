//! The state of this process.

use crate::prelude::*;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    BeforeInit,
    Running,
    Finalized,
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
