//! Who the peers are, and how far each one's link has come.

use std::collections::HashMap;
use std::{io, mem};

use dunlin_core::transport::Peer;

use crate::link::{Ending, Link};
use crate::{Card, Identity, Secret};

/// A process's place in its job.
#[derive(Clone, Debug)]
pub struct Membership {
    /// The process itself.
    pub identity: Identity,
    /// The number of ranks in the job, which are peers `0..size`.
    pub size: u32,
    /// What a connection to any of them must prove.
    pub secret: Secret,
}

/// Finds the cards of the job's other ranks. Any closure of the same shape is one.
pub trait Directory: Send {
    /// Asked at most once for each rank, when it is first called. An error makes that rank unreachable.
    fn card(&mut self, rank: u32) -> io::Result<Card>;
}

impl<F: FnMut(u32) -> io::Result<Card> + Send> Directory for F {
    fn card(&mut self, rank: u32) -> io::Result<Card> {
        self(rank)
    }
}

/// All that is needed to call a process.
#[derive(Clone)]
pub(crate) struct Contact {
    pub(crate) identity: Identity,
    pub(crate) secret: Secret,
    pub(crate) card: Card,
}

#[derive(Default)]
pub(crate) enum Slot {
    #[default]
    Unused,
    Live(Box<Link>),
    Lost(Box<Ending>),
}

pub(crate) struct Peers {
    pub(crate) me: Membership,
    directory: Box<dyn Directory>,
    /// By peer, up to the highest in use.
    slots: Vec<Slot>,
    live: usize,
    /// Peers of other jobs.
    guests: HashMap<Peer, Contact>,
    guest_numbers: HashMap<Identity, Peer>,
}

impl Peers {
    pub(crate) fn new(me: Membership, directory: Box<dyn Directory>) -> Self {
        Self {
            me,
            directory,
            slots: Vec::new(),
            live: 0,
            guests: HashMap::new(),
            guest_numbers: HashMap::new(),
        }
    }

    pub(crate) fn slot(&self, peer: Peer) -> &Slot {
        self.slots.get(peer.index()).unwrap_or(&Slot::Unused)
    }

    #[inline]
    pub(crate) fn link(&mut self, peer: Peer) -> Option<&mut Link> {
        match self.slots.get_mut(peer.index()) {
            Some(Slot::Live(link)) => Some(link),
            _ => None,
        }
    }

    /// A range that holds every peer with a link.
    pub(crate) fn all(&self) -> impl Iterator<Item = Peer> + use<> {
        (0..self.slots.len() as u32).map(Peer)
    }

    pub(crate) fn live(&self) -> usize {
        self.live
    }

    pub(crate) fn replace(&mut self, peer: Peer, slot: Slot) -> Slot {
        if self.slots.len() <= peer.index() {
            self.slots.resize_with(peer.index() + 1, Slot::default);
        }
        self.live += usize::from(matches!(slot, Slot::Live(_)));
        let old = mem::replace(&mut self.slots[peer.index()], slot);
        self.live -= usize::from(matches!(old, Slot::Live(_)));
        old
    }

    pub(crate) fn contact(&mut self, peer: Peer) -> io::Result<Contact> {
        if peer.0 >= self.me.size {
            return self.guests.get(&peer).cloned().ok_or_else(|| io::Error::other("it was never added"));
        }
        let identity = Identity { rank: peer.0, ..self.me.identity };
        Ok(Contact { identity, secret: self.me.secret.clone(), card: self.directory.card(peer.0)? })
    }

    pub(crate) fn number(&self, identity: Identity) -> Option<Peer> {
        if identity.job == self.me.identity.job {
            return (identity.rank < self.me.size).then_some(Peer(identity.rank));
        }
        self.guest_numbers.get(&identity).copied()
    }

    /// Whether the number stands for a process that has not been lost.
    pub(crate) fn is_taken(&self, peer: Peer) -> bool {
        peer.0 < self.me.size
            || (self.guests.contains_key(&peer) && !matches!(self.slot(peer), Slot::Lost(_)))
    }

    pub(crate) fn add_guest(&mut self, peer: Peer, contact: Contact) {
        self.guest_numbers.insert(contact.identity, peer);
        self.guests.insert(peer, contact);
    }

    pub(crate) fn remove_guest(&mut self, peer: Peer) {
        let identity = self.guests.remove(&peer).map(|contact| contact.identity);
        // The same process may have come back under another number.
        if let Some(identity) = identity.filter(|&identity| self.number(identity) == Some(peer)) {
            self.guest_numbers.remove(&identity);
        }
    }
}
