//! The calls of `mpix.h` that write and read a message in place.

use crate::engine::{self, rank, tag};
use crate::message::probe;
use crate::prelude::*;
use crate::request;
use dunlin::raw::InPlace;

fn bytes(size: MPI_Aint) -> Result<usize> {
    ensure!(size >= 0, MPI_ERR_COUNT, "the size is {size}; it must not be negative");
    Ok(size.cast_unsigned())
}

pub fn alloc(size: MPI_Aint, base: Out<*mut c_void>) -> Result {
    let bytes = bytes(size)?;
    base.set_with(|| Ok(engine::with(|engine| engine.loan(bytes))?.as_ptr().cast()))
}

pub unsafe fn send(base: *mut c_void, size: MPI_Aint, dest: c_int, label: c_int, comm: MPI_Comm) -> Result {
    let bytes = bytes(size)?;
    // SAFETY: the header has the program pass a loan that it holds.
    engine::ask(comm, |engine, comm| unsafe {
        engine.send_loan(comm, rank(dest), tag(label), base.cast(), bytes)
    })
}

pub unsafe fn free(base: *mut c_void) -> Result {
    if !base.is_null() {
        // SAFETY: the header has the program pass a loan that it holds, and not use it again.
        engine::with(|engine| unsafe { engine.free_loan(base.cast()) })?;
    }
    Ok(())
}

/// Waits for a message that is being copied.
#[inline(always)]
fn conclude(call: &&'static str, message: InPlace, status: Out<MPI_Status>) -> Result<*mut c_void> {
    let base = message.start.as_ptr().cast();
    let Some(id) = message.pending else {
        status.report(message.status.into());
        return Ok(base);
    };
    // SAFETY: the receive has ended, and the program has not seen the address.
    request::block_with_status(call, id, status).inspect_err(|_| _ = unsafe { free(base) })?;
    Ok(base)
}

pub fn recv(
    base: Out<*mut c_void>,
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    status: Out<MPI_Status>,
) -> Result {
    const CALL: &&str = &"MPIX_Loan_recv";
    let receive = |engine: &mut engine::Engine, comm, from, tag| engine.receive_loan(comm, from, tag);
    base.set_with(|| {
        let message =
            match engine::ask(comm, |engine, comm| engine.receive_loan_soon(comm, rank(source), tag(label)))?
            {
                Some(message) => message,
                None => probe::wait_for(CALL, source, label, comm, receive)?,
            };
        conclude(CALL, message, status)
    })
}

pub fn mrecv(base: Out<*mut c_void>, message: Out<MPI_Message>, status: Out<MPI_Status>) -> Result {
    base.set_with(|| {
        let id = engine::message(message.get()?)?;
        let found = engine::with(|engine| engine.receive_loan_claimed(id))?;
        message.set(MPI_MESSAGE_NULL)?;
        conclude(&"MPIX_Loan_mrecv", found, status)
    })
}
