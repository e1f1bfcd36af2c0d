//! Looks at messages before they are received.

use core::fmt;

use super::buffer::{Lent, Target};
use super::communicator::{lend, lend_until, lend_until_async};
use super::operation::{Form, Launch, gives};
use super::operator::Kept;
use super::sealed::Sealed;
use super::{Communicator, Operation};
use crate::raw::{CommId, MessageId, Need};
use crate::transport::Transport;
use crate::{Engine, Rank, RequestId, Result, Runtime, Status, Tag};

/// A message that has been [claimed](Communicator::claim), so that no other receive can match it.
///
/// Dropping it discards the message.
#[must_use = "dropping a claimed message discards it"]
pub struct Message<'r, R: Runtime> {
    pub(super) runtime: &'r R,
    /// `None` if it is from nobody, or once it is being received.
    pub(super) id: Option<MessageId>,
    pub(super) status: Status,
}

impl<'r, R: Runtime> Communicator<'r, R> {
    /// Ends a wait when `look` finds a message, or `from` can send none.
    pub(super) fn message_or_none<O>(
        &self,
        from: Rank,
        look: impl Fn(&mut Engine<'_, R::Transport>, CommId) -> Result<Option<O>> + Send,
    ) -> impl Fn(&mut Engine<'_, R::Transport>) -> Option<Result<O>> + Send {
        let comm = self.id;
        move |engine| {
            look(engine, comm).transpose().or_else(|| engine.expect_source(comm, from).err().map(Err))
        }
    }

    /// Blocks until there is a message that a receive would match, and describes it.
    pub fn probe(&self, from: Rank, tag: Tag) -> Result<Status> {
        lend_until(
            self.runtime,
            ("probe", Need::Message(self.id, from, tag)),
            self.message_or_none(from, move |engine, comm| engine.probe(comm, from, tag)),
        )
    }

    /// [`probe`](Self::probe) as a future.
    pub async fn probe_async(&self, from: Rank, tag: Tag) -> Result<Status> {
        let done = self.message_or_none(from, move |engine, comm| engine.probe(comm, from, tag));
        lend_until_async(self.runtime, done).await
    }

    /// Polls once, and describes the message that a receive would match, if there is one.
    pub fn try_probe(&self, from: Rank, tag: Tag) -> Result<Option<Status>> {
        self.runtime.poll();
        lend(self.runtime, |engine| engine.probe(self.id, from, tag))
    }

    /// Like [`probe`](Self::probe), and sets the message aside: MPI's matched probe.
    ///
    /// ```
    /// use dunlin::{Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let me = mpi.self_comm();
    /// me.send(b"how long?", Rank(0), Tag(0)).run()?;
    /// let message = me.claim(Rank::ANY, Tag::ANY)?;
    /// let mut text = vec![0u8; message.status().bytes as usize];
    /// message.receive(&mut text).run()?;
    /// assert_eq!(text, b"how long?");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn claim(&self, from: Rank, tag: Tag) -> Result<Message<'r, R>> {
        let done = self.message_or_none(from, move |engine, comm| engine.claim(comm, from, tag));
        let (id, status) = lend_until(self.runtime, ("claim", Need::Message(self.id, from, tag)), done)?;
        Ok(Message { runtime: self.runtime, id, status })
    }

    /// [`claim`](Self::claim) as a future. Dropping it before it ends loses no message.
    pub async fn claim_async(&self, from: Rank, tag: Tag) -> Result<Message<'r, R>> {
        let done = self.message_or_none(from, move |engine, comm| engine.claim(comm, from, tag));
        let (id, status) = lend_until_async(self.runtime, done).await?;
        Ok(Message { runtime: self.runtime, id, status })
    }

    /// Like [`try_probe`](Self::try_probe), and sets the message aside.
    pub fn try_claim(&self, from: Rank, tag: Tag) -> Result<Option<Message<'r, R>>> {
        self.runtime.poll();
        let found = lend(self.runtime, |engine| engine.claim(self.id, from, tag))?;
        Ok(found.map(|(id, status)| Message { runtime: self.runtime, id, status }))
    }
}

impl<'r, R: Runtime> Message<'r, R> {
    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it.
    pub fn receive<T: Target>(self, into: T) -> Operation<'r, R, T, Self> {
        Operation { runtime: self.runtime, buffers: into, kind: self }
    }
}

impl<R: Runtime> Sealed for Message<'_, R> {}

impl<R: Runtime, B: Target> Launch<B> for Message<'_, R> {
    gives!(Status: status => status);

    fn name(&self) -> &'static str {
        "receive"
    }

    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        into: Lent<B>,
        _: Kept<()>,
        _: Form,
    ) -> Result<Option<RequestId>> {
        engine.start_receive_claimed(self.id, into.writable()).inspect(|_| self.id = None).map(Some)
    }
}

impl<R: Runtime> Drop for Message<'_, R> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            // With no request to spare, the message stays until the engine goes.
            let _ = lend(self.runtime, |engine| engine.discard_claimed(id));
        }
    }
}

impl<R: Runtime> fmt::Debug for Message<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.status).finish()
    }
}
