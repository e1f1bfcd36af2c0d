//! A view of what an engine waits for, to explain a hang. Nothing here runs unless a runtime asks.

use super::credit::Asking;
use super::link::{Flags, Link, Refusal};
use super::request::{Cancellation, Owner};
use super::store::Message;
use super::{Engine, Operation, PeerName, Phase, Request, RequestId, State};
use crate::comm::{Comm, CommId};
use crate::matching::ContextKind;
use crate::memory::Id;
use crate::transport::Peer;
use crate::{Rank, Tag};

/// Something that a blocked call waits for. See [`Runtime::wait_in`](crate::Runtime::wait_in).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Need {
    /// The request that the call made to do its own work.
    Own(RequestId),
    /// A request that an earlier call started.
    Request(RequestId),
    /// A message that a probe with these arguments would find.
    Message(CommId, Rank, Tag),
    /// Some of the pending requests, which it does not list.
    Pending,
}

/// The other end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address {
    /// `None` if the communicator has been freed here, or is yet to be made.
    pub comm: Option<CommId>,
    /// The process, and its rank in the communicator. `None` stands for any.
    pub peer: Option<(PeerName, Rank)>,
    /// It may be [`Tag::ANY`].
    pub tag: Tag,
}

/// What a pending request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// It sends this many bytes.
    Send(Address, u64),
    /// It receives.
    Receive(Address),
    /// A send and a receive, which are its [steps](Inspection::steps).
    Exchange,
    /// A collective, or the making of a communicator.
    Collective {
        /// What it runs on.
        comm: CommId,
        /// Its [name](crate::raw::Collective::named).
        name: Option<&'static str>,
        /// How many came before it on the communicator, if all members take part.
        turn: Option<u32>,
        /// Its root, unless it has none or runs on an intercommunicator.
        root: Option<Rank>,
    },
    /// It waits for buffered sends.
    Flush,
    /// A service completes it, such as that of [windows](Inspection::awaited).
    Service,
    /// The program completes it.
    General,
}

/// A communicator as all its members see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommFacts {
    /// Shared by the communicators that one call made.
    pub context: u64,
    /// Shared by no other communicator, but by chance.
    pub identity: u64,
    /// Its members, on both sides.
    pub size: u32,
    /// The turn of the next collective on this rank.
    pub next_turn: u32,
}

/// Reads an engine and changes nothing.
#[derive(Clone, Copy)]
pub struct Inspection<'e, 'm>(pub(crate) &'e State<'m>);

impl<'m, T> Engine<'m, T> {
    /// A view of what is pending, to explain a hang.
    pub fn inspect(&self) -> Inspection<'_, 'm> {
        Inspection(&self.state)
    }
}

