//! What a body returns when it fails.

use crate::abi::MPI_Comm;
use std::{ffi::c_int, fmt};

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// An error code and the words that explain it. It is one pointer, so `Result` fits a register.
#[derive(Debug)]
pub struct Failure(Box<Details>);

const _: () = assert!(size_of::<Result>() == size_of::<usize>());

#[derive(Debug)]
struct Details {
    code: c_int,
    message: String,
    comm: Option<MPI_Comm>,
}

impl Failure {
    /// The message is a closure that owns its values: the caller need not keep them in memory for it.
    #[cold]
    #[inline(never)]
    pub fn new(code: c_int, message: impl FnOnce() -> String) -> Self {
        Self(Box::new(Details { code, message: message(), comm: None }))
    }

    /// Raises the failure on the error handler of `comm`, whatever the call's arguments are.
    #[cold]
    pub fn on(mut self, comm: MPI_Comm) -> Self {
        self.0.comm = Some(comm);
        self
    }

    /// An error class, or the code that a user's callback returned.
    pub fn code(&self) -> c_int {
        self.0.code
    }

    pub fn comm(&self) -> Option<MPI_Comm> {
        self.0.comm
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// `failure!(MPI_ERR_TAG, "the tag is {tag}; ...")` builds a [`Failure`], out of line.
macro_rules! failure {
    ($code:expr, $($message:tt)+) => {
        $crate::failure::Failure::new($code, move || format!($($message)+))
    };
}

/// Returns a [`failure!`].
macro_rules! bail {
    ($($failure:tt)+) => {
        return Err($crate::failure::failure!($($failure)+))
    };
}

/// Returns a [`failure!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($failure:tt)+) => {
        if !$condition {
            $crate::failure::bail!($($failure)+);
        }
    };
}

pub(crate) use {bail, ensure, failure};
