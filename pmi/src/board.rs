//! A rank's *board*: memory that it shares with its host's agent, and where it keeps its counters.
//!
//! The agent can read a board at any time, even while the rank computes or after it has died. A host's boards are parts
//! of one anonymous file, whose descriptor comes with the reply to `init`. That reply's field [`OFFER`] holds the
//! rank's [`Plan`].
//!
//! Every word has one writer, and a reader may see one word newer than another. So what it reads while the rank runs is
//! only for showing. Times are nanoseconds on `CLOCK_MONOTONIC`.

mod event;

use core::fmt;
use core::str::FromStr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

pub use event::{Event, Message};

/// The field that offers a board. Its number changes whenever the layout does.
pub const OFFER: &str = "dunlin_board_1";
/// The most peers among which a wait is shared out.
pub const AWAITED_MAX: usize = 4;

const NAME_WORDS: usize = 5;
const HEADER_WORDS: usize = 32;
const COUNTERS_MAX: usize = 32;
/// More than MPI has calls that need the engine.
const CALLS_MAX: usize = 640;
/// No system has larger pages.
const ALIGNMENT: u64 = 64 << 10;

/// Where a board is in its file, and how large its parts are.
///
/// ```
/// use dunlin_pmi::board::Plan;
///
/// let plan = Plan { offset: 65536, rows: 300, times_calls: true, events: 0 };
/// assert_eq!(plan.to_string().parse(), Ok(plan));
/// assert!("0,300".parse::<Plan>().is_err());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// In bytes.
    pub offset: u64,
    /// How many [rows](Row) it has.
    pub rows: u32,
    /// Whether the rank is to time its calls and its waits from the start.
    pub times_calls: bool,
    /// How many of the latest events it keeps.
    pub events: u32,
}

impl Plan {
    fn words(&self) -> [u64; 5] {
        let calls = if self.times_calls { CALLS_MAX as u64 } else { 0 };
        let (rows, events) = (u64::from(self.rows), u64::from(self.events));
        [HEADER_WORDS as u64, COUNTERS_MAX as u64 * 8, rows * 8, calls * 8, events * 4]
    }

    /// The board's length, which is whole pages.
    pub fn bytes(&self) -> u64 {
        (self.words().iter().sum::<u64>() * 8).next_multiple_of(ALIGNMENT)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},{}", self.offset, self.rows, self.times_calls, self.events)
    }
}

impl FromStr for Plan {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        fn next<'a, T: FromStr>(words: &mut impl Iterator<Item = &'a str>) -> Result<T, ()> {
            words.next().ok_or(())?.parse().map_err(drop)
        }
        let words = &mut text.split(',');
        Ok(Self { offset: next(words)?, rows: next(words)?, times_calls: next(words)?, events: next(words)? })
    }
}

/// The single words at the start of a board.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    /// The agent sets it while somebody watches, and the rank then times its waits. The rank writes all the rest.
    IsWatched,
    /// The rank's process, by the id that it knows itself by.
    Process,
    /// When it joined the job.
    Joined,
    /// When it left, or 0.
    Left,
    /// How long it has been blocked, up to [`WaitingSince`](Self::WaitingSince).
    Waited,
    /// While it is blocked, the time from which that has not been counted yet. Otherwise 0.
    WaitingSince,
    /// One more than the place among the [calls](Board::calls) of the one that is under way, or 0.
    OpenCall,
    /// When that began.
    OpenSince,
    /// The thread that makes it.
    OpenThread,
    /// How many events there have been.
    Events,
}

const AWAITED: usize = 16;
const BLOCKED_CALL: usize = AWAITED + AWAITED_MAX;

/// One peer's counts, each at its [`Column`]. The engine writes them.
pub type Row = [AtomicU64; 8];

/// The places in a [`Row`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the engine's counters explain them")]
pub enum Column {
    /// One more than the peer's number, which is its world rank if it is of this job. The first 0 ends the rows.
    Peer,
    MessagesSent,
    BytesSent,
    MessagesReceived,
    BytesReceived,
    CreditStalls,
    WaitedNanoseconds,
}

/// Up to 40 bytes of text. It shows only letters, digits and the underscore as they are.
#[derive(Clone, Copy)]
pub struct Name<'a>(&'a [AtomicU64]);

impl Name<'_> {
    /// Keeps as much as fits.
    pub fn set(self, text: &str) {
        let mut bytes = [[0; 8]; NAME_WORDS];
        bytes.as_flattened_mut().iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
        self.0.iter().zip(bytes).for_each(|(word, bytes)| word.store(u64::from_le_bytes(bytes), Relaxed));
    }

    fn is_empty(self) -> bool {
        self.0[0].load(Relaxed) == 0
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0.iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        bytes.take_while(|&byte| byte != 0).try_for_each(|byte| {
            fmt::Write::write_char(f, if byte.is_ascii_alphanumeric() { byte.into() } else { '_' })
        })
    }
}

/// A name and three numbers: a counter's value, or a call's count, total time and longest time.
#[derive(Clone, Copy)]
pub struct Entry<'a>(&'a [AtomicU64; 8]);

