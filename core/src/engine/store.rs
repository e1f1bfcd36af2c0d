//! Unexpected messages and their data.
//!
//! Envelopes and chunks of data are cells of one pool, and a unit of credit is one cell. So credit is an
//! exact promise, nothing fragments, and a flood of any mix of sizes touches no more than the budget.

mod runs;

use core::ops::{Index, IndexMut};

use self::runs::{Run, Runs};
use crate::datatype::{Buffer, BufferMut};
use crate::matching::{Arrival, HAS_TABLES, Hook, Key};
use crate::memory::{Arena, Entries, Id, Keyed, Linked, Links, Pool, Table};
use crate::transport::{Peer, RemoteKey};
use crate::wire::{Envelope, Token};

// Both sides of a link count credit by these, so they are part of the wire format.
const INLINE_BYTES: usize = 16;
const CHUNK_BYTES: usize = 112;

/// The units of credit that a message of `len` bytes costs.
#[inline]
pub fn cost(len: usize) -> u32 {
    if len <= INLINE_BYTES { 1 } else { 1 + len.div_ceil(CHUNK_BYTES) as u32 }
}

/// The commonest lengths as an inline body, made in registers.
#[cfg_attr(feature = "fast", inline(always))]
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

/// Keeps a body free of padding, so that a message fits in a cell.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub struct Unaligned(Id<Cell>);

#[derive(Clone, Copy)]
pub enum Body {
    Inline([u8; INLINE_BYTES]),
    Chunks(Unaligned),
    Run(Run),
    /// The data is in the sender's arena, and is lent to this rank.
    #[cfg(feature = "fast")]
    Lent(super::loans::Lent),
    /// The data is with the sender.
    AwaitsCts,
    /// The same, with the bytes of a remote key.
    Registered([[u8; 8]; 2]),
    /// A failed collective, whose cause is these bytes, `len` and `total_bytes`.
    Notice([u8; 8]),
}

impl Body {
    pub fn announced(remote_key: Option<RemoteKey>) -> Self {
        remote_key.map_or(Self::AwaitsCts, |RemoteKey(words)| Self::Registered(words.map(u64::to_ne_bytes)))
    }

    pub fn remote_key(self) -> Option<RemoteKey> {
        match self {
            Self::Registered(words) => Some(RemoteKey(words.map(u64::from_ne_bytes))),
            _ => None,
        }
    }

    #[inline]
    pub fn has_data(self) -> bool {
        match self {
            #[cfg(feature = "fast")]
            Self::Lent(_) => true,
            _ => matches!(self, Self::Inline(_) | Self::Chunks(_) | Self::Run(_)),
        }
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
    /// Its sender has taken it back, so it is out of the queue too.
    pub is_cancelled: bool,
    token_chain: Option<Id<Self>>,
    indexed: bool,
    links: Links<Self>,
    hooks: [Hook<Self>; 4],
}

impl Message {
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn new(peer: Peer, envelope: Envelope, len: u64, send: Token, body: Body) -> Self {
        let (links, hooks) = (Links::NONE, [Hook::NONE; 4]);
        Self {
            envelope,
            len,
            peer,
            send,
            body,
            probed: false,
            is_cancelled: false,
            token_chain: None,
            indexed: false,
            links,
            hooks,
        }
    }

    /// Whether it is all here, and needs no reply.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn is_whole(&self) -> bool {
        self.send == 0 && self.body.has_data()
    }
}

pub enum Cell {
    Message(Message),
    Chunk { next: Option<Id<Cell>>, bytes: [u8; CHUNK_BYTES] },
}

pub struct Store<'m> {
    cells: Pool<'m, Cell>,
    runs: Runs<'m>,
    /// Cells that the budget does not cover, for messages that come without data.
    pub envelopes: u32,
    spare_envelopes: u32,
    /// The messages that their senders wait for. It is filled only once one has been taken back.
    by_token: Table<'m, Message>,
    keeps_tokens: bool,
}

#[derive(Clone, Copy)]
struct ByToken;

impl Keyed<Message> for ByToken {
    type Key = (Peer, Token);

    fn key(self, message: &Message) -> Self::Key {
        (message.peer, message.send)
    }

