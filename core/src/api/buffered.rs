//! The memory that buffered sends are copied to.

use super::buffer::Lent;
use super::communicator::lend;
use super::operation::{Form, Launch, gives};
use super::operator::Kept;
use super::point_to_point::Borrowed;
use super::sealed::Sealed;
use super::{Communicator, Operation};
use crate::raw::Attachment;
use crate::transport::Transport;
use crate::{Engine, RequestId, Result, Runtime};

/// Whose [buffered](crate::SendMode::Buffered) sends an attached buffer takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Senders {
    /// This communicator's.
    Communicator,
    /// Those of all this rank's communicators that have no buffer of their own.
    All,
}

/// A wait for buffered sends.
#[derive(Debug)]
pub struct Flushing<'c>(Option<Borrowed<'c>>);

impl<'r, R: Runtime> Communicator<'r, R> {
    fn owner(&self, senders: Senders) -> Option<Borrowed<'_>> {
        (senders == Senders::Communicator).then(|| self.borrowed())
    }

    /// Attaches memory for buffered sends. Each takes up to [`BUFFERED_OVERHEAD`](crate::BUFFERED_OVERHEAD)
    /// bytes beyond its length.
    ///
    /// ```
    /// use dunlin::{Rank, SendMode, Senders, Tag, raw::Attachment};
    ///
    /// let mpi = dunlin::init()?;
    /// let me = mpi.self_comm();
    /// me.attach_buffer(Senders::All, Attachment::Automatic)?;
    /// let mut large = vec![1u8; 1 << 20];
    /// me.send(&large, Rank(0), Tag(0)).mode(SendMode::Buffered).run()?;
    /// me.receive(&mut large, Rank(0), Tag(0)).run()?;
    /// me.detach_buffer(Senders::All)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn attach_buffer(&self, senders: Senders, buffer: Attachment<'static>) -> Result<()> {
        lend(self.runtime, |engine| engine.attach(self.owner(senders).map(|comm| comm.0), buffer))
    }

    /// Is over when the sends that are in the attached buffer at its start have left it.
    pub fn flush_buffer(&self, senders: Senders) -> Operation<'r, R, (), Flushing<'_>> {
        self.describe((), Flushing(self.owner(senders)))
    }

    /// Blocks until the attached buffer is empty, and gives it back if there is one.
    pub fn detach_buffer(&self, senders: Senders) -> Result<Option<Attachment<'static>>> {
        let comm = self.owner(senders).map(|comm| comm.0);
        // Another thread may send between the flush and the look.
        loop {
            self.flush_buffer(senders).run()?;
            let detach = |engine: &mut Engine<'_, _>| {
                (engine.is_flushed(comm) != Ok(false)).then(|| engine.detach(comm))
            };
            if let Some(detached) = lend(self.runtime, detach) {
                return detached;
            }
        }
    }
}

impl Sealed for Flushing<'_> {}

impl Launch<()> for Flushing<'_> {
    gives!((): _ => ());

    fn name(&self) -> &'static str {
        "flush"
    }

    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        _: Lent<()>,
        _: Kept<()>,
        _: Form,
    ) -> Result<Option<RequestId>> {
        engine.flush_attached(self.0.map(|comm| comm.0)).map(Some)
    }
}
