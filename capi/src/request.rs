//! Requests, one at a time.

pub mod general;
pub mod many;

use self::general::Callbacks;
use crate::engine::{self, Engine, request as id, request_handle as handle, try_request as try_id};
use crate::prelude::*;
use dunlin::Status;
use dunlin::raw::{Need, Outcome, Progress, RequestId};
use objects::{blocked, job, raise};
use std::sync::Arc;

/// Has the engine make a request, if there is somewhere to put it.
#[inline(always)]
pub fn make(
    request: Out<MPI_Request>,
    make: impl FnOnce(&mut Engine) -> dunlin::Result<RequestId>,
) -> Result {
    let place = request.checked()?;
    place.set(handle(engine::with(make)?));
    Ok(())
}

/// For a call that has failed to start an operation. A revocation is left for its request to report.
#[cold]
#[inline(never)]
pub fn postpone(failure: Failure, comm: MPI_Comm, request: Out<MPI_Request>) -> Result {
    if failure.code() != MPIX_ERR_REVOKED {
        return Err(failure);
    }
    let comm = engine::comm(comm)?;
    make(request, |engine| engine.revoked_request(comm))
}

/// Ends a send or a receive that has succeeded, and gives its handle the value that it has afterwards.
#[inline(always)]
fn take_success(engine: &mut Engine, id: RequestId, handle: &mut MPI_Request) -> Option<Status> {
    let (status, is_persistent) = engine.finish_if_succeeded(id)?;
    if !is_persistent {
        *handle = MPI_REQUEST_NULL;
    }
    Some(status)
}

/// What became of a request, as far as it can be learnt under the engine's lock.
enum Ending {
    Succeeded(Status),
    /// It was null, or persistent and not started.
    Inactive,
    /// It goes on, while a call on many returns the failure of another.
    Pending,
    Other(Box<Other>),
}

enum Other {
    Failed(Status, Failure),
    /// The status is the callback's to give. With `true`, the request is gone and must be told so.
    General(Arc<Callbacks>, bool),
}

impl Ending {
    #[inline(always)]
    fn of(engine: &mut Engine, outcome: dunlin::Result<Outcome>) -> Self {
        match outcome {
            Ok(Outcome { status, error: None, .. }) => Self::Succeeded(status),
            _ => Self::failed(engine, outcome),
        }
    }

    #[cold]
    fn failed(engine: &mut Engine, outcome: dunlin::Result<Outcome>) -> Self {
        let (status, comm) = outcome.map_or((Status::EMPTY, None), |outcome| (outcome.status, outcome.comm));
        let Err(failure) = outcome.and_then(Outcome::result).map_err(Failure::from) else {
            return Self::Succeeded(status);
        };
        let is_interrupted = outcome.is_ok_and(|outcome| outcome.is_interrupted);
        let failure = if is_interrupted { failure.with_code(MPIX_ERR_PROC_FAILED_PENDING) } else { failure };
        let failure =
            outcome.ok().and_then(|outcome| outcome.name).into_iter().fold(failure, Failure::in_call);
        let failure =
            comm.into_iter().fold(failure, |failure, comm| raise::of_request(engine, failure, comm));
        Self::Other(Box::new(Other::Failed(status, failure)))
    }

    /// For a wildcard receive that a death has interrupted, and that another thread has set going again since.
    #[cold]
    fn resumed(engine: &mut Engine, handle: MPI_Request) -> Self {
        let failure =
            failure!(MPIX_ERR_PROC_FAILED_PENDING, "a rank has died, and the receive goes on; wait again");
        let comm = try_id(handle).and_then(|id| engine.request_comm(id));
        let failure =
            comm.into_iter().fold(failure, |failure, comm| raise::of_request(engine, failure, comm));
        Self::Other(Box::new(Other::Failed(Status::EMPTY, failure)))
    }

