//! How the ranks of a job find each other: through PMI-1, PMIx or through a store of the embedder's.

#[allow(unsafe_code)]
mod ancestors;
mod door;
mod launcher;
#[allow(unsafe_code)]
mod origin;
mod pmix;
mod variables;

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{io, process, thread};

use rustix::event::PollFlags;

pub(crate) use self::launcher::Launcher;
pub use self::origin::launched_size;
pub(crate) use self::origin::{Origin, defer_to_rank_0};
use self::pmix::Pmix;
use crate::error::Doing;
use crate::reactor::{any_is_ready, watched};
use crate::{InitError, Rank};

/// Under which a launcher says where the ranks are.
pub(crate) const MAPPING_KEY: &str = "PMI_process_mapping";
/// How long to wait for the launcher's kill after an abort.
const ABORT_GRACE: Duration = Duration::from_secs(1);
/// Between two looks at a barrier that is made of keys.
const NAP: Duration = Duration::from_millis(1);

/// A rank's place in its job, and a store of keys that all ranks of the job share. It takes the place of a
/// launcher in [`init_through`](crate::init_through).
///
/// Each job needs a store, or a prefix, of its own, to which only its ranks can write. It holds no secret, so
/// anybody may read it. Keys and values are printable ASCII without spaces or slashes, of at most 64 and 1,000
/// bytes. A rank puts up to seven keys, each once. Over TCP it gets a peer's address at first contact, from
/// inside an MPI call, so no method may call MPI.
///
/// Dunlin sets no time limit on a rank that never comes. Return an error to stop waiting for it.
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::{Arc, Mutex};
/// use std::{io, thread};
///
/// use dunlin::{Rank, Rendezvous, Settings, reduce::Sum};
///
/// struct Member(Rank, Arc<Mutex<HashMap<String, String>>>);
///
/// impl Rendezvous for Member {
///     fn rank(&self) -> Rank {
///         self.0
///     }
///     fn size(&self) -> u32 {
///         3
///     }
///     fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
///         self.1.lock().unwrap().insert(key.into(), value.into());
///         Ok(())
///     }
///     fn get(&mut self, key: &str) -> io::Result<Option<String>> {
///         Ok(self.1.lock().unwrap().get(key).cloned())
///     }
/// }
///
/// let store = Arc::default();
/// thread::scope(|threads| {
///     for member in (0..3).map(|rank| Member(Rank(rank), Arc::clone(&store))) {
///         threads.spawn(|| {
///             let mpi = dunlin::init_through(&Settings::default(), member).unwrap();
///             assert_eq!(mpi.world().all_reduce_value(1, Sum), Ok(3));
///         });
///     }
/// });
/// ```
pub trait Rendezvous: Send + 'static {
    /// This process's rank in the world.
    fn rank(&self) -> Rank;

    /// How many ranks the world has.
    fn size(&self) -> u32;

    /// Publishes a value. It must be visible to all ranks once they have passed the next barrier.
    fn put(&mut self, key: &str, value: &str) -> io::Result<()>;

    /// What any rank has put under this key, or `None` if none has yet. It must not wait for one to.
    fn get(&mut self, key: &str) -> io::Result<Option<String>>;

    /// The same for a key that only `owner` puts, which is how Dunlin asks for nearly all. A store that keeps each
    /// rank's keys apart needs this. The default is [`get`](Self::get).
    fn get_from(&mut self, owner: Rank, key: &str) -> io::Result<Option<String>> {
        let _ = owner;
        self.get(key)
    }

    /// Enters the barrier of this number, unless it has already, and returns whether all ranks have. With
    /// `wait` it blocks until they have. Barriers are numbered from 0, and passed in turn.
    ///
    /// The default is made of keys, and looks at them every millisecond. It needs a `put` to be visible to
    /// all ranks by the time it returns.
    fn barrier(&mut self, number: u32, wait: bool) -> io::Result<bool> {
        // A rank's key says that it has arrived, with all that are below it in a binary tree.
        let key = |rank: u64| format!("dunlin-barrier-{number}-{rank}");
        let (rank, size) = (u64::from(self.rank().0), u64::from(self.size()));
        let await_key = |store: &mut Self, rank| loop {
            match store.get(&key(rank))? {
                None if wait => thread::sleep(NAP),
                value => return io::Result::Ok(value.is_some()),
            }
        };
        if self.get(&key(rank))?.is_none() {
            for child in 2 * rank + 1..size.min(2 * rank + 3) {
                if !await_key(self, child)? {
                    return Ok(false);
                }
            }
            self.put(&key(rank), "1")?;
        }
        await_key(self, 0)
    }

    /// Asks for all ranks to be ended, just before this process exits with `status`. `is_explained` says that
    /// the reason has been printed. The default does nothing, and the other ranks see this one die.
    fn abort(&mut self, status: i32, is_explained: bool) {
        let _ = (status, is_explained);
    }
}

