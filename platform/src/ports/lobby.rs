//! A communicator that grows while its members go on with their work.
//!
//! Each member has a private line to the server. When a caller is at the port, the server calls the roll,
//! tells those who answered who else did, and all of them hold a meeting with the caller.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use super::join::{Join, Met, Purpose, Role, expect_intra};
use super::line::STALL;
use super::record::garbled;
use super::waiting::{WaitMode, step, to_end};
use super::{Deadline, Port, PortError, port};
use crate::family::lock;
use crate::raw::CommId;
use crate::transport::Peer;
use crate::{Communicator, Error, Mpi, Rank, Runtime, Tag};

const SERVER: Rank = Rank(0);
/// The other end of a line.
const OTHER: Rank = Rank(0);

/// From the server, and empty.
const CALL: Tag = Tag(0);
/// From a member: the version of its roll, or nothing if it leaves, which it may say unasked.
const ANSWER: Tag = Tag(1);
/// From the server: a nonce, its roll's version and the places of those present, or nothing if the admission is off.
const VERDICT: Tag = Tag(2);

/// A loop may poll too seldom for the engine to look after its peers by itself.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const REST_WHILE_LEAVING: Duration = Duration::from_micros(200);

/// What a member knows of the lobby between admissions.
struct Roll<'m> {
    mpi: &'m Mpi,
    /// Only on the server.
    port: Option<Arc<Port>>,
    /// As of the last admission, the server first.
    members: Vec<Peer>,
    /// That admission's nonce.
    version: u64,
    /// Has all of them, and so keeps their links open.
    everyone: Communicator<'m>,
    /// To each member by its place, for as long as that takes part. Only the server has more than one.
    lines: Vec<Option<Communicator<'m>>>,
    shown: Arc<Mutex<Shown>>,
}

/// What the program can ask about while an admission owns the roll.
#[derive(Default)]
struct Shown {
    members: Vec<Peer>,
    awaited: Option<Rank>,
    /// The communicator of the last meeting, which may be gone.
    meeting: Option<CommId>,
}

type Outcome<'m> = Result<Option<Communicator<'m>>, PortError>;
type Admission<'m> = Pin<Box<dyn Future<Output = (Roll<'m>, Outcome<'m>)> + Send + 'm>>;

/// A server that admits members as they come, and those members. Each admission gives all of them a new,
/// larger communicator, in which the server is rank 0 and the newcomers are last.
///
/// The server and every member call [`poll`](Self::poll) from their loops. It never blocks, and an admission
/// goes on only as all of them call it. Members that have died, finalized or dropped their `Lobby` are left
/// out of the next communicator. One that has stalled can be [evicted](Self::evict).
///
/// ```no_run
/// let mpi = dunlin::init()?;
/// let mut lobby = dunlin::Lobby::open(&mpi, &mpi.self_comm())?;
/// println!("{}", lobby.port_name().unwrap());
/// let mut members = mpi.self_comm();
/// loop {
///     match lobby.poll() {
///         Ok(Some(grown)) => members = grown,
///         Ok(None) => {}
///         Err(error) => eprintln!("a caller did not get in: {error}"),
///     }
///     // Serve `members`.
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Dropping it first sees an admission through that this process has agreed to, and fails a meeting that takes more than
/// five seconds. On the server it closes the port; elsewhere it may wait for the server's next MPI call, or for the end of
/// its roll call. Leaving the job still waits for a member that has stalled in a meeting, unless that has been evicted.
pub struct Lobby<'m> {
    mpi: &'m Mpi,
    port: Option<Arc<Port>>,
    /// One of these two is there: an admission owns the roll until it ends.
    roll: Option<Roll<'m>>,
    admission: Option<Admission<'m>>,
    last_check: Instant,
    shown: Arc<Mutex<Shown>>,
}

impl<'m> Lobby<'m> {
    /// Opens a lobby whose first members are the ranks of `comm`, all of which call this. Rank 0 is the server.
    pub fn open(mpi: &'m Mpi, comm: &Communicator<'m>) -> Result<Self, PortError> {
        expect_intra(WaitMode::blocking(mpi), comm)?;
        let everyone = comm.duplicate()?;
        let port = (comm.rank() == SERVER).then(|| mpi.open_port()).transpose();
        let mut is_open = u8::from(port.is_ok());
        everyone.broadcast(&mut is_open, SERVER).run()?;
        let port = port?.map(Arc::new);
        if is_open == 0 {
            return Err(PortError::System("the lobby's server could not open a port".into()));
        }
        let id = everyone.as_raw(mpi);
        let members = mpi.lend(|engine| engine.members(id).map(Vec::from_iter))?;
        let mut roll =
            Roll { mpi, port, members, version: 0, everyone, lines: Vec::new(), shown: Arc::default() };
        if roll.port.is_some() {
            roll.lines.push(None);
            (1..comm.size()).try_for_each(|rank| roll.add_line(Rank(rank)))?;
        } else {
            roll.add_line(SERVER)?;
        }
        Ok(Self::new(roll))
    }

