//! This rank's mapping of its [board](dunlin_pmi::board).

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_core::raw::Column as Counted;
use dunlin_pmi::board::{Board, Column, Plan, Word};
use memmap2::{MmapOptions, MmapRaw};
use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

const PAGE_WORDS: usize = 512;

// The engine writes the rows and the launcher reads them, and neither knows the other.
macro_rules! same_columns {
    ($($name:ident),*) => {$(const _: () = assert!(Column::$name as usize == Counted::$name as usize);)*};
}
same_columns!(
    Peer,
    MessagesSent,
    BytesSent,
    MessagesReceived,
    BytesReceived,
    CreditStalls,
    WaitedNanoseconds
);

pub struct OwnBoard {
    memory: MmapRaw,
    pub plan: Plan,
}

/// Waits for the launcher's next reply, and takes the descriptor that comes with it. The reply stays unread.
pub fn peek_file(socket: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, flags) =
        (RecvAncillaryBuffer::new(&mut space), RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC);
    retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)).ok()?;
    control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    })
}

impl OwnBoard {
    /// `None` if there is no room for it. A rank runs as well without.
    pub fn map(file: OwnedFd, plan: Plan) -> Option<Self> {
        let len = plan.bytes().try_into().ok()?;
        Some(Self { memory: MmapOptions::new().offset(plan.offset).len(len).map_raw(&file).ok()?, plan })
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping lives as long as `self`, starts on a page, and is reached only as atomics, here and by
        // the agent. The agent has sealed its file against shrinking.
        unsafe { slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }

    pub fn view(&self) -> Board<'_> {
        Board::new(self.words(), &self.plan)
    }

    /// Whether the rank should time its waits.
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.plan.times_calls || self.words()[Word::IsWatched as usize].load(Relaxed) != 0
    }

    /// Takes the page faults of its first bytes now.
    pub fn pretouch(&self, bytes: usize) {
        // An addition of 0 could be compiled to a load.
        for word in self.words().iter().take(bytes / 8).step_by(PAGE_WORDS) {
            let _ = word.compare_exchange(0, 0, Relaxed, Relaxed);
        }
    }
}
