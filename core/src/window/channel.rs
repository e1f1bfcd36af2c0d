//! The frames between two processes, for all their windows, and the origin's side of them.
//!
//! A frame's *position* is the sum of the costs of those before it. A target says how far it has finished, which both
//! completes operations and gives their origin the credit for more. So a flush has no frame of its own.

use super::access::Checked;
use super::epoch::AccessEpoch;
use super::frame::{self, Flags, Prefix, refusal};
use super::locking::{Holder, Stage};
use super::serve::Reply;
use super::target::{Op, Step, Target};
use super::update::{Effect, Updater};
use super::{LockMode, Window, WindowError, Windows};
use crate::Rank;
use crate::datatype::Buffer;
use crate::engine::service::{Cx, Garbled, Header, Outbox};
use crate::memory::{Id, Links, List, Pool, linked};
use crate::transport::{Loss, Peer, Sent};

/// The most cost that may be unanswered, in chunks of the scratch, and what a frame costs beyond its data.
const CHUNKS_OF_CREDIT: u64 = 32;
const FRAMES_PER_CHUNK: u64 = 16;

pub struct Channel {
    pub peer: Peer,
    /// This origin's operations in order, and the first with frames still to send.
    pub queue: List<Op>,
    unsent: Option<Id<Op>>,
    /// The positions up to which frames have been sent, an answer has been asked for, and one has come.
    sent: u64,
    asked: u64,
    answered: u64,
    /// Nothing is posted until the answers have come this far.
    stale_until: u64,
    pub owes_wake: bool,
    /// The same three for the peer's frames.
    pub received: u64,
    pub wanted: u64,
    pub told: u64,
    /// The peer's frames that are not finished, and how many of those have not even been carried out.
    pub backlog: List<Reply>,
    pub stored: u32,
    /// The frames among which some have found no room, and the position from which all requests for locks have.
    pub dropped: Option<(u64, u64)>,
    pub dropped_locks: Option<u64>,
    pub grants: List<Holder>,
    pub holds: List<Holder>,
    is_busy: bool,
    links: Links<Self>,
}

linked!(Channel);

/// The link can take no more for now.
pub struct Full;

impl Channel {
    pub fn is_stale(&self) -> bool {
        self.answered < self.stale_until
    }

    pub fn mark_stale(&mut self) {
        self.stale_until = self.stale_until.max(self.sent);
    }

    pub fn remove(&mut self, ops: &mut Pool<Op>, op: Id<Op>) {
        if self.unsent == Some(op) {
            self.unsent = List::after(ops, op);
        }
        self.queue.remove(ops, op);
    }

    pub fn transmit(
        &self,
        cx: &mut Cx,
        out: &mut Outbox,
        header: Header,
        data: (&[u8], Buffer),
    ) -> Result<(), Full> {
        if out.send(cx, self.peer, header, data.0, data.1) == Sent::Full { Err(Full) } else { Ok(()) }
    }

    pub fn signal(&self, cx: &mut Cx, out: &mut Outbox, kind: u8, words: [u64; 4]) -> Result<(), Full> {
        self.transmit(cx, out, Header { kind, words }, (&[], Buffer::EMPTY))
    }
}

impl Windows {
    /// That of a peer which is not lost.
    pub(super) fn channel(&mut self, peer: Peer) -> Id<Channel> {
        let key = (peer.0.into(), 0);
        self.channels.find(key).unwrap_or_else(|| {
            let channel = Channel {
                peer,
                queue: List::EMPTY,
                unsent: None,
                sent: 0,
                asked: 0,
                answered: 0,
                stale_until: 0,
                owes_wake: false,
                received: 0,
                wanted: 0,
                told: 0,
                backlog: List::EMPTY,
                stored: 0,
                dropped: None,
                dropped_locks: None,
                grants: List::EMPTY,
                holds: List::EMPTY,
                is_busy: false,
                links: Links::NONE,
            };
            self.channels.insert(key, channel).expect("there is one for each peer")
        })
    }

    pub(super) fn wake_channel(&mut self, cx: &mut Cx, id: Id<Channel>) {
        if !core::mem::replace(&mut self.channels[id].is_busy, true) {
            self.busy.push(&mut self.channels, id);
        }
        cx.ask_to_flush();
    }

    fn rest_channel(&mut self, id: Id<Channel>) {
        if core::mem::take(&mut self.channels[id].is_busy) {
            self.busy.remove(&mut self.channels, id);
        }
    }