fn mix(sum: u64, value: u64) -> u64 {
    let mixed = (sum.rotate_left(23) ^ value).wrapping_add(1).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn is_pending(request: &Request) -> bool {
    !matches!(request.phase, Phase::Complete | Phase::Inactive)
}

impl<'e, 'm> Inspection<'e, 'm> {
    fn links(self) -> impl Iterator<Item = &'e Link> {
        self.0.peers.links.iter().map(|(_, link)| link)
    }

    fn requests(self) -> impl Iterator<Item = (Id<Request>, &'e Request)> + Clone {
        self.0.requests.iter().filter(|(_, request)| is_pending(request))
    }

    fn messages(self) -> impl Iterator<Item = &'e Message> {
        self.0.unexpected.iter(&self.0.store).map(move |id| &self.0.store[id])
    }

    /// A number that nearly any traffic changes. It costs a look at each link.
    pub fn pulse(self) -> u64 {
        let state = self.0;
        let counts = [state.tasks.runs, state.spare_requests, state.budget.free()];
        let credit = self.links().flat_map(|link| [link.credit.units, link.receive_credit.lent()]);
        counts.into_iter().chain(credit).map(u64::from).fold(state.last_send_turn, mix)
    }

    /// A number that changes with whatever happens while no call starts or ends. It costs a look at each
    /// request and each unmatched message.
    pub fn fingerprint(self) -> u64 {
        let progress = self.requests().flat_map(|(id, request)| {
            let stage = match request.phase {
                Phase::Posted | Phase::Waiting => 0,
                Phase::AwaitsCts { .. } => 1,
                Phase::Streaming { sent: bytes, .. } | Phase::Filling { filled: bytes } => 3 + bytes,
                _ => 2,
            };
            [id.bits().into(), stage]
        });
        let notices = self.links().flat_map(|link| [link.notices_sent, link.notices_heard]).map(u64::from);
        let rest = [self.messages().count() as u64, self.is_at_rest().into()];
        progress.chain(notices).chain(rest).fold(self.pulse(), mix)
    }

    /// Whether nothing is half done, so that only a call or a new frame can move anything.
    pub fn is_at_rest(self) -> bool {
        let rests = |(_, request): (_, &Request)| {
            matches!(
                request.phase,
                Phase::Posted
                    | Phase::Waiting
                    | Phase::Flushing
                    | Phase::AwaitsCts { cancellation: Cancellation::Unwanted, .. }
            )
        };
        let is_settled = |link: &Link| match link.loss {
            Some(_) => link.has(Flags::RELEASED),
            None => link.credit.asking != Asking::Asked && link.refusal == Refusal::None,
        };
        let peers = &self.0.peers;
        peers.busy.is_empty()
            && !peers.unreaped
            && self.0.services.are_at_rest()
            && self.requests().all(rests)
            && self.links().all(is_settled)
    }

    /// Whether it can reach a process of another job.
    pub fn has_external_peers(self) -> bool {
        self.links().any(|link| link.peer.0 >= self.0.job.size && link.loss.is_none())
    }

    /// This rank's term of a wrapping sum over a job whose engines are all [at rest](Self::is_at_rest).
    /// The sum is zero if no frame that could move a request is in flight on the links that `counts`
    /// picks at both ends, and is zero otherwise only by a chance of about 2⁻⁶⁴.
    ///
    /// No frames are counted for it. The two ends of a link agree on the credit unless a message or a grant
    /// is under way, and on the sends that await a match unless an announcement or its answer is.
    pub fn balance(self, counts: impl Fn(Peer) -> bool) -> u64 {
        let (state, me) = (self.0, self.0.me());
        let counts = |peer| peer != me && counts(peer) && state.peers.loss(peer).is_none();
        let term = |from: Peer, to: Peer, what: u64| mix(mix(from.0.into(), to.0.into()), what);
        // A link that was never used must count the same as none.
        let unused = u64::from(state.budget.first_credit());
        let account = |from, to, credit: u32, notices: u16| {
            let changed = u64::from(credit) | u64::from(notices) << 32;
            if changed == unused { 0 } else { term(from, to, changed | 1 << 63) }
        };
        let accounts = self.links().filter(|link| counts(link.peer)).map(|link| {
            let ours = account(me, link.peer, link.credit.units, link.notices_sent);
            ours.wrapping_sub(account(link.peer, me, link.receive_credit.lent(), link.notices_heard))
        });
        let announced = self
            .requests()
            .filter(|(_, send)| matches!(send.phase, Phase::AwaitsCts { .. }) && counts(send.peer))
            .map(|(id, send)| term(me, send.peer, id.bits().into()));
        let held = (state.store.messages())
            .filter(|message| message.send != 0 && counts(message.peer))
            .map(|message| term(message.peer, me, message.send.into()).wrapping_neg());
        accounts.chain(announced).chain(held).fold(0, u64::wrapping_add)
    }

    /// The pending requests that calls have made, even those that were freed since.
    pub fn pending(self) -> impl Iterator<Item = RequestId> + Clone + use<'e, 'm> {
        let made = self
            .requests()
            .filter(|(_, request)| !matches!(request.owner, Owner::Task(_) | Owner::Partitioned(_)));
        made.map(|(id, _)| RequestId(id))
    }

    /// The sends and receives that a collective or an exchange waits for now.
    pub fn steps(self, RequestId(task): RequestId) -> impl Iterator<Item = Activity> + use<'e, 'm> {
        let steps = self.requests().filter(move |(_, request)| request.owner == Owner::Task(task));
        steps.filter_map(move |(id, _)| self.activity(RequestId(id)))
    }

    /// What a request does, if it is pending.
    pub fn activity(self, RequestId(id): RequestId) -> Option<Activity> {
        let request = self.0.requests.get(id).filter(|request| is_pending(request))?;
        let Request { key, comm, peer, .. } = *request;
        Some(match &request.operation {
            Operation::Send { data, .. } | Operation::SendCopy { data, .. } => {
                Activity::Send(self.address(comm, Some(peer), key.tag), data.len())
            }
            Operation::Receive { .. } => {
                let is_open = matches!(request.phase, Phase::Posted) && key.source == Rank::ANY;
                Activity::Receive(self.address(comm, (!is_open).then_some(peer), key.tag))
            }
            Operation::Task(_) if key.context.is_user() => Activity::Exchange,
            Operation::Task(task) => {
                let comm = comm?;
                let takes_turn = key.context == key.context.of_kind(ContextKind::Collective);
                let parent =
                    task.parent.filter(|&parent| !takes_turn && self.0.comms.get_open(parent).is_ok());
                Activity::Collective {
                    comm: parent.unwrap_or(CommId(comm)),
                    name: task.plan.name.copied(),
                    turn: takes_turn.then_some(key.tag.0 % crate::comm::PERSISTENT_TAG),
                    root: Some(task.plan.given_root)
                        .filter(|&root| root != Rank::NULL && self.0.comms[comm].side.is_none()),
                }
            }
            Operation::Flush { .. } => Activity::Flush,
            Operation::General { .. } => Activity::General,
            #[cfg(feature = "fast")]
            Operation::Continue(_) => return None,
            Operation::Finished(_) if !key.context.is_user() => Activity::Collective {
                comm: CommId(comm?),
                name: Some("an agreement"),
                turn: None,
                root: None,
            },
            Operation::Finished(_) => Activity::Service,
        })
    }

    /// Whom a probe with these arguments waits for.
    pub fn source(self, comm: CommId, from: Rank, tag: Tag) -> Option<Address> {
        let (peer, _) = self.0.comms.plain_pattern(comm, from, tag)?;
        Some(self.address(Some(comm.0), (from != Rank::ANY).then_some(peer), tag))
    }

    /// The program's messages that no receive has matched, oldest first, as far as `most`, with their sizes.
    pub fn unmatched(self, most: usize) -> impl Iterator<Item = (Address, u64)> + use<'e, 'm> {
        self.users_messages().take(most).map(move |&Message { envelope, len, peer, .. }| {
            let key = envelope.key;
            let comm = self.0.comms.with_context(key.context).map(CommId);
            (Address { comm, peer: Some((self.0.name_of(peer), key.source)), tag: key.tag }, len)
        })
    }

    /// How many of those there are.
    pub fn unmatched_count(self) -> usize {
        self.users_messages().count()
    }

    fn users_messages(self) -> impl Iterator<Item = &'e Message> {
        self.messages().filter(|message| message.envelope.key.context.is_user())
    }

    pub(crate) fn address(self, comm: Option<Id<Comm>>, peer: Option<Peer>, tag: Tag) -> Address {
        let rank = |peer| comm.and_then(|comm| self.0.comms.targets(comm).rank_of(peer));
        let peer = peer.map(|peer| (self.0.name_of(peer), rank(peer).unwrap_or(Rank::NULL)));
        Address { comm: comm.map(CommId), peer, tag }
    }

    /// This process.
    pub fn me(self) -> PeerName {
        self.0.name_of(self.0.me())
    }

    /// The communicators that this rank is a member of.
    pub fn comms(self) -> impl Iterator<Item = CommId> + use<'e, 'm> {
        self.0.comms.with_groups().map(CommId)
    }

    /// What tells a communicator from the others, on all its members alike.
    pub fn facts(self, CommId(id): CommId) -> Option<CommFacts> {
        let comms = &self.0.comms;
        let comm = &comms[comms.with_groups().find(|&with_groups| with_groups == id)?];
        let (context, first) =
            (comm.context(ContextKind::User).0, self.0.name_of(comms.peer_of_number(id, 0)));
        Some(CommFacts {
            context,
            identity: [first.job, first.rank.0.into()].into_iter().fold(context, mix),
            size: comm.numbers(),
            next_turn: comm.next_turn(),
        })
    }
}
