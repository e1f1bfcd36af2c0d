//! The queue that any peer may send to.
//!
//! A slot's word goes from *free* to *claimed* by a sender's compare-and-swap, to *ready* by its store,
//! and back to free by the receiver's. A free word holds its lap, so a sender that slept on an old tail
//! cannot claim it. The others hold the sender and the length, so anyone can move the tail past a claim,
//! and the receiver can skip one whose sender died.
//!
//! Each slot owns a share of the data area. A long frame takes as many slots as it needs shares, and only
//! the first one's word speaks for it.
//!
//! A sender that never lets up could take every slot as it is freed. So the receiver *favours* held-up
//! senders in turn: until that one has sent, the others leave room for a frame of any length.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use dunlin_core::transport::Peer;

use crate::memory::{Area, INLINE, Slot, Slots, Word, fence};
use crate::slot::{Place, long_frame};

// A word that is not free: length (16 bits), sender (13), odd lap (1), state (2).
const STATE: u32 = 3;
const CLAIMED: u32 = 1;
const READY: u32 = 2;
const ODD_LAP: u32 = 4;
const SENDER_SHIFT: u32 = 3;
const LEN_SHIFT: u32 = 16;

/// A favour that is not used within so many calls to held-up senders goes to the next.
const FAVOUR_CALLS: u8 = u8::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Inbox {
    pub tail: Word,
    /// Zero, or one more than the favoured sender.
    pub favoured: Word,
    pub slots: Slots,
    pub data: Area,
    pub share_log: u32,
    pub frame_limit: u32,
}

/// The word of a slot that is not free. A peer wrote it, so neither field can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry(u32);

impl Entry {
    pub fn is_ready(self) -> bool {
        self.0 & STATE != CLAIMED
    }

    pub fn sender(self) -> Peer {
        Peer((self.0 % (1 << LEN_SHIFT)) >> SENDER_SHIFT)
    }

    pub fn len(self) -> usize {
        (self.0 >> LEN_SHIFT) as usize
    }
}

impl Inbox {
    #[inline]
    fn free_word(&self, position: u32) -> u32 {
        position & !(self.slots.count() - 1)
    }

    #[inline]
    fn lap_bit(&self, position: u32) -> u32 {
        if position & self.slots.count() == 0 { 0 } else { ODD_LAP }
    }

    /// The slots that a frame takes: never more than half of them.
    #[inline]
    fn span(&self, len: usize) -> u32 {
        (((len as u32).min(self.frame_limit).max(1) - 1) >> self.share_log) + 1
    }

    /// `len` is within the frame limit.
    #[inline]
    pub fn frame(&self, position: u32, len: usize) -> Area {
        if len <= INLINE {
            return self.slots.at(position).body(len);
        }
        long_frame(self.data, ((position & (self.slots.count() - 1)) as usize) << self.share_log, len)
    }

    /// `None` if there is no room. It goes round again only when the tail has moved.
    #[inline]
    pub fn claim(&self, sender: Peer, len: usize) -> Option<Place> {
        let span = self.span(len);
        let favoured = self.favoured.load(Relaxed);
        let is_favoured = favoured == sender.0 + 1;
        let needed =
            if favoured == 0 || is_favoured { span } else { span + self.span(self.frame_limit as usize) };
        let mut tail = self.tail.load(Acquire);
        loop {
            let (slot, last) = (self.slots.at(tail), tail.wrapping_add(needed - 1));
            let entry = (len as u32) << LEN_SHIFT | sender.0 << SENDER_SHIFT | self.lap_bit(tail);
            // Slots are freed in order, so the last one vouches for those before it.
            if needed == 1 || self.slots.at(last).word().load(Acquire) == self.free_word(last) {
                match slot.word().compare_exchange(self.free_word(tail), entry | CLAIMED, AcqRel, Acquire) {
                    Ok(_) => {
                        self.pass(tail, span);
                        if is_favoured {
                            let _ = self.favoured.compare_exchange(favoured, 0, Relaxed, Relaxed);
                        }
                        return Some(Place { frame: self.frame(tail, len), slot, ready: entry | READY });
                    }
                    Err(word) if word & STATE != 0 && word & ODD_LAP == self.lap_bit(tail) => {
                        self.pass(tail, self.span(Entry(word).len()));
                    }
                    Err(_) => {}
                }
            }
            let tried = core::mem::replace(&mut tail, self.tail.load(Acquire));
            if tail == tried {
                return None;
            }
        }
    }

