//! The frames that engines exchange. `docs/protocol.md` says when each is sent.
//!
//! Numbers are little-endian and of fixed width. A frame begins with a 32-bit word that holds its kind
//! and the format's version; a frame that does not parse ends the link.

use crate::matching::{Context, Key};
use crate::transport::{Loss, Peer, RemoteKey};
use crate::{Error, Rank, Tag};

const VERSION: u32 = 1;

const fn word(kind: u32) -> u32 {
    VERSION << 8 | kind
}

const EAGER: u32 = word(1);
const SYNCHRONOUS: u32 = word(2);
const RTS: u32 = word(3);
const RTS_WITH_KEY: u32 = word(4);
const CTS: u32 = word(5);
const FRAGMENT: u32 = word(6);
const FIN: u32 = word(7);
const CANCEL: u32 = word(8);
const CANCEL_ACK: u32 = word(9);
const ASK: u32 = word(10);
const CREDIT: u32 = word(11);
const ANSWER: u32 = word(12);
const REFUSE: u32 = word(13);
const RESUME: u32 = word(14);
const COLLECTIVE_FAILED: u32 = word(15);
const CLOSING: u32 = word(16);
/// The kinds from here on belong to services.
const SERVICE: u32 = word(128);

/// The longest header that is followed by a whole message.
pub const LONGEST_EAGER_HEADER: usize = 32;
const SHORTEST_EAGER_HEADER: usize = 20;

/// A request's id in the engine that made it.
pub type Token = u32;

/// What a message is matched and checked by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Envelope {
    pub key: Key,
    /// The size that the sender gave to its collective. Not sent on a point-to-point context.
    pub total_bytes: u64,
}

impl Envelope {
    #[inline]
    fn len(self) -> usize {
        if self.key.context.is_user() { 16 } else { 24 }
    }
}

/// A frame's header. `Eager` and `Fragment` are followed by data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Frame {
    /// A whole message, paid for with credit. With a token, the sender waits for `Fin`.
    Eager {
        envelope: Envelope,
        send: Option<Token>,
    },
    /// A message whose data stays with the sender until it is matched.
    Rts {
        envelope: Envelope,
        send: Token,
        len: u64,
        remote_key: Option<RemoteKey>,
    },
    /// Asks for the first `len` bytes of an announced message.
    Cts {
        send: Token,
        receive: Token,
        len: u64,
    },
    Fragment {
        receive: Token,
    },
    /// The message is matched, and the receiver needs nothing more.
    Fin {
        send: Token,
    },
    /// Takes a message back, unless it is matched.
    Cancel {
        send: Token,
    },
    CancelAck {
        send: Token,
    },
    /// The sender lacks the credit for its next message.
    Ask {
        units: u32,
    },
    /// As an `answer` to `Ask`, no units means that the budget is spent.
    Credit {
        units: u32,
        answer: bool,
    },
    /// No envelope was free: this message, and all that expect a reply until `Resume`, are dropped.
    Refuse {
        send: Token,
        envelopes: u32,
    },
    Resume,
    /// A collective has failed.
    CollectiveFailed {
        context: Context,
        tag: Tag,
        cause: Cause,
    },
    /// No new message will follow.
    Closing,
}

/// What a service's frame has before its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Below 96. The rest, up to 127, are those of windows, partitioned sends and recovery.
    pub kind: u8,
    /// Whatever that kind needs.
    pub words: [u64; 4],
}

impl Header {
    pub(crate) const LEN: usize = 36;

    /// Writes the header, and returns the room after it.
    #[inline]
    pub(crate) fn write(self, out: &mut [u8]) -> &mut [u8] {
        self.words.into_iter().fold(Writer(out).u32(SERVICE | u32::from(self.kind)), Writer::u64).0
    }

    /// The header and the data after it.
    pub(crate) fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut bytes = Reader(bytes);
        let kind = u8::try_from(bytes.u32()? ^ SERVICE).ok().filter(|&kind| kind < 128)?;
        Some((Self { kind, words: [bytes.u64()?, bytes.u64()?, bytes.u64()?, bytes.u64()?] }, bytes.0))
    }
}

/// A whole message that lies in its sender's arena, paid for like an empty one.
#[cfg(feature = "fast")]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoanFrame {
    pub key: Key,
    pub offset: u64,
    pub len: u64,
}

#[cfg(feature = "fast")]
impl LoanFrame {
    const KIND: u32 = word(64);
    pub const LEN: usize = 36;

    #[inline(always)]
    pub fn write(self, out: &mut [u8]) {
        let envelope = Envelope { key: self.key, total_bytes: 0 };
        Writer(out).u32(Self::KIND).envelope(envelope).u64(self.offset).u64(self.len);
    }

    /// A collective's envelope is longer, and so does not parse.
    #[inline(always)]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Reader(Some(bytes).filter(|bytes| bytes.len() == Self::LEN)?);
        bytes.u32().filter(|&kind| kind == Self::KIND)?;
        Some(Self { key: bytes.envelope()?.key, offset: bytes.u64()?, len: bytes.u64()? })
    }
}