    /// Ends a request that is not pending, and gives its handle the value that it has afterwards.
    #[inline(always)]
    fn take(engine: &mut Engine, id: RequestId, handle: &mut MPI_Request) -> Self {
        take_success(engine, id, handle).map_or_else(|| Self::take_any(engine, id, handle), Self::Succeeded)
    }

    /// The same for any request, unless `is_over` says that it goes on.
    #[inline(always)]
    fn take_if(
        engine: &mut Engine,
        id: RequestId,
        handle: &mut MPI_Request,
        is_over: impl FnOnce(&mut Engine) -> bool,
    ) -> Option<Self> {
        match take_success(engine, id, handle) {
            Some(status) => Some(Self::Succeeded(status)),
            None => is_over(engine).then(|| Self::take_any(engine, id, handle)),
        }
    }

    #[inline(never)]
    fn take_any(engine: &mut Engine, id: RequestId, handle: &mut MPI_Request) -> Self {
        if matches!(engine.progress(id), Ok(Progress::Inactive)) {
            return Self::Inactive;
        }
        if engine.progress(id).is_ok() && !engine.is_persistent(id) {
            *handle = MPI_REQUEST_NULL;
        }
        if engine.general_data(id).is_some()
            && let Some(callbacks) = Callbacks::take(engine, id)
        {
            return Self::Other(Box::new(Other::General(callbacks, true)));
        }
        let outcome = engine.finish(id);
        Self::of(engine, outcome)
    }

    /// The same, leaving the request as it is.
    fn peek(engine: &mut Engine, id: RequestId) -> Self {
        match Callbacks::of(engine, id) {
            Some(callbacks) => Self::Other(Box::new(Other::General(callbacks, false))),
            None if matches!(engine.progress(id), Ok(Progress::Inactive)) => Self::Inactive,
            None => {
                let outcome = engine.outcome(id);
                Self::of(engine, outcome)
            }
        }
    }

    /// The engine must not be borrowed.
    #[inline(always)]
    fn report(self, status: Out<MPI_Status>) -> Result {
        match self {
            Self::Succeeded(found) => {
                status.report(found.into());
                Ok(())
            }
            Self::Inactive => {
                status.offer(MPI_Status::EMPTY);
                Ok(())
            }
            Self::Pending => Ok(()),
            Self::Other(other) => other.report(status),
        }
    }
}

impl Other {
    #[cold]
    fn report(self, status: Out<MPI_Status>) -> Result {
        match self {
            Self::Failed(found, failure) => {
                status.report(found.into());
                Err(failure)
            }
            Self::General(callbacks, false) => callbacks.query(status),
            Self::General(callbacks, true) => callbacks.query(status).and(callbacks.free()),
        }
    }
}

/// Waits for, and ends, the request of a blocking call.
#[inline(never)]
pub fn block_with_status(call: &&'static str, id: RequestId, status: Out<MPI_Status>) -> Result {
    let mut handle = handle(id);
    let done = |engine: &mut Engine| Ending::take_if(engine, id, &mut handle, |engine| engine.is_over(id));
    engine::wait_in(call, move |need| need(Need::Own(id)), done).report(status)
}

/// Ends a blocking call that receives. It has reported its status unless it is `pending`.
#[inline(always)]
pub fn conclude(call: &&'static str, pending: Option<RequestId>, status: Out<MPI_Status>) -> Result {
    pending.map_or(Ok(()), |id| block_with_status(call, id, status))
}

#[inline(always)]
pub fn block_in(call: &&'static str, id: RequestId) -> Result {
    // SAFETY: a null status is never written.
    block_with_status(call, id, unsafe { Out::new(std::ptr::null_mut(), &"status") })
}

/// For a call whose export has [noted its name](blocked::in_call).
pub fn block(id: RequestId) -> Result {
    block_in(&blocked::call(), id)
}

/// Whether a wait for the program's request can end. A receive from a rank that has left fails then,
/// unless another thread might still cancel it.
#[inline(always)]
pub fn is_over(engine: &mut Engine, id: RequestId) -> bool {
    if engine.cannot_match(id) && !job::is_threaded() {
        engine.give_up(id);
    }
    !engine.is_pending(id)
}

