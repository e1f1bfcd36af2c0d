//! Which job a process is meant for, and its connection to that job's launcher.
//!
//! A launcher's variables reach all that is started below it: the rank, a wrapper's child that is to be the rank,
//! and programs that the rank runs. Only what is known to be none of the job's ranks may run alone.

use std::os::fd::{BorrowedFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::process;
use std::sync::{Mutex, MutexGuard};

use dunlin_pmi::door::{Ticket, Verdict};
use rustix::fs::{FileType, fstat};
use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use rustix::net::{SocketType, sockopt};

use super::ancestors::{self, Ancestor};
use super::launcher::Launcher;
use super::pmix::{self, Pmix};
use super::variables::{self, Offer, SLURM_TASKS, number};
use super::{ABORT_GRACE, door};
use crate::InitError;
use crate::error::Doing;

const NOT_LEFT: &str = "this process, or the one that forked it, has joined its launcher's job and has not left it; \
    only a rank that has left or dropped its earlier Mpi can join again";
const CLOSED: &str = "cannot join the job again: the launcher closed its connection when this rank left, as all but \
    Dunlin's mpirun do; use that, or stay in the job";
const OTHER_COPY: &str = "another copy of Dunlin in this process has joined the job, and Rust code and the C library \
    each have their own; to share the job, have the Rust code call dunlin_interop::share or from_mpi_comm";
const TO_RUN_ALONE: &str = "to run alone, unset the PMI_* and OMPI_* variables";

static STATE: Mutex<State> = Mutex::new(State::Fresh);

/// Who has the connection to the launcher that started this process.
enum State {
    Fresh,
    /// The launcher has said that this process is no rank of its.
    Alone,
    /// An [`Origin`] for a job of this size, or nobody if that was dropped without leaving.
    Taken(u32),
    /// It waits for the process that has left to join again.
    Kept {
        socket: UnixStream,
        rank: u32,
        size: u32,
        round: u32,
        process: u32,
    },
    /// The process has left a job of this size, for good.
    Closed(u32),
}

fn state() -> MutexGuard<'static, State> {
    super::lock(&STATE)
}

/// What has started this process.
pub enum Origin {
    /// Nothing that makes it a rank.
    None,
    Pmi(Box<Launcher>),
    Pmix(Box<Pmix>),
}

/// The way to the launcher, as far as it shows with no communication.
enum Way {
    None,
    Inherited(Offer),
    Door(Offer, Ticket),
    /// From the wrapper with this id, if one has the socket.
    Borrowed(Offer, Option<i32>),
    Pmix,
}

/// What is open under the number of the launcher's socket.
#[derive(PartialEq)]
enum Found {
    TheSocket,
    /// One that is closed on `exec`. The program may have opened it, or its runtime may have set the flag.
    SomeSocket,
    Neither,
}

fn inspect(offer: &Offer) -> Found {
    // SAFETY: it is only asked what it is, which is harmless if the number is not open.
    let descriptor = unsafe { BorrowedFd::borrow_raw(offer.descriptor) };
    match offer.ticket {
        Some(ticket) => match fstat(descriptor) {
            Ok(it) if it.st_ino == ticket.inode && FileType::from_raw_mode(it.st_mode).is_socket() => {
                Found::TheSocket
            }
            _ => Found::Neither,
        },
        None if sockopt::socket_type(descriptor) != Ok(SocketType::STREAM) => Found::Neither,
        None if fcntl_getfd(descriptor) == Ok(FdFlags::empty()) => Found::TheSocket,
        None => Found::SomeSocket,
    }
}

fn is_untouched(offer: &Offer) -> bool {
    // SAFETY: as in `inspect`.
    let flags = fcntl_getfd(unsafe { BorrowedFd::borrow_raw(offer.descriptor) });
    flags == Ok(FdFlags::empty()) && inspect(offer) == Found::TheSocket
}

