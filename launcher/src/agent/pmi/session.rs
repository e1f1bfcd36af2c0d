//! The server's side of PMI-1, free of I/O.

use std::collections::HashMap;
use std::fmt::Display;

use dunlin_pmi::board::{self, Plan};
use dunlin_pmi::{Escaped, Line, write_line};
use dunlin_pmi::{deaths, report};

use super::spawning::{self, Reader};
use crate::hosts::excerpt;
use crate::job::Rank;
use crate::link::{NameAnswer, NameRequest};
use crate::spawn::{News, Request};

const NAME_BYTES_MAX: usize = 256;
const KEY_BYTES_MAX: usize = 64;
const VALUE_BYTES_MAX: usize = 1024;
const LINE_BYTES_MAX: usize = 4096;
/// What one rank may put between two barriers.
const PUTS_MAX: u32 = 4096;
/// How many spawns of one rank may be on trial at once.
const TRIALS_MAX: usize = 1024;

/// A job's key-value space, of which every host has a copy.
pub struct Space {
    name: String,
    universe_size: Option<u32>,
    values: HashMap<String, String>,
    /// Put since the last barrier. Kept apart, so that a fast rank cannot change what a slow one reads.
    fresh: HashMap<String, String>,
    pub keeps_going: bool,
    /// Of all the deaths in this world, for a rank that asks late.
    notices: String,
}

impl Space {
    pub fn new(name: String, universe_size: Option<u32>, process_mapping: String) -> Self {
        let values = HashMap::from([
            ("PMI_process_mapping".to_owned(), process_mapping),
            // The version of our additions to the spawn command.
            ("dunlin-spawn".to_owned(), "1".to_owned()),
        ]);
        Self {
            name,
            universe_size,
            values,
            fresh: HashMap::new(),
            keeps_going: false,
            notices: String::new(),
        }
    }

    /// Gives the lines that tell of them.
    pub fn note_deaths(&mut self, ranks: &[Rank], is_cut_off: bool) -> String {
        let cut = if is_cut_off { " cut=1" } else { "" };
        let notices =
            String::from_iter(ranks.iter().map(|rank| format!("cmd={} rank={rank}{cut}\n", deaths::NOTICE)));
        self.notices.push_str(&notices);
        if ranks.is_empty() { format!("cmd={}\n", deaths::NOTICE) } else { notices }
    }

    pub fn store(&mut self, key: String, value: String) {
        self.fresh.insert(key, value);
    }

    pub fn commit(&mut self) {
        self.values.extend(self.fresh.drain());
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Outside,
    Initialized,
    InBarrier,
    Finalized,
    Aborted,
}

/// What a request means beyond its reply.
#[derive(Debug, PartialEq)]
pub enum Event {
    Began,
    Put { key: String, value: String },
    Entered,
    Name { request: NameRequest },
    Reported { line: String },
    Aborted { code: i64, explained: bool },
    RanOpenMpi,
    Spawn { number: u32, request: Request },
    Verdict { number: u32, keeps: bool },
    Evict { rank: Rank, job: Option<u64> },
    Identified { job: u64 },
}

/// The conversation with one rank.
#[derive(Default)]
pub struct Session {
    app: usize,
    board: Option<Plan>,
    pub phase: Phase,
    /// It has passed a barrier since it last began.
    pub has_joined: bool,
    puts: u32,
    unfinished: Vec<u8>,
    /// Set in the middle of a spawn command.
    spawn: Option<Box<Reader>>,
    spawns: u32,
    /// The latest news of each spawn that is on trial, by its number.
    trials: HashMap<u32, Option<News>>,
    /// The reply that is owed, while the head is asked about a name.
    name_reply: Option<&'static str>,
    pub has_published: bool,
    pub watches_deaths: bool,
    /// Lines to send to the rank.
    pub replies: String,
}

impl Session {
    pub fn new(app: usize, board: Option<Plan>) -> Self {
        Self { app, board, ..Self::default() }
    }

