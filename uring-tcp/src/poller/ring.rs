//! Readiness through io_uring, where finding none costs no system call.
//!
//! The ring has no setup flags, since the faster modes tie it to one thread. It only ever polls, so the kernel
//! holds no pointer into this process.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use io_uring::{IoUring, opcode, squeue, types};

const SUBMISSIONS: u32 = 64;
const COMPLETIONS: u32 = 1024;

/// Marks a completion that nobody waits for.
const UNHEEDED: u64 = u64::MAX;

pub(super) struct Ring(IoUring);

impl Ring {
    pub(super) fn new() -> io::Result<Self> {
        let mut ring = Self(IoUring::builder().setup_cqsize(COMPLETIONS).build(SUBMISSIONS)?);
        if !ring.0.params().is_feature_nodrop() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // A sandbox may allow the setup and refuse the rest.
        ring.push(opcode::Nop::new().build().user_data(UNHEEDED))?;
        ring.submit()?;
        Ok(ring)
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Asks for one completion with `token`, once `fd` is ready.
    pub(super) fn arm(&mut self, fd: RawFd, events: u32, token: u64) -> io::Result<()> {
        self.push(opcode::PollAdd::new(types::Fd(fd), events).build().user_data(token))
    }

    pub(super) fn disarm(&mut self, token: u64) -> io::Result<()> {
        self.push(opcode::PollRemove::new(token).build().user_data(UNHEEDED))
    }

    fn push(&mut self, entry: squeue::Entry) -> io::Result<()> {
        if self.0.submission().is_full() {
            self.submit()?;
        }
        // SAFETY: the entries made in this file point to no memory.
        unsafe { self.0.submission().push(&entry) }.map_err(io::Error::other)
    }

    pub(super) fn submit(&mut self) -> io::Result<()> {
        while !self.0.submission().is_empty() {
            if self.0.submit()? == 0 {
                return Err(io::ErrorKind::WouldBlock.into());
            }
        }
        Ok(())
    }

    /// Up to `most` tokens whose polls have ended. A poll also ends when the thread that armed it does.
    #[inline]
    pub(super) fn ended(&mut self, most: usize, found: impl FnMut(u64)) -> io::Result<()> {
        let tokens = self.0.completion().take(most).map(|completion| completion.user_data());
        tokens.filter(|&token| token != UNHEEDED).for_each(found);
        if self.0.submission().cq_overflow() {
            self.0.submit()?;
        }
        Ok(())
    }
}
