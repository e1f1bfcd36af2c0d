//! Waits that end at an [`Instant`].

use std::time::{Duration, Instant};

use dunlin_core::Deadline;
use dunlin_core::transport::Transport;

use super::Mpi;
use super::waiters::Waiter;
use crate::{Engine, Runtime};

/// The first polls of a wait do not look at the clock, so they are left out if less time remains than they can take.
const TIME_FOR_QUICK_POLLS: Duration = Duration::from_millis(1);

// SAFETY: it waits as the runtime's own methods do, and wraps only what `done` gives.
unsafe impl<T: Transport + Send + 'static> Deadline<Mpi<T>> for Instant {
    unsafe fn wait<O: Send>(
        self,
        mpi: &Mpi<T>,
        mut done: impl FnMut(&mut Engine<'_, T>) -> Option<O> + Send,
    ) -> Option<O> {
        // SAFETY: the contracts are the same.
        if let Some(result) = unsafe { mpi.test(&mut done) } {
            return Some(result);
        }
        let left = self.checked_duration_since(Self::now())?;
        mpi.wait_briefly(
            if left < TIME_FOR_QUICK_POLLS { 0 } else { mpi.quick_polls },
            |engine| done(engine).map(Some).or_else(|| (Self::now() >= self).then_some(None)),
            |done| mpi.wait_as(None, &Waiter::until(self, done)),
        )
    }
}