    /// Queues an operation that is on no list.
    pub(super) fn send(&mut self, cx: &mut Cx, op: Id<Op>) {
        let id = self.channel(self.targets[self.ops[op].target].peer);
        let channel = &mut self.channels[id];
        channel.queue.push(&mut self.ops, op);
        channel.unsent.get_or_insert(op);
        self.wake_channel(cx, id);
    }

    /// What a frame with so much data costs, which has its target keep so many bytes for the answer.
    pub(super) fn cost(&self, data: usize, fetched: u64) -> u64 {
        let chunk = self.scratch.len() as u64;
        (chunk / FRAMES_PER_CHUNK).max(256) + data as u64 + fetched.min(chunk)
    }

    pub(super) fn fits_one_frame(&self, access: &Checked, room: usize) -> bool {
        frame::fits(access, room.min(self.scratch.len()))
    }

    pub(super) fn flush_channels(&mut self, cx: &mut Cx, out: &mut Outbox) {
        let mut next = self.busy.first();
        while let Some(id) = next {
            let is_done = self
                .send_answers(cx, out, id)
                .and_then(|is_done| self.send_ops(cx, out, id).map(|()| is_done));
            next = List::after(&self.channels, id);
            if matches!(is_done, Ok(true)) && !self.channels[id].owes_wake {
                self.rest_channel(id);
            }
        }
    }

    /// The cost that may be unanswered. A target whose limits are this process's has room for that from every rank.
    fn credit(&self, cx: &Cx) -> u64 {
        let room = (self.replies.capacity() as u64 * self.cost(0, 0)).min(cx.0.heap.capacity() as u64 / 4);
        let share = room / u64::from(cx.0.job.size.max(2) - 1) / self.cost(0, 0);
        (share.max(1) * self.cost(0, 0)).min(CHUNKS_OF_CREDIT * self.scratch.len() as u64)
    }

    /// Sends as far as the credit goes. The answer that brings more wakes the channel again.
    fn send_ops(&mut self, cx: &mut Cx, out: &mut Outbox, id: Id<Channel>) -> Result<(), Full> {
        let credit = self.credit(cx);
        while let Channel { unsent: Some(op), sent, answered, .. } = self.channels[id]
            && sent - answered < credit
        {
            let Op { step, target, .. } = self.ops[op];
            let Window { context, access, .. } = self.windows[self.targets[target].window];
            let is_on_all = matches!(access, AccessEpoch::LockedAll { .. });
            let (kind, word) = match step {
                Step::Access(access) | Step::Brief(access, _) => {
                    self.send_access(cx, out, (id, op), &access, credit)?;
                    continue;
                }
                Step::Ask(mode) => (frame::LOCK, mode == LockMode::Exclusive),
                Step::Describe => (frame::DESCRIBE, false),
                Step::Unlock | Step::Lock(..) => (frame::UNLOCK, false),
            };
            self.channels[id].signal(cx, out, kind, [context, word.into(), is_on_all.into(), 0])?;
            self.note_sent((id, op), self.cost(0, 0), (true, true));
        }
        Ok(())
    }

    fn note_sent(
        &mut self,
        (id, op): (Id<Channel>, Id<Op>),
        cost: u64,
        (is_last, wants_answer): (bool, bool),
    ) {
        let (channel, sent) = (&mut self.channels[id], &mut self.ops[op]);
        let first = sent.frames.map_or(channel.sent, |(first, _)| first);
        channel.sent += cost;
        (sent.frames, sent.is_sent) = (Some((first, channel.sent)), is_last);
        if wants_answer {
            channel.asked = channel.sent;
        }
        if is_last {
            channel.unsent = List::after(&self.ops, op);
        }
    }

