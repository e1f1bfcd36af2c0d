//! Writes the ranks' events in the JSON form of the Trace Event Format, which Perfetto opens.
//!
//! A rank is a process, and a call is a slice on its thread. A message is an empty slice at each end, with a flow
//! between them.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use dunlin_pmi::board::{Event, Message};

use super::reading::add;
use crate::failure::Failure;
use crate::job::{Job, Rank, WorldId};
use crate::link::Events;

/// The ids of further threads start above those of all ranks.
const FIRST_OTHER_THREAD: u32 = 1 << 30;

pub struct Timeline {
    path: PathBuf,
    out: BufWriter<File>,
    /// The first failure to write, after which nothing more is tried.
    outcome: io::Result<()>,
    has_begun: bool,
    /// In nanoseconds since 1970.
    start: u64,
    /// The process id of each world's first rank, and the next that is free. Viewers take 0 for the kernel.
    first_ids: (BTreeMap<WorldId, u32>, u32),
    /// By process and the rank's own number for the thread.
    threads: HashMap<(u32, u16), u32>,
    flow_ids: RandomState,
    lost_events: u64,
}

/// Nanoseconds, shown as the format's microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn escaped(text: &str) -> String {
    let escape =
        |c: char| if c < ' ' || "\"\\".contains(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    text.chars().map(escape).collect()
}

fn cannot_write(path: &Path, error: io::Error) -> Failure {
    Failure::launch(format!("cannot write the timeline to {}: {error}", path.display()))
}

impl Timeline {
    /// It writes nothing yet, so the process may still fork.
    pub fn create(path: &Path) -> Result<Self, Failure> {
        Ok(Self {
            path: path.into(),
            out: BufWriter::with_capacity(
                1 << 16,
                File::create(path).map_err(|error| cannot_write(path, error))?,
            ),
            outcome: Ok(()),
            has_begun: false,
            start: UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            first_ids: (BTreeMap::new(), 1),
            threads: HashMap::new(),
            flow_ids: RandomState::new(),
            lost_events: 0,
        })
    }

    pub fn note_lost(&mut self, events: u64) {
        add(&mut self.lost_events, events);
    }

    fn write(&mut self, fields: fmt::Arguments) {
        let before = if std::mem::replace(&mut self.has_begun, true) { ",\n" } else { "[\n" };
        if self.outcome.is_ok() {
            self.outcome = write!(self.out, "{before}{{{fields}}}");
        }
    }

    /// The id of a thread, which is named at its first event, and its rank with it.
    fn thread(&mut self, job: &Job, rank: Rank, pid: u32, thread: u16) -> u32 {
        if let Some(&known) = self.threads.get(&(pid, thread)) {
            return known;
        }
        let tid = if thread == 0 { pid } else { FIRST_OTHER_THREAD + self.threads.len() as u32 };
        self.threads.insert((pid, thread), tid);
        for (what, args) in [
            ("process_name", format!(r#""name":"{}""#, escaped(&job.who(rank)))),
            ("process_sort_index", format!(r#""sort_index":{pid}"#)),
            ("thread_name", format!(r#""name":"thread {thread}""#)),
        ] {
            self.write(format_args!(r#""ph":"M","pid":{pid},"tid":{tid},"name":"{what}","args":{{{args}}}"#));
        }
        tid
    }

    pub fn add(&mut self, job: &Job, Events { rank, calls, clock_offset, words }: Events) {
        let (ids, next) = &mut self.first_ids;
        let pid = rank.number
            + *ids.entry(job.world).or_insert_with(|| std::mem::replace(next, *next + job.size()));
        let calls = Vec::from_iter(calls.iter().map(|name| escaped(name)));
        for event in words.into_iter().filter_map(Event::from_words) {
            let (Event::Call { thread, began: time, .. }
            | Event::Sent(Message { thread, time, .. })
            | Event::Arrived(Message { thread, time, .. })) = event;
            let tid = self.thread(job, rank, pid, thread);
            let ts = Micros(time.wrapping_add(clock_offset).saturating_sub(self.start));
            let slice = format!(r#""ph":"X","pid":{pid},"tid":{tid},"ts":{ts}"#);
            match event {
                Event::Call { call, nanoseconds, count, .. } => {
                    let (name, dur) =
                        (calls.get(usize::from(call)).map_or("?", String::as_str), Micros(nanoseconds));
                    let args =
                        if count > 1 { format!(r#","args":{{"calls":{count}}}"#) } else { String::new() };
                    self.write(format_args!(r#"{slice},"dur":{dur},"cat":"call","name":"{name}"{args}"#));
                }
                Event::Sent(message) => self.message(&slice, (job.world, rank), message, true),
                Event::Arrived(message) => self.message(&slice, (job.world, rank), message, false),
            }
        }
    }

    fn message(&mut self, slice: &str, (world, rank): (WorldId, Rank), message: Message, is_sent: bool) {
        let Message { peer, tag, bytes, number, .. } = message;
        let (name, side, end) =
            if is_sent { ("sent", "to", "flow_out") } else { ("arrived", "from", "flow_in") };
        let (flow, peer) = peer.map_or((String::new(), r#""another job""#.into()), |peer| {
            let way = if is_sent { (rank.number, peer) } else { (peer, rank.number) };
            let id = self.flow_ids.hash_one((world.number, way, number));
            (format!(r#","bind_id":"{id:#x}","{end}":true"#), peer.to_string())
        });
        let tag = tag.map_or(r#""collective""#.into(), |tag| tag.to_string());
        self.write(format_args!(
            r#"{slice},"dur":0,"cat":"message","name":"{name}"{flow},"args":{{"{side}":{peer},"tag":{tag},"bytes":{bytes}}}"#
        ));
    }

    /// Gives a notice if the file does not have everything.
    pub fn finish(mut self) -> Result<Option<String>, Failure> {
        let end = if self.has_begun { "\n]\n" } else { "[]\n" };
        let written =
            self.outcome.and_then(|()| self.out.write_all(end.as_bytes())).and_then(|()| self.out.flush());
        written.map_err(|error| cannot_write(&self.path, error))?;
        Ok((self.lost_events > 0).then(|| {
            format!(
                "the timeline has only each rank's latest events, and lacks {} earlier ones; --timeline-events keeps more",
                self.lost_events
            )
        }))
    }
}
