//! How links end.
//!
//! A goodbye is a bit in the peer's memory, so a full link cannot hold it back. It is answered with a
//! goodbye. A loss is reported once the inbox has been read as far as it was filled when the end became
//! known, and the peer's ring is empty.

use core::mem::replace;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use dunlin_core::transport::{Flow, Loss, Peer, Sink};

use super::{Endpoint, NO_RING, State, tell};
use crate::host::Host;
use crate::memory::fence;

impl<H: Host> Endpoint<'_, H> {
    fn say_goodbye(&self, peer: Peer) {
        self.layout.goodbyes(peer).insert(self.rank);
        tell(&self.layout, &self.host, peer);
    }

    /// Whether a frame has come from the peer since this was last asked. It may miss some.
    fn take_heard(&mut self, peer: Peer) -> bool {
        let ring = self.incoming.as_mut().iter_mut().flatten().find(|ring| ring.sender == peer);
        let by_ring = H::HAS_RINGS
            && ring.is_some_and(|ring| {
                let position = ring.reader.position() as u16;
                replace(&mut ring.heard_until, position) != position
            });
        replace(&mut self.link(peer).was_heard, false) || by_ring
    }

    /// How the peer departed, if it has. A death is recorded for the other ranks to see.
    pub(super) fn fate(&mut self, peer: Peer) -> Option<Loss> {
        if self.take_heard(peer) {
            self.host.heard_from(peer);
        }
        let control = self.layout.control(peer);
        if control.departure().is_none() && self.host.has_died(peer) {
            control.depart(Loss::Died);
        }
        control.departure()
    }

    pub(super) fn check_peer(&mut self, peer: Peer) {
        if !self.is_peer(peer) {
            return;
        }
        if let State::Lost(loss) = self.link(peer).state {
            self.report_later(peer, loss);
        } else if let Some(loss) = self.fate(peer) {
            self.end(peer, loss);
        }
    }

    fn stop_sending(&mut self, peer: Peer) {
        let link = self.link(peer);
        link.state = State::Closing;
        let ring = replace(&mut link.ring, NO_RING);
        if H::HAS_RINGS && ring != NO_RING {
            self.outgoing.as_mut()[usize::from(ring)] = None;
        }
        self.host.closing(peer);
        self.say_goodbye(peer);
    }

    pub(super) fn start_closing(&mut self, peer: Peer) {
        if self.is_open(peer) {
            self.stop_sending(peer);
            if let Some(loss) = self.layout.control(peer).departure() {
                self.end(peer, loss);
            }
        }
    }

    /// Ends a link without the peer's goodbye, unless the peer lives and is in the middle of a copy.
    pub(super) fn give_up_on(&mut self, peer: Peer) {
        self.start_closing(peer);
        self.check_peer(peer);
        if self.is_peer(peer) && self.host.stop_copies(peer) {
            self.end(peer, Loss::Evicted);
        }
    }

    /// The peer sends nothing more.
    #[cold]
    pub(super) fn end(&mut self, peer: Peer, loss: Loss) {
        if self.is_open(peer) {
            self.stop_sending(peer);
        }
        if matches!(self.link(peer).state, State::Open | State::Closing) {
            self.report_later(peer, loss);
        }
    }

    fn report_later(&mut self, peer: Peer, loss: Loss) {
        self.link(peer).state = State::Ending(loss);
        self.ending = Some(self.inbox.end());
    }

    /// The peer broke the protocol: nothing more of its is read.
    #[cold]
    pub(super) fn reject(&mut self, peer: Peer) -> Flow {
        self.end(peer, Loss::Garbled);
        self.report_later(peer, Loss::Garbled);
        self.close_ring(peer, false);
        Flow::More
    }

    /// Reads the news and reports losses. Returns whether there were any.
    #[cold]
    pub(super) fn attend_to_peers(&mut self, sink: &mut impl Sink) -> bool {
        let mut worked = self.news.load(Relaxed) != 0 && self.news.swap(0, Acquire) != 0;
        let ranks = self.layout.geometry.ranks;
        if worked {
            for peer in self.layout.goodbyes(self.rank).drain(ranks) {
                if self.is_peer(peer) {
                    self.end(peer, self.layout.control(peer).departure().unwrap_or(Loss::Left));
                }
            }
        }
        if let Some(end) = self.ending.take_if(|end| self.inbox.has_reached(*end)) {
            for peer in (0..ranks).map(Peer) {
                let State::Ending(loss) = self.link(peer).state else { continue };
                if self.close_ring(peer, true) {
                    self.report(peer, loss, sink);
                    worked = true;
                } else {
                    self.ending = Some(end);
                }
            }
        }
        worked
    }

    fn report(&mut self, peer: Peer, loss: Loss, sink: &mut impl Sink) {
        // A peer that said goodbye may still be reading its chunks, and releases them itself.
        if loss == Loss::Died {
            let bulk = self.layout.bulk(self.rank);
            (0..bulk.count())
                .filter(|&chunk| bulk.is_held_by(chunk, peer))
                .for_each(|chunk| bulk.release(chunk));
        }
        self.link(peer).state = State::Lost(loss);
        self.host.lost(peer);
        sink.lost(peer, loss);
    }

    /// Tells the peers that are known to wait for us. The others find out when they check or are held up,
    /// which spares a large job a goodbye between every pair.
    pub(super) fn depart(&mut self, loss: Loss) {
        if self.departed || self.host.is_forked() {
            return;
        }
        self.departed = true;
        self.host.departing();
        if H::HAS_RINGS {
            self.outgoing.as_mut().fill_with(|| None);
        }
        self.layout.control(self.rank).depart(loss);
        fence(SeqCst);
        for set in [self.layout.held_up(self.rank), self.layout.goodbyes(self.rank)] {
            set.drain(self.layout.geometry.ranks).for_each(|peer| self.say_goodbye(peer));
        }
    }
}