    /// Makes the ranks of `comm`, all of which call this, members of the lobby at `port`. It blocks until they
    /// are admitted, and also returns the communicator of all members.
    ///
    /// `port` and `timeout` count only on rank 0, as for [`Mpi::connect`].
    pub fn enter(
        mpi: &'m Mpi,
        comm: &Communicator<'m>,
        port: &str,
        timeout: Option<Duration>,
    ) -> Result<(Self, Communicator<'m>), PortError> {
        let mode = WaitMode::blocking(mpi).minding(comm);
        let join = Join::new(mode, comm, Rank(0), Role::Connects, Purpose::Lobby)?;
        let Met { link, members, nonce } = to_end(join.hold(port::call(mode, port, timeout)))?;
        let mut roll = Roll {
            mpi,
            port: None,
            members,
            version: nonce,
            everyone: link,
            lines: Vec::new(),
            shown: Arc::default(),
        };
        roll.add_line(SERVER)?;
        let grown = roll.gather(&roll.members, nonce.wrapping_add(1))?;
        Ok((Self::new(roll), grown))
    }

    fn new(roll: Roll<'m>) -> Self {
        lock(&roll.shown).members.clone_from(&roll.members);
        Self {
            shown: roll.shown.clone(),
            mpi: roll.mpi,
            port: roll.port.clone(),
            roll: Some(roll),
            admission: None,
            last_check: Instant::now(),
        }
    }

    /// On the server, the name to [`enter`](Self::enter) by.
    pub fn port_name(&self) -> Option<&str> {
        self.port.as_deref().map(Port::name)
    }

    /// On the server, a member that has yet to [`poll`](Self::poll) for an admission to begin, by its rank in the latest
    /// communicator.
    pub fn awaited(&self) -> Option<Rank> {
        lock(&self.shown).awaited
    }

    /// [Evicts](Communicator::evict) the member with this rank in the latest communicator, so that admissions go on without it.
    pub fn evict(&self, rank: Rank) -> crate::Result<()> {
        let members = &lock(&self.shown).members;
        let member =
            members.get(rank.index()).ok_or(Error::NoSuchRank { rank, size: members.len() as u32 })?;
        self.mpi.lend(|engine| engine.evict(*member))
    }

    /// Takes an admission a step further, and returns the grown communicator if one has just ended.
    ///
    /// An error means that one admission failed, as when its caller died. The lobby goes on.
    pub fn poll(&mut self) -> Result<Option<Communicator<'m>>, PortError> {
        Runtime::poll(self.mpi);
        if self.roll.as_mut().map_or(Ok(false), Roll::is_called)? {
            self.admission = self.roll.take().map(|mut roll| -> Admission<'m> {
                Box::pin(async move {
                    let outcome = roll.admit().await;
                    (roll, outcome)
                })
            });
        }
        let Some(admission) = &mut self.admission else { return Ok(None) };
        if self.last_check.elapsed() >= CHECK_INTERVAL {
            self.last_check = Instant::now();
            self.mpi.lend(|engine| engine.check_peers());
        }
        let Poll::Ready((roll, outcome)) = step(admission.as_mut()) else { return Ok(None) };
        lock(&self.shown).members.clone_from(&roll.members);
        (self.roll, self.admission) = (Some(roll), None);
        outcome
    }
}

impl<'m> Roll<'m> {
    /// A line to a rank of `everyone`.
    fn add_line(&mut self, rank: Rank) -> crate::Result<()> {
        let over = self.everyone.as_raw(self.mpi);
        self.lines.push(Some(self.mpi.make_comm(|engine| engine.pair_over(over, rank, Tag(0)))?));
        Ok(())
    }

