//! An operation that has been described, and the ways to carry it out.

use core::{fmt, mem};

use super::buffer::{Buffers, Lent};
use super::operator::Kept;
use super::pending::PendingRequest;
use super::sealed::{Restartable, Sealed};
use super::{Failed, Persistent, Request, Scope};
use crate::raw::Need;
use crate::transport::Transport;
use crate::{Engine, RequestId, Result, Runtime, Status};

#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// A kind of [`Operation`] on the buffers `B`.
pub trait Launch<B: Buffers>: Sealed {
    /// What [`Operation::run`] gives: a [`Status`] if it receives a message, and otherwise nothing.
    type Output;

    /// What it holds besides its buffers while it runs: a reduction's operator.
    type Operator: Copy;

    #[doc(hidden)]
    fn operator(&self) -> Self::Operator;

    /// What a trace calls it.
    #[doc(hidden)]
    fn name(&self) -> &'static str {
        "run"
    }

    #[doc(hidden)]
    fn output(status: Status) -> Self::Output;

    /// Makes a request, unless the operation is over at once. After an error nothing is lent.
    #[doc(hidden)]
    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        buffers: Lent<B>,
        operator: Kept<Self::Operator>,
        form: Form,
    ) -> Result<Option<RequestId>>;

    /// The same for a caller that is going to block. If a receive is over at once, `over` gets its status.
    #[doc(hidden)]
    #[cfg_attr(feature = "fast", inline(always))]
    fn launch_blocking<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        buffers: Lent<B>,
        operator: Kept<Self::Operator>,
        over: impl FnMut(Status),
    ) -> Result<Option<RequestId>> {
        let _ = over;
        Ok(self
            .launch(engine, buffers, operator, Form::Blocking)?
            .filter(|&request| request != RequestId::DONE))
    }
}

/// A kind of [`Operation`] that can be made [`Persistent`]: a send, a receive or a collective.
///
/// Any other would begin at once, while its buffers can still be viewed:
///
/// ```compile_fail,E0119
/// # use dunlin_core::buffers::Elements;
/// struct Mine([u8; 1]);
/// # impl Elements for Mine {
/// #     type Item = u8;
/// #     fn items(&self) -> &[u8] { &self.0 }
/// #     fn items_mut(&mut self) -> &mut [u8] { &mut self.0 }
/// # }
/// impl dunlin_core::kind::Repeatable<&mut Mine> for dunlin_core::kind::Exchanging<'_> {}
/// ```
pub trait Repeatable<B: Buffers>: Launch<B> + Restartable {}

impl<B: Buffers, L: Launch<B> + Restartable> Repeatable<B> for L {}

/// Fills in a [`Launch`] that has no operator.
macro_rules! gives {
    ($output:ty: $status:pat => $value:expr) => {
        type Output = $output;
        type Operator = ();

        #[cfg_attr(feature = "fast", inline(always))]
        fn operator(&self) {}

        #[inline]
        fn output($status: $crate::Status) -> $output {
            $value
        }
    };
}

pub(super) use gives;

/// A send, a receive or a collective that has been described, and has not begun.
///
/// | To | Call | Buffers |
/// |---|---|---|
/// | block until it is over | [`run`](Self::run) | any |
/// | give up at a [`Deadline`](super::Deadline) | [`run_until`](Self::run_until), for a send or a receive | any |
/// | give up if the receiver is behind | [`try_run`](Self::try_run), for a send | any |
/// | start it, and wait later | [`start`](Self::start) | owned or `'static` |
/// | | [`start_in`](Self::start_in) | any that outlive a [`Scope`] |
/// | start it, and await it | [`.await`](super::RequestFuture) | owned or `'static` |
/// | start it many times | [`prepare`](Self::prepare) | owned or `'static` |
/// | | [`prepare_in`](Self::prepare_in) | any that outlive a [`Scope`] |
#[must_use = "an operation does nothing until it is run or started"]
pub struct Operation<'r, R, B, L> {
    pub(super) runtime: &'r R,
    pub(super) buffers: B,
    pub(super) kind: L,
}

