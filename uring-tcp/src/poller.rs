//! Which descriptors are ready, by either driver, and the one descriptor that a process sleeps on.
//!
//! A descriptor is reported for as long as it is ready, and now and then when it is not.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use dunlin_core::transport::{Peer, Wake};

use crate::Driver;
use crate::sys::{Bell, Epoll};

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
    /// Tells the ring's present poll from earlier ones.
    generation: u32,
    listed: bool,
}

impl Watch {
    fn token(&self, fd: RawFd) -> u64 {
        u64::from(self.generation) << 32 | fd as u64
    }
}

pub(crate) struct Poller {
    /// What sleepers wait on. It holds the bell, and either the ring or the watched descriptors.
    epoll: Epoll,
    ring: Option<Ring>,
    /// By descriptor.
    watches: Vec<Watch>,
    /// Descriptors whose `armed` may differ from `wanted`.
    changed: Vec<RawFd>,
    bell: Bell,
    rung: bool,
    maybe_sleeping: bool,
}

impl Poller {
    pub(crate) fn new(driver: Driver) -> io::Result<Self> {
        let (epoll, bell) = (Epoll::new()?, Bell::new()?);
        epoll.change(bell.0.as_raw_fd(), NOTHING, READ)?;
        let make_ring =
            || Ring::new().and_then(|ring| epoll.change(ring.descriptor(), NOTHING, READ).map(|()| ring));
        let ring = match driver {
            Driver::Auto => make_ring().ok(),
            Driver::Epoll => None,
            Driver::Uring => Some(make_ring().map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("io_uring is refused here: {error}; use the epoll driver"),
                )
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

    /// Acts at once: a poll in the ring would keep the socket open.
    pub(crate) fn forget(&mut self, fd: RawFd) {
        if let Some(watch) = self.watches.get_mut(fd as usize) {
            (watch.owner, watch.wanted) = (None, NOTHING);
            if self.apply(fd).and_then(|()| self.submit()).is_err() {
                self.abandon_ring();
            }
            self.watches[fd as usize].armed = NOTHING;
        }
    }

    fn apply(&mut self, fd: RawFd) -> io::Result<()> {
        let watch = &mut self.watches[fd as usize];
        if watch.armed == watch.wanted {
            return Ok(());
        }
        if let Some(ring) = &mut self.ring {
            if watch.armed != NOTHING {
                ring.disarm(watch.token(fd))?;
            }
            watch.generation = watch.generation.wrapping_add(1);
            if watch.wanted != NOTHING {
                ring.arm(fd, watch.wanted, watch.token(fd))?;
            }
        } else {
            self.epoll.change(fd, watch.armed, watch.wanted)?;
        }
        watch.armed = watch.wanted;
        Ok(())
    }

    fn submit(&mut self) -> io::Result<()> {
        self.ring.as_mut().map_or(Ok(()), Ring::submit)
    }

    /// What the kernel refuses stays in `changed`.
    fn apply_changes(&mut self) {
        while let Some(&fd) = self.changed.last() {
            if self.apply(fd).is_err() {
                return self.abandon_ring();
            }
            self.watches[fd as usize].listed = false;
            self.changed.pop();
        }
        if self.submit().is_err() {
            self.abandon_ring();
        }
    }

    /// Goes on with epoll, as when a process enters a sandbox after it has started.
    #[cold]
    fn abandon_ring(&mut self) {
        if let Some(ring) = self.ring.take() {
            let _ = self.epoll.change(ring.descriptor(), READ, NOTHING);
            for fd in 0..self.watches.len() {
                self.watches[fd].armed = NOTHING;
                self.list(fd as RawFd);
            }
            self.disturb();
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
        let Some(ring) = &mut self.ring else {
            let owner = |fd| self.watches.get(fd as usize).and_then(|watch| watch.owner);
            return self.epoll.ready::<MAX_EVENTS>(|fd| owners.extend(owner(fd)));
        };
        let outcome = ring.ended(MAX_EVENTS, |token| {
            let fd = token as u32 as RawFd;
            let watch = &mut self.watches[fd as usize];
            if token == watch.token(fd) {
                watch.armed = NOTHING;
                owners.extend(watch.owner);
                if !std::mem::replace(&mut watch.listed, true) {
                    self.changed.push(fd);
                }
            }
        });
        if outcome.is_err() {
            self.abandon_ring();
        }
    }

    pub(crate) fn prepare_sleep(&mut self) -> Wake {
        if std::mem::take(&mut self.rung) {
            self.bell.silence();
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
            self.bell.ring();
        }
    }
}

impl Drop for Poller {
    /// The kernel takes a ring apart some time after it is closed. Its sockets must not stay open until then.
    fn drop(&mut self) {
        if self.ring.is_some() {
            (0..self.watches.len()).for_each(|fd| self.forget(fd as RawFd));
        }
    }
}
