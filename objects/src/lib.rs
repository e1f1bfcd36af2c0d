//! MPI's objects, as every language binding needs them. There is no C type here.
//!
//! A binding turns its arguments into [handles](handle) and numbers, and its callbacks into closures. What a call
//! returns is a [`Result`], whose [`Failure`] the binding [raises](raise).
//!
//! | For | See |
//! |---|---|
//! | starting and ending MPI, in the world model and in sessions | [`life`], [`session`] |
//! | the engine, which sends, receives and runs collectives | [`engine`] |
//! | what the engine does not keep of its objects | [`comm`], [`window`], [`file`](mod@file) |
//! | objects that the engine does not know | [`datatype`], [`op`], [`info`], [`errhandler`], [`attributes`] |
//! | communicators that Rust code in the same process uses too | [`rust`] |

pub mod attributes;
pub mod blocked;
pub mod buffered;
pub mod class;
pub mod comm;
pub mod datatype;
pub mod engine;
pub mod errhandler;
pub mod error_code;
pub mod events;
pub mod failure;
pub mod file;
pub mod handle;
pub mod info;
pub mod job;
pub mod life;
pub mod memory;
pub mod names;
pub mod number;
pub mod op;
pub mod ports;
pub mod raise;
pub mod rust;
pub mod session;
pub mod table;
pub mod window;

pub use failure::{Failure, Result};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock. A panic ends the process, so no lock is ever seen poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
