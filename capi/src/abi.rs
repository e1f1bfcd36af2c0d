//! The types and constants of `mpi.h`, under their C names.

#![allow(non_camel_case_types, dead_code)]

use crate::status::MPI_Status;
use std::ffi::{c_char, c_int, c_void};

macro_rules! handle_type {
    ($name:ident: $($predefined:ident),*) => {
        /// To C a pointer, to us a number: it is never dereferenced.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub usize);

        impl $name {
            /// The predefined handles with their names. An alias follows the name that it stands for.
            pub const PREDEFINED: &[(Self, &str)] = &[$(($predefined, stringify!($predefined))),*];
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/abi.rs"));