    /// Handles bytes from the rank. An error completes a sentence about the rank.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        space: &mut Space,
        events: &mut Vec<Event>,
    ) -> Result<(), String> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            if let Some(reader) = &mut self.spawn {
                events.extend(reader.take(part).and_then(|request| self.finish_spawn(request)));
                continue;
            }
            self.unfinished.extend(part);
            if self.unfinished.len() > LINE_BYTES_MAX {
                return Err(format!("sent a PMI line of more than {LINE_BYTES_MAX} bytes"));
            }
            if part.ends_with(b"\n") && self.phase != Phase::Aborted {
                let line = std::mem::take(&mut self.unfinished);
                if line == spawning::OPENING && self.phase != Phase::InBarrier {
                    self.spawn = Some(Box::default());
                    continue;
                }
                events.extend(self.handle(&line, space).map_err(|cause| {
                    format!("sent {} to mpirun: {cause}", excerpt(String::from_utf8_lossy(&line).trim_end()))
                })?);
            }
        }
        Ok(())
    }

    pub fn leave_barrier(&mut self) {
        if self.phase == Phase::InBarrier {
            (self.phase, self.has_joined, self.puts) = (Phase::Initialized, true, 0);
            self.reply("barrier_out", &[]);
        }
    }

    pub fn answer(&mut self, answer: &NameAnswer) {
        let Some(command) = self.name_reply.take() else { return };
        match answer {
            NameAnswer::Done => self.reply(command, &[]),
            NameAnswer::Found { port } => self.reply(command, &[("port", port)]),
            NameAnswer::Refused { cause } => self.write(command, &[("rc", &1), ("msg", cause)]),
        }
    }

    fn ask_about_name(&mut self, line: &Line) -> Result<Event, Box<dyn std::error::Error>> {
        let service = line.require("service")?.to_owned();
        let (reply, request) = match line.command() {
            "publish_name" => {
                let port = line.require("port")?.to_owned();
                if port.contains(|c: char| c.is_ascii_control()) {
                    return Err("the port holds a control character".into());
                }
                self.has_published = true;
                ("publish_result", NameRequest::Publish { service, port })
            }
            "unpublish_name" => ("unpublish_result", NameRequest::Unpublish { service }),
            _ => ("lookup_result", NameRequest::LookUp { service }),
        };
        match self.name_reply.replace(reply) {
            None => Ok(Event::Name { request }),
            Some(_) => Err("its last request for a name has not been answered".into()),
        }
    }

    /// The first failure is the one to tell.
    pub fn note(&mut self, number: u32, news: News) {
        if let Some(latest @ (None | Some(News::Placed { .. }))) = self.trials.get_mut(&number) {
            *latest = Some(news);
        }
    }

    /// Answers at once, since the rank needs this socket for other things while its children start.
    fn finish_spawn(&mut self, request: Result<Request, String>) -> Option<Event> {
        self.spawn = None;
        let cause = match request {
            Ok(request) if self.trials.len() < TRIALS_MAX => {
                self.spawns = self.spawns.wrapping_add(1);
                let number = self.spawns;
                self.trials.extend(request.is_on_trial.then_some((number, None)));
                self.reply("spawn_result", &[("trial", &number)]);
                return Some(Event::Spawn { number, request });
            }
            Ok(_) => format!("a rank may have at most {TRIALS_MAX} spawns under way"),
            Err(cause) => cause,
        };
        self.write("spawn_result", &[("rc", &-1), ("failure", &Escaped(cause.as_bytes()))]);
        None
    }

    fn tell_news(&mut self, number: u32) {
        match self.trials.get(&number).cloned().flatten() {
            None => self.reply("dunlin_news", &[]),
            Some(News::Placed { sizes }) => {
                let sizes = Vec::from_iter(sizes.iter().map(u32::to_string)).join(",");
                self.reply("dunlin_news", &[("sizes", &sizes)]);
            }
            Some(News::Failed { line }) => {
                self.reply("dunlin_news", &[("failure", &Escaped(line.as_bytes()))])
            }
        }
    }

    fn handle(
        &mut self,
        bytes: &[u8],
        space: &mut Space,
    ) -> Result<Option<Event>, Box<dyn std::error::Error>> {
        let line = Line::parse(bytes)?;
        match line.command() {
            "abort" => {
                let code = line.number("exitcode")?;
                self.phase = Phase::Aborted;
                if line.get("library") == Some("openmpi") {
                    return Ok(Some(Event::RanOpenMpi));
                }
                return Ok(Some(Event::Aborted { code, explained: line.get("explained") == Some("1") }));
            }
            report::COMMAND => {
                return Ok(Some(Event::Reported { line: String::from_utf8_lossy(bytes).into_owned() }));
            }
            deaths::EVICT => {
                return Ok(Some(Event::Evict {
                    rank: Rank { number: line.number("rank")? },
                    job: line.number("job").ok(),
                }));
            }
            deaths::IDENTIFY => return Ok(Some(Event::Identified { job: line.number("job")? })),
            _ if self.phase == Phase::InBarrier => return Err("it is still in the PMI barrier".into()),
            // A rank may join again, or be a script that runs one MPI program after another.
            "init" => {
                let is_known = line.get("pmi_version") == Some("1");
                if is_known {
                    (self.phase, self.has_joined) = (Phase::Initialized, false);
                }
                let rc = if is_known { 0 } else { -1 };
                let board = self.board.filter(|_| is_known);
                let mut fields: Vec<(_, &dyn Display)> = vec![
                    ("pmi_version", &1),
                    ("pmi_subversion", &1),
                    ("rc", &rc),
                    (report::OFFER, &report::VERSION),
                    // Beyond PMI-1: it saves each rank a request.
                    ("kvsname", &space.name),
                ];
                fields.extend(board.as_ref().map(|plan| (board::OFFER, plan as &dyn Display)));
                fields.extend(space.keeps_going.then_some((deaths::OFFER, &1 as &dyn Display)));
                self.watches_deaths = false;
                self.write("response_to_init", &fields);
                return Ok(board.map(|_| Event::Began));
            }
            deaths::WATCH => {
                self.watches_deaths = true;
                self.replies.push_str(&space.notices);
            }
            "get_maxes" => self.reply(
                "maxes",
                &[
                    ("kvsname_max", &NAME_BYTES_MAX),
                    ("keylen_max", &KEY_BYTES_MAX),
                    ("vallen_max", &VALUE_BYTES_MAX),
                ],
            ),
            "get_appnum" => self.reply("appnum", &[("appnum", &{ self.app })]),
            "get_universe_size" => {
                self.reply("universe_size", &[("size", &space.universe_size.map_or(-1, i64::from))])
            }
            "get_my_kvsname" => self.reply("my_kvsname", &[("kvsname", &space.name)]),
            "put" => return Ok(self.put(line.require("key")?, line.require("value")?, space)),
            "get" => {
                let key = line.require("key")?;
                match space.values.get(key).or(space.fresh.get(key)) {
                    Some(value) => self.reply("get_result", &[("msg", &"success"), ("value", value)]),
                    None => self.write(
                        "get_result",
                        &[("rc", &-1), ("msg", &"key_not_found"), ("value", &"unknown")],
                    ),
                }
            }
            "barrier_in" => {
                self.phase = Phase::InBarrier;
                return Ok(Some(Event::Entered));
            }
            "publish_name" | "unpublish_name" | "lookup_name" => return self.ask_about_name(&line).map(Some),
            "dunlin_get_news" => self.tell_news(line.number("trial")?),
            "dunlin_verdict" => {
                let (number, keeps) = (line.number("trial")?, line.require("keep")? == "1");
                self.reply("dunlin_verdict_result", &[]);
                return Ok(self.trials.remove(&number).map(|_| Event::Verdict { number, keeps }));
            }
            "finalize" => {
                (self.phase, self.watches_deaths) = (Phase::Finalized, false);
                self.reply("finalize_ack", &[]);
            }
            _ => return Err("that PMI command is not supported".into()),
        }
        Ok(None)
    }

    fn put(&mut self, key: &str, value: &str, space: &mut Space) -> Option<Event> {
        let refusal = if key.len() > KEY_BYTES_MAX {
            "key_too_long"
        } else if value.len() > VALUE_BYTES_MAX {
            "value_too_long"
        } else if value.contains(|c: char| c.is_ascii_control()) {
            "control_character_in_value"
        } else if self.puts == PUTS_MAX {
            "too_many_puts_before_a_barrier"
        } else {
            self.puts += 1;
            space.store(key.to_owned(), value.to_owned());
            self.reply("put_result", &[("msg", &"success")]);
            return Some(Event::Put { key: key.to_owned(), value: value.to_owned() });
        };
        self.write("put_result", &[("rc", &-1), ("msg", &refusal)]);
        None
    }

    fn reply(&mut self, command: &'static str, fields: &[(&'static str, &dyn Display)]) {
        self.write(command, &[&[("rc", &0 as &dyn Display)], fields].concat());
    }

    fn write(&mut self, command: &'static str, fields: &[(&'static str, &dyn Display)]) {
        let written = write_line(&mut self.replies, command, fields);
        debug_assert!(written.is_ok(), "`put` admits only values that a line can carry");
    }
}
