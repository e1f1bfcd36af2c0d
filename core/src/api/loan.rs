//! Messages that are written and read in place.

use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::{fmt, slice};

use super::blocks::count_error;
use super::communicator::lend;
use super::operation::finish;
use super::{Communicator, Message};
use crate::datatype::AnyBytes;
use crate::raw::{InPlace, LOAN_ALIGNMENT};
use crate::{Rank, Result, Runtime, Status, Tag};

/// The items of a block that the engine has given out, which go back to it when this is dropped.
struct Held<'r, R: Runtime, T: AnyBytes> {
    runtime: &'r R,
    start: NonNull<T>,
    len: usize,
}

// SAFETY: it stands for a `Box<[T]>`, whose items are `Send` and `Sync`, and a `&R`.
unsafe impl<R: Runtime + Sync, T: AnyBytes> Send for Held<'_, R, T> {}
// SAFETY: as above.
unsafe impl<R: Runtime + Sync, T: AnyBytes> Sync for Held<'_, R, T> {}

impl<'r, R: Runtime, T: AnyBytes> Held<'r, R, T> {
    /// # Safety
    ///
    /// The caller must hold a block of this runtime's there, with `len` items' worth of initialised bytes.
    #[inline]
    unsafe fn new(runtime: &'r R, start: NonNull<u8>, len: usize) -> Self {
        const {
            let is_all_data = T::LAYOUT.is_dense() && T::LAYOUT.size() == size_of::<T>() as u64;
            assert!(is_all_data, "the items of a loan must have no padding, and a struct must be #[repr(C)]");
            assert!(
                align_of::<T>() <= LOAN_ALIGNMENT,
                "the items of a loan are aligned to at most 128 bytes"
            );
        }
        Self { runtime, start: start.cast(), len }
    }

    #[inline]
    fn items(&self) -> &[T] {
        // SAFETY: the block is aligned, any bytes make a `T`, and nobody else writes them until it is freed. The borrow
        // of the runtime keeps its memory mapped.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<R: Runtime, T: AnyBytes> Drop for Held<'_, R, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the block is ours, and all borrows of its items have ended. Only a peer that has overwritten a ticket
        // can make this fail, and it then loses no more than its own block.
        let _ = lend(self.runtime, |engine| unsafe { engine.free_loan(self.start.as_ptr().cast()) });
    }
}

/// Room for a message in shared memory, from [`Communicator::loan`]. Write it as a slice, and then [send](Self::send) it.
///
/// Dropping it gives the room back. Forgetting it only leaks the room. Once it is sent, it cannot be touched:
///
/// ```compile_fail,E0382
/// # use dunlin::{Rank, Tag};
/// # let mpi = dunlin::init().unwrap();
/// # let world = mpi.world();
/// let mut loan = world.loan::<u8>(100).unwrap();
/// loan.send(Rank(0), Tag(0)).unwrap();
/// loan[0] = 1;
/// ```
#[must_use = "a loan does nothing until it is sent"]
pub struct Loan<'c, R: Runtime, T: AnyBytes> {
    comm: &'c Communicator<'c, R>,
    held: Held<'c, R, T>,
}

/// A message that is read where it lies, as a slice: from [`Communicator::receive_loan`].
///
/// Dropping it gives the memory back to the sender. Forgetting it only leaks that memory. It stays valid if the sender
/// leaves or dies, but cannot outlive this rank's runtime:
///
/// ```compile_fail,E0505
/// # use dunlin::{Rank, Tag};
/// let mpi = dunlin::init().unwrap();
/// let message = mpi.world().receive_loan::<u8>(Rank(0), Tag(0)).unwrap();
/// drop(mpi);
/// println!("{}", message[0]);
/// ```
pub struct Borrowed<'r, R: Runtime, T: AnyBytes> {
    held: Held<'r, R, T>,
    status: Status,
}