fn find_way() -> Result<Way, InitError> {
    let (offer, offers_pmix) = (Offer::read()?, variables::offers_pmix());
    let is_joinable = offer.is_some() || offers_pmix;
    // The other tasks of an interactive shell have read no command. Those of anything else join, or refuse to run.
    if ancestors::terminal_task().is_some_and(|task| !is_joinable || ancestors::is_interactive_shell(task)) {
        return Ok(Way::None);
    }
    if !is_joinable {
        return refuse_several_tasks().map(|()| Way::None);
    }
    // Dunlin's launcher takes PMIx's variables away, so they are from one below it.
    let offer = offer.filter(|offer| !(offers_pmix && offer.ticket.is_some()));
    // Whoever takes the socket has it closed on `exec`, so an ordinary start need not look further.
    if !offer.as_ref().is_some_and(is_untouched) && ancestors::is_marked_as_rank() {
        return Err(InitError::new(OTHER_COPY));
    }
    let found = offer.as_ref().map_or(Found::Neither, inspect);
    if let (Some(offer), Found::TheSocket) = (offer, &found) {
        return Ok(Way::Inherited(offer));
    }
    let wrapper = match ancestors::nearest(offer.map(|offer| offer.descriptor)) {
        Some(Ancestor::Rank) => return Ok(Way::None),
        Some(Ancestor::Wrapper(wrapper)) => Some(wrapper),
        None => None,
    };
    Ok(match offer.filter(|_| !offers_pmix) {
        None => Way::Pmix,
        Some(offer @ Offer { ticket: Some(ticket), .. }) => Way::Door(offer, ticket),
        Some(offer) if found == Found::SomeSocket && wrapper.is_none() => Way::Inherited(offer),
        Some(offer) => Way::Borrowed(offer, wrapper),
    })
}

/// Running each task as a job of its own would give wrong answers without a word.
fn refuse_several_tasks() -> Result<(), InitError> {
    let Some((name, value)) = variables::sign_of_several_tasks() else { return Ok(()) };
    Err(InitError::new(format_args!(
        "the launcher started several tasks ({name}={value}) but offers neither PMI-1 nor PMIx to join them; \
         use Dunlin's mpirun, `srun --mpi=pmi2` or `srun --mpi=pmix`"
    )))
}

/// The size of the job that [`init`](crate::init) joins, from the launcher's variables and with no communication.
/// It is 1 with no launcher. It is `None` under one whose variables name no job that can be joined, and where only
/// joining tells: under PMIx, and behind a wrapper that closes descriptors.
pub fn launched_size() -> Option<u32> {
    match *state() {
        State::Fresh => match find_way().ok()? {
            Way::None => Some(1),
            Way::Inherited(offer) | Way::Borrowed(offer, _) => Some(offer.size),
            Way::Door(..) | Way::Pmix => None,
        },
        State::Alone => Some(1),
        State::Taken(size) | State::Kept { size, .. } | State::Closed(size) => Some(size),
    }
}

/// Before a failure that all ranks are likely to share: lets rank 0 report it, and the launcher end the rest.
pub fn defer_to_rank_0() {
    if number("PMI_RANK").or_else(|| number("PMIX_RANK")).is_some_and(|rank| rank > 0) {
        std::thread::sleep(ABORT_GRACE);
    }
}

