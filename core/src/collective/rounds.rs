//! Algorithms that are nothing but rounds of messages, and the two ways to go through one.
//!
//! A call begins on its caller's stack, and goes on for as long as each step ends at once. Only if one must wait does
//! a task take over, from that step on.

use super::team::{Heading, set_total_bytes};
use super::{Collective, MAX_STEPS, Piece, Sides, Team, settle, with};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::Looks;
use crate::transport::{Peer, Sent};
use crate::{RequestId, Result, SMALL_CODE, out_of_line};

/// A poll for one message of a round may find the others, and store them. Beyond this size it costs less to post
/// receives for all.
const MAX_STORED_BYTES: u64 = 128;

/// One rank's part in an algorithm, as arithmetic. A round begins when the last has ended.
///
/// A send and its receive must have the same round and index. Any number of steps may then be under way.
pub(super) trait Rounds {
    /// Whom the ranks mean.
    fn team(&self) -> Team;

    /// At least one, if there is an [own block](Self::own_block).
    fn count(&self) -> u32;

    /// How many sends, and how many receives, a round has at most.
    fn width(&self, round: u32) -> u32;

    fn send(&self, round: u32, index: u32) -> Option<(u32, Buffer)>;

    fn receive(&self, round: u32, index: u32) -> Option<(u32, BufferMut)>;

    /// What this rank gives to itself in the first round, while its messages travel.
    #[inline]
    fn own_block(&self) -> Option<(Buffer, BufferMut)> {
        None
    }

    /// What is combined at the end of a round.
    #[inline]
    fn combination(&self, _round: u32) -> Option<Piece> {
        None
    }
}

/// How far a rank has come.
#[derive(Clone, Copy, Default)]
struct Cursor {
    round: u32,
    sent: u32,
    received: u32,
    has_copied: bool,
    /// The next send is in the transport's queue already.
    is_queued: bool,
}

impl Cursor {
    #[cfg_attr(feature = "fast", inline(always))]
    fn next_round(&mut self) {
        (self.round, self.sent, self.received) = (self.round + 1, 0, 0);
    }
}

/// Leaves the steps of the last round posted, unless it combines.
pub(super) fn perform(rounds: &dyn Rounds) -> impl Future<Output = ()> {
    resume(rounds, Cursor::default())
}

fn resume(rounds: &dyn Rounds, mut at: Cursor) -> impl Future<Output = ()> {
    // One copy serves all algorithms. The attribute would not reach the body of an `async fn`.
    core::convert::identity(
        #[inline(never)]
        async move {
            let team = rounds.team();
            // First of all, since a root that gives its whole length as the count must not be believed.
            if let Some((from, into)) = rounds.own_block() {
                team.expect_own_size(from.len(), into.len()).await;
            }
            while at.round < rounds.count() {
                let width = rounds.width(at.round);
                while at.received < width {
                    // Sends run ahead for as long as they need no step, so that no partner waits for one.
                    let may_run_ahead = !SMALL_CODE && at.sent < width.min(at.received + MAX_STEPS);
                    if at.sent == at.received
                        || at.is_queued
                        || may_run_ahead && with(|run| !run.has_pending_steps()).await
                    {
                        if let Some((to, data)) = rounds.send(at.round, at.sent) {
                            team.resume_send(to, data, core::mem::take(&mut at.is_queued)).await;
                        }
                        at.sent += 1;
                    } else {
                        if let Some((from, into)) = rounds.receive(at.round, at.received) {
                            team.receive(from, into).await;
                        }
                        at.received += 1;
                    }
                }
                if !core::mem::replace(&mut at.has_copied, true) {
                    rounds.own_block().inspect(|(from, into)| into.copy_from(from));
                }
                if at.round + 1 < rounds.count() || rounds.combination(at.round).is_some() {
                    settle().await;
                    Piece::perform(|| rounds.combination(at.round)).await;
                }
                at.next_round();
            }
        },
    )
}

impl Collective<'_, '_> {
    /// Like [`launch`](Self::launch), and begins at once where it may.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn launch_rounds<R: Rounds + Copy + Send + 'static>(
        mut self,
        total_bytes: Option<u64>,
        rounds: impl Fn(Sides) -> R,
    ) -> Result<RequestId> {
        let comm = self.comm()?;
        if SMALL_CODE || comm.side.is_some() || self.vacancy().is_none() {
            let rounds = rounds(Sides::of(comm, &self.state.job));
            return self.hand_over(total_bytes, rounds, Cursor::default());
        }
        let heading = Heading { comm: self.comm.0, key: self.key(comm), total_bytes };
        let (rounds, mut at) = (rounds(Sides::of(comm, &self.state.job)), Cursor::default());
        if self.advance(&rounds, heading, &mut at).is_none() {
            self.looks = Looks::NONE;
            return self.hand_over(total_bytes, rounds, at);
        }
        self.state.comms[heading.comm].take_turn(true);
        self.state.forget_notice(heading.key);
        self.state.flush_if_deferred(self.wire);
        Ok(if self.blocks {
            RequestId::DONE
        } else {
            self.state.finished_collective(heading.comm, heading.key)
        })
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn hand_over(
        self,
        total_bytes: Option<u64>,
        rounds: impl Rounds + Copy + Send + 'static,
        at: Cursor,
    ) -> Result<RequestId> {
        out_of_line(move || {
            self.launch(move |_| async move {
                if let Some(bytes) = total_bytes {
                    set_total_bytes(bytes).await;
                }
                resume(&rounds, at).await;
            })
        })
    }

    #[inline]
    fn peer(&self, rank: u32) -> Peer {
        self.state.comms.target(&self.state.comms[self.comm.0], rank)
    }

    /// In an intracommunicator, goes from the start to the end, or gives `None` at a step that must wait.
    #[cfg_attr(feature = "fast", inline(always))]
    fn advance(&mut self, rounds: &impl Rounds, heading: Heading, at: &mut Cursor) -> Option<()> {
        let own = rounds.own_block();
        if own.is_some_and(|(from, into)| from.len() != into.len()) {
            return None;
        }
        while at.round < rounds.count() {
            let width = rounds.width(at.round);
            while at.sent < width {
                if let Some((to, data)) = rounds.send(at.round, at.sent) {
                    let message = heading.outgoing(self.peer(to), data);
                    let sent = self.wire.send_at_once(self.state, message);
                    at.is_queued = sent == Sent::Queued;
                    (sent == Sent::Gone).then_some(())?;
                }
                at.sent += 1;
            }
            if let (Some((from, into)), false) = (own, core::mem::replace(&mut at.has_copied, true)) {
                into.copy_from(&from);
            }
            // A root that only collects holds nobody up, and does better to post its receives.
            let only_collects = width > 1 && rounds.count() == 1 && rounds.send(0, 0).is_none();
            let mut looks = if only_collects {
                Looks { after_yield: None, ..self.looks }
            } else {
                self.looks.for_sources(width)
            };
            while at.received < width {
                if let Some((from, into)) = rounds.receive(at.round, at.received) {
                    let receive = heading.incoming(self.peer(from), from, into);
                    let is_costly = at.received + 1 < width && into.len() > MAX_STORED_BYTES;
                    looks.at_all = if is_costly { 0 } else { self.looks.at_all };
                    self.wire.receive_at_once(self.state, receive, &mut looks).then_some(())?;
                }
                at.received += 1;
            }
            if let Some(combination) = rounds.combination(at.round) {
                combination.try_at_once().then_some(())?;
            }
            at.next_round();
        }
        Some(())
    }
}
