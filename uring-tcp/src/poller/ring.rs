//! Learns through io_uring whether any socket is ready, so that finding none costs no system call.
//!
//! In every mode but `DEFER_TASKRUN` (Linux 6.1), a completion acts on the thread like a signal and cuts the
//! program's own system calls short. That mode lets only one thread enter the ring, so no other could cancel a poll
//! on a socket. The ring therefore polls just one thing, an epoll set of the sockets, which any thread can change
//! and read. The kernel holds no pointer into this process.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use io_uring::{EnterFlags, IoUring, opcode, types};

use super::READ;
use crate::sys::Epoll;

/// Another thread gets a ring after this many polls in a row, and each time after that it takes twice as many.
const POLLS_BEFORE_MOVING: u32 = 4096;

/// Half of what the kernel lets a thread register, which leaves the rest to the program.
const MAX_RINGS_PER_THREAD: u32 = 8;

/// Marks a completion that nobody waits for.
const UNHEEDED: u64 = u64::MAX;

/// Never the same for two threads, and cheaper than `std`'s, which allocates.
fn this_thread() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(LAST.fetch_add(1, Relaxed) + 1);
    }
    NUMBER.get()
}

/// The end of a ring interrupts its thread too, some milliseconds after it is closed. So each is registered with
/// the thread, which makes it last as long. Past the thread's share it is an error, unless it `is_demanded`.
fn new_uring(is_demanded: bool) -> io::Result<IoUring> {
    thread_local!(static MADE: Cell<u32> = const { Cell::new(0) });
    let is_within_share = MADE.get() < MAX_RINGS_PER_THREAD;
    if !(is_within_share || is_demanded) {
        return Err(io::ErrorKind::QuotaExceeded.into());
    }
    let uring =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().build(2)?;
    if is_within_share {
        MADE.set(MADE.get() + 1);
        uring.submitter().register_ring_fd()?;
    }
    Ok(uring)
}

pub(super) struct Ring {
    uring: IoUring,
    /// The watched descriptors, without the bell.
    pub(super) set: Epoll,
    owner: u64,
    /// Tells the present poll from earlier ones.
    token: u64,
    is_armed: bool,
    /// The set has been read since the poll ended.
    is_spent: bool,
    /// The last other thread to poll, and how often in a row it has.
    visitor: (u64, u32),
    polls_before_moving: u32,
}

impl Ring {
    /// A thread that has had its share of rings gets one more only if that `is_demanded`.
    pub(super) fn new(is_demanded: bool) -> io::Result<Self> {
        let mut ring = Self {
            uring: new_uring(is_demanded)?,
            set: Epoll::new()?,
            owner: this_thread(),
            token: 0,
            is_armed: false,
            is_spent: false,
            visitor: (0, 0),
            polls_before_moving: POLLS_BEFORE_MOVING,
        };
        // A sandbox may allow the setup and refuse the rest.
        ring.arm().map(|()| ring)
    }

    /// Whether nothing has become ready since the poll was armed. Any thread can tell.
    #[inline]
    pub(super) fn is_quiet(&mut self) -> bool {
        self.is_armed && !self.uring.submission().taskrun() && self.uring.completion().is_empty()
    }

    /// Whether polls take a system call each, since this is not the ring's thread.
    #[inline]
    pub(super) fn has_visitor(&self) -> bool {
        self.visitor.1 > 0
    }

    fn arm(&mut self) -> io::Result<()> {
        // `PollRemove` refuses a poll that has been woken, which then lingers.
        let cancel = opcode::AsyncCancel::new(self.token).build().user_data(UNHEEDED);
        self.token += 1;
        let add = opcode::PollAdd::new(types::Fd(self.set.0.as_raw_fd()), READ).build().user_data(self.token);
        // SAFETY: the entries point to no memory.
        unsafe { self.uring.submission().push_multiple(&[cancel, add]) }.map_err(io::Error::other)?;
        // SAFETY: it takes no argument, and submits only those two.
        if unsafe { self.uring.submitter().enter::<()>(2, 0, EnterFlags::GETEVENTS.bits(), None) }? < 2 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let has_ended = self.uring.completion().filter(|ended| ended.user_data() == self.token).count() > 0;
        // Completions are posted only while the ring is entered, and an overflow may hide this poll's.
        self.is_armed = !has_ended && !self.uring.submission().cq_overflow();
        Ok(())
    }

    /// Makes this thread the owner, if it has polled for long enough.
    fn visit(&mut self, thread: u64) -> bool {
        self.visitor = (thread, if self.visitor.0 == thread { self.visitor.1.saturating_add(1) } else { 1 });
        if self.visitor.1 == self.polls_before_moving
            && let Ok(uring) = new_uring(false)
        {
            (self.uring, self.owner) = (uring, thread);
            self.polls_before_moving = self.polls_before_moving.saturating_mul(2);
        }
        self.owner == thread
    }

    /// Up to `N` descriptors that are ready, for a ring that is not quiet.
    pub(super) fn ready<const N: usize>(&mut self, found: impl FnMut(RawFd)) -> io::Result<()> {
        // The first look goes straight to the set, so that a message does not wait for the ring.
        if self.is_spent && (self.owner == this_thread() || self.visit(this_thread())) {
            self.visitor = (0, 0);
            self.arm()?;
            self.is_spent = false;
            if self.is_quiet() {
                return Ok(());
            }
        }
        self.is_spent = true;
        self.set.ready::<N>(found);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{EventfdFlags, eventfd};

    use super::*;
    use crate::poller::NOTHING;

    /// Polls that linger would overflow the completion queue.
    #[test]
    fn no_earlier_poll_outlives_arming() {
        // The test `io_uring_is_used_where_it_is_allowed` reports a machine that has none.
        let Ok(mut ring) = Ring::new(true) else { return };
        let source = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        ring.set.change(source.as_raw_fd(), NOTHING, READ).unwrap();
        for _ in 0..10 {
            rustix::io::write(&source, &1u64.to_ne_bytes()).unwrap();
            assert!(!ring.is_quiet());
            rustix::io::read(&source, &mut [0; 8]).unwrap();
            ring.arm().unwrap();
            assert!(ring.is_quiet());
            let info =
                std::fs::read_to_string(format!("/proc/self/fdinfo/{}", ring.uring.as_raw_fd())).unwrap();
            assert_eq!(info.matches(&format!(" op={},", opcode::PollAdd::CODE)).count(), 1, "{info}");
        }
    }
}
