//! What an event loop waits for: descriptors, signals and time.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// One wait on a few descriptors, built afresh in each turn of a loop.
#[derive(Default)]
pub struct Watch {
    descriptors: Vec<libc::pollfd>,
    deadline: Option<Instant>,
}

impl Watch {
    pub fn readable(&mut self, fd: impl AsFd) {
        self.add(fd.as_fd(), libc::POLLIN);
    }

    pub fn writable(&mut self, fd: impl AsFd) {
        self.add(fd.as_fd(), libc::POLLOUT);
    }

    fn add(&mut self, fd: BorrowedFd, events: i16) {
        self.descriptors.push(libc::pollfd { fd: fd.as_raw_fd(), events, revents: 0 });
    }

    pub fn until(&mut self, deadline: impl Into<Option<Instant>>) {
        self.deadline = self.deadline.into_iter().chain(deadline.into()).min();
    }

    pub fn wait(&mut self) {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let millis = left.map_or(-1, |left| left.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX));
        // SAFETY: the pointer and the length are those of a live vector. If the call is interrupted,
        // nothing is marked ready, and the caller's loop comes round again.
        unsafe { libc::poll(self.descriptors.as_mut_ptr(), self.descriptors.len() as libc::nfds_t, millis) };
        self.descriptors.retain(|descriptor| descriptor.revents != 0);
    }

    /// Whether the wait found `fd` ready.
    pub fn found(&self, fd: impl AsFd) -> bool {
        self.descriptors.iter().any(|descriptor| descriptor.fd == fd.as_fd().as_raw_fd())
    }
}

/// Strikes once a second while this process runs.
///
/// Silence is measured in ticks, not by the clock, so that a process which was suspended does not wake
/// to find all its peers overdue.
pub struct Ticker {
    pub next: Instant,
}

impl Ticker {
    const PERIOD: Duration = Duration::from_secs(1);

    pub fn new() -> Self {
        Self { next: Instant::now() + Self::PERIOD }
    }

    pub fn struck(&mut self) -> bool {
        let struck = Instant::now() >= self.next;
        if struck {
            *self = Self::new();
        }
        struck
    }
}

/// The signals that concern a launcher, blocked and turned into events.
pub struct Signals(SignalFd);

#[derive(Clone, Copy)]
pub struct Caught {
    pub signal: Signal,
    /// The terminal sent it, so the whole foreground process group has it already.
    pub from_terminal: bool,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        use Signal::*;
        let mut set = SigSet::from_iter([
            SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGURG, SIGUSR1, SIGUSR2,
        ]);
        set.thread_block()?;
        for signal in set.clone().iter() {
            // Ranks inherit the default action, and an ignored SIGCHLD would discard their statuses.
            if set_action(signal, SigHandler::SigDfl) == Ok(SigHandler::SigIgn) && signal == SIGHUP {
                // We run under `nohup`.
                set_action(signal, SigHandler::SigIgn)?;
                set.remove(signal);
            }
        }
        Ok(Self(SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
    }

    pub fn next(&self) -> Option<Caught> {
        let info = self.0.read_signal().ok()??;
        let signal = Signal::try_from(info.ssi_signo as i32).ok()?;
        Some(Caught { signal, from_terminal: info.ssi_code == libc::SI_KERNEL })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Dies of a signal that was caught, or is stopped by it and returns when continued.
pub fn take_default_action(signal: Signal) {
    let set = SigSet::from(signal);
    let _ = signal::raise(signal).and_then(|()| set.thread_unblock()).and_then(|()| set.thread_block());
}

/// `action` is one of the two that run no code: the default, or to ignore.
pub(super) fn set_action(signal: Signal, action: SigHandler) -> nix::Result<SigHandler> {
    debug_assert!(matches!(action, SigHandler::SigDfl | SigHandler::SigIgn));
    // SAFETY: no handler is installed, so no code of ours can run in signal context.
    unsafe { signal::signal(signal, action) }
}
