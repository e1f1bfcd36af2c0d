//! How large an engine's pools are, and what all ranks of a job agree on.

use crate::Rank;

/// The sizes of an engine's pools. [`bytes`](Self::bytes) is the memory that they need.
///
/// No pool holds more than 8,388,607 entries, and the budget counts as one entry per 144 bytes of the
/// pool of envelopes.
///
/// ```
/// use dunlin_core::Limits;
///
/// const LIMITS: Limits = Limits::SMALL.with_requests(32).with_peers(16);
/// const BYTES: usize = LIMITS.bytes();
/// assert!(BYTES > Limits::SMALL.bytes());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Operations that are pending, or complete but not yet finished. A running collective counts as
    /// three, and as more while more are free.
    pub requests: usize,
    /// Unmatched messages whose data waits at the sender.
    pub envelopes: usize,
    /// Bytes for unmatched messages that arrived with their data, bookkeeping included.
    pub budget: usize,
    /// The ranks of the job, this one included, and the peers added to them.
    pub peers: usize,
    /// Communicators, the world and the self communicator included.
    pub communicators: usize,
    /// Groups that no communicator has.
    pub groups: usize,
    /// Bytes for running collectives and their scratch, member lists and topologies. At most 32 GiB.
    pub heap: usize,
}

macro_rules! setters {
    ($($setter:ident: $field:ident),*) => {$(
        #[doc = concat!("The same, with another [`", stringify!($field), "`](Self::", stringify!($field), ").")]
        #[must_use]
        pub const fn $setter(self, $field: usize) -> Self {
            Self { $field, ..self }
        }
    )*};
}

impl Limits {
    /// A start for firmware: a job of up to four ranks in about 10 KiB.
    pub const SMALL: Self = Self {
        requests: 8,
        envelopes: 8,
        budget: 2 << 10,
        peers: 4,
        communicators: 3,
        groups: 0,
        heap: 3 << 10,
    };

    setters!(
        with_requests: requests,
        with_envelopes: envelopes,
        with_budget: budget,
        with_peers: peers,
        with_communicators: communicators,
        with_groups: groups,
        with_heap: heap
    );
}

/// An engine's place in its job. Every field but `rank` must be the same on all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// This engine's rank in the world.
    pub rank: Rank,
    /// How many ranks the world has.
    pub size: u32,
    /// Tells this job from any that it joins. Draw it at random if there will be such.
    pub id: u64,
    /// Bytes of each rank's budget that each other rank may use without asking. With `None` it follows
    /// from the budget, which must then be the same on all ranks.
    pub first_credit: Option<usize>,
    /// Bytes that a collective moves and reduces at a time. It needs up to three times as much heap.
    /// Jobs that join must agree on it too.
    pub segment: usize,
    /// Whether ranks share processors, so that collectives should save wake-ups rather than rounds. An
    /// engine without the feature `fast` refuses it.
    pub crowded: bool,
}

impl Job {
    /// Rank `rank` of `size`, with segments that suit [`Limits::SMALL`].
    pub const fn new(rank: Rank, size: u32) -> Self {
        Self { rank, size, id: 0, first_credit: None, segment: 256, crowded: false }
    }

    /// The same, with a [`first_credit`](Self::first_credit). Ranks whose budgets differ must give one.
    #[must_use]
    pub const fn with_first_credit(self, bytes: usize) -> Self {
        Self { first_credit: Some(bytes), ..self }
    }

    /// The first credit that follows from a budget: a quarter of it, shared among the ranks.
    pub const fn default_first_credit(&self, budget: usize) -> usize {
        budget / 4 / if self.size > 16 { self.size as usize } else { 16 }
    }
}
