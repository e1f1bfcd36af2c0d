//! Sends and receives.

use core::marker::PhantomData;
use core::slice;

use super::buffer::{Lent, Source, Target};
use super::operation::{Form, Launch, gives};
use super::operator::Kept;
use super::sealed::{Restartable, Sealed};
use super::{Communicator, Operation};
use crate::datatype::{Element, Receivable};
use crate::raw::CommId;
use crate::transport::Transport;
use crate::{Argument, Engine, Error, Rank, RequestId, Result, Runtime, SendMode, Status, Tag};

/// A communicator that cannot be freed for `'c`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Borrowed<'c>(pub CommId, PhantomData<&'c ()>);

/// A send.
#[derive(Debug)]
pub struct Sending<'c> {
    pub(super) comm: Borrowed<'c>,
    pub(super) to: Rank,
    pub(super) tag: Tag,
    pub(super) mode: SendMode,
}

/// A receive.
#[derive(Debug)]
pub struct Receiving<'c> {
    comm: Borrowed<'c>,
    from: Rank,
    tag: Tag,
}

/// A send and a receive together.
#[derive(Debug)]
pub struct Exchanging<'c> {
    comm: Borrowed<'c>,
    to: (Rank, Tag),
    from: (Rank, Tag),
}

impl<'r, R: Runtime> Communicator<'r, R> {
    #[inline]
    pub(super) fn borrowed(&self) -> Borrowed<'_> {
        Borrowed(self.id, PhantomData)
    }

    /// Sends `data` to a rank. It is over once the buffer can be used again, which for a large message is
    /// when it has been received; [`mode`](Operation::mode) changes that.
    ///
    /// ```
    /// use dunlin::{Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let world = mpi.world();
    /// if world.rank() == Rank(0) {
    ///     for rank in world.ranks().skip(1) {
    ///         world.send(&[1.0, 2.0, 3.0], rank, Tag(0)).run()?;
    ///     }
    /// } else {
    ///     let mut values = [0.0; 8];
    ///     let status = world.receive(&mut values, Rank(0), Tag::ANY).run()?;
    ///     assert_eq!(status.count::<f64>(), Some(3));
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn send<S: Source>(&self, data: S, to: Rank, tag: Tag) -> Operation<'r, R, S, Sending<'_>> {
        self.describe(data, Sending { comm: self.borrowed(), to, tag, mode: SendMode::Standard })
    }

    /// Receives a message that is no longer than the buffer. [`Rank::ANY`] and [`Tag::ANY`] are wildcards.
    ///
    /// A peer may send any bytes, so a `char` cannot be received:
    ///
    /// ```compile_fail,E0277
    /// # use dunlin::{Rank, Tag};
    /// # let mpi = dunlin::init().unwrap();
    /// mpi.world().receive(&mut ['a'], Rank(0), Tag(0)).run();
    /// ```
    #[inline]
    pub fn receive<T: Target>(&self, into: T, from: Rank, tag: Tag) -> Operation<'r, R, T, Receiving<'_>> {
        self.describe(into, Receiving { comm: self.borrowed(), from, tag })
    }

    /// Blocks for a message of exactly one value.
    #[inline]
    pub fn receive_value<T: Receivable + Default>(&self, from: Rank, tag: Tag) -> Result<(T, Status)> {
        let mut value = T::default();
        let status = self.receive(slice::from_mut(&mut value), from, tag).run()?;
        if status.bytes < T::LAYOUT.size() {
            let rule = "the message must have as many bytes as the value";
            return Err(Error::invalid_value(Argument::Count, status.bytes as i32, rule));
        }
        Ok((value, status))
    }

    /// Sends and receives at once, so that ranks in a ring cannot block each other.
    #[inline]
    pub fn send_receive<S: Source, T: Target>(
        &self,
        data: S,
        to: (Rank, Tag),
        into: T,
        from: (Rank, Tag),
    ) -> Operation<'r, R, (S, T), Exchanging<'_>> {
        self.describe((data, into), Exchanging { comm: self.borrowed(), to, from })
    }

    /// Sends what the buffer holds, from a copy in the engine's heap, and receives into it.
    #[inline]
    pub fn send_receive_in_place<T: Target>(
        &self,
        data: T,
        to: (Rank, Tag),
        from: (Rank, Tag),
    ) -> Operation<'r, R, T, Exchanging<'_>> {
        self.describe(data, Exchanging { comm: self.borrowed(), to, from })
    }
}

