//! How a meeting waits, and how it reaches the engine.
//!
//! A meeting is written once, as `async` code. In a blocking call each wait blocks, so the future ends in
//! its first poll. In a [`Lobby`](super::Lobby) each wait is pending until a later poll finds it over. In a
//! [`Joining`](super::Joining) it also names a request, on which the owner can sleep.

use std::cell::Cell;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::PortError;
use crate::buffers::Buffers;
use crate::network::{ExternalPeers, Policy, Vigil};
use crate::raw::{CommId, RequestId};
use crate::reactor::NAP;
use crate::{Communicator, Engine, Error, Failed, Mpi, Network, Rank, Request, Result, Runtime, Tag};

pub(super) type Lent<'a, 'e> = &'a mut Engine<'e, Network>;

thread_local! {
    /// What the meeting that this thread has just polled is waiting for.
    pub(super) static AWAITED: Cell<RequestId> = const { Cell::new(RequestId::DONE) };
}

impl Mpi {
    /// Lends the engine. Nothing under `ports` touches a request through it but its own.
    pub(super) fn lend<R>(&self, action: impl FnOnce(Lent) -> R) -> R {
        // SAFETY: the rule above.
        unsafe { self.with(action) }
    }

    /// Like [`lend`](Self::lend), until `done` gives a value.
    pub(super) fn lend_until<R: Send>(&self, done: impl FnMut(Lent) -> Option<R> + Send) -> R {
        // SAFETY: as for `lend`.
        unsafe { self.wait(done) }
    }

    /// The same for a task.
    pub(super) fn lend_when<R>(
        &self,
        context: &mut Context,
        request: RequestId,
        done: impl FnOnce(Lent) -> Option<R>,
    ) -> Poll<R> {
        // SAFETY: as for `lend`.
        unsafe { self.poll_until(context, Some(request), done) }
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        self.lend(|engine| engine.transport().policy())
    }

    /// Lends the external peers' table, which is made the first time.
    pub(super) fn with_external_peers<R>(
        &self,
        action: impl FnOnce(&mut ExternalPeers) -> R,
    ) -> Result<R, PortError> {
        let result = self.lend(|engine| engine.transport().expect_external_peers().map(action));
        self.stir();
        result.map_err(PortError::cannot("get ready for other jobs"))
    }

    /// A thread that is asleep knows nothing of new descriptors until a poll has found the transport changed.
    pub(super) fn stir(&self) {
        if self
            .lend(|engine| engine.transport().external_peers().is_some_and(|external| external.has_changed))
        {
            Runtime::poll(self);
        }
    }

    /// Takes over the communicator that `make` has just made and opened.
    pub(super) fn make_comm(&self, make: impl FnOnce(Lent) -> Result<CommId>) -> Result<Communicator<'_>> {
        // SAFETY: it is open, and nobody else has its id.
        self.lend(make).map(|comm| unsafe { Communicator::from_raw(self, comm) })
    }

    /// A request that ends at the deadline, or when a descriptor that `watch` names is ready.
    fn set_alarm(
        &self,
        deadline: Option<Instant>,
        watch: impl FnOnce(&mut Vigil),
    ) -> Result<RequestId, PortError> {
        let mut vigil = Vigil::new(deadline);
        watch(&mut vigil);
        let alarm = vigil.into_alarm().map_err(PortError::cannot("wait for the other job"))?;
        let request = self.lend(|engine| engine.start_general(0))?;
        self.with_external_peers(|external| {
            external.has_changed = true;
            external.vigils.alarms.push((request, alarm));
        })?;
        Ok(request)
    }

    /// Blocks until the deadline, or a descriptor that `watch` names is ready, or `done` says so.
    pub(super) fn keep_vigil(
        &self,
        deadline: Option<Instant>,
        watch: impl FnOnce(&mut Vigil),
        mut done: impl FnMut(Lent) -> bool + Send,
    ) -> Result<(), PortError> {
        let mut vigil = Vigil::new(deadline);
        watch(&mut vigil);
        // A thread that is asleep must come to watch these descriptors, and afterwards let go of them.
        let number = self.with_external_peers(|external| {
            external.has_changed = true;
            external.vigils.begin(vigil)
        })?;
        self.lend_until(|engine| {
            let is_kept =
                engine.transport().external_peers().is_some_and(|external| external.vigils.keeps(number));
            (!is_kept || done(engine)).then_some(())
        });
        self.with_external_peers(|external| {
            external.has_changed = true;
            external.vigils.end(number);
        })
    }
}

/// Polls a future once. No wait here needs a waker.
pub(super) fn step<F: Future + ?Sized>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs a future whose waits all block.
pub(super) fn to_end<R>(future: impl Future<Output = R>) -> R {
    match step(pin!(future)) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("a blocking wait is never pending"),
    }
}

