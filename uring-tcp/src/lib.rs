//! Dunlin's TCP transport, driven by io_uring, or by epoll where io_uring is refused.
//!
//! A process [listens](Tcp::listen), publishes its [`Card`], and [joins](Listening::join) its job. A
//! connection is made when a peer is first used, and proves a [`Secret`]. Traffic is not encrypted.
//!
//! ```
//! use dunlin_uring_tcp::{Identity, Membership, Options, Secret, Tcp};
//!
//! let mut options = Options::default();
//! options.loopback_only = true;
//! let listening = Tcp::listen(&options)?;
//! let cards = vec![listening.card().to_string()];
//!
//! let identity = Identity { job: 7, rank: 0 };
//! let membership = Membership { identity, size: 1, secret: Secret::new([42; 32]) };
//! let tcp = listening.join(membership, move |rank: u32| cards[rank as usize].parse().map_err(Into::into));
//! println!("driven by {}", tcp.driver());
//! # Ok::<(), std::io::Error>(())
//! ```

#![deny(unsafe_code)]

mod buffer;
#[allow(unsafe_code)]
mod bulk;
mod card;
mod channel;
mod connection;
mod dial;
mod door;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod exercise;
mod fault;
mod handshake;
mod host;
mod interfaces;
mod link;
mod options;
mod peers;
pub mod plain;
mod poller;
mod session;
#[allow(unsafe_code)]
mod sys;
mod tcp;

pub use card::Card;
pub use handshake::{Identity, Secret};
pub use interfaces::InterfaceFilter;
pub use options::{Driver, Options, ParseError};
pub use peers::{Directory, Membership};
pub use tcp::{Listening, Tcp};