impl<'a> Entry<'a> {
    /// It is empty until the entry is taken.
    pub fn name(self) -> Name<'a> {
        Name(&self.0[..NAME_WORDS])
    }

    /// Its numbers.
    pub fn get(self) -> [u64; 3] {
        core::array::from_fn(|at| self.0[NAME_WORDS + at].load(Relaxed))
    }

    /// Changes its numbers.
    pub fn set(self, numbers: [u64; 3]) {
        self.0[NAME_WORDS..].iter().zip(numbers).for_each(|(word, number)| word.store(number, Relaxed));
    }
}

/// Entries that are taken in order.
#[derive(Clone, Copy)]
pub struct Entries<'a>(&'a [[AtomicU64; 8]]);

impl<'a> Entries<'a> {
    /// The one at this place, if there is room for so many.
    pub fn at(self, place: usize) -> Option<Entry<'a>> {
        self.0.get(place).map(Entry)
    }

    /// Those that have been taken.
    pub fn taken(self) -> impl Iterator<Item = Entry<'a>> {
        self.0.iter().map(Entry).take_while(|entry| !entry.name().is_empty())
    }
}

/// A view of a board's parts.
#[derive(Clone, Copy)]
pub struct Board<'a> {
    header: &'a [AtomicU64],
    /// The engine's counters, as they were when the rank last waited while it was watched.
    pub counters: Entries<'a>,
    /// The peers' counts, which are always current.
    pub rows: &'a [Row],
    /// The calls that the rank has made, if it [times them](Plan::times_calls).
    pub calls: Entries<'a>,
    events: &'a [[AtomicU64; 4]],
}

impl<'a> Board<'a> {
    /// # Panics
    ///
    /// If there are fewer `words` than the plan needs.
    pub fn new(mut words: &'a [AtomicU64], plan: &Plan) -> Self {
        let [header, counters, rows, calls, events] =
            plan.words().map(|len| words.split_off(..len as usize).expect("a board has its plan's length"));
        let (counters, calls) = (Entries(counters.as_chunks().0), Entries(calls.as_chunks().0));
        Self { header, counters, rows: rows.as_chunks().0, calls, events: events.as_chunks().0 }
    }

    /// Reads a word.
    #[inline]
    pub fn get(&self, word: Word) -> u64 {
        self.header[word as usize].load(Relaxed)
    }

    /// Writes a word.
    pub fn set(&self, word: Word, value: u64) {
        self.header[word as usize].store(value, Relaxed);
    }

    /// The call in which the rank [is blocked](Word::WaitingSince).
    pub fn blocked_call(&self) -> Name<'a> {
        Name(&self.header[BLOCKED_CALL..][..NAME_WORDS])
    }

    /// The world ranks that this call waits for.
    pub fn awaited(&self) -> impl Iterator<Item = u32> + use<'a> {
        let words = self.header[AWAITED..][..AWAITED_MAX].iter();
        words.map_while(|word| (word.load(Relaxed) as u32).checked_sub(1))
    }

    /// Changes them.
    pub fn set_awaited(&self, ranks: &[u32]) {
        for (at, word) in self.header[AWAITED..][..AWAITED_MAX].iter().enumerate() {
            word.store(ranks.get(at).map_or(0, |&rank| u64::from(rank) + 1), Relaxed);
        }
    }

    fn event_words(&self, number: u64) -> Option<&'a [AtomicU64; 4]> {
        Some(&self.events[number.checked_rem(self.events.len() as u64)? as usize])
    }

    /// The numbers of the events that are still kept.
    pub fn kept_events(&self) -> core::ops::Range<u64> {
        let end = self.get(Word::Events);
        end.saturating_sub(self.events.len() as u64)..end
    }

    /// One of those, as [`Event::from_words`] takes it.
    pub fn event(&self, number: u64) -> Option<[u64; 4]> {
        Some(self.event_words(number)?.each_ref().map(|word| word.load(Relaxed)))
    }

    /// Replaces one of those, or adds the next in place of the oldest.
    pub fn set_event(&self, number: u64, event: Event) {
        if let Some(words) = self.event_words(number) {
            words.iter().zip(event.to_words()).for_each(|(word, value)| word.store(value, Relaxed));
            self.set(Word::Events, self.get(Word::Events).max(number + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::string::ToString;
    use std::vec::Vec;

    use super::*;

    #[test]
    fn a_board_keeps_its_latest_events_and_shows_only_plain_names() {
        let plan = Plan { offset: 0, rows: 2, times_calls: true, events: 3 };
        let words = Vec::from_iter((0..plan.bytes() / 8).map(|_| AtomicU64::new(0)));
        let board = Board::new(&words, &plan);
        let call = |began| Event::Call { thread: 1, call: 2, began, nanoseconds: 5, count: 1 };
        (0..5).for_each(|number| board.set_event(number, call(number)));
        let kept = board.kept_events().filter_map(|number| Event::from_words(board.event(number)?));
        assert_eq!(Vec::from_iter(kept), [call(2), call(3), call(4)]);

        board.calls.at(0).unwrap().name().set(&"a\"\x1b".repeat(20));
        let names = Vec::from_iter(board.calls.taken().map(|entry| entry.name().to_string()));
        assert_eq!(names, ["a__".repeat(13) + "a"]);
    }
}
