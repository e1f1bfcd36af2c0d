//! Lets another runtime's event loop sleep for the engine.
//!
//! The loop watches the reactor's epoll set. That holds what the transports ask a sleeper to watch, a timer for the
//! checks on peers, and a bell. The bell rings for all that the transports cannot know of: whatever moves the
//! engine after [`EventSource::progress`] has prepared the sleep, on any thread.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use dunlin_core::raw::RequestId;
use dunlin_core::transport::Transport;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::tasks::Tasks;
use super::{CHECK_INTERVAL, Mpi, Shared};
use crate::lock::Guard;
use crate::reactor::{NAP, borrow};
use crate::{Engine, Network, Runtime};

/// After this many polls in a row, the loop's other work gets a turn.
const POLLS_PER_TURN: u32 = 32;
/// A little over the interval, so that every tick finds a check due.
const TICK: Duration = CHECK_INTERVAL.saturating_add(Duration::from_millis(20));

const TIMER: u64 = 1;
const OTHER: u64 = 0;

/// The descriptor, and what is known of the loop that watches it.
pub struct EventLoop {
    /// The reactor's.
    set: RawFd,
    bell: OwnedFd,
    timer: OwnedFd,
    period: Duration,
    /// Whether an [`EventSource`] exists.
    is_watched: bool,
    is_rung: bool,
    /// A blocked call has slept on the transports, and takes their wake-up away when it ends.
    pub is_disarmed: bool,
    tasks: Tasks,
}

impl EventLoop {
    fn new(set: RawFd) -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let timer =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        for (member, token) in [(&bell, OTHER), (&timer, TIMER)] {
            epoll::add(borrow(set), member, EventData::new_u64(token), EventFlags::IN)?;
        }
        let (period, is_watched, is_rung, is_disarmed, tasks) = Default::default();
        Ok(Self { set, bell, timer, period, is_watched, is_rung, is_disarmed, tasks })
    }

    /// Makes the descriptor readable, until the next progress.
    pub fn ring(&mut self) {
        if self.is_watched && !std::mem::replace(&mut self.is_rung, true) {
            // The counter is at zero, so there is room.
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }

    fn silence(&mut self) {
        if std::mem::take(&mut self.is_rung) {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
    }

    #[inline(always)]
    pub fn is_content<T: Transport>(&self, engine: &Engine<'_, T>) -> bool {
        !self.is_watched || self.is_rung || !engine.needs_poll() && !engine.has_progressed()
    }

    /// Rings if the call that has just used the engine has moved it. Returns whether this took a poll.
    pub fn notice<T: Transport>(&mut self, engine: &mut Engine<'_, T>, has_moved: bool) -> bool {
        if !self.is_watched || self.is_rung {
            return false;
        }
        // A link that is full needs polls for as long as it stays so, and that is no reason to wake up.
        let polls = !has_moved && engine.needs_poll();
        if has_moved || polls && engine.poll() || engine.has_work() || engine.take_progressed() {
            self.ring();
        }
        polls
    }

    fn tick_every(&mut self, period: Duration) {
        if std::mem::replace(&mut self.period, period) != period {
            let period = Timespec::try_from(period).expect("a second or so");
            let times = Itimerspec { it_interval: period, it_value: period };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &times).expect("the timer is ours");
        }
    }

    /// A loop that is told only of edges would never hear of what is ready already, so that rings the bell.
    fn renew_edge(&mut self, counts_transports: bool) {
        let mut ready = [Event { flags: EventFlags::empty(), data: EventData::new_u64(OTHER) }; 16];
        let found =
            epoll::wait(borrow(self.set), &mut ready, Some(&Timespec::default())).unwrap_or(ready.len());
        let has_ticked = ready[..found].iter().any(|&Event { data, .. }| data.u64() == TIMER);
        if has_ticked {
            let _ = rustix::io::read(&self.timer, &mut [0; 8]);
        }
        if has_ticked || counts_transports && found > 0 {
            self.ring();
        }
    }
}

/// A descriptor that becomes readable when an [`Mpi`] has work, for an event loop to watch.
///
/// Whenever it is readable, call [`progress`](Self::progress); never read it. It suits level-triggered and
/// edge-triggered loops alike. It covers all transports, and work that other threads' calls find or make.
/// With nothing to do it is readable about once a second, to ask whether the awaited peers are alive.
///
/// While this exists, [futures](crate::RequestFuture) sleep until `progress` wakes them. Once it is dropped
/// they poll the engine themselves again.
///
/// ```
/// use std::os::fd::AsFd;
///
/// use dunlin::{Rank, Tag};
/// use rustix::event::{PollFd, PollFlags, poll};
///
/// let mpi = dunlin::init()?;
/// let (me, events) = (mpi.self_comm(), mpi.event_source()?);
/// let request = me.receive(Box::new(0), Rank(0), Tag(0)).start()?;
/// std::thread::scope(|threads| {
///     threads.spawn(|| me.send(&7, Rank(0), Tag(0)).run());
///     while !request.test() {
///         let _ = poll(&mut [PollFd::new(&events.as_fd(), PollFlags::IN)], None);
///         events.progress();
///     }
/// });
/// assert_eq!(*request.wait()?.0, 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct EventSource<'m, T: Transport + Send + 'static = Network> {
    mpi: &'m Mpi<T>,
    descriptor: RawFd,
}

