//! Which descriptors are ready, by either driver, and the one descriptor that a process sleeps on.
//!
//! A descriptor is reported for as long as it is ready, and now and then when it is not.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use dunlin_core::transport::{Peer, Wake};
use rustix::event::{EventfdFlags, eventfd};

use crate::Driver;
use crate::sys::Epoll;

#[allow(unsafe_code)]
mod ring;

use ring::Ring;

pub(crate) const MAX_EVENTS: usize = 32;

// `poll` and `epoll` agree on these bits.
pub(crate) const NOTHING: u32 = 0;
pub(crate) const READ: u32 = libc::EPOLLIN as u32;
pub(crate) const WRITE: u32 = libc::EPOLLOUT as u32;

/// Who is told when a descriptor is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Timer,
    Directory,
    Listener,
    Caller(RawFd),
    Link(Peer),
}

#[derive(Clone, Copy, Default)]
struct Watch {
    owner: Option<Owner>,
    wanted: u32,
    /// What the kernel is watching for.
    armed: u32,
    listed: bool,
}

pub(crate) struct Poller {
    /// What sleepers wait on. It holds the bell and the watched descriptors.
    epoll: Epoll,
    ring: Option<Ring>,
    /// By descriptor.
    watches: Vec<Watch>,
    /// Descriptors whose `armed` may differ from `wanted`.
    changed: Vec<RawFd>,
    /// An eventfd, which is readable while `rung`.
    bell: OwnedFd,
    rung: bool,
    maybe_sleeping: bool,
}

impl Poller {
    pub(crate) fn new(driver: Driver) -> io::Result<Self> {
        let (epoll, bell) = (Epoll::new()?, eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        epoll.change(bell.as_raw_fd(), NOTHING, READ)?;
        let ring = match driver {
            Driver::Auto => Ring::new(false).ok(),
            Driver::Epoll => None,
            Driver::Uring => Some(Ring::new(true).map_err(|error| {
                let advice = "it needs Linux 6.1 and no sandbox against it; use the epoll driver";
                io::Error::new(error.kind(), format!("io_uring is refused here: {error}; {advice}"))
            })?),
        };
        Ok(Self {
            epoll,
            ring,
            watches: Vec::new(),
            changed: Vec::new(),
            bell,
            rung: false,
            maybe_sleeping: false,
        })
    }

    pub(crate) fn driver(&self) -> Driver {
        if self.ring.is_some() { Driver::Uring } else { Driver::Epoll }
    }

    /// Whether [`ready`](Self::ready) takes a system call even when nothing is.
    #[inline]
    pub(crate) fn is_costly(&self) -> bool {
        self.ring.as_ref().is_none_or(Ring::has_visitor)
    }

    /// Takes effect at the next `ready` or `prepare_sleep`. Call `forget` before closing the descriptor.
    #[inline]
    pub(crate) fn watch(&mut self, fd: RawFd, owner: Owner, events: u32) {
        if self.watches.len() <= fd as usize {
            self.watches.resize(fd as usize + 1, Watch::default());
            self.changed.reserve(self.watches.len());
        }
        let watch = &mut self.watches[fd as usize];
        (watch.owner, watch.wanted) = (Some(owner), events);
        self.list(fd);
    }

    #[inline]
    fn list(&mut self, fd: RawFd) {
        let watch = &mut self.watches[fd as usize];
        if watch.armed != watch.wanted && !watch.listed {
            watch.listed = true;
            self.changed.push(fd);
        }
    }

    /// Acts at once: a forked child may keep the socket open, and so in the sets.
    pub(crate) fn forget(&mut self, fd: RawFd) {
        if let Some(watch) = self.watches.get_mut(fd as usize) {
            (watch.owner, watch.wanted) = (None, NOTHING);
            // It fails only for a descriptor that is not in the set.
            let _ = self.apply(fd);
            self.watches[fd as usize].armed = NOTHING;
        }
    }

    fn apply(&mut self, fd: RawFd) -> io::Result<()> {
        let watch = &mut self.watches[fd as usize];
        if watch.armed != watch.wanted {
            self.epoll.change(fd, watch.armed, watch.wanted)?;
            self.ring.take_if(|ring| ring.set.change(fd, watch.armed, watch.wanted).is_err());
            watch.armed = watch.wanted;
        }
        Ok(())
    }

    /// What the kernel refuses stays in `changed`.
    fn apply_changes(&mut self) {
        while let Some(&fd) = self.changed.last()
            && self.apply(fd).is_ok()
        {
            self.watches[fd as usize].listed = false;
            self.changed.pop();
        }
    }

    /// Adds the owners of ready descriptors to `owners`.
    #[inline]
    pub(crate) fn ready(&mut self, owners: &mut Vec<Owner>) {
        if !self.changed.is_empty() {
            self.apply_changes();
            // Those that cannot be watched are tried every time.
            owners.extend(self.changed.iter().filter_map(|&fd| self.watches[fd as usize].owner));
        }
        let found = |fd| owners.extend(self.watches.get(fd as usize).and_then(|watch| watch.owner));
        let Some(ring) = &mut self.ring else { return self.epoll.ready::<MAX_EVENTS>(found) };
        if !ring.is_quiet() && ring.ready::<MAX_EVENTS>(found).is_err() {
            // As when a process enters a sandbox after it has started.
            self.ring = None;
        }
    }

    pub(crate) fn prepare_sleep(&mut self) -> Wake {
        if std::mem::take(&mut self.rung) {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
        self.apply_changes();
        self.maybe_sleeping = true;
        if self.changed.is_empty() { Wake::Descriptor(self.epoll.0.as_raw_fd()) } else { Wake::Unknown }
    }

    /// Wakes a sleeper whose preparations are out of date, because another thread has used the transport.
    #[inline]
    pub(crate) fn disturb(&mut self) {
        if self.maybe_sleeping {
            (self.maybe_sleeping, self.rung) = (false, true);
            // It fails only if the counter is full, and so readable.
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }
}
