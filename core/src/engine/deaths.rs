//! The list of the dead, in the order in which this process learnt of them, and how much of it a communicator has
//! acknowledged. Only the service for recovery keeps it.

use core::num::NonZeroU32;

use super::State;
use super::link::{Death, Duty, Flags, Link};
use super::service::{Cx, Outbox};
use crate::Result;
use crate::comm::Comm;
use crate::group::{GroupId, Members};
use crate::memory::Id;
use crate::sort::sort_by_key;
use crate::transport::{Loss, Peer};

impl State<'_> {
    pub fn death_of(&self, peer: Peer) -> Option<Death> {
        self.peers[self.peers.find(peer)?].death
    }

    /// Adds a peer to the list, unless it has only left. Returns how it went, as that was first heard.
    pub fn list_death(&mut self, peer: Peer, loss: Loss) -> Loss {
        let Some(link) = self.peers.link(peer) else { return loss };
        if let Some(death) = self.peers[link].death {
            return death.loss;
        } else if loss == Loss::Left {
            return loss;
        }
        let turn = NonZeroU32::MIN.saturating_add(self.peers.listed);
        (self.peers.listed, self.peers[link].death) = (turn.get(), Some(Death { turn, loss }));
        let mut at = None;
        while let Some(id) = self.comms.next_made(at) {
            if self.comms[id].health.is_acknowledged && self.comms.number_of_peer(id, peer).is_some() {
                (self.comms[id].death, self.comms[id].health.is_acknowledged) = (Some((peer, loss)), false);
            }
            at = Some(id);
        }
        loss
    }

    pub fn list_known_deaths(&mut self) {
        let mut at = None;
        while let Some((link, peer, loss)) = self.next_absent(at) {
            self.list_death(peer, loss);
            at = Some(link);
        }
    }

    /// The next peer that is on the list or lost.
    pub fn next_absent(&self, mut at: Option<Id<Link>>) -> Option<(Id<Link>, Peer, Loss)> {
        while let Some(id) =
            self.peers.links.next(at).filter(|_| self.peers.any_lost || self.peers.listed > 0)
        {
            let Link { peer, death, loss, .. } = self.peers[id];
            if let Some(loss) = death.map(|death| death.loss).or(loss) {
                return Some((id, peer, loss));
            }
            at = Some(id);
        }
        None
    }

    /// Makes a loss true. A death is left for the transport to find, after the peer's last frames. A peer that is only
    /// suspected is cut off for good.
    pub fn confirm_loss(&mut self, peer: Peer, loss: Loss) {
        let Some(link) = self.peers.link(peer) else { return };
        let Link { duty, loss: known, .. } = self.peers[link];
        self.peers[link].duty = match (loss, duty, known) {
            (Loss::Died, Duty::None, None) => Duty::Check,
            (Loss::Left | Loss::Died, ..) | (_, Duty::Abandon | Duty::Abandoned, _) => return,
            _ => Duty::Abandon,
        };
        if loss != Loss::Died && known.is_none() {
            self.cut_off(link, loss);
        }
        (self.services.has_duties, self.services.owes_frames, self.has_deferred) = (true, true, true);
    }

    /// Has the transport try again with the dead that it has not let go of.
    pub fn remind_of_the_dead(&mut self) {
        let mut at = None;
        while let Some((id, peer, loss)) = self.next_absent(at) {
            if !self.peers[id].has(Flags::RELEASED) && self.peers[id].duty != Duty::None {
                self.peers[id].duty = Duty::None;
                self.confirm_loss(peer, self.peers[id].loss.unwrap_or(loss));
            }
            at = Some(id);
        }
    }

    /// The dead members of a communicator, on either side, in no order.
    pub fn deaths_in(&self, comm: Id<Comm>) -> impl Iterator<Item = (Peer, Death)> + Clone {
        let links = self.peers.links.iter().take(if self.peers.listed > 0 { usize::MAX } else { 0 });
        links
            .filter_map(|(_, link)| Some((link.peer, link.death?)))
            .filter(move |&(peer, _)| self.comms.number_of_peer(comm, peer).is_some())
    }

    /// How many of them have been acknowledged.
    pub fn acknowledged(&self, comm: Id<Comm>) -> u32 {
        match self.comms[comm].health.acknowledged_until {
            0 => 0,
            last => self.deaths_in(comm).filter(|(_, death)| death.turn.get() <= last).count() as u32,
        }
    }

    pub fn acknowledge(&mut self, comm: Id<Comm>, count: u32) -> u32 {
        let next = |state: &Self, last: u32| {
            let later = state.deaths_in(comm).filter(|(_, death)| death.turn.get() > last);
            later.min_by_key(|(_, death)| death.turn)
        };
        let mut last = self.comms[comm].health.acknowledged_until;
        if count as usize >= self.deaths_in(comm).count() {
            last = self.peers.listed;
        } else {
            for _ in self.acknowledged(comm)..count {
                last = next(self, last).map_or(last, |(_, death)| death.turn.get());
            }
        }
        let culprit = next(self, last).map(|(peer, death)| (peer, death.loss));
        let found = &mut self.comms[comm];
        (found.health.acknowledged_until, found.health.is_acknowledged) = (last, culprit.is_none());
        found.death = culprit.or(found.death);
        if culprit.is_none() {
            self.resume_wildcards(comm);
        }
        self.acknowledged(comm)
    }

    pub fn failed_group(&mut self, comm: Id<Comm>, count: u32) -> Result<GroupId> {
        let len = self.deaths_in(comm).count();
        let mut peers = self.heap.lease(len, |_| 0).ok_or(self.heap_full())?;
        peers.iter_mut().zip(self.deaths_in(comm)).for_each(|(place, (peer, _))| *place = peer.0);
        sort_by_key(&mut peers, &|peer| self.death_of(Peer(peer)).map_or(0, |death| death.turn.get().into()));
        let members =
            Members::collect(&mut self.heap, peers.iter().take(count as usize).map(|&peer| Peer(peer)));
        self.heap.restore(peers);
        self.new_users_group(members)
    }
}

impl Outbox<'_> {
    /// Does what [`State::confirm_loss`] has left for the transport.
    #[inline]
    pub(crate) fn look_after_the_dead(&mut self, Cx(state): &mut Cx) {
        if !core::mem::take(&mut state.services.has_duties) {
            return;
        }
        let mut at = None;
        while let Some(id) = state.peers.links.next(at) {
            let link = &mut state.peers[id];
            link.duty = match link.duty {
                Duty::Check => {
                    self.port.check(link.peer);
                    Duty::Checked
                }
                Duty::Abandon => {
                    self.port.abandon(link.peer);
                    Duty::Abandoned
                }
                done => done,
            };
            at = Some(id);
        }
        // The transport reports in a later poll.
        self.spin();
    }
}
