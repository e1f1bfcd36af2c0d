//! Ports, and the calls that join and part jobs.

use super::create::give_child;
use crate::engine::{self, borrow, keep};
use crate::prelude::*;
use crate::request::general;
use dunlin::{Communicator, Joining, PortError};
use objects::comm::Heritage;
use objects::failure::Scope;
use objects::{comm as record, job, ports, raise};
use std::mem::ManuallyDrop;
use std::os::fd::BorrowedFd;
use std::time::Duration;

fn text(name: In<c_char>) -> Result<String> {
    ensure!(!name.as_ptr().is_null(), MPI_ERR_PORT, "`port_name` is a null pointer; pass a port's name");
    Ok(String::from_utf8_lossy(name.bytes()?).into())
}

pub fn timeout(hints: MPI_Info) -> Result<Option<Duration>> {
    let hints = Hints::of(hints)?;
    let Some(text) = hints.get("timeout").map(|text| String::from_utf8_lossy(text).into_owned()) else {
        return Ok(None);
    };
    match text.trim().parse::<f64>() {
        Ok(seconds @ 0.0..) => Ok(Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))),
        _ => bail!(MPI_ERR_INFO_VALUE, "`timeout` is {text:?}; use a number of seconds, such as 30 or 0.5"),
    }
}

/// # Safety
/// `name` must have room for `MPI_MAX_PORT_NAME` characters.
pub unsafe fn open(hints: MPI_Info, name: Out<c_char>) -> Result {
    Hints::of(hints)?;
    name.checked()?;
    let opened = ports::open(MPI_MAX_PORT_NAME as usize - 1)?;
    // SAFETY: the caller's promise.
    unsafe { name.set_string(opened.as_bytes(), MPI_MAX_PORT_NAME) }.map(drop)
}

pub fn close(name: In<c_char>) -> Result {
    ports::close(&text(name)?)
}

/// What accept and connect share. A root whose arguments are wrong still takes part, with no port's name,
/// so that the call fails on the other ranks too. Its own failure is the second result.
fn call_with<R>(
    (name, hints, root): (In<c_char>, MPI_Info, c_int),
    comm: MPI_Comm,
    call: impl FnOnce(&Communicator<'static>, &str, Option<Duration>) -> R,
) -> Result<(R, Result)> {
    let comm = borrow(comm)?;
    let given = match comm.rank() == engine::rank(root) {
        true => text(name).and_then(|name| Ok((name, timeout(hints)?))),
        false => Ok(Default::default()),
    };
    let (name, timeout) = given.as_ref().map_or(("", None), |(name, timeout)| (name, *timeout));
    Ok((call(&comm, name, timeout), given.map(drop)))
}

fn meet(
    arguments: (In<c_char>, MPI_Info, c_int),
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
    call: impl FnOnce(&Communicator<'static>, &str, Option<Duration>) -> Result<Communicator<'static>>,
) -> Result {
    give_child(comm, MPI_INFO_NULL, new, || {
        let (made, given) = call_with(arguments, comm, call)?;
        Ok(Some(keep(given.and(made)?)))
    })
}

/// # Safety
/// The program must keep `new` until the request is complete.
unsafe fn start_meeting(
    arguments: (In<c_char>, MPI_Info, c_int),
    comm: MPI_Comm,
    (new, request): (Out<MPI_Comm>, Out<MPI_Request>),
    call: impl FnOnce(
        &Communicator<'static>,
        &str,
        Option<Duration>,
    ) -> std::result::Result<Joining<'static>, PortError>,
) -> Result {
    new.set(MPI_COMM_NULL).and(request.set(MPI_REQUEST_NULL))?;
    let (heritage, (joining, given)) = (Heritage::of(comm)?, call_with(arguments, comm, call)?);
    let (joining, end, place) =
        (joining?, general::start_meeting(comm, request)?, new.as_ptr().expose_provenance());
    ports::see_through(joining, move |made| {
        end(given.and(made).and_then(|made| {
            let handle = engine::comm_handle(made.as_raw(job::mpi()));
            record::create(handle, heritage, &Hints::of(MPI_INFO_NULL)?)?;
            keep(made);
            // SAFETY: the caller's promise.
            unsafe { Out::new(std::ptr::with_exposed_provenance_mut(place), &"newcomm") }.set(handle)
        }))
    });
    Ok(())
}

/// # Safety
/// As for [`start_meeting`].
pub unsafe fn iaccept(
    name: In<c_char>,
    hints: MPI_Info,
    root: c_int,
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
    request: Out<MPI_Request>,
) -> Result {
    let call = |comm: &_, name: &str, timeout| {
        job::mpi().start_accept(comm, engine::rank(root), ports::find(name).as_deref(), timeout)
    };
    // SAFETY: the caller's promise.
    unsafe { start_meeting((name, hints, root), comm, (new, request), call) }
}

/// # Safety
/// As for [`start_meeting`].
pub unsafe fn iconnect(
    name: In<c_char>,
    hints: MPI_Info,
    root: c_int,
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
    request: Out<MPI_Request>,
) -> Result {
    let call =
        |comm: &_, name: &str, timeout| job::mpi().start_connect(comm, engine::rank(root), name, timeout);
    // SAFETY: the caller's promise.
    unsafe { start_meeting((name, hints, root), comm, (new, request), call) }
}

pub fn accept(name: In<c_char>, hints: MPI_Info, root: c_int, comm: MPI_Comm, new: Out<MPI_Comm>) -> Result {
    meet((name, hints, root), comm, new, |comm, name, timeout| {
        Ok(job::mpi().accept(comm, engine::rank(root), ports::find(name).as_deref(), timeout)?)
    })
}

pub fn connect(name: In<c_char>, hints: MPI_Info, root: c_int, comm: MPI_Comm, new: Out<MPI_Comm>) -> Result {
    meet((name, hints, root), comm, new, |comm, name, timeout| {
        Ok(job::mpi().connect(comm, engine::rank(root), name, timeout)?)
    })
}

pub fn join(socket: c_int, new: Out<MPI_Comm>) -> Result {
    give_child(MPI_COMM_SELF, MPI_INFO_NULL, new, || {
        ensure!(socket >= 0, MPI_ERR_ARG, "`fd` is {socket}; pass a connected stream socket");
        // SAFETY: the program keeps it open during the call. If it is not open, asking what it is fails.
        let socket = unsafe { BorrowedFd::borrow_raw(socket) };
        Ok(Some(keep(job::mpi().connect_over(socket)?)))
    })
}

/// The communicator is gone even if a member has died, so that a server can be rid of it. Its error handler
/// is called from here, since it would be gone by the time that the export did.
pub fn disconnect(variable: Out<MPI_Comm>) -> c_int {
    const CALL: &str = "MPI_Comm_disconnect";
    let handle = variable.get().unwrap_or(MPI_COMM_NULL);
    let raise = |failure| raise::failed(failure, CALL, Scope::Comm(handle));
    if !job::is_running() {
        return raise(raise::not_running());
    }
    let comm = variable.get().and_then(borrow).and_then(|comm| super::empty(handle).map(|()| comm));
    comm.map_or_else(raise, |comm| {
        let parted = job::mpi().disconnect(ManuallyDrop::into_inner(comm));
        let code = parted.map_or_else(|error| raise(error.into()), |()| MPI_SUCCESS);
        let forgotten = record::release(handle).and_then(|()| variable.set(MPI_COMM_NULL));
        forgotten.map_or_else(raise, |()| code)
    })
}
