//! The rank's end of the PMI-1 wire protocol.

mod deaths;

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::task::Poll;

use dunlin_pmi::{Line, write_line};
use dunlin_pmi::{board, report};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};

use self::deaths::Deaths;
use super::{ABORT_GRACE, Rendezvous};
use crate::board::{OwnBoard, peek_file};
use crate::error::Doing;
use crate::{InitError, Rank};

/// Far beyond the longest process mapping.
const LONGEST_REPLY: u64 = 64 << 20;

pub struct Launcher {
    pub rank: u32,
    pub size: u32,
    /// How many times this process has joined and left before.
    pub round: u32,
    /// It is Dunlin's own, and knows what an idle rank has to say.
    pub takes_reports: bool,
    /// Until the engine takes it.
    pub board: Option<OwnBoard>,
    socket: BufReader<UnixStream>,
    space: String,
    reply: Vec<u8>,
    pub is_in_barrier: bool,
    look_up: LookUp,
    /// Dunlin's launcher takes several requests at once, so puts leave with their barrier.
    held_puts: String,
    /// `None` unless the job outlives deaths.
    pub deaths: Option<Deaths>,
    /// One that was read in the search for notices.
    early_reply: Vec<u8>,
}

/// A `get` that nobody waits for. PMI-1 takes one request at a time, so any other first reads its reply.
enum LookUp {
    None,
    Asked,
    Answered(io::Result<String>),
}

impl Launcher {
    pub fn greet(socket: UnixStream, rank: u32, size: u32) -> Result<Self, InitError> {
        let socket = BufReader::with_capacity(1 << 10, socket);
        let mut launcher = Self {
            rank,
            size,
            round: 0,
            takes_reports: false,
            board: None,
            socket,
            space: String::new(),
            reply: Vec::new(),
            is_in_barrier: false,
            look_up: LookUp::None,
            held_puts: String::new(),
            deaths: None,
            early_reply: Vec::new(),
        };
        launcher.tell("init", &[("pmi_version", &1), ("pmi_subversion", &1)]).doing("greet the launcher")?;
        let boards = peek_file(launcher.socket.get_ref());
        let greeting = launcher.reply().doing("greet the launcher")?;
        let board = boards.and_then(|file| OwnBoard::map(file, greeting.number(board::OFFER).ok()?));
        let takes_reports = greeting.number(report::OFFER) == Ok(report::VERSION);
        let keeps_going = greeting.get(dunlin_pmi::deaths::OFFER).is_some();
        let space = match greeting.get("kvsname") {
            Some(space) => Ok(space),
            None => launcher
                .ask("get_my_kvsname", &[])
                .and_then(|reply| reply.require("kvsname").map_err(io::Error::other)),
        };
        launcher.space = space.doing("learn the job's name")?.to_owned();
        (launcher.takes_reports, launcher.board) = (takes_reports, board);
        if keeps_going {
            launcher.watch_deaths().doing("ask to be told of deaths")?;
        }
        Ok(launcher)
    }

    /// Whether it is Dunlin's own, and spawns as this version asks.
    pub fn is_dunlin(&mut self) -> bool {
        self.space.starts_with("dunlin_")
            && matches!(self.get("dunlin-spawn"), Ok(Some(version)) if version == "1")
    }

    /// The name of the job's key-value space, which also tells one launcher from another.
    pub fn space(&self) -> &str {
        &self.space
    }

    /// A launcher that has gone is an error, and no SIGPIPE.
    pub fn send(&mut self, lines: &str) -> io::Result<()> {
        self.await_look_up();
        self.send_bytes(lines.as_bytes())
    }

