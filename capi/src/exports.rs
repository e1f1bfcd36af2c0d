//! Every exported name. Each export hands its arguments to a body, on the strength of the C caller's
//! promise that they are as the standard requires.

#![allow(non_snake_case, unused_unsafe, unused_variables, clippy::all, clippy::undocumented_unsafe_blocks)]

use crate::embedding::MPIX_Rendezvous;
use crate::prelude::*;
use crate::raise::{self, Scope};
use std::ffi::c_double;

macro_rules! anytime {
    ($call:literal, $scope:expr, $body:expr) => {
        match $body {
            Ok(()) => MPI_SUCCESS,
            Err(failure) => raise::failed(failure, $call, $scope),
        }
    };
}

macro_rules! running {
    ($call:literal, $scope:expr, $body:expr) => {
        if crate::runtime::is_running() { anytime!($call, $scope, $body) } else { raise::not_running($call) }
    };
}

macro_rules! noted {
    ($call:literal, $scope:expr, $body:expr) => {
        running!($call, $scope, crate::blocked::in_call($call, || $body))
    };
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
