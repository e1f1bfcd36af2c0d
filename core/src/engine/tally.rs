//! Where each link counts its traffic: in a row of words that another process may be reading.
//!
//! Only the engine writes a row, so a count is a load and a store, and no atomic operation is ever locked.

use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::memory::Arena;
use crate::transport::Peer;

/// The counts of one peer, each at its [`Column`].
pub type Row = [AtomicU64; 8];

/// The places in a [`Row`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "those that are not explained are fields of `PeerCounters`")]
pub enum Column {
    /// One more than the peer's number. Rows are taken in order, so the first with 0 here ends them.
    Peer,
    MessagesSent,
    BytesSent,
    MessagesReceived,
    BytesReceived,
    CreditStalls,
    /// What the runtime has [counted](crate::Engine::count_wait).
    WaitedNanoseconds,
}

/// The first row has this number, and the sums of all the peers that have been dropped.
const DROPPED: Peer = Peer(u32::MAX);

/// A link's row. It is kept only in the engine whose [`Rows`] made it, so the row outlives it.
#[derive(Clone, Copy)]
pub struct Tally(NonNull<Row>);

// SAFETY: it is a shared reference to atomics, without the lifetime.
unsafe impl Send for Tally {}

impl Tally {
    /// Stands in until a link has its place in the pool. Nothing is counted in it.
    pub fn unplaced() -> Self {
        static EMPTY: Row = [const { AtomicU64::new(0) }; 8];
        Self(NonNull::from(&EMPTY))
    }

    #[inline(always)]
    fn row(&self) -> &Row {
        // SAFETY: it was made from a shared reference to a row that is static, or lent to the engine for all its life.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn get(self, column: Column) -> u64 {
        self.row()[column as usize].load(Relaxed)
    }

    #[inline(always)]
    pub fn add(self, column: Column, amount: u64) {
        self.row()[column as usize].store(self.get(column).wrapping_add(amount), Relaxed);
    }
}

/// A row for each slot of the pool of links.
pub struct Rows<'m> {
    /// The runtime's, which stand in for as many of the engine's own.
    lent: &'m [Row],
    own: &'m [MaybeUninit<Row>],
    pub dropped: Tally,
}

impl<'m> Rows<'m> {
    pub const fn bytes_for(links: usize) -> usize {
        Arena::bytes_for::<Row>(links.saturating_add(1))
    }

    pub fn new(arena: &mut Arena<'m>, links: usize) -> Option<Self> {
        let own = arena.take_uninit(links + 1)?;
        let mut rows = Self { lent: &[], own, dropped: Tally::unplaced() };
        rows.dropped = rows.open_at(0, DROPPED);
        Some(rows)
    }

    /// No link may have a row yet.
    pub fn lend(&mut self, rows: &'m [Row]) {
        self.lent = rows;
        self.dropped = self.open_at(0, DROPPED);
    }

    /// An empty row for the link in this slot.
    pub fn open(&mut self, slot: usize, peer: Peer) -> Tally {
        self.open_at(slot + 1, peer)
    }

    fn open_at(&mut self, index: usize, peer: Peer) -> Tally {
        let row = self.lent.get(index).unwrap_or_else(|| {
            let place = self.own[index].as_ptr().cast_mut();
            // SAFETY: atomics may be written through a shared reference. The arena gave these rows to the engine
            // alone, which is borrowed mutably, and a tally holds no reference between its calls.
            unsafe {
                place.write(Row::default());
                &*place
            }
        });
        row[1..].iter().for_each(|word| word.store(0, Relaxed));
        row[Column::Peer as usize].store(u64::from(peer.0) + 1, Relaxed);
        Tally(NonNull::from(row))
    }

    /// Moves the counts of a link that is dropped to the first row.
    pub fn close(&mut self, tally: Tally) {
        for (word, sum) in tally.row().iter().zip(self.dropped.row()).skip(1) {
            sum.store(sum.load(Relaxed).wrapping_add(word.load(Relaxed)), Relaxed);
            word.store(0, Relaxed);
        }
    }
}