impl<T> Shared<T> {
    fn event_loop(&mut self) -> &mut EventLoop {
        self.waiters.event_loop.as_mut().expect("an event source has made it")
    }

    fn watched_loop(&mut self) -> Option<&mut EventLoop> {
        self.waiters.event_loop.as_deref_mut().filter(|event_loop| event_loop.is_watched)
    }
}

impl<T: Transport + Send + 'static> Mpi<T> {
    /// The descriptor for an event loop, which is the same for as long as `self` lives. It is an error if
    /// another [`EventSource`] exists.
    pub fn event_source(&self) -> io::Result<EventSource<'_, T>> {
        let mut shared = self.shared.lock();
        if shared.watched_loop().is_some() {
            return Err(io::Error::new(
                io::ErrorKind::AlreadyExists,
                "only one event loop can drive an engine",
            ));
        }
        if shared.waiters.event_loop.is_none() {
            shared.waiters.event_loop = Some(Box::new(EventLoop::new(self.reactor.set()?)?));
        }
        let event_loop = shared.event_loop();
        event_loop.is_watched = true;
        event_loop.tick_every(TICK);
        event_loop.ring();
        Ok(EventSource { mpi: self, descriptor: event_loop.set })
    }

    /// See [`Runtime::poll_until`].
    pub(super) fn poll_task<R>(
        &self,
        context: &mut Context<'_>,
        request: Option<RequestId>,
        done: impl FnOnce(&mut Engine<'_, T>) -> Option<R>,
    ) -> Poll<R> {
        let mut shared = self.shared.lock();
        if shared.watched_loop().is_none() {
            drop(shared);
            self.poll();
            shared = self.shared.lock();
        }
        if let Some(result) = done(&mut shared.engine) {
            self.release(shared, false);
            return Poll::Ready(result);
        }
        // A waker may run any code when it is woken or dropped, so both wait until the lock is free.
        let replaced = shared.watched_loop().map(|event_loop| event_loop.tasks.add(request, context.waker()));
        self.release(shared, false);
        if replaced.is_none() {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl<T: Transport + Send + 'static> EventSource<'_, T> {
    /// Does a bounded amount of work, wakes the futures that can go on, and prepares the next sleep.
    ///
    /// Afterwards the descriptor is readable if work is left, and becomes so when a request that was pending
    /// at the return may have ended. So look at requests after this call, and at new ones before sleeping.
    pub fn progress(&self) {
        let mut shared = self.mpi.shared.lock();
        shared.check_peers_if_due();
        let mut polls = 0;
        while polls < POLLS_PER_TURN && (shared.engine.poll() || shared.engine.has_work()) {
            (shared, polls) = (self.mpi.work(shared), polls + 1);
        }
        if polls > 0 {
            self.notify(&mut shared);
        }
        shared.engine.take_progressed();
        shared.event_loop().silence();
        if polls == POLLS_PER_TURN || !self.prepare_sleep(&mut shared) {
            self.notify(&mut shared);
        }
        self.wake_tasks(shared, false);
    }

    /// Tells blocked threads, and the loop itself, that the engine has moved.
    fn notify(&self, shared: &mut Shared<T>) {
        shared.waiters.notify(&mut shared.engine, &self.mpi.reactor, true);
    }

    /// Returns `false` if there is work already.
    fn prepare_sleep(&self, shared: &mut Shared<T>) -> bool {
        // Preparing again could swallow the wake-up of a blocked call, which polls for us meanwhile.
        let is_taken = shared.waiters.leader_is_away;
        if !is_taken {
            let may_sleep = self.mpi.reactor.prepare(shared.engine.transport());
            if shared.engine.poll() || shared.engine.has_work() || !may_sleep {
                self.mpi.reactor.cancel();
                return false;
            }
            // The timer stands in for transports that cannot wake the loop.
            shared.event_loop().tick_every(if self.mpi.reactor.update_set() { TICK } else { NAP });
        }
        shared.event_loop().is_disarmed = is_taken;
        shared.event_loop().renew_edge(!is_taken);
        true
    }

    fn wake_tasks(&self, mut shared: Guard<'_, Shared<T>>, all: bool) {
        let Shared { engine, waiters, .. } = &mut *shared;
        let Some(event_loop) = &mut waiters.event_loop else { return };
        let can_go_on = |request| all || !engine.is_pending(request) || engine.cannot_match(request);
        let Some(mut due) = event_loop.tasks.take_due(can_go_on) else { return };
        drop(shared);
        due.drain(..).for_each(std::task::Waker::wake);
        self.mpi.shared.lock().event_loop().tasks.recycle(due);
    }
}

impl<T: Transport + Send + 'static> Drop for EventSource<'_, T> {
    fn drop(&mut self) {
        let mut shared = self.mpi.shared.lock();
        shared.event_loop().is_watched = false;
        self.wake_tasks(shared, true);
    }
}

impl<T: Transport + Send + 'static> AsFd for EventSource<'_, T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        borrow(self.descriptor)
    }
}

impl<T: Transport + Send + 'static> AsRawFd for EventSource<'_, T> {
    fn as_raw_fd(&self) -> RawFd {
        self.descriptor
    }
}

impl<T: Transport + Send + 'static> fmt::Debug for EventSource<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventSource").field(&self.descriptor).finish()
    }
}
