//! The transport as its users see it.

mod conformance;
mod copies;
mod deaths;
mod limits;
mod rig;
mod sleep;