    /// Sends the next frame of an access.
    fn send_access(
        &mut self,
        cx: &mut Cx,
        out: &mut Outbox,
        (id, op): (Id<Channel>, Id<Op>),
        access: &Checked,
        credit: u64,
    ) -> Result<(), Full> {
        let (Op { step, target, claim, sent, .. }, channel) = (&self.ops[op], &self.channels[id]);
        let (claim, sent, window) = (*claim, *sent, &self.windows[self.targets[*target].window]);
        let mut flags = match step {
            Step::Brief(_, LockMode::Shared) => Flags::SHARED,
            Step::Brief(_, LockMode::Exclusive) => Flags::EXCLUSIVE,
            _ => Flags::empty(),
        };
        let needs_buffers = claim.is_some() || access.fetches() || !flags.is_empty();
        flags.set(Flags::FETCHES, access.fetches());
        flags.set(Flags::POSTED, claim.is_some());
        // Only a contiguous get is answered straight from the window.
        let is_kept = access.fetches() && !(access.effect == Effect::Get && access.target.is_contiguous());
        let end = if is_kept { access.len().min(sent + self.scratch.len() as u64) } else { access.len() };
        let element = Updater::new(access.effect, self.cpu).map_or(1, |updater| updater.element as u64);
        let mut prefix = Prefix::default();
        let position = claim.map(|start| start.wrapping_add(sent as u32));
        let len =
            prefix.describe(access, (flags, position), sent..end, (element, out.data_limit(channel.peer)));

        let (data, is_last) = (access.source.window(sent, len), sent + len == access.len());
        let cost =
            self.cost(prefix.bytes().len() + data.len() as usize, if access.fetches() { len } else { 0 });
        // Between two ranks the fence's own message follows on the same link, which spares a round trip.
        let is_unanswered = !needs_buffers
            && (window.access, window.size, window.host.members) == (AccessEpoch::Fence, 2, 1)
            && window.uniform.is_some()
            && !out.remote_memory().is_some_and(|memory| memory.can_access(channel.peer));
        let wants_answer =
            needs_buffers || is_last && !is_unanswered || channel.sent + cost - channel.asked >= credit / 2;
        prefix.add_flags(if wants_answer { Flags::WANTS_ANSWER } else { Flags::empty() });
        let (first, span) = access.target.span();
        let words = [window.context, access.displacement as u64, first as u64, span];
        channel.transmit(cx, out, Header { kind: frame::ACCESS, words }, (prefix.bytes(), data))?;

        self.ops[op].sent += len;
        self.note_sent((id, op), cost, (is_last, wants_answer));
        if is_last && is_unanswered {
            self.channels[id].remove(&mut self.ops, op);
            self.finish(cx, op);
        } else if is_last && !needs_buffers {
            self.finish_locally(cx, op);
        }
        Ok(())
    }

    /// Completes the operations whose frames all lie before a position.
    fn retire(&mut self, cx: &mut Cx, id: Id<Channel>, position: u64) -> Result<(), Garbled> {
        let channel = &mut self.channels[id];
        if position > channel.sent {
            return Err(Garbled);
        }
        channel.answered = channel.answered.max(position);
        if channel.unsent.is_some() {
            self.wake_channel(cx, id);
        }
        while let Some(op) = self.channels[id].queue.first()
            && let Op { is_sent: true, frames: Some((_, end)), step, received, target, .. } = self.ops[op]
            && end <= position
        {
            if step.access().is_some_and(|access| received < access.result.len()) && !self.ops[op].has_failed
            {
                self.fail(op, WindowError::Abandoned(self.targets[target].rank));
            }
            self.targets[target].polls = 0;
            self.conclude(cx, id, op);
        }
        Ok(())
    }

    /// Ends an operation of a channel, and those that waited for its outcome.
    fn conclude(&mut self, cx: &mut Cx, id: Id<Channel>, op: Id<Op>) {
        let Op { step, target, has_failed, .. } = self.ops[op];
        self.channels[id].remove(&mut self.ops, op);
        match step {
            Step::Ask(_) if has_failed && self.asked_of(target).is_some() => {
                let Target { window, rank, .. } = self.targets[target];
                let window = &self.windows[window];
                let error = window.loss_of(cx.0, rank).or(window.fault).unwrap_or(WindowError::Refused(rank));
                self.settle_lock(cx, target, Err(error));
            }
            // The lock, the access and the unlock that it stands for.
            Step::Brief(..) if self.asked_of(target).is_some() => {
                (0..3).for_each(|_| _ = self.finish_first(cx, target, None));
            }
            _ => {}
        }
        self.finish(cx, op);
    }

    /// The operation that has the frame at a position, unless it has been taken back.
    fn op_at(&mut self, cx: &mut Cx, id: Id<Channel>, position: u64) -> Result<Option<Id<Op>>, Garbled> {
        self.retire(cx, id, position)?;
        let has_it =
            |&op: &Id<Op>| self.ops[op].frames.is_some_and(|(first, end)| (first..end).contains(&position));
        Ok(self.channels[id].queue.first().filter(has_it))
    }

