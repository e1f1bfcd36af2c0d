//! The state of this process: its start, its end, and its part in the job in between.

use crate::errhandler::Handler;
use crate::prelude::*;
use crate::{comm_record, engine, info, raise};
use dunlin::ending::flush_output;
use dunlin::raw::CommId;
use dunlin::{Mpi, Setting, Settings};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, OnceLock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    BeforeInit,
    Running,
    Finalized,
}

/// What stays true after `MPI_Finalize`.
struct Start {
    world_rank: c_int,
    thread_level: c_int,
    main_thread: libc::pthread_t,
}

/// Holds the job while the phase is `Running`. It is not behind a pointer, which saves every call a load.
struct Job(UnsafeCell<MaybeUninit<Mpi>>);

// SAFETY: it is written before `Running` is released, and taken only by `MPI_Finalize`, which the standard
// lets a program call only when no other thread is in MPI. In between it is a shared `Mpi`, which is `Sync`.
unsafe impl Sync for Job {}

static JOB: Job = Job(UnsafeCell::new(MaybeUninit::uninit()));
static PHASE: AtomicU8 = AtomicU8::new(Phase::BeforeInit as u8);
static START: OnceLock<Start> = OnceLock::new();

#[inline(always)]
pub fn is_running() -> bool {
    PHASE.load(Ordering::Acquire) == Phase::Running as u8
}

pub fn phase() -> Phase {
    [Phase::BeforeInit, Phase::Running, Phase::Finalized][usize::from(PHASE.load(Ordering::Acquire))]
}

/// The job, for a body whose export has checked that MPI is running.
#[inline(always)]
pub fn mpi() -> &'static Mpi {
    debug_assert!(is_running());
    // SAFETY: only the bodies of calls that need a running MPI come here, behind their export's check.
    unsafe { (*JOB.0.get()).assume_init_ref() }
}

/// The job, for code that can run at any time.
pub fn running() -> Option<&'static Mpi> {
    is_running().then(mpi)
}

/// `None` until the process has joined its job.
pub fn world_rank() -> Option<c_int> {
    START.get().map(|start| start.world_rank)
}

/// Whether other threads may be in MPI at the same time.
#[inline]
pub fn is_threaded() -> bool {
    START.get().is_some_and(|start| start.thread_level == MPI_THREAD_MULTIPLE)
}

/// Which of the launcher's commands this process runs, if the launcher says.
pub fn appnum() -> Option<c_int> {
    running()?.application()?.try_into().ok()
}

/// How many processes could usefully run, if the launcher says.
pub fn universe_size() -> Option<c_int> {
    running()?.universe_size()?.try_into().ok()
}

/// The settings in force: the same list at any time, even before `MPI_Init`, which reports a bad value.
pub fn settings() -> &'static [Setting] {
    static SETTINGS: OnceLock<Vec<Setting>> = OnceLock::new();
    SETTINGS.get_or_init(|| Settings::from_env().unwrap_or_default().describe())
}

/// Ends the job, with one line that gives the reason if there is one.
pub fn end_job(status: c_int, reason: Option<&str>) -> ! {
    flush_output();
    if let Some(mpi) = running() {
        mpi.abort(status, reason);
    }
    reason.inspect(|reason| raise::say(reason));
    dunlin::ending::exit_now(status)
}

/// The standard makes fatal an error that no call can return. The engine may be borrowed.
fn end_on_lost_message(error: dunlin::Error, text: &str) -> ! {
    flush_output();
    raise::say(text);
    let status = Failure::from(error).code();
    running().inspect(|mpi| mpi.abort_explained(status));
    dunlin::ending::exit_now(status)
}

pub fn abort(_: MPI_Comm, status: c_int) -> Result {
    end_job(status, None)
}

pub fn init(_argc: Out<c_int>, _argv: Out<*mut *mut c_char>) -> Result {
    start(MPI_THREAD_SINGLE, &dunlin::init)
}

pub fn init_thread(_: Out<c_int>, _: Out<*mut *mut c_char>, required: c_int, provided: Out<c_int>) -> Result {
    start_at_level(required, provided, &dunlin::init)
}

/// One of the ways to join a job.
type Join<'a> = &'a dyn Fn() -> std::result::Result<Mpi, dunlin::InitError>;

pub fn start_at_level(required: c_int, provided: Out<c_int>, join: Join) -> Result {
    // All levels are there. One that is none of them gets the next above it, or else the highest.
    let levels = [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED];
    let level = levels.into_iter().find(|&level| level >= required).unwrap_or(MPI_THREAD_MULTIPLE);
    provided.set_with(|| start(level, join).map(|()| level))
}

fn start(thread_level: c_int, join: Join) -> Result {
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = lock(&STARTING);
    ensure!(phase() == Phase::BeforeInit, MPI_ERR_OTHER, "MPI was initialised before; do it only once");
    crate::stdio::line_buffer_python();
    let mpi = join().map_err(|error| failure!(MPI_ERR_OTHER, "{error}"))?;
    // SAFETY: nothing reads it before the phase is `Running`, and `STARTING` keeps out other writers.
    let mpi = unsafe { (*JOB.0.get()).write(mpi) };
    mpi.name_communicators_with(crate::blocked::comm_name);
    mpi.end_on_lost_message_with(end_on_lost_message);
    let (rank, size) = engine::with_job(mpi, |engine| {
        [CommId::WORLD, CommId::SELF]
            .into_iter()
            .try_for_each(|comm| engine.set_errors_are_fatal(comm, Handler::initial().is_fatal()))?;
        Ok::<_, Failure>((engine.world_rank(), engine.size(CommId::WORLD)?))
    })?;
    info::describe_job(size.cast_signed(), thread_level);
    START.get_or_init(|| Start {
        world_rank: rank.0.cast_signed(),
        thread_level,
        main_thread: this_thread(),
    });
    PHASE.store(Phase::Running as u8, Ordering::Release);
    crate::comm::spawn::record_parent()
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

pub fn finalize() -> Result {
    comm_record::finalize()?;
    crate::names::withdraw_all();
    crate::comm::ports::close_all();
    crate::tool::pvar::keep_last_counts();
    ensure!(
        PHASE.swap(Phase::Finalized as u8, Ordering::AcqRel) == Phase::Running as u8,
        MPI_ERR_OTHER,
        "MPI was finalised before; do it only once"
    );
    // SAFETY: the phase was `Running`, so the job is there, and no call will reach it any more.
    let mpi = unsafe { (*JOB.0.get()).assume_init_read() };
    // A lost message that is not fatal has been printed, and the program has chosen to outlive it.
    let _ = mpi.leave();
    Ok(())
}

pub fn initialized(flag: Out<c_int>) -> Result {
    flag.set((phase() != Phase::BeforeInit).into())
}

pub fn finalized(flag: Out<c_int>) -> Result {
    flag.set((phase() == Phase::Finalized).into())
}

pub fn query_thread(provided: Out<c_int>) -> Result {
    provided.set(START.get().map_or(MPI_THREAD_SINGLE, |start| start.thread_level))
}

pub fn is_thread_main(flag: Out<c_int>) -> Result {
    flag.set(START.get().is_some_and(|start| start.main_thread == this_thread()).into())
}
