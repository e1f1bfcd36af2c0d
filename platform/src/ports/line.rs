//! The way between the roots of two groups, over which they swap messages in step.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use dunlin_uring_tcp::plain::Watched;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, SocketType, getpeername, recv, send, sockopt};

use super::waiting::WaitMode;
use super::{Deadline, Port, PortError};
use crate::{Argument, Communicator, Error, Rank, Tag};

/// Starts every message. Its last byte is the version of the meeting's protocol.
const MARK: [u8; 4] = *b"Dun\x02";
const HEADER: usize = MARK.len() + size_of::<u32>();
/// Room for about a million members in each group.
const LONGEST_MESSAGE: usize = 1 << 30;

/// How long a caller may be silent in a meeting while that holds its server up.
pub(super) const STALL: Duration = Duration::from_secs(5);

/// Reads what has arrived, until `bytes` holds `len`, and returns whether it does. It never reads further.
pub(super) fn read_some(socket: BorrowedFd, bytes: &mut Vec<u8>, len: usize) -> io::Result<bool> {
    let mut space = [0; 4096];
    while bytes.len() < len {
        let wanted = space.len().min(len - bytes.len());
        match recv(socket, &mut space[..wanted], RecvFlags::DONTWAIT) {
            Ok((0, _)) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it hung up")),
            Ok((read, _)) => bytes.extend(&space[..read]),
            Err(Errno::AGAIN) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(true)
}

pub(super) fn timed_out() -> PortError {
    let text = "the port did not accept in time; allow more with `timeout` or DUNLIN_CONNECT_TIMEOUT";
    PortError::TimedOut(text.into())
}

/// What the other end is doing while we wait for its message.
pub(super) enum Wait {
    /// It may be serving other callers, and we give up at this time.
    InQueue(Deadline),
    /// It may take any time, since its group may be computing or stopped, for as long as its host answers.
    InMeeting,
    /// The same for a caller at this port, until another is ready, the port is closed or this time has come.
    Serving(Box<Port>, Option<Instant>),
}

pub(super) enum Line<'m> {
    Socket(Watched, Wait),
    /// Between leaders that are linked already.
    Pair(Communicator<'m>),
}

impl<'m> Line<'m> {
    pub fn new(socket: OwnedFd, wait: Wait, mode: WaitMode) -> Result<Self, PortError> {
        let socket =
            Watched::new(socket, &mode.mpi.policy().tcp).map_err(PortError::cannot("use the socket"))?;
        Ok(Self::Socket(socket, wait))
    }

    pub fn over_socket(socket: BorrowedFd, mode: WaitMode) -> Result<Self, PortError> {
        if sockopt::socket_type(socket) != Ok(SocketType::STREAM) || getpeername(socket).is_err() {
            let rule = "the descriptor must be a connected stream socket";
            return Err(Error::Invalid { argument: Argument::Other, value: None, rule }.into());
        }
        let socket = socket.try_clone_to_owned().map_err(PortError::cannot("use the socket"))?;
        Self::new(socket, Wait::InMeeting, mode)
    }

    /// Sends our message and returns theirs.
    pub async fn swap(&mut self, mode: WaitMode<'m>, ours: &[u8]) -> Result<Vec<u8>, PortError> {
        let len = u32::try_from(ours.len()).unwrap_or(u32::MAX);
        let header = [MARK, len.to_le_bytes()].concat();
        match self {
            Self::Socket(socket, wait) => {
                let theirs = swap_by_socket(mode, socket, &[&header, ours].concat(), wait).await;
                if let Wait::InQueue(_) = wait {
                    *wait = Wait::InMeeting;
                }
                theirs
            }
            Self::Pair(pair) => {
                let swap = |ours: Vec<u8>, len| {
                    pair.send_receive(ours, (Rank(0), Tag(0)), vec![0u8; len], (Rank(0), Tag(0))).start()
                };
                let (_, header) = mode.finish(swap(header, HEADER)).await?;
                Ok(mode.finish(swap(ours.to_vec(), length_in(&header)?)).await?.1)
            }
        }
    }
}

fn length_in(header: &[u8]) -> Result<usize, PortError> {
    let len =
        header.strip_prefix(&MARK).and_then(|rest| Some(u32::from_le_bytes(*rest.first_chunk()?) as usize));
    len.filter(|&len| len <= LONGEST_MESSAGE).ok_or_else(super::record::garbled)
}

async fn swap_by_socket(
    mode: WaitMode<'_>,
    watched: &mut Watched,
    mut unsent: &[u8],
    wait: &Wait,
) -> Result<Vec<u8>, PortError> {
    let mut deadline = if let Wait::InQueue(deadline) = wait { *deadline } else { Deadline::after(None) };
    let mut patience = Deadline::after(Some(STALL));
    let broken = |error: io::Error| match wait {
        Wait::InQueue(_) => PortError::BadPort(format!("the port was closed before it accepted ({error})")),
        Wait::InMeeting | Wait::Serving(..) => {
            PortError::PeerLost(format!("the other job went away while it was joining ({error})"))
        }
    };
    let mut theirs = Vec::new();
    loop {
        let (is_silent, socket) = (watched.is_silent(), watched.as_fd());
        // Both write at once, so neither may wait for room without reading.
        if !unsent.is_empty() {
            match send(socket, unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Err(Errno::AGAIN) => {}
                sent => unsent = &unsent[sent.map_err(|error| broken(error.into()))?..],
            }
        }
        let is_whole = read_some(socket, &mut theirs, HEADER).map_err(broken)? && {
            let len = HEADER + length_in(&theirs)?;
            read_some(socket, &mut theirs, len).map_err(broken)?
        };
        if is_whole && unsent.is_empty() {
            return Ok(theirs.split_off(HEADER));
        }
        if is_silent {
            return Err(broken(io::Error::other("its host has not answered for DUNLIN_TCP_SILENCE")));
        }
        if deadline.has_passed() {
            return Err(timed_out());
        }
        if let Wait::Serving(port, limit) = wait
            && patience.has_passed()
            && (limit.is_some_and(|limit| limit <= Instant::now()) || port.has_caller() != Ok(false))
        {
            return Err(PortError::PeerLost("the other job stalled while it was joining".into()));
        }
        let mut events = PollFlags::empty();
        events.set(PollFlags::IN, !is_whole);
        events.set(PollFlags::OUT, !unsent.is_empty());
        mode.pause(Some(deadline.next_look()), |vigil| vigil.watch(socket, events)).await?;
    }
}