pub fn wait(request: Out<MPI_Request>, status: Out<MPI_Status>) -> Result {
    let place = request.checked()?;
    let mut handle = place.get();
    if handle == MPI_REQUEST_NULL {
        status.offer(MPI_Status::EMPTY);
        return Ok(());
    }
    let id = id(handle)?;
    let ending = engine::wait_in(
        "MPI_Wait",
        move |need| need(Need::Request(id)),
        #[inline(always)]
        |engine| Ending::take_if(engine, id, &mut handle, |engine| is_over(engine, id)),
    );
    place.set(handle);
    ending.report(status)
}

/// A test of one request, which `end` ends or only looks at.
#[inline(always)]
fn test_with(
    handle: MPI_Request,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
    mut end: impl FnMut(&mut Engine, RequestId) -> Ending,
) -> Result {
    let flag = flag.checked()?;
    if handle == MPI_REQUEST_NULL {
        flag.set(1);
        status.offer(MPI_Status::EMPTY);
        return Ok(());
    }
    let id = id(handle)?;
    let ending = engine::test(|engine| (!engine.is_pending(id)).then(|| end(engine, id)));
    flag.set(ending.is_some().into());
    let result = ending.map_or(Ok(()), |ending| ending.report(status));
    result.inspect_err(|failure| flag.set(has_ended(failure).into()))
}

/// Whether a request is over, given its failure.
fn has_ended(failure: &Failure) -> bool {
    failure.code() != MPIX_ERR_PROC_FAILED_PENDING
}

pub fn test(request: Out<MPI_Request>, flag: Out<c_int>, status: Out<MPI_Status>) -> Result {
    let place = request.checked()?;
    test_with(place.get(), flag, status, |engine, id| {
        let mut handle = place.get();
        let ending = Ending::take(engine, id, &mut handle);
        place.set(handle);
        ending
    })
}

pub fn get_status(request: MPI_Request, flag: Out<c_int>, status: Out<MPI_Status>) -> Result {
    test_with(request, flag, status, Ending::peek)
}

/// Whether a wait would return at once. It makes no progress, and raises nothing.
pub fn is_complete(request: MPI_Request) -> c_int {
    let is_pending = |id| job::is_running() && engine::with(|engine| engine.is_pending(id));
    (!try_id(request).is_some_and(is_pending)).into()
}

/// Runs a call on a request, whose failure goes to the handler of the request's communicator.
pub fn act<R>(
    engine: &mut Engine,
    id: RequestId,
    action: impl FnOnce(&mut Engine) -> dunlin::Result<R>,
) -> Result<R> {
    action(engine).map_err(|error| match engine.request_comm(id) {
        Some(comm) => raise::of_request(engine, error.into(), comm),
        None => error.into(),
    })
}

pub fn start(request: Out<MPI_Request>) -> Result {
    let id = id(request.get()?)?;
    engine::with(|engine| act(engine, id, |engine| engine.start(id)))
}

pub fn cancel(request: Out<MPI_Request>) -> Result {
    let id = id(request.get()?)?;
    let general = engine::with(|engine| match Callbacks::of(engine, id) {
        Some(callbacks) => Ok(Some((callbacks, !engine.is_pending(id)))),
        None => act(engine, id, |engine| engine.cancel(id)).map(|()| None),
    })?;
    general.map_or(Ok(()), |(callbacks, is_complete)| callbacks.cancel(is_complete))
}

pub fn free(request: Out<MPI_Request>) -> Result {
    let id = id(request.get()?)?;
    let ended = engine::with(|engine| match Callbacks::of(engine, id) {
        Some(callbacks) => Ok(Some(callbacks).filter(|callbacks| callbacks.free_request(engine, id))),
        None => act(engine, id, |engine| engine.free_request(id)).map(|()| None),
    })?;
    request.set(MPI_REQUEST_NULL)?;
    ended.map_or(Ok(()), |callbacks| callbacks.free())
}
