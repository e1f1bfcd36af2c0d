//! The transports of a Linux process, as one.

use std::os::fd::{AsRawFd, OwnedFd};

use dunlin_backends::router::{Route, Router, Routes};
use dunlin_core::transport::{Peer, Region, Sent, Sink, Ticket, Transfer, Transport, Wake};
use dunlin_shm::Shm;
use rustix::event::epoll;

use crate::remote::Remote;

/// The ranks that share memory with this one.
pub(crate) struct Neighbours {
    /// The first of them, and how many follow it without a gap. Nearly always that is all.
    first: u32,
    run: u32,
    /// The others, in rising order.
    rest: Box<[u32]>,
}

impl Neighbours {
    pub fn new(ranks: Vec<u32>) -> Self {
        let first = ranks.first().copied().unwrap_or(0);
        let run = (first..).zip(&ranks).take_while(|&(next, &rank)| next == rank).count();
        Self { first, run: run as u32, rest: ranks[run..].into() }
    }

    #[cold]
    fn route_beyond_run(&self, peer: Peer) -> Route {
        let index = self.rest.binary_search(&peer.0);
        index.map_or(Route::Second(peer), |index| Route::First(Peer(self.run + index as u32)))
    }
}

pub(crate) struct Ways {
    neighbours: Neighbours,
    /// Holds the descriptors of both transports.
    both: Option<OwnedFd>,
}

impl Routes for Ways {
    #[inline(always)]
    fn route(&self, peer: Peer) -> Route {
        match peer.0.wrapping_sub(self.neighbours.first) {
            index if index < self.neighbours.run => Route::First(Peer(index)),
            _ => self.neighbours.route_beyond_run(peer),
        }
    }

    #[inline(always)]
    fn peer(&self, route: Route) -> Peer {
        let Neighbours { first, run, rest } = &self.neighbours;
        match route {
            Route::First(Peer(index)) if index < *run => Peer(first + index),
            Route::First(Peer(index)) => Peer(rest[(index - run) as usize]),
            Route::Second(peer) => peer,
        }
    }

    fn join_descriptors(&mut self, first: i32, second: i32) -> Wake {
        if self.both.is_none() {
            self.both = watch([first, second]).ok();
        }
        self.both.as_ref().map_or(Wake::Unknown, |both| Wake::Descriptor(both.as_raw_fd()))
    }
}

fn watch(descriptors: [i32; 2]) -> rustix::io::Result<OwnedFd> {
    let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for descriptor in descriptors {
        epoll::add(
            &set,
            crate::sleep::borrow(descriptor),
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN,
        )?;
    }
    Ok(set)
}

/// Shared memory within a host, and TCP beyond it.
pub struct Network(Router<Shm, Remote, Ways>);

impl Network {
    pub(crate) fn new(shm: Option<Shm>, neighbours: Neighbours, remote: Option<Remote>) -> Self {
        Self(Router::new(shm, remote, Ways { neighbours, both: None }))
    }

    /// What is known of how a peer was lost, beyond its [`Loss`](crate::transport::Loss).
    pub(crate) fn explain_loss(&self, peer: Peer) -> Option<&str> {
        self.0.second()?.explain_loss(peer)
    }
}

impl Transport for Network {
    #[inline(always)]
    fn frame_limit(&self, peer: Peer) -> usize {
        self.0.frame_limit(peer)
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.0.send(peer, len, fill)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.0.poll(sink)
    }

    #[inline(always)]
    fn send_direct(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.0.send_direct(peer, len, fill)
    }

    #[inline(always)]
    fn receive_direct<R>(
        &mut self,
        peer: Peer,
        patience: u32,
        take: impl FnOnce(&[u8]) -> Option<R>,
    ) -> Option<R> {
        self.0.receive_direct(peer, patience, take)
    }

    #[inline]
    fn piece_limit(&self, peer: Peer, bytes: u64) -> usize {
        self.0.piece_limit(peer, bytes)
    }

    #[inline]
    fn send_piece(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.0.send_piece(peer, len, fill)
    }

    fn offer(&mut self, peer: Peer, source: Region) -> Option<Ticket> {
        self.0.offer(peer, source)
    }

    fn withdraw(&mut self, peer: Peer, ticket: Ticket) {
        self.0.withdraw(peer, ticket);
    }

    fn fetch(&mut self, peer: Peer, ticket: Ticket, target: Region, transfer: Transfer) -> bool {
        self.0.fetch(peer, ticket, target, transfer)
    }

    fn check(&mut self, peer: Peer) {
        self.0.check(peer);
    }

    fn prepare_sleep(&mut self) -> Wake {
        self.0.prepare_sleep()
    }

    fn disconnect(&mut self, peer: Peer) {
        self.0.disconnect(peer);
    }

    fn leave(&mut self) -> bool {
        self.0.leave()
    }
}
