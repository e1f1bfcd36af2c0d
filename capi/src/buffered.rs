//! The buffers for buffered sends: the process's, and each communicator's.

use crate::prelude::*;
use crate::{blocked, engine, request};
use dunlin::raw::{Attachment, BUFFERED_OVERHEAD, CommId, Need};
use std::mem::MaybeUninit;
use std::ptr;

const _: () = assert!(BUFFERED_OVERHEAD <= MPI_BSEND_OVERHEAD as usize);

unsafe fn attach_to(comm: Option<CommId>, buffer: *mut c_void, size: MPI_Count) -> Result {
    let attachment = if buffer == MPI_BUFFER_AUTOMATIC {
        Attachment::Automatic
    } else {
        ensure!(size >= 0, MPI_ERR_ARG, "the size is {size}; it must not be negative");
        ensure!(
            size == 0 || !buffer.is_null(),
            MPI_ERR_BUFFER,
            "the buffer is null but its size is {size}; pass an address"
        );
        let start = ptr::NonNull::new(buffer.cast::<MaybeUninit<u8>>()).unwrap_or(ptr::NonNull::dangling());
        // SAFETY: the program leaves these bytes to MPI until it detaches them, when the engine lets go.
        Attachment::Lent(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), size as usize) })
    };
    Ok(engine::with(|engine| engine.attach(comm, attachment))?)
}

fn flush_of(comm: Option<CommId>) -> Result {
    request::block(engine::with(|engine| engine.flush_attached(comm))?)
}

fn take(comm: Option<CommId>) -> Result<Option<Attachment<'static>>> {
    Ok(engine::wait_in(
        blocked::call(),
        |need| need(Need::Pending),
        |engine| (engine.is_flushed(comm) != Ok(false)).then(|| engine.detach(comm)),
    )?)
}

/// Before a communicator is freed, since the program may then free its buffer.
pub fn flush_and_detach(comm: CommId) -> Result {
    take(Some(comm)).map(drop)
}

unsafe fn detach_from(comm: Option<CommId>, address: *mut c_void, size: Out<impl Count>) -> Result {
    // SAFETY: despite its type, the argument is the address of a pointer.
    let address = unsafe { Out::new(address.cast::<*mut c_void>(), &"buffer_addr") }.checked()?;
    size.checked()?;
    let (start, len) = match take(comm)? {
        Some(Attachment::Lent([])) | None => (ptr::null_mut(), 0),
        Some(Attachment::Lent(memory)) => (memory.as_mut_ptr().cast(), memory.len()),
        Some(Attachment::Automatic) => (MPI_BUFFER_AUTOMATIC, 0),
    };
    address.set(start);
    size.set_count_or_undefined(len as i64)
}

pub unsafe fn attach(buffer: *mut c_void, size: MPI_Count) -> Result {
    // SAFETY: the caller's promise.
    unsafe { attach_to(None, buffer, size) }
}

pub unsafe fn comm_attach(comm: MPI_Comm, buffer: *mut c_void, size: MPI_Count) -> Result {
    // SAFETY: the caller's promise.
    unsafe { attach_to(Some(engine::comm(comm)?), buffer, size) }
}

pub unsafe fn detach(address: *mut c_void, size: Out<impl Count>) -> Result {
    // SAFETY: the caller's promise.
    unsafe { detach_from(None, address, size) }
}

pub unsafe fn comm_detach(comm: MPI_Comm, address: *mut c_void, size: Out<impl Count>) -> Result {
    // SAFETY: the caller's promise.
    unsafe { detach_from(Some(engine::comm(comm)?), address, size) }
}

pub fn flush() -> Result {
    flush_of(None)
}

pub fn comm_flush(comm: MPI_Comm) -> Result {
    flush_of(Some(engine::comm(comm)?))
}

pub fn iflush(request: Out<MPI_Request>) -> Result {
    request::make(request, |engine| engine.flush_attached(None))
}

pub fn comm_iflush(comm: MPI_Comm, request: Out<MPI_Request>) -> Result {
    let comm = engine::comm(comm)?;
    request::make(request, |engine| engine.flush_attached(Some(comm)))
}