/// Why a collective failed, as far as other ranks can use it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cause(pub [u64; 3]);

impl Cause {
    const NOBODY: u64 = u32::MAX as u64;
    const REVOKED: u64 = u64::MAX;

    /// `rank` is the one that failed. A lost peer goes by its number in the communicator, since each job
    /// numbers its peers in its own way.
    pub fn new(error: Error, rank: Rank, number_of: impl FnOnce(Peer) -> Option<u32>) -> Self {
        let failed_on = |rank: Rank| Self::NOBODY << 32 | u64::from(rank.0);
        Self(match error {
            Error::SizeMismatch { sender, receiver, sent_bytes, expected_bytes } => {
                [u64::from(sender.0) << 32 | u64::from(receiver.0), sent_bytes, expected_bytes]
            }
            Error::PeerLost { peer, loss, .. } => match number_of(peer) {
                Some(number) => [failed_on(rank), loss as u64 + 1, number.into()],
                None => [failed_on(rank), 0, 0],
            },
            Error::Revoked => [failed_on(rank), Self::REVOKED, 0],
            Error::Abandoned { rank } => [failed_on(rank), 0, 0],
            _ => [failed_on(rank), 0, 0],
        })
    }

    /// The error for a rank that is told. `lost` makes the one for the loss of the member with a number.
    pub fn error(self, lost: impl FnOnce(u32, Loss) -> Option<Error>) -> Error {
        let Self([ranks, first, second]) = self;
        let rank = Rank(ranks as u32);
        if ranks >> 32 != Self::NOBODY {
            let sender = Rank((ranks >> 32) as u32);
            return Error::SizeMismatch { sender, receiver: rank, sent_bytes: first, expected_bytes: second };
        }
        if first == Self::REVOKED {
            return Error::Revoked;
        }
        let loss = Loss::ALL.get((first as usize).wrapping_sub(1));
        loss.and_then(|&loss| lost(second as u32, loss)).unwrap_or(Error::Abandoned { rank })
    }
}

impl Frame {
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn len(&self) -> usize {
        4 + match *self {
            Self::Eager { envelope, send } => envelope.len() + if send.is_some() { 4 } else { 0 },
            Self::Rts { envelope, remote_key, .. } => {
                envelope.len() + 12 + if remote_key.is_some() { 16 } else { 0 }
            }
            Self::Cts { .. } => 16,
            Self::Fragment { .. } | Self::Fin { .. } | Self::Cancel { .. } | Self::CancelAck { .. } => 4,
            Self::Ask { .. } | Self::Credit { .. } => 4,
            Self::Refuse { .. } => 8,
            Self::Resume | Self::Closing => 0,
            Self::CollectiveFailed { .. } => 36,
        }
    }

    /// Writes the header, and returns the room after it.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn write<'a>(&self, out: &'a mut [u8]) -> &'a mut [u8] {
        let (header, rest) = out.split_at_mut(self.len());
        let out = Writer(header);
        match *self {
            Self::Eager { envelope, send: None } => out.u32(EAGER).envelope(envelope),
            Self::Eager { envelope, send: Some(send) } => out.u32(SYNCHRONOUS).envelope(envelope).u32(send),
            Self::Rts { envelope, send, len, remote_key: None } => {
                out.u32(RTS).envelope(envelope).u32(send).u64(len)
            }
            Self::Rts { envelope, send, len, remote_key: Some(RemoteKey([first, second])) } => {
                out.u32(RTS_WITH_KEY).envelope(envelope).u32(send).u64(len).u64(first).u64(second)
            }
            Self::Cts { send, receive, len } => out.u32(CTS).u32(send).u32(receive).u64(len),
            Self::Fragment { receive } => out.u32(FRAGMENT).u32(receive),
            Self::Fin { send } => out.u32(FIN).u32(send),
            Self::Cancel { send } => out.u32(CANCEL).u32(send),
            Self::CancelAck { send } => out.u32(CANCEL_ACK).u32(send),
            Self::Ask { units } => out.u32(ASK).u32(units),
            Self::Credit { units, answer } => out.u32(if answer { ANSWER } else { CREDIT }).u32(units),
            Self::Refuse { send, envelopes } => out.u32(REFUSE).u32(send).u32(envelopes),
            Self::Resume => out.u32(RESUME),
            Self::CollectiveFailed { context, tag, cause: Cause([ranks, first, second]) } => {
                out.u32(COLLECTIVE_FAILED).u64(context.0).u32(tag.0).u64(ranks).u64(first).u64(second)
            }
            Self::Closing => out.u32(CLOSING),
        };
        rest
    }

    /// The envelope and data of the commonest frame, an `Eager` with no token.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn parse_plain_eager(bytes: &[u8]) -> Option<(Envelope, &[u8])> {
        // One check of the length, so that the compiler can drop those of the fields.
        let mut bytes = Reader(Some(bytes).filter(|bytes| bytes.len() >= SHORTEST_EAGER_HEADER)?);
        if bytes.u32()? != EAGER {
            return None;
        }
        Some((bytes.envelope()?, bytes.0))
    }

    /// The header and the data after it.
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut bytes = Reader(bytes);
        let frame = match bytes.u32()? {
            EAGER => Self::Eager { envelope: bytes.envelope()?, send: None },
            SYNCHRONOUS => Self::Eager { envelope: bytes.envelope()?, send: Some(bytes.u32()?) },
            kind @ (RTS | RTS_WITH_KEY) => Self::Rts {
                envelope: bytes.envelope()?,
                send: bytes.u32()?,
                len: bytes.u64()?,
                remote_key: if kind == RTS_WITH_KEY {
                    Some(RemoteKey([bytes.u64()?, bytes.u64()?]))
                } else {
                    None
                },
            },
            CTS => Self::Cts { send: bytes.u32()?, receive: bytes.u32()?, len: bytes.u64()? },
            FRAGMENT => Self::Fragment { receive: bytes.u32()? },
            FIN => Self::Fin { send: bytes.u32()? },
            CANCEL => Self::Cancel { send: bytes.u32()? },
            CANCEL_ACK => Self::CancelAck { send: bytes.u32()? },
            ASK => Self::Ask { units: bytes.u32()? },
            kind @ (CREDIT | ANSWER) => Self::Credit { units: bytes.u32()?, answer: kind == ANSWER },
            REFUSE => Self::Refuse { send: bytes.u32()?, envelopes: bytes.u32()? },
            RESUME => Self::Resume,
            COLLECTIVE_FAILED => Self::CollectiveFailed {
                context: Context(bytes.u64()?),
                tag: Tag(bytes.u32().filter(|&tag| tag <= Tag::MAX.0)?),
                cause: Cause([bytes.u64()?, bytes.u64()?, bytes.u64()?]),
            },
            CLOSING => Self::Closing,
            _ => return None,
        };
        (bytes.0.is_empty() || matches!(frame, Self::Eager { .. } | Self::Fragment { .. }))
            .then_some((frame, bytes.0))
    }
}

