//! Graph topologies, whole and distributed.

use super::create::{set_word, share_context, word};
use super::topology::Shape;
use super::{Comm, CommId, Creation};
use crate::collective::{Team, attempt, exchange_with_all, scratch};
use crate::datatype::BufferMut;
use crate::engine::State;
use crate::memory::Id;
use crate::transport::Transport;
use crate::{Argument, Engine, Error, Rank, Result};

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

const NO_EDGE: Edge = Edge { rank: Rank::NULL, weight: 0 };

fn expect_ranks(size: u32, mut ranks: impl Iterator<Item = Rank>) -> Result<()> {
    ranks.find(|rank| rank.0 >= size).map_or(Ok(()), |rank| Err(Error::NoSuchRank { rank, size }))
}

impl State<'_> {
    fn distributed_shape(
        &mut self,
        sources: impl Iterator<Item = Edge> + Clone,
        destinations: impl Iterator<Item = Edge> + Clone,
        weighted: bool,
    ) -> Result<Shape> {
        let mut all = sources.clone().chain(destinations);
        let edges = self
            .heap
            .lease(all.clone().count(), |_| all.next().unwrap_or(NO_EDGE))
            .ok_or(self.heap_full())?;
        Ok(Shape::Distributed { sources: sources.count() as u32, weighted, edges })
    }
}

/// An edge as one word, for the rank at one of its ends.
fn encode(edge: Edge, is_source: bool) -> u64 {
    u64::from(is_source) << 63 | u64::from(edge.rank.0) << 32 | u64::from(edge.weight)
}

/// Turns the count of words for each rank into where they end, and returns the total.
fn accumulate(counts: BufferMut, size: u32) -> u64 {
    (0..size).fold(0, |before: u64, rank| {
        let end = before.saturating_add(word(counts, rank));
        set_word(counts, rank, end);
        end
    })
}

fn part(words: BufferMut, ends: BufferMut, rank: u32) -> BufferMut {
    let start = rank.checked_sub(1).map_or(0, |before| word(ends, before));
    words.window(8 * start, 8 * (word(ends, rank) - start))
}

/// Sends each edge to both its ends. `ours` holds `counts[rank]` encoded edges for each rank in turn.
async fn distribute(team: Team, new: Id<Comm>, ours: BufferMut, counts: BufferMut, weighted: bool) {
    let their_counts = scratch(counts.len()).await;
    let one = |words: BufferMut, rank: u32| words.window(8 * u64::from(rank), 8);
    exchange_with_all(team, |to| one(counts, to).as_buffer(), |from| one(their_counts, from)).await;
    accumulate(counts, team.size);
    let theirs = scratch(accumulate(their_counts, team.size).saturating_mul(8)).await;
    exchange_with_all(team, |to| part(ours, counts, to).as_buffer(), |from| part(theirs, their_counts, from))
        .await;
    attempt(|run| {
        let words = (0..(theirs.len() / 8) as u32).map(|index| word(theirs, index));
        let decode = |word: u64| Edge { rank: Rank((word >> 32) as u32 & !(1 << 31)), weight: word as u32 };
        expect_ranks(team.size, words.clone().map(|word| decode(word).rank))?;
        let side = |is_source: u64| words.clone().filter(move |word| word >> 63 == is_source).map(decode);
        run.state.comms.get(CommId(new))?;
        run.state.comms[new].shape = run.state.distributed_shape(side(1), side(0), weighted)?;
        Ok(())
    })
    .await;
    share_context(team, new).await;
}

impl<T: Transport> Engine<'_, T> {
    /// Starts to make a graph of the first ranks of a communicator. All give the same graph.
    pub fn create_graph(&mut self, comm: CommId, graph: Graph) -> Result<Creation> {
        let nodes = graph.ends.len() as u32;
        for rank in 0..nodes {
            expect_ranks(nodes, graph.neighbors(Rank(rank))?.iter().map(|&rank| Rank(rank)))?;
        }
        self.create_known(comm, |state, new| {
            state.set_group_of_first(comm, new, nodes.into())?;
            let mut words = graph.ends.iter().chain(graph.edges).copied();
            let words = state.heap.lease(graph.ends.len() + graph.edges.len(), |_| words.next().unwrap_or(0));
            words.map(|words| Shape::Graph { nodes, words }).ok_or(state.heap_full())
        })
    }

    /// Starts to make a distributed graph in which each rank gives its own edges.
    pub fn create_adjacent_graph(
        &mut self,
        comm: CommId,
        sources: impl Iterator<Item = Edge> + Clone,
        destinations: impl Iterator<Item = Edge> + Clone,
        weighted: bool,
    ) -> Result<Creation> {
        let size = self.size(comm)?;
        expect_ranks(size, sources.clone().chain(destinations.clone()).map(|edge| edge.rank))?;
        self.create_known(comm, |state, new| {
            state.set_group_of_first(comm, new, size.into())?;
            state.distributed_shape(sources, destinations, weighted)
        })
    }

    /// Starts to make a distributed graph in which any rank may give any edges, each with its source.
    pub fn create_distributed_graph(
        &mut self,
        comm: CommId,
        edges: impl Iterator<Item = (Rank, Edge)> + Clone,
        weighted: bool,
    ) -> Result<Creation> {
        let size = self.size(comm)?;
        expect_ranks(size, edges.clone().flat_map(|(source, edge)| [source, edge.rank]))?;
        let both_ends = edges.flat_map(|(source, edge)| {
            [(source.0, encode(edge, false)), (edge.rank.0, encode(Edge { rank: source, ..edge }, true))]
        });
        self.create(comm, |engine, new| {
            engine.state.set_group_of_first(comm, new, size.into())?;
            let mut collective = engine.collective(comm).wide();
            let ours = collective.keep_zeroed(8 * both_ends.clone().count() as u64)?;
            let [counts, next] = [(); 2].map(|()| collective.keep_zeroed(8 * u64::from(size)));
            let (counts, next) = (counts?, next?);
            both_ends.clone().for_each(|(rank, _)| set_word(counts, rank, word(counts, rank) + 1));
            next.window(8, u64::MAX).copy_from(&counts.as_buffer());
            accumulate(next, size);
            for (rank, encoded) in both_ends {
                set_word(ours, word(next, rank) as u32, encoded);
                set_word(next, rank, word(next, rank) + 1);
            }
            collective.launch(move |sides| distribute(sides.all(), new, ours, counts, weighted))
        })
    }
}
