//! What a user can override.

use std::net::IpAddr;
use std::time::Duration;

use crate::Partition;

/// Which port to use, and how. `None` leaves the choice to the transport.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// The InfiniBand partition.
    pub partition: Partition,
    /// The service level, up to 15.
    pub service_level: u8,
    /// The traffic class, which on RoCE v2 is four times the DSCP value.
    pub traffic_class: u8,
    /// From how many bytes a buffer is registered and read in place, rather than copied.
    pub zero_copy: Option<usize>,
    /// How long an outage a link survives once it is open. 30 s by default.
    pub silence_limit: Duration,
    /// This host's IP addresses and their prefix lengths, best first. They tell which RoCE ports share a subnet.
    pub addresses: Vec<(IpAddr, u32)>,
    /// Whether RoCE may use only those addresses, unless a `device` or a `gid` is named.
    pub only_addresses: bool,
    /// A number that differs between the processes of a host, so that they spread over its ports.
    pub local_rank: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            device: None,
            port: None,
            gid: None,
            mtu: None,
            partition: Partition::Auto,
            service_level: 0,
            traffic_class: 0,
            zero_copy: None,
            silence_limit: Duration::from_secs(30),
            addresses: Vec::new(),
            only_addresses: false,
            local_rank: 0,
        }
    }
}

impl Options {
    /// The values that [`mtu`](Self::mtu) can have.
    pub const MTUS: [u16; 5] = [256, 512, 1024, 2048, 4096];
}
