//! What a member keeps of one communicator, and its part in the rounds.
//!
//! In a round, reports go up a tree and a decision comes down. A member's parent is its nearest ancestor that is not
//! absent, or else the lowest such member, which is the root.
//!
//! All survivors decide the same because of two rules. A member heeds nothing from one that it holds absent. And a root
//! decides only once each of its children has reported to *it*, which a child that has a decision answers with that
//! decision instead. So no decision of a dead root's is left anywhere that a new root has not heard of, or can still
//! arrive there.
//!
//! Two members need no root, since a death leaves nobody to differ from. So they report to each other. One that has heard
//! the other's report before sending its own decides as a root does. If the reports cross, both come to the same decision.

use super::call::Call;
use super::frame::{Frame, Lane, Say, Vote};
use super::sets::{Set, Sets};
use crate::comm::Comm;
use crate::engine::State;
use crate::matching::ContextKind;
use crate::memory::{Id, Links, List, linked};
use crate::transport::Loss;
use crate::tree::Tree;

/// Four children to a level: a report costs less than a level does.
const TREE_BITS: u32 = 2;

#[derive(Clone, Copy)]
pub struct Round {
    /// The number of the last one that has been decided.
    pub over: u64,
    /// The parent that has this member's report, or is owed it.
    pub reported_to: Option<u32>,
    pub owes_report: bool,
    /// The children may not know that they are, or may have reported in vain.
    must_ask: bool,
    /// The latest that a frame has spoken of before it began here.
    heard_of: u64,
}

pub struct Record {
    /// The record holds it.
    pub comm: Id<Comm>,
    pub context: u64,
    pub me: u32,
    pub size: u32,
    tree: Tree,
    pub sets: Sets,
    pub rounds: [Round; Lane::ALL.len()],
    /// The program's agreements, in order. They run one at a time.
    pub calls: List<Call>,
    /// Whether the first of them takes part in the next agreement, rather than having had its decision.
    pub is_voting: bool,
    pub votes: Vote,
    pub decision: Vote,
    /// The context that it proposes to its [partner](Self::partner).
    pub proposal: u64,
    /// The others hold this member absent, so it has no say any more.
    pub is_outcast: bool,
    /// A revocation goes at first only where it needs no new connection, since its round nearly always does the rest.
    pub spares_connections: bool,
    /// What is half sent, to whom, and from which member its list goes on.
    pub unfinished: Option<(Frame, u32, u32)>,
    pub is_busy: bool,
    links: Links<Self>,
}

linked!(Record);

impl Record {
    /// `may_have_missed` says that a report may have come before there was a record.
    pub fn new(state: &mut State, id: Id<Comm>, may_have_missed: bool) -> Option<Self> {
        let comm = &state.comms[id];
        let (size, round) = (
            comm.numbers(),
            Round { over: 0, reported_to: None, owes_report: false, must_ask: true, heard_of: 0 },
        );
        Some(Self {
            comm: id,
            context: comm.context(ContextKind::User).0,
            me: comm.first_local() + comm.rank.0,
            size,
            tree: Tree::new(size, 0, if comm.is_crowded() { Tree::FLAT_BITS } else { TREE_BITS }),
            sets: Sets::new(&mut state.heap, size)?,
            rounds: [Round { must_ask: may_have_missed, ..round }, round, round],
            calls: List::EMPTY,
            is_voting: false,
            votes: Vote::NONE,
            decision: Vote::NONE,
            proposal: 0,
            is_outcast: false,
            spares_connections: false,
            unfinished: None,
            is_busy: false,
            links: Links::NONE,
        })
    }

    fn is_out(&self, lane: Lane, member: u32) -> bool {
        self.sets.contains(Set::Absent, member)
            || lane != Lane::Agreement && self.sets.contains(Set::Skipped, member)
    }

    /// `None` for the root.
    pub fn parent(&self, lane: Lane) -> Option<u32> {
        let ancestors = core::iter::successors(self.tree.parent(self.me), |&member| self.tree.parent(member));
        ancestors.chain(0..self.me).find(|&member| !self.is_out(lane, member))
    }

    /// The other of two members. The first agreement goes by the tree, which copes with a member that has no record yet.
    pub fn partner(&self, lane: Lane) -> Option<u32> {
        let is_pair = self.size == 2 && lane == Lane::Agreement && self.rounds[lane as usize].over > 0;
        Some(self.me ^ 1).filter(|&other| is_pair && !self.is_out(lane, other))
    }

    /// The decision, if this frame is a partner's report that has crossed this member's own.
    pub fn crossing(&mut self, frame: Frame) -> Option<Vote> {
        let (partner, round) = (self.partner(frame.lane)?, self.rounds[frame.lane as usize]);
        let has_reported = round.reported_to.is_some() && !round.owes_report;
        // It is then owed no decision.
        let has_crossed = has_reported && self.sets.remove(Set::Reported(frame.lane), partner);
        has_crossed.then_some(Vote { word: self.proposal.min(frame.vote.word), ..self.votes })
    }

    /// The first child from a member on. A subtree is a run of members, and the root adopts all that have no ancestor.
    fn child_from(&self, lane: Lane, is_root: bool, from: u32) -> Option<u32> {
        let end = if is_root { self.size } else { self.me + self.tree.span(self.me) };
        (from..end).find(|&member| !self.is_out(lane, member))
    }

    /// Calls `visit` on each child that has not reported, until that gives `false`.
    pub fn for_silent_children(&mut self, lane: Lane, mut visit: impl FnMut(&mut Self, u32) -> bool) {
        let (is_root, mut from) = (self.parent(lane).is_none(), self.me + 1);
        while let Some(child) = self.child_from(lane, is_root, from) {
            if !self.sets.contains(Set::Reported(lane), child) && !visit(self, child) {
                return;
            }
            from = child + self.tree.span(child);
        }
    }

