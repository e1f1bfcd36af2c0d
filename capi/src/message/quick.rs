//! The calls that programs make most. Each tries the engine's shortcut, and leaves every error and
//! every other case to the general body. The program keeps its buffer as for that.

use crate::engine::{self, rank, shortcut, tag};
use crate::prelude::*;
use crate::{datatype, request};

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

/// A send that is over at once leaves only a receive.
#[expect(clippy::too_many_arguments, reason = "they are those of MPI_Sendrecv")]
#[inline(always)]
pub unsafe fn sendrecv(
    sendbuf: *const c_void,
    sendcount: MPI_Count,
    sendtype: MPI_Datatype,
    dest: c_int,
    sendtag: c_int,
    recvbuf: *mut c_void,
    recvcount: MPI_Count,
    recvtype: MPI_Datatype,
    source: c_int,
    recvtag: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    let (from, label) = (rank(source), tag(recvtag));
    // SAFETY: see the top of the file.
    unsafe {
        let sent = shortcut((sendbuf, sendcount, sendtype), comm, |engine, comm, data| {
            let into = datatype::plain_buffer(recvbuf, recvcount, recvtype)?;
            let message = (rank(dest), tag(sendtag), data.as_buffer());
            let is_sent = engine.try_send_for_exchange(comm, message, (from, label));
            is_sent.then(|| (comm, into, engine.try_receive(comm, from, label, into)))
        });
        match sent {
            Some((_, _, Some(found))) => {
                status.report(found.into());
                Ok(())
            }
            Some((comm, into, None)) => {
                let pending = engine::with(|engine| engine.start_receive(comm, from, label, into))?;
                request::block_with_status(&"MPI_Sendrecv", pending, status)
            }
            None => super::sendrecv(
                sendbuf, sendcount, sendtype, dest, sendtag, recvbuf, recvcount, recvtype, source, recvtag,
                comm, status,
            ),
        }
    }
}
