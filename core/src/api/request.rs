//! Handles on operations that have begun.

use core::fmt;

use super::buffer::Buffers;
use super::operation::finish;
use super::pending::PendingRequest;
use super::waiting::test_all;
use crate::{Argument, Error, RequestId, Result, Runtime, Status};

/// An error, with the buffers of the operation that failed. `?` turns it into an [`Error`].
#[non_exhaustive]
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// The buffers, which are free again.
    pub buffers: B,
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> core::error::Error for Failed<B> {}

/// An operation that has been started. It holds the buffers `B` until [`wait`](Self::wait) gives them back.
///
/// Dropping it never blocks. In a [`Scope`](crate::Scope), the scope takes over. Elsewhere a receive or an
/// exchange is cancelled, and a message that it had already matched is lost; a send or a collective goes
/// on, and its buffers are freed some time after it ends. Forgetting it leaks the buffers.
///
/// It cannot outlive its runtime:
///
/// ```compile_fail,E0505
/// let mpi = dunlin::init().unwrap();
/// let request = mpi.world().barrier().start().unwrap();
/// drop(mpi);
/// request.wait();
/// ```
pub struct Request<'s, R: Runtime, B: Buffers>(pub(super) PendingRequest<'s, R, B>);

impl<R: Runtime, B: Buffers> Request<'_, R, B> {
    /// Blocks until it is over, and gives back its buffers with what it received.
    #[inline]
    pub fn wait(self) -> Result<(B, Status), Failed<B>> {
        match self.0.redeem() {
            (buffers, Ok(status)) => Ok((buffers, status)),
            (buffers, Err(error)) => Err(Failed { error, buffers }),
        }
    }

    /// Polls once, and returns whether [`wait`](Self::wait) would return at once.
    #[inline]
    pub fn test(&self) -> bool {
        test_all(&[self])
    }

    /// Asks for a send or a receive to be taken back. [`Status::cancelled`] then tells whether it was.
    pub fn cancel(&self) -> Result<()> {
        self.0.cancel()
    }

    /// Its name in the engine, for a runtime to sleep on.
    #[doc(hidden)]
    pub fn as_raw(&self) -> RequestId {
        self.0.request.unwrap_or(RequestId::DONE)
    }
}

impl<R: Runtime, B: Buffers> PendingRequest<'_, R, B> {
    fn cancel(&self) -> Result<()> {
        // SAFETY: the request is ours.
        self.request.map_or(Ok(()), |request| unsafe { self.runtime.with(|engine| engine.cancel(request)) })
    }
}

/// An operation that can be started again and again. Between runs its buffers can be read and written.
///
/// Dropping it while it runs is like dropping a [`Request`].
///
/// ```
/// use dunlin::reduce::Sum;
///
/// let mpi = dunlin::init()?;
/// let world = mpi.world();
/// let mut sum = world.all_reduce(vec![0], vec![0], Sum).prepare()?;
/// for step in 0..10 {
///     sum.buffers()?.0[0] = step;
///     sum.start()?;
///     sum.wait()?;
///     assert_eq!(sum.buffers()?.1, [step * world.size()]);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A view of the buffers ends before the next start:
///
/// ```compile_fail,E0499
/// # let mpi = dunlin::init().unwrap();
/// let mut broadcast = mpi.world().broadcast(vec![0], dunlin::Rank(0)).prepare().unwrap();
/// let values = broadcast.buffers().unwrap();
/// broadcast.start();
/// values[0] = 1;
/// ```
#[must_use = "a persistent request does nothing until it is started"]
pub struct Persistent<'s, R: Runtime, B: Buffers> {
    pub(super) pending: PendingRequest<'s, R, B>,
    /// From just before a start until the wait has returned.
    pub(super) is_active: bool,
}

impl<'s, R: Runtime, B: Buffers> Persistent<'s, R, B> {
    pub(super) fn new(pending: PendingRequest<'s, R, B>) -> Self {
        Self { pending, is_active: false }
    }

    fn expect_inactive(&self) -> Result<()> {
        let active = Error::invalid(Argument::Request, "the request is active; wait for it first");
        if self.is_active { Err(active) } else { Ok(()) }
    }

    /// Starts a run. The last one must have been waited for.
    #[inline]
    pub fn start(&mut self) -> Result<()> {
        self.expect_inactive()?;
        self.is_active = true;
        let PendingRequest { runtime, request: Some(request), .. } = self.pending else { return Ok(()) };
        // SAFETY: the request is ours, and no view of its buffers outlives the borrow of `self`.
        unsafe { runtime.with(|engine| engine.start(request)) }.inspect_err(|_| self.is_active = false)
    }

    /// Blocks until this run, if there is one, is over.
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        let PendingRequest { runtime, request, .. } = self.pending;
        // SAFETY: the request is ours.
        let result = request.map_or(Ok(Status::EMPTY), |request| unsafe { finish(runtime, request) });
        self.is_active = false;
        result
    }

    /// Polls once, and returns whether [`wait`](Self::wait) would return at once.
    #[inline]
    pub fn test(&self) -> bool {
        test_all(&[self])
    }

    /// Asks for this run of a send or a receive to be taken back.
    pub fn cancel(&self) -> Result<()> {
        self.pending.cancel()
    }

    /// Whether it has been started and not yet waited for.
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// The items of its buffers. It is an error to ask while it is active.
    #[inline]
    pub fn buffers(&mut self) -> Result<B::View<'_>> {
        self.expect_inactive()?;
        // SAFETY: it is not pending, and the view keeps `self` from being started.
        Ok(unsafe { self.pending.view() })
    }

    /// Waits for a run that is under way, frees the request and gives back its buffers.
    pub fn into_buffers(self) -> Result<B, Failed<B>> {
        Request(self.pending).wait().map(|(buffers, _)| buffers)
    }
}

impl<R: Runtime, B: Buffers> fmt::Debug for Request<'_, R, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

impl<R: Runtime, B: Buffers> fmt::Debug for Persistent<'_, R, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").field("is_active", &self.is_active).finish_non_exhaustive()
    }
}