impl<'r, R: Runtime> Communicator<'r, R> {
    /// Gives room for `len` items in this rank's part of shared memory, so that a message can be written in place. A
    /// receiver on the same host can read it there, with no copy.
    ///
    /// The items hold whatever was there before, so write all that you send. It never blocks: if the loans that are out
    /// leave no room, the error is [`ArenaFull`](crate::Error::ArenaFull).
    ///
    /// ```
    /// use dunlin::{Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let me = mpi.self_comm();
    /// let mut samples = me.loan::<f32>(1000)?;
    /// samples.fill(0.5);
    /// samples.send(Rank(0), Tag(0))?;
    ///
    /// let samples = me.receive_loan::<f32>(Rank(0), Tag(0))?;
    /// assert_eq!(samples.iter().sum::<f32>(), 500.0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// A message has no padding, so its items must have none:
    ///
    /// ```compile_fail,E0080
    /// # let mpi = dunlin::init().unwrap();
    /// let _ = mpi.world().loan::<dunlin::datatype::ValueIndex<f64, i32>>(1);
    /// ```
    #[inline]
    pub fn loan<T: AnyBytes>(&self, len: usize) -> Result<Loan<'_, R, T>> {
        let start = lend(self.runtime, |engine| engine.loan(len.saturating_mul(size_of::<T>())))?;
        // SAFETY: the block is new and as long. An arena starts initialised, and nothing with padding is written to it.
        Ok(Loan { comm: self, held: unsafe { Held::new(self.runtime, start, len) } })
    }

    /// Blocks for a message of any length, and gives it as a slice. A [loan](Self::loan) from a rank of this host is
    /// read where its sender wrote it. Any other message is copied first.
    ///
    /// A message that is not a whole number of items, or that there is no memory for, is discarded.
    #[inline]
    pub fn receive_loan<T: AnyBytes>(&self, from: Rank, tag: Tag) -> Result<Borrowed<'r, R, T>> {
        match lend(self.runtime, |engine| engine.receive_loan_soon(self.id, from, tag))? {
            // SAFETY: this runtime's engine has just given it.
            Some(message) => unsafe { Borrowed::new(self.runtime, message) },
            None => self.claim(from, tag)?.receive_loan(),
        }
    }
}

impl<'r, R: Runtime> Message<'r, R> {
    /// Receives it as [`Communicator::receive_loan`] does. That blocks only if it is a long message that must be copied.
    #[inline]
    pub fn receive_loan<T: AnyBytes>(mut self) -> Result<Borrowed<'r, R, T>> {
        let message = lend(self.runtime, |engine| engine.receive_loan_claimed(self.id))?;
        self.id = None;
        // SAFETY: this runtime's engine has just given it.
        unsafe { Borrowed::new(self.runtime, message) }
    }
}

impl<R: Runtime, T: AnyBytes> Loan<'_, R, T> {
    /// Keeps only the first `len` items, for a message that has turned out shorter than its room.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.held.len = self.held.len.min(len);
    }

    /// Sends it, on the communicator that gave it. Any receive can match it, in order with ordinary messages.
    ///
    /// It never blocks. If the receiver is far behind, or on another host, the message leaves during this rank's later
    /// calls, as a [buffered](crate::SendMode::Buffered) one does.
    #[inline]
    pub fn send(self, to: Rank, tag: Tag) -> Result<()> {
        // If a transport panics, the engine may have the block already.
        let held = ManuallyDrop::new(self.held);
        let (start, bytes) = (held.start.as_ptr().cast(), size_of_val(held.items()));
        // SAFETY: the block is ours, and is freed here only if the engine has refused it.
        lend(held.runtime, |engine| unsafe { engine.send_loan(self.comm.id, to, tag, start, bytes) })
            .inspect_err(|_| drop(ManuallyDrop::into_inner(held)))
    }
}

impl<'r, R: Runtime, T: AnyBytes> Borrowed<'r, R, T> {
    /// # Safety
    ///
    /// The message must be the caller's, from this runtime.
    #[inline]
    unsafe fn new(runtime: &'r R, InPlace { start, status, pending }: InPlace) -> Result<Self> {
        // SAFETY: the request is the caller's. Nothing frees the block until it has ended, even after a panic.
        let outcome = pending.map(|request| crate::out_of_line(move || unsafe { finish(runtime, request) }));
        // SAFETY: the block is the caller's, and shows no items before they are known to be there.
        let mut held = unsafe { Held::new(runtime, start, 0) };
        outcome.transpose()?;
        let refuse = || count_error("the message's bytes must make whole items", status.bytes as usize);
        held.len = status.count::<T>().ok_or_else(refuse)?;
        Ok(Self { held, status })
    }

    /// Its sender, tag and length.
    #[inline]
    pub fn status(&self) -> Status {
        self.status
    }
}

impl<R: Runtime, T: AnyBytes> Deref for Loan<'_, R, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.held.items()
    }
}

impl<R: Runtime, T: AnyBytes> DerefMut for Loan<'_, R, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `Held::items`. Nobody else reads a loan before it is sent, and `self` is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.held.start.as_ptr(), self.held.len) }
    }
}

impl<R: Runtime, T: AnyBytes> Deref for Borrowed<'_, R, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.held.items()
    }
}

impl<R: Runtime, T: AnyBytes> fmt::Debug for Loan<'_, R, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("len", &self.held.len).finish_non_exhaustive()
    }
}

impl<R: Runtime, T: AnyBytes> fmt::Debug for Borrowed<'_, R, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Borrowed").field(&self.status).finish()
    }
}
