//! The constructors of communicators, and what they all share.

use crate::engine::{self, Engine, ask};
use crate::prelude::*;
use crate::request;
use dunlin::Tag;
use dunlin::raw::{CommId, Creation, GroupId};
use objects::comm::{self as record, Heritage};
use objects::errhandler::{Handler, Handling};
use objects::session;

/// Starts a creation from `parent` and waits for it. `None` if it leaves this process out.
pub fn make(
    parent: MPI_Comm,
    start: impl FnOnce(&mut Engine, CommId) -> dunlin::Result<Creation>,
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
    // The engine has followed the parent, whose errors are never fatal if Rust code uses it too.
    handle.set_handler(handle.handler()?)?;
    new.set(handle)
}

/// [`give`] for a communicator that takes only its error handler and its session from `parent`.
pub fn give_child(
    parent: MPI_Comm,
    hints: MPI_Info,
    new: Out<MPI_Comm>,
    make: impl FnOnce() -> Result<Option<CommId>>,
) -> Result {
    new.set(MPI_COMM_NULL)?;
    let hints = Hints::of(hints)?;
    give(new, make, |handle| record::create(handle, Heritage::of(parent)?, &hints))
}

/// [`give`] for a communicator that is made of a group, and whose failures go to `handler`.
pub fn give_orphan(
    group: MPI_Group,
    (hints, handler): (MPI_Info, MPI_Errhandler),
    new: Out<MPI_Comm>,
    make: impl FnOnce(&Handler) -> Result<Option<CommId>>,
) -> Result {
    new.set(MPI_COMM_NULL)?;
    let (hints, handler) = (Hints::of(hints)?, Handler::find::<MPI_Comm>(handler)?);
    give(
        new,
        || make(&handler).map_err(Failure::on_no_object),
        |handle| {
            record::create(
                handle,
                Heritage { handler: handler.clone(), session: session::origin_of(group) },
                &hints,
            )
        },
    )
}

pub fn dup(comm: MPI_Comm, new: Out<MPI_Comm>) -> Result {
    dup_with_info(comm, MPI_INFO_NULL, new)
}

pub fn dup_with_info(comm: MPI_Comm, hints: MPI_Info, new: Out<MPI_Comm>) -> Result {
    new.set(MPI_COMM_NULL)?;
    let hints = Hints::of(hints)?;
    give(
        new,
        || make(comm, |engine, comm| engine.duplicate(comm)),
        |handle| record::duplicate(handle, comm, &hints),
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
    let hints = Hints::of(hints)?;
    let creation = ask(comm, |engine, comm| engine.duplicate(comm))?;
    give(new, || Ok(Some(creation.comm)), |handle| record::duplicate(handle, comm, &hints))
        // The other ranks count on this one's part. The callback's failure is the one to report.
        .inspect_err(|_| drop(request::block(creation.request)))?;
    request.set(engine::request_handle(creation.request))
}

pub fn create(comm: MPI_Comm, group: MPI_Group, new: Out<MPI_Comm>) -> Result {
    give_child(comm, MPI_INFO_NULL, new, || {
        let group = engine::group(group)?;
        make(comm, |engine, comm| engine.create_from(comm, group))
    })
}

/// A communicator with no parent, on which errors will go to `handler`.
pub fn of_group(group: GroupId, (tag, salt): (Tag, u64), handler: &Handler) -> Result<Option<CommId>> {
    make(MPI_COMM_SELF, |engine, _| {
        let creation = engine.create_from_group(group, tag, salt)?;
        engine.set_errors_are_fatal(creation.comm, handler.is_fatal()).map(|()| creation)
    })
}

pub fn create_group(comm: MPI_Comm, group: MPI_Group, tag: c_int, new: Out<MPI_Comm>) -> Result {
    give_child(comm, MPI_INFO_NULL, new, || {
        let group = engine::group(group)?;
        make(comm, |engine, comm| engine.create_among(comm, group, engine::tag(tag)))
            .map_err(Failure::on_no_object)
    })
}

/// The tag and the salt that stand for a string: its FNV-1a hash, of which the tag is above those that programs choose.
pub fn hashed(text: In<c_char>) -> Result<(Tag, u64)> {
    let text = text.bytes()?;
    let (length, most) = (text.len(), MPI_MAX_STRINGTAG_LEN as usize);
    ensure!(length <= most, MPI_ERR_ARG, "`stringtag` has {length} characters; use at most {most}");
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = text.iter().fold(0xcbf2_9ce4_8422_2325, step);
    Ok((Tag((hash >> 34) as u32 | 1 << 30), hash))
}

pub fn create_from_group(
    group: MPI_Group,
    tag: In<c_char>,
    hints: MPI_Info,
    handler: MPI_Errhandler,
    new: Out<MPI_Comm>,
) -> Result {
    give_orphan(group, (hints, handler), new, |handler| {
        of_group(engine::group(group)?, hashed(tag)?, handler)
    })
}

pub fn split(comm: MPI_Comm, color: c_int, key: c_int, new: Out<MPI_Comm>) -> Result {
    let color = (color != MPI_UNDEFINED).then_some(color.cast_unsigned());
    give_child(comm, MPI_INFO_NULL, new, || make(comm, |engine, comm| engine.split(comm, color, key)))
}
