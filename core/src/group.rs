//! Groups: ordered sets of peers.

mod placement;

pub(crate) use self::placement::{Host, Placement, Step};
use crate::memory::{Heap, Id, Lease};
use crate::sort::sort_by_key;
use crate::transport::Peer;
use crate::{Error, Rank, Result};

crate::public_id! {
    /// Names a group of one [`Engine`](crate::Engine). Each call that returns one must be paired with
    /// [`Engine::free_group`](crate::Engine::free_group).
    GroupId(Group)
}

impl GroupId {
    /// The group with no members, which need not be freed.
    pub const EMPTY: Self = Self(Id::first(0));
}

/// How alike two groups or communicators are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    /// One communicator; or groups with the same members in the same order.
    Identical,
    /// Two communicators with identical groups.
    Congruent,
    /// The same members in another order.
    Similar,
    /// Other members.
    Unequal,
}

/// Peers in rank order. Evenly spaced ones, like the world's, take no memory.
pub(crate) enum Members {
    Range {
        first: u32,
        step: i32,
        len: u32,
    },
    /// The peers, then their ranks in the order of the peers' numbers.
    List(Lease<u32>),
}

impl Members {
    pub const fn range(first: u32, len: u32) -> Self {
        Self::Range { first, step: 1, len }
    }

    /// `None` if the heap is full.
    pub fn collect(heap: &mut Heap, peers: impl Iterator<Item = Peer> + Clone) -> Option<Self> {
        let (mut first, mut step, mut len, mut is_even) = (0, 1, 0u32, true);
        for Peer(peer) in peers.clone() {
            match len {
                0 => first = peer,
                1 => step = peer.wrapping_sub(first) as i32,
                _ => is_even &= peer == first.wrapping_add(len.wrapping_mul(step as u32)),
            }
            len += 1;
        }
        if is_even && step != 0 {
            return Some(Self::Range { first, step, len });
        }
        let mut items = peers.map(|peer| peer.0).chain(0..len);
        Some(Self::sorted(heap.lease(2 * len as usize, |_| items.next().unwrap_or(0))?))
    }

    fn sorted(mut list: Lease<u32>) -> Self {
        let len = list.len() / 2;
        let (peers, ranks) = list.split_at_mut(len);
        sort_by_key(ranks, &|rank| peers[rank as usize].into());
        Self::List(list)
    }

    pub fn len(&self) -> u32 {
        match self {
            Self::Range { len, .. } => *len,
            Self::List(list) => (list.len() / 2) as u32,
        }
    }

    /// The rank must be below the length.
    #[inline]
    pub fn peer(&self, rank: u32) -> Peer {
        Peer(match self {
            Self::Range { first, step, .. } => first.wrapping_add(rank.wrapping_mul(*step as u32)),
            Self::List(list) => list[rank as usize],
        })
    }

    pub fn checked_peer(&self, rank: Rank) -> Result<Peer> {
        if rank.0 < self.len() {
            Ok(self.peer(rank.0))
        } else {
            Err(Error::NoSuchRank { rank, size: self.len() })
        }
    }

    pub fn rank_of(&self, Peer(peer): Peer) -> Option<Rank> {
        match self {
            &Self::Range { first, step, len } => {
                let distance = peer.wrapping_sub(first) as i32;
                (distance % step == 0 && ((distance / step) as u32) < len)
                    .then(|| Rank((distance / step) as u32))
            }
            Self::List(list) => {
                let (peers, ranks) = list.split_at(list.len() / 2);
                Some(Rank(ranks[ranks.binary_search_by_key(&peer, |&rank| peers[rank as usize]).ok()?]))
            }
        }
    }

    pub fn contains(&self, peer: Peer) -> bool {
        self.rank_of(peer).is_some()
    }

    /// Whether every peer's number is below `bound`.
    pub fn are_below(&self, bound: u32) -> bool {
        match self {
            Self::Range { len, .. } => *len == 0 || self.peer(0).max(self.peer(len - 1)).0 < bound,
            Self::List(_) => self.iter().all(|peer| peer.0 < bound),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Peer> + Clone {
        (0..self.len()).map(|rank| self.peer(rank))
    }

    /// A peer that is in it twice.
    pub fn repeated(&self) -> Option<Peer> {
        let Self::List(list) = self else { return None };
        let (peers, ranks) = list.split_at(list.len() / 2);
        let pair = ranks.windows(2).find(|pair| peers[pair[0] as usize] == peers[pair[1] as usize])?;
        Some(Peer(peers[pair[0] as usize]))
    }

    pub fn comparison(&self, other: &Self) -> Comparison {
        if self.len() != other.len() || !self.iter().all(|peer| other.contains(peer)) {
            Comparison::Unequal
        } else if self.iter().eq(other.iter()) {
            Comparison::Identical
        } else {
            Comparison::Similar
        }
    }

    pub fn restore(self, heap: &mut Heap) {
        if let Self::List(list) = self {
            heap.restore(list);
        }
    }
}

pub(crate) struct Group {
    pub members: Members,
    /// How many times the user has been given its id.
    pub handles: u32,
    /// Communicators, and constructors at work.
    pub ref_count: u32,
    /// Empty until a collective needs it.
    pub placement: Lease<Placement>,
}

impl Group {
    pub fn new(members: Members, handles: u32, ref_count: u32) -> Self {
        Self { members, handles, ref_count, placement: Lease::default() }
    }
}
