//! Sleeps on all transports at once, while other threads may use them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use dunlin_core::transport::Wake;
use dunlin_shm::Doorbell;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

/// How long to sleep for a transport that cannot wake the process.
pub const NAP: Duration = Duration::from_millis(1);

/// How another thread ends a sleep.
pub enum Sleeper {
    Doorbell(Doorbell),
    Event(OwnedFd),
}

impl Sleeper {
    pub fn new(doorbell: Option<Doorbell>) -> io::Result<Self> {
        Ok(match doorbell {
            Some(doorbell) => Self::Doorbell(doorbell),
            None => Self::Event(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
        })
    }

    /// Sleeps as the transport's `prepare_sleep` said. It may return early for no reason.
    pub fn sleep(&self, wake: Wake, most: Duration) {
        let descriptor = if let Wake::Descriptor(fd @ 0..) = wake { Some(borrow(fd)) } else { None };
        let most = if wake == Wake::Arranged || descriptor.is_some() { most } else { most.min(NAP) };
        match (self, descriptor) {
            (Self::Doorbell(doorbell), None) => doorbell.wait(most),
            (Self::Doorbell(doorbell), Some(descriptor)) => {
                wait_for([descriptor], most);
                doorbell.cancel();
            }
            (Self::Event(event), _) => {
                if wait_for([event.as_fd(), descriptor.unwrap_or(event.as_fd())], most)[0] {
                    // It is empty afterwards, whether or not this read did it.
                    let _ = rustix::io::read(event, &mut [0; 8]);
                }
            }
        }
    }

    /// Makes the transports name a descriptor for every later sleep.
    pub fn always_use_descriptor(&self) -> io::Result<()> {
        match self {
            Self::Doorbell(doorbell) => doorbell.always_use_descriptor(),
            Self::Event(_) => Ok(()),
        }
    }

    /// For a sleep that was prepared and is not taken.
    pub fn cancel(&self) {
        if let Self::Doorbell(doorbell) = self {
            doorbell.cancel();
        }
    }

    pub fn ring(&self) {
        match self {
            Self::Doorbell(doorbell) => doorbell.ring(),
            // It fails only when the counter is full, and so readable already.
            Self::Event(event) => drop(rustix::io::write(event, &1u64.to_ne_bytes())),
        }
    }
}

/// Returns which descriptors are readable.
fn wait_for<const N: usize>(descriptors: [BorrowedFd; N], most: Duration) -> [bool; N] {
    let mut polled = descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
    // An interruption is an early return like any other.
    let _ = poll(&mut polled, Timespec::try_from(most).ok().as_ref());
    polled.map(|polled| !polled.revents().is_empty())
}

/// A descriptor that a transport or an event source has named, only to be waited on.
pub fn borrow<'a>(descriptor: i32) -> BorrowedFd<'a> {
    assert!(descriptor >= 0);
    // SAFETY: the number is not -1, and is only polled or put in an epoll set. Our own stay open for as long as
    // the `Mpi`. If a user's transport names a closed one, the wait ends early and nothing is read or closed.
    unsafe { BorrowedFd::borrow_raw(descriptor) }
}
