//! A *hall* is the shared memory of one meeting, with a place for each of its members on this host.

use dunlin_core::transport::{Flow, Loss, Moved, Peer, Sink, Transfer, Transport};
use dunlin_shm::Shm;

pub(super) struct Hall {
    pub shm: Shm,
    /// The guest at each place, if this is the way to it. Other places are never listened to.
    guests: Box<[Option<Peer>]>,
    seated: usize,
    /// Its doorbell, once that is in the set to sleep on.
    pub watched: Option<i32>,
}

impl Hall {
    pub fn new(shm: Shm, places: usize) -> Self {
        Self { shm, guests: vec![None; places].into(), seated: 0, watched: None }
    }

    pub fn seat(&mut self, place: Peer, guest: Peer) {
        self.guests[place.index()] = Some(guest);
        self.seated += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.seated == 0
    }

    /// `gone` hears of each guest that is lost, which has no place here afterwards.
    #[inline]
    pub fn poll(&mut self, sink: &mut impl Sink, mut gone: impl FnMut(Peer, Loss)) -> bool {
        let Self { shm, guests, seated, .. } = self;
        let gone = |guest, loss| {
            *seated -= 1;
            gone(guest, loss);
        };
        shm.poll(&mut ByPlace { sink, guests, gone })
    }
}

struct ByPlace<'a, S, F> {
    sink: &'a mut S,
    guests: &'a mut [Option<Peer>],
    gone: F,
}

impl<S: Sink, F: FnMut(Peer, Loss)> Sink for ByPlace<'_, S, F> {
    #[inline]
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        self.guests[from.index()].map_or(Flow::More, |guest| self.sink.frame(guest, frame))
    }

    fn drained(&mut self, place: Peer) {
        if let Some(guest) = self.guests[place.index()] {
            self.sink.drained(guest);
        }
    }

    fn moved(&mut self, transfer: Transfer, outcome: Moved) {
        self.sink.moved(transfer, outcome);
    }

    fn lost(&mut self, place: Peer, loss: Loss) {
        if let Some(guest) = self.guests[place.index()].take() {
            (self.gone)(guest, loss);
            self.sink.lost(guest, loss);
        }
    }
}
