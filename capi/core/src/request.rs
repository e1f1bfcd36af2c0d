//! The start of an operation, blocking or not, and the end of its request.

use core::ffi::c_int;
use core::slice;

use dunlin_core::Status;
use dunlin_core::raw::{CommId, RequestId};

use crate::argument::{Bytes, Comm, Out, Request, UNDEFINED, checked, in_out, optional, output};
use crate::failure::{Failure, Result};
use crate::instance::{Instance, Running, enter};

/// C's `dunlin_status`.
#[repr(C)]
pub struct CStatus {
    source: c_int,
    tag: c_int,
    bytes: usize,
    is_cancelled: bool,
}

pub fn set_status(out: Option<Out<CStatus>>, Status { source, tag, bytes, cancelled, .. }: Status) {
    if let Some(out) = out {
        let bytes = bytes.try_into().unwrap_or(usize::MAX);
        out.write(CStatus { source: source.0 as c_int, tag: tag.0 as c_int, bytes, is_cancelled: cancelled });
    }
}

/// The body of an operation: `start` begins it, and its request is given to the caller, or else waited for.
///
/// # Safety
///
/// As for [`enter`], and `status` and `request` must suit [`optional`].
pub unsafe fn operate(
    (mpi, call): (*const Instance, &'static str),
    comm: Comm,
    (status, request): (*mut CStatus, *mut Request),
    start: &mut dyn FnMut(&mut Running, CommId) -> Result<RequestId>,
) -> c_int {
    // SAFETY: the contracts are the same.
    unsafe {
        enter(mpi, call, &mut |mpi| {
            let request = optional(request, "request")?.map(|request| request.write(Request::NULL));
            let status = optional(status, "status")?;
            let started = start(mpi, comm.id()?)?;
            mpi.hand_over(started, request, status)
        })
    }
}

impl Running {
    /// Gives a new request to a caller that wants it, and otherwise waits for it.
    pub fn hand_over(
        &mut self,
        started: RequestId,
        to: Option<&mut Request>,
        status: Option<Out<CStatus>>,
    ) -> Result {
        let mut request = Request::of(started);
        let Some(to) = to else {
            return self.end_any(true, slice::from_mut(&mut request), &mut None, status);
        };
        *to = request;
        Ok(())
    }

    /// Ends the first request that is over, and gives its error. `ended` becomes its index, or [`UNDEFINED`] if all
    /// are null. It stays `None` if the call does not block and none is over.
    fn end_any(
        &mut self,
        blocks: bool,
        requests: &mut [Request],
        ended: &mut Option<c_int>,
        status: Option<Out<CStatus>>,
    ) -> Result {
        let mut is_any_active = false;
        for request in requests.iter().filter(|&&request| request != Request::NULL) {
            self.engine.progress(request.id()?)?;
            is_any_active = true;
        }
        if !is_any_active {
            *ended = Some(UNDEFINED);
            set_status(status, Status::EMPTY);
            return Ok(());
        }
        let mut over = None;
        self.wait(blocks, &mut |mpi| {
            over = requests.iter().position(|request| request.id().is_ok_and(|id| mpi.engine.is_over(id)));
            Ok(over.is_some())
        })?;
        let Some(index) = over else { return Ok(()) };
        let outcome = self.engine.finish(requests[index].id()?)?;
        (requests[index], *ended) = (Request::NULL, Some(index as c_int));
        set_status(status, outcome.status);
        Ok(outcome.result().map(drop)?)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_wait(mpi: *const Instance, request: *mut Request, status: *mut CStatus) -> c_int {
    // SAFETY: the header's rule for instances, and the other pointers are ours during the call.
    unsafe {
        enter(mpi, "dunlin_wait", &mut |mpi| {
            let request = slice::from_mut(in_out(request, "request")?);
            mpi.end_any(true, request, &mut None, optional(status, "status")?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_wait_any(
    mpi: *const Instance,
    count: c_int,
    requests: *mut Request,
    index: *mut c_int,
    status: *mut CStatus,
) -> c_int {
    // SAFETY: as in `dunlin_wait`, with `count` requests, whose place is checked before the slice is made.
    unsafe {
        enter(mpi, "dunlin_wait_any", &mut |mpi| {
            let index = output(index, "index")?.write(UNDEFINED);
            let len = count.try_into().or(Err(Failure::value(count, "a count cannot be negative")))?;
            let requests = match Bytes::array(requests.cast(), len, size_of::<Request>(), "requests")?.len {
                0 => &mut [],
                _ => slice::from_raw_parts_mut(checked(requests, "requests")?.as_ptr(), len),
            };
            let mut ended = None;
            let result = mpi.end_any(true, requests, &mut ended, optional(status, "status")?);
            *index = ended.unwrap_or(UNDEFINED);
            result
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_test(
    mpi: *const Instance,
    request: *mut Request,
    is_done: *mut bool,
    status: *mut CStatus,
) -> c_int {
    // SAFETY: as in `dunlin_wait`.
    unsafe {
        enter(mpi, "dunlin_test", &mut |mpi| {
            let is_done = output(is_done, "is_done")?.write(false);
            let (request, mut ended) = (slice::from_mut(in_out(request, "request")?), None);
            let result = mpi.end_any(false, request, &mut ended, optional(status, "status")?);
            *is_done = ended.is_some();
            result
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_cancel(mpi: *const Instance, request: Request) -> c_int {
    // SAFETY: the header's rule for instances.
    unsafe { enter(mpi, "dunlin_cancel", &mut |mpi| Ok(mpi.engine.cancel(request.id()?)?)) }
}