impl<'r, R: Runtime, B: Buffers, L: Launch<B>> Operation<'r, R, B, L> {
    /// Carries it out, and returns when its buffers are free again.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn run(self) -> Result<L::Output> {
        if self.runtime.is_traced() {
            return crate::out_of_line(move || self.runtime.trace(self.kind.name(), || self.run_untraced()));
        }
        self.run_untraced()
    }

    #[inline(always)]
    fn run_untraced(self) -> Result<L::Output> {
        let Self { runtime, mut buffers, mut kind } = self;
        let anchor = buffers.anchor();
        // SAFETY: the buffers stay in this frame, unused.
        unsafe { block(runtime, &mut kind, anchor) }.map(L::output)
    }

    /// Starts it. The request owns the buffers until it gives them back.
    ///
    /// ```
    /// use dunlin::{Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let me = mpi.self_comm();
    /// let request = me.receive(vec![0.0; 2], Rank::ANY, Tag::ANY).start()?;
    /// me.send(&[0.5, 1.5], Rank(0), Tag(7)).run()?;
    /// let (values, status) = request.wait()?;
    /// assert_eq!((values, status.tag), (vec![0.5, 1.5], Tag(7)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// A request can be forgotten, so it cannot borrow:
    ///
    /// ```compile_fail,E0597
    /// # use dunlin::{Rank, Tag};
    /// # let mpi = dunlin::init().unwrap();
    /// let mut value = 0;
    /// std::mem::forget(mpi.world().receive(&mut value, Rank(0), Tag(0)).start());
    /// ```
    #[inline]
    pub fn start(self) -> Result<Request<'r, R, B>, Failed<B>>
    where
        B: 'static,
        L::Operator: 'static,
    {
        PendingRequest::owned(self, Form::Nonblocking).map(Request)
    }

    /// Starts it in a scope, which waits for it at its end unless the request is waited for before.
    ///
    /// # Panics
    ///
    /// If the scope belongs to another runtime.
    #[inline]
    pub fn start_in<'scope>(
        self,
        scope: &'scope Scope<'scope, '_, R>,
    ) -> Result<Request<'scope, R, B>, Failed<B>>
    where
        B: 'scope,
        L::Operator: 'scope,
    {
        PendingRequest::scoped(self, scope, Form::Nonblocking).map(Request)
    }
}

impl<'r, R: Runtime, B: Buffers, L: Repeatable<B>> Operation<'r, R, B, L> {
    /// Makes a request that can be started any number of times, and owns the buffers.
    pub fn prepare(self) -> Result<Persistent<'r, R, B>, Failed<B>>
    where
        B: 'static,
        L::Operator: 'static,
    {
        PendingRequest::owned(self, Form::Persistent).map(Persistent::new)
    }

    /// Makes a request that can be started any number of times within a scope.
    ///
    /// # Panics
    ///
    /// If the scope belongs to another runtime.
    pub fn prepare_in<'scope>(
        self,
        scope: &'scope Scope<'scope, '_, R>,
    ) -> Result<Persistent<'scope, R, B>, Failed<B>>
    where
        B: 'scope,
        L::Operator: 'scope,
    {
        PendingRequest::scoped(self, scope, Form::Persistent).map(Persistent::new)
    }
}

impl<R, B, L> fmt::Debug for Operation<'_, R, B, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}

/// Launches an operation, and waits for it.
///
/// # Safety
///
/// The anchor must be valid until this returns.
#[cfg_attr(feature = "fast", inline(always))]
unsafe fn block<R: Runtime, B: Buffers, L: Launch<B>>(
    runtime: &R,
    kind: &mut L,
    anchor: B::Anchor,
) -> Result<Status> {
    let operator = kind.operator();
    let (in_flight, mut status) = (InFlight, Status::EMPTY);
    // SAFETY: the anchor and the operator stay in this frame until the request is over, since `in_flight`
    // stops unwinding. The only request that is touched is the one made here.
    let result = unsafe {
        let launched = runtime.with(
            #[cfg_attr(feature = "fast", inline(always))]
            |engine| {
                kind.launch_blocking(engine, Lent::new(&anchor), Kept::new(&operator), |found| status = found)
            },
        );
        match launched {
            Ok(Some(request)) => crate::out_of_line(move || finish(runtime, request)),
            Ok(None) => Ok(status),
            Err(error) => Err(error),
        }
    };
    // SAFETY: the request is over.
    unsafe { B::settle(&anchor) };
    in_flight.land();
    result
}

/// Waits for a request and takes its outcome.
///
/// # Safety
///
/// The request must be the caller's.
#[inline]
pub(super) unsafe fn finish<R: Runtime>(runtime: &R, request: RequestId) -> Result<Status> {
    // SAFETY: the caller's promise.
    unsafe {
        runtime.wait_in(
            "",
            move |need| need(Need::Own(request)),
            #[cfg_attr(feature = "fast", inline(always))]
            move |engine| match engine.finish_if_succeeded(request) {
                Some((status, _)) => Some(Ok(status)),
                None => engine.is_over(request).then(|| engine.finish(request)?.result()),
            },
        )
    }
}

/// Ends the process if a panic would free memory that the engine may still use.
pub(super) struct InFlight;

impl InFlight {
    #[inline]
    pub fn land(self) {
        mem::forget(self);
    }
}

impl Drop for InFlight {
    #[cold]
    fn drop(&mut self) {
        // It runs only while unwinding, where a second panic aborts.
        panic!("a transport, an idle hook or a container panicked while buffers were in flight");
    }
}
