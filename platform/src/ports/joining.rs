//! An accept or a connect that does not block.

use std::fmt;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::join::{Join, Purpose, Role, expect_root};
use super::line::Line;
use super::waiting::{AWAITED, Lent, WaitMode, step};
use super::{Port, PortError, deadline_after, port};
use crate::raw::{Creation, RequestId};
use crate::{Communicator, Mpi, Rank, Runtime};

type Outcome<'m> = Result<Communicator<'m>, PortError>;

/// An accept or a connect that is under way. It goes on whenever it is tested, waited for or awaited, on each rank of both
/// groups.
///
/// Dropping it makes it fail on the other ranks.
#[must_use = "it goes on only when it is tested, waited for or awaited"]
pub struct Joining<'m> {
    mpi: &'m Mpi,
    /// The meeting has a communicator of its own, since the program may run other collectives meanwhile.
    private: Creation,
    meeting: Option<Pin<Box<dyn Future<Output = Outcome<'m>> + Send + 'm>>>,
    outcome: Option<Outcome<'m>>,
}

impl Mpi {
    /// Starts an [`accept`](Self::accept). Closing the port makes it fail.
    ///
    /// ```no_run
    /// use dunlin::Rank;
    ///
    /// let mpi = dunlin::init()?;
    /// let port = mpi.open_port()?;
    /// let mut next = mpi.start_accept(&mpi.self_comm(), Rank(0), Some(&port), None)?;
    /// while !next.test() {
    ///     // Serve the clients that are there already.
    /// }
    /// let client = next.wait()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start_accept<'m>(
        &'m self,
        comm: &Communicator<'m>,
        root: Rank,
        port: Option<&Port>,
        timeout: Option<Duration>,
    ) -> Result<Joining<'m>, PortError> {
        let (port, deadline) = (port.map(Port::share), deadline_after(timeout));
        Joining::start(self, comm, (root, Role::Accepts), move |mode| async move {
            Port::answer(port.as_ref(), mode, deadline, deadline).await
        })
    }

    /// Starts a [`connect`](Self::connect).
    pub fn start_connect<'m>(
        &'m self,
        comm: &Communicator<'m>,
        root: Rank,
        port: &str,
        timeout: Option<Duration>,
    ) -> Result<Joining<'m>, PortError> {
        let port = port.to_owned();
        Joining::start(self, comm, (root, Role::Connects), move |mode| async move {
            port::call(mode, &port, timeout).await
        })
    }
}

impl<'m> Joining<'m> {
    fn start<F: Future<Output = Result<Line<'m>, PortError>> + Send>(
        mpi: &'m Mpi,
        comm: &Communicator<'m>,
        (root, role): (Rank, Role),
        line: impl FnOnce(WaitMode<'m>) -> F + Send + 'm,
    ) -> Result<Self, PortError> {
        let (mode, parent) = (WaitMode::started(mpi), comm.as_raw(mpi));
        expect_root(mode, comm, root)?;
        let private = mpi.lend(|engine| engine.duplicate(parent))?;
        let meeting = async move {
            mode.finish_own(private.request).await?;
            // The program may have freed the parent by now.
            let _ = mpi.lend(|engine| engine.follow(private.comm, parent));
            let comm = ManuallyDrop::new(mpi.make_comm(|_| Ok(private.comm))?);
            let mode = mode.minding(&comm);
            Ok(Join::new(mode, &comm, root, role, Purpose::Intercommunicator)?.hold(line(mode)).await?.link)
        };
        let mut joining = Self { mpi, private, meeting: Some(Box::pin(meeting)), outcome: None };
        joining.advance();
        Ok(joining)
    }

    /// Goes as far as it can without a poll. Unless it is over, it gives the request that it needs next.
    #[doc(hidden)]
    pub fn advance(&mut self) -> Option<RequestId> {
        let Poll::Ready(outcome) = step(self.meeting.as_mut()?.as_mut()) else { return Some(AWAITED.get()) };
        (self.meeting, self.outcome) = (None, Some(outcome));
        None
    }

    /// Polls once, and returns whether a [`wait`](Self::wait) would return at once.
    pub fn test(&mut self) -> bool {
        Runtime::poll(self.mpi);
        self.mpi.lend(crate::network::ring_alarms);
        self.advance().is_none()
    }

    /// Blocks until it is over, and gives the intercommunicator.
    pub fn wait(mut self) -> Outcome<'m> {
        while let Some(request) = self.advance() {
            self.mpi.lend_until(|engine| is_over(engine, request));
        }
        self.take_outcome()
    }

    fn take_outcome(&mut self) -> Outcome<'m> {
        self.outcome.take().expect("a future is not polled once it is over")
    }
}

fn is_over(engine: Lent, request: RequestId) -> Option<()> {
    engine.is_over(request).then_some(())
}

impl<'m> Future for Joining<'m> {
    type Output = Outcome<'m>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some(request) = self.advance() {
            std::task::ready!(self.mpi.lend_when(context, request, |engine| is_over(engine, request)));
        }
        Poll::Ready(self.take_outcome())
    }
}

impl Unpin for Joining<'_> {}

impl Drop for Joining<'_> {
    fn drop(&mut self) {
        let Creation { comm, request, .. } = self.private;
        if self.meeting.is_some() {
            // Only a communicator that has been made can be revoked. Whatever fails here has ended the meeting already.
            self.mpi.lend_until(|engine| is_over(engine, request));
            let _ = self.mpi.lend(|engine| engine.revoke(comm));
            self.meeting = None;
        }
        let _ = self.mpi.lend(|engine| engine.free_comm(comm));
    }
}

impl fmt::Debug for Joining<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Joining").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
