//! Communicators with a topology.

use super::{Creation, set_word, share_context, word};
use crate::collective::{Team, attempt, exchange_with_all, scratch};
use crate::comm::{Axis, Comm, CommId, Edge, Graph, Shape, Topology};
use crate::datatype::BufferMut;
use crate::engine::State;
use crate::group::Members;
use crate::memory::Id;
use crate::transport::Transport;
use crate::{Argument, Engine, Error, Rank, Result};

const NO_EDGE: Edge = Edge { rank: Rank::NULL, weight: 0 };

fn expect_ranks(size: u32, mut ranks: impl Iterator<Item = Rank>) -> Result<()> {
    ranks.find(|rank| rank.0 >= size).map_or(Ok(()), |rank| Err(Error::NoSuchRank { rank, size }))
}

impl State<'_> {
    /// Puts the first `len` ranks of `parent` in a new communicator.
    fn set_group_of_first(&mut self, parent: CommId, new: Id<Comm>, len: u64) -> Result<()> {
        if len > self.comms.get_intra(parent)?.size.into() {
            let rule = "the topology must not have more nodes than the communicator has ranks";
            return Err(Error::invalid_value(Argument::Other, len.min(i32::MAX as u64) as i32, rule));
        }
        let peers = self.comms.targets(parent.0).iter().take(len as usize);
        let members = Members::collect(&mut self.heap, peers);
        self.set_group(new, members)
    }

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
    /// Starts to make a grid of the first ranks of a communicator, which keep their order.
    pub fn create_grid(
        &mut self,
        comm: CommId,
        axes: impl Iterator<Item = Axis> + Clone,
    ) -> Result<Creation> {
        if let Some(axis) = axes.clone().find(|axis| axis.len as i32 <= 0) {
            return Err(Error::invalid_value(
                Argument::Dimensions,
                axis.len as i32,
                "a dimension must be at least 1",
            ));
        }
        self.create_known(comm, |state, new| {
            state.set_group_of_first(
                comm,
                new,
                axes.clone().fold(1, |size: u64, axis| size.saturating_mul(axis.len.into())),
            )?;
            let (len, mut axes) = (axes.clone().count(), axes);
            state
                .heap
                .lease(len, |_| axes.next().unwrap_or_default())
                .map(Shape::Grid)
                .ok_or(state.heap_full())
        })
    }

    /// Starts to cut a grid into smaller ones, along the axes that `keep` accepts.
    pub fn split_grid(&mut self, comm: CommId, keep: impl Fn(usize) -> bool) -> Result<Creation> {
        self.create_known(comm, |state, new| {
            let parent = &state.comms[comm.0];
            let Ok(Topology::Grid(grid)) = parent.topology() else {
                return Err(Error::invalid(Argument::Topology, "the communicator is not Cartesian"));
            };
            let all = 0..grid.axes().len();
            let is_near = |&rank: &u32| {
                all.clone().all(|axis| {
                    keep(axis) || grid.coordinate(Rank(rank), axis) == grid.coordinate(parent.rank, axis)
                })
            };
            let peers = (0..parent.size).filter(is_near).map(|rank| state.comms.peer_of_number(comm.0, rank));
            let members = Members::collect(&mut state.heap, peers);
            let mut kept = all.filter(|&axis| keep(axis)).map(|axis| grid.axes()[axis]);
            let axes = state.heap.lease(kept.clone().count(), |_| kept.next().unwrap_or_default());
            match (state.set_group(new, members), axes) {
                (Ok(()), axes) => axes.map(Shape::Grid).ok_or(state.heap_full()),
                (Err(error), axes) => {
                    state.heap.restore(axes.unwrap_or_default());
                    Err(error)
                }
            }
        })
    }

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
