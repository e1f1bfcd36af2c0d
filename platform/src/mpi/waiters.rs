//! The threads that are blocked in a call. The list runs through their stacks, under the engine's lock.

use std::cell::Cell;
use std::iter;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use dunlin_core::transport::Transport;
use rustix::thread::futex;

use super::events::EventLoop;
use super::reports::Call;
use crate::Engine;
use crate::reactor::Reactor;
use crate::wait_policy::{Idle, WaitPolicy};

type Done<'a, T> = dyn FnMut(&mut Engine<'_, T>) -> bool + Send + 'a;

const QUIET: u32 = 0;
const PARKED: u32 = 1;
const SIGNALLED: u32 = 2;

/// All but `signal` is touched only under the lock.
pub struct Waiter<'a, T: 'static> {
    /// Taken away once it has said yes.
    done: Cell<Option<&'a mut Done<'a, T>>>,
    call: Option<&'a Call<'a>>,
    /// When `done` will say yes at the latest. Each waiter wakes itself for that.
    pub deadline: Option<Instant>,
    is_done: Cell<bool>,
    is_listed: Cell<bool>,
    next: Cell<Link<T>>,
    signal: AtomicU32,
}

type Link<T> = Option<NonNull<Waiter<'static, T>>>;

impl<'a, T> Waiter<'a, T> {
    pub fn new(call: Option<&'a Call<'a>>, done: &'a mut Done<'a, T>) -> Self {
        let (deadline, is_done, is_listed, next) = Default::default();
        let (done, signal) = (Cell::new(Some(done)), AtomicU32::new(QUIET));
        Self { done, call, deadline, is_done, is_listed, next, signal }
    }

    /// It names no call, so its rank is not taken to be deadlocked.
    pub fn until(deadline: Instant, done: &'a mut Done<'a, T>) -> Self {
        let mut waiter = Self::new(None, done);
        waiter.deadline = Some(deadline);
        waiter
    }

    pub fn is_overdue(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub fn is_done(&self) -> bool {
        self.is_done.get()
    }

    fn link(&self) -> Link<T> {
        Some(NonNull::from(self).cast())
    }

    /// The caller takes the lock afterwards, which orders everything else.
    pub fn wait_for_signal(&self, wait_policy: &WaitPolicy) {
        let mut idle = Idle::default();
        while self.signal.load(Relaxed) == QUIET && !self.is_overdue() && wait_policy.linger_aside(&mut idle)
        {
        }
        if self.signal.compare_exchange(QUIET, PARKED, Relaxed, Relaxed).is_ok() {
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| futex::Timespec::try_from(left).ok());
            // Whatever ends the wait, the caller looks again.
            let _ = futex::wait(&self.signal, futex::Flags::PRIVATE, PARKED, timeout.as_ref());
        }
    }

    fn signal(&self) {
        if self.signal.swap(SIGNALLED, Relaxed) == PARKED {
            // It cannot fail: the waiter needs our lock to leave, so the word is still there.
            let _ = futex::wake(&self.signal, futex::Flags::PRIVATE, 1);
        }
    }
}

impl<T> Drop for Waiter<'_, T> {
    fn drop(&mut self) {
        if self.is_listed.get() {
            // A panic is unwinding through a wait, whose buffers are still in flight.
            std::process::abort();
        }
    }
}

pub struct Waiters<T: 'static> {
    first: Link<T>,
    /// The one that polls.
    leader: Link<T>,
    pub leader_sleeps: bool,
    /// The same, but also from when it is woken until it has the lock again.
    pub leader_is_away: bool,
    /// One more waiter, outside all calls.
    pub event_loop: Option<Box<EventLoop>>,
}

// SAFETY: a listed waiter is reached only through this list, under the lock, and its closures are `Send`
// or `Sync`.
unsafe impl<T> Send for Waiters<T> {}

