//! Unexpected messages and their data.
//!
//! Envelopes and chunks of data are cells of one pool, and a unit of credit is one cell. So credit is an
//! exact promise, nothing fragments, and a flood of any mix of sizes touches no more than the budget.

use core::ops::{Index, IndexMut};

use crate::datatype::{Buffer, BufferMut};
use crate::matching::{Arrival, Hook, Key};
use crate::memory::{Arena, Entries, Id, Linked, Links, Pool};
use crate::transport::{Peer, RemoteKey};
use crate::wire::{Envelope, Token};

// Both sides of a link count credit by these, so they are part of the wire format.
const INLINE_BYTES: usize = 16;
const CHUNK_BYTES: usize = 112;

/// The units of credit that a message of `len` bytes costs.
#[cfg_attr(unix, inline(always))]
pub fn cost(len: usize) -> u32 {
    if len <= INLINE_BYTES { 1 } else { 1 + len.div_ceil(CHUNK_BYTES) as u32 }
}

/// The commonest lengths as an inline body, made in registers.
#[cfg_attr(unix, inline(always))]
fn inline(data: &[u8]) -> Option<[u8; INLINE_BYTES]> {
    let value = match data.len() {
        0 => 0,
        4 => u32::from_le_bytes(*data.first_chunk()?).into(),
        8 => u64::from_le_bytes(*data.first_chunk()?).into(),
        16 => u128::from_le_bytes(*data.first_chunk()?),
        _ => return None,
    };
    Some(value.to_le_bytes())
}

#[derive(Clone, Copy)]
pub enum Body {
    Inline([u8; INLINE_BYTES]),
    Chunks(Id<Cell>),
    /// The data is with the sender.
    AwaitsCts,
    /// The same, with the bytes of a remote key.
    Offered([[u8; 8]; 2]),
    /// A failed collective, whose cause is these bytes, `len` and `total_bytes`.
    Notice([u8; 8]),
}

impl Body {
    pub fn announced(remote_key: Option<RemoteKey>) -> Self {
        remote_key.map_or(Self::AwaitsCts, |RemoteKey(words)| Self::Offered(words.map(u64::to_ne_bytes)))
    }

    pub fn remote_key(self) -> Option<RemoteKey> {
        match self {
            Self::Offered(words) => Some(RemoteKey(words.map(u64::from_ne_bytes))),
            _ => None,
        }
    }

    #[cfg_attr(unix, inline(always))]
    pub fn has_data(self) -> bool {
        matches!(self, Self::Inline(_) | Self::Chunks(_))
    }
}

pub struct Message {
    pub envelope: Envelope,
    pub len: u64,
    pub peer: Peer,
    /// The sender's request, if it waits for the match. Zero is no request's id.
    pub send: Token,
    pub body: Body,
    /// A matched probe has taken it out of the queue for the user.
    pub probed: bool,
    indexed: bool,
    links: Links<Self>,
    hooks: [Hook<Self>; 4],
}

impl Message {
    #[cfg_attr(unix, inline(always))]
    pub fn new(peer: Peer, envelope: Envelope, len: u64, send: Token, body: Body) -> Self {
        let (links, hooks) = (Links::NONE, [Hook::NONE; 4]);
        Self { envelope, len, peer, send, body, probed: false, indexed: false, links, hooks }
    }

    /// Whether it is all here, fits, and needs no reply.
    #[cfg_attr(unix, inline(always))]
    pub fn is_whole_within(&self, target: BufferMut) -> bool {
        self.send == 0 && self.body.has_data() && self.len <= target.len()
    }
}

pub enum Cell {
    Message(Message),
    Chunk { next: Option<Id<Cell>>, bytes: [u8; CHUNK_BYTES] },
}

pub struct Store<'m> {
    cells: Pool<'m, Cell>,
    /// Cells that the budget does not cover, for messages that come without data.
    pub envelopes: u32,
    spare_envelopes: u32,
}

impl<'m> Store<'m> {
    /// The memory that a unit of credit stands for: a cell, and a bucket for each kind of key.
    pub const UNIT_BYTES: usize = 144;

    pub const fn bytes_for(cells: usize) -> usize {
        const { assert!(Pool::<Cell>::ENTRY_BYTES + 4 * size_of::<Id<Cell>>() <= Self::UNIT_BYTES) };
        Pool::<Cell>::bytes_for(cells)
    }

    pub fn new(arena: &mut Arena<'m>, cells: usize, envelopes: u32) -> Option<Self> {
        Some(Self { cells: Pool::new(arena, cells)?, envelopes, spare_envelopes: envelopes })
    }

    /// How many envelopes are free, and how many cells the budget covers.
    pub fn room(&self) -> (u32, u32) {
        (self.spare_envelopes, self.cells.capacity() as u32 - self.envelopes)
    }

    pub fn get(&self, id: Id<Message>) -> Option<&Message> {
        match self.cells.get(id.cast())? {
            Cell::Message(message) => Some(message),
            Cell::Chunk { .. } => None,
        }
    }