/// A job's [`Rendezvous`], as joining, leaving and the transports share it.
pub struct Kvs {
    pub rank: u32,
    pub size: u32,
    /// The same as `store`, if that is a launcher with PMI-1.
    pub launcher: Option<Arc<Mutex<Launcher>>>,
    /// Likewise, for one with PMIx.
    pmix: Option<Arc<Mutex<Pmix>>>,
    store: Arc<Mutex<dyn Rendezvous>>,
    barriers_passed: AtomicU32,
    /// Ends the ranks' keys. A launcher's store outlasts a job that is left and joined again.
    suffix: String,
}

impl Kvs {
    pub fn new(store: Arc<Mutex<dyn Rendezvous>>) -> Result<Self, InitError> {
        let (Rank(rank), size) = {
            let store = lock(&store);
            (store.rank(), store.size())
        };
        if rank >= size {
            return Err(InitError::new(format_args!("there is no rank {rank} in a job of {size} ranks")));
        }
        Ok(Self {
            rank,
            size,
            launcher: None,
            pmix: None,
            store,
            barriers_passed: AtomicU32::new(0),
            suffix: String::new(),
        })
    }

    pub fn of_launcher(launcher: Arc<Mutex<Launcher>>) -> Result<Self, InitError> {
        let round = lock(&launcher).round;
        let suffix = if round == 0 { String::new() } else { format!(".{round}") };
        Ok(Self { launcher: Some(launcher.clone()), suffix, ..Self::new(launcher)? })
    }

    pub fn of_pmix(pmix: Pmix) -> Result<Self, InitError> {
        let pmix = Arc::new(Mutex::new(pmix));
        Ok(Self { pmix: Some(pmix.clone()), ..Self::new(pmix)? })
    }

