//! Leaving the job, and the messages that were lost where no call could say so.
//!
//! A `main` that fails drops its [`Mpi`] before it prints the error, and the other ranks may be waiting for what
//! it will never send. A drop cannot tell that from success, so it must not wait for them for ever. It leaves
//! that to the end of the process, when the exit status tells.

use std::mem::ManuallyDrop;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{process, ptr, thread};

use dunlin_core::transport::{Loss, Transport};

use super::reports::FINALIZE;
use super::{Mpi, Shared};
use crate::error::say;
use crate::{Call, Engine, Error, ending};

/// How often a rank that is leaving asks after its peers, at first: what is awaited is often another rank's goodbye.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// How long a drop waits while nothing moves.
const MAX_STALL: Duration = Duration::from_millis(250);

const LOST_MESSAGE: &str = "a buffered send, or a request that nobody waited for, failed: ";

/// What a drop has yet to do to leave the launcher's job, and the process that must do it.
static UNFINISHED: Mutex<Option<(u32, LastStep)>> = Mutex::new(None);

/// Returns whether no message was lost.
type LastStep = Box<dyn FnOnce() -> bool + Send>;

fn take_last_step() -> bool {
    let mut unfinished = UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner);
    let own = unfinished.take_if(|(owner, _)| *owner == process::id());
    drop(unfinished);
    own.is_none_or(|(_, last_step)| last_step())
}

/// For a process that goes on to join its launcher's job again, and so has not failed.
pub fn finish_leaving() {
    if !take_last_step() {
        ending::on_successful_exit(|| false);
    }
}

/// Ends the job, given an error and its line. The engine may be borrowed.
pub type End = fn(Error, &str) -> !;

#[derive(Default)]
pub(super) struct LostMessages {
    end: Option<End>,
    is_leaving: bool,
    first: Option<Error>,
    /// The first on a communicator whose errors are fatal.
    first_fatal: Option<Error>,
    /// Whether a rank of this job has gone without data that it was sent, other than by a death that the job outlives.
    any_within_job: bool,
}

impl LostMessages {
    fn end_if_fatal(&self) {
        if let Some((end, error)) = self.end.zip(self.first_fatal) {
            end(error, &format!("{LOST_MESSAGE}{error:#}"));
        }
    }
}

impl<T: Transport> Shared<T> {
    pub(super) fn note_lost_message(&mut self) {
        let (is_fatal, lost) = (self.engine.has_fatal_unowned_error(), &mut self.lost_messages);
        let Some(error) = self.engine.take_unowned_error() else { return };
        lost.first.get_or_insert(error);
        let is_outlived = matches!(error, Error::PeerLost { loss, .. } if loss != Loss::Left)
            && self.engine.expects_recovery();
        if let Error::PeerLost { parties, .. } | Error::ReceiverFull { parties, .. } = error {
            lost.any_within_job |= parties.call != Call::Receive && !parties.is_of_other_job && !is_outlived;
        }
        if !is_fatal || lost.end.is_none() {
            return say(self.engine.world_rank().0, format_args!("{LOST_MESSAGE}{error:#}"));
        }
        lost.first_fatal.get_or_insert(error);
        // A rank that is leaving ends only itself, afterwards, so that the others can finish their own work.
        if !lost.is_leaving {
            lost.end_if_fatal();
        }
    }
}

