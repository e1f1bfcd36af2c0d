//! The events of a timeline, in four words each.

/// One message, at one of its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The rank's threads are numbered in the order of their first events.
    pub thread: u16,
    /// When it left or arrived.
    pub time: u64,
    /// The world rank at the other end. `None` for a process of another job.
    pub peer: Option<u32>,
    /// `None` in a collective.
    pub tag: Option<u32>,
    /// The length of its data.
    pub bytes: u64,
    /// Counts the messages that go this way between the two ranks, and is the same at both ends.
    pub number: u32,
}

/// Something that has happened on a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A call, or several short ones of one name that followed each other closely.
    Call {
        /// As in a [`Message`].
        thread: u16,
        /// Its place among the board's [calls](super::Board::calls).
        call: u16,
        /// When it began.
        began: u64,
        /// How long it took.
        nanoseconds: u64,
        /// How many calls it stands for.
        count: u64,
    },
    /// A message has left.
    Sent(Message),
    /// A message has arrived.
    Arrived(Message),
}

const CALL: u16 = 1;
const SENT: u16 = 2;
const ARRIVED: u16 = 3;
const NONE: u32 = u32::MAX;

impl Event {
    /// How it is stored.
    pub fn to_words(self) -> [u64; 4] {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let head = |kind: u16, thread: u16, rest| pair(rest, u32::from(thread) << 16 | u32::from(kind));
        let message = |kind, Message { thread, time, peer, tag, bytes, number }| {
            [head(kind, thread, peer.unwrap_or(NONE)), time, bytes, pair(tag.unwrap_or(NONE), number)]
        };
        match self {
            Self::Call { thread, call, began, nanoseconds, count } => {
                [head(CALL, thread, call.into()), began, nanoseconds, count]
            }
            Self::Sent(sent) => message(SENT, sent),
            Self::Arrived(arrived) => message(ARRIVED, arrived),
        }
    }

    /// `None` if the words are no event.
    ///
    /// ```
    /// use dunlin_pmi::board::{Event, Message};
    ///
    /// let sent = Event::Sent(Message { thread: 1, time: 2, peer: Some(3), tag: None, bytes: 5, number: 6 });
    /// assert_eq!((Event::from_words(sent.to_words()), Event::from_words([0; 4])), (Some(sent), None));
    /// ```
    pub fn from_words([head, time, amount, last]: [u64; 4]) -> Option<Self> {
        let high = |word: u64| Some((word >> 32) as u32).filter(|&high| high != NONE);
        let thread = (head >> 16) as u16;
        let message =
            Message { thread, time, peer: high(head), tag: high(last), bytes: amount, number: last as u32 };
        match head as u16 {
            CALL => Some(Self::Call {
                thread,
                call: high(head)? as u16,
                began: time,
                nanoseconds: amount,
                count: last,
            }),
            SENT => Some(Self::Sent(message)),
            ARRIVED => Some(Self::Arrived(message)),
            _ => None,
        }
    }
}
