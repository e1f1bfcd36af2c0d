//! Requests that the program completes itself.

use core::fmt;

use super::buffer::Lent;
use super::communicator::{ALIVE, lend};
use super::operation::{Form, Launch, gives};
use super::operator::Kept;
use super::sealed::Sealed;
use super::{Communicator, Request};
use crate::transport::Transport;
use crate::{Engine, RequestId, Result, Runtime};

/// Completes a [generalized request](Communicator::general_request) when it is dropped.
#[must_use = "dropping it completes the request"]
pub struct Completer<'r, R: Runtime> {
    runtime: &'r R,
    request: RequestId,
}

struct General;

impl<'r, R: Runtime> Communicator<'r, R> {
    /// A request that stands for work of the program's own, so that [`wait_any`](crate::wait_any) and its
    /// like can wait for that together with messages.
    ///
    /// ```
    /// let mpi = dunlin::init()?;
    /// let (request, completer) = mpi.world().general_request()?;
    /// std::thread::scope(|threads| {
    ///     threads.spawn(|| completer.complete());
    ///     request.wait()
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn general_request(&self) -> Result<(Request<'r, R, ()>, Completer<'r, R>)> {
        let request = self.describe((), General).start()?;
        let completer = Completer { runtime: self.runtime, request: request.0.request.expect(ALIVE) };
        Ok((request, completer))
    }
}

impl<R: Runtime> Completer<'_, R> {
    /// Completes the request.
    pub fn complete(self) {}
}

impl<R: Runtime> Drop for Completer<'_, R> {
    fn drop(&mut self) {
        lend(self.runtime, |engine| engine.complete_general(self.request)).expect(ALIVE);
    }
}

impl<R: Runtime> fmt::Debug for Completer<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completer").finish_non_exhaustive()
    }
}

impl Sealed for General {}

impl Launch<()> for General {
    gives!((): _ => ());

    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        _: Lent<()>,
        _: Kept<()>,
        _: Form,
    ) -> Result<Option<RequestId>> {
        engine.start_general(0).map(Some)
    }
}
