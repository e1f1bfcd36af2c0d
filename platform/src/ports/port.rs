//! A port, and how a call to it becomes a line.
//!
//! The caller sends the last proof of the [handshake](dunlin_backends::handshake) at just one of the addresses that
//! it has tried, and so *commits* to that. Nothing else is sent before the proofs.
//!
//! A port answers only during a call that concerns it. Until then, callers wait in the kernel.

mod call;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, io};

use dunlin_backends::handshake::{Greeted, Hello, Proof, Secret};
use dunlin_uring_tcp::random;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, Shutdown, SocketFlags, accept_with, send, shutdown};

pub(super) use self::call::{call, call_with};
use super::PortError;
use super::line::{Line, Wait, read_some};
use super::name::PortName;
use super::waiting::WaitMode;
use crate::TcpOptions;
use crate::local_socket::host_key;
use crate::local_socket::{NONBLOCKING, listening};
use crate::network::Vigil;

/// What both ends of a call agree that it is.
const CLAIM: &[u8] = b"port";

/// More callers than this wait in the kernel, and take no descriptor.
const MAX_CALLERS: usize = 32;
/// When the port is that full, a silent caller gives way at once, and calls again if it is genuine. One that
/// has been welcomed does after this long, if no caller is ready.
const GRACE: Duration = Duration::from_secs(5);
const ACCEPTS_PER_TURN: usize = 256;
/// How long a caller that has been welcomed can put off the deadline of an accept.
const TIME_TO_COMMIT: Duration = Duration::from_millis(20);
/// A thread that waits looks again this often: another may have taken in a caller, or closed the port.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

fn is_ready(descriptor: BorrowedFd, events: PollFlags) -> bool {
    poll(&mut [PollFd::from_borrowed_fd(descriptor, events)], Some(&Timespec::default())) == Ok(1)
}

enum Stage {
    Stranger,
    Welcomed(Greeted),
    Committed,
}

struct Caller {
    socket: OwnedFd,
    stage: Stage,
    since: Instant,
    heard: Vec<u8>,
}

impl Caller {
    /// Takes the handshake as far as the caller's bytes allow. `None` if it is to be hung up on.
    fn advance(&mut self, secret: &Secret) -> Option<()> {
        let socket = self.socket.as_fd();
        if matches!(self.stage, Stage::Stranger)
            && read_some(socket, &mut self.heard, size_of::<Hello>()).ok()?
        {
            let (greeted, welcome) =
                Greeted::answer(secret, CLAIM, self.heard.first_chunk()?, random().ok()?).ok()?;
            (send(socket, &welcome, SendFlags::NOSIGNAL) == Ok(welcome.len())).then_some(())?;
            (self.stage, self.since) = (Stage::Welcomed(greeted), Instant::now());
            self.heard.clear();
        }
        if let Stage::Welcomed(greeted) = &self.stage
            && read_some(socket, &mut self.heard, size_of::<Proof>()).ok()?
        {
            greeted.verify(self.heard.first_chunk()?).ok()?;
            self.stage = Stage::Committed;
        }
        // One that has given up, or died, while it waited its turn is nobody's concern.
        (!matches!(self.stage, Stage::Committed) || !is_ready(socket, PollFlags::RDHUP)).then_some(())
    }
}

struct Queue {
    listeners: Vec<OwnedFd>,
    /// In the order of their coming.
    callers: Vec<Caller>,
    /// Shows the transport that a port is open.
    _token: Arc<()>,
    process: u32,
}

impl Drop for Queue {
    /// A forked child has the sockets too, and must neither keep the port open nor close it.
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // Those that have ended already need no more.
            self.listeners.iter().for_each(|listener| _ = shutdown(listener, Shutdown::Both));
        }
    }
}

impl Queue {
    /// Takes in callers, and returns the index of the first whose handshake is over.
    fn tend(&mut self, secret: &Secret) -> io::Result<Option<usize>> {
        self.callers.retain_mut(|caller| caller.advance(secret).is_some());
        // Each listener has its turn, so that a stream of local callers does not keep out the others.
        self.listeners.rotate_left(1);
        for listener in &self.listeners {
            for _ in 0..ACCEPTS_PER_TURN {
                if !self.has_room() {
                    break;
                }
                let socket = match accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                    Ok(socket) => socket,
                    Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) if self.first().is_none() => {
                        return Err(error.into());
                    }
                    // Linux also reports the network errors of a single caller here.
                    Err(_) => break,
                };
                let mut caller =
                    Caller { socket, stage: Stage::Stranger, since: Instant::now(), heard: Vec::new() };
                if caller.advance(secret).is_some() {
                    if let Some(idler) = self.idler().filter(|_| self.callers.len() >= MAX_CALLERS) {
                        self.callers.remove(idler);
                    }
                    self.callers.push(caller);
                }
            }
        }
        Ok(self.first())
    }

    /// The caller that gives way if the port is full.
    fn idler(&self) -> Option<usize> {
        let silent = self.callers.iter().position(|caller| matches!(caller.stage, Stage::Stranger));
        let stalled = || self.callers.iter().position(|caller| caller.since.elapsed() > GRACE);
        silent.or_else(|| stalled().filter(|_| self.first().is_none()))
    }

    fn has_room(&self) -> bool {
        self.callers.len() < MAX_CALLERS || self.idler().is_some()
    }

    fn first(&self) -> Option<usize> {
        self.callers.iter().position(|caller| matches!(caller.stage, Stage::Committed))
    }

    fn watch(&self, vigil: &mut Vigil) {
        let listeners = self.listeners.iter().filter(|_| self.has_room());
        let sockets = listeners.chain(self.callers.iter().map(|caller| &caller.socket));
        sockets.for_each(|socket| vigil.watch(socket.as_fd(), PollFlags::IN));
    }

    /// A deadline, or a little later if a caller was already waiting then and is about to commit.
    fn put_off(&self, deadline: Instant) -> Instant {
        let welcomed = self.callers.iter().find(|caller| matches!(caller.stage, Stage::Welcomed(_)));
        welcomed.map_or(deadline, |caller| deadline.max(caller.since + TIME_TO_COMMIT))
    }
}

