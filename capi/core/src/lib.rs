//! The C interface of Dunlin's core. `include/dunlin.h` is its reference, and has the contract of every export.
//!
//! An export checks and converts its arguments, and calls the [`Engine`](dunlin_core::Engine). Each has a section of
//! its own and no table lists them, so a linker drops those that a program does not call.
//!
//! From Rust, [`CTransport`] lets the conformance suite test a transport that is written in C.

#![no_std]

#[cfg(test)]
extern crate std;

mod argument;
mod collective;
mod comm;
mod failure;
mod instance;
mod message;
mod op;
mod reduction;
mod request;
mod start;
mod streams;
mod transport;

pub use transport::{CTransport, Callbacks};

/// It ignores the panic's message and place, so they take no flash.
#[cfg(all(panic = "abort", not(test)))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn dunlin_panic();
    }
    loop {
        dunlin_panic();
    }
}
