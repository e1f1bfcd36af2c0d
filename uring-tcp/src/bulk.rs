//! Users' buffers that are lent for bulk moves. All access to them is here.

use std::slice;

use dunlin_core::transport::{Peer, Region, Transfer};

/// Beyond this many at once, messages go in frames.
const MAX_REGISTRATIONS: usize = 4096;

struct Registration {
    id: u64,
    to: Peer,
    source: Region,
}

/// The buffers that peers may fetch from. An id is a slot, plus a multiple of the slots that is never reused.
pub(crate) struct Registrations {
    slots: Vec<Option<Registration>>,
    free: Vec<usize>,
    made: u64,
}

impl Registrations {
    pub(crate) fn new() -> Self {
        Self {
            slots: Vec::with_capacity(MAX_REGISTRATIONS),
            free: Vec::with_capacity(MAX_REGISTRATIONS),
            made: 0,
        }
    }

    /// `source` stays readable until `remove` or `remove_all`.
    pub(crate) fn add(&mut self, to: Peer, source: Region) -> Option<u64> {
        if self.free.is_empty() && self.slots.len() < MAX_REGISTRATIONS {
            self.free.push(self.slots.len());
            self.slots.push(None);
        }
        let slot = self.free.pop()?;
        self.made += 1;
        let id = self.made * MAX_REGISTRATIONS as u64 + slot as u64;
        self.slots[slot] = Some(Registration { id, to, source });
        Some(id)
    }

    fn slot(id: u64) -> usize {
        (id % MAX_REGISTRATIONS as u64) as usize
    }

    /// The registered bytes, if this registration stands and was made to this peer.
    pub(crate) fn get(&self, peer: Peer, id: u64) -> Option<&[u8]> {
        let registration = self
            .slots
            .get(Self::slot(id))?
            .as_ref()
            .filter(|registration| registration.id == id && registration.to == peer)?;
        // SAFETY: `Transport::register` lends the region, unchanging, until it is deregistered or its peer is
        // reported lost. Both remove the registration first, which the borrow of `self` rules out meanwhile.
        Some(unsafe { slice::from_raw_parts(registration.source.start(), registration.source.len()) })
    }

    pub(crate) fn remove(&mut self, peer: Peer, id: u64) {
        if self.get(peer, id).is_some() {
            self.slots[Self::slot(id)] = None;
            self.free.push(Self::slot(id));
        }
    }

    pub(crate) fn remove_all(&mut self, peer: Peer) {
        for (slot, registration) in self.slots.iter_mut().enumerate() {
            if registration.take_if(|registration| registration.to == peer).is_some() {
                self.free.push(slot);
            }
        }
    }
}

/// A buffer that is being filled from a peer's registration. It is dropped before its end is reported.
pub(crate) struct Get {
    pub(crate) registration: u64,
    pub(crate) transfer: Transfer,
    pub(crate) filled: usize,
    target: Region,
}

impl Get {
    pub(crate) fn new(registration: u64, target: Region, transfer: Transfer) -> Self {
        Self { registration, transfer, filled: 0, target }
    }

    pub(crate) fn unfilled(&mut self) -> &mut [u8] {
        if self.target.is_empty() {
            // Its address may be null.
            return &mut [];
        }
        // SAFETY: `Transport::get` lends the region to us alone until `moved` or `lost` is reported, and
        // this value is gone by then. The borrow of `self` keeps the slice unique.
        let target = unsafe { slice::from_raw_parts_mut(self.target.start(), self.target.len()) };
        &mut target[self.filled..]
    }
}
