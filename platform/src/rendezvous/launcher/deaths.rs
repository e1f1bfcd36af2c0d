//! What a launcher that outlives deaths says of them. Its notices come between the replies, at any time.

use std::io::{self, BufRead};

use dunlin_core::transport::Loss;
use dunlin_pmi::{Line, deaths};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::Launcher;

/// What the launcher has told so far.
#[derive(Default)]
pub struct Deaths {
    /// Ranks of this world, in an order that is the same for all.
    pub ranks: Vec<(u32, Loss)>,
    /// How many of them had died when the last barrier was passed.
    pub before_barrier: usize,
    /// A process of another world has died, since this was last taken.
    pub is_any_abroad: bool,
    pub is_launcher_gone: bool,
}

impl Deaths {
    /// Returns whether the line is a notice.
    pub(super) fn hear(&mut self, line: &[u8]) -> bool {
        let Some(notice) = Line::parse(line).ok().filter(|line| line.command() == deaths::NOTICE) else {
            return false;
        };
        match notice.number("rank") {
            Ok(rank) => self
                .ranks
                .push((rank, if notice.get("cut").is_some() { Loss::Unreachable } else { Loss::Died })),
            Err(_) => self.is_any_abroad = true,
        }
        true
    }
}

/// With its end, if it is whole.
fn first_line(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[..=bytes.iter().position(|&byte| byte == b'\n')?])
}

pub(super) fn begins_with_notice(bytes: &[u8]) -> bool {
    first_line(bytes).is_some_and(|line| Deaths::default().hear(line))
}

impl Launcher {
    pub(super) fn watch_deaths(&mut self) -> io::Result<()> {
        self.deaths = Some(Deaths::default());
        self.tell(deaths::WATCH, &[])
    }

    /// Takes in the notices that have come, without waiting. A reply stays in the socket, for whoever sleeps on that.
    pub fn read_notices(&mut self) {
        let Some(deaths) = &mut self.deaths else { return };
        while let Some(line) = first_line(self.socket.buffer()).filter(|line| deaths.hear(line)) {
            self.socket.consume(line.len());
        }
        // The rest of a line that is partly in the buffer follows at once.
        if !self.socket.buffer().is_empty() && first_line(self.socket.buffer()).is_none() {
            let mut line = Vec::new();
            let _ = self.socket.read_until(b'\n', &mut line);
            if deaths.hear(&line) {
                return self.read_notices();
            }
            self.early_reply = line;
        }
        let mut bytes = [0; 64];
        while self.socket.buffer().is_empty() {
            let peeked = recv(self.socket.get_ref(), &mut bytes, RecvFlags::PEEK | RecvFlags::DONTWAIT);
            deaths.is_launcher_gone = !matches!(peeked, Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR));
            let line = peeked.ok().and_then(|(len, _)| first_line(&bytes[..len]));
            let Some(len) = line.filter(|line| deaths.hear(line)).map(<[u8]>::len) else { return };
            let _ = recv(self.socket.get_ref(), &mut bytes[..len], RecvFlags::DONTWAIT);
        }
    }

    /// Whether anything has come that the descriptor will not show.
    pub fn has_buffered(&self) -> bool {
        !self.socket.buffer().is_empty()
    }

    /// Asks for a rank to be killed, of this world or of another job if the launcher has started that too.
    pub fn evict(&mut self, rank: u32, job: Option<u64>) {
        let job = job.map(|job| format!(" job={job}")).unwrap_or_default();
        // A launcher that has gone has ended all ranks.
        let _ = self.send_bytes(format!("cmd={} rank={rank}{job}\n", deaths::EVICT).as_bytes());
    }

    pub fn identify(&mut self, job: u64) -> io::Result<()> {
        if self.takes_reports { self.tell(deaths::IDENTIFY, &[("job", &job)]) } else { Ok(()) }
    }
}
