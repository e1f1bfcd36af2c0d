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
pub(crate) struct Vigils {
    /// The guests' set.
    set: OwnedFd,
    pending: Vec<u64>,
    last: u64,
}

impl Vigils {
    /// What the other descriptors of the set go under.
    pub(super) const NONE: u64 = 0;

    pub(super) fn new(set: &OwnedFd) -> io::Result<Self> {
        Ok(Self { set: set.try_clone()?, pending: Vec::new(), last: Self::NONE })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// The vigil must be kept until it [is over](Self::is_over).
    pub fn begin(&mut self, vigil: &Vigil) -> io::Result<u64> {
        self.last += 1;
        let events = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
        epoll::add(&self.set, &vigil.set, epoll::EventData::new_u64(self.last), events)?;
        self.pending.push(self.last);
        Ok(self.last)
    }

    pub fn is_over(&self, number: u64) -> bool {
        !self.pending.contains(&number)
    }

    /// Returns whether any has ended.
    pub(super) fn look(&mut self) -> bool {
        let before = self.pending.len();
        let mut events = [MaybeUninit::uninit(); 32];
        if before > 0
            && let Ok((ready, _)) = epoll::wait(&self.set, &mut events, Some(&Timespec::default()))
        {
            self.pending.retain(|&number| !ready.iter().any(|event| { event.data }.u64() == number));
        }
        self.pending.len() < before
    }
}
