//! The messages of a file's collective calls, as futures. One that is pending leaves word of the request that it awaits.
//!
//! They lend the engine memory that they borrow, so none may be dropped while it is pending. Only a
//! [driver](crate::driver) polls them, and that sees each to its end.

use std::future::poll_fn;
use std::sync::{LazyLock, Mutex};
use std::task::Poll;

use dunlin_core::datatype::{Buffer, BufferMut, Element, Primitive};
use dunlin_core::raw::{Collective, Combiner, CommId, Reduction, RequestId};
use dunlin_core::reduce::{Cpu, Kernel, Kind, Op};
use dunlin_core::transport::Loss;
use dunlin_core::{Engine, Error, Rank, Runtime, SendMode, Status, Tag};

use crate::error::{self, Cause, Result};
use crate::lock;

/// The ranks that have a file open.
pub struct Members<'r, R> {
    pub runtime: &'r R,
    pub comm: CommId,
    pub rank: Rank,
    pub size: u32,
}

impl<R> Clone for Members<'_, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Members<'_, R> {}

/// The members, within one call.
pub struct Team<'r, R> {
    pub members: Members<'r, R>,
    /// Whether its driver blocks.
    blocks: bool,
    awaited: Mutex<RequestId>,
}

impl<'r, R: Runtime> Team<'r, R> {
    pub fn new(members: Members<'r, R>, blocks: bool) -> Self {
        Self { members, blocks, awaited: Mutex::new(RequestId::DONE) }
    }

    pub fn awaited(&self) -> RequestId {
        *lock(&self.awaited)
    }

    fn lend<O>(&self, action: impl FnOnce(&mut Engine<'_, R::Transport>) -> O) -> O {
        // SAFETY: the methods below touch only the requests that they make, or that their callers have.
        unsafe { self.members.runtime.with(action) }
    }

    /// A rank that gives a call up because of a death revokes the file, since others may be waiting for its part.
    fn failed(&self, error: Error) -> Cause {
        let comm = self.members.comm;
        let cause = self.lend(|engine| match error {
            Error::PeerLost { loss, .. } if loss != Loss::Left => engine.revoke(comm).ok().and(None),
            Error::Revoked => engine.first_death(comm),
            _ => None,
        });
        cause.unwrap_or(error).into()
    }

    fn start(
        &self,
        start: impl FnOnce(&mut Engine<'_, R::Transport>) -> dunlin_core::Result<RequestId>,
    ) -> Result<RequestId> {
        self.lend(start).map_err(|error| self.failed(error))
    }

    pub async fn wait(&self, request: RequestId) -> Result<Status> {
        let finish =
            |engine: &mut Engine<'_, R::Transport>| engine.is_over(request).then(|| engine.finish(request));
        let outcome = poll_fn(|_| {
            *lock(&self.awaited) = request;
            self.lend(finish).map_or(Poll::Pending, Poll::Ready)
        });
        if request == RequestId::DONE {
            return Ok(Status::EMPTY);
        }
        outcome.await?.result().map_err(|error| self.failed(error))
    }

    /// Ends a request whose other end may never come.
    pub async fn give_up(&self, request: RequestId) {
        // Whatever has led to this is the error to report.
        let _ = self.lend(|engine| engine.cancel(request));
        let _ = self.wait(request).await;
    }

    /// The buffer must stay valid until the request has been awaited.
    pub fn send(&self, data: Buffer, to: Rank, tag: Tag) -> Result<RequestId> {
        self.start(|engine| engine.start_send(self.members.comm, to, tag, data, SendMode::Standard))
    }

    /// As for [`send`](Self::send).
    pub fn receive(&self, into: BufferMut, from: Rank, tag: Tag) -> Result<RequestId> {
        self.start(|engine| engine.start_receive(self.members.comm, from, tag, into))
    }

    pub async fn send_bytes(&self, bytes: &[u8], to: Rank, tag: Tag) -> Result<()> {
        // SAFETY: they stay borrowed until the request is over.
        let request = self.send(unsafe { Buffer::bytes(bytes.as_ptr(), bytes.len()) }, to, tag)?;
        self.wait(request).await.map(drop)
    }

    pub async fn receive_bytes(&self, into: &mut [u8], from: Rank, tag: Tag) -> Result<Status> {
        // SAFETY: they stay borrowed until the request is over.
        let request = self.receive(unsafe { BufferMut::bytes(into.as_mut_ptr(), into.len()) }, from, tag)?;
        self.wait(request).await
    }

    async fn reduce(
        &self,
        words: &mut [u64],
        op: Op,
        make: fn(Collective, Reduction) -> dunlin_core::Result<RequestId>,
    ) -> Result<()> {
        static CPU: LazyLock<Cpu> = LazyLock::new(Cpu::detect);
        if self.members.size == 1 {
            return Ok(());
        }
        let request = self.start(|engine| {
            let kernel =
                Kernel::find(op, Kind::Scalar(Primitive::U64), *CPU).expect("integers have every operation");
            let (start, count) = (words.as_mut_ptr().cast(), words.len() as u64);
            // SAFETY: the words stay borrowed until the request is over, and the kernel is theirs.
            let reduction = unsafe {
                Reduction::new((start, count), (start, count), u64::LAYOUT, Combiner::Kernel(kernel))
            };
            let collective = engine.collective(self.members.comm);
            make(
                if self.blocks { collective.blocking() } else { collective },
                reduction.expect("they are in memory"),
            )
        })?;
        self.wait(request).await.map(drop)
    }

    /// Combines the words of all ranks.
    pub async fn combine(&self, words: &mut [u64], op: Op) -> Result<()> {
        self.reduce(words, op, |collective, reduction| collective.all_reduce(reduction)).await
    }

    /// Adds up those of the ranks up to this one.
    pub async fn scan(&self, words: &mut [u64]) -> Result<()> {
        self.reduce(words, Op::Sum, |collective, reduction| collective.scan(reduction)).await
    }

    /// The greatest of each word. The least is the complement of the greatest complement.
    pub async fn max<const N: usize>(&self, mut words: [u64; N]) -> Result<[u64; N]> {
        self.combine(&mut words, Op::Max).await.map(|()| words)
    }

    /// Fails on all ranks if it has on one.
    pub async fn agree<T>(&self, own: Result<T>) -> Result<T> {
        let greatest = self.max([error::encode(&own, self.members.rank)]).await;
        let own = own?;
        error::decode(Ok(own), greatest?[0])
    }
}
