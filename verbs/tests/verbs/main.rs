//! The transport on a real device.