    /// Moves the tail past the claim at `position`, unless someone has.
    #[inline]
    fn pass(&self, position: u32, span: u32) {
        let _ = self.tail.compare_exchange(position, position.wrapping_add(span), Release, Relaxed);
    }
}

/// The owner's end of an inbox.
#[derive(Debug)]
pub(crate) struct InboxReader {
    inbox: Inbox,
    head: u32,
    last_favoured: Peer,
    /// Zero once the favour is known to be over.
    favour_calls_left: u8,
}

impl InboxReader {
    pub fn new(inbox: Inbox) -> Self {
        Self { inbox, head: 0, last_favoured: Peer(0), favour_calls_left: 0 }
    }

    #[inline]
    pub fn slot(&self) -> Slot {
        self.inbox.slots.at(self.head)
    }

    #[inline]
    pub fn peek(&self) -> Option<Entry> {
        let word = self.slot().word().load(Acquire);
        (word & STATE != 0).then_some(Entry(word))
    }

    #[inline]
    pub fn frame(&self, len: usize) -> Area {
        self.inbox.frame(self.head, len)
    }

    /// Frees the first entry. Returns whether to call the held-up senders, which is so twice a lap: a full
    /// inbox is more than half full, so it cannot empty without that. During a favour it can, so they are
    /// then called when it is empty too.
    #[inline]
    pub fn release(&mut self, entry: Entry) -> bool {
        let (inbox, before) = (&self.inbox, self.head);
        let span = inbox.span(entry.len());
        if !entry.is_ready() {
            inbox.pass(before, span);
        }
        for _ in 0..span {
            let next_lap = inbox.free_word(self.head.wrapping_add(inbox.slots.count()));
            inbox.slots.at(self.head).word().store(next_lap, Release);
            self.head = self.head.wrapping_add(1);
        }
        (before ^ self.head) >= inbox.slots.count() / 2
            || (self.favour_calls_left != 0 && self.peek().is_none())
    }

    /// Has `call_all` call the held-up senders and name each, and favours the next in turn if it can.
    pub fn call_held_up(&mut self, call_all: impl FnOnce(&mut dyn FnMut(Peer))) {
        self.favour_calls_left = self.favour_calls_left.saturating_sub(1);
        if self.favour_calls_left == 0 || self.inbox.favoured.load(Relaxed) == 0 {
            self.favour_calls_left = 0;
            self.inbox.favoured.store(0, Relaxed);
        }
        // Whoever joins the set after this sees the freed slots, and the end of the favour.
        fence(SeqCst);
        let mut next = None;
        let distance = |sender: Peer| sender.0.wrapping_sub(self.last_favoured.0 + 1);
        call_all(&mut |sender| {
            next = next.filter(|&next| distance(next) < distance(sender)).or(Some(sender))
        });
        if let Some(next) = next
            && self.favour_calls_left == 0
        {
            (self.last_favoured, self.favour_calls_left) = (next, FAVOUR_CALLS);
            self.inbox.favoured.store(next.0 + 1, Relaxed);
        }
    }

    /// A position beyond every frame that is ready now.
    pub fn end(&self) -> u32 {
        self.inbox.tail.load(Acquire)
    }

    pub fn has_reached(&self, end: u32) -> bool {
        self.head.wrapping_sub(end) as i32 >= 0 || self.peek().is_none()
    }
}