struct Writer<'a>(&'a mut [u8]);

impl Writer<'_> {
    #[cfg_attr(feature = "fast", inline(always))]
    fn bytes<const N: usize>(self, bytes: [u8; N]) -> Self {
        let (field, rest) = self.0.split_at_mut(N);
        field.copy_from_slice(&bytes);
        Self(rest)
    }

    #[inline]
    fn u32(self, value: u32) -> Self {
        self.bytes(value.to_le_bytes())
    }

    #[inline]
    fn u64(self, value: u64) -> Self {
        self.bytes(value.to_le_bytes())
    }

    #[inline]
    fn envelope(self, Envelope { key, total_bytes }: Envelope) -> Self {
        let rest = self.u64(key.context.0).u32(key.source.0).u32(key.tag.0);
        if key.context.is_user() { rest } else { rest.u64(total_bytes) }
    }
}

/// Takes little-endian numbers from the front of some bytes. Each method gives `None` if too few are left.
pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    /// The next bytes as they are.
    #[inline]
    pub fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    /// The next 32 bits.
    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    /// The next 64 bits.
    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn envelope(&mut self) -> Option<Envelope> {
        let key = Key { context: Context(self.u64()?), source: Rank(self.u32()?), tag: Tag(self.u32()?) };
        let total_bytes = if key.context.is_user() { 0 } else { self.u64()? };
        // Wildcards and the other special values all have the top bit set.
        (key.source.0 | key.tag.0 <= Tag::MAX.0).then_some(Envelope { key, total_bytes })
    }
}

#[cfg(test)]
mod tests {
    use std::vec;

    use super::*;

    #[test]
    fn whatever_parses_is_written_back_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut parsed_by_kind = [0; 17];
        for _ in 0..200_000 {
            let kind = random.u32(..20);
            let mut bytes = word(kind).to_le_bytes().to_vec();
            bytes.extend((0..random.usize(..60)).map(|_| random.u8(..)));
            let Some((frame, data)) = Frame::parse(&bytes) else { continue };
            parsed_by_kind[kind as usize] += 1;
            let mut again = vec![0; frame.len() + data.len()];
            frame.write(&mut again).copy_from_slice(data);
            assert_eq!(again, bytes);
            assert!(frame.len() <= crate::transport::MIN_FRAME_LIMIT);
        }
        assert!(parsed_by_kind[1..].iter().all(|&parsed| parsed > 0));
    }

    #[test]
    fn the_format_is_the_same_on_every_machine() {
        let key = Key { context: Context(0x0102_0304_0506_0708), source: Rank(9), tag: Tag(0x0a0b) };
        let mut bytes = [0; 20];
        Frame::Eager { envelope: Envelope { key, total_bytes: 0 }, send: None }.write(&mut bytes);
        assert_eq!(bytes, [1, 1, 0, 0, 8, 7, 6, 5, 4, 3, 2, 1, 9, 0, 0, 0, 0x0b, 0x0a, 0, 0]);
        bytes[1] += 1;
        assert_eq!(Frame::parse(&bytes), None, "another version");
    }
}
