//! The ranks that a schedule talks to, and the steps by which it does.

use crate::comm::Comm;
use crate::datatype::{Buffer, BufferMut};
use crate::engine::{Incoming, Outgoing, Plan, Run, Task};
use crate::engine::{attempt, until, with};
use crate::matching::Key;
use crate::memory::Id;
use crate::transport::{Peer, Sent};
use crate::wire::Envelope;
use crate::{Error, Job, Rank};

/// Members with consecutive numbers, counted from 0.
#[derive(Clone, Copy)]
pub struct Team {
    first: u32,
    pub size: u32,
    /// This process. For the far side of an intercommunicator, its rank on its own side.
    pub me: u32,
    pub segment: u32,
    pub crowded: bool,
}

/// The teams of a communicator.
#[derive(Clone, Copy)]
pub struct Sides {
    pub local: Team,
    /// Whom ranks in the arguments mean: the far side, or else the same as `local`.
    pub targets: Team,
    pub is_inter: bool,
}

impl Sides {
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn of(comm: &Comm, job: &Job) -> Self {
        let segment = job.segment.clamp(1, u32::MAX as usize) as u32;
        let local = Team {
            first: comm.first_local(),
            size: comm.size,
            me: comm.rank.0,
            segment,
            crowded: comm.crowded,
        };
        Self {
            local,
            targets: Team { first: comm.first_target(), size: comm.target_size, ..local },
            is_inter: comm.side.is_some(),
        }
    }

    /// Both sides as one team.
    #[inline]
    pub fn all(self) -> Team {
        let size = if self.is_inter { self.local.size + self.targets.size } else { self.local.size };
        Team { first: 0, size, me: self.local.first + self.local.me, ..self.local }
    }
}

/// What the steps of one collective have in common.
#[derive(Clone, Copy)]
pub(super) struct Heading {
    pub comm: Id<Comm>,
    pub key: Key,
    /// The size that all ranks must have given. With `None`, each message speaks for itself.
    pub total_bytes: Option<u64>,
}

impl Heading {
    #[inline]
    pub fn outgoing(self, peer: Peer, data: Buffer) -> Outgoing {
        let envelope = Envelope { key: self.key, total_bytes: self.total_bytes.unwrap_or(data.len()) };
        Outgoing { comm: self.comm, peer, envelope, data }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn incoming(self, peer: Peer, number: u32, into: BufferMut) -> Incoming {
        let Outgoing { comm, mut envelope, .. } = self.outgoing(peer, into.as_buffer());
        envelope.key.source = Rank(number);
        Incoming { comm, peer, envelope, into }
    }
}

impl Run<'_, '_> {
    fn heading(&mut self) -> Heading {
        let Task { plan: Plan { comm, key, .. }, total_bytes, .. } = *self.task();
        Heading { comm, key, total_bytes }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn try_send(&mut self, number: u32, data: &Buffer, is_queued: bool) -> Option<()> {
        self.may_step().then(|| {
            let (heading, number) = (self.heading(), self.member(number));
            let message = heading.outgoing(self.state.comms.peer_of_number(heading.comm, number), *data);
            if is_queued { self.follow_up(&message, Sent::Queued) } else { self.send(message) }
        })
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn try_receive(&mut self, number: u32, into: &BufferMut) -> Option<()> {
        self.may_step().then(|| {
            let (heading, number) = (self.heading(), self.member(number));
            self.receive(heading.incoming(
                self.state.comms.peer_of_number(heading.comm, number),
                number,
                *into,
            ));
        })
    }
}

impl Team {
    pub fn with_members(self, first: u32, size: u32, me: u32) -> Self {
        Self { first, size, me, ..self }
    }

    /// Posts a send. It has ended after the next [`settle`].
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn send(self, to: u32, data: Buffer) -> impl Future<Output = ()> {
        self.resume_send(to, data, false)
    }

    /// The same for one that the transport may have queued already.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn resume_send(self, to: u32, data: Buffer, is_queued: bool) -> impl Future<Output = ()> {
        let number = self.first + to;
        until(move |run| run.try_send(number, &data, is_queued))
    }

    /// Posts a receive. It has ended after the next [`settle`].
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn receive(self, from: u32, into: BufferMut) -> impl Future<Output = ()> {
        let number = self.first + from;
        until(move |run| run.try_receive(number, &into))
    }

    /// The member `distance` places after this one, round a ring.
    #[inline]
    pub fn after(self, distance: u32) -> u32 {
        let member = self.me + distance;
        if member >= self.size { member - self.size } else { member }
    }

    #[inline]
    pub fn before(self, distance: u32) -> u32 {
        self.after(self.size - distance)
    }

    /// Copies this rank's block to itself, if the two sizes agree.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn copy(self, from: Buffer, into: BufferMut) -> impl Future<Output = ()> {
        let rank = Rank(self.me);
        attempt(move |_| expect_same_size(rank, from.len(), into.len()).map(|()| into.copy_from(&from)))
    }

    /// Ends the collective unless this rank sends as much to itself as it expects.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn expect_own_size(self, sent: u64, expected: u64) -> impl Future<Output = ()> {
        let rank = Rank(self.me);
        attempt(move |_| expect_same_size(rank, sent, expected))
    }
}

#[inline]
fn expect_same_size(rank: Rank, sent_bytes: u64, expected_bytes: u64) -> crate::Result<()> {
    let mismatch = Error::SizeMismatch { sender: rank, receiver: rank, sent_bytes, expected_bytes };
    if sent_bytes == expected_bytes { Ok(()) } else { Err(mismatch) }
}

/// Waits until every posted step has ended.
#[cfg_attr(feature = "fast", inline(always))]
pub fn settle() -> impl Future<Output = ()> {
    until(|run| run.is_settled().then_some(()))
}

/// Has the following steps carry, and expect, the size that the user gave rather than their own.
#[cfg_attr(feature = "fast", inline(always))]
pub fn set_total_bytes(bytes: u64) -> impl Future<Output = ()> {
    with(move |run| run.task().total_bytes = Some(bytes))
}
