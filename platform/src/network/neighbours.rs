//! The ranks that share memory with this one, and their numbers there.

use dunlin_core::transport::Peer;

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

    #[inline(always)]
    pub fn place_of(&self, peer: Peer) -> Option<Peer> {
        match peer.0.wrapping_sub(self.first) {
            place if place < self.run => Some(Peer(place)),
            _ => self.place_beyond_run(peer),
        }
    }

    #[cold]
    fn place_beyond_run(&self, peer: Peer) -> Option<Peer> {
        self.rest.binary_search(&peer.0).ok().map(|index| Peer(self.run + index as u32))
    }

    #[inline(always)]
    pub fn peer_at(&self, Peer(place): Peer) -> Peer {
        Peer(if place < self.run { self.first + place } else { self.rest[(place - self.run) as usize] })
    }

    /// In rising order.
    pub fn ranks(&self) -> impl Iterator<Item = u32> {
        (self.first..self.first + self.run).chain(self.rest.iter().copied())
    }
}
