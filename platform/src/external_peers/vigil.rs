//! Lets a thread wait for descriptors or a deadline as it waits for a message: one thread polls and sleeps
//! for all of them.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{Timespec, epoll};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::ExternalPeers;

/// What one thread waits for. It is readable once any of that has happened.
pub(crate) struct Vigil {
    set: OwnedFd,
    _timer: Option<OwnedFd>,
}

impl Vigil {
    pub fn new(deadline: Option<Instant>) -> io::Result<Self> {
        let mut vigil = Self { set: epoll::create(epoll::CreateFlags::CLOEXEC)?, _timer: None };
        if let Some(deadline) = deadline {
            // A timer that is set to zero never goes off.
            let delay = deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
            let it_value = Timespec::try_from(delay).map_err(io::Error::other)?;
            let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
            vigil.watch(timer.as_fd(), epoll::EventFlags::IN)?;
            vigil._timer = Some(timer);
        }
        Ok(vigil)
    }

    pub fn watch(&self, descriptor: BorrowedFd, events: epoll::EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.set, descriptor, epoll::EventData::new_u64(0), events)?)
    }
}

/// The vigils that are being kept, by number.
#[derive(Default)]
pub(crate) struct Vigils {
    pending: Vec<(u64, Vigil)>,
    last: u64,
}

impl Vigils {
    /// What the other descriptors of the external peers' set go under.
    pub(super) const NONE: u64 = 0;

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    fn remove_where(&mut self, set: &OwnedFd, is_over: impl Fn(u64) -> bool) {
        for (_, vigil) in self.pending.extract_if(.., |(number, _)| is_over(*number)) {
            // A forked child may keep it open, and so in the set.
            let _ = epoll::delete(set, &vigil.set);
        }
    }

    /// Ends those that `set` has found ready, and returns whether there were any.
    pub(super) fn look(&mut self, set: &OwnedFd) -> bool {
        let before = self.pending.len();
        let mut events = [MaybeUninit::uninit(); 32];
        if before > 0
            && let Ok((ready, _)) = epoll::wait(set, &mut events, Some(&Timespec::default()))
        {
            self.remove_where(set, |number| ready.iter().any(|event| { event.data }.u64() == number));
        }
        self.pending.len() < before
    }
}

impl ExternalPeers {
    pub fn begin_vigil(&mut self, vigil: Vigil) -> io::Result<u64> {
        let number = self.vigils.last + 1;
        epoll::add(&self.set, &vigil.set, epoll::EventData::new_u64(number), epoll::EventFlags::IN)?;
        self.vigils.pending.push((number, vigil));
        self.vigils.last = number;
        Ok(number)
    }

    pub fn end_vigil(&mut self, number: u64) {
        self.vigils.remove_where(&self.set, |other| other == number);
    }

    pub fn keeps_vigil(&self, number: u64) -> bool {
        self.vigils.pending.iter().any(|&(other, _)| other == number)
    }
}