    fn hash((peer, token): Self::Key) -> u32 {
        ((u64::from(peer.0) << 32 | u64::from(token)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }

    fn chain(self, message: &Message) -> Option<Id<Message>> {
        message.token_chain
    }

    fn set_chain(self, message: &mut Message, next: Option<Id<Message>>) {
        message.token_chain = next;
    }
}

impl<'m> Store<'m> {
    /// The memory that a unit of credit stands for: a cell, and a bucket for each kind of key.
    pub const UNIT_BYTES: usize = 144;

    pub const fn bytes_for(cells: usize) -> usize {
        const { assert!(Pool::<Cell>::ENTRY_BYTES + 4 * size_of::<Id<Cell>>() <= Self::UNIT_BYTES) };
        let by_token = if HAS_TABLES { Table::<Message>::bytes_for(cells) } else { 0 };
        Pool::<Cell>::bytes_for(cells).saturating_add(by_token).saturating_add(Runs::bytes_for(cells))
    }

    pub fn new(arena: &mut Arena<'m>, cells: usize, envelopes: u32) -> Option<Self> {
        let by_token = if HAS_TABLES { Table::new(arena, cells)? } else { Table::empty() };
        Some(Self {
            cells: Pool::new(arena, cells)?,
            runs: Runs::new(arena, cells)?,
            envelopes,
            spare_envelopes: envelopes,
            by_token,
            keeps_tokens: false,
        })
    }

    /// How many envelopes are free, and how many cells the budget covers.
    pub fn room(&self) -> (u32, u32) {
        (self.spare_envelopes, self.cells.capacity() as u32 - self.envelopes)
    }

    /// The memory that messages have been kept in so far.
    pub fn peak_bytes(&self) -> usize {
        self.cells.peak() * Self::UNIT_BYTES + self.runs.peak_bytes()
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
        self.cells.insert(Cell::Message(message)).map(|id| self.note_token(id.cast()))
    }

    fn note_token(&mut self, id: Id<Message>) -> Id<Message> {
        if HAS_TABLES && self.keeps_tokens && self[id].send != 0 {
            self.by_token.insert(&mut Cells(self.cells.entries(), &mut self.runs), ByToken, id);
        }
        id
    }

    /// The message for which this request of a peer waits.
    pub fn with_token(&mut self, peer: Peer, token: Token) -> Option<Id<Message>> {
        if !HAS_TABLES {
            let mut ids = self.cells.iter().map(|(id, _)| id.cast());
            return ids.find(|&id| self.get(id).is_some_and(|message| ByToken.key(message) == (peer, token)));
        }
        if !core::mem::replace(&mut self.keeps_tokens, true) {
            let mut at = None;
            while let Some(cell) = self.cells.next(at) {
                at = Some(cell);
                if self.get(cell.cast()).is_some() {
                    self.note_token(cell.cast());
                }
            }
        }
        self.by_token.find(&Cells(self.cells.entries(), &mut self.runs), ByToken, (peer, token))
    }

    /// Keeps a message whose [`cost`] has been paid. `read` fills a slice from an offset in the message.
    fn add_paid(
        &mut self,
        origin: (Peer, Envelope, Token),
        len: usize,
        read: impl Fn(usize, &mut [u8]),
    ) -> Id<Message> {
        if crate::SMALL_CODE {
            // One copy of the code serves all callers.
            return self.add_by(origin, len, &read as &dyn Fn(usize, &mut [u8]));
        }
        self.add_by(origin, len, read)
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn add_by(
        &mut self,
        (peer, envelope, send): (Peer, Envelope, Token),
        len: usize,
        read: impl Fn(usize, &mut [u8]),
    ) -> Id<Message> {
        let body = if len <= INLINE_BYTES {
            let mut bytes = [0; INLINE_BYTES];
            read(0, &mut bytes[..len]);
            Body::Inline(bytes)
        } else if let Some((run, bytes)) = self.runs.take(len) {
            read(0, bytes);
            Body::Run(run)
        } else {
            // Forwards, as prefetchers like it, and whole chunks apart, so that their copies have a fixed length.
            let (mut first, mut last) = (None, None);
            let mut append = |bytes| {
                let id = self.paid_cell(Cell::Chunk { next: None, bytes });
                match last.replace(id).map(|last| &mut self.cells[last]) {
                    Some(Cell::Chunk { next, .. }) => *next = Some(id),
                    _ => first = Some(id),
                }
            };
            let whole = if crate::SMALL_CODE { 0 } else { len / CHUNK_BYTES };
            for chunk in 0..whole {
                let mut bytes = [0; CHUNK_BYTES];
                read(chunk * CHUNK_BYTES, &mut bytes);
                append(bytes);
            }
            for start in (whole * CHUNK_BYTES..len).step_by(CHUNK_BYTES) {
                let mut bytes = [0; CHUNK_BYTES];
                read(start, &mut bytes[..CHUNK_BYTES.min(len - start)]);
                append(bytes);
            }
            first.map_or(Body::Inline([0; INLINE_BYTES]), |first| Body::Chunks(Unaligned(first)))
        };
        let cell = self.paid_cell(Cell::Message(Message::new(peer, envelope, len as u64, send, body)));
        self.note_token(cell.cast())
    }

    /// Like [`add_paid`](Self::add_paid), from a frame.
    #[cfg_attr(feature = "fast", inline(never))]
    pub fn add_arrived(&mut self, origin: (Peer, Envelope, Token), data: &[u8]) -> Id<Message> {
        let read = |offset: usize, out: &mut [u8]| out.copy_from_slice(&data[offset..offset + out.len()]);
        self.add_paid(origin, data.len(), read)
    }

    pub fn add_copy(&mut self, peer: Peer, envelope: Envelope, data: Buffer) -> Id<Message> {
        self.add_paid((peer, envelope, 0), data.len() as usize, |offset, out| data.pack(offset as u64, out))
    }

    /// Keeps a loan, which has cost one unit.
    #[cfg(feature = "fast")]
    #[inline]
    pub fn add_loan(&mut self, message: Message) -> Id<Message> {
        self.paid_cell(Cell::Message(message)).cast()
    }

    #[inline]
    fn paid_cell(&mut self, cell: Cell) -> Id<Cell> {
        self.cells.insert(cell).expect("credit never exceeds the free cells")
    }

    /// Frees a message, after copying as much of its data as `target` takes. Returns the credit freed.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn remove(&mut self, id: Id<Message>, target: BufferMut) -> u32 {
        self.spare_envelopes += u32::from(!self[id].body.has_data());
        if HAS_TABLES && self.keeps_tokens && self[id].send != 0 {
            self.by_token.replace(&mut Cells(self.cells.entries(), &mut self.runs), ByToken, id, None);
        }
        self.cells().remove(id, target)
    }

    #[inline]
    pub fn cells(&mut self) -> Cells<'_, 'm> {
        Cells(self.cells.entries(), &mut self.runs)
    }
}

/// The store's [`Entries`], for the messages that credit has paid for.
pub struct Cells<'s, 'm>(Entries<'s, Cell>, &'s mut Runs<'m>);

impl Cells<'_, '_> {
    /// [`Store::add_arrived`], for the commonest lengths and a cell that has been used before.
    #[inline]
    pub fn try_add(&mut self, peer: Peer, envelope: Envelope, data: &[u8]) -> Option<Id<Message>> {
        let message = Message::new(peer, envelope, data.len() as u64, 0, Body::Inline(inline(data)?));
        self.0.refill(Cell::Message(message)).map(Id::cast)
    }

    /// [`Store::remove`], for a message that [is whole](Message::is_whole).
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn remove(&mut self, id: Id<Message>, target: BufferMut) -> u32 {
        let &Message { ref body, len, .. } = &self[id];
        let wanted = len.min(target.len()) as usize;
        let freed = match *body {
            Body::Inline(ref bytes) => {
                target.unpack(0, &bytes[..wanted.min(INLINE_BYTES)]);
                1
            }
            Body::Chunks(Unaligned(first)) => {
                Cells(self.0.reborrow(), self.1).remove_chunks(first, target, wanted);
                cost(len as usize)
            }
            Body::Run(run) if !crate::SMALL_CODE => {
                let runs = &mut *self.1;
                crate::in_own_frame(move || target.unpack(0, runs.give_back(run, wanted)));
                cost(len as usize)
            }
            #[cfg(feature = "fast")]
            Body::Lent(lent) => {
                crate::out_of_line(move || lent.copy_out(target));
                1
            }
            _ => 0,
        };
        self.0.remove(id.cast());
        freed
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn remove_chunks(mut self, first: Id<Cell>, target: BufferMut, wanted: usize) {
        let (mut at, mut offset) = (Some(first), 0);
        while let Some(id) = at {
            let Cell::Chunk { next, bytes } = &self.0[id] else { unreachable!() };
            let part = target.window(offset as u64, u64::MAX);
            if !crate::SMALL_CODE && part.len() >= CHUNK_BYTES as u64 && offset + CHUNK_BYTES <= wanted {
                part.unpack(0, bytes);
            } else if offset < wanted {
                part.unpack(0, &bytes[..CHUNK_BYTES.min(wanted - offset)]);
            }
            (at, offset) = (*next, offset + CHUNK_BYTES);
            self.0.remove(id);
        }
    }
}

macro_rules! index_by_message {
    ($($holder:ty: $cells:tt),*) => {$(
        impl Index<Id<Message>> for $holder {
            type Output = Message;

            #[inline]
            fn index(&self, id: Id<Message>) -> &Message {
                let Cell::Message(message) = &self.$cells[id.cast()] else { unreachable!() };
                message
            }
        }

        impl IndexMut<Id<Message>> for $holder {
            #[inline]
            fn index_mut(&mut self, id: Id<Message>) -> &mut Message {
                let Cell::Message(message) = &mut self.$cells[id.cast()] else { unreachable!() };
                message
            }
        }
    )*};
}

index_by_message!(Store<'_>: cells, Cells<'_, '_>: 0);

impl Linked for Message {
    #[inline]
    fn links(&self) -> &Links<Self> {
        &self.links
    }

    #[inline]
    fn links_mut(&mut self) -> &mut Links<Self> {
        &mut self.links
    }
}

impl Arrival for Message {
    #[inline]
    fn key(&self) -> Key {
        self.envelope.key
    }

    #[inline]
    fn is_indexed(&self) -> bool {
        self.indexed
    }

    #[inline]
    fn set_indexed(&mut self, indexed: bool) {
        self.indexed = indexed;
    }

    #[inline]
    fn hooks(&self) -> &[Hook<Self>; 4] {
        &self.hooks
    }

    #[inline]
    fn hooks_mut(&mut self) -> &mut [Hook<Self>; 4] {
        &mut self.hooks
    }
}
