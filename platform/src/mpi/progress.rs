//! The progress thread, which drives the engine while the program is away from MPI.
//!
//! It must not slow a program that drives the engine itself, so it only naps and watches then, and leaves the lock's
//! favour alone. Otherwise it is the leading waiter, one that never spins: it shares the program's core.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::{self, JoinHandle};
use std::{io, mem, process};

use dunlin_core::raw::YieldHook;
use dunlin_core::transport::Transport;

use super::direct::DirectArc;
use super::waiters::Waiter;
use super::{Mpi, Shared, sleep};
use crate::Engine;
use crate::lock::Lock;
use crate::reactor::{NAP, Reactor};

/// Calls need not poll, so a program that keeps making them is still served after this many naps.
const MAX_NAPS: u32 = 64;
/// After this many calls that did not block, the program counts as back in MPI.
const MAX_CALLS_BESIDE: u32 = 64;

/// The program's hold on the thread.
pub struct ProgressThread {
    thread: JoinHandle<()>,
    orders: Arc<Orders>,
    /// A child that is forked from this process has no such thread.
    process: u32,
}

/// What the thread reads without the lock.
#[derive(Default)]
struct Orders {
    /// Counts a waiter from before it is listed until after it is removed.
    blocked_threads: AtomicU32,
    must_stop: AtomicBool,
}

impl Orders {
    fn forbid_serving(&self) -> bool {
        self.blocked_threads.load(Relaxed) > 0 || self.must_stop.load(Relaxed)
    }
}

/// Keeps the thread back for as long as it lives.
pub struct Blocked<'a>(&'a Orders);

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        self.0.blocked_threads.fetch_sub(1, Relaxed);
    }
}

impl ProgressThread {
    /// If it is waiting, it steps back when the waiters are next notified.
    pub fn keep_back(&self) -> Blocked<'_> {
        self.orders.blocked_threads.fetch_add(1, Relaxed);
        Blocked(&self.orders)
    }
}

impl<T: Transport + Send + 'static> Mpi<T> {
    pub(super) fn start_progress_thread(&mut self) -> io::Result<()> {
        let orders = Arc::<Orders>::default();
        let server = Server {
            shared: DirectArc::clone(&self.shared),
            reactor: Arc::clone(&self.reactor),
            orders: orders.clone(),
            yield_hook: self.wait_policy.yield_hook(),
        };
        self.shared.lock().reporter.iter_mut().for_each(|reporter| reporter.own_threads = 1);
        let thread = crate::quiet_thread::spawn("dunlin-progress", move || server.run())?;
        self.progress_thread = Some(ProgressThread { thread, orders, process: process::id() });
        Ok(())
    }

    /// Afterwards no other thread touches the engine.
    pub(super) fn stop_progress_thread(&mut self) {
        let Some(ProgressThread { thread, orders, process }) = self.progress_thread.take() else { return };
        if process != process::id() {
            // The thread's share of the engine stays too, so what it was in the middle of is never dropped.
            return mem::forget(thread);
        }
        orders.must_stop.store(true, Relaxed);
        thread.thread().unpark();
        self.release(self.shared.lock(), false);
        // A panic on it has ended the process.
        let _ = thread.join();
        self.shared.lock().reporter.iter_mut().for_each(|reporter| reporter.own_threads = 0);
    }
}

/// What the thread holds.
struct Server<T: 'static> {
    shared: DirectArc<Lock<Shared<T>>>,
    reactor: Arc<Reactor>,
    orders: Arc<Orders>,
    yield_hook: Option<YieldHook>,
}

impl<T: Transport + Send + 'static> Server<T> {
    fn run(&self) {
        let mut naps = 0;
        while !self.orders.must_stop.load(Relaxed) {
            let calls = self.shared.calls();
            thread::park_timeout(NAP);
            naps = MAX_NAPS.min(naps + 1);
            let is_due = self.shared.calls() == calls || naps == MAX_NAPS;
            if is_due && !self.shared.is_taken() && !self.orders.forbid_serving() {
                self.serve();
                naps = 0;
            }
        }
    }

    /// Polls and sleeps until the program is back. Users' reductions are left for it, since it may not expect threads.
    fn serve(&self) {
        let (lock, orders) = (&*self.shared, &*self.orders);
        let mut shared = lock.relock();
        let calls = lock.calls();
        let mut is_over = |_: &mut Engine<'_, T>| {
            orders.forbid_serving() || lock.calls().wrapping_sub(calls) > MAX_CALLS_BESIDE
        };
        let waiter = Waiter::new(None, &mut is_over);
        // SAFETY: `waiter` does not move, and is removed below; it aborts if it is dropped before that.
        unsafe { shared.add_waiter(&waiter) };
        shared.is_served = true;
        let mut has_moved = false;
        loop {
            let Shared { engine, waiters, .. } = &mut *shared;
            waiters.notify(engine, &self.reactor, has_moved);
            if waiter.is_done() || !waiters.claim_lead(&waiter) {
                break;
            }
            has_moved = shared.poll();
            if !has_moved {
                shared = sleep(lock, &self.reactor, shared, Engine::poll, None);
            }
            if lock.is_contended() {
                drop(shared);
                shared = lock.relock_last();
            }
        }
        shared.is_served = false;
        shared.remove_waiter(&waiter, self.yield_hook);
    }
}
