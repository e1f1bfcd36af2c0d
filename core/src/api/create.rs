//! The constructors of communicators.

use core::fmt;
use core::mem::ManuallyDrop;

use super::communicator::{ALIVE, expect_same, lend, lend_until};
use super::pending::let_go;
use super::waiting::test_all;
use super::{Communicator, Group};
use crate::raw::{Creation, Need};
use crate::{Argument, Axis, Edge, Engine, Error, Graph, Neighbors, Rank, Result, Runtime, Tag};

/// A [duplicate](Communicator::start_duplicate) or a [split](Communicator::start_split) that is being made. If
/// it is dropped, the making goes on for the other ranks' sake.
#[must_use = "dropping it frees the new communicator"]
pub struct Construction<'r, R: Runtime> {
    pub(super) runtime: &'r R,
    pub(super) creation: Creation,
}

/// Waits for a communicator, in which this rank may have no place.
fn complete<R: Runtime>(runtime: &R, creation: Creation) -> Result<Option<Communicator<'_, R>>> {
    let Creation { comm, request } = creation;
    let (outcome, adopted) = lend_until(runtime, ("", Need::Own(request)), move |engine| {
        engine.is_over(request).then(|| (engine.finish(request), engine.adopt(comm)))
    });
    let adopted = adopted.map(|id| Communicator::adopt(runtime, id));
    outcome?.result().map(|_| adopted)
}

/// For a constructor that gives every rank a place.
fn as_member<C>(made: Result<Option<C>>) -> Result<C> {
    made?.ok_or(Error::invalid(Argument::Communicator, "no rank on the far side chose this rank's color"))
}

/// Each of these is a collective of all ranks unless it says otherwise, and blocks. Those that take a group
/// or another communicator panic if it belongs to another runtime.
impl<'r, R: Runtime> Communicator<'r, R> {
    fn make(
        &self,
        start: impl FnOnce(&mut Engine<'_, R::Transport>) -> Result<Creation>,
    ) -> Result<Option<Self>> {
        complete(self.runtime, lend(self.runtime, start)?)
    }

    /// The same ranks and topology, with a context of their own.
    pub fn duplicate(&self) -> Result<Self> {
        self.start_duplicate()?.wait()
    }

    /// Starts a [`duplicate`](Self::duplicate) without blocking.
    pub fn start_duplicate(&self) -> Result<Construction<'r, R>> {
        let creation = lend(self.runtime, |engine| engine.duplicate(self.id))?;
        Ok(Construction { runtime: self.runtime, creation })
    }

