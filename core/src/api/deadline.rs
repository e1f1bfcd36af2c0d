//! Waits that end at a deadline.
//!
//! Each returns what its twin that does not wait would: `wait_until` what `test` does, `probe_until` what `try_probe`
//! does. So a deadline that passes is no error, and leaves everything as it was.

use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::buffer::{Buffers, Lent, Target};
use super::operation::{Form, InFlight, Launch, finish};
use super::operator::Kept;
use super::point_to_point::Receiving;
use super::waiting::Watchlist;
use super::{Communicator, Construction, Message, Operation, Persistent, Request, Scope, Waitable};
use crate::{Engine, Rank, Result, Runtime, Status, Tag};

/// The time at which a wait on the runtime `R` gives up.
///
/// | Runtime | Deadline |
/// |---|---|
/// | `dunlin::Mpi` | A `std::time::Instant` |
/// | [`LocalRuntime`](crate::LocalRuntime), [`SharedRuntime`](crate::SharedRuntime) | A closure that says whether the time has come, such as `\|\| ticks() >= end`. An idle hook that sleeps must wake up by then. |
///
/// A wait looks for what it needs, and polls, even if its deadline has passed before it begins.
///
/// # Safety
///
/// [`wait`](Self::wait) must lend that runtime's engine as its own methods do, and return only what `done` gave.
#[diagnostic::on_unimplemented(
    note = "pass an `Instant` on Linux, and in firmware a closure that returns a `bool`"
)]
pub unsafe trait Deadline<R: Runtime> {
    /// [`Runtime::wait`], which gives `None` once the deadline has passed.
    ///
    /// # Safety
    ///
    /// As for [`Runtime::with`].
    unsafe fn wait<O: Send>(
        self,
        runtime: &R,
        done: impl FnMut(&mut Engine<'_, R::Transport>) -> Option<O> + Send,
    ) -> Option<O>;
}

/// Blocks until all of the requests are over or the deadline passes, and returns whether they are.
pub fn wait_all_until<R: Runtime>(requests: &[impl Waitable<R>], deadline: impl Deadline<R>) -> bool {
    Watchlist::new(requests).as_ref().is_none_or(|list| {
        let mut next = 0;
        // SAFETY: the requests are the caller's, and none is finished here.
        unsafe { deadline.wait(list.runtime, |engine| list.are_over(engine, &mut next).then_some(())) }
            .is_some()
    })
}

/// [`wait_any`](crate::wait_any), which also gives `None` if the deadline passes.
pub fn wait_any_until<R: Runtime>(
    requests: &[impl Waitable<R>],
    deadline: impl Deadline<R>,
) -> Option<usize> {
    wait_some_until(requests, &mut [0], deadline).first().copied()
}

/// [`wait_some`](crate::wait_some), which also gives no index if the deadline passes.
pub fn wait_some_until<'i, R: Runtime>(
    requests: &[impl Waitable<R>],
    indices: &'i mut [usize],
    deadline: impl Deadline<R>,
) -> &'i [usize] {
    let Some(list) = &Watchlist::new(requests).filter(|_| !indices.is_empty()) else { return &[] };
    // SAFETY: the requests are the caller's, and none is finished here.
    let found = unsafe { deadline.wait(list.runtime, list.some_over(indices)) };
    &indices[..found.unwrap_or(0)]
}

impl<R: Runtime, B: Buffers> Request<'_, R, B> {
    /// Blocks until [`wait`](Self::wait) would return at once or the deadline passes, and returns whether it would.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// use dunlin::{Owned, Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let me = mpi.self_comm();
    /// let reply = me.receive(Owned(0), Rank(0), Tag(0)).start()?;
    /// assert!(!reply.wait_until(Instant::now() + Duration::from_millis(5)));
    /// me.send(&7, Rank(0), Tag(0)).run()?;
    /// assert!(reply.wait_until(Instant::now() + Duration::from_millis(5)));
    /// assert_eq!(reply.wait()?.0, Owned(7));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn wait_until(&self, deadline: impl Deadline<R>) -> bool {
        wait_all_until(&[self], deadline)
    }
}

