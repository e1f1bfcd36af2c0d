//! Messages over a byte stream, between an agent and its parent.
//!
//! The agent speaks first, with a greeting line that is searched for, because a login script may print
//! before it. After that each message is a 32-bit length and a body in [`postcard`]'s format.

mod counts;
pub mod liveness;
mod message;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sys::{self, Watch};
pub use counts::{CallTimes, Events, Flow, Record, Sample, Traffic};
pub use message::{
    Down, NameAnswer, NameRequest, OUTPUT_WINDOW, Question, Sighting, Sightings, Stillness, Stop, Stream, Up,
};

const GREETING: &str = "dunlin agent, protocol ";
const PROTOCOL: &str = "8";
const CHATTER_BYTES_MAX: usize = 1 << 20;
/// The job with its staged files is the largest message.
pub const MESSAGE_BYTES_MAX: usize = 1 << 30;

/// Bytes that wait for room in a nonblocking descriptor. Large pieces are shared between links.
#[derive(Default)]
pub struct Outbox {
    pieces: VecDeque<Rc<Vec<u8>>>,
    /// How much of the first piece is gone.
    sent: usize,
    tail: Vec<u8>,
}

impl Outbox {
    pub fn push(&mut self, bytes: &[u8]) {
        self.tail.extend(bytes);
    }

    pub fn push_shared(&mut self, piece: Rc<Vec<u8>>) {
        self.seal();
        self.pieces.push_back(piece);
    }

    pub fn send(&mut self, message: &impl Serialize) {
        frame(message, &mut self.tail);
    }

    pub fn greet(&mut self) {
        self.push(format!("{GREETING}{PROTOCOL}\n").as_bytes());
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.tail.is_empty()
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.pieces.push_back(Rc::new(std::mem::take(&mut self.tail)));
        }
    }

    /// Writes what fits, and tells whether anything did. If the reader is gone, the bytes are dropped.
    pub fn flush(&mut self, mut to: &File) -> bool {
        self.seal();
        let mut progress = false;
        while let Some(piece) = self.pieces.front() {
            match to.write(&piece[self.sent..]) {
                Ok(count) => (self.sent, progress) = (self.sent + count, true),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break,
                Err(_) => self.sent = piece.len(),
            }
            if self.sent == piece.len() {
                self.pieces.pop_front();
                self.sent = 0;
            }
        }
        progress
    }

    pub fn watch(&self, to: impl AsFd, watch: &mut Watch) {
        if !self.is_empty() {
            watch.writable(to);
        }
    }
}

/// Appends `message` as it travels.
pub fn frame(message: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    *out = postcard::to_extend(message, std::mem::take(out)).expect("every sequence knows its length");
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Bytes that have arrived and are not yet a whole message.
#[derive(Default)]
pub struct Inbox {
    bytes: Vec<u8>,
    taken: usize,
    pub closed: bool,
    /// Ticks since the last byte came.
    pub silence: u32,
}

impl Inbox {
    /// Reads once, and tells whether there may be more.
    pub fn fill(&mut self, from: &File, scratch: &mut [u8]) -> bool {
        let Some(bytes) = sys::read_ready(from, scratch) else { return false };
        self.closed = bytes.is_empty();
        self.push(bytes);
        !self.closed
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.taken > 0 {
            self.bytes = self.bytes.split_off(std::mem::take(&mut self.taken));
        }
        self.bytes.extend(bytes);
        self.silence = 0;
    }

    /// Skips to the end of the greeting, and tells whether it has come.
    pub fn take_greeting(&mut self) -> Result<bool, String> {
        let mut end = 0;
        for line in self.bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            end += line.len();
            match String::from_utf8_lossy(line).rsplit_once(GREETING).map(|(_, version)| version) {
                Some(version) if version.trim_end_matches('\n') == PROTOCOL => {
                    self.taken = end;
                    return Ok(true);
                }
                Some(version) if version.ends_with("\r\n") => {
                    return Err("the remote shell passes data through a terminal; turn that off".into());
                }
                Some(version) => {
                    return Err(format!(
                        "its mpirun speaks protocol {}, and this one {PROTOCOL}; install one version or use --stage",
                        version.trim().escape_debug()
                    ));
                }
                None => {}
            }
        }
        if self.bytes.len() > CHATTER_BYTES_MAX {
            return Err(format!(
                "the remote shell printed over {CHATTER_BYTES_MAX} bytes and started no agent"
            ));
        }
        Ok(false)
    }

    pub fn next<M: DeserializeOwned>(&mut self) -> Result<Option<M>, String> {
        let garbled = || "its link carried something that is not a message".to_owned();
        let Some((length, rest)) = self.bytes[self.taken..].split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        if length > MESSAGE_BYTES_MAX {
            return Err(garbled());
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.taken += 4 + length;
        let Ok((message, [])) = postcard::take_from_bytes(body) else { return Err(garbled()) };
        Ok(Some(message))
    }
}
