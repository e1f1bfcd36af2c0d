//! A *join segment* is the shared memory of one meeting, with a place for each of its members on this host.

use dunlin_core::transport::{Flow, Loss, Moved, Peer, Sink, Transfer, Transport};
use dunlin_shm::Shm;

pub(super) struct JoinSegment {
    pub shm: Shm,
    /// The external peer at each place, if this is the way to it. Other places are never listened to.
    external_peers: Box<[Option<Peer>]>,
    members: usize,
    /// Its doorbell, once that is in the set to sleep on.
    pub watched: Option<i32>,
}

impl JoinSegment {
    pub fn new(shm: Shm, places: usize) -> Self {
        Self { shm, external_peers: vec![None; places].into(), members: 0, watched: None }
    }

    pub fn member(&mut self, place: Peer, external_peer: Peer) {
        self.external_peers[place.index()] = Some(external_peer);
        self.members += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.members == 0
    }

    /// `gone` hears of each external peer that is lost, which has no place here afterwards.
    #[inline]
    pub fn poll(&mut self, sink: &mut impl Sink, mut gone: impl FnMut(Peer, Loss)) -> bool {
        let Self { shm, external_peers, members, .. } = self;
        let gone = |external_peer, loss| {
            *members -= 1;
            gone(external_peer, loss);
        };
        shm.poll(&mut ByPlace { sink, external_peers, gone })
    }
}

struct ByPlace<'a, S, F> {
    sink: &'a mut S,
    external_peers: &'a mut [Option<Peer>],
    gone: F,
}

impl<S: Sink, F: FnMut(Peer, Loss)> Sink for ByPlace<'_, S, F> {
    #[inline]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        self.external_peers[from.index()]
            .map_or(Flow::More, |external_peer| self.sink.frame(external_peer, frame))
    }

    fn drained(&mut self, place: Peer) {
        if let Some(external_peer) = self.external_peers[place.index()] {
            self.sink.drained(external_peer);
        }
    }

    fn moved(&mut self, transfer: Transfer, outcome: Moved) {
        self.sink.moved(transfer, outcome);
    }

    fn lost(&mut self, place: Peer, loss: Loss) {
        if let Some(external_peer) = self.external_peers[place.index()].take() {
            (self.gone)(external_peer, loss);
            self.sink.lost(external_peer, loss);
        }
    }
}
