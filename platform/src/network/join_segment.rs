//! A *join segment* is the shared memory of one meeting, with a place for each of its members on this host.

use dunlin_core::transport::{Flow, Loss, Moved, Peer, Sink, Transfer, Transport, Wake};
use dunlin_shm::Shm;

pub(super) struct JoinSegment {
    pub shm: Shm,
    /// The external peer at each place, if this is the way to it. Other places are never listened to.
    peers: Box<[Option<Peer>]>,
    members: usize,
    /// Its doorbell, once that has been slept on.
    pub wake: Wake,
}

impl JoinSegment {
    pub fn new(shm: Shm, places: usize) -> Self {
        Self { shm, peers: vec![None; places].into(), members: 0, wake: Wake::Arranged }
    }

    pub fn admit(&mut self, place: Peer, peer: Peer) {
        self.peers[place.index()] = Some(peer);
        self.members += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.members == 0
    }

    /// `gone` hears of each external peer that is lost, which has no place here afterwards.
    #[inline]
    pub fn poll(&mut self, sink: &mut impl Sink, mut gone: impl FnMut(Peer, Loss)) -> bool {
        let Self { shm, peers, members, .. } = self;
        let gone = |peer, loss| {
            *members -= 1;
            gone(peer, loss);
        };
        shm.poll(&mut ByPlace { sink, peers, gone })
    }
}

struct ByPlace<'a, S, F> {
    sink: &'a mut S,
    peers: &'a mut [Option<Peer>],
    gone: F,
}

impl<S: Sink, F: FnMut(Peer, Loss)> Sink for ByPlace<'_, S, F> {
    #[inline]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        self.peers[from.index()].map_or(Flow::More, |peer| self.sink.frame(peer, frame))
    }

    fn drained(&mut self, place: Peer) {
        if let Some(peer) = self.peers[place.index()] {
            self.sink.drained(peer);
        }
    }

    fn moved(&mut self, transfer: Transfer, outcome: Moved) {
        self.sink.moved(transfer, outcome);
    }

    fn lost(&mut self, place: Peer, loss: Loss) {
        if let Some(peer) = self.peers[place.index()].take() {
            (self.gone)(peer, loss);
            self.sink.lost(peer, loss);
        }
    }
}
