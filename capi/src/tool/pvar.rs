//! The engine's counters as performance variables. They are continuous and read-only. A total counts from the
//! allocation of its handle.

use super::{offer_string, refuse};
use crate::prelude::*;
use dunlin::{Counter, CounterKind, Counters, PeerCounters, Rank};
use objects::table::Table;
use objects::{engine, job};
use std::sync::Mutex;

/// Comes before the names of the peers' counters.
const PEER: &str = "peer_";

#[derive(Clone, Copy)]
enum Variable {
    Own(&'static Counter<Counters>),
    /// It is bound to a communicator, and has a value for each rank that a send can name.
    OfPeers(&'static Counter<PeerCounters>),
}

impl Variable {
    fn all() -> impl Iterator<Item = Self> {
        Counters::TABLE.iter().map(Self::Own).chain(PeerCounters::TABLE.iter().map(Self::OfPeers))
    }

    fn at(index: c_int) -> Result<Self> {
        let found = usize::try_from(index).ok().and_then(|index| Self::all().nth(index));
        found.map_or_else(|| refuse(MPI_T_ERR_INVALID_INDEX), Ok)
    }

    fn name(self) -> String {
        match self {
            Self::Own(counter) => counter.name.into(),
            Self::OfPeers(counter) => [PEER, counter.name].concat(),
        }
    }

    fn description_and_kind(self) -> (&'static str, CounterKind) {
        match self {
            Self::Own(counter) => (counter.description, counter.kind),
            Self::OfPeers(counter) => (counter.description, counter.kind),
        }
    }

    fn class(self) -> c_int {
        match self.description_and_kind().1 {
            CounterKind::Total => MPI_T_PVAR_CLASS_COUNTER,
            CounterKind::Level => MPI_T_PVAR_CLASS_LEVEL,
            CounterKind::Peak => MPI_T_PVAR_CLASS_HIGHWATERMARK,
        }
    }

    /// Gives each of its values in turn.
    fn read(self, comm: MPI_Comm, mut take: impl FnMut(u64)) -> Result {
        match self {
            Self::Own(counter) => take(job::counters().map_or(0, |counters| counter.of(&counters))),
            Self::OfPeers(_) if !job::is_running() => return refuse(MPI_T_ERR_INVALID),
            Self::OfPeers(counter) => engine::ask(comm, |engine, comm| {
                engine.peer(comm, Rank(0))?;
                let peers = (0..).map_while(|rank| engine.peer(comm, Rank(rank)).ok());
                peers.for_each(|peer| take(counter.of(&engine.peer_counters(peer))));
                Ok(())
            })?,
        }
        Ok(())
    }
}

struct Reader {
    session: MPI_T_pvar_session,
    variable: Variable,
    comm: MPI_Comm,
    /// What is taken off each value.
    starts: Vec<u64>,
}

/// Each with the handles that were allocated in it.
static SESSIONS: Table<MPI_T_pvar_session, Mutex<Vec<MPI_T_pvar_handle>>> = Table::new();
static READERS: Table<MPI_T_pvar_handle, Reader> = Table::new();

fn with_reader<R>(
    session: MPI_T_pvar_session,
    handle: MPI_T_pvar_handle,
    action: impl FnOnce(&Reader) -> Result<R>,
) -> Result<R> {
    SESSIONS.get(session)?;
    let reader = READERS.get(handle)?;
    if reader.session == session { action(&reader) } else { refuse(MPI_T_ERR_INVALID_HANDLE) }
}

pub fn get_num(number: Out<c_int>) -> Result {
    number.set(Variable::all().count() as c_int)
}

pub fn get_index(name: In<c_char>, class: c_int, index: Out<c_int>) -> Result {
    let name = name.bytes()?;
    let found =
        Variable::all().position(|variable| variable.name().as_bytes() == name && variable.class() == class);
    found.map_or_else(|| refuse(MPI_T_ERR_INVALID_NAME), |found| index.set(found as c_int))
}

#[allow(clippy::too_many_arguments, reason = "the standard fixes them")]
pub fn get_info(
    index: c_int,
    name: Out<c_char>,
    name_size: Out<c_int>,
    verbosity: Out<c_int>,
    class: Out<c_int>,
    datatype: Out<MPI_Datatype>,
    enumeration: Out<MPI_T_enum>,
    description: Out<c_char>,
    description_size: Out<c_int>,
    bind: Out<c_int>,
    is_read_only: Out<c_int>,
    is_continuous: Out<c_int>,
    is_atomic: Out<c_int>,
) -> Result {
    let variable = Variable::at(index)?;
    verbosity.offer(MPI_T_VERBOSITY_USER_BASIC);
    class.offer(variable.class());
    datatype.offer(MPI_UNSIGNED_LONG_LONG);
    enumeration.offer(MPI_T_ENUM_NULL);
    bind.offer(if matches!(variable, Variable::Own(_)) { MPI_T_BIND_NO_OBJECT } else { MPI_T_BIND_MPI_COMM });
    is_read_only.offer(1);
    is_continuous.offer(1);
    is_atomic.offer(0);
    offer_string(&variable.name(), name, name_size)?;
    offer_string(variable.description_and_kind().0, description, description_size)
}

pub fn session_create(session: Out<MPI_T_pvar_session>) -> Result {
    session.set_with(|| SESSIONS.insert(Mutex::default()))
}

pub fn session_free(session: Out<MPI_T_pvar_session>) -> Result {
    let handles = std::mem::take(&mut *lock(&*SESSIONS.get(session.get()?)?));
    handles.into_iter().try_for_each(|handle| READERS.free(handle))?;
    session.free_with(|handle| SESSIONS.free(handle))
}

/// # Safety
/// For a variable that is bound to a communicator, `object` must be null or point to a handle of one.
pub unsafe fn handle_alloc(
    session: MPI_T_pvar_session,
    index: c_int,
    object: *mut c_void,
    handle: Out<MPI_T_pvar_handle>,
    count: Out<c_int>,
) -> Result {
    let (handles, variable) = (SESSIONS.get(session)?, Variable::at(index)?);
    let comm = match variable {
        Variable::Own(_) => MPI_COMM_NULL,
        // SAFETY: the caller's promise.
        Variable::OfPeers(_) => unsafe { Out::new(object.cast::<MPI_Comm>(), &"obj_handle") }.get()?,
    };
    let (mut starts, is_total) = (Vec::new(), variable.class() == MPI_T_PVAR_CLASS_COUNTER);
    variable.read(comm, |value| starts.push(if is_total { value } else { 0 }))?;
    count.set(starts.len() as c_int)?;
    handle.set_with(|| {
        READERS.insert(Reader { session, variable, comm, starts }).inspect(|&new| lock(&handles).push(new))
    })
}

pub fn handle_free(session: MPI_T_pvar_session, handle: Out<MPI_T_pvar_handle>) -> Result {
    let (handles, freed) = (SESSIONS.get(session)?, handle.get()?);
    with_reader(session, freed, |_| Ok(()))?;
    lock(&handles).retain(|&other| other != freed);
    handle.free_with(|handle| READERS.free(handle))
}

/// # Safety
/// `buffer` must be null or hold as many of `unsigned long long` as `MPI_T_pvar_handle_alloc` has said.
pub unsafe fn read(session: MPI_T_pvar_session, handle: MPI_T_pvar_handle, buffer: *mut c_void) -> Result {
    with_reader(session, handle, |Reader { variable, comm, starts, .. }| {
        if buffer.is_null() {
            return refuse(MPI_T_ERR_INVALID);
        }
        let mut places = starts.iter().enumerate();
        variable.read(*comm, |value| {
            if let Some((place, start)) = places.next() {
                // SAFETY: the caller's promise, and the count was that of `starts`.
                unsafe { buffer.cast::<u64>().add(place).write(value.saturating_sub(*start)) };
            }
        })
    })
}

/// Doing it to all handles passes over those that do not allow it.
fn refuse_one(session: MPI_T_pvar_session, handle: MPI_T_pvar_handle, code: c_int) -> Result {
    SESSIONS.get(session)?;
    if handle == MPI_T_PVAR_ALL_HANDLES { Ok(()) } else { with_reader(session, handle, |_| refuse(code)) }
}

pub fn start_or_stop(session: MPI_T_pvar_session, handle: MPI_T_pvar_handle) -> Result {
    refuse_one(session, handle, MPI_T_ERR_PVAR_NO_STARTSTOP)
}

pub fn reset(session: MPI_T_pvar_session, handle: MPI_T_pvar_handle) -> Result {
    refuse_one(session, handle, MPI_T_ERR_PVAR_NO_WRITE)
}

pub fn write(session: MPI_T_pvar_session, handle: MPI_T_pvar_handle, _buffer: *const c_void) -> Result {
    with_reader(session, handle, |_| refuse(MPI_T_ERR_PVAR_NO_WRITE))
}