impl<R: Runtime, B: Buffers> Persistent<'_, R, B> {
    /// Blocks until [`wait`](Self::wait) would return at once or the deadline passes, and returns whether it would.
    #[must_use]
    pub fn wait_until(&self, deadline: impl Deadline<R>) -> bool {
        wait_all_until(&[self], deadline)
    }
}

impl<R: Runtime> Construction<'_, R> {
    /// Blocks until [`wait`](Self::wait) would return at once or the deadline passes, and returns whether it would.
    #[must_use]
    pub fn wait_until(&self, deadline: impl Deadline<R>) -> bool {
        wait_all_until(&[self], deadline)
    }
}

impl<R: Runtime> Scope<'_, '_, R> {
    /// Blocks until all of its requests are over or the deadline passes, and returns whether they are.
    ///
    /// A scope cannot end while its buffers are in use, so to give up on the rest, [`cancel`](Self::cancel) them.
    #[must_use]
    pub fn wait_until(&self, deadline: impl Deadline<R>) -> bool {
        let (slot_list, mut awaited) = (AtomicPtr::new(self.slot_list.get()), None);
        // SAFETY: whoever has the engine may use the slot list, which is this runtime's. No request is finished.
        unsafe {
            deadline.wait(self.runtime, |engine| {
                (*slot_list.load(Relaxed)).are_over(engine, &mut awaited).then_some(())
            })
        }
        .is_some()
    }
}

impl<'r, R: Runtime> Communicator<'r, R> {
    /// [`probe`](Self::probe), which gives `None` if the deadline passes.
    pub fn probe_until(&self, from: Rank, tag: Tag, deadline: impl Deadline<R>) -> Result<Option<Status>> {
        let done = self.message_or_none(from, move |engine, comm| engine.probe(comm, from, tag));
        // SAFETY: it touches no request.
        unsafe { deadline.wait(self.runtime, done) }.transpose()
    }

    /// [`claim`](Self::claim), which gives `None` if the deadline passes.
    pub fn claim_until(
        &self,
        from: Rank,
        tag: Tag,
        deadline: impl Deadline<R>,
    ) -> Result<Option<Message<'r, R>>> {
        let done = self.message_or_none(from, move |engine, comm| engine.claim(comm, from, tag));
        // SAFETY: it touches no request.
        let found = unsafe { deadline.wait(self.runtime, done) }.transpose()?;
        Ok(found.map(|(id, status)| Message { runtime: self.runtime, id, status }))
    }
}

impl<R: Runtime, T: Target> Operation<'_, R, T, Receiving<'_>> {
    /// [`run`](Self::run), which gives `None` if no message has begun to arrive by the deadline. The buffer is then
    /// untouched, and a message that comes later is left for another receive.
    ///
    /// A long message that has begun to arrive is received to its end, however late that is, because the buffer may be
    /// borrowed. To bound that too, [`start`](Self::start) the receive and use [`Request::wait_until`].
    pub fn run_until(self, deadline: impl Deadline<R>) -> Result<Option<Status>> {
        let Self { runtime, mut buffers, mut kind } = self;
        let (anchor, in_flight) = (buffers.anchor(), InFlight);
        // SAFETY: the buffers stay in this frame, unused, until the request is finished, since `in_flight` stops
        // unwinding. The only request that is touched is the one made here.
        let result = unsafe {
            let launch = |engine: &mut Engine<'_, _>| {
                kind.launch(engine, Lent::<T>::new(&anchor), Kept::new(&()), Form::Nonblocking)
            };
            runtime.with(launch).and_then(|request| {
                let request = request.expect("a receive that is started has a request");
                if deadline.wait(runtime, |engine| engine.is_over(request).then_some(())).is_none() {
                    runtime.with(|engine| engine.cancel(request)).expect("a receive can be cancelled");
                }
                finish(runtime, request)
            })
        };
        // SAFETY: the request is over.
        unsafe { T::settle(&anchor) };
        in_flight.land();
        result.map(|status| (!status.cancelled).then_some(status))
    }
}