    fn send_bytes(&mut self, mut rest: &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            rest = &rest[retry_on_intr(|| send(self.socket.get_ref(), rest, SendFlags::NOSIGNAL))?..];
        }
        Ok(())
    }

    /// For a line that gets no reply, and is not worth waiting for.
    pub fn send_unless_full(&mut self, line: &str) {
        // Linux takes so short a line whole or not at all, but does not promise to.
        if let Ok(sent) =
            send(self.socket.get_ref(), line.as_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT)
        {
            let _ = self.send_bytes(&line.as_bytes()[sent..]);
        }
    }

    pub fn hang_up(&mut self) {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Both);
    }

    pub fn tell(&mut self, command: &'static str, fields: &[(&'static str, &dyn Display)]) -> io::Result<()> {
        let mut line = String::new();
        write_line(&mut line, command, fields).map_err(io::Error::other)?;
        self.send(&line)
    }

    pub fn ask(
        &mut self,
        command: &'static str,
        fields: &[(&'static str, &dyn Display)],
    ) -> io::Result<Line<'_>> {
        self.tell(command, fields)?;
        self.reply()
    }

    /// Even one that reports a failure.
    pub fn any_reply(&mut self) -> io::Result<Line<'_>> {
        self.reply.clear();
        self.reply.append(&mut self.early_reply);
        while self.reply.is_empty()
            && (&mut self.socket).take(LONGEST_REPLY).read_until(b'\n', &mut self.reply)? > 0
        {
            if self.deaths.as_mut().is_some_and(|deaths| deaths.hear(&self.reply)) {
                self.reply.clear();
            }
        }
        if !self.reply.ends_with(b"\n") {
            return Err(io::Error::other("the launcher has gone"));
        }
        Line::parse(&self.reply).map_err(io::Error::other)
    }

    fn reply(&mut self) -> io::Result<Line<'_>> {
        self.any_reply()?;
        match Line::parse(&self.reply).map_err(io::Error::other)? {
            reply if reply.succeeded() => Ok(reply),
            _ => Err(io::Error::other(format!(
                "the launcher says `{}`",
                self.reply.trim_ascii().escape_ascii()
            ))),
        }
    }

    /// Whether a reply can be read without waiting, or the launcher has gone.
    fn has_reply(&mut self) -> bool {
        let mut bytes = [0; 2048];
        loop {
            self.read_notices();
            if !self.early_reply.is_empty() || self.socket.buffer().contains(&b'\n') {
                return true;
            }
            match recv(self.socket.get_ref(), &mut bytes, RecvFlags::PEEK | RecvFlags::DONTWAIT) {
                Ok((len, _)) if self.deaths.is_some() && deaths::begins_with_notice(&bytes[..len]) => {}
                Ok((len, _)) => return len == 0 || len == bytes.len() || bytes[..len].contains(&b'\n'),
                Err(error) => return !matches!(error, Errno::AGAIN | Errno::INTR),
            }
        }
    }

    fn ask_for(&mut self, key: &str) -> io::Result<()> {
        let space = self.space.clone();
        self.tell("get", &[("kvsname", &space), ("key", &key)])
    }

    fn value(&mut self) -> io::Result<String> {
        Ok(self.reply()?.require("value").map_err(io::Error::other)?.to_owned())
    }

    fn await_look_up(&mut self) {
        if matches!(self.look_up, LookUp::Asked) {
            self.look_up = LookUp::Answered(self.value());
        }
    }

    /// Gets a value without waiting. Call it with the same key until it is ready.
    pub fn poll_get(&mut self, key: &str) -> Poll<io::Result<String>> {
        if matches!(self.look_up, LookUp::Asked) && self.has_reply() {
            self.await_look_up();
        }
        match std::mem::replace(&mut self.look_up, LookUp::None) {
            LookUp::Answered(value) => return Poll::Ready(value),
            LookUp::None => self.ask_for(key)?,
            LookUp::Asked => {}
        }
        self.look_up = LookUp::Asked;
        Poll::Pending
    }

    /// It is readable when a reply has come.
    pub fn descriptor(&self) -> RawFd {
        self.socket.get_ref().as_raw_fd()
    }

    pub fn application(&mut self) -> Option<u32> {
        self.ask("get_appnum", &[]).ok()?.number("appnum").ok()
    }

    pub fn universe_size(&mut self) -> Option<u32> {
        self.ask("get_universe_size", &[]).ok()?.number("size").ok()
    }

    pub fn finalize(&mut self) {
        // A launcher that has gone needs no goodbye.
        let _ = self.ask("finalize", &[]);
    }

    pub fn duplicate_socket(&self) -> io::Result<UnixStream> {
        self.socket.get_ref().try_clone()
    }
}

