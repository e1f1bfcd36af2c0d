//! Taking and leaving locks: at a target on this host, at a distant one, and here for distant origins.

use core::sync::atomic::Ordering::Relaxed;

use super::channel::Channel;
use super::frame;
use super::lock::Wakes;
use super::target::{Advance, Op, Step, Target};
use super::{LockMode, Result, Window, WindowError, Windows};
use crate::engine::service::{Cx, Outbox};
use crate::memory::{Id, Links, List, linked};
use crate::{Error, Rank};

/// What an origin has of a target's lock.
#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    /// Nothing, so far; or the program has promised that it needs none.
    None,
    Held(LockMode),
    /// The accesses of the epoch fail in the same way.
    Failed(WindowError),
}

/// How far a lock has been asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Due,
    /// A brief epoch has found it taken.
    Refused,
    Asked,
    Queued(u32),
}

/// How a distant origin waits.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    InTurn,
    /// A lock on all takes distant locks in no order. Behind exclusive waiters, two of them could wait in a circle.
    Overtaking,
    /// It has overtaken, and this is the ticket that it leaves in the queue.
    Passed,
}

/// A distant origin's place at a lock of this process. It is on the service's `queued`, and then on its channel's
/// `grants` and `holds`.
pub struct Holder {
    /// It may be gone, if there is a denial.
    pub window: Id<Window>,
    pub context: u64,
    pub channel: Id<Channel>,
    pub mode: LockMode,
    manner: Manner,
    ticket: Option<u32>,
    /// Why it is not granted, as its frame says it, or zero.
    pub denial: u64,
    pub is_told: bool,
    links: Links<Self>,
}

linked!(Holder);

impl Window {
    /// Comes before joining the queue at a place, in case this process dies.
    #[inline]
    pub(super) fn show_ticket(&mut self, place: u32) {
        let tickets = &self.host.own().tickets;
        tickets.store(tickets.load(Relaxed) | 1 << (place % 32), Relaxed);
        self.tickets += 1;
    }

    #[inline]
    pub(super) fn join(&mut self, place: u32) -> u32 {
        self.show_ticket(place);
        self.host.entry(place).lock.join()
    }

    #[inline]
    pub(super) fn drop_ticket(&mut self) {
        self.tickets -= 1;
        if self.tickets == 0 {
            self.host.own().tickets.store(0, Relaxed);
        }
    }

    /// A neighbour that is gone, and may have a ticket at this place. Its owner has those of distant origins.
    /// After a revocation no holder can be relied on to let go, and this rank takes the blame.
    fn dead_holder(&self, cx: &Cx, place: u32) -> Option<Rank> {
        if self.is_revoked {
            return Some(self.rank);
        }
        let has_ticket = |&other: &u32| {
            other == place || self.host.entry(other).tickets.load(Relaxed) & 1 << (place % 32) != 0
        };
        let others = 0..if cx.0.peers.any_lost() { self.host.members } else { 0 };
        others.filter(has_ticket).map(|other| self.host.rank_at(other)).find(|&rank| self.is_gone(cx, rank))
    }

    fn is_gone(&self, cx: &Cx, rank: Rank) -> bool {
        rank.0 < self.size && self.loss_of(cx.0, rank).is_some()
    }
}

