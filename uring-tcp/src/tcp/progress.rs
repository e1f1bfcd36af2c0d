//! What a poll does, and how links begin and end.

use std::mem;

use dunlin_core::transport::{Flow, Loss, Peer, Sink};

use super::Tcp;
use crate::link::{Ending, Link, Progress};
use crate::peers::{Slot, Verdict};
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
            let in_a_hurry = progress.received == Some(Flow::Enough) || self.host.poller.is_costly();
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
                Owner::Directory => self.peers.address_book.advance(&mut self.host),
                Owner::Listener => {
                    self.listener.accept(ACCEPTS_PER_POLL, self.peers.me.identity, &mut self.host)
                }
                Owner::Caller(fd) => self.listener.answer(fd, self.peers.me.identity, &mut self.host),
            }
        }
        self.ready.clear();
        // A peer that has called meanwhile need not be dialed.
        self.admit_arrivals();
        while let Some(rank) = self.peers.address_book.answered.pop() {
            self.dial(Peer(rank));
        }
        worked || !self.listed.is_empty()
    }

    #[inline]
    fn attend(&mut self, peer: Peer, read: bool, sink: &mut impl Sink) -> Progress {
        let Some(link) = self.peers.link(peer) else { return Progress::default() };
        let progress = match link.turn(read, &mut self.host, &self.registrations, sink) {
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
            self.begin(peer);
            self.dial(peer);
        }
        self.peers.link(peer)
    }

    /// Takes a link that is looking its peer up further, if the answer is there.
    #[cold]
    fn dial(&mut self, peer: Peer) {
        if !self.peers.link(peer).is_some_and(|link| link.is_looking_up()) {
            return;
        }
        let (me, contact) = (self.peers.me.identity, self.peers.contact(peer, &mut self.host));
        match (contact, self.peers.link(peer)) {
            (Ok(Some(contact)), Some(link)) => link.dial(me, contact, &mut self.host),
            (Err(ending), _) => self.retire(peer, Slot::Lost(Box::new(ending))),
            _ => {}
        }
        self.list(peer);
    }

    #[cold]
    fn begin(&mut self, peer: Peer) {
        self.peers.replace(peer, Slot::Live(Link::new(peer)));
        if let Some(link) = self.peers.link(peer).filter(|_| self.leaving) {
            link.say_goodbye();
        }
        // A poll may list each link again before it forgets the old list.
        self.listed.reserve(2 * self.peers.live());
        self.list(peer);
        self.host.keep_ticking();
    }

    /// Checks the callers' claims, and gives opened connections to their peers' links.
    pub(super) fn admit_arrivals(&mut self) {
        for (fd, claim) in self.listener.claims() {
            match self.peers.judge(claim, &mut self.host) {
                Verdict::True(peer) if self.peers.may_call(peer) => {
                    let Some(stream) = self.listener.admit(fd) else { continue };
                    if matches!(self.peers.slot(peer), Slot::Unused) {
                        self.begin(peer);
                    }
                    if let Some(link) = self.peers.link(peer) {
                        link.take_call(stream, &mut self.host.poller);
                    }
                    self.list(peer);
                }
                // A link takes one call, so a replay of that delivers nothing.
                Verdict::True(_) | Verdict::False => self.listener.hang_up(fd, &mut self.host),
                Verdict::Pending => self.listener.keep(fd, false),
                Verdict::Unknown => self.listener.keep(fd, true),
                Verdict::TooLate => self.listener.see_off(fd, &mut self.host),
            }
        }
    }

    pub(super) fn sweep_listener(&mut self) {
        self.listener.sweep(self.peers.me.identity, &mut self.host);
        self.admit_arrivals();
        self.host.poller.disturb();
    }

    #[cold]
    fn end(&mut self, peer: Peer, ending: Ending, sink: &mut impl Sink) {
        if self.peers.may_call(peer) && !matches!(ending.loss, Loss::Garbled | Loss::Left) {
            // Its last frames may be on a call of its own that has not been answered.
            self.sweep_listener();
            if !self.peers.may_call(peer) {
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
        self.registrations.remove_all(peer);
        if let Slot::Live(link) = self.peers.replace(peer, slot) {
            link.close(&mut self.host.poller);
        }
    }

    fn tick(&mut self) {
        let waited = self.host.take_tick();
        self.peers.address_book.advance(&mut self.host);
        self.listener.tick(self.peers.me.identity, &mut self.host);
        for peer in self.peers.all() {
            if self.peers.link(peer).is_some_and(|link| link.tick(&self.host, waited)) {
                self.list(peer);
            }
        }
        if self.peers.live() > 0 {
            self.host.keep_ticking();
        }
    }
}
