//! How two groups become linked, once their roots have a line.
//!
//! A meeting has three *rounds*. In each, every member gives a record, and gets those of all members of both
//! groups. A failure is a record too, so all learn of it.
//!
//! | Round | Each member says | Afterwards it |
//! |---|---|---|
//! | 1 | its [`Contact`] | holds on to the far members, and the first on each host posts shared memory |
//! | 2 | to which of them it has an open link | drains and closes the links that only one end has, and attaches |
//! | 3 | its [`Offer`] | makes new links for the pairs that have none |
//!
//! The second round is needed because either end can close a link by itself, at any time before.

mod member;

use self::member::Member;
use super::line::Line;
use super::record::{self, Contact, Offer};
use super::waiting::WaitMode;
use super::{PortError, parting};
use crate::local_socket::host_key;
use crate::mailbox::Mailbox;
use crate::raw::Reader;
use crate::reservation::SEGMENT;
use crate::transport::Peer;
use crate::{Argument, Communicator, Error, Rank};

/// Every record has room for this much of a failure's text.
const MIN_ROOM: usize = 200;
/// Each join segment costs two descriptors and a look in every poll. Beyond this many, TCP is used.
const MAX_JOIN_SEGMENTS: u64 = 128;
const DESCRIPTORS_PER_HALL: u64 = 6;

/// Decides which group is the low one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Accepts,
    Connects,
    Equal,
}

/// What both sides do afterwards.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Intercommunicator,
    Lobby,
}

pub(super) struct Met<'m> {
    pub link: Communicator<'m>,
    /// The low group, then the high one.
    pub members: Vec<Peer>,
    /// The link's. Those just above it are free.
    pub nonce: u64,
}

/// Something of each member.
struct Both<T> {
    near: Vec<T>,
    far: Vec<T>,
}

pub(super) struct Join<'a, 'm> {
    mode: WaitMode<'m>,
    comm: &'a Communicator<'m>,
    root: Rank,
    role: Role,
    purpose: Purpose,
    /// Only on the root, and from the first round on.
    line: Option<Line<'m>>,
    is_last_round: bool,
}

impl<'a, 'm> Join<'a, 'm> {
    pub fn new(
        mode: WaitMode<'m>,
        comm: &'a Communicator<'m>,
        root: Rank,
        role: Role,
        purpose: Purpose,
    ) -> crate::Result<Self> {
        expect_root(mode, comm, root)?;
        Ok(Self { mode, comm, root, role, purpose, line: None, is_last_round: false })
    }

    /// Only the root awaits `line`, when all of its group have come.
    pub async fn hold(
        mut self,
        line: impl Future<Output = Result<Line<'m>, PortError>>,
    ) -> Result<Met<'m>, PortError> {
        let mode = self.mode;
        mode.mpi.lend(parting::tidy);
        let (contact, mailbox) = match self.introduce_self() {
            Ok((contact, mailbox)) => (Ok(contact.to_bytes()), mailbox),
            Err(failure) => (Err(failure), None),
        };
        let mut ours = self.gather(contact, 0).await;
        // A group that cannot go through with it troubles no port. Elsewhere the far side is waiting.
        if self.comm.rank() == self.root && (self.role == Role::Equal || ours.is_ok()) {
            match line.await {
                Ok(line) => self.line = Some(line),
                Err(failure) => ours = Err(failure),
            }
        }
        let contacts = self.share(ours).await?;
        let parse = |records: Vec<Vec<u8>>| {
            records.iter().map(|bytes| Contact::parse(bytes)).collect::<Result<_, _>>()
        };
        let contacts = Both { near: parse(contacts.near)?, far: parse(contacts.far)? };
        check_config(&contacts)?;
        let is_low = match self.role {
            Role::Equal => contacts.near[0].name < contacts.far[0].name,
            role => role == Role::Accepts,
        };

