//! Starts more processes, and joins them.
//!
//! The root has a launcher start the children, which find its [`Invitation`] in their PMI space and connect
//! while they initialise. Until one calls, the root asks the launcher how they are doing.

mod program;
mod request;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{error, fmt};

pub use self::program::Program;
use self::request::{Dialect, PARENT_KEY, Trial};
use crate::error::Doing;
use crate::family::lock;
use crate::ports::{Deadline, Invitation};
use crate::rendezvous::Launcher;
use crate::{Argument, Communicator, Error, InitError, Mpi, PortError, Rank};

/// Between two questions to the launcher.
const NEWS_INTERVAL: Duration = Duration::from_millis(20);
/// How long children have to connect under a launcher that does not tell of their end.
const UNWATCHED_PATIENCE: Duration = Duration::from_secs(60);
/// How long an accept waits, in case the caller that it was started for has gone.
const ACCEPT_PATIENCE: Duration = Duration::from_secs(5);

/// What [`Mpi::spawn`] has started.
#[derive(Debug)]
#[non_exhaustive]
pub struct Children<'m> {
    /// An intercommunicator whose far side is the children's world.
    pub comm: Communicator<'m>,
    /// How many processes run each program. Their ranks follow each other in that order.
    pub counts: Vec<u32>,
}

/// Why [`Mpi::spawn`] failed. Children that were started are ended.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpawnError {
    /// The children could not be started, or did not connect. It holds one line that says why.
    Children(String),
    /// An argument is wrong, or one of the parents has failed.
    Engine(Error),
}

impl fmt::Display for SpawnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Children(line) => f.write_str(line),
            Self::Engine(error) => error.fmt(f),
        }
    }
}

/// The same as `Display`, since that is what a `main` that returns the error should print.
impl fmt::Debug for SpawnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for SpawnError {}

