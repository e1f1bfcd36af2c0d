//! Dunlin's InfiniBand and RoCE transport, which polls the card and bypasses the kernel.
//!
//! `Verbs` wraps a *channel*: another transport, usually TCP, that has proved who the peers are. The channel
//! carries the exchange of queue pairs, tells of deaths, and serves the peers that the card cannot reach. A
//! process with no usable card wraps its channel in [`Plain`], which tells callers so.
//!
//! `Verbs` and `Device` need the feature `verbs`. The rest needs no RDMA software at all.

#![deny(unsafe_code)]

#[cfg(any(feature = "verbs", test))]
mod address;
#[cfg(feature = "verbs")]
mod device;
#[cfg(feature = "verbs")]
#[allow(unsafe_code)]
mod exposures;
#[cfg(feature = "verbs")]
mod link;
#[allow(unsafe_code)]
mod memory;
mod options;
mod partition;
#[cfg(any(feature = "verbs", test))]
mod parts;
mod plain;
#[cfg(any(feature = "verbs", test))]
mod rails;
#[cfg(any(feature = "verbs", test))]
mod retries;
#[cfg(feature = "verbs")]
mod setup;
#[cfg(feature = "verbs")]
#[allow(unsafe_code)]
mod sys;
#[cfg(feature = "verbs")]
mod transport;

#[cfg(feature = "verbs")]
pub use device::Device;
pub use memory::{KeptRegistered, Registered};
pub use options::Options;
pub use partition::Partition;
pub use plain::{Plain, active_device};
#[cfg(feature = "verbs")]
pub use transport::Verbs;
