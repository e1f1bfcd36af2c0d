//! Every exported name. Each export hands its arguments to a body, on the strength of the C caller's
//! promise that they are as the standard requires.

#![allow(non_snake_case, unused_unsafe, unused_variables, clippy::all, clippy::undocumented_unsafe_blocks)]

use crate::embedding::MPIX_Rendezvous;
use crate::prelude::*;
use crate::routing::{self, Route};
use objects::failure::Scope;
use objects::{blocked, job, life, raise};
use std::ffi::c_double;
use std::mem;

macro_rules! raising {
    ($call:literal, $scope:expr, $body:expr) => {
        match $body {
            Ok(()) => MPI_SUCCESS,
            Err(failure) => raise::failed(failure, $call, $scope),
        }
    };
}

/// Runs the body if this copy of Dunlin is ready for it. If not, the call goes to the copy that answers, and if that
/// is this one, to `$unready`.
///
/// The arguments stay where they are on the first way, since the other is a jump to a function of their type.
macro_rules! routed {
    (($($argument:ident: $type:ty),*) -> $result:ty, $call:literal, $is_ready:expr, $body:expr, $unready:expr) => {{
        #[cold]
        #[inline(never)]
        unsafe extern "C" fn detour($($argument: $type),*) -> $result {
            static ROUTE: Route = Route::new();
            match ROUTE.find($call) {
                Some(address) => unsafe {
                    mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*)
                },
                None => $unready,
            }
        }
        if $is_ready { $body } else { unsafe { detour($($argument),*) } }
    }};
}

macro_rules! anytime {
    ($export:ident($($argument:ident: $type:ty),*) -> $result:ty, $call:literal, $body:expr) => {
        routed!(($($argument: $type),*) -> $result, $call, routing::answers_here(), $body, unsafe { $export($($argument),*) })
    };
}

macro_rules! local {
    ($export:ident $parameters:tt -> $result:ty, $call:literal, $scope:expr, $body:expr) => {
        routed!(
            $parameters -> $result, $call, life::has_users(), raising!($call, $scope, $body),
            raise::failed(raise::not_running(), $call, $scope)
        )
    };
}

macro_rules! running {
    ($export:ident($($argument:ident: $type:ty),*) -> $result:ty, $call:literal, $scope:expr, $body:expr) => {
        routed!(
            ($($argument: $type),*) -> $result, $call, job::is_running_untraced(), raising!($call, $scope, $body),
            match job::running().and_then(|mpi| mpi.begin_call($call)) {
                Some(_span) => raising!($call, $scope, $body),
                None => wake().map_or_else(|failure| raise::failed(failure, $call, $scope), |()| unsafe { $export($($argument),*) }),
            }
        )
    };
}

macro_rules! addresses {
    ($($call:literal $export:ident)*) => {
        /// The address of the call with this name, or null.
        pub fn address_of(call: &[u8]) -> *mut c_void {
            match str::from_utf8(call) {
                $(Ok($call) => $export as *mut c_void,)*
                _ => std::ptr::null_mut(),
            }
        }
    };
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

#[cfg(all(feature = "exports", target_arch = "x86_64"))]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}

#[cfg(all(feature = "exports", target_arch = "aarch64"))]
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
        #[cfg(feature = "exports")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(jump!(), sym $twin)
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
