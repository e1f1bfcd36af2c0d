//! MPI for Rust programs on Linux.
//!
//! [`init`] joins the job that `mpirun`, `srun --mpi=pmi2` or MPICH's `mpiexec` started; with no launcher
//! the program is a job of one rank. The crate installs no signal handler and starts no thread.

#![deny(unsafe_code)]

mod error;
mod join;
#[allow(unsafe_code)]
mod lock;
#[allow(unsafe_code)]
mod mpi;
mod network;
mod pace;
mod reservation;
mod settings;
#[allow(unsafe_code)]
mod sleep;

pub use dunlin_core::*;
pub use dunlin_uring_tcp::{Driver as TcpDriver, InterfaceFilter, Options as TcpOptions};
pub use error::InitError;
pub use join::{init, init_with};
pub use mpi::Mpi;
pub use network::Network;
pub use settings::{Setting, Settings, TransportChoice, Wait};