impl<R, S> Operation<'_, R, S, Sending<'_>> {
    /// Chooses when the send is over.
    #[inline]
    pub fn mode(mut self, mode: SendMode) -> Self {
        self.kind.mode = mode;
        self
    }
}

impl Status {
    /// How many items of type `T` its bytes make, if that is a whole number.
    #[inline]
    pub fn count<T: Element>(&self) -> Option<usize> {
        let size = T::LAYOUT.size();
        self.bytes.is_multiple_of(size).then(|| (self.bytes / size.max(1)).try_into().ok())?
    }
}

impl Sealed for Sending<'_> {}

impl<S: Source> Launch<S> for Sending<'_> {
    gives!((): _ => ());

    fn name(&self) -> &'static str {
        "send"
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        data: Lent<S>,
        _: Kept<()>,
        form: Form,
    ) -> Result<Option<RequestId>> {
        let Self { comm: Borrowed(comm, _), to, tag, mode } = *self;
        match form {
            Form::Persistent => engine.prepare_send(comm, to, tag, data.readable(), mode).map(Some),
            _ => engine.send(comm, to, tag, data.readable(), mode),
        }
    }
}

impl Restartable for Sending<'_> {}

impl Sealed for Receiving<'_> {}

impl<B: Target> Launch<B> for Receiving<'_> {
    gives!(Status: status => status);

    fn name(&self) -> &'static str {
        "receive"
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn launch_blocking<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        into: Lent<B>,
        _: Kept<()>,
        over: impl FnMut(Status),
    ) -> Result<Option<RequestId>> {
        engine.receive(self.comm.0, self.from, self.tag, into.writable(), over)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        into: Lent<B>,
        _: Kept<()>,
        form: Form,
    ) -> Result<Option<RequestId>> {
        let Self { comm: Borrowed(comm, _), from, tag } = *self;
        match form {
            Form::Persistent => engine.prepare_receive(comm, from, tag, into.writable()).map(Some),
            _ => engine.start_receive(comm, from, tag, into.writable()).map(Some),
        }
    }
}

impl Restartable for Receiving<'_> {}

impl Sealed for Exchanging<'_> {}

impl<S: Source, B: Target> Launch<(S, B)> for Exchanging<'_> {
    gives!(Status: status => status);

    fn name(&self) -> &'static str {
        "send_receive"
    }

    #[inline]
    fn launch_blocking<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        buffers: Lent<(S, B)>,
        _: Kept<()>,
        over: impl FnMut(Status),
    ) -> Result<Option<RequestId>> {
        let (Self { comm, to, from }, (data, into)) = (&*self, buffers.split());
        engine.exchange(comm.0, (to.0, to.1, Some(data.readable())), (from.0, from.1, into.writable()), over)
    }

    #[inline]
    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        buffers: Lent<(S, B)>,
        _: Kept<()>,
        _: Form,
    ) -> Result<Option<RequestId>> {
        let (Self { comm, to, from }, (data, into)) = (&*self, buffers.split());
        engine
            .start_exchange(comm.0, (to.0, to.1, Some(data.readable())), (from.0, from.1, into.writable()))
            .map(Some)
    }
}

impl<B: Target> Launch<B> for Exchanging<'_> {
    gives!(Status: status => status);

    fn name(&self) -> &'static str {
        "send_receive"
    }

    #[inline]
    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        data: Lent<B>,
        _: Kept<()>,
        _: Form,
    ) -> Result<Option<RequestId>> {
        let Self { comm, to, from } = &*self;
        engine.start_exchange(comm.0, (to.0, to.1, None), (from.0, from.1, data.writable())).map(Some)
    }
}
