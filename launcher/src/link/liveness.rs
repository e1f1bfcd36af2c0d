//! Tells a paused process from a lost host, when a link has gone silent.
//!
//! Our own heartbeats go on travelling over the remote shell's TCP connection, and the other host's kernel
//! acknowledges them even if every process there is stopped. `/proc/net/tcp` shows whether it does. So no
//! further port or traffic is needed.

use std::cell::LazyCell;
use std::fs;
use std::net::IpAddr;

use nix::unistd::Pid;

use crate::sys;

/// After this many ticks without a heartbeat, the kernel is consulted.
pub const SUSPICIOUS_SILENCE: u32 = 2;

/// An established TCP connection.
#[derive(Debug, PartialEq)]
struct Connection {
    peer: IpAddr,
    inode: u64,
    /// Its latest segment or probe has not been acknowledged.
    is_stalled: bool,
}

/// The state of this host's connections, read at most once, and only if it is needed.
pub struct Network(LazyCell<Vec<Connection>>);

impl Network {
    pub fn new() -> Self {
        Self(LazyCell::new(|| {
            let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
            tables.iter().flatten().flat_map(|table| table.lines()).filter_map(parse).collect()
        }))
    }

    /// Whether the host at `address`, or at the other end of `family`'s sockets, acknowledges what it is
    /// sent. `None` if there is no connection to tell by.
    pub fn is_answered(&self, address: Option<IpAddr>, family: &[Pid]) -> Option<bool> {
        let inodes = Vec::from_iter(
            family.iter().flat_map(|&process| sys::descriptors(process, "socket")).map(|it| it.1),
        );
        let ours = self.0.iter().filter(|it| Some(it.peer) == address || inodes.contains(&it.inode));
        ours.map(|connection| !connection.is_stalled).reduce(|all, this| all && this)
    }
}

/// The addresses of an agent's parent and of its own host, as far as its starter has told it.
pub fn addresses(use_srun: bool) -> [Option<IpAddr>; 2] {
    let words = std::env::var(if use_srun { "SLURM_LAUNCH_NODE_IPADDR" } else { "SSH_CONNECTION" });
    let words = words.unwrap_or_default();
    [0, 2].map(|place| {
        Some(words.split(' ').nth(place)?.split('%').next()?.parse::<IpAddr>().ok()?.to_canonical())
    })
}

/// Reads a row, whose columns are in the kernel's `Documentation/networking/proc_net_tcp.rst`.
fn parse(row: &str) -> Option<Connection> {
    const ESTABLISHED: &str = "01";
    let [_, _, peer, ESTABLISHED, _, _, retransmits, _, probes, inode, ..] =
        Vec::from_iter(row.split_ascii_whitespace())[..]
    else {
        return None;
    };
    let words = peer.split_once(':')?.0.as_bytes().chunks(8);
    let words =
        words.map(|word| u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok().map(u32::to_ne_bytes));
    let bytes = words.collect::<Option<Vec<_>>>()?.concat();
    let peer = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let peer = peer.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?.to_canonical();
    Some(Connection {
        peer,
        inode: inode.parse().ok()?,
        is_stalled: retransmits != "00000000" || probes != "0",
    })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_peer_that_never_reads_is_answered_for_by_its_kernel() {
        let listener = TcpListener::bind("127.0.0.77:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(Network::new().is_answered(Some(address.ip()), &[]), None);
        let _stream = TcpStream::connect(address).unwrap();
        assert_eq!(Network::new().is_answered(Some(address.ip()), &[]), Some(true));
        assert_eq!(Network::new().is_answered(None, &[Pid::this()]), Some(true));
    }

    #[test]
    fn retransmissions_and_unanswered_probes_are_stalls() {
        let [mapped, host] = [[0, 0, 255, 255], [10, 0, 0, 2]].map(u32::from_ne_bytes);
        let row = |state, retransmits, probes| {
            let peer = format!("{:016}{mapped:08X}{host:08X}:0016", 0);
            parse(&format!("0: local {peer} {state} 0:0 01:14 {retransmits:08X} 0 {probes} 99 2"))
        };
        let connection = |is_stalled| Some(Connection { peer: [10, 0, 0, 2].into(), inode: 99, is_stalled });
        assert_eq!(row("01", 0, 0), connection(false));
        assert_eq!(row("01", 3, 0), connection(true));
        assert_eq!(row("01", 0, 1), connection(true));
        assert_eq!(row("04", 3, 0), None);
    }
}