    pub(super) fn on_answer(
        &mut self,
        cx: &mut Cx,
        id: Id<Channel>,
        header: Header,
        data: &[u8],
    ) -> Result<(), Garbled> {
        let [position, second, third, fourth] = header.words;
        match header.kind {
            frame::ANSWER => {
                if let Some(op) = self.op_at(cx, id, position)?.filter(|_| !data.is_empty()) {
                    self.on_data(op, data)?;
                }
                self.retire(cx, id, second)
            }
            frame::REFUSAL => {
                let op = self.op_at(cx, id, position)?;
                op.map_or(Ok(()), |op| self.on_refusal(cx, (id, op), second, (third, fourth)))
            }
            frame::GRANT => self.on_grant(cx, id, second, third).and_then(|()| self.retire(cx, id, position)),
            _ => {
                self.on_dropped(id, position..second, third);
                Ok(())
            }
        }
    }

    fn on_data(&mut self, id: Id<Op>, data: &[u8]) -> Result<(), Garbled> {
        let op = &mut self.ops[id];
        match op.step {
            Step::Describe => return self.on_description(id, data),
            Step::Access(access) | Step::Brief(access, _)
                if op.received + data.len() as u64 <= access.result.len() =>
            {
                // After a frame that failed, the rest would be out of place.
                if !op.has_failed {
                    access.result.unpack(op.received, data);
                }
            }
            _ => return Err(Garbled),
        }
        op.received += data.len() as u64;
        self.targets[op.target].polls = 0;
        Ok(())
    }

    fn on_refusal(
        &mut self,
        cx: &mut Cx,
        (id, op): (Id<Channel>, Id<Op>),
        reason: u64,
        numbers: (u64, u64),
    ) -> Result<(), Garbled> {
        let Op { step, target, .. } = self.ops[op];
        let rank = self.targets[target].rank;
        let error = match (reason, step.access()) {
            (refusal::RANGE, Some(access)) => {
                access.outside(rank, Some(numbers).filter(|&(_, unit)| unit > 0))
            }
            (refusal::NO_WINDOW, _) => WindowError::Abandoned(rank),
            (refusal::BROKEN, _) => WindowError::Broken { rank, holder: Rank(numbers.0 as u32) },
            (refusal::BUSY, _) if matches!(step, Step::Brief(..)) => {
                let (lock, mode) = self.asked_of(target).ok_or(Garbled)?;
                self.ops[lock].step = Step::Lock(mode, Stage::Refused);
                self.channels[id].remove(&mut self.ops, op);
                self.finish(cx, op);
                return Ok(());
            }
            _ => return Err(Garbled),
        };
        self.fail(op, error);
        Ok(())
    }

    fn on_grant(&mut self, cx: &mut Cx, id: Id<Channel>, context: u64, denial: u64) -> Result<(), Garbled> {
        let window = self.windows.find((context, 0)).ok_or(Garbled)?;
        let rank =
            cx.0.comms.targets(self.windows[window].comm).rank_of(self.channels[id].peer).ok_or(Garbled)?;
        let asked =
            self.find_target(window, rank).and_then(|target| Some((target, self.asked_of(target)?.1)));
        if let Some((target, mode)) = asked {
            let outcome = match denial {
                0 => Ok(mode),
                frame::CLOSED => Err(WindowError::Abandoned(rank)),
                _ => Err(WindowError::Broken { rank, holder: Rank((denial - 1) as u32) }),
            };
            self.settle_lock(cx, target, outcome);
        }
        Ok(())
    }

    /// A lane with a gap is never claimed again, so all that is posted fails too.
    fn on_dropped(&mut self, id: Id<Channel>, positions: core::ops::Range<u64>, first_lock: u64) {
        self.channels[id].stale_until = u64::MAX;
        let mut next = self.channels[id].queue.first();
        while let Some(op) = next {
            next = List::after(&self.ops, op);
            let Op { step, frames, claim, target, .. } = self.ops[op];
            // A lock that is granted to one who has given up would be held for ever.
            let start = if matches!(step, Step::Ask(_)) { first_lock } else { positions.start };
            if claim.is_some() || frames.is_some_and(|(first, end)| first < positions.end && start < end) {
                self.fail(op, WindowError::Refused(self.targets[target].rank));
            }
        }
    }

    pub(super) fn close_channel(&mut self, cx: &mut Cx, peer: Peer, loss: Loss) {
        let Some(id) = self.channels.find((peer.0.into(), 0)) else { return };
        while let Some(op) = self.channels[id].queue.first() {
            self.fail(op, WindowError::Lost { rank: self.targets[self.ops[op].target].rank, loss });
            self.conclude(cx, id, op);
        }
        self.abandon_holders(cx, id, None);
        self.drop_backlog(cx, id);
        self.rest_channel(id);
        self.channels.remove(id);
    }
}
