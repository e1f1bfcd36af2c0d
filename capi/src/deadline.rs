//! The calls of `mpix.h` that give up: at a deadline, or when a receiver is behind.
//!
//! A wait only sleeps until its test would succeed, and leaves the rest to that.

#![allow(clippy::too_many_arguments, reason = "they follow the standard's")]

use crate::datatype::buffer;
use crate::engine::{self, Engine, rank, tag};
use crate::message::probe;
use crate::prelude::*;
use crate::{environment, request};
use dunlin::Deadline;
use objects::job;
use std::time::{Duration, Instant};

/// A later deadline counts as a century from now.
const MAX_SECONDS: f64 = 100.0 * 365.25 * 86400.0;

/// A time of `MPI_Wtime`'s.
fn instant(deadline: f64) -> Result<Instant> {
    ensure!(!deadline.is_nan(), MPI_ERR_ARG, "the deadline is not a number; add seconds to MPI_Wtime()");
    let left = (deadline - environment::wtime()).clamp(0.0, MAX_SECONDS);
    Ok(Instant::now() + Duration::from_secs_f64(left))
}

fn wait<R: Send>(deadline: f64, done: impl FnMut(&mut Engine) -> Option<R> + Send) -> Result<Option<R>> {
    // SAFETY: every request in this engine is the program's, which answers for its own buffers.
    Ok(unsafe { instant(deadline)?.wait(job::mpi(), done) })
}

pub unsafe fn try_send(
    buf: *const c_void,
    count: c_int,
    datatype: MPI_Datatype,
    dest: c_int,
    label: c_int,
    comm: MPI_Comm,
    flag: Out<c_int>,
) -> Result {
    // SAFETY: the program keeps its buffer until the call returns.
    let (comm, data) = (engine::comm(comm)?, unsafe { buffer(buf, count.into(), datatype) }?);
    flag.set_with(|| Ok(dunlin::raw::try_send(job::mpi(), comm, (rank(dest), tag(label)), data)?.into()))
}

pub unsafe fn send_until(
    buf: *const c_void,
    count: c_int,
    datatype: MPI_Datatype,
    dest: c_int,
    label: c_int,
    comm: MPI_Comm,
    deadline: f64,
    flag: Out<c_int>,
) -> Result {
    // SAFETY: the program keeps its buffer until the call returns.
    let (comm, data) = (engine::comm(comm)?, unsafe { buffer(buf, count.into(), datatype) }?);
    let (to, deadline) = ((rank(dest), tag(label)), instant(deadline)?);
    flag.set_with(|| Ok(dunlin::raw::send_until(job::mpi(), comm, to, data, deadline)?.into()))
}

pub fn wait_until(
    handle: Out<MPI_Request>,
    deadline: f64,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    flag.checked()?;
    let id = engine::try_request(handle.get()?);
    wait(deadline, |engine| id.is_none_or(|id| request::is_over(engine, id)).then_some(()))?;
    request::test(handle, flag, status)
}

pub unsafe fn waitall_until(
    count: c_int,
    requests: Out<MPI_Request>,
    deadline: f64,
    flag: Out<c_int>,
    statuses: Out<MPI_Status>,
) -> Result {
    flag.checked()?;
    // SAFETY: `count` is the length of the arrays.
    unsafe {
        let requests = request::many::ending(count, requests)?;
        wait(deadline, requests.all_over_or_one_failed(request::is_over))?;
        requests.test_all(flag, statuses)
    }
}

pub unsafe fn waitany_until(
    count: c_int,
    requests: Out<MPI_Request>,
    deadline: f64,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    index.checked().and(flag.checked())?;
    // SAFETY: `count` is the length of the array.
    let requests = unsafe { request::many::ending(count, requests) }?;
    wait(deadline, requests.first_over())?;
    requests.test_any(index, flag, status)
}

pub unsafe fn waitsome_until(
    count: c_int,
    requests: Out<MPI_Request>,
    deadline: f64,
    ended: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<MPI_Status>,
) -> Result {
    ended.checked()?;
    // SAFETY: `count` is the length of the arrays.
    unsafe {
        let requests = request::many::ending(count, requests)?;
        wait(deadline, requests.first_over())?;
        requests.test_some(ended, indices, statuses)
    }
}

pub fn probe_until(
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    deadline: f64,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    let (comm, flag) = (engine::comm(comm)?, flag.checked()?);
    let look = |engine: &mut Engine, comm, from, tag| engine.probe(comm, from, tag);
    let found = wait(deadline, probe::message_or_none(comm, source, label, look))?.transpose()?;
    flag.set(found.inspect(|&found| status.report(found.into())).is_some().into());
    Ok(())
}

pub fn mprobe_until(
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    deadline: f64,
    flag: Out<c_int>,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    let (comm, flag) = (engine::comm(comm)?, flag.checked()?);
    message.set_with(|| {
        let found = wait(deadline, probe::message_or_none(comm, source, label, probe::claim))?.transpose()?;
        flag.set(found.is_some().into());
        Ok(probe::report_claim(found, status))
    })
}
