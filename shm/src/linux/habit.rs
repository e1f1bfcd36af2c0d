//! Learns whether messages of middling length go faster in pieces or by the kernel's copy.
//!
//! Pieces take two copies, which overlap unless both ranks are sending. The kernel's is one, but dearer. Which
//! wins depends on the program, on the processor and on where the data lies, and each way changes what the
//! caches hold afterwards. So whole rounds of the program are timed each way, now and then.

use std::mem;
use std::time::{Duration, Instant};

use dunlin_core::transport::Peer;

/// The shortest message that the kernel may be faster for.
pub const MIN_BYTES: usize = 64 << 10;

/// A trial is so many rounds in pieces and then so many pulled.
const ROUNDS_EACH_WAY: u32 = 8;
const ROUNDS_PER_TIMING: u32 = 2;
const ROUNDS_PER_TRIAL: u32 = 1024;

/// By then the pages that pieces go through have been touched.
const ROUNDS_BEFORE_TRIAL: u32 = 16;

const HABITS: usize = 16;
const SIZE_CLASSES: usize = 3;

/// What is known of the messages of about one size to one peer.
#[derive(Clone, Copy, Default)]
struct Habit {
    /// [`Habits::matches`] at the last message.
    matches: u32,
    rounds: u32,
    started: Option<Instant>,
    /// The least timing in pieces, and pulled. Cold caches, page faults and interrupts only ever add.
    best: [Duration; 2],
    pulls: bool,
    /// The peer leads, and has registered such a message in this round, or in the last.
    is_led: bool,
    was_led: bool,
}

impl Habit {
    fn begin_round(&mut self, now: impl FnOnce() -> Instant) {
        self.rounds = self.rounds.wrapping_add(1);
        let step = self.rounds.wrapping_sub(ROUNDS_BEFORE_TRIAL) % ROUNDS_PER_TRIAL;
        if step > 2 * ROUNDS_EACH_WAY || !step.is_multiple_of(ROUNDS_PER_TIMING) {
            return;
        }
        let now = now();
        let taken = now - self.started.replace(now).unwrap_or(now);
        // The first timing of each way may still have a peer going the other.
        if step % ROUNDS_EACH_WAY != ROUNDS_PER_TIMING {
            let best = &mut self.best[usize::from(step > ROUNDS_EACH_WAY)];
            *best = taken.min(*best);
        }
        if step == 0 {
            (self.best, self.pulls) = ([Duration::MAX; 2], false);
        } else if step == ROUNDS_EACH_WAY {
            self.pulls = true;
        } else if step == 2 * ROUNDS_EACH_WAY {
            self.pulls = self.best[1] < self.best[0];
        }
    }
}

#[derive(Default)]
pub struct Habits {
    /// Peers with the same remainder share theirs, which at worst makes the choice a poor one.
    by_peer: [[Habit; SIZE_CLASSES]; HABITS],
    /// Changes whenever a long message has been matched. Those sent in between belong to one round.
    matches: u32,
}

impl Habits {
    /// Whether to offer a message of at least [`MIN_BYTES`] to be pulled.
    pub fn registrations(&mut self, peer: Peer, bytes: usize, now: impl FnOnce() -> Instant) -> bool {
        let (matches, habit) = (self.matches, self.of(peer, bytes));
        if mem::replace(&mut habit.matches, matches) != matches {
            habit.begin_round(now);
            habit.was_led = mem::take(&mut habit.is_led);
            habit.pulls &= !habit.was_led;
        }
        habit.pulls || habit.was_led
    }

    /// Answers a lower rank's offer with offers. If only one of two ranks pulled, it would do most of the work,
    /// so trials that they did not make together would tell them nothing.
    pub fn follow(&mut self, peer: Peer, bytes: usize) {
        self.of(peer, bytes).is_led = true;
    }

    fn of(&mut self, peer: Peer, bytes: usize) -> &mut Habit {
        &mut self.by_peer[peer.index() % HABITS][(bytes / MIN_BYTES).ilog2() as usize % SIZE_CLASSES]
    }

    #[inline]
    pub fn note_match(&mut self) {
        self.matches = self.matches.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many rounds of three messages are pulled between two trials. A change of way is slow, and so is
    /// every seventh round.
    fn pulled(habits: &mut Habits, now: &mut Instant, in_pieces: u64, pulling: u64) -> u32 {
        let mut was_pulled = false;
        let mut round = |index: u32| {
            habits.note_match();
            let [pulls, second, third] = [(); 3].map(|()| habits.registrations(Peer(1), MIN_BYTES, || *now));
            assert_eq!([second, third], [pulls; 2]);
            let warming = if mem::replace(&mut was_pulled, pulls) == pulls && !index.is_multiple_of(7) {
                0
            } else {
                1000
            };
            *now += Duration::from_micros(warming + if pulls { pulling } else { in_pieces });
            pulls
        };
        (0..2 * ROUNDS_PER_TRIAL).filter(|&index| round(index) && index >= ROUNDS_PER_TRIAL).count() as u32
    }

    #[test]
    fn all_rounds_but_a_trial_go_the_faster_way() {
        let (habits, now) = (&mut Habits::default(), &mut Instant::now());
        for _ in 0..2 {
            assert_eq!(pulled(habits, now, 70, 130), ROUNDS_EACH_WAY);
            assert_eq!(pulled(habits, now, 70, 40), ROUNDS_PER_TRIAL - ROUNDS_EACH_WAY);
            assert!(!habits.registrations(Peer(2), MIN_BYTES, || *now));
            assert!(!habits.registrations(Peer(1), 2 * MIN_BYTES, || *now));
        }
    }

    #[test]
    fn a_rank_that_is_led_follows_a_round_behind() {
        let habits = &mut Habits::default();
        let rounds = [true, true, false, false].map(|leader_offers| {
            habits.note_match();
            let registrations = habits.registrations(Peer(0), MIN_BYTES, Instant::now);
            leader_offers.then(|| habits.follow(Peer(0), MIN_BYTES));
            registrations
        });
        assert_eq!(rounds, [false, true, true, false]);
    }
}
