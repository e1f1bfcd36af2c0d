//! The shape that a communicator may give its ranks.

use super::{Axis, Edge, Graph, Grid, Neighbors};
use crate::memory::{Heap, Lease};
use crate::{Argument, Error, Rank, Result};

/// Who is whose neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology<'a> {
    /// A Cartesian grid.
    Grid(Grid<'a>),
    /// A graph that every rank knows whole.
    Graph(Graph<'a>),
    /// A graph of which each rank knows its own edges.
    Distributed(Neighbors<'a>),
}

impl Topology<'_> {
    /// How many blocks a neighbourhood collective receives and sends on this rank.
    pub fn degrees(&self, rank: Rank) -> (u32, u32) {
        let (sources, destinations) = match self {
            Self::Grid(grid) => (2 * grid.axes().len(), 2 * grid.axes().len()),
            Self::Graph(graph) => graph.neighbors(rank).map_or((0, 0), |ranks| (ranks.len(), ranks.len())),
            Self::Distributed(neighbors) => (neighbors.sources.len(), neighbors.destinations.len()),
        };
        (sources as u32, destinations as u32)
    }

    /// Whom block `index` is for or, if `incoming`, from. At the edge of a grid that is nobody.
    pub(crate) fn neighbor(&self, rank: Rank, index: u32, incoming: bool) -> Rank {
        let index = index as usize;
        match self {
            Self::Grid(grid) => grid.shifted(rank, index / 2, if index.is_multiple_of(2) { -1 } else { 1 }),
            Self::Graph(graph) => graph.neighbors(rank).map_or(Rank::NULL, |ranks| Rank(ranks[index])),
            Self::Distributed(neighbors) if incoming => neighbors.sources[index].rank,
            Self::Distributed(neighbors) => neighbors.destinations[index].rank,
        }
    }
}

/// A [`Topology`] as a communicator keeps it.
pub(crate) enum Shape {
    None,
    Grid(Lease<Axis>),
    /// The ends of the nodes' lists, then the lists.
    Graph {
        nodes: u32,
        words: Lease<u32>,
    },
    /// The sources, then the destinations.
    Distributed {
        sources: u32,
        weighted: bool,
        edges: Lease<Edge>,
    },
}

impl Shape {
    pub fn view(&self) -> Option<Topology<'_>> {
        Some(match self {
            Self::None => return None,
            Self::Grid(axes) => Topology::Grid(Grid(axes)),
            Self::Graph { nodes, words } => {
                let (ends, edges) = words.split_at(*nodes as usize);
                Topology::Graph(Graph { ends, edges })
            }
            Self::Distributed { sources, weighted, edges } => {
                let (sources, destinations) = edges.split_at(*sources as usize);
                Topology::Distributed(Neighbors { sources, destinations, weighted: *weighted })
            }
        })
    }

    pub fn duplicate(&self, heap: &mut Heap) -> Option<Self> {
        fn copy<T: Copy>(heap: &mut Heap, items: &[T]) -> Option<Lease<T>> {
            heap.lease(items.len(), |index| items[index])
        }
        Some(match *self {
            Self::None => Self::None,
            Self::Grid(ref axes) => Self::Grid(copy(heap, axes)?),
            Self::Graph { nodes, ref words } => Self::Graph { nodes, words: copy(heap, words)? },
            Self::Distributed { sources, weighted, ref edges } => {
                Self::Distributed { sources, weighted, edges: copy(heap, edges)? }
            }
        })
    }

    pub fn restore(self, heap: &mut Heap) {
        match self {
            Self::None => {}
            Self::Grid(axes) => heap.restore(axes),
            Self::Graph { words, .. } => heap.restore(words),
            Self::Distributed { edges, .. } => heap.restore(edges),
        }
    }
}

impl super::Comm {
    pub fn topology(&self) -> Result<Topology<'_>> {
        self.shape.view().ok_or(Error::invalid(Argument::Topology, "the communicator has no topology"))
    }
}
