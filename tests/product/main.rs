//! Tests of the installed product. They are one binary, so that it is installed once.

mod abi;
mod collectives;
mod install;
mod local_calls;
