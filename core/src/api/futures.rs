//! Requests as futures.
//!
//! A future is only a handle that knows when `wait` will not block, so dropping or forgetting one does what
//! it does to the handle. Who polls the engine meanwhile is the [runtime's](Runtime::poll_until) business.

use core::fmt;
use core::future::poll_fn;
use core::pin::Pin;
use core::task::{Context, Poll, ready};

use super::buffer::Buffers;
use super::operation::Launch;
use super::waiting::sealed::{Watch, Watched};
use super::{Communicator, Construction, Failed, Operation, Persistent, Request};
use crate::{Result, Runtime, Status};

const POLLED_AGAIN: &str = "a future was polled after it had finished";

fn poll_over<R: Runtime>(watched: &impl Watched<R>, context: &mut Context<'_>) -> Poll<()> {
    let Some(Watch { runtime, request: Some(request) }) = watched.watch() else { return Poll::Ready(()) };
    // SAFETY: the request is the caller's, and is not finished here.
    unsafe { runtime.poll_until(context, Some(request), |engine| engine.is_over(request).then_some(())) }
}

/// The future of an [`Operation`] or a [`Request`]. It owns the buffers, and gives them back as
/// [`Request::wait`] does.
///
/// It runs on any executor, and needs no allocation. By default each poll of it polls the engine and asks to
/// be polled again. On Linux it sleeps instead while an event loop watches `Mpi::event_source`.
///
/// ```
/// use std::pin::pin;
/// use std::task::{Context, Poll, Waker};
///
/// use dunlin::{Rank, Tag};
///
/// let mpi = dunlin::init()?;
/// let me = mpi.self_comm();
/// let mut task = pin!(async {
///     let receiving = me.receive(vec![0; 2], Rank(0), Tag(0)).start()?;
///     me.send(vec![1, 2], Rank(0), Tag(0)).await?;
///     let (values, _) = receiving.await?;
///     Ok::<_, dunlin::Error>(values)
/// });
/// let values = loop {
///     if let Poll::Ready(values) = task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
///         break values?;
///     }
/// };
/// assert_eq!(values, [1, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropping it is like dropping the [`Request`], so a receive may lose a message that it had matched. To race
/// a receive against a timer, await [`Request::ready`].
///
/// A future can be forgotten, so it cannot borrow:
///
/// ```compile_fail,E0597
/// # use dunlin::{Rank, Tag};
/// # let mpi = dunlin::init().unwrap();
/// let task = async {
///     let mut value = 0;
///     mpi.world().receive(&mut value, Rank(0), Tag(0)).await;
/// };
/// ```
///
/// And what it owns is out of reach until it ends:
///
/// ```compile_fail,E0382
/// # use dunlin::{Rank, Tag};
/// # let mpi = dunlin::init().unwrap();
/// let mut values = vec![0];
/// let sending = mpi.world().send(values, Rank(0), Tag(0)).into_future();
/// values[0] = 1;
/// ```
#[must_use = "dropping the future gives its request up"]
pub struct RequestFuture<'s, R: Runtime, B: Buffers>(Option<Result<Request<'s, R, B>, Failed<B>>>);

// The buffers of a pending request are in the engine's heap, not here.
impl<R: Runtime, B: Buffers> Unpin for RequestFuture<'_, R, B> {}

impl<R: Runtime, B: Buffers> Future for RequestFuture<'_, R, B> {
    type Output = Result<(B, Status), Failed<B>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(Ok(request)) = &self.0 {
            ready!(poll_over(request, context));
        }
        Poll::Ready(self.0.take().expect(POLLED_AGAIN).and_then(Request::wait))
    }
}

impl<'s, R: Runtime, B: Buffers> IntoFuture for Request<'s, R, B> {
    type Output = Result<(B, Status), Failed<B>>;
    type IntoFuture = RequestFuture<'s, R, B>;

    fn into_future(self) -> Self::IntoFuture {
        RequestFuture(Some(Ok(self)))
    }
}

/// The operation [starts](Operation::start) as soon as it becomes a future, not at the first poll. So
/// messages and collectives keep the order in which the program makes them.
impl<'r, R: Runtime, B: Buffers + 'static, L: Launch<B, Operator: 'static>> IntoFuture
    for Operation<'r, R, B, L>
{
    type Output = Result<(B, Status), Failed<B>>;
    type IntoFuture = RequestFuture<'r, R, B>;

    fn into_future(self) -> Self::IntoFuture {
        RequestFuture(Some(self.start()))
    }
}

impl<R: Runtime, B: Buffers> Request<'_, R, B> {
    /// Ends when [`wait`](Self::wait) would return at once. Dropping this future leaves the request as it is.
    pub fn ready(&mut self) -> impl Future<Output = ()> + Unpin {
        poll_fn(move |context| poll_over(self, context))
    }
}

impl<R: Runtime, B: Buffers> Persistent<'_, R, B> {
    /// Ends when [`wait`](Self::wait) would return at once. Dropping this future leaves the request as it is.
    pub fn ready(&mut self) -> impl Future<Output = ()> + Unpin {
        poll_fn(move |context| poll_over(self, context))
    }
}

/// The future of a [`Construction`].
#[must_use = "dropping it frees the new communicator"]
pub struct CommunicatorFuture<'r, R: Runtime>(Option<Construction<'r, R>>);

impl<'r, R: Runtime> Future for CommunicatorFuture<'r, R> {
    type Output = Result<Communicator<'r, R>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(poll_over(&self.0, context));
        Poll::Ready(self.0.take().expect(POLLED_AGAIN).wait())
    }
}

impl<'r, R: Runtime> IntoFuture for Construction<'r, R> {
    type Output = Result<Communicator<'r, R>>;
    type IntoFuture = CommunicatorFuture<'r, R>;

    fn into_future(self) -> Self::IntoFuture {
        CommunicatorFuture(Some(self))
    }
}

impl<R: Runtime, B: Buffers> fmt::Debug for RequestFuture<'_, R, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RequestFuture").field(&self.0).finish()
    }
}

impl<R: Runtime> fmt::Debug for CommunicatorFuture<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommunicatorFuture").finish_non_exhaustive()
    }
}