impl Origin {
    pub fn connect() -> Result<Self, InitError> {
        let mut state = state();
        match &*state {
            State::Fresh => {}
            State::Alone => return Ok(Self::None),
            &State::Kept { ref socket, rank, size, round, process } if process == process::id() => {
                let socket = socket.try_clone().doing("take the launcher's descriptor")?;
                let mut launcher = Launcher::greet(socket, rank, size).map_err(|_| InitError::new(CLOSED))?;
                (launcher.round, *state) = (round, State::Taken(size));
                return Ok(Self::Pmi(launcher.into()));
            }
            State::Closed(_) => return Err(InitError::new(CLOSED)),
            State::Taken(_) | State::Kept { .. } => return Err(InitError::new(NOT_LEFT)),
        }
        let (offer, socket) = match find_way()? {
            Way::None => return Ok(Self::None),
            Way::Pmix => return Self::connect_pmix(&mut state),
            // SAFETY: it is open, the launcher passed it for the MPI library to own, and `STATE` lets us take it once.
            Way::Inherited(offer) => (offer, unsafe { UnixStream::from_raw_fd(offer.descriptor) }),
            Way::Borrowed(offer, wrapper) => (offer, borrow(offer, wrapper)?),
            Way::Door(offer, ticket) => match enter(ticket)? {
                Some(socket) => (offer, socket),
                None => {
                    *state = State::Alone;
                    return Ok(Self::None);
                }
            },
        };
        *state = State::Taken(offer.size);
        ancestors::mark_as_rank();
        fcntl_setfd(&socket, FdFlags::CLOEXEC).doing("take the launcher's descriptor")?;
        socket.set_nonblocking(false).doing("take the launcher's descriptor")?;
        Launcher::greet(socket, offer.rank, offer.size).map(|launcher| Self::Pmi(launcher.into()))
    }

    fn connect_pmix(state: &mut State) -> Result<Self, InitError> {
        match Pmix::connect() {
            Ok(pmix) => {
                *state = State::Taken(pmix.size);
                ancestors::mark_as_rank();
                Ok(Self::Pmix(Box::new(pmix)))
            }
            Err(pmix::Failure::NoLibrary(_)) if variables::is_surely_the_only_task() => Ok(Self::None),
            Err(pmix::Failure::NoLibrary(error) | pmix::Failure::Other(error)) => {
                defer_to_rank_0();
                Err(error)
            }
        }
    }
}

fn borrow(Offer { descriptor, .. }: Offer, wrapper: Option<i32>) -> Result<UnixStream, InitError> {
    wrapper.and_then(|wrapper| ancestors::borrow_socket(wrapper, descriptor)).map(UnixStream::from).ok_or_else(|| {
        InitError::new(format_args!(
            "the launcher's descriptor (PMI_FD={descriptor}) is not open; have the wrapper pass it on, or use \
             Dunlin's mpirun or `srun --mpi=pmix`, which need none; {TO_RUN_ALONE}"
        ))
    })
}

/// `None` for a program that the rank has started.
fn enter(ticket: Ticket) -> Result<Option<UnixStream>, InitError> {
    let Ticket { rank, descriptor, .. } = ticket;
    match door::knock(ticket) {
        Ok((Verdict::Admitted, socket)) => Ok(Some(socket)),
        // The rank may have started it through `srun`.
        Ok((Verdict::Child, _)) if number(SLURM_TASKS) > Some(1) => refuse_several_tasks().map(|()| None),
        Ok((Verdict::Child, _)) => Ok(None),
        Ok((Verdict::Refused, _)) => Err(InitError::new(format_args!(
            "cannot join as rank {rank}: another process has done so, or that rank has ended; {TO_RUN_ALONE}"
        ))),
        Err(error) => Err(InitError::new(format_args!(
            "mpirun's descriptor (PMI_FD={descriptor}) is not open, and mpirun cannot be called: {error}; \
             a wrapper must pass the descriptor on, or stay in mpirun's network namespace; {TO_RUN_ALONE}"
        ))),
    }
}

/// Finalizes the connection that [`Origin::connect`] made, and keeps it for the next round.
pub fn leave_pmi(launcher: &mut Launcher) {
    launcher.finalize();
    if let Ok(socket) = launcher.duplicate_socket() {
        let Launcher { rank, size, round, .. } = *launcher;
        *state() = State::Kept { socket, rank, size, round: round + 1, process: process::id() };
    }
}

pub fn leave_pmix(pmix: &mut Pmix) {
    pmix.finalize();
    *state() = State::Closed(pmix.size);
}
