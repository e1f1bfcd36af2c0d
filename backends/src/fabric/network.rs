//! The state that the endpoints of a fabric share. Only ordered collections are walked, so runs repeat.

mod one_sided;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::vec::Vec;
use std::{mem, ptr, vec};

use dunlin_core::transport::{Flow, Loss, Moved, Peer, Region, RemoteKey, Sent, Sink, Transfer};

use self::one_sided::{Access, Exposure};
use super::{Counters, Settings};
use fastrand::Rng;

const DECLINED_PERCENT: u8 = 10;
const MAX_FRAMES_PER_POLL: usize = 16;

struct Frame {
    /// The receiver's poll from which it can be delivered.
    due: u64,
    bytes: Vec<u8>,
}

struct Move {
    from: Peer,
    remote_key: RemoteKey,
    target: Region,
    transfer: Transfer,
    copied: usize,
    /// It is refused once this many bytes are copied.
    refuse_at: Option<usize>,
}

#[derive(Default)]
struct Node {
    ended: Option<Loss>,
    polls: u64,
    /// Frames on their way here. No queue is empty.
    inbound: BTreeMap<Peer, VecDeque<Frame>>,
    /// The keys of `inbound`, in the order of their turns.
    turns: VecDeque<Peer>,
    /// Frames that have not left yet. Each entry is owed a `drained`.
    queued: BTreeMap<Peer, Vec<Vec<u8>>>,
    registrations: BTreeMap<(Peer, [u64; 2]), Region>,
    moves: VecDeque<Move>,
    exposures: BTreeMap<u64, Exposure>,
    accesses: Vec<Access>,
    /// An access was put off, as all are until the next poll.
    lacks_room: bool,
    /// Who is told at once when this node ends.
    contacts: BTreeSet<Peer>,
    disconnected: BTreeSet<Peer>,
    /// Losses to report once the peer's frames have been delivered.
    losses: BTreeMap<Peer, Loss>,
    /// Peers whose loss is, or was, in `losses`.
    known_lost: BTreeSet<Peer>,
}

impl Node {
    fn has_work(&self) -> bool {
        let has_frames = !(self.turns.is_empty() && self.queued.is_empty());
        let has_moves = !(self.moves.is_empty() && self.accesses.is_empty());
        has_frames || has_moves || self.lacks_room || !self.losses.is_empty()
    }

    fn lose(&mut self, peer: Peer, loss: Loss) {
        if self.ended.is_none() && self.known_lost.insert(peer) {
            self.losses.insert(peer, loss);
            self.registrations.retain(|&(to, _), _| to != peer);
            self.moves.retain(|bulk| bulk.from != peer);
            self.accesses.retain(|access| access.peer != peer);
        }
    }
}

pub(super) struct Network {
    pub(super) settings: Settings,
    pub(super) counters: Counters,
    /// The ranks that have been given their endpoint.
    pub(super) attached: BTreeSet<Peer>,
    random: Rng,
    nodes: HashMap<Peer, Node>,
}

impl Network {
    pub(super) fn new(settings: Settings) -> Self {
        let random = Rng::with_seed(settings.seed);
        Self {
            settings,
            counters: Counters::default(),
            attached: BTreeSet::new(),
            random,
            nodes: HashMap::new(),
        }
    }

    fn node(&mut self, rank: Peer) -> &mut Node {
        self.nodes.entry(rank).or_default()
    }

    pub(super) fn in_flight(&self) -> bool {
        self.nodes.values().any(Node::has_work)
    }

    pub(super) fn has_work(&self, rank: Peer) -> bool {
        self.nodes.get(&rank).is_some_and(Node::has_work)
    }

    pub(super) fn open_registrations(&self) -> usize {
        self.nodes.values().map(|node| node.registrations.len() + node.exposures.len()).sum()
    }

    /// Whether the link works. If the peer has ended, `from` will be told.
    pub(super) fn reaches(&mut self, from: Peer, to: Peer) -> bool {
        if let Some(loss) = self.node(to).ended {
            self.node(from).lose(to, loss);
            return false;
        }
        let sender = self.node(from);
        if sender.ended.is_some() || sender.disconnected.contains(&to) {
            return false;
        }
        if !self.settings.quiet_losses && self.node(from).contacts.insert(to) {
            self.node(to).contacts.insert(from);
        }
        true
    }

