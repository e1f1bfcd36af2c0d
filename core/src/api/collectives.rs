//! Collectives that move data without combining it.

use super::blocks::{Blocks, BlocksMut, Cut, readable, writable};
use super::buffer::{Buffers, Lent, Source, Target};
use super::operation::{Form, Launch, gives};
use super::operator::Kept;
use super::point_to_point::Borrowed;
use super::sealed::{Restartable, Sealed};
use super::{Communicator, Operation};
use crate::raw::Collective;
use crate::transport::Transport;
use crate::{Engine, Rank, RequestId, Result, Runtime};

/// A collective that moves data without combining it.
pub struct Moving<'c, B: Buffers> {
    comm: Borrowed<'c>,
    name: &'static &'static str,
    plan: Plan<'c>,
    /// A function rather than a name, so that a program links only the algorithms that it calls. A closure
    /// could not be inlined through it.
    make: Make<B>,
}

type Make<B> = fn(Collective, Lent<B>, &Plan) -> Result<RequestId>;

/// How each buffer is cut, and into how many blocks on this rank.
struct Plan<'c> {
    root: Rank,
    sent: (Cut<'c>, u32),
    received: (Cut<'c>, u32),
}

impl Plan<'_> {
    const UNCUT: Self = Self { root: Rank::NULL, sent: (Cut::Even, 0), received: (Cut::Even, 0) };
}

impl Borrowed<'_> {
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn collective<'e, 'm, T: Transport>(
        self,
        engine: &'e mut Engine<'m, T>,
        form: Form,
    ) -> Collective<'e, 'm> {
        let collective = engine.collective(self.0);
        match form {
            Form::Blocking => collective.blocking(),
            Form::Nonblocking => collective,
            Form::Persistent => collective.persistent(),
        }
    }
}

/// What the methods return.
type Movement<'c, 'r, R, B> = Operation<'r, R, B, Moving<'c, B>>;

