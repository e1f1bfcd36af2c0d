//! Flow control: a message travels with its data only if its receiver has promised the room.
//!
//! The receiver lends each sender a window out of one budget, and tops it up when half is used. A sender
//! that runs dry asks, which doubles its window. Windows together stay within half the budget, so idle
//! senders cannot starve a busy one. If the answer is no, the sender announces its messages instead.

use super::store::Store;
use crate::error::Resource;
use crate::wire::Frame;
use crate::{Error, Job, Result};

/// Room for a few of the longest messages that go eagerly.
const NEWCOMERS_UNITS: u32 = 2048;

/// The receiver's side of all links, in units of one cell of the store.
pub struct Budget {
    /// Neither lent nor holding a message.
    free: u32,
    first_credit: u32,
    largest_window: u32,
    /// By how much all windows together may still grow.
    growth: u32,
}

/// The receiver's side of one link.
pub struct ReceiveCredit {
    /// Promised to the sender, and not yet seen spent.
    lent: u32,
    window: u32,
    /// Part of `lent` that the sender has not been told of.
    untold: u32,
    owes_answer: bool,
}

impl ReceiveCredit {
    pub fn new(first_credit: u32) -> Self {
        Self { lent: first_credit, window: first_credit, untold: 0, owes_answer: false }
    }

    /// Notes that a message of `cost` units has arrived. `false` if the sender had no such credit.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn spend(&mut self, cost: u32) -> bool {
        let had_credit = cost <= self.lent;
        if had_credit {
            self.lent -= cost;
        }
        had_credit
    }

    #[inline]
    pub fn is_low(&self) -> bool {
        self.lent < self.window / 2
    }

    pub fn lent(&self) -> u32 {
        self.lent
    }

    pub fn owed(&self) -> Option<Frame> {
        (self.untold > 0 || self.owes_answer)
            .then_some(Frame::Credit { units: self.untold, answer: self.owes_answer })
    }

    pub fn told(&mut self) {
        (self.untold, self.owes_answer) = (0, false);
    }
}

impl Budget {
    pub const fn units_in(bytes: usize) -> usize {
        bytes / Store::UNIT_BYTES
    }

    pub fn new(bytes: usize, job: &Job) -> Result<Self> {
        let units = Self::units_in(bytes) as u32;
        let first_credit = match job.first_credit {
            Some(bytes) => u32::try_from(Self::units_in(bytes)).unwrap_or(u32::MAX),
            // Even a tiny budget lets each rank send one small message without asking, if it can.
            None => {
                (Self::units_in(job.default_first_credit(bytes)) as u32).max((units / 2 / job.size).min(2))
            }
        };
        let lent = first_credit.checked_mul(job.size - 1).filter(|&lent| lent <= units);
        let lent = lent.ok_or(Error::full(Resource::Budget, bytes))?;
        Ok(Self {
            free: units - lent,
            first_credit,
            largest_window: units / 16,
            growth: (units / 2).saturating_sub(lent),
        })
    }

    pub fn free(&self) -> u32 {
        self.free
    }

    pub fn first_credit(&self) -> u32 {
        self.first_credit
    }

    /// For a message to this process itself.
    pub fn take(&mut self, units: u32) -> bool {
        self.free.checked_sub(units).map(|free| self.free = free).is_some()
    }

    #[inline]
    pub fn put_back(&mut self, units: u32) {
        self.free += units;
    }

    /// Refills a window, unless so little is free that it is not worth a frame.
    pub fn top_up(&mut self, receive_credit: &mut ReceiveCredit) -> bool {
        self.lend(receive_credit, (receive_credit.window / 4).max(1))
    }

    /// Answers a sender that needs `units` for its next message.
    pub fn answer(&mut self, receive_credit: &mut ReceiveCredit, units: u32) {
        let wanted =
            receive_credit.window.saturating_mul(2).max(units.saturating_mul(2)).min(self.largest_window);
        let growth = wanted.saturating_sub(receive_credit.window).min(self.growth);
        self.growth -= growth;
        receive_credit.window += growth;
        receive_credit.owes_answer = true;
        self.lend(receive_credit, units.max(1));
    }

    fn lend(&mut self, receive_credit: &mut ReceiveCredit, least: u32) -> bool {
        let units = receive_credit.window.saturating_sub(receive_credit.lent).max(least).min(self.free);
        if units >= least {
            self.free -= units;
            receive_credit.lent += units;
            receive_credit.untold += units;
        }
        units >= least
    }

    /// What each of so many new peers can start with, which leaves most to those that come later.
    pub fn share_for_newcomers(&self, peers: u32) -> u32 {
        (self.growth.min(self.free) / 8 / peers.max(1)).min(self.largest_window).min(NEWCOMERS_UNITS)
    }

    /// A window that its sender learns of by other means than a frame.
    pub fn open(&mut self, units: u32) -> ReceiveCredit {
        (self.free, self.growth) = (self.free - units, self.growth - units);
        ReceiveCredit::new(units)
    }

    /// Takes back what was lent to a peer that will send no more.
    pub fn close(&mut self, receive_credit: &mut ReceiveCredit) {
        self.free += receive_credit.lent;
        self.growth += receive_credit.window;
        *receive_credit = ReceiveCredit::new(0);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Asking {
    /// The next message that finds too little credit asks for more.
    Allowed,
    /// Messages wait for the answer.
    Asked,
    /// Messages are announced, until the receiver is seen to take one.
    Denied,
}

/// The sender's side of one link.
pub struct Credit {
    pub units: u32,
    pub asking: Asking,
}

impl Credit {
    pub fn new(units: u32) -> Self {
        Self { units, asking: Asking::Allowed }
    }

    pub fn receive(&mut self, units: u32, answer: bool) {
        self.units = self.units.saturating_add(units);
        if answer || self.asking == Asking::Denied {
            self.asking = if units == 0 { Asking::Denied } else { Asking::Allowed };
        }
    }

    /// The receiver has matched an announced message, so it may have room again.
    pub fn reconsider(&mut self) {
        if self.asking == Asking::Denied {
            self.asking = Asking::Allowed;
        }
    }
}