impl<T: Transport + Send + 'static> Mpi<T> {
    /// Finishes the sends and collectives that are under way, says goodbye, and returns the first failure of one
    /// that nobody waited for. It blocks for as long as the other ranks take to do their part.
    ///
    /// A drop does the same, with two differences where the process is a rank of its own, under a launcher or from
    /// [`init_forked`](crate::init_forked). If the drop is held up for a quarter of a second, the rest is done
    /// when the process joins again, or exits other than with a failure. And if a message to a rank of this job was lost, an exit
    /// status of 0 becomes 1.
    pub fn leave(self) -> Result<(), Error> {
        let mut this = ManuallyDrop::new(self);
        let mut lost = LostMessages::default();
        if this.is_member() {
            this.try_to_leave(None);
            lost = std::mem::take(&mut this.shared.lock().lost_messages);
        }
        // SAFETY: it is never dropped, nor used again.
        unsafe { this.drop_fields() };
        lost.end_if_fatal();
        lost.first.map_or(Ok(()), Err)
    }

    /// For a language binding with fatal errors: `end` gets those that no call can return.
    #[doc(hidden)]
    pub fn end_on_lost_message_with(&self, end: End) {
        self.shared.lock().lost_messages.end = Some(end);
    }

    /// Says that the process was started as this rank, and ends when the rank does.
    pub(crate) fn owning_process(mut self) -> Self {
        self.owns_process = true;
        self
    }

    fn is_member(&self) -> bool {
        self.membership.process == process::id()
    }

    /// Returns `false` once nothing has moved for `max_stall`. It can then be called again.
    fn try_to_leave(&mut self, max_stall: Option<Duration>) -> bool {
        self.stop_progress_thread();
        let mut shared = self.shared.lock();
        (shared.check_interval, shared.lost_messages.is_leaving) = (CHECK_INTERVAL, true);
        drop(shared);
        // A rank that calls for the first time must hear a goodbye, since a closed port means a death.
        let others = self.membership.kvs.as_deref().filter(|_| self.membership.listens);
        let mut has_left = false;
        loop {
            let (moves, deadline) = (self.shared.lock().moves, max_stall.map(|stall| Instant::now() + stall));
            self.wait_long(Some(&FINALIZE), &mut |engine: &mut Engine<'_, T>| {
                has_left = engine.leave() && others.is_none_or(|kvs| kvs.try_barrier());
                has_left || deadline.is_some_and(|deadline| Instant::now() > deadline)
            });
            if has_left || self.shared.lock().moves == moves {
                break;
            }
        }
        if has_left {
            self.shared.lock().note_lost_message();
            self.membership.kvs.iter().for_each(|kvs| kvs.leave());
        }
        has_left
    }

    fn has_lost_data(&self) -> bool {
        self.owns_process && self.shared.lock().lost_messages.any_within_job
    }

    /// # Safety
    ///
    /// `self` must not be used again.
    unsafe fn drop_fields(&mut self) {
        self.stop_progress_thread();
        // SAFETY: the caller's promise. The engine goes before the memory that it lives in, and the family last,
        // since it may wait for children, who must find the transports closed.
        unsafe {
            ManuallyDrop::drop(&mut self.shared);
            ManuallyDrop::drop(&mut self.reactor);
            ManuallyDrop::drop(&mut self.membership);
            ManuallyDrop::drop(&mut self.memory);
            ManuallyDrop::drop(&mut self.arenas);
            ManuallyDrop::drop(&mut self.windows);
            ManuallyDrop::drop(&mut self.tracer);
            ManuallyDrop::drop(&mut self.family);
        }
    }
}

impl<T: Transport + Send + 'static> Drop for Mpi<T> {
    fn drop(&mut self) {
        if !thread::panicking() && self.is_member() {
            // A process with no launcher may have several jobs of one rank on its threads, which wait for each other.
            let is_main_thread = rustix::thread::gettid() == rustix::process::getpid();
            let may_defer = self.owns_process && (is_main_thread || self.membership.kvs.is_some());
            if !self.try_to_leave(may_defer.then_some(MAX_STALL)) {
                let has_launcher = self.shared_launcher().is_some();
                // SAFETY: no field of `self` drops by itself, and this is its last use.
                let mut rest = ManuallyDrop::new(unsafe { ptr::read(self) });
                let last_step = move || {
                    rest.try_to_leave(None);
                    let is_lossless = !rest.has_lost_data();
                    // SAFETY: it is never dropped, nor used again.
                    unsafe { rest.drop_fields() };
                    is_lossless
                };
                if !has_launcher {
                    return ending::on_successful_exit(last_step);
                }
                *UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some((process::id(), Box::new(last_step)));
                return ending::on_successful_exit(take_last_step);
            }
            if self.has_lost_data() {
                ending::on_successful_exit(|| false);
            }
        }
        // SAFETY: it is being dropped.
        unsafe { self.drop_fields() };
    }
}
