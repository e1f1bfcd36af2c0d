//! What the engine does not keep of a window: error handler, name, attributes and hints.

use crate::attributes::{Attributes, Caching};
use crate::errhandler::{Handler, Handling};
use crate::handle::{Comm, Group, Session, Win};
use crate::info::Hints;
use crate::table::Table;
use crate::{Result, blocked, class, comm, engine, ensure, job, lock, memory, session};
use dunlin::raw::{CommId, Exposure, Flavor, RawWindow, WindowId};
use std::collections::BTreeMap;
use std::mem;
use std::sync::Mutex;

const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

type Check = fn(&str) -> bool;

/// The hints that are kept, each with its default and what a value must be. All are promises by the program, which the
/// engine is free not to use.
const HINTS: [(&str, &str, Check); 6] = [
    ("no_locks", "false", is_flag),
    ("accumulate_ordering", "rar,raw,war,waw", |value| {
        value == "none" || value.split(',').all(|order| ["rar", "raw", "war", "waw"].contains(&order.trim()))
    }),
    ("accumulate_ops", "same_op_no_op", |value| ["same_op", "same_op_no_op"].contains(&value)),
    ("mpi_accumulate_granularity", "0", |value| value.parse::<u64>().is_ok()),
    ("same_size", "false", is_flag),
    ("same_disp_unit", "false", is_flag),
];

fn is_flag(value: &str) -> bool {
    value.parse::<bool>().is_ok()
}

/// What a window was made with, as its predefined attributes say. It stays in its place until the window is freed.
pub struct Facts {
    pub flavor: Flavor,
    pub base: usize,
    pub size: isize,
    /// It is cut down to what the attribute can hold.
    pub unit: i32,
    /// Whether the members' parts follow each other, so that an empty one has an address too.
    pub is_contiguous: bool,
}

struct Record {
    raw: RawWindow,
    facts: Facts,
    session: Option<Session>,
    handler: Mutex<Handler>,
    hints: Mutex<Hints>,
    attributes: Attributes<Win>,
}

static WINDOWS: Table<Win, Record> = Table::new();

/// By the bits of their communicators. It is never held during a use of the engine.
static BY_COMM: Mutex<BTreeMap<u32, Win>> = Mutex::new(BTreeMap::new());

impl Record {
    fn take_hints(&self, given: &Hints) {
        for (key, _, is_valid) in HINTS {
            let value = given.text(key).map(str::to_ascii_lowercase).filter(|value| is_valid(value));
            value.inspect(|value| lock(&self.hints).set(key, value));
        }
    }
}

/// Makes a window with all ranks of `parent`. Only one that is [created](Flavor::Created) uses `base`.
///
/// # Safety
/// That memory must stay valid until the window is freed, and accesses may write any bytes to it.
pub unsafe fn create(
    parent: Comm,
    flavor: Flavor,
    (base, size, unit): (*mut u8, isize, isize),
    hints: &Hints,
) -> Result<Win> {
    ensure!(size >= 0, class::SIZE, "the size is {size}; it must not be negative");
    ensure!(unit > 0, class::DISP, "the displacement unit is {unit}; it must be positive");
    let is_contiguous = flavor == Flavor::Shared && hints.flag(NONCONTIGUOUS) != Some(true);
    let alignment = memory::alignment(hints)?;
    let exposure =
        Exposure { flavor, base, size: size as usize, unit: unit as usize, alignment, is_contiguous };
    let members = engine::borrow(parent)?;
    // SAFETY: the caller's promise.
    let raw = unsafe { RawWindow::create(&*members, exposure) }?;
    let part = engine::with(|engine| {
        engine.set_errors_are_fatal(raw.comm, true)?;
        engine.window_part(raw.id, members.rank())
    })?;
    let base =
        part.filter(|_| exposure.allocates()).map_or(base, |(part, _)| part.cast()).expose_provenance();
    let mut defaults = Hints::from_iter(HINTS.map(|(key, default, _)| (key, default))).with_memory_kinds();
    if flavor == Flavor::Shared {
        defaults.set(NONCONTIGUOUS, (!is_contiguous).to_string());
    }
    let record = Record {
        raw,
        facts: Facts { flavor, base, size, unit: unit.try_into().unwrap_or(i32::MAX), is_contiguous },
        session: comm::session_of(parent),
        handler: Mutex::new(Handler::Fatal),
        hints: Mutex::new(defaults),
        attributes: Attributes::new(),
    };
    record.take_hints(hints);
    // There are more handles than the engine has windows.
    WINDOWS.insert(record).inspect(|&win| _ = lock(&BY_COMM).insert(raw.comm.bits(), win))
}

