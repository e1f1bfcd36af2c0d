//! The bytes on a stream, the same on every machine.
//!
//! Each direction starts with the [`GREETING`]. Records follow: the body's length in three little-endian
//! bytes, a [`Kind`] in one byte, and the body.

use core::fmt;

const MAGIC: &[u8] = b"DUNLIN";
const VERSION: u16 = 1;

/// The first bytes in each direction: `DUNLIN`, and the protocol's version in two little-endian bytes.
pub const GREETING: [u8; 8] = {
    let [low, high] = VERSION.to_le_bytes();
    [MAGIC[0], MAGIC[1], MAGIC[2], MAGIC[3], MAGIC[4], MAGIC[5], low, high]
};

/// The bytes before a record's body.
pub const HEADER_LEN: usize = 4;

/// The longest body that a header can describe.
pub const MAX_BODY_LEN: usize = (1 << 24) - 1;

/// What a record is for. A transport numbers its own kinds from 128.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    /// A frame for the engine, of at least one byte.
    pub const FRAME: Self = Self(1);
    /// The last record in its direction, with no body. It is answered in kind.
    pub const GOODBYE: Self = Self(2);
}

/// How a stream broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Garbled {
    /// It does not start with a greeting.
    Greeting,
    /// It greets with this other version.
    Version(u16),
    /// It holds a record of this unknown kind.
    Kind(Kind),
    /// It holds a record whose length is not allowed.
    Length(Header),
}

impl fmt::Display for Garbled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Greeting => f.write_str("it does not speak Dunlin's protocol"),
            Self::Version(theirs) => write!(
                f,
                "it speaks version {theirs} of the protocol, not {VERSION}; use the same Dunlin on both ends"
            ),
            Self::Kind(Kind(kind)) => write!(f, "it sent a record of the unknown kind {kind}"),
            Self::Length(Header { kind: Kind(kind), len }) => {
                write!(f, "it sent a record of kind {kind} with the impossible length of {len} bytes")
            }
        }
    }
}

impl core::error::Error for Garbled {}

/// Whether the stream's first bytes hold the whole greeting yet. Fails as early as it can.
pub fn check_greeting(first_bytes: &[u8]) -> Result<bool, Garbled> {
    if first_bytes.iter().zip(MAGIC).any(|(theirs, ours)| theirs != ours) {
        return Err(Garbled::Greeting);
    }
    let Some(&[.., low, high]) = first_bytes.first_chunk::<{ GREETING.len() }>() else { return Ok(false) };
    match u16::from_le_bytes([low, high]) {
        VERSION => Ok(true),
        other => Err(Garbled::Version(other)),
    }
}

/// The start of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the record is for.
    pub kind: Kind,
    /// The length of its body: at most [`MAX_BODY_LEN`].
    pub len: usize,
}

impl Header {
    /// Its form on the wire.
    #[inline]
    pub const fn to_bytes(self) -> [u8; HEADER_LEN] {
        debug_assert!(self.len <= MAX_BODY_LEN);
        let [low, middle, high, _] = (self.len as u32).to_le_bytes();
        [low, middle, high, self.kind.0]
    }

    #[inline]
    const fn from_bytes([low, middle, high, kind]: [u8; HEADER_LEN]) -> Self {
        Self { kind: Kind(kind), len: u32::from_le_bytes([low, middle, high, 0]) as usize }
    }
}

/// Gathers arriving bytes into whole records, in a buffer that holds the longest one.
#[derive(Debug)]
pub struct Inbox<B> {
    buffer: B,
    start: usize,
    end: usize,
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> Inbox<B> {
    /// An empty inbox.
    pub const fn new(buffer: B) -> Self {
        Self { buffer, start: 0, end: 0 }
    }

    /// Where the next bytes go. It is not empty once every whole record has been taken.
    #[inline]
    pub fn space(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.buffer.as_mut().copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        &mut self.buffer.as_mut()[self.end..]
    }

    /// The first `len` bytes of the [`space`](Self::space) have been written.
    #[inline]
    pub fn fill(&mut self, len: usize) {
        self.end += len;
    }

    /// The bytes that have not been taken.
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer.as_ref()[self.start..self.end]
    }

    /// Takes up to `len` bytes, whatever they mean.
    #[inline]
    pub fn take(&mut self, len: usize) -> &[u8] {
        let start = self.start;
        self.start += len.min(self.end - start);
        &self.buffer.as_ref()[start..self.start]
    }

    /// The next record's header, unchecked and left in place.
    #[inline]
    pub fn header(&self) -> Option<Header> {
        self.unread().first_chunk().copied().map(Header::from_bytes)
    }

    /// Takes the next record if it is whole. A body over `limit` is refused as soon as its header is here.
    #[inline]
    pub fn record(&mut self, limit: usize) -> Result<Option<(Kind, &[u8])>, Garbled> {
        let Some(header @ Header { kind, len }) = self.header() else { return Ok(None) };
        let fits = len <= limit && HEADER_LEN + len <= self.buffer.as_ref().len();
        if !fits || (kind == Kind::FRAME && len == 0) || (kind == Kind::GOODBYE && len > 0) {
            return Err(Garbled::Length(header));
        }
        if self.unread().len() < HEADER_LEN + len {
            return Ok(None);
        }
        Ok(Some((kind, &self.take(HEADER_LEN + len)[HEADER_LEN..])))
    }
}

/// Holds records until the stream takes them. Its room comes back when it is empty.
#[derive(Debug)]
pub struct Outbox<B> {
    buffer: B,
    start: usize,
    end: usize,
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> Outbox<B> {
    /// An empty outbox.
    pub const fn new(buffer: B) -> Self {
        Self { buffer, start: 0, end: 0 }
    }

    /// Adds a record whose body `fill` writes, or returns `false` if there is no room.
    #[inline]
    #[must_use]
    pub fn push(&mut self, kind: Kind, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(record) = self.buffer.as_mut()[self.end..].get_mut(..HEADER_LEN + len) else { return false };
        let (header, body) = record.split_at_mut(HEADER_LEN);
        header.copy_from_slice(&Header { kind, len }.to_bytes());
        fill(body);
        self.end += HEADER_LEN + len;
        true
    }

    /// Adds bytes as they are, or returns `false` if there is no room.
    #[must_use]
    pub fn push_raw(&mut self, bytes: &[u8]) -> bool {
        let Some(space) = self.buffer.as_mut()[self.end..].get_mut(..bytes.len()) else { return false };
        space.copy_from_slice(bytes);
        self.end += bytes.len();
        true
    }

    /// The bytes that the stream has yet to take.
    #[inline]
    pub fn pending(&self) -> &[u8] {
        &self.buffer.as_ref()[self.start..self.end]
    }

    /// Whether the stream has taken everything.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.end == 0
    }

    /// The stream took the first `len` [`pending`](Self::pending) bytes.
    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start >= self.end {
            (self.start, self.end) = (0, 0);
        }
    }
}