/// A place at which other jobs can [connect](crate::Mpi::connect) to this process. Dropping it closes it.
///
/// Callers queue up until they are [accepted](crate::Mpi::accept).
pub struct Port {
    name: PortName,
    text: String,
    pub(super) secret: Secret,
    /// `None` once it is closed.
    queue: Arc<Mutex<Option<Queue>>>,
    /// It is no [share](Self::share).
    is_owner: bool,
}

impl Port {
    pub(super) fn open(options: &TcpOptions, token: Arc<()>) -> Result<Self, PortError> {
        let open = || {
            let (listeners, addresses) = dunlin_uring_tcp::plain::listen(options)?;
            let secret = u128::from_le_bytes(random()?);
            let name = PortName { host: host_key(), secret, sockets: addresses };
            let listeners =
                listeners.into_iter().map(OwnedFd::from).chain([listening(&name.socket(), NONBLOCKING)?]);
            let queue = Queue {
                listeners: listeners.collect(),
                callers: Vec::new(),
                _token: token,
                process: std::process::id(),
            };
            Ok(Self {
                text: name.to_string(),
                secret: name.handshake_secret(),
                name,
                queue: Arc::new(Mutex::new(Some(queue))),
                is_owner: true,
            })
        };
        open().map_err(PortError::cannot("open a port"))
    }

    /// All that is needed to connect: under 700 printable characters, with no space. It holds the port's
    /// secret, so whoever has it can get in.
    pub fn name(&self) -> &str {
        &self.text
    }

    /// The same in at most `len` characters, which should be 128 or more. It may have only the host's best addresses.
    pub fn name_within(&self, len: usize) -> String {
        self.name.within(len)
    }

    /// Closes it now. Those who wait to connect fail, and within a second so does an accept.
    pub fn close(&self) {
        *self.queue() = None;
    }

    /// Another handle to it, which does not keep it open.
    pub(super) fn share(&self) -> Self {
        let Self { name, text, secret, queue, .. } = self;
        Self {
            name: name.clone(),
            text: text.clone(),
            secret: secret.clone(),
            queue: queue.clone(),
            is_owner: false,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.queue().is_none()
    }

    fn queue(&self) -> MutexGuard<'_, Option<Queue>> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in callers, and shows `look` the queue with the first that is ready.
    fn tend<R>(&self, look: impl FnOnce(&mut Queue, Option<usize>) -> R) -> Result<R, PortError> {
        let mut queue = self.queue();
        let queue = queue.as_mut().ok_or_else(|| PortError::BadPort("the port has been closed".into()))?;
        let first = queue.tend(&self.secret).map_err(PortError::cannot("take a call at the port"))?;
        Ok(look(queue, first))
    }

    pub(super) fn has_caller(&self) -> Result<bool, PortError> {
        self.tend(|_, first| first.is_some())
    }

    /// Has `vigil` end when a caller has something to say.
    pub(super) fn watch(&self, vigil: &mut Vigil) {
        self.queue().iter().for_each(|queue| queue.watch(vigil));
    }

    /// Waits until there is a caller to answer, or the deadline, and says whether there is.
    pub(super) async fn await_caller(
        &self,
        mode: WaitMode<'_>,
        deadline: Option<Instant>,
    ) -> Result<bool, PortError> {
        loop {
            let (first, deadline) =
                self.tend(|queue, first| (first, deadline.map(|at| queue.put_off(at))))?;
            let now = Instant::now();
            if first.is_some() || deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(first.is_some());
            }
            mode.pause(deadline.into_iter().chain([now + LOOK_INTERVAL]).min(), |vigil| self.watch(vigil))
                .await?;
        }
    }

    /// A line to the next caller, who must come by the `deadline`. From `to_finish` on it must not stall either.
    pub(super) async fn answer<'m>(
        port: Option<&Self>,
        mode: WaitMode<'m>,
        deadline: Option<Instant>,
        to_finish: Option<Instant>,
    ) -> Result<Line<'m>, PortError> {
        let closed = "the root has no such port open; it must accept at one that it opened itself";
        let port = port.ok_or_else(|| PortError::BadPort(closed.into()))?;
        while port.await_caller(mode, deadline).await? {
            if let Some(caller) = port.tend(|queue, first| first.map(|first| queue.callers.remove(first)))? {
                return Line::new(caller.socket, Wait::Serving(port.share().into(), to_finish), mode);
            }
        }
        Err(PortError::TimedOut("nobody connected to the port within the timeout".into()))
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if self.is_owner {
            self.close();
        }
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").field("addresses", &self.name.sockets).finish_non_exhaustive()
    }
}
