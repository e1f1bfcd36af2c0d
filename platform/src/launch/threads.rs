//! Ranks as threads of this process, each with an engine of its own.

use std::any::Any;
use std::error::Error;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, PoisonError};
use std::{fmt, thread};

use super::Start;
use crate::error::Doing;
use crate::{Mpi, Rank, Settings};

type AnyError = Box<dyn Error + Send + Sync>;

/// The first failure among the ranks of [`run_threads`].
#[non_exhaustive]
pub struct RankFailed {
    /// Which rank failed. It is 0 if none could be started.
    pub rank: Rank,
    /// What its closure returned, or an [`InitError`](crate::InitError).
    pub error: AnyError,
}

impl fmt::Display for RankFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}: {}", self.rank, self.error)
    }
}

/// The same as `Display`, since that is what a `main` that returns the error should print.
impl fmt::Debug for RankFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for RankFailed {}

enum Failure {
    Error(RankFailed),
    Panic(Box<dyn Any + Send>),
}

/// Runs `body` as each rank of a new job, on a thread of its own, and returns the results in rank order.
///
/// The ranks share no engine and no lock: they talk through the same rings as processes do. A process may
/// run any number of such jobs, in turn or at once, and be a rank of another job too.
///
/// A rank that returns an error or panics counts as dead, so calls that need it fail. When all have ended,
/// the first error is returned, or the first panic resumed.
///
/// ```
/// use dunlin::{Settings, reduce::Sum};
///
/// let sums = dunlin::run_threads(3, &Settings::default(), |mpi| {
///     let world = mpi.world();
///     Ok(world.all_reduce_value(world.rank().0, Sum)?)
/// })?;
/// assert_eq!(sums, [3, 3, 3]);
/// # Ok::<(), dunlin::RankFailed>(())
/// ```
pub fn run_threads<R: Send>(
    ranks: u32,
    settings: &Settings,
    body: impl Fn(&Mpi) -> Result<R, Box<dyn Error + Send + Sync>> + Sync,
) -> Result<Vec<R>, RankFailed> {
    let failed = |rank, error| RankFailed { rank: Rank(rank), error };
    let mut start = Start::new(ranks, settings).map_err(|error| failed(0, error.into()))?;
    start.settings.trusts_parent = false;
    let first_failure = Mutex::new(None);
    let fail = |failure| {
        first_failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(failure);
        start.shared_kvs.note_ending();
    };
    let run = |rank| {
        let mut mpi = None;
        match panic::catch_unwind(AssertUnwindSafe(|| body(mpi.insert(start.join(rank)?)))) {
            Ok(Ok(result)) => return Some(result),
            Ok(Err(error)) => fail(Failure::Error(failed(rank, error))),
            Err(panic) => fail(Failure::Panic(panic)),
        }
        // Only now can the others fail because of this one.
        mpi?.die();
        None
    };
    let results = thread::scope(|scope| {
        let spawn = |rank| {
            let thread = thread::Builder::new().name(format!("rank {rank}"));
            let spawned = thread.spawn_scoped(scope, move || run(rank)).doing("start a thread");
            spawned.map_err(|error| fail(Failure::Error(failed(rank, error.into())))).ok()
        };
        let threads: Vec<_> = (0..ranks).map_while(spawn).collect();
        let join =
            |thread: thread::ScopedJoinHandle<_>| thread.join().unwrap_or_else(|it| panic::resume_unwind(it));
        threads.into_iter().filter_map(join).collect()
    });
    match first_failure.into_inner().unwrap_or_else(PoisonError::into_inner) {
        None => Ok(results),
        Some(Failure::Error(error)) => Err(error),
        Some(Failure::Panic(panic)) => panic::resume_unwind(panic),
    }
}
