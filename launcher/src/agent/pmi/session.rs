//! The server's side of PMI-1, free of I/O.

use std::collections::HashMap;
use std::fmt::Display;

use dunlin_backends::pmi::{Line, write_line};

use crate::hosts::excerpt;

const NAME_BYTES_MAX: usize = 256;
const KEY_BYTES_MAX: usize = 64;
const VALUE_BYTES_MAX: usize = 1024;
const LINE_BYTES_MAX: usize = 4096;
/// What one rank may put between two barriers.
const PUTS_MAX: u32 = 4096;

/// A job's key-value space, of which every host has a copy.
pub struct Space {
    name: String,
    universe_size: u32,
    values: HashMap<String, String>,
    /// Put since the last barrier. Kept apart, so that a fast rank cannot change what a slow one reads.
    fresh: HashMap<String, String>,
}

impl Space {
    pub fn new(name: String, universe_size: u32, process_mapping: String) -> Self {
        let values = HashMap::from([("PMI_process_mapping".to_owned(), process_mapping)]);
        Self { name, universe_size, values, fresh: HashMap::new() }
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
    Put { key: String, value: String },
    Entered,
    Aborted { code: i64, explained: bool },
}

/// The conversation with one rank.
#[derive(Default)]
pub struct Session {
    app: usize,
    pub phase: Phase,
    puts: u32,
    unfinished: Vec<u8>,
    /// Lines to send to the rank.
    pub replies: String,
}

impl Session {
    pub fn new(app: usize) -> Self {
        Self { app, ..Self::default() }
    }

    /// Handles bytes from the rank. An error completes a sentence about the rank.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        space: &mut Space,
        events: &mut Vec<Event>,
    ) -> Result<(), String> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(part);
            if self.unfinished.len() > LINE_BYTES_MAX {
                return Err(format!("sent a PMI line of more than {LINE_BYTES_MAX} bytes"));
            }
            if part.ends_with(b"\n") && self.phase != Phase::Aborted {
                let line = std::mem::take(&mut self.unfinished);
                events.extend(self.handle(&line, space).map_err(|cause| {
                    format!("sent {} to mpirun: {cause}", excerpt(String::from_utf8_lossy(&line).trim_end()))
                })?);
            }
        }
        Ok(())
    }

    pub fn leave_barrier(&mut self) {
        if self.phase == Phase::InBarrier {
            (self.phase, self.puts) = (Phase::Initialized, 0);
            self.reply("barrier_out", &[]);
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
                return Ok(Some(Event::Aborted { code, explained: line.get("explained") == Some("1") }));
            }
            _ if self.phase == Phase::InBarrier => return Err("it is still in the PMI barrier".into()),
            // A rank that is a script may run one MPI program after another.
            "init" => {
                let is_known = line.get("pmi_version") == Some("1");
                if is_known {
                    self.phase = Phase::Initialized;
                }
                let rc = if is_known { 0 } else { -1 };
                self.write("response_to_init", &[("pmi_version", &1), ("pmi_subversion", &1), ("rc", &rc)]);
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
            "get_universe_size" => self.reply("universe_size", &[("size", &space.universe_size)]),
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
            "finalize" => {
                self.phase = Phase::Finalized;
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