/// Frees it, with all its members. After the outer failure it stays. After the inner one it is gone all the same, so
/// that a program can be rid of a window whose member has died.
pub fn free(win: Win) -> Result<Result> {
    let record = WINDOWS.get(win)?;
    record.raw.settle(job::mpi(), blocked::call())?;
    record.attributes.clear(win)?;
    // SAFETY: it is this job's, and the program uses neither it nor its memory again.
    let met = unsafe { record.raw.free(job::mpi(), blocked::call()) }?;
    // Another thread's new window may have the slot of its communicator by now, but has another generation.
    lock(&BY_COMM).remove(&record.raw.comm.bits());
    WINDOWS.free(win)?;
    Ok(met.map_err(|error| lock(&record.handler).clone().claim(win, error.into())))
}

/// For an engine that has gone. Another may give out the same ids.
pub(crate) fn forget_all() {
    mem::take(&mut *lock(&BY_COMM)).into_values().for_each(|win| _ = WINDOWS.free(win));
}

/// The window whose own communicator this is. It may be called while the engine is borrowed.
pub(crate) fn on(comm: CommId) -> Option<Win> {
    lock(&BY_COMM).get(&comm.bits()).copied()
}

/// It takes no lock.
///
/// # Safety
/// The window must not be freed while the result is in use.
#[inline(always)]
pub unsafe fn raw(win: Win) -> Option<&'static RawWindow> {
    // SAFETY: the caller's promise.
    unsafe { WINDOWS.try_peek(win) }.map(|record| &record.raw)
}

#[inline]
pub fn id(win: Win) -> Result<WindowId> {
    // SAFETY: a program may not free a handle while it is passing it to a call.
    Ok(unsafe { WINDOWS.peek(win) }?.raw.id)
}

pub fn with_facts<R>(win: Win, read: impl FnOnce(&Facts) -> R) -> Result<R> {
    WINDOWS.get(win).map(|record| read(&record.facts))
}

pub fn group(win: Win) -> Result<Group> {
    let record = WINDOWS.get(win)?;
    let group = engine::group_handle(engine::with(|engine| engine.comm_group(record.raw.comm))?);
    session::note_origin(group, record.session);
    Ok(group)
}

pub fn set_hints(win: Win, hints: &Hints) -> Result {
    WINDOWS.get(win).map(|record| record.take_hints(hints))
}

pub fn hints(win: Win) -> Result<Hints> {
    WINDOWS.get(win).map(|record| lock(&record.hints).clone())
}

impl Caching for Win {
    fn with_cache<R>(self, action: impl FnOnce(&Attributes<Self>) -> Result<R>) -> Result<R> {
        action(&WINDOWS.get(self)?.attributes)
    }
}

impl Handling for Win {
    fn handler(self) -> Result<Handler> {
        Ok(lock(&WINDOWS.get(self)?.handler).clone())
    }

    fn set_handler(self, handler: Handler) -> Result {
        let record = WINDOWS.get(self)?;
        let mut current = lock(&record.handler);
        engine::with(|engine| engine.set_errors_are_fatal(record.raw.comm, handler.is_fatal()))?;
        *current = handler;
        Ok(())
    }
}
