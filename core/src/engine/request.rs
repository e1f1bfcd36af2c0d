//! A request: one operation, from its start until its owner has taken the outcome.

use super::State;
use super::schedule::TaskBox;
use super::service::Event;
use crate::comm::Comm;
use crate::datatype::{Buffer, BufferMut};
use crate::error::Resource;
use crate::matching::{Context, Hook, Key, Receive};
use crate::memory::{Id, Lease, Links, MAX_ENTRIES, linked};
use crate::transport::{Loss, Peer, RemoteKey};
use crate::wire::{Envelope, Token};
use crate::{Argument, Call, Error, Rank, Result, SendMode, Status, Tag};

type BufferedCopy = Lease<core::mem::MaybeUninit<u8>>;

crate::public_id! {
    /// Names a request of one [`Engine`](crate::Engine).
    RequestId(Request)
}

impl RequestId {
    /// Stands for every send and collective that was over when it started. It takes no place in the pool, and
    /// outlives being finished or freed.
    pub const DONE: Self = Self(Id::first(MAX_ENTRIES as u32));
}

// An explicit tag is cheaper to test than one packed into a field.
#[repr(u8)]
pub(crate) enum Operation {
    /// It was over when it started.
    Finished(Status),
    Send {
        data: Buffer,
        mode: SendMode,
    },
    /// A send from a copy in the buffer that is attached to `scope`, or else to the process.
    SendCopy {
        data: Buffer,
        copy: BufferedCopy,
        scope: Option<Id<Comm>>,
        /// Gives the copy back. As a pointer, it is linked only with buffered sends.
        restore: fn(&mut State, Id<Request>, BufferedCopy, Option<Id<Comm>>),
    },
    /// `source`, `tag` and `len` describe the matched message.
    Receive {
        into: BufferMut,
        source: Rank,
        tag: Tag,
        len: u64,
    },
    Task(TaskBox),
    /// Waits for this many buffered sends that are older than itself, in the buffer of a communicator or the process.
    Flush {
        buffer: Option<Id<Comm>>,
        remaining: u32,
    },
    /// The user completes it.
    General {
        user_data: usize,
    },
    #[cfg(feature = "fast")]
    Continue(super::Continuation),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cancellation {
    Unwanted,
    /// On its link's `replies`.
    Owed,
    Sent,
}

/// Each phase that names a list is on that list, and no other is on any.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(crate) enum Phase {
    Complete,
    Inactive,
    /// A send on its link's `sends`.
    Unsent,
    /// A send that waits to be matched.
    AwaitsCts {
        remote_key: Option<RemoteKey>,
        cancellation: Cancellation,
    },
    /// A send on `deregistrations`, which then streams `len` bytes to `receive`, or ends if that is zero.
    Withdrawing {
        remote_key: RemoteKey,
        receive: Token,
        len: u64,
    },
    /// A send on its link's `streams`.
    Streaming {
        receive: Token,
        sent: u64,
        len: u64,
    },
    /// On its link's `leaving`: its last frame is queued in the transport.
    Leaving,
    /// A receive in `posted`.
    Posted,
    /// A matched receive on its link's `replies`.
    OwesCts {
        send: Token,
        remote_key: Option<RemoteKey>,
    },
    /// A receive that the transport is filling.
    Getting {
        send: Token,
    },
    /// A receive that pieces are filling.
    Filling {
        filled: u64,
    },
    /// A filled receive on its link's `replies`.
    OwesFin {
        send: Token,
    },
    /// A task that waits for its steps, or a request that someone else completes.
    Waiting,
    /// A task on `Tasks::ready`.
    Ready,
    /// A task whose schedule or reduction is being run.
    Running,
    /// A task or a continuation on `Tasks::with_work`.
    HasWork,
    /// A flush on `flushes`.
    Flushing,
}

/// Why a send or a receive did not simply succeed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Cancelled,
    Truncated,
    /// A collective's message, whose size is in `len`, disagrees with `total_bytes`.
    Mismatch,
    Lost(Loss),
    ReceiverFull {
        envelopes: u32,
    },
    /// The target of a one-sided call has refused it. The window knows why.
    Refused,
    Revoked,
    /// A member has died, and this wildcard receive is still posted, though its phase says that it is complete.
    Interrupted,
    HeapFull,
}

