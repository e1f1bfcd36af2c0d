//! What a poll does, and how links begin and end.

use std::mem;

use dunlin_core::transport::{Flow, Loss, Peer, Sink};

use super::Tcp;
use crate::Driver;
use crate::link::{Ending, Link, Progress};
use crate::peers::Slot;
use crate::poller::Owner;

/// A link becomes hot after this many arrivals with none on another link.
const HOT_STREAK: u32 = 4;
/// A hot link cools after this many polls in vain: a few hundred microseconds of spinning.
const HOT_POLLS: u32 = 1000;
/// Where a look at the other sockets costs time that a hot link needs, one poll in this many takes it.
const LOOK_INTERVAL: u64 = 8;
const ACCEPTS_PER_POLL: usize = 16;

/// Reading a socket directly is faster than being told to, so the busiest link is read by every poll.
#[derive(Default)]
pub(super) struct Heat {
    hot: Option<Peer>,
    idle_polls: u32,
    last_heard: Option<Peer>,
    streak: u32,
}

impl Tcp {
    #[inline]
    pub(super) fn progress(&mut self, sink: &mut impl Sink) -> bool {
        self.polls += 1;
        let mut worked = !self.listed.is_empty() && self.attend_listed(sink);
        let mut look = true;
        if let Some(peer) = self.heat.hot {
            let progress = self.attend(peer, true, sink);
            worked |= progress.worked;
            self.heat.idle_polls = if progress.worked { 0 } else { self.heat.idle_polls + 1 };
            if self.heat.idle_polls > HOT_POLLS {
                self.cool();
            }
            let in_a_hurry = progress.received == Some(Flow::Enough) || self.driver() == Driver::Epoll;
            look = !in_a_hurry || self.polls.is_multiple_of(LOOK_INTERVAL);
        }
        if look {
            self.host.poller.ready(&mut self.ready);
            worked |= !self.ready.is_empty() && self.attend_ready(sink);
        }
        worked
    }

    fn attend_listed(&mut self, sink: &mut impl Sink) -> bool {
        let count = self.listed.len();
        for index in 0..count {
            let peer = self.listed[index];
            if let Some(link) = self.peers.link(peer) {
                link.listed = false;
                self.attend(peer, false, sink);
            } else if let Slot::Lost(ending) = self.peers.slot(peer) {
                sink.lost(peer, ending.loss);
            }
        }
        self.listed.drain(..count);
        true
    }

    fn attend_ready(&mut self, sink: &mut impl Sink) -> bool {
        self.host.poller.disturb();
        let mut worked = false;
        for index in 0..self.ready.len() {
            match self.ready[index] {
                Owner::Link(peer) => worked |= self.attend(peer, true, sink).worked,
                Owner::Timer => self.tick(),
                Owner::Listener => self.door.accept(ACCEPTS_PER_POLL, &self.peers.me, &mut self.host),
                Owner::Caller(fd) => self.door.answer(fd, &self.peers.me, &mut self.host),
            }
        }
        self.ready.clear();
        self.admit_arrivals();
        worked || !self.listed.is_empty()
    }

    #[inline]
    fn attend(&mut self, peer: Peer, read: bool, sink: &mut impl Sink) -> Progress {
        let Some(link) = self.peers.link(peer) else { return Progress::default() };
        let progress = match link.turn(read, &mut self.host, &self.offers, sink) {
            Ok(progress) => progress,
            Err(ending) => {
                self.end(peer, ending, sink);
                return Progress { worked: true, received: None };
            }
        };
        link.watch(self.heat.hot == Some(peer), &mut self.host.poller);
        let (has_work, is_settled) = (link.has_work(), link.remote().is_some());
        if has_work {
            self.list(peer);
        }
        if progress.received.is_some() && is_settled {
            self.warm(peer);
        }
        progress
    }

    #[inline]
    fn warm(&mut self, peer: Peer) {
        let heat = &mut self.heat;
        heat.streak =
            if heat.last_heard.replace(peer) == Some(peer) { heat.streak.saturating_add(1) } else { 1 };
        if heat.streak >= HOT_STREAK && heat.hot != Some(peer) {
            self.cool();
            self.heat.hot = Some(peer);
            self.rewatch(peer);
        }
    }

    pub(super) fn cool(&mut self) {
        if let Some(peer) = mem::take(&mut self.heat).hot {
            self.rewatch(peer);
        }
    }

