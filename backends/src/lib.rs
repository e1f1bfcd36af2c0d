//! What Dunlin's transports have in common.

#![no_std]

pub mod pmi;