    fn store(&self) -> MutexGuard<'_, dyn Rendezvous> {
        lock(&self.store)
    }

    pub fn put(&self, key: &str, value: &str) -> Result<(), InitError> {
        self.store().put(&format!("{key}{}", self.suffix), value).doing("publish an address")
    }

    pub fn get(&self, owner: u32, key: &str) -> Result<String, InitError> {
        let key = &format!("{key}{}", self.suffix);
        let value = self.store().get_from(Rank(owner), key);
        Self::explain(key, value.and_then(|value| value.ok_or(io::Error::other("nobody has put it"))))
    }

    /// Where the ranks are, if the store has that from the start.
    pub fn mapping(&self) -> Option<String> {
        self.store().get(MAPPING_KEY).ok()?
    }

    fn explain(key: &str, value: io::Result<String>) -> Result<String, InitError> {
        value.doing(&format!("look up {key}, which a rank that runs Dunlin publishes"))
    }

    /// Gets without waiting for a launcher. Call it with the same key until it is ready, which the descriptor
    /// may tell.
    pub fn poll_get(&self, owner: u32, key: &str) -> (Poll<Result<String, InitError>>, Option<RawFd>) {
        let mut launcher = match self.launcher.as_deref().map(Mutex::try_lock) {
            None => return (Poll::Ready(self.get(owner, key)), None),
            Some(Ok(launcher)) => launcher,
            Some(Err(TryLockError::Poisoned(poisoned))) => poisoned.into_inner(),
            // Another thread is waiting for a reply of its own.
            Some(Err(TryLockError::WouldBlock)) => return (Poll::Pending, None),
        };
        let key = &format!("{key}{}", self.suffix);
        (launcher.poll_get(key).map(|value| Self::explain(key, value)), Some(launcher.descriptor()))
    }

    /// What was put before a barrier can be got after it.
    pub fn barrier(&self) -> Result<(), InitError> {
        while !self.meet(true).doing("wait for the other ranks")? {}
        Ok(())
    }

    /// The same without waiting. Nothing else may be asked until it says yes, which it also does if the
    /// store has gone.
    pub fn try_barrier(&self) -> bool {
        self.meet(false).unwrap_or(true)
    }

    fn meet(&self, wait: bool) -> io::Result<bool> {
        let has_passed = self.store().barrier(self.barriers_passed.load(Relaxed), wait)?;
        self.barriers_passed.fetch_add(has_passed.into(), Relaxed);
        Ok(has_passed)
    }

    /// Whether the launcher lets the job outlive deaths.
    pub fn keeps_going(&self) -> bool {
        self.launcher.as_ref().is_some_and(|launcher| lock(launcher).deaths.is_some())
    }

    /// The ranks that had died when the last barrier was passed, of which all ranks know the same.
    pub fn dead_at_barrier(&self) -> BTreeSet<u32> {
        let launcher = self.launcher.as_deref().map(lock);
        let deaths = launcher.as_ref().and_then(|launcher| launcher.deaths.as_ref());
        deaths
            .iter()
            .flat_map(|deaths| &deaths.ranks[..deaths.before_barrier])
            .map(|&(rank, _)| rank)
            .collect()
    }

    /// Waits until a rank has died since that barrier, or `socket` is readable, or the time is up. Returns whether one has.
    pub fn await_death(&self, socket: Option<BorrowedFd>, most: Duration) -> bool {
        let Some(mut launcher) = self.launcher.as_deref().map(lock) else { return false };
        let descriptors = [Some(launcher.descriptor()), socket.map(|socket| socket.as_raw_fd())];
        let mut watched =
            Vec::from_iter(descriptors.into_iter().flatten().map(|it| watched(it, PollFlags::IN)));
        let start = Instant::now();
        loop {
            launcher.read_notices();
            let Some(deaths) = &launcher.deaths else { return false };
            let has_died = deaths.ranks.len() > deaths.before_barrier;
            let is_readable = watched.get(1).is_some_and(|socket| !socket.revents().is_empty());
            if has_died || is_readable || deaths.is_launcher_gone || start.elapsed() >= most {
                return has_died;
            }
            any_is_ready(&mut watched, most.saturating_sub(start.elapsed()));
        }
    }

    /// Keeps the keys from now on apart from the earlier ones.
    pub fn begin_again(&mut self) {
        self.suffix = format!(
            "{}+{}",
            self.suffix.split('+').next().unwrap_or_default(),
            self.barriers_passed.get_mut()
        );
    }

    pub fn abort(&self, status: i32, is_explained: bool) {
        self.store().abort(status, is_explained);
    }

    pub fn application(&self) -> Option<u32> {
        self.pmix
            .as_ref()
            .map_or_else(|| lock(self.launcher.as_ref()?).application(), |it| lock(it).application)
    }

    pub fn universe_size(&self) -> Option<u32> {
        self.pmix
            .as_ref()
            .map_or_else(|| lock(self.launcher.as_ref()?).universe_size(), |it| lock(it).universe_size)
    }

    /// Tells the launcher, if there is one, that this rank has left.
    pub fn leave(&self) {
        self.launcher.iter().for_each(|launcher| origin::leave_pmi(&mut lock(launcher)));
        self.pmix.iter().for_each(|pmix| origin::leave_pmix(&mut lock(pmix)));
    }
}

fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a process knows of its place in the job, beyond what the engine does.
pub(crate) struct Membership {
    pub rank: u32,
    pub host: u32,
    /// How many ranks share each core of this host, if more than one.
    pub crowding: Option<u32>,
    pub kvs: Option<Arc<Kvs>>,
    /// Whether other ranks of the job may call this one over TCP.
    pub listens: bool,
    /// A child that is forked from this process is no member.
    pub process: u32,
}

impl Membership {
    pub fn alone() -> Self {
        Self { rank: 0, host: 0, crowding: None, kvs: None, listens: false, process: process::id() }
    }
}
