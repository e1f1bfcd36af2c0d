//! Probes, and the receives of messages that a matched probe has set aside.

use crate::datatype::buffer_mut;
use crate::engine::{self, Engine, rank, tag};
use crate::prelude::*;
use crate::request;
use dunlin::raw::{CommId, Need, RequestId};
use dunlin::{Rank, Status, Tag};

/// [`Engine::probe`] or [`Engine::claim`].
pub trait Look<R>: Fn(&mut Engine, CommId, Rank, Tag) -> dunlin::Result<Option<R>> + Send {}

impl<R, F: Fn(&mut Engine, CommId, Rank, Tag) -> dunlin::Result<Option<R>> + Send> Look<R> for F {}

#[inline(always)]
pub fn wait_for<R: Send>(
    call: &'static str,
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    look: impl Look<R>,
) -> Result<R> {
    let comm = engine::comm(comm)?;
    let needed = Need::Message(comm, rank(source), tag(label));
    Ok(engine::wait_in(call, move |need| need(needed), message_or_none(comm, source, label, look))?)
}

/// Ends a wait when `look` finds a message, or the source can send none.
#[inline(always)]
pub fn message_or_none<R>(
    comm: CommId,
    source: c_int,
    label: c_int,
    look: impl Look<R>,
) -> impl FnMut(&mut Engine) -> Option<dunlin::Result<R>> + Send {
    move |engine| {
        let found = look(engine, comm, rank(source), tag(label)).transpose();
        found.or_else(|| engine.expect_source(comm, rank(source)).err().map(Err))
    }
}

#[inline(always)]
fn test_for<R>(
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    flag: Out<c_int>,
    look: impl Look<R>,
) -> Result<Option<R>> {
    let (comm, flag) = (engine::comm(comm)?, flag.checked()?);
    let found =
        engine::test(|engine| look(engine, comm, rank(source), tag(label)).transpose()).transpose()?;
    flag.set(found.is_some().into());
    Ok(found)
}

pub fn claim(
    engine: &mut Engine,
    comm: CommId,
    source: Rank,
    label: Tag,
) -> dunlin::Result<Option<(MPI_Message, Status)>> {
    Ok(engine.claim(comm, source, label)?.map(|(id, status)| (engine::message_handle(id), status)))
}

pub fn probe(source: c_int, label: c_int, comm: MPI_Comm, status: Out<MPI_Status>) -> Result {
    wait_for(
        "MPI_Probe",
        source,
        label,
        comm,
        #[inline(always)]
        |engine, comm, from, tag| engine.probe(comm, from, tag),
    )
    .map(|found| status.report(found.into()))
}

pub fn iprobe(
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    if let Some(found) = test_for(
        source,
        label,
        comm,
        flag,
        #[inline(always)]
        |engine, comm, from, tag| engine.probe(comm, from, tag),
    )? {
        status.report(found.into());
    }
    Ok(())
}

pub fn mprobe(
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    message.set_with(|| {
        let (handle, found) = wait_for("MPI_Mprobe", source, label, comm, claim)?;
        status.report(found.into());
        Ok(handle)
    })
}

pub fn improbe(
    source: c_int,
    label: c_int,
    comm: MPI_Comm,
    flag: Out<c_int>,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    message.set_with(|| Ok(report_claim(test_for(source, label, comm, flag, claim)?, status)))
}

pub fn report_claim(found: Option<(MPI_Message, Status)>, status: Out<MPI_Status>) -> MPI_Message {
    found.inspect(|&(_, found)| status.report(found.into())).map_or(MPI_MESSAGE_NULL, |(handle, _)| handle)
}

unsafe fn start(
    buf: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
) -> Result<RequestId> {
    let id = engine::message(message.get()?)?;
    // SAFETY: the program keeps its buffer until the receive is complete.
    let into = unsafe { buffer_mut(buf, count, datatype) }?;
    let pending = engine::with(|engine| engine.start_receive_claimed(id, into))?;
    message.set(MPI_MESSAGE_NULL).map(|()| pending)
}

pub unsafe fn mrecv(
    buf: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    // SAFETY: the caller's promise.
    request::block_with_status(&"MPI_Mrecv", unsafe { start(buf, count, datatype, message) }?, status)
}

pub unsafe fn imrecv(
    buf: *mut c_void,
    count: MPI_Count,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
    request: Out<MPI_Request>,
) -> Result {
    // SAFETY: the caller's promise.
    request.set_with(|| unsafe { start(buf, count, datatype, message) }.map(engine::request_handle))
}
