//! The sleeper's half of the bell.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::Endpoint;
use crate::control::Bell;
use crate::host::Host;
use crate::memory::fence;

impl<H: Host> Endpoint<'_, H> {
    pub(crate) fn bell(&self) -> Bell {
        self.layout.control(self.rank).bell()
    }

    /// Declares why senders need not fence: [`Bell::POLLS`], or [`Bell::FENCES_FOR_ALL`] if this rank can make a
    /// `membarrier` and a peer's reaches it. A send skips its fence only if both ends give the same reason.
    pub(crate) fn waive_fences(&mut self, reason: u32) {
        self.unfenced_bell = reason;
        self.bell().0.fetch_or(reason, Relaxed);
    }

    /// Makes senders fence from now on. Returns whether that reason had been given.
    pub(crate) fn demand_fences(&mut self, reason: u32) -> bool {
        let bell = self.bell().0;
        bell.load(Relaxed) & reason != 0 && bell.fetch_and(!reason, SeqCst) & reason != 0
    }

    /// Sets the bell to `how`. Returns whether senders may be skipping their fences, in which case the
    /// caller must fence for them before it looks for work.
    pub(crate) fn set_bell(&mut self, how: u32) -> bool {
        self.check_claimant();
        // The poll before the sleep tries the held-up sends again.
        self.layout.control(self.rank).refused_by().store(0, Relaxed);
        let before = self.bell().0.fetch_or(how, Release);
        fence(SeqCst);
        // Only sends by ring skip the fence, and whoever takes a ring from now on fences and sees the bell.
        before & Bell::FENCES_FOR_ALL != 0 && self.layout.control(self.rank).rings_taken().load(Relaxed) != 0
    }

    pub(crate) fn has_work(&self) -> bool {
        self.news.load(Relaxed) != 0
            || self.ending.is_some_and(|end| self.inbox.has_reached(end))
            || self.inbox.peek().is_some_and(|entry| entry.is_ready())
            || self.incoming.as_ref().iter().flatten().any(|ring| ring.reader.peek().is_some())
    }
}