#[derive(Clone, Copy)]
pub(super) struct WaitMode<'m> {
    pub mpi: &'m Mpi,
    blocks: bool,
    /// Each wait is for a request.
    is_started: bool,
    /// A death among its members ends a pause with an error.
    group: Option<CommId>,
}

impl<'m> WaitMode<'m> {
    pub fn blocking(mpi: &'m Mpi) -> Self {
        Self { blocks: true, ..Self::polled(mpi) }
    }

    pub fn polled(mpi: &'m Mpi) -> Self {
        Self { mpi, blocks: false, is_started: false, group: None }
    }

    pub fn started(mpi: &'m Mpi) -> Self {
        Self { is_started: true, ..Self::polled(mpi) }
    }

    /// For a root, which waits for the other job while its own group waits for it.
    pub fn minding(self, group: &Communicator) -> Self {
        Self { group: Some(group.as_raw(self.mpi)), ..self }
    }

    fn expect_group(self, engine: Lent) -> Result<()> {
        let Some(group) = self.group else { return Ok(()) };
        // The probe is what has the engine ask after the members.
        engine.probe(group, Rank::ANY, Tag::MAX).and(engine.expect_source(group, Rank::ANY))
    }

    /// Lets the owner of a polled future go on.
    pub async fn yield_now(self) {
        let mut is_first = !self.blocks;
        poll_fn(|_| if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }).await;
    }

    /// Waits for an operation that has been started, and returns its buffers.
    pub async fn finish<B: Buffers>(self, started: Result<Request<'m, Mpi, B>, Failed<B>>) -> Result<B> {
        let request = started?;
        while !self.blocks && !request.test() {
            AWAITED.set(request.as_raw());
            self.yield_now().await;
        }
        Ok(request.wait()?.0)
    }

    /// Waits for a request with no buffers, or for an alarm's. If the wait is dropped, the request is ended.
    pub async fn finish_own(self, request: RequestId) -> Result<()> {
        struct Own<'m>(&'m Mpi, RequestId);
        impl Drop for Own<'_> {
            fn drop(&mut self) {
                self.0.lend(|engine| {
                    engine.transport().silence_alarm(self.1);
                    // They fail for a request that has been finished.
                    let _ = (engine.complete_general(self.1), engine.finish(self.1));
                });
            }
        }

        let _own = Own(self.mpi, request);
        while !self.mpi.lend(|engine| engine.is_over(request)) {
            AWAITED.set(request);
            self.yield_now().await;
        }
        self.mpi.lend(|engine| engine.finish(request))?.result().map(drop)
    }

    pub async fn until(self, mut done: impl FnMut(Lent) -> bool + Send) {
        while !self.blocks && !self.mpi.lend(&mut done) {
            // The group's failure, or a lack of descriptors, shows in the next round.
            let _ = Self { group: None, ..self }.pause(Some(Instant::now() + NAP), |_| ()).await;
        }
        if self.blocks {
            self.mpi.lend_until(|engine| done(engine).then_some(()));
        }
    }

    /// Waits for the descriptors that `watch` names, or the deadline. It may end early.
    pub async fn pause(
        self,
        deadline: Option<Instant>,
        watch: impl FnOnce(&mut Vigil),
    ) -> Result<(), PortError> {
        if self.blocks {
            self.mpi.keep_vigil(deadline, watch, |engine| self.expect_group(engine).is_err())?;
        } else if self.is_started {
            self.finish_own(self.mpi.set_alarm(deadline, watch)?).await?;
        } else {
            self.yield_now().await;
        }
        Ok(self.mpi.lend(|engine| self.expect_group(engine))?)
    }
}

/// [`Mpi::bridge_jobs`], on the terms of [`Runtime::bridge_across_jobs`].
pub(crate) unsafe fn bridge_raw(
    mpi: &Mpi,
    local: CommId,
    leader: Rank,
    far: (CommId, Rank, Tag),
) -> Result<CommId> {
    // SAFETY: the caller's communicator is open, and this handle to it is never dropped.
    let local = ManuallyDrop::new(unsafe { Communicator::from_raw(mpi, local) });
    match mpi.bridge_jobs(&local, leader, far) {
        Ok(made) => Ok(ManuallyDrop::new(made).as_raw(mpi)),
        Err(PortError::Engine(error)) => Err(error),
        Err(error) => {
            // The engine's errors have no room for the text.
            crate::error::say(mpi.world().rank().0, format_args!("cannot bridge two jobs: {error}"));
            Err(Error::Abandoned { rank: leader })
        }
    }
}