    /// The number of the lane's next round. Only the last agreement needs a release, since it has released the others.
    pub fn next_round(&self, lane: Lane) -> u64 {
        match lane {
            Lane::Agreement => self.rounds[lane as usize].over + 1,
            Lane::Release => self.rounds[Lane::Agreement as usize].over,
            Lane::Revocation => 1,
        }
    }

    /// Whether the program is done with the communicator.
    pub fn is_closing(&self, state: &State) -> bool {
        state.comms[self.comm].is_freed() || state.is_leaving()
    }

    /// Whether this member takes part in the lane's next round now.
    pub fn is_running(&self, state: &State, lane: Lane) -> bool {
        let (Round { over, heard_of, .. }, next) = (self.rounds[lane as usize], self.next_round(lane));
        !self.is_outcast
            && over < next
            && match lane {
                Lane::Agreement => self.is_voting,
                Lane::Release => heard_of >= next || self.is_closing(state),
                Lane::Revocation => state.comms[self.comm].health.is_revoked,
            }
    }

    /// Takes a running round as far as the reports allow. Returns whether this member, as the root, can decide.
    pub fn advance(&mut self, lane: Lane) -> bool {
        if let Some(partner) = self.partner(lane) {
            let round = &mut self.rounds[lane as usize];
            round.owes_report |= round.reported_to.replace(partner).is_none();
            return self.sets.contains(Set::Reported(lane), partner);
        }
        let next = self.next_round(lane);
        let round = &mut self.rounds[lane as usize];
        let came_early = lane == Lane::Agreement && round.heard_of == next;
        if came_early {
            round.heard_of = 0;
        }
        let (asks, mut is_whole) = (core::mem::take(&mut round.must_ask) || came_early, true);
        self.for_silent_children(lane, |record, child| {
            is_whole = false;
            if asks {
                record.sets.insert(Set::OwedAsk(lane), child);
            }
            asks
        });
        let (parent, round) = (self.parent(lane), &mut self.rounds[lane as usize]);
        if round.reported_to != parent {
            round.reported_to = parent.filter(|_| is_whole);
            round.owes_report = round.reported_to.is_some();
        }
        is_whole && parent.is_none()
    }

    /// Ends the lane's rounds up to this one, and owes the decision to those who have reported.
    pub fn decide(&mut self, lane: Lane, number: u64) {
        let round = &mut self.rounds[lane as usize];
        (round.over, round.reported_to, round.owes_report) = (number, None, false);
        round.must_ask |= lane != Lane::Agreement;
        self.sets.extend(Set::OwedDecision(lane), Set::Reported(lane));
        self.sets.clear(Set::Reported(lane), 0..self.size);
        self.sets.clear(Set::OwedAsk(lane), 0..self.size);
        if lane == Lane::Agreement {
            (self.is_voting, self.votes) = (false, Vote::NONE);
            // All survivors have voted, so they have the decision before, and a record.
            self.decide(Lane::Release, number - 1);
            if !self.sets.is_empty(Set::Skipped) {
                self.sets.clear(Set::Skipped, 0..self.size);
                self.rounds[Lane::Revocation as usize].must_ask = true;
            }
        }
    }

    /// Heeds what a member that is not absent says. Returns whether it is the decision of the running agreement.
    pub fn hear(&mut self, from: u32, Frame { say, lane, round: number, vote, .. }: Frame) -> bool {
        let next = self.next_round(lane);
        let round = &mut self.rounds[lane as usize];
        match say {
            Say::News => {}
            Say::Unknown => {
                if self.sets.insert(Set::Skipped, from) {
                    self.reconsider(&Lane::ALL[1..]);
                }
            }
            Say::Decision if number <= round.over || number != next => {}
            Say::Decision if lane == Lane::Agreement => return self.is_voting,
            Say::Decision => self.decide(lane, number),
            Say::Ask | Say::Report if number <= round.over => {
                self.sets.insert(Set::OwedDecision(lane), from);
            }
            Say::Ask | Say::Report => {
                if number > next || lane != Lane::Agreement {
                    round.heard_of = round.heard_of.max(number);
                }
                if number == next && say == Say::Ask {
                    round.reported_to = None;
                } else if number == next {
                    self.sets.insert(Set::Reported(lane), from);
                    self.votes.add(if lane == Lane::Agreement { vote } else { Vote::NONE });
                }
            }
        }
        false
    }

    /// The tree has changed.
    pub fn reconsider(&mut self, lanes: &[Lane]) {
        lanes.iter().for_each(|&lane| self.rounds[lane as usize].must_ask = true);
    }

    pub fn note_absent(&mut self, member: u32, loss: Loss) {
        if self.sets.insert(Set::Absent, member) {
            self.sets.remove(Set::Unflushed, member);
            self.reconsider(&Lane::ALL);
            // The others cannot find that out by themselves.
            if loss == Loss::Evicted || member == self.me {
                self.flood(false);
            }
        }
    }

    /// Owes news to its parent, and to the members at each power of two from here, so that it gets round those who are computing.
    pub fn flood(&mut self, spares_connections: bool) {
        // News of an eviction may still be owed.
        self.spares_connections = spares_connections && self.sets.is_empty(Set::OwedNews);
        for distance in (0..u32::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < self.size) {
            for member in [self.me + distance, self.me + self.size - distance] {
                self.sets.insert(Set::OwedNews, member % self.size);
            }
        }
        if let Some(parent) = self.parent(Lane::Revocation) {
            self.sets.insert(Set::OwedNews, parent);
        }
    }
}
