//! Where a process sleeps on all its transports at once, while other threads may use them.
//!
//! Before each sleep the transports name their [`Sources`]. A blocked call then sleeps on those itself, and an event
//! loop on the one epoll set, which follows them.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dunlin_core::transport::{Transport, Wake};
use dunlin_shm::Doorbell;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};

/// How long to sleep for a transport that cannot wake the process.
pub const NAP: Duration = Duration::from_millis(1);

/// How another thread ends a sleep.
enum Bell {
    Doorbell(Doorbell),
    Event(OwnedFd),
}

/// What can end the next sleep.
#[derive(Default)]
pub struct Sources {
    transports: Vec<RawFd>,
    /// What blocked calls wait for besides.
    others: Vec<PollFd<'static>>,
    deadline: Option<Instant>,
    has_work: bool,
    must_nap: bool,
    /// Made for the first event loop, with the transports' descriptors that it holds, sorted.
    set: Option<(OwnedFd, Vec<RawFd>)>,
}

impl Sources {
    pub fn add(&mut self, wake: Wake) {
        match wake {
            Wake::Arranged => {}
            Wake::Descriptor(descriptor @ 0..) => self.transports.push(descriptor),
            Wake::Now => self.has_work = true,
            _ => self.must_nap = true,
        }
    }

    pub fn add_for_call(&mut self, descriptors: &[PollFd<'static>], deadline: Option<Instant>) {
        self.others.extend_from_slice(descriptors);
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }
}

pub struct Reactor {
    bell: Bell,
    sources: Mutex<Sources>,
    /// The sleeper's copy of the sources, kept so that a sleep allocates nothing.
    polled: Mutex<Vec<PollFd<'static>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Reactor {
    pub fn new(doorbell: Option<Doorbell>) -> io::Result<Self> {
        let bell = match doorbell {
            Some(doorbell) => Bell::Doorbell(doorbell),
            None => Bell::Event(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
        };
        let sources = Sources { transports: Vec::with_capacity(4), ..Sources::default() };
        Ok(Self { bell, sources: Mutex::new(sources), polled: Mutex::new(Vec::with_capacity(8)) })
    }

    pub fn sources(&self) -> MutexGuard<'_, Sources> {
        lock(&self.sources)
    }

    pub fn doorbell(&self) -> Option<&Doorbell> {
        if let Bell::Doorbell(doorbell) = &self.bell { Some(doorbell) } else { None }
    }

    /// Has the transport prepare a sleep. Returns `false` if there is work already.
    pub fn prepare(&self, transport: &mut impl Transport) -> bool {
        let mut sources = self.sources();
        sources.transports.clear();
        sources.others.clear();
        (sources.deadline, sources.has_work, sources.must_nap) = (None, false, false);
        drop(sources);
        let wake = transport.prepare_sleep();
        let mut sources = self.sources();
        sources.add(wake);
        !sources.has_work
    }

    /// Takes the sleep that was prepared. It may return early for no reason.
    pub fn sleep(&self, most: Duration) {
        let (mut polled, sources) = (lock(&self.polled), self.sources());
        polled.clear();
        polled.extend(sources.transports.iter().map(|&descriptor| watched(descriptor, PollFlags::IN)));
        polled.extend_from_slice(&sources.others);
        let most = if sources.must_nap { most.min(NAP) } else { most };
        let most = sources.deadline.map_or(most, |it| most.min(it.saturating_duration_since(Instant::now())));
        let is_on_futex = sources.transports.is_empty();
        drop(sources);
        match &self.bell {
            Bell::Doorbell(doorbell) if is_on_futex => doorbell.wait(most),
            Bell::Doorbell(doorbell) => {
                any_is_ready(&mut polled, most);
                doorbell.cancel();
            }
            Bell::Event(event) => {
                polled.push(watched(event.as_raw_fd(), PollFlags::IN));
                if any_is_ready(&mut polled, most)
                    && polled.last().is_some_and(|bell| !bell.revents().is_empty())
                {
                    // It is empty afterwards, whether or not this read did it.
                    let _ = rustix::io::read(event, &mut [0; 8]);
                }
            }
        }
    }

    /// For a sleep that was prepared and is not taken.
    pub fn cancel(&self) {
        self.doorbell().into_iter().for_each(Doorbell::cancel);
    }

    pub fn ring(&self) {
        match &self.bell {
            Bell::Doorbell(doorbell) => doorbell.ring(),
            // It fails only when the counter is full, and so readable already.
            Bell::Event(event) => drop(rustix::io::write(event, &1u64.to_ne_bytes())),
        }
    }

    /// The epoll set, which lives as long as `self`. The transports name descriptors for every later sleep.
    pub fn set(&self) -> io::Result<RawFd> {
        self.doorbell().map_or(Ok(()), Doorbell::always_use_descriptor)?;
        let mut sources = self.sources();
        let (set, _) = match &mut sources.set {
            Some(made) => made,
            unmade => unmade.insert((epoll::create(epoll::CreateFlags::CLOEXEC)?, Vec::with_capacity(4))),
        };
        Ok(set.as_raw_fd())
    }

    /// Has the set follow the sleep that was prepared. Returns whether it then covers all transports.
    pub fn update_set(&self) -> bool {
        let Sources { transports, must_nap, set: Some((set, members)), .. } = &mut *self.sources() else {
            return false;
        };
        transports.sort_unstable();
        // One that must nap has only left its descriptor out for now.
        for old in members.extract_if(.., |old| !*must_nap && transports.binary_search(old).is_err()) {
            let _ = epoll::delete(&*set, borrow(old));
        }
        transports.iter().fold(!*must_nap, |is_covered, &new| {
            let Err(place) = members.binary_search(&new) else { return is_covered };
            let added = epoll::add(&*set, borrow(new), epoll::EventData::new_u64(0), epoll::EventFlags::IN);
            added.map(|()| members.insert(place, new)).is_ok() && is_covered
        })
    }

    /// For a descriptor that is about to be closed. A forked child may keep it open, and so in the set.
    pub fn forget(&self, wake: Wake) {
        if let (Wake::Descriptor(closed), Some((set, members))) = (wake, &mut self.sources().set) {
            let _ = epoll::delete(&*set, borrow(closed));
            members.retain(|&member| member != closed);
        }
    }
}

pub fn watched(descriptor: RawFd, events: PollFlags) -> PollFd<'static> {
    PollFd::from_borrowed_fd(borrow(descriptor), events)
}

/// Waits for that up to `most`. An interruption is an early return like any other.
pub fn any_is_ready(descriptors: &mut [PollFd], most: Duration) -> bool {
    poll(descriptors, Timespec::try_from(most).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

/// A descriptor that a transport, a call or an event source has named, only to be waited on.
pub fn borrow<'a>(descriptor: RawFd) -> BorrowedFd<'a> {
    assert!(descriptor >= 0);
    // SAFETY: the number is not -1, and is only polled or put in an epoll set. If it has been closed, or stands for
    // another file by now, the wait ends early or late and nothing is read or closed.
    unsafe { BorrowedFd::borrow_raw(descriptor) }
}
