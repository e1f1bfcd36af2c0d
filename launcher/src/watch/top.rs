//! The head's part in `--top`: it lets viewers in, has the ranks sampled while there are any, and sends them screens.
//!
//! Viewers come by an abstract Unix socket, which leaves nothing behind. A viewer says nothing, and gets text in which
//! each screen ends with [`END_OF_SCREEN`].

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::{Duration, Instant};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;

use crate::job::{HostId, WorldId};
use crate::link::{Outbox, Sample};
use crate::sys::{self, Watch};

/// Begins the socket's name. Then come the head's process id, a dash, and a number that nobody can take first.
pub const SOCKET_PREFIX: &str = "dunlin-top-";
pub const END_OF_SCREEN: u8 = 0;

const PERIOD: Duration = Duration::from_secs(1);
/// How long after the question a screen is made. A slower host shows as it was a period before.
const ANSWER_TIME: Duration = Duration::from_millis(200);
const STALE_AFTER: Duration = Duration::from_millis(2500);
/// The first question has ranks time their waits, which a sleeping one notices within a second. The second is the start
/// of the first stretch that is shown.
const QUESTIONS_BEFORE_A_SCREEN: u32 = 3;
const VIEWERS_MAX: usize = 16;
/// So that a flood of calls does not hold up the job.
const ACCEPTS_MAX: usize = 64;

#[derive(Default)]
pub struct Top {
    /// A job runs as well without.
    listener: Option<UnixListener>,
    /// After running out of descriptors, the listener is left alone until then.
    rests_until: Option<Instant>,
    viewers: Vec<(File, Outbox)>,
    /// How many questions there have been since the first viewer came, and when the last was.
    asked: Option<(u32, Instant)>,
    screen_due: Option<Instant>,
    samples: BTreeMap<(WorldId, HostId), (Instant, Vec<Sample>)>,
}

/// Whether the other end of a socket has this process's user.
pub fn is_same_user(socket: impl AsFd) -> bool {
    getsockopt(&socket, PeerCredentials).is_ok_and(|other| other.uid() == geteuid().as_raw())
}

impl Top {
    pub fn open() -> Self {
        let name = format!("{SOCKET_PREFIX}{}-{:016x}", std::process::id(), RandomState::new().hash_one(()));
        let listener = SocketAddr::from_abstract_name(name).and_then(|it| UnixListener::bind_addr(&it));
        Self {
            listener: listener.and_then(sys::nonblocking).ok().map(|it| OwnedFd::from(it).into()),
            ..Self::default()
        }
    }

    pub fn watch(&self, watch: &mut Watch) {
        self.listener
            .iter()
            .filter(|_| self.rests_until.is_none())
            .for_each(|listener| watch.readable(listener));
        for (socket, outbox) in &self.viewers {
            watch.readable(socket);
            outbox.watch(socket, watch);
        }
        watch.until(self.asked.map(|(_, at)| at + PERIOD));
        watch.until(self.screen_due);
    }

    /// Looks after the viewers, and tells whether the agents should be asked for samples.
    pub fn advance(&mut self, watch: &Watch, now: Instant) -> bool {
        self.viewers.retain_mut(|(socket, outbox)| {
            outbox.flush(socket);
            !watch.found(&*socket) || sys::read_ready(socket, &mut [0]).is_none()
        });
        self.rests_until.take_if(|at| *at <= now);
        if self.listener.as_ref().is_some_and(|listener| watch.found(listener)) {
            self.accept(now);
        }
        self.samples.retain(|_, (at, _)| now - *at < STALE_AFTER);
        if self.viewers.is_empty() {
            (self.asked, self.screen_due) = (None, None);
            return false;
        }
        let is_due = self.asked.is_none_or(|(_, at)| now >= at + PERIOD);
        if is_due {
            let count = self.asked.map_or(1, |(count, _)| count.saturating_add(1));
            self.asked = Some((count, now));
            self.screen_due = (count >= QUESTIONS_BEFORE_A_SCREEN).then(|| now + ANSWER_TIME);
        }
        is_due
    }

    fn accept(&mut self, now: Instant) {
        for caller in self.listener.iter().flat_map(|listener| listener.incoming().take(ACCEPTS_MAX)) {
            match caller {
                Ok(socket) if is_same_user(&socket) && self.viewers.len() < VIEWERS_MAX => {
                    self.viewers.extend(sys::nonblocking(socket).map(|socket| (socket, Outbox::default())))
                }
                Ok(_) => {}
                Err(error) => {
                    self.rests_until = (error.kind() != io::ErrorKind::WouldBlock).then(|| now + PERIOD);
                    break;
                }
            }
        }
    }

    pub fn hear(&mut self, world: WorldId, host: HostId, samples: Vec<Sample>, now: Instant) {
        self.samples.insert((world, host), (now, samples));
    }

    /// True once for each screen.
    pub fn wants_screen(&mut self, now: Instant) -> bool {
        self.screen_due.take_if(|at| *at <= now).is_some()
    }

    pub fn samples_of(&self, world: WorldId) -> impl Iterator<Item = &Sample> {
        let hosts = (world, HostId { index: 0 })..=(world, HostId { index: u32::MAX });
        self.samples.range(hosts).flat_map(|(_, (_, samples))| samples)
    }

    /// A viewer that has not read the last screen misses this one.
    pub fn show(&mut self, screen: &str) {
        for (socket, outbox) in self.viewers.iter_mut().filter(|(_, outbox)| outbox.is_empty()) {
            outbox.push(screen.as_bytes());
            outbox.push(&[END_OF_SCREEN]);
            outbox.flush(socket);
        }
    }
}