impl<'r, R: Runtime> Communicator<'r, R> {
    #[inline]
    fn moving<'c, B: Buffers>(
        &'c self,
        name: &'static &'static str,
        buffers: B,
        plan: Plan<'c>,
        make: Make<B>,
    ) -> Movement<'c, 'r, R, B> {
        self.describe(buffers, Moving { comm: self.borrowed(), name, plan, make })
    }

    /// What this rank gives to name itself the root.
    #[inline]
    pub(super) fn as_root(&self) -> Rank {
        self.remote_size().map_or(self.rank(), |_| Rank::ROOT)
    }

    /// How many blocks this rank has of those that only the root has.
    #[inline]
    fn blocks_at(&self, root: Rank) -> u32 {
        if root == self.as_root() { self.targets() } else { 0 }
    }

    /// The numbers of sources and destinations. Without a topology, the engine refuses the collective.
    fn degrees(&self) -> (u32, u32) {
        self.topology().map_or((0, 0), |topology| topology.degrees(self.rank()))
    }

    /// Is over once every rank has started it.
    #[inline]
    pub fn barrier(&self) -> Movement<'_, 'r, R, ()> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make(collective: Collective, _: Lent<()>, _: &Plan) -> Result<RequestId> {
            collective.barrier()
        }

        self.moving(&"barrier", (), Plan::UNCUT, make)
    }

    /// Copies the root's `data` to every rank's.
    #[inline]
    pub fn broadcast<T: Target>(&self, data: T, root: Rank) -> Movement<'_, 'r, R, T> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make<T: Target>(collective: Collective, data: Lent<T>, plan: &Plan) -> Result<RequestId> {
            collective.broadcast(data.writable(), plan.root)
        }

        self.moving(&"broadcast", data, Plan { root, ..Plan::UNCUT }, make::<T>)
    }

    /// Collects each rank's `data` in its block at the root. Elsewhere `into` is not used.
    ///
    /// ```
    /// use dunlin::Rank;
    ///
    /// let mpi = dunlin::init()?;
    /// let world = mpi.world();
    /// let mut all = (world.rank() == Rank(0)).then(|| vec![0; world.size() as usize]);
    /// world.gather(&world.rank().0, all.as_mut(), Rank(0)).run()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn gather<'c, S: Source, T: BlocksMut<Item = S::Item> + 'c>(
        &'c self,
        data: S,
        into: T,
        root: Rank,
    ) -> Movement<'c, 'r, R, (S, T::Buffers)> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make<S: Source, T: BlocksMut>(
            collective: Collective,
            buffers: Lent<(S, T::Buffers)>,
            plan: &Plan,
        ) -> Result<RequestId> {
            let (data, into) = buffers.split();
            writable::<T>(
                into,
                plan.received,
                #[cfg_attr(feature = "fast", inline(always))]
                |into| collective.gather(Some(data.readable()), into, plan.root),
            )
        }

        let (into, cut) = into.split();
        let plan = Plan { root, received: (cut, self.blocks_at(root)), ..Plan::UNCUT };
        self.moving(&"gather", (data, into), plan, make::<S, T>)
    }

    /// The root's part in a [`gather`](Self::gather), when its own block is already in `data`.
    #[inline]
    pub fn gather_in_place<'c, T: BlocksMut + 'c>(&'c self, data: T) -> Movement<'c, 'r, R, T::Buffers> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make<T: BlocksMut>(
            collective: Collective,
            data: Lent<T::Buffers>,
            plan: &Plan,
        ) -> Result<RequestId> {
            writable::<T>(
                data,
                plan.received,
                #[cfg_attr(feature = "fast", inline(always))]
                |data| collective.gather(None, data, plan.root),
            )
        }

        let (data, cut) = data.split();
        let plan = Plan { root: self.as_root(), received: (cut, self.targets()), ..Plan::UNCUT };
        self.moving(&"gather", data, plan, make::<T>)
    }

    /// Gives each rank its block of the root's `data`. Elsewhere `data` is not used.
    #[inline]
    pub fn scatter<'c, S: Blocks + 'c, T: Target<Item = S::Item>>(
        &'c self,
        data: S,
        into: T,
        root: Rank,
    ) -> Movement<'c, 'r, R, (S::Buffers, T)> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make<S: Blocks, T: Target>(
            collective: Collective,
            buffers: Lent<(S::Buffers, T)>,
            plan: &Plan,
        ) -> Result<RequestId> {
            let (data, into) = buffers.split();
            readable::<S>(
                data,
                plan.sent,
                #[cfg_attr(feature = "fast", inline(always))]
                |data| collective.scatter(data, Some(into.writable()), plan.root),
            )
        }

        let (data, cut) = data.split();
        let plan = Plan { root, sent: (cut, self.blocks_at(root)), ..Plan::UNCUT };
        self.moving(&"scatter", (data, into), plan, make::<S, T>)
    }

    /// The root's part in a [`scatter`](Self::scatter), when its own block is to stay in `data`.
    #[inline]
    pub fn scatter_in_place<'c, S: Blocks + 'c>(&'c self, data: S) -> Movement<'c, 'r, R, S::Buffers> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make<S: Blocks>(collective: Collective, data: Lent<S::Buffers>, plan: &Plan) -> Result<RequestId> {
            readable::<S>(
                data,
                plan.sent,
                #[cfg_attr(feature = "fast", inline(always))]
                |data| collective.scatter(data, None, plan.root),
            )
        }

        let (data, cut) = data.split();
        let plan = Plan { root: self.as_root(), sent: (cut, self.targets()), ..Plan::UNCUT };
        self.moving(&"scatter", data, plan, make::<S>)
    }

    /// Collects each rank's `data` in its block at every rank.
    #[inline]
    pub fn all_gather<'c, S: Source, T: BlocksMut<Item = S::Item> + 'c>(
        &'c self,
        data: S,
        into: T,
    ) -> Movement<'c, 'r, R, (S, T::Buffers)> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make<S: Source, T: BlocksMut>(
            collective: Collective,
            buffers: Lent<(S, T::Buffers)>,
            plan: &Plan,
        ) -> Result<RequestId> {
            let (data, into) = buffers.split();
            writable::<T>(
                into,
                plan.received,
                #[cfg_attr(feature = "fast", inline(always))]
                |into| collective.all_gather(Some(data.readable()), into),
            )
        }

        let (into, cut) = into.split();
        let plan = Plan { received: (cut, self.targets()), ..Plan::UNCUT };
        self.moving(&"all_gather", (data, into), plan, make::<S, T>)
    }

    /// An [`all_gather`](Self::all_gather) in which each rank's own block is already in `data`.
    #[inline]
    pub fn all_gather_in_place<'c, T: BlocksMut + 'c>(&'c self, data: T) -> Movement<'c, 'r, R, T::Buffers> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make<T: BlocksMut>(
            collective: Collective,
            data: Lent<T::Buffers>,
            plan: &Plan,
        ) -> Result<RequestId> {
            writable::<T>(
                data,
                plan.received,
                #[cfg_attr(feature = "fast", inline(always))]
                |data| collective.all_gather(None, data),
            )
        }

        let (data, cut) = data.split();
        self.moving(&"all_gather", data, Plan { received: (cut, self.targets()), ..Plan::UNCUT }, make::<T>)
    }

    /// Sends each rank its block of `data`, and receives a block from each.
    #[inline]
    pub fn all_to_all<'c, S: Blocks + 'c, T: BlocksMut<Item = S::Item> + 'c>(
        &'c self,
        data: S,
        into: T,
    ) -> Movement<'c, 'r, R, (S::Buffers, T::Buffers)> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make<S: Blocks, T: BlocksMut>(
            collective: Collective,
            buffers: Lent<(S::Buffers, T::Buffers)>,
            plan: &Plan,
        ) -> Result<RequestId> {
            let (data, into) = buffers.split();
            readable::<S>(
                data,
                plan.sent,
                #[cfg_attr(feature = "fast", inline(always))]
                |data| {
                    writable::<T>(
                        into,
                        plan.received,
                        #[cfg_attr(feature = "fast", inline(always))]
                        |into| collective.all_to_all(Some(data), into),
                    )
                },
            )
        }

        let ((data, sent), (into, received), blocks) = (data.split(), into.split(), self.targets());
        let plan = Plan { sent: (sent, blocks), received: (received, blocks), ..Plan::UNCUT };
        self.moving(&"all_to_all", (data, into), plan, make::<S, T>)
    }

    /// An [`all_to_all`](Self::all_to_all) in which each block is replaced by the one received.
    #[inline]
    pub fn all_to_all_in_place<'c, T: BlocksMut + 'c>(&'c self, data: T) -> Movement<'c, 'r, R, T::Buffers> {
        #[cfg_attr(feature = "fast", inline(always))]
        fn make<T: BlocksMut>(
            collective: Collective,
            data: Lent<T::Buffers>,
            plan: &Plan,
        ) -> Result<RequestId> {
            writable::<T>(
                data,
                plan.received,
                #[cfg_attr(feature = "fast", inline(always))]
                |data| collective.all_to_all(None, data),
            )
        }

        let (data, cut) = data.split();
        self.moving(&"all_to_all", data, Plan { received: (cut, self.targets()), ..Plan::UNCUT }, make::<T>)
    }

    /// Sends `data` to each neighbour in the topology, and receives a block from each.
    ///
    /// In a grid the neighbours are the lower and then the higher one along each axis in turn. The block
    /// of one that is missing is not touched.
    #[inline]
    pub fn neighbor_all_gather<'c, S: Source, T: BlocksMut<Item = S::Item> + 'c>(
        &'c self,
        data: S,
        into: T,
    ) -> Movement<'c, 'r, R, (S, T::Buffers)> {
        let (into, cut) = into.split();
        let plan = Plan { received: (cut, self.degrees().0), ..Plan::UNCUT };
        self.moving(&"neighbor_all_gather", (data, into), plan, |collective, buffers, plan| {
            let (data, into) = buffers.split();
            writable::<T>(into, plan.received, |into| collective.neighbor_all_gather(data.readable(), into))
        })
    }

    /// Like [`neighbor_all_gather`](Self::neighbor_all_gather), with a block of `data` for each neighbour.
    #[inline]
    pub fn neighbor_all_to_all<'c, S: Blocks + 'c, T: BlocksMut<Item = S::Item> + 'c>(
        &'c self,
        data: S,
        into: T,
    ) -> Movement<'c, 'r, R, (S::Buffers, T::Buffers)> {
        let ((data, sent), (into, received), (sources, destinations)) =
            (data.split(), into.split(), self.degrees());
        let plan = Plan { sent: (sent, destinations), received: (received, sources), ..Plan::UNCUT };
        self.moving(&"neighbor_all_to_all", (data, into), plan, |collective, buffers, plan| {
            let (data, into) = buffers.split();
            readable::<S>(data, plan.sent, |data| {
                writable::<T>(into, plan.received, |into| collective.neighbor_all_to_all(data, into))
            })
        })
    }
}

impl<B: Buffers> Sealed for Moving<'_, B> {}

impl<B: Buffers> Launch<B> for Moving<'_, B> {
    gives!((): _ => ());

    fn name(&self) -> &'static str {
        self.name
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        buffers: Lent<B>,
        _: Kept<()>,
        form: Form,
    ) -> Result<Option<RequestId>> {
        (self.make)(self.comm.collective(engine, form).named(self.name), buffers, &self.plan).map(Some)
    }
}

impl<B: Buffers> Restartable for Moving<'_, B> {}
