//! The tests of `dunlin-backends`, in one binary.

mod fabric;
mod router;
mod stream;

use dunlin_core::transport::{Flow, Loss, Moved, Peer, Sink, Transfer};

/// Keeps the frames and losses that polls find.
#[derive(Debug, Default, PartialEq)]
struct Record {
    frames: Vec<(Peer, Vec<u8>)>,
    losses: Vec<(Peer, Loss)>,
}

impl Sink for Record {
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        self.frames.push((from, frame.to_vec()));
        Flow::More
    }

    fn drained(&mut self, _: Peer) {}

    fn moved(&mut self, _: Transfer, _: Moved) {}

    fn lost(&mut self, peer: Peer, loss: Loss) {
        self.losses.push((peer, loss));
    }
}
