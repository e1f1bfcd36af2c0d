//! What a user can override.

/// Which port to use, and how. `None` leaves the choice to the transport.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The device's name, such as `mlx5_0`.
    pub device: Option<String>,
    /// The port's number, from 1.
    pub port: Option<u8>,
    /// An index into the port's table of GIDs. On InfiniBand, packets then carry GIDs besides LIDs.
    pub gid: Option<u8>,
    /// The most data in a packet: one of [`MTUS`](Self::MTUS). Two ends use the lower of theirs.
    pub mtu: Option<u16>,
    /// An index into the port's table of partition keys.
    pub partition: u16,
    /// The service level, up to 15.
    pub service_level: u8,
    /// The traffic class, which on RoCE v2 is four times the DSCP value.
    pub traffic_class: u8,
    /// From how many bytes a buffer is registered and read in place, rather than copied.
    pub zero_copy: Option<usize>,
}

impl Options {
    /// The values that [`mtu`](Self::mtu) can have.
    pub const MTUS: [u16; 5] = [256, 512, 1024, 2048, 4096];
}
