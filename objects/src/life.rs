//! When the process joins its job, and when it leaves.
//!
//! The world model and each session are *users* of the one engine. The world model joins at once. A session is opened
//! locally, and joins when a call first needs the engine. A process that has opened one leaves only as it exits, since
//! it may open another. But where the launcher lets it join again, the end of the world model leaves if no session is
//! open, as it does on the ranks that have had none. A Rust program that [shares](share) its job is one more user.

use crate::attributes;
use crate::errhandler::Handler;
use crate::failure::Scope;
use crate::handle::{Comm, Handle, Info, Session};
use crate::info::{self, Hints};
use crate::job::{self, Membership};
use crate::session::{self, ProcessSet, ThreadLevel};
use crate::{
    Failure, Result, class, comm, engine, ensure, events, failure, file, lock, names, ports, window,
};
use dunlin::raw::CommId;
use dunlin::{InitError, Mpi};
use std::cell::Cell;
use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Mutex, OnceLock};

/// One of the ways to join a job.
pub type Join<'a> = &'a dyn Fn() -> std::result::Result<Mpi, InitError>;

/// Whoever changes the number of users holds this, even while joining or leaving.
struct Life {
    membership: Option<Membership>,
    /// Whether the process leaves only as it exits.
    stays: bool,
}

static LIFE: Mutex<Life> = Mutex::new(Life { membership: None, stays: false });
static USERS: AtomicU32 = AtomicU32::new(0);

/// The thread level of the world model and its main thread, once it has been initialized.
static WORLD: OnceLock<(ThreadLevel, usize)> = OnceLock::new();
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

impl Life {
    fn run(&mut self, join: Join) -> Result {
        if let Some(membership) = &self.membership {
            membership.run();
            return Ok(());
        }
        let mpi = join().map_err(|error| failure!(class::OTHER, "{error}"))?;
        mpi.name_communicators_with(name_in_reports);
        mpi.end_on_lost_message_with(end_on_lost_message);
        // SAFETY: there is none, and only the holder of `LIFE` comes here.
        self.membership.insert(unsafe { Membership::new(mpi) }).run();
        for comm in [Comm::WORLD, Comm::SELF] {
            engine::ask(comm, |engine, comm| {
                engine.set_errors_are_fatal(comm, Handler::initial().is_fatal())
            })?;
        }
        let parent = job::mpi().take_parent().map(engine::keep).map(engine::comm_handle);
        parent.map_or(Ok(()), comm::record_parent)
    }

    fn add_user(&mut self, level: ThreadLevel) {
        if level == ThreadLevel::Multiple {
            job::allow_threads();
        }
        USERS.fetch_add(1, Release);
    }

    /// For a user that is about to go: settles whether the process still leaves only as it exits.
    fn will_stay(&mut self) -> bool {
        self.stays &= USERS.load(Acquire) > 1 || !job::mpi().can_join_again();
        self.stays
    }

    fn remove_user(&mut self, leave: impl FnOnce(Mpi)) {
        if USERS.fetch_sub(1, Release) == 1 {
            names::withdraw_all();
            ports::close_all();
            events::close();
            self.membership.iter().for_each(Membership::pause);
            self.leave_if_due(leave);
        }
    }

    fn leave_if_due(&mut self, leave: impl FnOnce(Mpi)) {
        if let Some(membership) = self.membership.take_if(|_| !self.stays && !has_users()) {
            leave(membership.end());
            comm::forget_all();
            window::forget_all();
            file::forget_all();
        }
    }
}

fn leave_as_c(mpi: Mpi) {
    // A lost message that is not fatal has been printed, and the program has chosen to outlive it.
    let _ = mpi.leave();
}

/// It runs while the engine is borrowed. No lock that it takes is ever held during a use of the engine.
fn name_in_reports(comm: CommId) -> Option<String> {
    let of_window =
        || Some(String::from_utf8_lossy(&attributes::name(window::on(comm)?).ok()??).into_owned());
    file::name_on(comm).or_else(of_window).or_else(|| engine::comm_handle(comm).name().map(String::from))
}

/// The standard makes fatal an error that no call can return. The engine may be borrowed.
fn end_on_lost_message(error: dunlin::Error, text: &str) -> ! {
    dunlin::ending::flush_output();
    job::say(text);
    let status = Failure::from(error).code();
    job::running().inspect(|mpi| mpi.abort_explained(status));
    dunlin::ending::exit_now(status)
}

/// With a user left, the program has either failed or will finalize in an exit handler of its own.
fn leave_at_exit() -> bool {
    if let Ok(mut life) = LIFE.try_lock() {
        life.stays = false;
        life.leave_if_due(leave_as_c);
    }
    true
}