impl From<Error> for SpawnError {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

/// Children whose first rank is calling at the port.
struct Arrival {
    invitation: Invitation,
    trial: Option<Trial>,
    counts: Vec<u32>,
}

impl Mpi {
    /// Starts `programs` as one new world, and returns once that has initialised. All ranks of `comm` call
    /// it, and the programs count only on `root`.
    ///
    /// With no launcher, or one that cannot spawn, it runs Dunlin's `mpirun`, and dropping the `Mpi` waits
    /// for the children to exit.
    ///
    /// ```no_run
    /// use dunlin::{Program, Rank};
    ///
    /// let mpi = dunlin::init()?;
    /// if let Some(parent) = mpi.take_parent() {
    ///     parent.barrier().run()?;
    /// } else {
    ///     let workers = Program::new(std::env::current_exe()?, 4).argument("--quiet");
    ///     mpi.spawn(&mpi.world(), Rank(0), &[workers])?.comm.barrier().run()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn spawn<'m>(
        &'m self,
        comm: &Communicator<'m>,
        root: Rank,
        programs: &[Program],
    ) -> Result<Children<'m>, SpawnError> {
        if comm.remote_size().is_some() {
            let rule = "spawning needs an intracommunicator";
            return Err(Error::Invalid { argument: Argument::Communicator, value: None, rule }.into());
        }
        if root.0 >= comm.size() {
            return Err(Error::NoSuchRoot { root, size: comm.size() }.into());
        }
        // The children's patience is not for a parent that comes late.
        comm.barrier().run()?;
        let arrival = (comm.rank() == root).then(|| self.start_children(programs));
        let counts = share_outcome(comm, root, arrival.as_ref())?;
        let arrival = arrival.and_then(Result::ok);
        let port = arrival.as_ref().map(|arrival| arrival.invitation.port());
        let comm = self
            .accept_until(comm, root, port, [Some(Instant::now() + ACCEPT_PATIENCE), None])
            .map_err(|error| match error {
                PortError::Engine(error) => SpawnError::Engine(error),
                _ => SpawnError::Children(format!("the children did not finish connecting: {error}")),
            })?;
        arrival.and_then(|arrival| arrival.trial).into_iter().for_each(Trial::keep);
        Ok(Children { comm, counts })
    }

    /// The intercommunicator to the ranks that spawned this process, if any did. It is given out once.
    #[allow(unsafe_code)]
    pub fn take_parent(&self) -> Option<Communicator<'_>> {
        // SAFETY: `meet_parent` has made it in this runtime and left it open, and it is taken only once.
        lock(&self.family.parent).take().map(|id| unsafe { Communicator::from_raw(self, id) })
    }

    fn start_children(&self, programs: &[Program]) -> Result<Arrival, String> {
        if programs.is_empty() {
            return Err("the root has named no program that can be started".into());
        }
        programs.iter().try_for_each(Program::check)?;
        let (launcher, dialect) = self.launcher_for(programs)?;
        let mut invitation = Invitation::new(self, launcher.clone()).map_err(|error| error.to_string())?;
        let trial = request::send(launcher, dialect, programs, &invitation.text())?;
        let patience = programs.iter().filter_map(|program| program.timeout).min();
        let patience = patience.or(trial.is_none().then_some(UNWATCHED_PATIENCE));
        let mut deadline = Deadline::after(patience);
        loop {
            let has_caller = invitation.await_children(self, NEWS_INTERVAL);
            let has_caller = has_caller.map_err(|error| error.to_string())?;
            let counts = match &trial {
                Some(trial) => trial.news()?,
                None => Some(programs.iter().map(Program::most).collect()),
            };
            if let Some(counts) = counts.filter(|_| has_caller) {
                return Ok(Arrival { invitation, trial, counts });
            }
            if let Some(patience) = patience.filter(|_| deadline.has_passed()) {
                let seconds = patience.as_secs_f64();
                return Err(format!(
                    "the children did not all call MPI_Init within the timeout of {seconds} s"
                ));
            }
        }
    }

    fn launcher_for(&self, programs: &[Program]) -> Result<(Arc<Mutex<Launcher>>, Dialect), String> {
        let shared = self.shared_launcher();
        match shared.and_then(|launcher| Some((launcher, Dialect::of(&mut lock(launcher), programs)?))) {
            Some((launcher, dialect)) => Ok((launcher.clone(), dialect)),
            None => Ok((self.family.own_launcher.start()?, Dialect::Dunlin)),
        }
    }

    /// The last step of joining, for a process that was spawned. Its parent waits for it only once.
    pub(crate) fn meet_parent(self) -> Result<Self, InitError> {
        let is_spawned = std::env::var_os("PMI_SPAWNED").is_some_and(|value| value == "1");
        if let Some(launcher) =
            self.shared_launcher().filter(|launcher| is_spawned && lock(launcher).round == 0)
        {
            let invitation = crate::Rendezvous::get(&mut *lock(launcher), PARENT_KEY).ok().flatten();
            let invitation =
                invitation.ok_or("they do not run Dunlin").doing("find the ranks that spawned this one")?;
            let parent = self.follow_invitation(launcher, &invitation);
            let parent =
                std::mem::ManuallyDrop::new(parent.doing("connect to the ranks that spawned this one")?);
            *lock(&self.family.parent) = Some(parent.as_raw(&self));
        }
        Ok(self)
    }
}

/// Gives all ranks the root's counts, or its error.
fn share_outcome(
    comm: &Communicator,
    root: Rank,
    arrival: Option<&Result<Arrival, String>>,
) -> Result<Vec<u32>, SpawnError> {
    let (mut counts, mut line) = match arrival {
        Some(Ok(arrival)) => (arrival.counts.clone(), Vec::new()),
        Some(Err(line)) => (Vec::new(), line.clone().into_bytes()),
        None => (Vec::new(), Vec::new()),
    };
    let mut lengths = [counts.len() as u32, line.len() as u32];
    comm.broadcast(&mut lengths[..], root).run()?;
    if lengths[0] == 0 {
        line.resize(lengths[1] as usize, 0);
        comm.broadcast(&mut line[..], root).run()?;
        return Err(SpawnError::Children(String::from_utf8_lossy(&line).into_owned()));
    }
    counts.resize(lengths[0] as usize, 0);
    comm.broadcast(&mut counts[..], root).run()?;
    Ok(counts)
}
