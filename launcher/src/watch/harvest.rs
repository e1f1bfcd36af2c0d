//! Reads the board of a rank that has left the job or died, for the profile and the timeline.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use dunlin_pmi::board::{Board, Entry, Event, Word};

use super::reading::{self, Reading, add};
use crate::job::{Job, Rank};
use crate::link::{CallTimes, Events, Record, Up};

/// Half a megabyte of the board.
const EVENTS_PER_MESSAGE: usize = 16 << 10;

/// The events that have yet to be passed on.
pub struct Harvest {
    rank: Rank,
    calls: Vec<String>,
    clock_offset: u64,
    numbers: Range<u64>,
    /// The call that never returned.
    last: Option<Event>,
}

impl Harvest {
    /// Passes on the rank's record. `None` if it has none, since it never used its board.
    pub fn begin(job: &Job, rank: Rank, board: Board, ended: u64, messages: &mut Vec<Up>) -> Option<Self> {
        let joined = Some(board.get(Word::Joined)).filter(|&time| time != 0)?;
        let ended = Some(board.get(Word::Left)).filter(|&time| time != 0).unwrap_or(ended);
        let times = |entry: Entry| {
            let [count, total, longest] = entry.get();
            CallTimes { name: entry.name().to_string(), count, total, longest }
        };
        let mut calls = Vec::from_iter(board.calls.taken().map(times));
        let last = board.get(Word::OpenCall).checked_sub(1).and_then(|place| {
            let (times, began) = (calls.get_mut(place as usize)?, board.get(Word::OpenSince));
            let nanoseconds = ended.saturating_sub(began);
            add(&mut times.count, 1);
            add(&mut times.total, nanoseconds);
            times.longest = times.longest.max(nanoseconds);
            let (thread, call) = (board.get(Word::OpenThread) as u16, place as u16);
            Some(Event::Call { thread, call, began, nanoseconds, count: 1 })
        });
        let (names, numbers) = (calls.iter().map(|call| call.name.clone()).collect(), board.kept_events());
        let record = Record {
            rank,
            traffic: Reading::of(board, job, ended).since(&Reading::empty(joined), job, rank),
            calls,
            counters: board.counters.taken().map(|it| (it.name().to_string(), it.get()[0])).collect(),
            lost_events: numbers.start,
        };
        messages.push(Up::Record { record });
        let clock_offset =
            (UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64).wrapping_sub(reading::now());
        (job.recording.events > 0).then_some(Self { rank, calls: names, clock_offset, numbers, last })
    }

    /// Passes on some events, and tells whether there are more.
    pub fn advance(&mut self, board: Board, messages: &mut Vec<Up>) -> bool {
        let numbers = self.numbers.by_ref().take(EVENTS_PER_MESSAGE);
        let mut words = Vec::from_iter(numbers.filter_map(|number| board.event(number)));
        words.extend(self.last.take_if(|_| self.numbers.is_empty()).map(Event::to_words));
        let Self { rank, clock_offset, .. } = *self;
        messages.push(Up::Events { events: Events { rank, calls: self.calls.clone(), clock_offset, words } });
        !self.numbers.is_empty()
    }
}
