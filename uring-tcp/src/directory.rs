//! The addresses of the job's ranks, which are looked up one at a time and without waiting.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use crate::Address;
use crate::host::Host;
use crate::poller::{Owner, READ};

/// How soon a directory is asked again, in case its descriptor does not tell.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// A [`Directory`]'s answer.
#[derive(Debug)]
pub enum Answer {
    /// The address, or why that rank is unreachable.
    Ready(io::Result<Address>),
    /// Not yet. The same rank is asked for again when this descriptor is readable, and otherwise within 50 ms.
    /// The descriptor must stay open for as long as the directory lives.
    Pending(Option<RawFd>),
}

/// Finds the addresses of the job's other ranks. A closure from a rank to an `io::Result<Address>` is one.
pub trait Directory: Send {
    /// Asked when a rank first calls or is called, until it is answered, and never after
    /// [`leave`](dunlin_core::transport::Transport::leave) has returned `true`. It must not block.
    fn address(&mut self, rank: u32) -> Answer;
}

impl<F: FnMut(u32) -> io::Result<Address> + Send> Directory for F {
    fn address(&mut self, rank: u32) -> Answer {
        Answer::Ready(self(rank))
    }
}

pub(crate) enum Entry {
    Pending,
    Found(Address),
    Failed(String),
}

pub(crate) struct AddressBook {
    /// `None` once it may not be asked any more.
    directory: Option<Box<dyn Directory>>,
    entries: HashMap<u32, Entry>,
    /// The directory is busy with the first.
    queue: VecDeque<u32>,
    watched: Option<RawFd>,
    /// Ranks whose entries are no longer pending, for the transport to act on.
    pub(crate) answered: Vec<u32>,
}

impl AddressBook {
    pub(crate) fn new(directory: Box<dyn Directory>) -> Self {
        let (entries, queue, watched, answered) = Default::default();
        Self { directory: Some(directory), entries, queue, watched, answered }
    }

    /// Starts a look-up the first time. `None` if it is too late for one.
    pub(crate) fn get(&mut self, rank: u32, host: &mut Host) -> Option<&Entry> {
        if self.directory.is_some() && !self.entries.contains_key(&rank) {
            self.entries.insert(rank, Entry::Pending);
            self.queue.push_back(rank);
            if self.queue.len() == 1 {
                self.advance(host);
                // The caller has this answer already.
                self.answered.pop_if(|answered| *answered == rank);
            }
        }
        self.entries.get(&rank)
    }

    pub(crate) fn advance(&mut self, host: &mut Host) {
        let mut wanted = None;
        while let (Some(&rank), Some(directory)) = (self.queue.front(), &mut self.directory) {
            let entry = match directory.address(rank) {
                Answer::Ready(address) => {
                    address.map_or_else(|error| Entry::Failed(error.to_string()), Entry::Found)
                }
                Answer::Pending(descriptor) => {
                    wanted = descriptor;
                    host.tick_within(RETRY_INTERVAL);
                    break;
                }
            };
            self.entries.insert(rank, entry);
            self.answered.extend(self.queue.pop_front());
        }
        if wanted != self.watched {
            self.watched.inspect(|&fd| host.poller.forget(fd));
            wanted.inspect(|&fd| host.poller.watch(fd, Owner::Directory, READ));
            self.watched = wanted;
        }
    }

    /// Ends all use of the directory, unless a look-up is under way. Returns whether it has ended.
    pub(crate) fn close(&mut self) -> bool {
        self.directory.take_if(|_| self.queue.is_empty());
        self.is_closed()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.directory.is_none()
    }
}
