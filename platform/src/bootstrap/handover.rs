//! Hands a host's shared memory from its lowest rank to the others, over an abstract Unix socket that
//! exists only while they join.
//!
//! It takes no secret. Each rank binds a socket and only then publishes its name, and the kernel tells either end
//! the name and the user of the other.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use dunlin_shm::Segment;
use rustix::io::Errno;
use rustix::net::{SocketAddrUnix, acceptfrom_with};

use crate::InitError;
use crate::error::Doing;
use crate::local_socket::{self, BLOCKING, is_same_user, receive_descriptor, send_descriptor};
use crate::rendezvous::Kvs;

/// A rank's end.
pub struct Handover {
    name: String,
    socket: OwnedFd,
}

/// What a rank publishes.
pub struct Card {
    /// Of its socket.
    pub name: String,
    /// The most shared memory that it can map.
    pub budget: u64,
}

impl Card {
    fn key(rank: u32) -> String {
        format!("dunlin-shm-{rank}")
    }

    pub fn of(kvs: &Kvs, rank: u32) -> Result<Self, InitError> {
        let text = kvs.get(rank, &Self::key(rank))?;
        let card = text
            .split_once(',')
            .and_then(|(name, budget)| Some(Self { name: name.into(), budget: budget.parse().ok()? }));
        card.ok_or_else(|| InitError::new(format_args!("rank {rank} runs another version of Dunlin")))
    }
}

impl Handover {
    pub fn open(rank: u32, is_giver: bool) -> Result<Self, InitError> {
        let name = format!("dunlin-{:032x}-{rank}", u128::from_le_bytes(super::config::random()?));
        let open = if is_giver { local_socket::listening } else { local_socket::bound };
        Ok(Self { socket: open(&name, BLOCKING).doing("open a socket to share memory through")?, name })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn publish(&self, kvs: &Kvs) -> Result<(), InitError> {
        kvs.put(&Card::key(kvs.rank), &format!("{},{}", self.name, Segment::budget()))
    }

    /// Returns when these ranks have been given the segment. It gives up if `may_accept`, which comes before each call,
    /// says no.
    pub fn serve(
        self,
        segment: &Segment,
        mut ranks: HashMap<u32, Card>,
        may_accept: impl Fn(BorrowedFd) -> bool,
    ) -> Result<(), InitError> {
        const DOING: &str = "share memory with the other ranks of this host";
        while !ranks.is_empty() {
            if !may_accept(self.socket.as_fd()) {
                return Err("one of them has died").doing(DOING);
            }
            let (caller, address) = match acceptfrom_with(&self.socket, BLOCKING) {
                Err(Errno::INTR | Errno::CONNABORTED) => continue,
                accepted => accepted.map_err(io::Error::from).doing(DOING)?,
            };
            let address = address.and_then(|address| SocketAddrUnix::try_from(address).ok());
            if let Some(name) =
                address.as_ref().and_then(|address| str::from_utf8(address.abstract_name()?).ok())
                && let Some(rank) = name.rsplit_once('-').and_then(|(_, rank)| rank.parse().ok())
                && ranks.get(&rank).is_some_and(|card| card.name == name)
                && is_same_user(&caller)
            {
                ranks.remove(&rank);
                give(&caller, segment).doing(DOING)?;
            }
        }
        Ok(())
    }

    /// Gets the segment from the socket with this name.
    pub fn fetch(self, giver: &str) -> Result<Segment, InitError> {
        self.call(giver).and_then(Segment::open).map_err(|error| {
            InitError::new(format_args!(
                "cannot get shared memory from this host's first rank: {error}; \
                 if ranks run in separate containers, set DUNLIN_TRANSPORT=tcp"
            ))
        })
    }

    fn call(self, giver: &str) -> io::Result<OwnedFd> {
        let socket = local_socket::connect(self.socket, giver)?;
        if !is_same_user(&socket) {
            return Err(io::Error::other("it belongs to another user"));
        }
        receive_descriptor(&socket).ok_or_else(|| io::Error::other("it sends none; check `ulimit -n`"))
    }
}

fn give(caller: &OwnedFd, segment: &Segment) -> io::Result<()> {
    loop {
        match send_descriptor(caller, segment) {
            // A user may have only `ulimit -n` descriptors in flight, and earlier callers are taking theirs.
            Err(Errno::TOOMANYREFS | Errno::INTR) => std::thread::sleep(Duration::from_millis(1)),
            result => return Ok(result?),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixStream};

    use super::*;

    #[test]
    fn only_a_published_socket_gets_the_memory_and_others_hold_nobody_up() {
        let [giver, rank, stranger] = [0, 1, 1].map(|rank| Handover::open(rank, rank == 0).unwrap());
        let (name, card) = (giver.name().to_owned(), Card { name: rank.name().to_owned(), budget: u64::MAX });
        let segment = Segment::create(2).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| giver.serve(&segment, [(1, card)].into(), |_| true).unwrap());
            let address = SocketAddr::from_abstract_name(&name).unwrap();
            let _nameless = [(); 100].map(|()| UnixStream::connect_addr(&address).unwrap());
            assert!(stranger.fetch(&name).is_err());
            assert_eq!(rank.fetch(&name).unwrap().ranks(), 2);
        });
    }
}
