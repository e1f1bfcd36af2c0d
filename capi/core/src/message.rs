//! Sends, receives and probes.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use dunlin_core::{Rank, SendMode, Tag};

use crate::argument::{Bytes, Comm, Request, optional};
use crate::instance::{Instance, enter};
use crate::request::{CStatus, operate, set_status};

macro_rules! sends {
    ($($name:ident: $mode:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            mpi: *const Instance,
            comm: Comm,
            data: *const c_void,
            bytes: usize,
            dest: c_int,
            tag: c_int,
            request: *mut Request,
        ) -> c_int {
            // SAFETY: the header's rules for instances and for buffers.
            unsafe {
                operate((mpi, stringify!($name)), comm, (null_mut(), request), &mut |mpi, comm| {
                    let data = Bytes::new(data, bytes, "data")?.lend().as_buffer();
                    Ok(mpi.engine.start_send(comm, Rank(dest as u32), Tag(tag as u32), data, SendMode::$mode)?)
                })
            }
        }
    )*};
}

sends!(dunlin_send: Standard, dunlin_ssend: Synchronous);

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_recv(
    mpi: *const Instance,
    comm: Comm,
    into: *mut c_void,
    bytes: usize,
    source: c_int,
    tag: c_int,
    status: *mut CStatus,
    request: *mut Request,
) -> c_int {
    // SAFETY: the header's rules for instances and for buffers.
    unsafe {
        operate((mpi, "dunlin_recv"), comm, (status, request), &mut |mpi, comm| {
            let into = Bytes::new(into, bytes, "into")?.lend();
            Ok(mpi.engine.start_receive(comm, Rank(source as u32), Tag(tag as u32), into)?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_sendrecv(
    mpi: *const Instance,
    comm: Comm,
    data: *const c_void,
    data_bytes: usize,
    dest: c_int,
    send_tag: c_int,
    into: *mut c_void,
    into_bytes: usize,
    source: c_int,
    recv_tag: c_int,
    status: *mut CStatus,
    request: *mut Request,
) -> c_int {
    // SAFETY: the header's rules for instances and for buffers, which are checked to be apart.
    unsafe {
        operate((mpi, "dunlin_sendrecv"), comm, (status, request), &mut |mpi, comm| {
            let (data, into) = (Bytes::new(data, data_bytes, "data")?, Bytes::new(into, into_bytes, "into")?);
            data.expect_apart(into)?;
            let send = (Rank(dest as u32), Tag(send_tag as u32), Some(data.lend().as_buffer()));
            Ok(mpi.engine.start_exchange(
                comm,
                send,
                (Rank(source as u32), Tag(recv_tag as u32), into.lend()),
            )?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_probe(
    mpi: *const Instance,
    comm: Comm,
    source: c_int,
    tag: c_int,
    status: *mut CStatus,
    is_found: *mut bool,
) -> c_int {
    // SAFETY: the header's rule for instances, and the other pointers are ours during the call.
    unsafe {
        enter(mpi, "dunlin_probe", &mut |mpi| {
            let is_found = optional(is_found, "is_found")?.map(|is_found| is_found.write(false));
            let (comm, source, mut status) = (comm.id()?, Rank(source as u32), optional(status, "status")?);
            let found = mpi.wait(is_found.is_none(), &mut |mpi| {
                match mpi.engine.probe(comm, source, Tag(tag as u32))? {
                    Some(found) => set_status(status.take(), found),
                    None => return Ok(mpi.engine.expect_source(comm, source).map(|()| false)?),
                }
                Ok(true)
            })?;
            if let Some(is_found) = is_found {
                *is_found = found;
            }
            Ok(())
        })
    }
}
