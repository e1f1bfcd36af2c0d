//! Tests of the installed product. They are one binary, so that it is installed once.

mod abi;
mod collectives;
mod counters;
mod embedding;
mod failures;
mod files;
mod fortran;
mod guest;
mod hangs;
mod install;
#[cfg(target_arch = "x86_64")]
mod instructions;
mod joining;
mod launch_lines;
mod local_calls;
mod names;
mod one_sided;
mod output;
mod overlap;
mod partitioned;
mod prebuilt;
mod progress;
mod reductions;
mod requests;
mod resources;
mod rounds;
mod scenarios;
mod sessions;
mod spawn;
mod starting;
mod support;
mod threads;
mod unreturned;
mod windows;