        let widest = contacts.near.len().max(contacts.far.len());
        let mut member = Member::new(mode.mpi, self.comm, contacts, is_low, mailbox);
        let links = loop {
            let claim = match &mut member {
                Ok(member) => Ok(member.claim(mode).await),
                Err(failure) => Err(failure.clone()),
            };
            let links = self.round(claim, widest.div_ceil(8)).await?;
            if !links.near.iter().chain(&links.far).any(Vec::is_empty) {
                break links.far;
            }
            member.iter().for_each(Member::release);
        };
        let mut member = member?;
        let offer = member.prepare(mode, &links).await;
        self.is_last_round = true;
        member.open(&self.round(offer, Offer::MAX_BYTES).await?.far)
    }

    fn introduce_self(&self) -> Result<(Contact, Option<Mailbox>), PortError> {
        let (mpi, policy) = (self.mode.mpi, self.mode.mpi.policy());
        let name = mpi.lend(|engine| engine.peer_name(Peer(engine.world_rank().0)));
        let join_segments = mpi.with_external_peers(|external| external.join_segments())?;
        let nonce = u64::from_le_bytes(super::draw()?);
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let has_room = (join_segments as u64)
            < MAX_JOIN_SEGMENTS.min(descriptors.unwrap_or(u64::MAX) / DESCRIPTORS_PER_HALL);
        let mailbox = (policy.shares_memory && has_room).then(|| Mailbox::open(nonce).ok()).flatten();
        let user = u64::from(rustix::process::geteuid().as_raw());
        let neighbourhood = if mailbox.is_some() { (host_key() ^ user << 1) | 1 } else { 0 };
        let (process, config) = (std::process::id(), [self.purpose as u32, SEGMENT as u32]);
        Ok((Contact { name, process, config, nonce, neighbourhood, host: host_key() }, mailbox))
    }

    /// Each record's content has at most `room` bytes, or `MIN_ROOM` if that is more.
    async fn round(
        &mut self,
        mine: Result<Vec<u8>, PortError>,
        room: usize,
    ) -> Result<Both<Vec<u8>>, PortError> {
        let ours = self.gather(mine, room).await;
        self.share(ours).await
    }

    /// The list of this group's records, on the root.
    async fn gather(&self, mine: Result<Vec<u8>, PortError>, room: usize) -> Result<Vec<u8>, PortError> {
        let (room, mut padded) = (room.max(MIN_ROOM), Vec::new());
        let width = room + record::OVERHEAD;
        record::write(&mut padded, mine.as_deref(), room);
        padded.resize(width, 0);
        let all = (self.comm.rank() == self.root).then(|| vec![0u8; width * self.comm.size() as usize]);
        let (_, all) = self.mode.finish(self.comm.gather(padded, all, self.root).start()).await?;
        mine?;
        let mut list = Vec::new();
        for padded in all.unwrap_or_default().chunks(width) {
            record::write(&mut list, Ok(record::read(&mut Reader(padded))?), room);
        }
        Ok(list)
    }

    /// Has the root swap its group's list for the other's, and tell its group of both. All take part even
    /// after a failure, since the others would wait for them.
    async fn share(&mut self, ours: Result<Vec<u8>, PortError>) -> Result<Both<Vec<u8>>, PortError> {
        let (mut news, mut theirs) = (Vec::new(), Ok(Vec::new()));
        if self.comm.rank() == self.root {
            record::write(&mut news, ours.as_deref(), usize::MAX);
            if let Some(line) = &mut self.line {
                theirs = line.swap(self.mode, &news).await;
            }
            record::write(&mut news, theirs.as_deref(), usize::MAX);
        }
        let news = self.broadcast(news).await;
        let theirs = ours.and(theirs)?;
        if let (Err(error), Some(line @ Line::Pair(_))) = (&news, &mut self.line)
            && !self.is_last_round
            && record::read(&mut Reader(&theirs)).is_ok()
        {
            // The far side goes on to another round, and such a line has no end to tell it otherwise.
            let mut failure = Vec::new();
            record::write(&mut failure, Err(&PortError::Engine(*error)), usize::MAX);
            line.swap(self.mode, &failure).await?;
        }
        let news = news?;
        let mut news = Reader(&news);
        let near = record::read_all(record::read(&mut news)?)?;
        let far = record::read_all(record::read(&mut Reader(record::read(&mut news)?))?)?;
        if near.len() != self.comm.size() as usize || far.is_empty() {
            return Err(record::garbled());
        }
        Ok(Both { near, far })
    }

    async fn broadcast(&self, mut bytes: Vec<u8>) -> crate::Result<Vec<u8>> {
        let len = self.mode.finish(self.comm.broadcast(vec![bytes.len() as u64], self.root).start()).await?;
        bytes.resize(len[0] as usize, 0);
        self.mode.finish(self.comm.broadcast(bytes, self.root).start()).await
    }
}

pub(super) fn expect_root(mode: WaitMode, comm: &Communicator, root: Rank) -> crate::Result<()> {
    expect_intra(mode, comm)?;
    if root.0 < comm.size() { Ok(()) } else { Err(Error::NoSuchRoot { root, size: comm.size() }) }
}

pub(super) fn expect_intra(mode: WaitMode, comm: &Communicator) -> crate::Result<()> {
    comm.as_raw(mode.mpi);
    let rule = "the call does not take an intercommunicator";
    comm.remote_size()
        .map_or(Ok(()), |_| Err(Error::Invalid { argument: Argument::Communicator, value: None, rule }))
}

fn check_config(contacts: &Both<Contact>) -> Result<(), PortError> {
    let [purpose, segment] = contacts.near[0].config;
    let problem = if contacts.far.iter().any(|contact| contact.config[0] != purpose) {
        "only one side is using a Lobby; a lobby's port must be entered with Lobby::enter, and no other"
    } else if contacts.near.iter().chain(&contacts.far).any(|contact| contact.config[1] != segment) {
        "the jobs cut their collectives into different segments; use the same Dunlin on both sides"
    } else {
        return Ok(());
    };
    Err(PortError::System(problem.into()))
}
