//! Lets a thread wait for descriptors or a deadline as it waits for a message: one thread polls and sleeps
//! for all of them.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use crate::reactor::{Sources, any_is_ready, watched};

/// What one thread waits for. A descriptor that is closed meanwhile may end the wait early.
pub(crate) struct Vigil {
    descriptors: Vec<PollFd<'static>>,
    deadline: Option<Instant>,
}

impl Vigil {
    pub fn new(deadline: Option<Instant>) -> Self {
        Self { descriptors: Vec::new(), deadline }
    }

    pub fn watch(&mut self, descriptor: BorrowedFd, events: PollFlags) {
        self.descriptors.push(watched(descriptor.as_raw_fd(), events));
    }

    fn is_over(&mut self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
            || any_is_ready(&mut self.descriptors, Duration::ZERO)
    }
}

/// The vigils that are being kept, by number.
#[derive(Default)]
pub(crate) struct Vigils {
    pending: Vec<(u64, Vigil)>,
    last: u64,
}

impl Vigils {
    pub fn begin(&mut self, vigil: Vigil) -> u64 {
        self.last += 1;
        self.pending.push((self.last, vigil));
        self.last
    }

    pub fn end(&mut self, number: u64) {
        self.pending.retain(|&(other, _)| other != number);
    }

    pub fn keeps(&self, number: u64) -> bool {
        self.pending.iter().any(|&(other, _)| other == number)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Ends those that are over, and returns whether there were any.
    pub(super) fn look(&mut self) -> bool {
        self.pending.extract_if(.., |(_, vigil)| vigil.is_over()).count() > 0
    }

    pub(super) fn prepare_sleep(&self, sources: &mut Sources) {
        self.pending.iter().for_each(|(_, vigil)| sources.add_for_call(&vigil.descriptors, vigil.deadline));
    }
}