impl<T: Transport + 'static> Waiters<T> {
    pub const NONE: Self =
        Self { first: None, leader: None, leader_sleeps: false, leader_is_away: false, event_loop: None };

    /// Whether anybody must be told of what a call has done.
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any_blocked() | self.event_loop.is_some()
    }

    #[inline(always)]
    pub fn any_blocked(&self) -> bool {
        self.first.is_some()
    }

    /// Whether the last call is sure to have done nothing that they need to be told.
    #[inline(always)]
    pub fn are_content(&self, engine: &Engine<'_, T>) -> bool {
        !self.any_blocked() && self.event_loop.as_ref().is_none_or(|event_loop| event_loop.is_content(engine))
    }

    fn iter(&self) -> impl Iterator<Item = &Waiter<'static, T>> + Clone {
        // SAFETY: `add` is promised that a waiter stays in place while it is listed.
        let follow = |link: Link<T>| link.map(|waiter| unsafe { waiter.as_ref() });
        iter::successors(follow(self.first), move |waiter| follow(waiter.next.get()))
    }

    /// The calls that are blocked, as far as they have said what they are.
    pub fn calls(&self) -> impl Iterator<Item = Option<Call<'_>>> + Clone {
        self.iter().filter(|waiter| !waiter.is_done()).map(|waiter| waiter.call.copied())
    }

    /// # Safety
    ///
    /// The waiter must not move or be forgotten until it is [removed](Self::remove).
    pub unsafe fn add(&mut self, waiter: &Waiter<T>) {
        waiter.is_listed.set(true);
        waiter.next.set(self.first);
        self.first = waiter.link();
    }

    pub fn remove(&mut self, waiter: &Waiter<T>) {
        let before = self.iter().find(|before| before.next.get() == waiter.link());
        if before.map(|before| before.next.set(waiter.next.get())).is_none() {
            self.first = waiter.next.get();
        }
        waiter.is_listed.set(false);
        self.give_up_lead(waiter);
        if !self.leader_is_away && self.event_loop.as_ref().is_some_and(|event_loop| event_loop.is_disarmed) {
            self.wake_event_loop();
        }
    }

    pub fn wake_event_loop(&mut self) {
        if let Some(event_loop) = &mut self.event_loop {
            event_loop.ring();
        }
    }

    /// The leader has prepared the transports for its own sleep, which undoes what an event loop prepared.
    pub fn disarm_event_loop(&mut self) {
        if let Some(event_loop) = &mut self.event_loop {
            event_loop.is_disarmed = true;
        }
    }

    /// Whether this waiter is the one to poll. If not, it will be signalled.
    pub fn claim_lead(&mut self, waiter: &Waiter<T>) -> bool {
        waiter.signal.store(QUIET, Relaxed);
        self.leader = self.leader.or(waiter.link());
        self.leader == waiter.link()
    }

    /// Leaves the polling to the others, if nobody else is doing it.
    pub fn give_up_lead(&mut self, waiter: &Waiter<T>) {
        if self.leader.is_none() || self.leader == waiter.link() {
            self.leader = None;
            // One that is running a reduction is slow to come, so wake them all.
            let others = self.iter().filter(|other| !other.is_done() && !ptr::addr_eq(*other, waiter));
            others.for_each(Waiter::signal);
        }
    }

    /// Ends the waits that are over, and wakes a sleeping leader that has something to do.
    #[inline(never)]
    pub fn notify(&mut self, engine: &mut Engine<'_, T>, reactor: &Reactor, mut wakes_leader: bool) {
        if let Some(event_loop) = &mut self.event_loop {
            wakes_leader |= event_loop.notice(engine, wakes_leader);
        }
        for waiter in self.iter() {
            let Some(done) = waiter.done.take() else { continue };
            if !done(engine) {
                waiter.done.set(Some(done));
                continue;
            }
            waiter.is_done.set(true);
            if self.leader == waiter.link() { wakes_leader = true } else { waiter.signal() }
        }
        if self.leader_sleeps && (wakes_leader || engine.needs_poll()) {
            self.leader_sleeps = false;
            reactor.ring();
        }
    }
}
