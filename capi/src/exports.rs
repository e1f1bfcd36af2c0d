//! Every exported name. Each export hands its arguments to a body, on the strength of the C caller's
//! promise that they are as the standard requires.

#![allow(non_snake_case, unused_unsafe, unused_variables, clippy::all, clippy::undocumented_unsafe_blocks)]

use crate::embedding::MPIX_Rendezvous;
use crate::prelude::*;
use objects::failure::Scope;
use objects::{blocked, job, life, raise};
use std::ffi::c_double;

macro_rules! anytime {
    ($call:literal, $scope:expr, $body:expr) => {
        match $body {
            Ok(()) => MPI_SUCCESS,
            Err(failure) => raise::failed(failure, $call, $scope),
        }
    };
}

macro_rules! local {
    ($call:literal, $scope:expr, $body:expr) => {
        anytime!($call, $scope, if life::has_users() { $body } else { Err(raise::not_running()) })
    };
}

/// The arguments stay where they are while it is running untraced, since the other way is a jump to a function of their type.
macro_rules! running {
    ($export:ident($($argument:ident: $type:ty),*), $call:literal, $scope:expr, $body:expr) => {{
        #[cold]
        #[inline(never)]
        unsafe extern "C" fn trace_or_wake($($argument: $type),*) -> c_int {
            if let Some(_span) = job::running().and_then(|mpi| mpi.begin_call($call)) {
                return anytime!($call, $scope, $body);
            }
            wake().map_or_else(|failure| raise::failed(failure, $call, $scope), |()| unsafe { $export($($argument),*) })
        }
        if job::is_running_untraced() { anytime!($call, $scope, $body) } else { unsafe { trace_or_wake($($argument),*) } }
    }};
}

#[cold]
#[inline(never)]
fn wake() -> Result {
    if life::wake()? { Ok(()) } else { Err(raise::not_running()) }
}

/// # Safety
/// The variable must be null or readable.
unsafe fn handle_in<H: Handle>(variable: *mut H) -> H {
    // SAFETY: the caller's promise.
    unsafe { variable.as_ref() }.copied().unwrap_or(H::NULL)
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

/// An `MPI_` name is a bare jump, which the optimiser cannot merge with anything: no code of ours goes
/// through it, so a profiler may replace it. The Makefile makes it weak in the static library, the one
/// place where that matters; a `.weak` here would draw a warning from LLVM for every name.
macro_rules! twin {
    ($name:ident, $twin:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(jump!(), sym $twin)
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// Runs when the library is loaded. The library has its own copy of `std`, so the hook is ours alone.
#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static REPORT_PANICS: extern "C" fn() = {
    extern "C" fn install() {
        std::panic::set_hook(Box::new(|panic| job::say(&format!("Dunlin {panic}; please report this bug"))));
    }
    install
};
