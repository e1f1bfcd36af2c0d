//! What Dunlin's transports have in common.

#![no_std]

#[cfg(feature = "handshake")]
pub mod handshake;
pub mod router;
pub mod stream;

#[cfg(feature = "testing")]
extern crate std;

#[cfg(feature = "testing")]
pub mod conformance;
#[cfg(feature = "testing")]
pub mod fabric;
