//! What a body returns when it fails.

use crate::abi::*;
use crate::errhandler::Handler;
use dunlin_core::raw::CommId;
use dunlin_core::transport::Loss;
use dunlin_core::{Argument, Error};
use std::{ffi::c_int, fmt};

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// An error code and the words that explain it. It is one pointer, so `Result` fits a register.
pub struct Failure(Box<Details>);

const _: () = assert!(size_of::<Result>() == size_of::<usize>());

struct Details {
    code: c_int,
    message: String,
    comm: Option<MPI_Comm>,
    /// That of `comm`, if the program has freed it.
    handler: Option<Handler>,
    /// The engine's error, which the platform may know more about.
    cause: Option<Error>,
}

impl Failure {
    /// The message is a closure that owns its values: the caller need not keep them in memory for it.
    #[cold]
    #[inline(never)]
    pub fn new(code: c_int, message: impl FnOnce() -> String) -> Self {
        Self(Box::new(Details { code, message: message(), comm: None, handler: None, cause: None }))
    }

    /// Raises the failure on the error handler of `comm`, whatever the call's arguments are.
    #[cold]
    pub fn on(mut self, comm: MPI_Comm) -> Self {
        (self.0.comm, self.0.handler) = (Some(comm), None);
        self
    }

    /// Raises it on the communicator of a request, which the program may have freed. The engine must have been
    /// borrowed since the request last held it.
    #[cold]
    pub fn on_comm_of_request(mut self, comm: CommId) -> Self {
        let comm = crate::engine::comm_handle(comm);
        (self.0.comm, self.0.handler) = (Some(comm), crate::comm_record::handler_if_freed(comm));
        self
    }

    /// Leaves the choice of handler to the call's arguments again.
    pub fn on_no_comm(mut self) -> Self {
        (self.0.comm, self.0.handler) = (None, None);
        self
    }

    /// The failure of a call on many requests, of which this is that of the one at `index`. The engine must not
    /// be borrowed.
    #[cold]
    pub fn in_status(mut self, index: usize) -> Self {
        self.0.message = format!("request {index}: {}", self.explain());
        (self.0.code, self.0.cause) = (MPI_ERR_IN_STATUS, None);
        self
    }

    /// An error class, or the code that a user's callback returned.
    pub fn code(&self) -> c_int {
        self.0.code
    }

    /// Whether some other rank may know the real cause, such as sizes that disagree.
    pub fn is_second_hand(&self) -> bool {
        matches!(self.0.cause, Some(Error::Abandoned { .. } | Error::PeerLost { loss: Loss::Left, .. }))
    }

    pub fn comm(&self) -> Option<MPI_Comm> {
        self.0.comm
    }

    pub fn handler(&self) -> Option<Handler> {
        self.0.handler.clone()
    }

    pub fn cause(&self) -> Option<Error> {
        self.0.cause
    }

    /// Says in which earlier call the failure lies.
    #[cold]
    pub fn in_call(mut self, call: &&str) -> Self {
        self.0.message.insert_str(0, &format!("{call}: "));
        self
    }

    /// The message, with all that is known of the cause. The engine must not be borrowed.
    pub fn explain(&self) -> String {
        match self.0.cause.zip(crate::runtime::running()) {
            Some((cause, mpi)) => mpi.elaborate(cause, self.to_string()),
            None => self.to_string(),
        }
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let code = match error {
            Error::NoSuchRank { .. } => MPI_ERR_RANK,
            Error::NoSuchRoot { .. } => MPI_ERR_ROOT,
            Error::BadTag(_) => MPI_ERR_TAG,
            Error::Stale(argument) | Error::Invalid { argument, .. } => match argument {
                Argument::Buffer => MPI_ERR_BUFFER,
                Argument::Communicator => MPI_ERR_COMM,
                Argument::Count => MPI_ERR_COUNT,
                Argument::Dimensions => MPI_ERR_DIMS,
                Argument::Group => MPI_ERR_GROUP,
                Argument::Rank => MPI_ERR_RANK,
                Argument::Message | Argument::Request => MPI_ERR_REQUEST,
                Argument::Topology => MPI_ERR_TOPOLOGY,
                _ => MPI_ERR_ARG,
            },
            Error::Truncated { .. } => MPI_ERR_TRUNCATE,
            Error::SizeMismatch { sent_bytes, expected_bytes, .. } if sent_bytes > expected_bytes => {
                MPI_ERR_TRUNCATE
            }
            Error::SizeMismatch { .. } => MPI_ERR_COUNT,
            Error::PeerLost { loss, .. } if loss != Loss::Left => MPI_ERR_PROC_ABORTED,
            Error::PoolFull { .. } | Error::ReceiverFull { .. } => MPI_ERR_NO_MEM,
            Error::BufferFull { .. } => MPI_ERR_BUFFER,
            _ => MPI_ERR_OTHER,
        };
        Self(Box::new(Details {
            code,
            message: format!("{error:#}"),
            comm: None,
            handler: None,
            cause: Some(error),
        }))
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}: {self}", self.code())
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