/// Who takes the outcome.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    User,
    /// The user has freed it.
    Nobody,
    /// It is a step of this task, which holds its communicator and buffer for it.
    Task(Id<Request>),
    /// It introduces the two ends of a partitioned message, which has this number.
    Partitioned(u32),
    /// The user gets it back when it ends, and this other request then has work.
    #[cfg(feature = "fast")]
    Continuation(Id<Request>),
}

/// What has become of the requests that nobody is looking at.
#[derive(Default)]
pub(super) struct Outcomes {
    /// How many were freed while pending.
    pub detached: u32,
    /// The first of the gravest failures among them that nobody has taken.
    pub unowned_error: Option<Error>,
    pub is_fatal: bool,
    /// See [`Engine::failures`](crate::Engine::failures).
    pub failures: u32,
    pub watched_ends: u32,
}

/// What matching touches comes first, so that it shares a cache line.
#[repr(C)]
pub(crate) struct Request {
    /// A receive's pattern; for a send or a task, what its messages carry.
    pub key: Key,
    /// Orders receives in `posted`, and sends among announced or buffered ones.
    pub(super) turn: u64,
    links: Links<Self>,
    hook: Hook<Self>,
    pub comm: Option<Id<Comm>>,
    pub(super) owner: Owner,
    pub operation: Operation,
    pub(super) fault: Option<Fault>,
    /// Meaningless for a wildcard receive until it is matched.
    pub(super) peer: Peer,
    pub persistent: bool,
    /// See [`Engine::watch`](crate::Engine::watch).
    pub(super) is_watched: bool,
    /// Whether a death may only [interrupt](Fault::Interrupted) it.
    pub(super) is_resumable: bool,
    /// The size given to the collective that this is a step of.
    pub(super) total_bytes: u64,
    pub phase: Phase,
}

impl Request {
    #[cfg_attr(feature = "fast", inline(always))]
    pub const fn new(phase: Phase, operation: Operation) -> Self {
        Self {
            phase,
            operation,
            owner: Owner::User,
            fault: None,
            persistent: false,
            is_watched: false,
            is_resumable: false,
            comm: None,
            peer: Peer(0),
            key: Key { context: Context(0), source: Rank(0), tag: Tag(0) },
            total_bytes: 0,
            turn: 0,
            links: Links::NONE,
            hook: Hook::NONE,
        }
    }

    /// The same request, on a communicator.
    #[inline]
    pub fn on(self, comm: Id<Comm>, key: Key) -> Self {
        Self { comm: Some(comm), key, ..self }
    }

    /// What a send sends, or where a receive receives.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn data(&self) -> Buffer {
        match self.operation {
            Operation::Send { data, .. } | Operation::SendCopy { data, .. } => data,
            Operation::Receive { into, .. } => into.as_buffer(),
            _ => Buffer::EMPTY,
        }
    }

    /// The part of a matched receive's buffer that the message fills.
    #[inline]
    pub(super) fn target(&self) -> BufferMut {
        match self.operation {
            Operation::Receive { into, len, .. } if self.fault != Some(Fault::Mismatch) => {
                into.window(0, len)
            }
            _ => BufferMut::EMPTY,
        }
    }

    /// Returns whether that is all there is to do, as it is for a user's success that nobody watches.
    #[inline]
    pub(super) fn complete(&mut self) -> bool {
        self.phase = Phase::Complete;
        self.owner == Owner::User && self.fault.is_none() && !self.is_watched
    }

    /// Records in a receive which message it has matched, and returns where the data goes.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn bind(&mut self, peer: Peer, envelope: Envelope, message_len: u64) -> BufferMut {
        let Operation::Receive { into, source, tag, len } = &mut self.operation else { unreachable!() };
        (self.peer, *source, *tag, *len) = (peer, envelope.key.source, envelope.key.tag, message_len);
        if envelope.key.context.is_user() {
            if message_len > into.len() {
                self.fault = Some(Fault::Truncated);
            }
        } else if envelope.total_bytes != self.total_bytes || message_len != into.len() {
            // Report the sizes that the user gave, unless only this part of them differs.
            (*len, self.total_bytes) = if envelope.total_bytes == self.total_bytes {
                (message_len, into.len())
            } else {
                (envelope.total_bytes, self.total_bytes)
            };
            self.fault = Some(Fault::Mismatch);
            return BufferMut::EMPTY;
        }
        *into
    }

    /// No other persistent request has a use for `total_bytes`, so it holds the number of a partitioned one.
    #[inline]
    pub(super) fn is_partitioned(&self) -> bool {
        !crate::SMALL_CODE && self.persistent && self.total_bytes != 0
    }

    #[inline]
    pub(super) fn is_interrupted(&self) -> bool {
        !crate::SMALL_CODE && self.fault == Some(Fault::Interrupted) && matches!(self.phase, Phase::Complete)
    }

    pub(super) fn is_receive(&self) -> bool {
        matches!(self.operation, Operation::Receive { .. })
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn status(&self) -> Status {
        let status = match &self.operation {
            &Operation::Receive { into, source, tag, len } => {
                Status { source, tag, bytes: len.min(into.len()), cancelled: false }
            }
            Operation::Finished(status) => *status,
            Operation::Task(task) => task.status.unwrap_or(Status::EMPTY),
            _ => Status::EMPTY,
        };
        if self.fault == Some(Fault::Cancelled) {
            Status { cancelled: true, ..Status::EMPTY }
        } else {
            status
        }
    }
}