    pub(super) fn send(&mut self, from: Peer, to: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        let is_queued = self.is_queued(from, to);
        self.carry(from, to, is_queued, len, fill)
    }

    /// Decides whether the next frame on a link has to wait for its sender's polls.
    pub(super) fn poll_peer(&mut self, rank: Peer, from: Peer, sink: &mut impl Sink) {
        let is_declined = self.random.u8(..100) < DECLINED_PERCENT;
        let node = self.node(rank);
        let Some(link) = node.inbound.get_mut(&from).filter(|_| !is_declined) else { return };
        sink.frame(from, &link[0].bytes);
        link.pop_front();
        if link.is_empty() {
            node.inbound.remove(&from);
            node.turns.retain(|&peer| peer != from);
        }
    }

    fn is_queued(&mut self, from: Peer, to: Peer) -> bool {
        self.node(from).queued.contains_key(&to) || self.random.u8(..100) < self.settings.queued_percent
    }

    fn carry(
        &mut self,
        from: Peer,
        to: Peer,
        is_queued: bool,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Sent {
        let queued = self.node(from).queued.get(&to).map(Vec::len);
        let held = queued.unwrap_or(0) + self.node(to).inbound.get(&from).map_or(0, VecDeque::len);
        if !self.reaches(from, to) || held >= self.settings.link_frames {
            self.counters.full += 1;
            return Sent::Full;
        }
        // Not zeros, so that a sender that leaves bytes unwritten shows.
        let mut bytes = vec![0xa5; len];
        fill(&mut bytes);
        self.counters.frames += 1;
        self.counters.frame_bytes += len as u64;
        if is_queued {
            self.node(from).queued.entry(to).or_default().push(bytes);
            return Sent::Queued;
        }
        self.put_on_wire(from, to, bytes);
        Sent::Gone
    }

    pub(super) fn put_on_wire(&mut self, from: Peer, to: Peer, bytes: Vec<u8>) {
        let delay = self.random.u64(..=u64::from(self.settings.max_delay));
        let receiver = self.node(to);
        if receiver.ended.is_some() {
            return;
        }
        let link = receiver.inbound.entry(from).or_default();
        if link.is_empty() {
            receiver.turns.push_back(from);
        }
        link.push_back(Frame { due: receiver.polls + 1 + delay, bytes });
    }

    pub(super) fn poll(&mut self, rank: Peer, sink: &mut impl Sink) -> bool {
        if !self.has_work(rank) {
            return false;
        }
        self.node(rank).polls += 1;
        self.drain(rank, sink)
            | self.advance_move(rank, sink)
            | self.advance_accesses(rank, sink)
            | self.deliver(rank, sink)
            | self.report_loss(rank, sink)
    }

    fn flush(&mut self, from: Peer, to: Peer) {
        for bytes in self.node(from).queued.get_mut(&to).map(mem::take).unwrap_or_default() {
            self.put_on_wire(from, to, bytes);
        }
    }

    fn drain(&mut self, rank: Peer, sink: &mut impl Sink) -> bool {
        let peers: Vec<Peer> = self.node(rank).queued.keys().copied().collect();
        let mut worked = false;
        for peer in peers {
            if self.random.bool() {
                continue;
            }
            let arrives = self.reaches(rank, peer) || self.node(rank).queued[&peer].is_empty();
            self.flush(rank, peer);
            self.node(rank).queued.remove(&peer);
            if arrives {
                sink.drained(peer);
            }
            worked = true;
        }
        worked
    }

    fn deliver(&mut self, rank: Peer, sink: &mut impl Sink) -> bool {
        let mut budget = self.random.usize(1..=MAX_FRAMES_PER_POLL);
        let heeds_enough = self.random.bool();
        let node = self.node(rank);
        let (mut worked, mut not_due) = (false, 0);
        while budget > 0 && not_due < node.turns.len().min(MAX_FRAMES_PER_POLL) {
            let Some(from) = node.turns.pop_front() else { break };
            let link = node.inbound.get_mut(&from).expect("only links with frames take turns");
            let frame = if link[0].due <= node.polls { link.pop_front() } else { None };
            if link.is_empty() {
                node.inbound.remove(&from);
            } else {
                node.turns.push_back(from);
            }
            let Some(frame) = frame else {
                not_due += 1;
                continue;
            };
            (worked, not_due, budget) = (true, 0, budget - 1);
            if sink.frame(from, &frame.bytes) == Flow::Enough && heeds_enough {
                break;
            }
        }
        worked
    }

    fn report_loss(&mut self, rank: Peer, sink: &mut impl Sink) -> bool {
        let node = self.node(rank);
        let ready = |peer| !node.inbound.contains_key(peer) && !node.queued.contains_key(peer);
        let Some((&peer, &loss)) = node.losses.iter().find(|(peer, _)| ready(peer)) else { return false };
        node.losses.remove(&peer);
        sink.lost(peer, loss);
        true
    }

    pub(super) fn register(&mut self, from: Peer, to: Peer, source: Region) -> Option<RemoteKey> {
        if source.len() < self.settings.bulk_from? || !self.reaches(from, to) {
            return None;
        }
        let remote_key = RemoteKey([self.random.u64(..), self.random.u64(..)]);
        self.node(from).registrations.insert((to, remote_key.0), source);
        Some(remote_key)
    }

    pub(super) fn deregister(&mut self, from: Peer, to: Peer, remote_key: RemoteKey) {
        self.node(from).registrations.remove(&(to, remote_key.0));
    }

    pub(super) fn get(
        &mut self,
        rank: Peer,
        from: Peer,
        remote_key: RemoteKey,
        target: Region,
        transfer: Transfer,
    ) -> bool {
        let fails = self.random.u8(..100) < self.settings.refused_percent;
        if !self.reaches(rank, from) || (fails && self.random.bool()) {
            return false;
        }
        let refuse_at = fails.then(|| self.random.usize(..target.len() + 1));
        self.node(rank).moves.push_back(Move { from, remote_key, target, transfer, copied: 0, refuse_at });
        true
    }

    /// Copies some more of one move, so that moves end late and in any order.
    fn advance_move(&mut self, rank: Peer, sink: &mut impl Sink) -> bool {
        if self.node(rank).moves.is_empty() || self.random.usize(..self.settings.max_delay as usize + 1) > 1 {
            return false;
        }
        let mut bulk = self.node(rank).moves.pop_front().expect("checked above");
        if !self.reaches(rank, bulk.from) {
            return true;
        }
        let registered = self.node(bulk.from).registrations.get(&(rank, bulk.remote_key.0)).copied();
        let source = registered.filter(|source| source.len() >= bulk.target.len());
        let Some(source) = source.filter(|_| bulk.refuse_at.is_none_or(|at| bulk.copied < at)) else {
            sink.moved(bulk.transfer, Moved::Refused);
            return true;
        };
        let len = (1 + self.random.usize(..bulk.target.len() + 1)).min(bulk.target.len() - bulk.copied);
        // SAFETY: `copied + len` is within the target, and the source is no shorter. The offer is removed
        // on withdrawal, loss or its owner's end, and the move before `moved` or `lost` or at its owner's
        // end, all under the lock that we hold: so both regions are still lent.
        unsafe { ptr::copy(source.start().add(bulk.copied), bulk.target.start().add(bulk.copied), len) };
        bulk.copied += len;
        if bulk.copied == bulk.target.len() && bulk.refuse_at.is_none() {
            self.counters.moves += 1;
            sink.moved(bulk.transfer, Moved::Whole);
        } else {
            self.node(rank).moves.push_back(bulk);
        }
        true
    }

    pub(super) fn disconnect(&mut self, rank: Peer, peer: Peer) {
        if !self.reaches(rank, peer) {
            return;
        }
        for (from, to) in [(rank, peer), (peer, rank)] {
            self.flush(from, to);
            self.node(from).disconnected.insert(to);
            self.node(from).lose(to, Loss::Left);
        }
    }

    pub(super) fn abandon(&mut self, rank: Peer, peer: Peer) {
        self.flush(rank, peer);
        for (from, to, loss) in [(rank, peer, Loss::Evicted), (peer, rank, Loss::Died)] {
            self.node(from).disconnected.insert(to);
            self.node(from).lose(to, loss);
        }
    }

    pub(super) fn leave(&mut self, rank: Peer) -> bool {
        let flushed = self.node(rank).queued.is_empty();
        if flushed {
            self.end(rank, Loss::Left);
        }
        flushed
    }

    pub(super) fn end(&mut self, rank: Peer, loss: Loss) {
        let node = self.node(rank);
        if node.ended.is_none() {
            let last_state = mem::replace(node, Node { ended: Some(loss), ..Node::default() });
            for contact in last_state.contacts {
                self.node(contact).lose(rank, loss);
            }
        }
    }
}
