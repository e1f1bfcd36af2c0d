//! The file that holds the boards of one host's ranks.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::rc::Rc;

use dunlin_pmi::board::{Board, Plan};
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use super::harvest::Harvest;
use super::reading;
use crate::job::{HostId, Job, Rank};
use crate::link::Up;
use crate::sys::{self, SharedWords};

/// Beyond a row for each rank of the job: one for the peers that have gone, and some for those of other jobs.
const SPARE_ROWS: u32 = 257;

pub struct Boards {
    job: Rc<Job>,
    file: File,
    /// That of the first. The others follow it.
    plan: Plan,
    /// By local rank.
    owners: Vec<Owner>,
    /// The local rank that is next to be harvested, and its harvest if that has begun.
    harvest: (usize, Option<Harvest>),
}

struct Owner {
    rank: Rank,
    /// It has been given its board.
    has_begun: bool,
    ended: Option<u64>,
    /// Most jobs are never looked at.
    memory: Option<SharedWords>,
}

impl Boards {
    /// `None` if the host allows none, which is worth a notice only if the job is to be recorded.
    pub fn new(job: &Rc<Job>, host: HostId, messages: &mut Vec<Up>) -> Option<Self> {
        let ranks = job.ranks().filter(|&(_, on, _)| on == host);
        let owners = Vec::from_iter(ranks.map(|(rank, ..)| Owner {
            rank,
            has_begun: false,
            ended: None,
            memory: None,
        }));
        let recording = job.recording;
        let plan = Plan {
            offset: 0,
            rows: job.size() + SPARE_ROWS,
            times_calls: recording.times_calls,
            events: recording.events,
        };
        let file = sealed_file(plan.bytes() * owners.len() as u64).inspect_err(|error| {
            let line = format!("cannot record the ranks on {}: {error}", job.host(host));
            messages.extend(recording.times_calls.then_some(Up::Notice { line }));
        });
        Some(Self { job: job.clone(), file: file.ok()?, plan, owners, harvest: (0, None) })
    }

    pub fn plan(&self, local_rank: usize) -> Plan {
        Plan { offset: self.plan.bytes() * local_rank as u64, ..self.plan }
    }

    /// `None` until the rank has been given it.
    pub(super) fn board(&mut self, local_rank: usize) -> Option<Board<'_>> {
        let plan = self.plan(local_rank);
        let owner = self.owners.get_mut(local_rank).filter(|owner| owner.has_begun)?;
        if owner.memory.is_none() {
            owner.memory = SharedWords::map(&self.file, plan.offset, plan.bytes()).ok();
        }
        Some(Board::new(owner.memory.as_ref()?.words(), &plan))
    }

    /// Empties a rank's board for a program that joins the job. What an earlier one has left there is passed on.
    pub fn begin(&mut self, local_rank: usize, messages: &mut Vec<Up>) {
        if self.owners[local_rank].has_begun {
            let mut harvest = None;
            while self.reap(local_rank, &mut harvest, messages) {}
            let (plan, hole) = (self.plan(local_rank), FallocateFlags::FALLOC_FL_PUNCH_HOLE);
            let flags = hole | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let _ = fallocate(&self.file, flags, plan.offset as libc::off_t, plan.bytes() as libc::off_t);
        }
        self.owners[local_rank].has_begun = true;
    }

    /// Sends the first of `bytes` with the file's descriptor, and tells how many have gone. If the kernel refuses, the
    /// rank does without a board.
    pub fn send_with(&self, socket: &File, bytes: &[u8]) -> usize {
        let (files, flags) = ([self.file.as_raw_fd()], MsgFlags::MSG_NOSIGNAL);
        let rights = [ControlMessage::ScmRights(&files)];
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], &rights, flags, None).unwrap_or(0)
    }

    pub fn note_end(&mut self, local_rank: usize) {
        self.owners[local_rank].ended = Some(reading::now());
    }

    /// Passes on one more piece of what the ranks have recorded, and tells whether there may be more.
    pub fn harvest(&mut self, messages: &mut Vec<Up>) -> bool {
        let (local_rank, mut harvest) = std::mem::take(&mut self.harvest);
        if !self.plan.times_calls || local_rank == self.owners.len() {
            self.harvest.0 = local_rank;
            return false;
        }
        let has_more = self.reap(local_rank, &mut harvest, messages);
        self.harvest = if has_more { (local_rank, harvest) } else { (local_rank + 1, None) };
        true
    }

    /// The same for one rank.
    fn reap(&mut self, local_rank: usize, harvest: &mut Option<Harvest>, messages: &mut Vec<Up>) -> bool {
        let (job, Owner { rank, ended, .. }) = (self.job.clone(), &self.owners[local_rank]);
        let (rank, ended) = (*rank, ended.unwrap_or_else(reading::now));
        let Some(board) = job.recording.times_calls.then(|| self.board(local_rank)).flatten() else {
            return false;
        };
        if harvest.is_none() {
            *harvest = Harvest::begin(&job, rank, board, ended, messages);
        }
        harvest.as_mut().is_some_and(|harvest| harvest.advance(board, messages))
    }
}

fn sealed_file(bytes: u64) -> io::Result<File> {
    // Beyond this limit the kernel sends a signal.
    if bytes > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
        return Err(io::Error::other(format!("that takes {bytes} bytes, which is more than `ulimit -f`")));
    }
    let file = sys::nonblocking(memfd_create(
        c"dunlin-boards",
        MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING,
    )?)?;
    file.set_len(bytes)?;
    fcntl(
        &file,
        FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL),
    )?;
    Ok(file)
}
