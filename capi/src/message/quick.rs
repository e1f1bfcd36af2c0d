//! The four calls that programs make most. Each tries the engine's shortcut, and leaves every error and
//! every other case to the general body. The program keeps its buffer as for that.

use crate::engine::{rank, shortcut, tag};
use crate::prelude::*;
use crate::request;

#[inline(always)]
pub unsafe fn send<const READY: bool>(
    buf: *const c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    dest: c_int,
    label: c_int,
    comm: MPI_Comm,
) -> Result {
    // SAFETY: see the top of the file.
    unsafe {
        let sent = shortcut(
            (buf, count, datatype),
            comm,
            #[inline(always)]
            |engine, comm, data| {
                engine.try_send(comm, rank(dest), tag(label), data.as_buffer()).then_some(())
            },
        );
        let general = if READY { super::rsend } else { super::send };
        sent.map_or_else(|| general(buf, count, datatype, dest, label, comm), Ok)
    }
}

#[inline(always)]
pub unsafe fn isend(
    buf: *const c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    dest: c_int,
    label: c_int,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result {
    // SAFETY: see the top of the file.
    unsafe {
        let sent = shortcut(
            (buf, count, datatype),
            comm,
            #[inline(always)]
            |engine, comm, data| {
                let place = request.optional()?;
                engine
                    .try_start_send(comm, rank(dest), tag(label), data.as_buffer())
                    .map(|id| place.set(request::handle(id)))
            },
        );
        sent.map_or_else(|| super::isend(buf, count, datatype, dest, label, comm, request), Ok)
    }
}

#[inline(always)]
pub unsafe fn recv(
    buf: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    // SAFETY: see the top of the file.
    unsafe {
        let received = shortcut(
            (buf, count, datatype),
            comm,
            #[inline(always)]
            |engine, comm, into| {
                engine
                    .try_receive(comm, rank(source), tag(label), into)
                    .map(|found| status.report(found.into()))
            },
        );
        received.map_or_else(|| super::recv(buf, count, datatype, source, label, comm, status), Ok)
    }
}

#[inline(always)]
pub unsafe fn irecv(
    buf: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result {
    // SAFETY: see the top of the file.
    unsafe {
        let posted = shortcut(
            (buf, count, datatype),
            comm,
            #[inline(always)]
            |engine, comm, into| {
                let place = request.optional()?;
                engine
                    .try_start_receive(comm, rank(source), tag(label), into)
                    .map(|id| place.set(request::handle(id)))
            },
        );
        posted.map_or_else(|| super::irecv(buf, count, datatype, source, label, comm, request), Ok)
    }
}