/// Whether MPI is initialized or a session is open.
pub fn has_users() -> bool {
    USERS.load(Acquire) > 0
}

/// Has the job run, for a call that needs the engine. `false` if there is no user.
pub fn wake() -> Result<bool> {
    let mut life = lock(&LIFE);
    if has_users() { life.run(&dunlin::init).map(|()| true) } else { Ok(false) }
}

fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// Starts the world model. With no way to `join`, the job is the launcher's.
pub fn initialize(level: ThreadLevel, join: Option<Join>) -> Result {
    let mut life = lock(&LIFE);
    ensure!(!is_initialized(), class::OTHER, "MPI was initialised before; do it only once");
    ensure!(
        join.is_none() || life.membership.is_none(),
        class::OTHER,
        "a session has joined a job already; make this call first"
    );
    life.run(join.unwrap_or(&dunlin::init))?;
    life.add_user(level);
    WORLD.get_or_init(|| (level, this_thread()));
    let (size, handler) = (job::mpi().world().size(), Handler::initial().share().name().unwrap_or_default());
    info::with(Info::ENV, |hints| {
        hints.set("maxprocs", size.to_string());
        hints.set("thread_level", level.name());
        hints.set("mpi_initial_errhandler", handler.to_lowercase());
        Ok(())
    })
}

/// Ends the world model.
pub fn finalize() -> Result {
    const TWICE: &str = "MPI was finalised before; do it only once";
    ensure!(
        is_initialized(),
        class::OTHER,
        "MPI is not initialised; end a session with MPI_Session_finalize"
    );
    ensure!(!is_finalized(), class::OTHER, "{TWICE}");
    // All of MPI still works: libraries clean up in the delete callbacks of `MPI_COMM_SELF`.
    for comm in [Comm::SELF, Comm::WORLD] {
        comm::delete_attributes(comm).map_err(|failure| failure.on(Scope::Comm(comm)))?;
    }
    ensure!(!IS_FINALIZED.swap(true, Relaxed), class::OTHER, "{TWICE}");
    if lock(&LIFE).will_stay() {
        session::finish_sends(None)?;
    }
    lock(&LIFE).remove_user(leave_as_c);
    Ok(())
}

/// Starts the world model on a job that a Rust program has joined. The job then runs at least until it is taken back.
pub fn share(mpi: Mpi) -> Result {
    let mpi = Cell::new(Some(mpi));
    initialize(ThreadLevel::Multiple, Some(&|| Ok(mpi.take().expect("a job is joined once"))))?;
    [Comm::WORLD, Comm::SELF].into_iter().try_for_each(comm::share_with_rust)?;
    lock(&LIFE).add_user(ThreadLevel::Multiple);
    Ok(())
}

/// Gives that job to `leave`, unless it has other users or a session has kept it.
///
/// # Safety
/// It must follow a [`share`] that succeeded, once, and the Rust program must no longer borrow the job.
pub(crate) unsafe fn take_back(leave: impl FnOnce(Mpi)) {
    let mut life = lock(&LIFE);
    life.will_stay();
    life.remove_user(leave);
}

pub fn is_initialized() -> bool {
    WORLD.get().is_some()
}

pub fn is_finalized() -> bool {
    IS_FINALIZED.load(Relaxed)
}

pub fn thread_level() -> ThreadLevel {
    let of_sessions = if job::is_threaded() { ThreadLevel::Multiple } else { ThreadLevel::Serialized };
    WORLD.get().map_or(of_sessions, |&(level, _)| level)
}

pub fn is_main_thread() -> bool {
    WORLD.get().is_some_and(|&(_, main)| main == this_thread())
}

pub fn open_session(hints: &Hints, handler: Handler) -> Result<Session> {
    let level = ThreadLevel::wanted(hints)?;
    let (session, mut life) = (session::create(level, handler)?, lock(&LIFE));
    if !mem::replace(&mut life.stays, true) {
        dunlin::ending::on_successful_exit(leave_at_exit);
    }
    life.add_user(level);
    Ok(session)
}

/// The job must be running: the others cannot join without this process, even if it has had no use for them.
pub fn close_session(session: Session) -> Result {
    session::finish(session)?;
    lock(&LIFE).remove_user(leave_as_c);
    Ok(())
}

/// It needs no engine, unless the launcher tells only those who join.
pub fn size_of(set: ProcessSet) -> Result<u32> {
    match (set, dunlin::launched_size().filter(|_| !job::is_running())) {
        (ProcessSet::Own, _) => Ok(1),
        (ProcessSet::World, Some(size)) => Ok(size),
        (ProcessSet::World, None) => wake().map(|_| job::mpi().world().size()),
    }
}