impl Rendezvous for Launcher {
    fn rank(&self) -> Rank {
        Rank(self.rank)
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        let space = self.space.clone();
        let fields: [(_, &dyn Display); 3] = [("kvsname", &space), ("key", &key), ("value", &value)];
        if self.takes_reports {
            return write_line(&mut self.held_puts, "put", &fields).map_err(io::Error::other);
        }
        self.ask("put", &fields).map(drop)
    }

    /// PMI tells a missing key only by an error.
    fn get(&mut self, key: &str) -> io::Result<Option<String>> {
        self.ask_for(key)?;
        self.value().map(Some)
    }

    fn barrier(&mut self, _: u32, wait: bool) -> io::Result<bool> {
        if !std::mem::replace(&mut self.is_in_barrier, true) {
            let puts = std::mem::take(&mut self.held_puts);
            self.send(&format!("{puts}cmd=barrier_in\n"))?;
            for _ in puts.lines() {
                self.reply()?;
            }
        }
        if !wait && !self.has_reply() {
            return Ok(false);
        }
        self.is_in_barrier = false;
        self.reply()?;
        self.deaths.iter_mut().for_each(|deaths| deaths.before_barrier = deaths.ranks.len());
        Ok(true)
    }

    /// `is_explained` asks Dunlin's launcher not to add a line of its own.
    fn abort(&mut self, status: i32, is_explained: bool) {
        let fields: [(_, &dyn Display); 2] = [("exitcode", &status), ("explained", &1)];
        // The limit comes first, since a look-up may be under way.
        if self.socket.get_ref().set_read_timeout(Some(ABORT_GRACE)).is_ok()
            && self.tell("abort", &fields[..1 + usize::from(is_explained)]).is_ok()
        {
            // Exiting at once could be seen first, as a plain failure, and would look like a death to peers.
            let _ = self.any_reply();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn puts_leave_with_their_barrier_which_reports_a_refusal() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        writeln!(theirs, "cmd=response_to_init {}={} kvsname=job", report::OFFER, report::VERSION).unwrap();
        let mut launcher = Launcher::greet(ours, 0, 2).unwrap();
        launcher.put("a", "1").and_then(|()| launcher.put("b", "2")).unwrap();
        writeln!(theirs, "cmd=put_result rc=0\ncmd=put_result rc=-1 msg=too_long").unwrap();
        assert!(launcher.barrier(0, true).unwrap_err().to_string().contains("too_long"));
        let sent = Vec::from_iter(BufReader::new(theirs).lines().skip(1).take(3).map(Result::unwrap));
        assert_eq!(
            sent,
            ["cmd=put kvsname=job key=a value=1", "cmd=put kvsname=job key=b value=2", "cmd=barrier_in"]
        );
    }

    #[test]
    fn a_look_up_never_waits_and_keeps_its_reply_from_other_requests() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let mut say = |text: &str| theirs.write_all(text.as_bytes()).unwrap();
        say("cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=job\n");
        let mut launcher = Launcher::greet(ours, 0, 2).unwrap();
        assert!(launcher.poll_get("a").is_pending());
        say("cmd=get_result rc=0 val");
        assert!(launcher.poll_get("a").is_pending());
        say("ue=first\n");
        assert_eq!(launcher.poll_get("a").map(Result::unwrap), Poll::Ready("first".into()));

        assert!(launcher.poll_get("b").is_pending());
        say("cmd=get_result rc=0 value=second\ncmd=appnum appnum=7\n");
        assert_eq!(launcher.application(), Some(7));
        assert_eq!(launcher.poll_get("b").map(Result::unwrap), Poll::Ready("second".into()));
    }
}
