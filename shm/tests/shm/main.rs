//! The transport as its users see it.

mod conformance;