    /// All messages, even those that a matched probe has set aside.
    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.cells.iter().filter_map(|(id, _)| self.get(id.cast()))
    }

    /// Keeps a message that comes without data, if an envelope is free.
    pub fn add_envelope(&mut self, message: Message) -> Option<Id<Message>> {
        self.spare_envelopes = self.spare_envelopes.checked_sub(1)?;
        self.cells.insert(Cell::Message(message)).map(Id::cast)
    }

    /// Keeps a message whose [`cost`] has been paid. `read` fills a slice from an offset in the message.
    #[inline(never)]
    pub fn add_paid(
        &mut self,
        (peer, envelope, send): (Peer, Envelope, Token),
        len: usize,
        read: impl Fn(usize, &mut [u8]),
    ) -> Id<Message> {
        let body = if len <= INLINE_BYTES {
            let mut bytes = [0; INLINE_BYTES];
            read(0, &mut bytes[..len]);
            Body::Inline(bytes)
        } else {
            let mut next = None;
            for start in (0..len).step_by(CHUNK_BYTES).rev() {
                let mut bytes = [0; CHUNK_BYTES];
                read(start, &mut bytes[..CHUNK_BYTES.min(len - start)]);
                next = Some(self.paid_cell(Cell::Chunk { next, bytes }));
            }
            next.map_or(Body::Inline([0; INLINE_BYTES]), Body::Chunks)
        };
        self.paid_cell(Cell::Message(Message::new(peer, envelope, len as u64, send, body))).cast()
    }

    /// Like [`add_paid`](Self::add_paid), from a frame.
    #[inline(never)]
    pub fn add_arrived(&mut self, origin: (Peer, Envelope, Token), data: &[u8]) -> Id<Message> {
        let read = |offset: usize, out: &mut [u8]| out.copy_from_slice(&data[offset..offset + out.len()]);
        self.add_paid(origin, data.len(), read)
    }

    pub fn add_copy(&mut self, peer: Peer, envelope: Envelope, data: Buffer) -> Id<Message> {
        self.add_paid((peer, envelope, 0), data.len() as usize, |offset, out| data.pack(offset as u64, out))
    }

    #[cfg_attr(unix, inline(always))]
    fn paid_cell(&mut self, cell: Cell) -> Id<Cell> {
        self.cells.insert(cell).expect("credit never exceeds the free cells")
    }

    /// Frees a message, after copying as much of its data as `target` takes. Returns the credit freed.
    #[cfg_attr(unix, inline(always))]
    pub fn remove(&mut self, id: Id<Message>, target: BufferMut) -> u32 {
        self.spare_envelopes += u32::from(!self[id].body.has_data());
        self.cells().remove(id, target)
    }

    #[cfg_attr(unix, inline(always))]
    pub fn cells(&mut self) -> Cells<'_> {
        Cells(self.cells.entries())
    }
}

/// The store's [`Entries`], for the messages that credit has paid for.
pub struct Cells<'s>(Entries<'s, Cell>);

impl Cells<'_> {
    /// [`Store::add_arrived`], for the commonest lengths and a cell that has been used before.
    #[cfg_attr(unix, inline(always))]
    pub fn try_add(&mut self, peer: Peer, envelope: Envelope, data: &[u8]) -> Option<Id<Message>> {
        let message = Message::new(peer, envelope, data.len() as u64, 0, Body::Inline(inline(data)?));
        self.0.refill(Cell::Message(message)).map(Id::cast)
    }

    /// [`Store::remove`], except that it does not count an envelope as free again.
    #[cfg_attr(unix, inline(always))]
    pub fn remove(&mut self, id: Id<Message>, target: BufferMut) -> u32 {
        let &Message { ref body, len, .. } = &self[id];
        let wanted = len.min(target.len()) as usize;
        let freed = match *body {
            Body::Inline(ref bytes) => {
                target.unpack(0, &bytes[..wanted.min(INLINE_BYTES)]);
                1
            }
            Body::Chunks(first) => {
                Cells(self.0.reborrow()).remove_chunks(first, target, wanted);
                cost(len as usize)
            }
            _ => 0,
        };
        self.0.remove(id.cast());
        freed
    }

    #[inline(never)]
    fn remove_chunks(mut self, first: Id<Cell>, target: BufferMut, wanted: usize) {
        let (mut at, mut offset) = (Some(first), 0);
        while let Some(id) = at {
            let Cell::Chunk { next, bytes } = &self.0[id] else { unreachable!() };
            if offset < wanted {
                target.unpack(offset as u64, &bytes[..CHUNK_BYTES.min(wanted - offset)]);
            }
            (at, offset) = (*next, offset + CHUNK_BYTES);
            self.0.remove(id);
        }
    }
}

macro_rules! index_by_message {
    ($($holder:ident.$cells:tt),*) => {$(
        impl Index<Id<Message>> for $holder<'_> {
            type Output = Message;

            #[cfg_attr(unix, inline(always))]
            fn index(&self, id: Id<Message>) -> &Message {
                let Cell::Message(message) = &self.$cells[id.cast()] else { unreachable!() };
                message
            }
        }

        impl IndexMut<Id<Message>> for $holder<'_> {
            #[cfg_attr(unix, inline(always))]
            fn index_mut(&mut self, id: Id<Message>) -> &mut Message {
                let Cell::Message(message) = &mut self.$cells[id.cast()] else { unreachable!() };
                message
            }
        }
    )*};
}

index_by_message!(Store.cells, Cells.0);

impl Linked for Message {
    #[cfg_attr(unix, inline(always))]
    fn links(&self) -> &Links<Self> {
        &self.links
    }

    #[cfg_attr(unix, inline(always))]
    fn links_mut(&mut self) -> &mut Links<Self> {
        &mut self.links
    }
}

impl Arrival for Message {
    #[cfg_attr(unix, inline(always))]
    fn key(&self) -> Key {
        self.envelope.key
    }

    #[cfg_attr(unix, inline(always))]
    fn is_indexed(&self) -> bool {
        self.indexed
    }

    #[cfg_attr(unix, inline(always))]
    fn set_indexed(&mut self, indexed: bool) {
        self.indexed = indexed;
    }

    #[cfg_attr(unix, inline(always))]
    fn hooks(&self) -> &[Hook<Self>; 4] {
        &self.hooks
    }

    #[cfg_attr(unix, inline(always))]
    fn hooks_mut(&mut self) -> &mut [Hook<Self>; 4] {
        &mut self.hooks
    }
}