    /// The ranks that give the same `color`, in the order of their keys and then of their ranks.
    ///
    /// ```
    /// let mpi = dunlin::init()?;
    /// let world = mpi.world();
    /// let row = world.split(world.rank().0 / 4, 0)?;
    /// assert_eq!(row.rank().0, world.rank().0 % 4);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn split(&self, color: u32, key: i32) -> Result<Self> {
        as_member(self.split_some(Some(color), key))
    }

    /// Starts a [`split`](Self::split) without blocking.
    pub fn start_split(&self, color: u32, key: i32) -> Result<Construction<'r, R>> {
        let creation = lend(self.runtime, |engine| engine.split(self.id, Some(color), key))?;
        Ok(Construction { runtime: self.runtime, creation })
    }

    /// A [`split`](Self::split) that leaves out the ranks with no color, and in an intercommunicator those
    /// whose color the far side lacks.
    pub fn split_some(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        self.make(|engine| engine.split(self.id, color, key))
    }

    /// The ranks on this rank's host, in the order of their keys and then of their ranks.
    ///
    /// If the runtime was not [told the hosts](Engine::set_hosts), its job counts as on one. It is an error
    /// if some ranks belong to another job.
    pub fn split_by_host(&self, key: i32) -> Result<Self> {
        let host = lend(self.runtime, |engine| engine.state.host_in(self.id))?;
        self.split(host, key)
    }

    /// The members of `group`, for a rank that is one. The ranks give equal or disjoint groups.
    pub fn create(&self, group: &Group<'_, R>) -> Result<Option<Self>> {
        let group = group.id_in(self.runtime);
        self.make(|engine| engine.create_from(self.id, group))
    }

    /// Like [`create`](Self::create), but only the members need call it. The tag keeps apart calls that run
    /// at the same time.
    pub fn create_among(&self, group: &Group<'_, R>, tag: Tag) -> Result<Option<Self>> {
        let group = group.id_in(self.runtime);
        self.make(|engine| engine.create_among(self.id, group, tag))
    }

    /// An intercommunicator between these ranks and another group that does the same. The last three
    /// arguments count only on `leader`, and say how it reaches the other group's leader.
    #[allow(unsafe_code)]
    pub fn bridge(
        &self,
        leader: Rank,
        over: &Communicator<'_, R>,
        far_leader: Rank,
        tag: Tag,
    ) -> Result<Self> {
        expect_same(self.runtime, over.runtime);
        let made = self.make(|engine| engine.bridge_within_job(self.id, leader, over.id, far_leader, tag));
        // SAFETY: `self` is open while it is borrowed, and the runtime gives up what it makes.
        let across = || unsafe {
            let made = self.runtime.bridge_across_jobs(self.id, leader, (over.id, far_leader, tag))?;
            Some(made.map(|id| Self::from_raw(self.runtime, id)))
        };
        let known =
            || as_member(self.make(|engine| engine.bridge(self.id, leader, over.id, far_leader, tag)));
        made.transpose().or_else(across).unwrap_or_else(known)
    }

    /// One communicator of an intercommunicator's two groups, of which the one that `goes_last` does.
    pub fn merge(&self, goes_last: bool) -> Result<Self> {
        as_member(self.make(|engine| engine.merge(self.id, goes_last)))
    }

    /// A Cartesian grid of the first ranks, for those that it has room for.
    ///
    /// ```
    /// use dunlin::Axis;
    ///
    /// let mpi = dunlin::init()?;
    /// let world = mpi.world();
    /// let mut lens = [0; 2];
    /// dunlin::balance_dimensions(world.size(), &mut lens)?;
    /// let torus = world.create_grid(&lens.map(|len| Axis { len, periodic: true }))?.unwrap();
    /// let (left, right) = torus.grid()?.shift(torus.rank(), 1, 1)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn create_grid(&self, axes: &[Axis]) -> Result<Option<Self>> {
        self.make(|engine| engine.create_grid(self.id, axes.iter().copied()))
    }

    /// Cuts a grid into smaller ones, which have the axes for which `keep` is true.
    pub fn split_grid(&self, keep: &[bool]) -> Result<Self> {
        if keep.len() != self.grid()?.axes().len() {
            let rule = "there must be one flag for each dimension";
            return Err(Error::invalid_value(Argument::Dimensions, keep.len() as i32, rule));
        }
        as_member(self.make(|engine| engine.split_grid(self.id, |axis| keep[axis])))
    }

    /// A graph of the first ranks, for those that it has a node for. All give the same graph.
    pub fn create_graph(&self, graph: Graph<'_>) -> Result<Option<Self>> {
        self.make(|engine| engine.create_graph(self.id, graph))
    }

    /// A distributed graph in which each rank gives its own edges.
    pub fn create_adjacent_graph(&self, neighbors: Neighbors<'_>) -> Result<Self> {
        let Neighbors { sources, destinations, weighted } = neighbors;
        let (sources, destinations) = (sources.iter().copied(), destinations.iter().copied());
        as_member(self.make(|engine| engine.create_adjacent_graph(self.id, sources, destinations, weighted)))
    }

    /// A distributed graph in which any rank may give any edges, each with its source.
    pub fn create_distributed_graph(&self, edges: &[(Rank, Edge)], weighted: bool) -> Result<Self> {
        as_member(
            self.make(|engine| engine.create_distributed_graph(self.id, edges.iter().copied(), weighted)),
        )
    }
}

impl<'r, R: Runtime> Construction<'r, R> {
    /// Blocks until the communicator is made.
    pub fn wait(self) -> Result<Communicator<'r, R>> {
        let this = ManuallyDrop::new(self);
        as_member(complete(this.runtime, this.creation))
    }

    /// Polls once, and returns whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        test_all(&[self])
    }
}

impl<R: Runtime> Drop for Construction<'_, R> {
    fn drop(&mut self) {
        let freed = lend(self.runtime, |engine| {
            let_go(engine, self.creation.request);
            engine.free_comm(self.creation.comm)
        });
        freed.expect(ALIVE);
    }
}

impl<R: Runtime> fmt::Debug for Construction<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Construction").finish_non_exhaustive()
    }
}