linked!(Request);

impl Receive for Request {
    #[inline]
    fn pattern(&self) -> Key {
        self.key
    }

    #[inline]
    fn turn(&self) -> u64 {
        self.turn
    }

    #[inline]
    fn set_turn(&mut self, turn: u64) {
        self.turn = turn;
    }

    #[inline]
    fn hook(&self) -> &Hook<Self> {
        &self.hook
    }

    #[inline]
    fn hook_mut(&mut self) -> &mut Hook<Self> {
        &mut self.hook
    }
}

impl State<'_> {
    #[cold]
    pub fn requests_full(&self) -> Error {
        Error::full(Resource::Requests, self.requests.capacity())
    }

    /// Checked before an operation has any effect, so that [`add_request`](Self::add_request) cannot fail.
    #[inline]
    pub fn expect_spare_requests(&self, count: u32) -> Result<()> {
        if self.spare_requests < count { Err(self.requests_full()) } else { Ok(()) }
    }

    /// A step takes one of the requests that its task has set aside.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn add_request(&mut self, request: Request) -> Id<Request> {
        if let Owner::Task(task) = request.owner {
            self.task(task).pending += 1;
        } else {
            self.spare_requests -= 1;
            request.data().hold();
            if let Some(comm) = request.comm {
                self.comms[comm].ref_count += 1;
            }
        }
        self.requests.insert(request).expect("a request was spare")
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn remove_request(&mut self, id: Id<Request>) {
        let request = &self.requests[id];
        let comm = request.comm;
        request.data().release();
        if matches!(request.operation, Operation::Task(_) | Operation::SendCopy { .. }) {
            self.drop_leases(id);
        }
        self.remove_plain(id, comm);
    }

    /// Removes a request that holds nothing but its communicator.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn remove_plain(&mut self, id: Id<Request>, comm: Option<Id<Comm>>) {
        self.requests.remove(id);
        self.spare_requests += 1;
        if let Some(comm) = comm {
            self.release_comm(comm);
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn drop_leases(&mut self, id: Id<Request>) {
        match core::mem::replace(&mut self.requests[id].operation, Operation::Finished(Status::EMPTY)) {
            Operation::Task(task) => {
                task.makes.into_iter().for_each(|comm| self.release_comm(comm));
                self.tasks.home.release(&mut self.heap, task);
            }
            Operation::SendCopy { copy, scope, restore, .. } => restore(self, id, copy, scope),
            _ => {}
        }
    }

    /// The request must be on no list.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn complete(&mut self, id: Id<Request>) {
        self.has_progressed = true;
        if !self.requests[id].complete() {
            self.follow_end(id);
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    pub(super) fn follow_end(&mut self, id: Id<Request>) {
        let request = &mut self.requests[id];
        // It has been matched after all.
        request.fault.take_if(|fault| !crate::SMALL_CODE && *fault == Fault::Interrupted);
        match request.owner {
            Owner::User => {
                let has_failed = !matches!(request.fault, None | Some(Fault::Cancelled));
                self.outcomes.failures = self.outcomes.failures.wrapping_add(has_failed.into());
                self.outcomes.watched_ends =
                    self.outcomes.watched_ends.wrapping_add(core::mem::take(&mut request.is_watched).into());
            }
            Owner::Nobody => self.forget(id),
            Owner::Task(task) => self.end_step(task, id),
            Owner::Partitioned(number) => self.tell_services(Event::Introduced(number)),
            #[cfg(feature = "fast")]
            Owner::Continuation(next) => self.continue_after(id, next),
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, id: Id<Request>, fault: Fault) {
        self.requests[id].fault = Some(fault);
        self.complete(id);
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn forget(&mut self, id: Id<Request>) {
        self.outcomes.detached -= 1;
        let request = &self.requests[id];
        if let Some(error) = self.error_of(request) {
            let is_fatal = request.comm.is_some_and(|comm| self.comms[comm].errors_are_fatal);
            if self.outcomes.unowned_error.is_none() || is_fatal && !self.outcomes.is_fatal {
                (self.outcomes.unowned_error, self.outcomes.is_fatal) = (Some(error), is_fatal);
            }
        }
        self.remove_request(id);
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn error_of(&self, request: &Request) -> Option<Error> {
        match &request.operation {
            Operation::Task(task) if request.fault.is_none() => task.error,
            _ => self.explain(request, request.fault?),
        }
    }

    #[cold]
    fn explain(&self, request: &Request, fault: Fault) -> Option<Error> {
        let Request { peer, total_bytes, .. } = *request;
        let call = match request.is_receive() {
            _ if !request.key.context.is_user() => Call::Collective,
            true => Call::Receive,
            false => Call::Send,
        };
        Some(match (fault, &request.operation) {
            (Fault::Lost(loss), _) => self.peer_lost(request.comm?, call, (peer, loss)),
            (Fault::ReceiverFull { envelopes }, _) => {
                Error::ReceiverFull { peer, envelopes, parties: self.parties(request.comm?, call, peer) }
            }
            (Fault::Truncated, &Operation::Receive { into, source, tag, len }) => {
                Error::Truncated { source, tag, message_bytes: len, buffer_bytes: into.len() }
            }
            (Fault::Mismatch, &Operation::Receive { source, len, .. }) => {
                let comm = &self.comms[request.comm?];
                let sender = comm.rank_of_number(source.0);
                Error::SizeMismatch {
                    sender,
                    receiver: comm.rank,
                    sent_bytes: len,
                    expected_bytes: total_bytes,
                }
            }
            (Fault::Revoked, _) => Error::Revoked,
            (Fault::HeapFull, _) => self.heap_full(),
            (Fault::Interrupted, _) if !crate::SMALL_CODE => {
                self.peer_lost(request.comm?, call, self.comms[request.comm?].death?)
            }
            (Fault::Refused, _) if !crate::SMALL_CODE => {
                Error::invalid(Argument::Other, "the access has failed; the next flush says why")
            }
            _ => return None,
        })
    }

    /// Ids from outside never name a step or a request that was freed.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn users_request(&self, id: RequestId) -> Result<&Request> {
        match self.requests.get(id.0) {
            Some(request) if request.owner == Owner::User => Ok(request),
            _ if id == RequestId::DONE => {
                Ok(&const { Request::new(Phase::Complete, Operation::Finished(Status::EMPTY)) })
            }
            _ => Err(Error::Stale(Argument::Request)),
        }
    }

    /// Takes a request from its owner, who has not seen its outcome.
    pub fn detach(&mut self, id: Id<Request>) {
        self.resume(id);
        let Some(request) = self.requests.get_mut(id) else { return };
        if matches!(request.phase, Phase::Inactive) {
            return self.remove_request(id);
        }
        self.outcomes.detached += 1;
        if matches!(request.phase, Phase::Complete) {
            return self.forget(id);
        }
        request.owner = Owner::Nobody;
        self.detached_need_a_look = true;
    }

    #[inline]
    pub fn finished(&mut self, status: Status) -> RequestId {
        RequestId(self.add_request(Request::new(Phase::Complete, Operation::Finished(status))))
    }
}