    fn gather(&self, members: &[Peer], nonce: u64) -> crate::Result<Communicator<'m>> {
        let like = self.everyone.as_raw(self.mpi);
        self.mpi.make_comm(|engine| {
            let comm = engine.reserve_comm(like, members, &[])?;
            engine.open_comm(comm, nonce).map(|()| comm)
        })
    }

    fn is_called(&mut self) -> Result<bool, PortError> {
        match (&self.port, self.lines.first()) {
            (Some(port), _) => port.has_caller(),
            // The server's end concerns only those who talk to it.
            (None, Some(Some(line))) => Ok(matches!(line.try_probe(OTHER, CALL), Ok(Some(_)))),
            (None, _) => Ok(false),
        }
    }

    /// The next message with this tag, or `None` if the other end or the port has gone.
    async fn hear(&self, line: &Communicator<'m>, tag: Tag) -> Option<Vec<u64>> {
        let (mode, id) = (WaitMode::polled(self.mpi), line.as_raw(self.mpi));
        loop {
            let is_there = self.mpi.lend(|engine| engine.expect_source(id, OTHER).is_ok());
            if let Some(status) = line.try_probe(OTHER, tag).ok()? {
                let words = vec![0u64; status.count::<u64>()?];
                return mode.finish(line.receive(words, OTHER, tag).start()).await.ok();
            }
            if !is_there || self.port.as_ref().is_some_and(|port| port.is_closed()) {
                return None;
            }
            mode.yield_now().await;
        }
    }

    /// The server's part. Returns the verdict.
    async fn call_roll(&mut self, port: &Port) -> Result<Vec<u64>, PortError> {
        let mode = WaitMode::polled(self.mpi);
        let mut verdict = vec![u64::from_le_bytes(super::draw()?), self.version, 0];
        let send = |line: &Option<Communicator<'m>>, words: Vec<u64>, tag| {
            line.as_ref().map(|line| line.send(words, OTHER, tag).start())
        };
        let calls = Vec::from_iter(self.lines.iter().map(|line| send(line, Vec::new(), CALL)));
        let mut answered = vec![false; calls.len()];
        for (place, call) in calls.into_iter().enumerate() {
            let (Some(call), Some(line)) = (call, &self.lines[place]) else { continue };
            lock(&self.shown).awaited = Some(Rank(place as u32));
            let answer = self.hear(line, ANSWER).await;
            lock(&self.shown).awaited = None;
            answered[place] = answer.as_ref().is_some_and(|answer| !answer.is_empty());
            verdict.extend((answer == Some(vec![self.version])).then_some(place as u64));
            // One that has left need not be reading any more.
            let _ = call.as_ref().map(|call| call.cancel());
            let _ = mode.finish(call).await;
        }
        if port.is_closed() {
            verdict.clear();
        }
        let told = self.lines.iter().zip(answered).filter(|&(_, answered)| answered || verdict.is_empty());
        for sent in Vec::from_iter(told.filter_map(|(line, _)| send(line, verdict.clone(), VERDICT))) {
            // The meeting finds out if one has died since.
            let _ = mode.finish(sent).await;
        }
        Ok(verdict)
    }

    /// A member's part. Returns the verdict.
    async fn answer_roll(&self) -> Option<Vec<u64>> {
        let line = self.lines.first()?.as_ref()?;
        self.hear(line, CALL).await?;
        let answer = line.send(vec![self.version], OTHER, ANSWER).start();
        WaitMode::polled(self.mpi).finish(answer).await.ok()?;
        self.hear(line, VERDICT).await
    }

    async fn admit(&mut self) -> Outcome<'m> {
        let (mode, port) = (WaitMode::polled(self.mpi), self.port.clone());
        let verdict = match &port {
            Some(port) => self.call_roll(port).await?,
            None => self.answer_roll().await.unwrap_or_default(),
        };
        let Some((&[nonce, version], places)) = verdict.split_first_chunk() else { return Ok(None) };
        let present = places.iter().map(|&place| self.members.get(place as usize).copied());
        let me = self.mpi.lend(|engine| Peer(engine.world_rank().0));
        let Some(present) = present
            .collect::<Option<Vec<_>>>()
            .filter(|present| version == self.version && present.contains(&me))
        else {
            self.lines.clear();
            let text =
                "this process is no member any more, since an admission failed here but not on the server";
            return Err(PortError::PeerLost(text.into()));
        };
        if port.is_some() {
            let absent = (0..).zip(&mut self.lines).filter(|(place, _)| places.binary_search(place).is_err());
            absent.for_each(|(_, line)| *line = None);
        }

        let present = self.gather(&present, nonce)?;
        lock(&self.shown).meeting = Some(present.as_raw(self.mpi));
        let join = Join::new(mode, &present, SERVER, Role::Accepts, Purpose::Lobby)?;
        // The caller may have given up during the roll call.
        let met = match join.hold(Port::answer(port.as_deref(), mode, Some(Instant::now()), None)).await {
            Err(PortError::TimedOut(_) | PortError::BadPort(_)) => return Ok(None),
            met => met?,
        };
        let newcomers = met.link.remote_size().ok_or_else(garbled)?;
        (self.members, self.version, self.everyone) = (met.members, met.nonce, met.link);
        if port.is_some() {
            self.lines.retain(Option::is_some);
            self.lines.insert(0, None);
            (0..newcomers).try_for_each(|rank| self.add_line(Rank(rank)))?;
        }
        Ok(Some(self.gather(&self.members, met.nonce.wrapping_add(1))?))
    }
}

impl Drop for Lobby<'_> {
    fn drop(&mut self) {
        self.port.iter().for_each(|port| port.close());
        // After a panic the others will see this process fail.
        if thread::panicking() {
            return;
        }
        let mut patience = Deadline::after(Some(STALL));
        while self.admission.is_some() {
            if let Some(meeting) = lock(&self.shown).meeting.take_if(|_| patience.has_passed()) {
                // It fails for a meeting that is over.
                let _ = self.mpi.lend(|engine| engine.revoke(meeting));
            }
            // Nobody is left to hear how it ends.
            let _ = self.poll();
            thread::sleep(REST_WHILE_LEAVING);
        }
        if let Some(Roll { port: None, lines, .. }) = &self.roll
            && let Some(Some(line)) = lines.first()
        {
            // If it fails, the server has gone first.
            let _ = line.send(&[0u64; 0], OTHER, ANSWER).run();
        }
    }
}

impl fmt::Debug for Lobby<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_admitting = self.admission.is_some();
        f.debug_struct("Lobby").field("port", &self.port).field("is_admitting", &is_admitting).finish()
    }
}
