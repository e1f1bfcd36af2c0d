//! The constructors of communicators, and what they all share.

use super::ask;
use crate::engine::{self, Engine};
use crate::errhandler::Handler;
use crate::info::Info;
use crate::prelude::*;
use crate::{comm_record, group, request};
use dunlin_core::Tag;
use dunlin_core::raw::{CommId, Creation, GroupId};

/// Starts a creation from `parent` and waits for it. `None` if it leaves this process out.
pub fn make(
    parent: MPI_Comm,
    start: impl FnOnce(&mut Engine, CommId) -> dunlin_core::Result<Creation>,
) -> Result<Option<CommId>> {
    let Creation { comm, request, .. } = ask(parent, start)?;
    let ending = request::block(request);
    let made = engine::with(|engine| engine.adopt(comm));
    if let (Err(_), Some(made)) = (&ending, made) {
        discard(made);
    }
    ending.map(|_| made)
}

/// Frees a communicator that the program has never seen.
pub fn discard(comm: CommId) {
    // It is ours alone and not predefined, so the engine has no reason to refuse.
    let _ = engine::with(|engine| engine.free_comm(comm));
}

/// Hands the program the communicator that `make` gives, or else `MPI_COMM_NULL`, even on failure.
fn give(
    new: Out<MPI_Comm>,
    make: impl FnOnce() -> Result<Option<CommId>>,
    record: impl FnOnce(MPI_Comm) -> Result,
) -> Result {
    new.set(MPI_COMM_NULL)?;
    let Some(made) = make()? else { return Ok(()) };
    let handle = engine::comm_handle(made);
    record(handle).inspect_err(|_| discard(made))?;
    new.set(handle)
}

/// [`give`] for a communicator that takes only its error handler from `parent`.
pub fn give_child(
    parent: MPI_Comm,
    hints: MPI_Info,
    new: Out<MPI_Comm>,
    make: impl FnOnce() -> Result<Option<CommId>>,
) -> Result {
    new.set(MPI_COMM_NULL)?;
    let hints = Info::hints(hints)?;
    give(new, make, |handle| comm_record::create(handle, parent, &hints))
}

/// [`give`] for a communicator with no parent, whose failures go to `handler`.
pub fn give_orphan(
    hints: MPI_Info,
    handler: MPI_Errhandler,
    new: Out<MPI_Comm>,
    make: impl FnOnce(&Handler) -> Result<Option<CommId>>,
) -> Result {
    let make = || make(&Handler::find::<MPI_Comm>(handler)?).map_err(Failure::on_no_comm);
    give_child(MPI_COMM_WORLD, hints, new, make)?;
    match new.get()? {
        MPI_COMM_NULL => Ok(()),
        made => comm_record::set_errhandler(made, handler),
    }
}

pub fn dup(comm: MPI_Comm, new: Out<MPI_Comm>) -> Result {
    dup_with_info(comm, MPI_INFO_NULL, new)
}

pub fn dup_with_info(comm: MPI_Comm, hints: MPI_Info, new: Out<MPI_Comm>) -> Result {
    new.set(MPI_COMM_NULL)?;
    let hints = Info::hints(hints)?;
    give(
        new,
        || make(comm, |engine, comm| engine.duplicate(comm)),
        |handle| comm_record::duplicate(handle, comm, &hints),
    )
}

pub fn idup(comm: MPI_Comm, new: Out<MPI_Comm>, request: Out<MPI_Request>) -> Result {
    idup_with_info(comm, MPI_INFO_NULL, new, request)
}

/// The attributes are copied at once, as the standard says.
pub fn idup_with_info(
    comm: MPI_Comm,
    hints: MPI_Info,
    new: Out<MPI_Comm>,
    request: Out<MPI_Request>,
) -> Result {
    new.set(MPI_COMM_NULL)?;
    request.set(MPI_REQUEST_NULL)?;
    let hints = Info::hints(hints)?;
    let creation = ask(comm, |engine, comm| engine.duplicate(comm))?;
    give(new, || Ok(Some(creation.comm)), |handle| comm_record::duplicate(handle, comm, &hints))
        // The other ranks count on this one's part. The callback's failure is the one to report.
        .inspect_err(|_| drop(request::block(creation.request)))?;
    request.set(request::handle(creation.request))
}

pub fn create(comm: MPI_Comm, group: MPI_Group, new: Out<MPI_Comm>) -> Result {
    give_child(comm, MPI_INFO_NULL, new, || {
        let group = group::id(group)?;
        make(comm, |engine, comm| engine.create_from(comm, group))
    })
}

/// A communicator with no parent, on which errors will go to `handler`.
pub fn of_group(group: GroupId, tag: Tag, handler: &Handler) -> Result<Option<CommId>> {
    make(MPI_COMM_SELF, |engine, _| {
        let creation = engine.create_from_group(group, tag)?;
        engine.set_errors_are_fatal(creation.comm, handler.is_fatal()).map(|()| creation)
    })
}

pub fn create_group(comm: MPI_Comm, group: MPI_Group, tag: c_int, new: Out<MPI_Comm>) -> Result {
    give_child(comm, MPI_INFO_NULL, new, || {
        let group = group::id(group)?;
        make(comm, |engine, comm| engine.create_among(comm, group, engine::tag(tag)))
            .map_err(|failure| failure.on(comm))
    })
}

/// The tag that stands for a string: its FNV-1a hash, above the small tags that programs choose.
pub fn hashed(text: In<c_char>) -> Result<Tag> {
    let text = text.bytes()?;
    let (length, most) = (text.len(), MPI_MAX_STRINGTAG_LEN as usize);
    ensure!(length <= most, MPI_ERR_ARG, "`stringtag` has {length} characters; use at most {most}");
    let hash =
        text.iter().fold(0x811c_9dc5u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    Ok(Tag(hash >> 2 | 1 << 30))
}

pub fn create_from_group(
    group: MPI_Group,
    tag: In<c_char>,
    hints: MPI_Info,
    handler: MPI_Errhandler,
    new: Out<MPI_Comm>,
) -> Result {
    give_orphan(hints, handler, new, |handler| of_group(group::id(group)?, hashed(tag)?, handler))
}

pub fn split(comm: MPI_Comm, color: c_int, key: c_int, new: Out<MPI_Comm>) -> Result {
    let color = (color != MPI_UNDEFINED).then_some(color.cast_unsigned());
    give_child(comm, MPI_INFO_NULL, new, || make(comm, |engine, comm| engine.split(comm, color, key)))
}
