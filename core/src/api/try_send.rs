//! Sends that give up when their receiver is behind.

use super::buffer::{Source, with_source};
use super::communicator::lend;
use super::point_to_point::Sending;
use super::{Deadline, Operation};
use crate::datatype::Buffer;
use crate::raw::CommId;
use crate::{Argument, Error, Rank, Result, Runtime, SendMode, Tag};

/// However busy other peers keep a rank, a send that may refuse returns after so many polls.
const MAX_POLLS: u32 = 32;

/// Gives an accepted message its start, since the program may not poll again soon.
fn see_off(runtime: &impl Runtime, needs_poll: bool) {
    if needs_poll {
        (0..MAX_POLLS).find(|_| !runtime.poll());
    }
}

/// [`Operation::try_run`] for a language binding.
#[inline]
pub fn try_send(runtime: &impl Runtime, comm: CommId, (to, tag): (Rank, Tag), data: Buffer) -> Result<bool> {
    for polls in 0.. {
        let (is_accepted, needs_poll) =
            lend(runtime, |engine| (engine.try_send(comm, to, tag, data), engine.needs_poll()));
        if is_accepted? {
            see_off(runtime, needs_poll);
            return Ok(true);
        }
        if polls == MAX_POLLS || !runtime.poll() {
            break;
        }
    }
    Ok(false)
}

/// A send's [`run_until`](Operation::run_until) for a language binding.
pub fn send_until<R: Runtime>(
    runtime: &R,
    comm: CommId,
    (to, tag): (Rank, Tag),
    data: Buffer,
    deadline: impl Deadline<R>,
) -> Result<bool> {
    // SAFETY: the only request that it touches is that of the copy, which has no owner.
    let accepted = unsafe {
        deadline.wait(runtime, move |engine| {
            let is_accepted = engine.try_send(comm, to, tag, data);
            is_accepted.map(|is_accepted| is_accepted.then(|| engine.needs_poll())).transpose()
        })
    };
    Ok(accepted.transpose()?.map(|needs_poll| see_off(runtime, needs_poll)).is_some())
}

impl<R: Runtime, S: Source> Operation<'_, R, S, Sending<'_>> {
    /// Sends the message unless the receiver is behind, and returns whether it did. It never blocks, and after `false`
    /// nothing has been sent or queued.
    ///
    /// The receiver is *behind* if this message cannot leave at once, and an earlier one to it is still waiting on this
    /// rank. If there is no such, the message is accepted whatever its length, and if need be it waits as a copy in the
    /// engine's [heap](crate::Limits::heap). Like a send that was started, the copy moves on in this rank's later calls.
    ///
    /// ```
    /// use dunlin::{Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let me = mpi.self_comm();
    /// let mut frame = vec![1u8; 1 << 20];
    /// assert!(me.send(&frame, Rank(0), Tag(0)).try_run()?);
    /// assert!(!me.send(&frame, Rank(0), Tag(0)).try_run()?);
    /// me.receive(&mut frame, Rank(0), Tag(0)).run()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn try_run(self) -> Result<bool> {
        self.offer(try_send)
    }

    /// Like [`try_run`](Self::try_run), but waits until the deadline for the receiver to catch up.
    pub fn run_until(self, deadline: impl Deadline<R>) -> Result<bool> {
        self.offer(|runtime, comm, to, data| send_until(runtime, comm, to, data, deadline))
    }

    #[inline]
    fn offer(self, send: impl FnOnce(&R, CommId, (Rank, Tag), Buffer) -> Result<bool>) -> Result<bool> {
        let Self { runtime, buffers, kind: Sending { comm, to, tag, mode } } = self;
        if matches!(mode, SendMode::Synchronous | SendMode::Buffered) {
            return Err(Error::invalid(Argument::Other, "a synchronous or buffered send cannot refuse"));
        }
        // SAFETY: the engine has copied what it accepts by the time that it says so, and keeps nothing else.
        unsafe { with_source(buffers, |data| send(runtime, comm.0, (to, tag), data)) }
    }
}
