//! Graph topologies, whole and distributed.

use crate::{Argument, Error, Rank, Result};

/// A graph that every rank knows whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Graph<'a> {
    /// For each rank, where its neighbours end in `edges`.
    pub ends: &'a [u32],
    /// The neighbours of rank 0, then those of rank 1, and so on.
    pub edges: &'a [u32],
}

impl<'a> Graph<'a> {
    /// The neighbours of a rank.
    pub fn neighbors(self, rank: Rank) -> Result<&'a [u32]> {
        let end =
            *self.ends.get(rank.index()).ok_or(Error::NoSuchRank { rank, size: self.ends.len() as u32 })?;
        let start = rank.index().checked_sub(1).map_or(0, |before| self.ends[before]);
        let disorder = Error::invalid_value(
            Argument::Other,
            end as i32,
            "the index must rise, and stay within the edges",
        );
        self.edges.get(start as usize..end as usize).ok_or(disorder)
    }
}

/// The far end of an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The rank there.
    pub rank: Rank,
    /// The edge's weight, which is kept but not used.
    pub weight: u32,
}

/// One rank's part of a distributed graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbors<'a> {
    /// The edges that come in.
    pub sources: &'a [Edge],
    /// The edges that go out.
    pub destinations: &'a [Edge],
    /// Whether the weights mean anything.
    pub weighted: bool,
}
