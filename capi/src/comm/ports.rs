//! Ports, and the calls that join and part jobs.

use super::ask;
use super::create::give_child;
use crate::info::Info;
use crate::prelude::*;
use crate::raise::{self, Scope};
use crate::{comm_record, engine, runtime};
use dunlin::raw::CommId;
use dunlin::{Communicator, Port, PortError, Rank};
use std::mem::ManuallyDrop;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

static PORTS: Mutex<Vec<Arc<Port>>> = Mutex::new(Vec::new());

impl From<PortError> for Failure {
    fn from(error: PortError) -> Self {
        let code = match error {
            PortError::Engine(error) => return error.into(),
            PortError::BadPort(_) | PortError::TimedOut(_) => MPI_ERR_PORT,
            PortError::PeerLost(_) => MPI_ERR_PROC_ABORTED,
            _ => MPI_ERR_OTHER,
        };
        failure!(code, "{error}")
    }
}

/// One of the program's communicators, as the Rust interface takes it.
pub fn borrow(comm: MPI_Comm) -> Result<ManuallyDrop<Communicator<'static>>> {
    let id = ask(comm, |engine, id| engine.peer(id, Rank(0)).map(|_| id))?;
    // SAFETY: only an open communicator has peers, and it is never dropped here.
    Ok(ManuallyDrop::new(unsafe { Communicator::from_raw(runtime::mpi(), id) }))
}

/// Leaves it to the program to free a communicator.
pub fn keep(comm: Communicator) -> CommId {
    ManuallyDrop::new(comm).as_raw(runtime::mpi())
}

fn text(name: In<c_char>) -> Result<String> {
    ensure!(!name.as_ptr().is_null(), MPI_ERR_PORT, "`port_name` is a null pointer; pass a port's name");
    Ok(String::from_utf8_lossy(name.bytes()?).into())
}

pub fn timeout(hints: MPI_Info) -> Result<Option<Duration>> {
    let hints = Info::hints(hints)?;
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
    Info::hints(hints)?;
    let port = runtime::mpi().open_port()?;
    // SAFETY: the caller's promise.
    unsafe { name.set_string(port.name().as_bytes(), MPI_MAX_PORT_NAME) }?;
    lock(&PORTS).push(Arc::new(port));
    Ok(())
}

pub fn close(name: In<c_char>) -> Result {
    let (name, mut ports) = (text(name)?, lock(&PORTS));
    let Some(index) = ports.iter().position(|port| port.name() == name) else {
        bail!(
            MPI_ERR_PORT,
            "this process has no such port open; only the one that opened it can close it, once"
        );
    };
    // Another thread may be accepting at it.
    ports.swap_remove(index).close();
    Ok(())
}

/// For `MPI_Finalize`, after which nobody could accept.
pub fn close_all() {
    lock(&PORTS).clear();
}

/// What accept and connect share. A root whose arguments are wrong still takes part, with no port's name,
/// so that the call fails on the other ranks too.
fn meet(
    (name, hints, root): (In<c_char>, MPI_Info, c_int),
    comm: MPI_Comm,
    new: Out<MPI_Comm>,
    call: impl FnOnce(&Communicator<'static>, &str, Option<Duration>) -> Result<Communicator<'static>>,
) -> Result {
    give_child(comm, MPI_INFO_NULL, new, || {
        let comm = borrow(comm)?;
        let given = match comm.rank() == engine::rank(root) {
            true => text(name).and_then(|name| Ok((name, timeout(hints)?))),
            false => Ok(Default::default()),
        };
        let (name, timeout) = given.as_ref().map_or(("", None), |(name, timeout)| (name, *timeout));
        let made = call(&comm, name, timeout);
        Ok(Some(keep(given.and(made)?)))
    })
}

pub fn accept(name: In<c_char>, hints: MPI_Info, root: c_int, comm: MPI_Comm, new: Out<MPI_Comm>) -> Result {
    meet((name, hints, root), comm, new, |comm, name, timeout| {
        let port = lock(&PORTS).iter().find(|port| port.name() == name).cloned();
        Ok(runtime::mpi().accept(comm, engine::rank(root), port.as_deref(), timeout)?)
    })
}

pub fn connect(name: In<c_char>, hints: MPI_Info, root: c_int, comm: MPI_Comm, new: Out<MPI_Comm>) -> Result {
    meet((name, hints, root), comm, new, |comm, name, timeout| {
        Ok(runtime::mpi().connect(comm, engine::rank(root), name, timeout)?)
    })
}

pub fn join(socket: c_int, new: Out<MPI_Comm>) -> Result {
    give_child(MPI_COMM_SELF, MPI_INFO_NULL, new, || {
        ensure!(socket >= 0, MPI_ERR_ARG, "`fd` is {socket}; pass a connected stream socket");
        // SAFETY: the program keeps it open during the call. If it is not open, asking what it is fails.
        let socket = unsafe { BorrowedFd::borrow_raw(socket) };
        Ok(Some(keep(runtime::mpi().connect_over(socket)?)))
    })
}

/// The communicator is gone even if a member has died, so that a server can be rid of it. Its error handler
/// is called from here, since it would be gone by the time that the export did.
pub fn disconnect(variable: Out<MPI_Comm>) -> c_int {
    const CALL: &str = "MPI_Comm_disconnect";
    if !runtime::is_running() {
        return raise::not_running(CALL);
    }
    let handle = variable.get().unwrap_or(MPI_COMM_NULL);
    let raise = |failure| raise::failed(failure, CALL, Scope::Comm(handle));
    let comm = variable.get().and_then(borrow).and_then(|comm| super::empty(handle).map(|()| comm));
    comm.map_or_else(raise, |comm| {
        let parted = runtime::mpi().disconnect(ManuallyDrop::into_inner(comm));
        let code = parted.map_or_else(|error| raise(error.into()), |()| MPI_SUCCESS);
        let forgotten = comm_record::release(handle).and_then(|()| variable.set(MPI_COMM_NULL));
        forgotten.map_or_else(raise, |()| code)
    })
}
