//! The engine of Dunlin: all of MPI's logic, with no allocator, I/O, clock or thread.

#![no_std]
#![deny(unsafe_code)]

#[cfg(test)]
extern crate std;

pub mod datatype;
pub mod reduce;
pub mod transport;
