//! The sleeper's half of the bell.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::Endpoint;
use crate::control::{Bell, BellFlags};
use crate::host::Host;
use crate::memory::fence;

impl<H: Host> Endpoint<'_, H> {
    pub(crate) fn bell(&self) -> Bell {
        self.layout.control(self.rank).bell()
    }

    /// Declares why senders need not fence: [`BellFlags::POLLS`], or [`BellFlags::FENCES_FOR_ALL`] if this rank can make a
    /// `membarrier` and a peer's reaches it. A send skips its fence only if both ends give the same reason.
    pub(crate) fn waive_fences(&mut self, reason: BellFlags) {
        self.unfenced_bell = reason;
        self.bell().set(reason, Relaxed);
    }

    /// Makes senders fence from now on. Returns whether that reason had been given.
    pub(crate) fn demand_fences(&mut self, reason: BellFlags) -> bool {
        self.bell().take(reason, SeqCst).is_some()
    }

    /// Sets the bell to `how`. Returns whether senders may be skipping their fences, in which case the
    /// caller must fence for them before it looks for work.
    pub(crate) fn set_bell(&mut self, how: BellFlags) -> bool {
        self.check_claimant();
        // The poll before the sleep tries the held-up sends again.
        self.layout.control(self.rank).refused_by().store(0, Relaxed);
        let before = self.bell().set(how, Release);
        fence(SeqCst);
        // Only sends by ring skip the fence, and whoever takes a ring from now on fences and sees the bell.
        before.contains(BellFlags::FENCES_FOR_ALL)
            && self.layout.control(self.rank).rings_taken().load(Relaxed) != 0
    }

    pub(crate) fn has_work(&self) -> bool {
        self.news.load(Relaxed) != 0
            || self.ending.is_some_and(|end| self.inbox.has_reached(end))
            || self.inbox.peek().is_some_and(|entry| entry.is_ready())
            || self.incoming.as_ref().iter().flatten().any(|ring| ring.reader.peek().is_some())
    }
}