    fn rewatch(&mut self, peer: Peer) {
        if let Some(link) = self.peers.link(peer) {
            link.watch(self.heat.hot == Some(peer), &mut self.host.poller);
        }
    }

    /// Has the next poll attend to a peer, or report its loss again.
    #[inline]
    pub(super) fn list(&mut self, peer: Peer) {
        let is_listed = match self.peers.link(peer) {
            Some(link) => mem::replace(&mut link.listed, true),
            None => self.listed.contains(&peer),
        };
        if !is_listed {
            self.listed.push(peer);
            self.host.poller.disturb();
        }
    }

    /// The peer's link, made if this is its first use.
    #[inline]
    pub(super) fn reach(&mut self, peer: Peer) -> Option<&mut Link> {
        if matches!(self.peers.slot(peer), Slot::Unused) {
            self.call(peer);
        }
        self.peers.link(peer)
    }

    #[cold]
    fn call(&mut self, peer: Peer) {
        let slot = match self.peers.contact(peer) {
            Ok(contact) => Slot::Live(Link::dial(peer, self.peers.me.identity, contact, &mut self.host)),
            Err(error) => {
                let explanation = format!("its address is unknown: {error}");
                Slot::Lost(Box::new(Ending { loss: Loss::Unreachable, explanation }))
            }
        };
        self.begin(peer, slot);
    }

    fn begin(&mut self, peer: Peer, slot: Slot) {
        self.peers.replace(peer, slot);
        if let Some(link) = self.peers.link(peer).filter(|_| self.leaving) {
            link.say_goodbye();
        }
        // A poll may list each link again before it forgets the old list.
        self.listed.reserve(2 * self.peers.live());
        self.list(peer);
        self.host.keep_ticking();
    }

    /// Gives opened connections to their peers' links. The rest wait for their peers to be added.
    pub(super) fn admit_arrivals(&mut self) {
        let mut index = 0;
        while let Some(&(identity, _)) = self.door.arrivals.get(index) {
            let expects = |&peer: &Peer| match self.peers.slot(peer) {
                Slot::Unused => true,
                Slot::Live(link) => link.may_be_called(),
                Slot::Lost(_) => false,
            };
            let Some(peer) = self.peers.number(identity).filter(expects) else {
                if identity.job == self.peers.me.identity.job {
                    // Unlike a guest, a rank cannot come back.
                    self.door.arrivals.remove(index);
                } else {
                    index += 1;
                }
                continue;
            };
            let (_, connection) = self.door.arrivals.remove(index);
            if let Some(link) = self.peers.link(peer) {
                link.take_call(connection, &mut self.host.poller);
                self.list(peer);
            } else {
                self.begin(peer, Slot::Live(Link::accept(peer, connection)));
            }
        }
    }

    pub(super) fn sweep_door(&mut self) {
        self.door.sweep(&self.peers.me, &mut self.host);
        self.admit_arrivals();
        self.host.poller.disturb();
    }

    #[cold]
    fn end(&mut self, peer: Peer, ending: Ending, sink: &mut impl Sink) {
        let may_be_called = |tcp: &mut Self| tcp.peers.link(peer).is_some_and(|link| link.may_be_called());
        if may_be_called(self) && ending.loss != Loss::Garbled {
            // Its last frames may be on a call of its own that has not been answered.
            self.sweep_door();
            if !may_be_called(self) {
                return;
            }
        }
        let loss = ending.loss;
        self.retire(peer, Slot::Lost(Box::new(ending)));
        sink.lost(peer, loss);
    }

    /// Closes the peer's link, if any, and lets go of every buffer shared with it.
    pub(super) fn retire(&mut self, peer: Peer, slot: Slot) {
        if self.heat.hot == Some(peer) {
            self.heat = Heat::default();
        }
        self.offers.remove_all(peer);
        if let Slot::Live(link) = self.peers.replace(peer, slot) {
            link.close(&mut self.host.poller);
        }
    }

    fn tick(&mut self) {
        self.host.stop_ticking();
        self.door.tick(&self.peers.me, &mut self.host);
        for peer in self.peers.all() {
            if self.peers.link(peer).is_some_and(|link| link.tick(&self.host)) {
                self.list(peer);
            }
        }
        if self.peers.live() > 0 {
            self.host.keep_ticking();
        }
    }
}