impl Windows {
    /// Sends a frame to each neighbour that sleeps for one of these reasons.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn wake(&mut self, cx: &mut Cx, window: Id<Window>, wakes: Wakes) {
        if wakes != Wakes::NONE {
            self.wake_sleepers(cx, window, wakes);
        }
    }

    #[cold]
    fn wake_sleepers(&mut self, cx: &mut Cx, id: Id<Window>, wakes: Wakes) {
        let host = self.windows[id].host;
        for (place, _) in (0..).zip(host.sleepers()).filter(|(_, sleeper)| sleeper.take(wakes)) {
            // A flush may be past the channel already.
            self.stir(cx);
            let (window, rank) = (&self.windows[id], host.rank_at(place));
            if place != host.place && rank.0 < window.size && !window.is_gone(cx, rank) {
                let channel = self.channel(window.peer(cx.0, rank));
                self.channels[channel].owes_wake = true;
                self.wake_channel(cx, channel);
            }
        }
    }

    /// Takes the lock at a place if it is the ticket's turn. If not, this process will be woken; or there is the rank
    /// that has broken the lock.
    fn enter(
        &mut self,
        cx: &mut Cx,
        (id, place): (Id<Window>, u32),
        (ticket, mode): (u32, LockMode),
    ) -> core::result::Result<bool, Rank> {
        let window = &self.windows[id];
        let lock = &window.host.entry(place).lock;
        let (wakes, outcome) = match lock.enter_or_await(ticket, mode, window.host.own_sleeper()) {
            Some(wakes) => (wakes, Ok(true)),
            None => match (lock.breaker(), window.dead_holder(cx, place)) {
                (Some(breaker), _) => (Wakes::NONE, Err(Rank(breaker))),
                (None, Some(dead)) => (lock.break_by(dead.0), Err(dead)),
                (None, None) => (Wakes::NONE, Ok(false)),
            },
        };
        self.wake(cx, id, wakes);
        outcome
    }

    /// Lets go of this process's own hold at a place.
    #[inline]
    pub(super) fn leave(&mut self, cx: &mut Cx, (id, place): (Id<Window>, u32), mode: LockMode) {
        let window = &mut self.windows[id];
        let wakes = window.host.entry(place).lock.leave(mode);
        window.drop_ticket();
        self.wake(cx, id, wakes);
    }

    /// Takes the mutex at a place. After `false` this process will be woken.
    pub(super) fn lock_mutex(&mut self, cx: &Cx, (id, place): (Id<Window>, u32)) -> Result<bool> {
        let (window, host) = (&self.windows[id], &self.windows[id].host);
        match host.entry(place).mutex.lock_or_await(host.place, host.own_sleeper()) {
            Ok(()) => Ok(true),
            Err(holder) if holder < host.members && window.is_gone(cx, host.rank_at(holder)) => {
                Err(WindowError::Broken { rank: host.rank_at(place), holder: host.rank_at(holder) })
            }
            Err(_) => Ok(false),
        }
    }

    pub(super) fn unlock_mutex(&mut self, cx: &mut Cx, (id, place): (Id<Window>, u32)) {
        let wakes = self.windows[id].host.entry(place).mutex.unlock();
        self.wake(cx, id, wakes);
    }

    /// Opens a target behind a lock that it must wait for. There must be room for an operation.
    pub(super) fn ask_for_lock(
        &mut self,
        cx: &mut Cx,
        target: Id<Target>,
        mode: LockMode,
        ticket: Option<u32>,
    ) {
        self.targets[target].is_open = true;
        self.enqueue(cx, target, Step::Lock(mode, ticket.map_or(Stage::Due, Stage::Queued)));
    }

    /// Ends the wait for a lock.
    pub(super) fn settle_lock(&mut self, cx: &mut Cx, id: Id<Target>, outcome: Result<LockMode>) -> Advance {
        let is_revoked = self.windows[self.targets[id].window].is_revoked;
        let outcome = outcome.map_err(|error| if is_revoked { Error::Revoked.into() } else { error });
        self.targets[id].hold = outcome.map_or_else(Hold::Failed, Hold::Held);
        self.finish_first(cx, id, outcome.err())
    }

    pub(super) fn advance_lock(
        &mut self,
        cx: &mut Cx,
        out: &mut Outbox,
        (id, op): (Id<Target>, Id<Op>),
        mode: LockMode,
        stage: Stage,
    ) -> Advance {
        let Target { window, rank, place, .. } = self.targets[id];
        if let (Stage::Queued(ticket), Some(place)) = (stage, place) {
            return match self.enter(cx, (window, place), (ticket, mode)) {
                Ok(true) => self.settle_lock(cx, id, Ok(mode)),
                Ok(false) => Advance::Stalled,
                Err(holder) => {
                    self.windows[window].drop_ticket();
                    self.settle_lock(cx, id, Err(WindowError::Broken { rank, holder }))
                }
            };
        }
        if let Some(error) = self.windows[window].loss_of(cx.0, rank) {
            return self.settle_lock(cx, id, Err(error));
        }
        if stage == Stage::Asked {
            return Advance::Parked;
        }
        let mut behind = self.targets[id].waiting.iter(&self.ops).skip(1).map(|op| &self.ops[op].step);
        let step = match (stage, behind.next(), behind.next()) {
            (Stage::Due, Some(&Step::Access(access)), Some(Step::Unlock))
                if self.fits_one_frame(&access, out.data_limit(self.targets[id].peer)) =>
            {
                Step::Brief(access, mode)
            }
            _ => Step::Ask(mode),
        };
        drop(behind);
        let Some(request) = self.add_op(id, step) else {
            out.retry();
            return Advance::Stalled;
        };
        self.ops[op].step = Step::Lock(mode, Stage::Asked);
        self.send(cx, request);
        Advance::Parked
    }

    pub(super) fn advance_unlock(&mut self, cx: &mut Cx, id: Id<Target>) -> Advance {
        let Target { window, rank, place, hold, unordered, .. } = self.targets[id];
        if unordered > 0 {
            return Advance::Parked;
        }
        debug_assert!(place.is_none(), "a neighbour's lock is left by the call itself");
        self.targets[id].hold = Hold::None;
        match (hold, self.windows[window].loss_of(cx.0, rank)) {
            (Hold::Held(_), None) => self.send_first(cx, id),
            (_, error) => self.finish_first(cx, id, error),
        }
    }

    /// The mode of the lock that a target has been asked for, if it has.
    pub(super) fn asked_of(&self, id: Id<Target>) -> Option<(Id<Op>, LockMode)> {
        let op = self.targets[id].waiting.first()?;
        if let Step::Lock(mode, Stage::Asked) = self.ops[op].step { Some((op, mode)) } else { None }
    }

    /// Queues a distant origin for this process's lock. `false` if there is no room.
    pub(super) fn add_holder(
        &mut self,
        cx: &mut Cx,
        channel: Id<Channel>,
        window: Id<Window>,
        (mode, manner): (LockMode, Manner),
    ) -> bool {
        let context = self.windows[window].context;
        let holder = Holder {
            window,
            context,
            channel,
            mode,
            manner,
            ticket: None,
            denial: 0,
            is_told: false,
            links: Links::NONE,
        };
        let Some(id) = self.holders.insert(holder) else { return false };
        let lock = &self.windows[window].host.own().lock;
        if manner == Manner::Overtaking && lock.overtake() {
            self.answer_holder(cx, id, 0);
            return true;
        }
        self.holders[id].ticket = Some(lock.join());
        self.queued.push(&mut self.holders, id);
        self.stir(cx);
        true
    }

    pub(super) fn admit_holders(&mut self, cx: &mut Cx) {
        let mut next = self.queued.first();
        while let Some(id) = next {
            next = List::after(&self.holders, id);
            let Holder { window, mode, manner, ticket: Some(ticket), .. } = self.holders[id] else {
                continue;
            };
            let outcome = self.enter(cx, (window, self.windows[window].host.place), (ticket, mode));
            let host = self.windows[window].host;
            if outcome == Ok(false) {
                if manner == Manner::Overtaking
                    && !self.holders.is_full()
                    && host.own().lock.overtake_or_await(host.own_sleeper())
                {
                    let granted = self.holders.insert(Holder { links: Links::NONE, ..self.holders[id] });
                    self.holders[id].manner = Manner::Passed;
                    self.answer_holder(cx, granted.expect("it is not full"), 0);
                }
                continue;
            }
            self.queued.remove(&mut self.holders, id);
            if manner == Manner::Passed {
                self.holders.remove(id);
                outcome.iter().for_each(|_| self.wake(cx, window, host.own().lock.leave(mode)));
            } else {
                self.answer_holder(cx, id, outcome.err().map_or(0, |breaker| u64::from(breaker.0) + 1));
            }
        }
    }

    /// A distant origin lets go of this process's lock.
    pub(super) fn remove_holder(&mut self, cx: &mut Cx, channel: Id<Channel>, window: Id<Window>) {
        let holds = &mut self.channels[channel].holds;
        let found = holds.iter(&self.holders).find(|&id| self.holders[id].window == window);
        if let Some(id) = found {
            holds.remove(&mut self.holders, id);
            let wakes = self.windows[window].host.own().lock.leave(self.holders[id].mode);
            self.holders.remove(id);
            self.wake(cx, window, wakes);
        }
    }

    /// Forgets a distant origin that can never let go of its locks, on one window or all, and breaks those.
    pub(super) fn abandon_holders(&mut self, cx: &mut Cx, channel: Id<Channel>, only: Option<Id<Window>>) {
        let mut at = None;
        while let Some(id) = self.holders.next(at) {
            at = Some(id);
            let Holder { window, denial, .. } = self.holders[id];
            if self.holders[id].channel != channel || only.is_some_and(|only| only != window || denial != 0) {
                continue;
            }
            self.unlist_holder(id);
            self.holders.remove(id);
            if denial == 0 {
                let rank = cx.0.comms.targets(self.windows[window].comm).rank_of(self.channels[channel].peer);
                let wakes = self.windows[window].host.own().lock.break_by(rank.unwrap_or(Rank(0)).0);
                self.wake(cx, window, wakes);
            }
        }
    }

    /// For a window that closes. Its distant origins are told so, unless they have their lock.
    pub(super) fn dismiss_holders(&mut self, cx: &mut Cx, window: Id<Window>) {
        let mut at = None;
        while let Some(id) = self.holders.next(at) {
            at = Some(id);
            if (self.holders[id].window, self.holders[id].denial) != (window, 0) {
                continue;
            }
            if self.unlist_holder(id) || self.holders[id].manner == Manner::Passed {
                self.holders.remove(id);
            } else {
                self.answer_holder(cx, id, frame::CLOSED);
            }
            let wakes = self.windows[window].host.own().lock.break_by(self.windows[window].rank.0);
            self.wake(cx, window, wakes);
        }
    }

    /// Takes a holder off its list. Returns whether its origin has been told that it has the lock.
    fn unlist_holder(&mut self, id: Id<Holder>) -> bool {
        let Holder { channel, ticket, is_told, .. } = self.holders[id];
        let list = match ticket {
            Some(_) => &mut self.queued,
            None if is_told => &mut self.channels[channel].holds,
            None => &mut self.channels[channel].grants,
        };
        list.remove(&mut self.holders, id);
        is_told
    }

    /// It must be on no list.
    fn answer_holder(&mut self, cx: &mut Cx, id: Id<Holder>, denial: u64) {
        let channel = self.holders[id].channel;
        (self.holders[id].ticket, self.holders[id].denial) = (None, denial);
        self.channels[channel].grants.push(&mut self.holders, id);
        self.wake_channel(cx, channel);
    }
}
