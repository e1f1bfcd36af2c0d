//! Users' buffers that are lent for bulk moves. All access to them is here.

use std::slice;

use dunlin_core::transport::{Peer, Region, Transfer};

/// Beyond this many at once, messages go in frames.
const MAX_OFFERS: usize = 4096;

struct Offer {
    id: u64,
    to: Peer,
    source: Region,
}

/// The buffers that peers may fetch from. An id is a slot, plus a multiple of the slots that is never reused.
pub(crate) struct Offers {
    slots: Vec<Option<Offer>>,
    free: Vec<usize>,
    made: u64,
}

impl Offers {
    pub(crate) fn new() -> Self {
        Self { slots: Vec::with_capacity(MAX_OFFERS), free: Vec::with_capacity(MAX_OFFERS), made: 0 }
    }

    /// `source` stays readable until `remove` or `remove_all`.
    pub(crate) fn add(&mut self, to: Peer, source: Region) -> Option<u64> {
        if self.free.is_empty() && self.slots.len() < MAX_OFFERS {
            self.free.push(self.slots.len());
            self.slots.push(None);
        }
        let slot = self.free.pop()?;
        self.made += 1;
        let id = self.made * MAX_OFFERS as u64 + slot as u64;
        self.slots[slot] = Some(Offer { id, to, source });
        Some(id)
    }

    fn slot(id: u64) -> usize {
        (id % MAX_OFFERS as u64) as usize
    }

    /// The offered bytes, if this offer stands and was made to this peer.
    pub(crate) fn get(&self, peer: Peer, id: u64) -> Option<&[u8]> {
        let offer =
            self.slots.get(Self::slot(id))?.as_ref().filter(|offer| offer.id == id && offer.to == peer)?;
        // SAFETY: `Transport::offer` lends the region, unchanging, until it is withdrawn or its peer is
        // reported lost. Both remove the offer first, which the borrow of `self` rules out meanwhile.
        Some(unsafe { slice::from_raw_parts(offer.source.start(), offer.source.len()) })
    }

    pub(crate) fn remove(&mut self, peer: Peer, id: u64) {
        if self.get(peer, id).is_some() {
            self.slots[Self::slot(id)] = None;
            self.free.push(Self::slot(id));
        }
    }

    pub(crate) fn remove_all(&mut self, peer: Peer) {
        for (slot, offer) in self.slots.iter_mut().enumerate() {
            if offer.take_if(|offer| offer.to == peer).is_some() {
                self.free.push(slot);
            }
        }
    }
}

/// A buffer that is being filled from a peer's offer. It is dropped before its end is reported.
pub(crate) struct Fetch {
    pub(crate) offer: u64,
    pub(crate) transfer: Transfer,
    pub(crate) filled: usize,
    target: Region,
}

impl Fetch {
    pub(crate) fn new(offer: u64, target: Region, transfer: Transfer) -> Self {
        Self { offer, transfer, filled: 0, target }
    }

    pub(crate) fn unfilled(&mut self) -> &mut [u8] {
        if self.target.is_empty() {
            // Its address may be null.
            return &mut [];
        }
        // SAFETY: `Transport::fetch` lends the region to us alone until `moved` or `lost` is reported, and
        // this value is gone by then. The borrow of `self` keeps the slice unique.
        let target = unsafe { slice::from_raw_parts_mut(self.target.start(), self.target.len()) };
        &mut target[self.filled..]
    }
}
