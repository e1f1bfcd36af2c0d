//! Sends and receives.
//!
//! Every body here is unsafe for one reason: the program must keep its buffer, as the standard requires,
//! until the operation is complete. The engine holds the buffer's layout until then.

#![allow(clippy::too_many_arguments, reason = "the standard fixes them")]

pub mod probe;

use crate::datatype::{buffer, buffer_mut};
use crate::engine::{self, rank, tag};
use crate::prelude::*;
use crate::request;
use dunlin::SendMode;

/// The blocking, nonblocking and persistent call of one send mode.
macro_rules! sends {
    ($mode:ident: $send:ident as $call:literal $(, $isend:ident, $send_init:ident)?) => {
        #[inline(always)]
        pub unsafe fn $send(
            buf: *const c_void,
            count: MPI_Count,
            datatype: MPI_Datatype,
            dest: c_int,
            label: c_int,
            comm: MPI_Comm,
        ) -> Result {
            // SAFETY: see the top of the file.
            let (comm, data) = (engine::comm(comm)?, unsafe { buffer(buf, count, datatype) }?);
            match engine::with(
                #[inline(always)]
                |engine| engine.send(comm, rank(dest), tag(label), data, SendMode::$mode),
            )? {
                None => Ok(()),
                Some(pending) => request::block_in(&$call, pending),
            }
        }

        $(
            sends!($mode: $isend by start_send);
            sends!($mode: $send_init by prepare_send);
        )?
    };
    ($mode:ident: $name:ident by $method:ident) => {
        #[inline(always)]
        pub unsafe fn $name(
            buf: *const c_void,
            count: MPI_Count,
            datatype: MPI_Datatype,
            dest: c_int,
            label: c_int,
            comm: MPI_Comm,
            request: Out<MPI_Request>,
        ) -> Result {
            // SAFETY: see the top of the file.
            let (comm, data) = (engine::comm(comm)?, unsafe { buffer(buf, count, datatype) }?);
            request::make(
                request,
                #[inline(always)]
                |engine| engine.$method(comm, rank(dest), tag(label), data, SendMode::$mode),
            )
        }
    };
}

sends!(Standard: send as "MPI_Send", isend, send_init);
// A ready send is a standard one.
sends!(Standard: rsend as "MPI_Rsend");
sends!(Synchronous: ssend as "MPI_Ssend", issend, ssend_init);
sends!(Buffered: bsend as "MPI_Bsend", ibsend, bsend_init);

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
    let (comm, into) = (engine::comm(comm)?, unsafe { buffer_mut(buf, count, datatype) }?);
    let pending = engine::with(
        #[inline(always)]
        |engine| engine.receive(comm, rank(source), tag(label), into, |found| status.report(found.into())),
    )?;
    request::conclude(&"MPI_Recv", pending, status)
}

macro_rules! receives {
    ($($name:ident by $method:ident),*) => {$(
        #[inline(always)]
        pub unsafe fn $name(
            buf: *mut c_void,
            count: MPI_Count,
            datatype: MPI_Datatype,
            source: c_int,
            label: c_int,
            comm: MPI_Comm,
            request: Out<MPI_Request>,
        ) -> Result {
            // SAFETY: see the top of the file.
            let (comm, into) = (engine::comm(comm)?, unsafe { buffer_mut(buf, count, datatype) }?);
            request::make(
                request,
                #[inline(always)]
                |engine| engine.$method(comm, rank(source), tag(label), into),
            )
        }
    )*};
}

receives!(irecv by start_resumable_receive, recv_init by prepare_resumable_receive);

/// The two forms of an exchange, which differ in their last argument and what they do with the request.
macro_rules! exchanges {
    ($name:ident, $replace:ident, $method:ident($($over:expr)?), |$last:ident: $type:ty, $start:ident, $replaces:pat_param| $finish:expr) => {
        pub unsafe fn $name(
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
            $last: $type,
        ) -> Result {
            // SAFETY: see the top of the file.
            let data = unsafe { buffer(sendbuf, sendcount, sendtype) }?;
            // SAFETY: likewise.
            let into = unsafe { buffer_mut(recvbuf, recvcount, recvtype) }?;
            let $replaces = false;
            let (send, receive) =
                ((rank(dest), tag(sendtag), Some(data)), (rank(source), tag(recvtag), into));
            let comm = engine::comm(comm)?;
            let $start = || engine::with(#[inline(always)] |engine| engine.$method(comm, send, receive $(, $over)?));
            $finish
        }

        pub unsafe fn $replace(
            buf: *mut c_void,
            count: MPI_Count,
            datatype: MPI_Datatype,
            dest: c_int,
            sendtag: c_int,
            source: c_int,
            recvtag: c_int,
            comm: MPI_Comm,
            $last: $type,
        ) -> Result {
            // SAFETY: see the top of the file.
            let into = unsafe { buffer_mut(buf, count, datatype) }?;
            let $replaces = true;
            let (send, receive) = ((rank(dest), tag(sendtag), None), (rank(source), tag(recvtag), into));
            let comm = engine::comm(comm)?;
            let $start = || engine::with(#[inline(always)] |engine| engine.$method(comm, send, receive $(, $over)?));
            $finish
        }
    };
}

exchanges!(
    sendrecv,
    sendrecv_replace,
    exchange(|found| status.report(found.into())),
    |status: Out<MPI_Status>, start, replaces| {
        request::conclude(if replaces { &"MPI_Sendrecv_replace" } else { &"MPI_Sendrecv" }, start()?, status)
    }
);
exchanges!(isendrecv, isendrecv_replace, start_exchange(), |request: Out<MPI_Request>, start, _| request
    .set_with(|| Ok(engine::request_handle(start()?))));
