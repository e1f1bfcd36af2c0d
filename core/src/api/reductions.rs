//! Collectives that combine the ranks' items.

use super::blocks::count_error;
use super::buffer::{Dense, Elements, Lent, Target};
use super::operation::{Form, Launch};
use super::operator::{Kept, Operator};
use super::point_to_point::Borrowed;
use super::sealed::{Restartable, Sealed};
use super::{Communicator, Operation};
use crate::datatype::Receivable;
use crate::raw::{Collective, Reduction, Shares};
use crate::reduce::Cpu;
use crate::transport::Transport;
use crate::{Engine, Rank, RequestId, Result, Runtime, Status};

/// A collective that combines the ranks' items with the operator `O`.
pub struct Reducing<'c, O> {
    comm: Borrowed<'c>,
    name: &'static &'static str,
    operator: O,
    plan: Plan<'c>,
    /// A function rather than a name, so that a program links only the algorithms that it calls.
    make: Make,
}

type Make = fn(Collective, Reduction, Plan) -> Result<RequestId>;

#[derive(Clone, Copy)]
struct Plan<'c> {
    root: Rank,
    size: u32,
    counts: Option<&'c [usize]>,
}

#[inline]
fn reduce(collective: Collective, reduction: Reduction, plan: Plan) -> Result<RequestId> {
    collective.reduce(reduction, plan.root)
}

#[inline]
fn all_reduce(collective: Collective, reduction: Reduction, _: Plan) -> Result<RequestId> {
    collective.all_reduce(reduction)
}

#[inline]
fn scan(collective: Collective, reduction: Reduction, _: Plan) -> Result<RequestId> {
    collective.scan(reduction)
}

#[inline]
fn exclusive_scan(collective: Collective, reduction: Reduction, _: Plan) -> Result<RequestId> {
    collective.exclusive_scan(reduction)
}

#[inline]
fn reduce_scatter(collective: Collective, reduction: Reduction, plan: Plan) -> Result<RequestId> {
    match plan.counts {
        None => collective.reduce_scatter(reduction, Shares::Even),
        Some(counts) if counts.len() == plan.size as usize => {
            collective.reduce_scatter(reduction, Shares::Each(&|rank| counts[rank] as u64))
        }
        Some(counts) => Err(count_error("there must be one count for each rank", counts.len())),
    }
}

/// Declares a reduction from one buffer into another, and its twin that works in place.
macro_rules! reductions {
    ($(
        $(#[$doc:meta])*
        $name:ident, $(#[$twin_doc:meta])* $twin:ident($($argument:ident: $type:ty),*);
    )*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name<'c, S: Dense, T: Dense<Item = S::Item> + Target, O: Operator<S::Item>>(
            &'c self,
            data: S,
            into: T,
            operator: O,
            $($argument: $type),*
        ) -> Operation<'r, R, (S, T), Reducing<'c, O>> {
            let (name, plan) = (&stringify!($name), Plan { $($argument,)* ..self.plan() });
            self.describe((data, into), Reducing { comm: self.borrowed(), name, operator, plan, make: $name })
        }

        #[doc = concat!("Like [`", stringify!($name), "`](Self::", stringify!($name), "), with the result in `data`.")]
        $(#[$twin_doc])*
        #[inline]
        pub fn $twin<'c, T: Dense + Target, O: Operator<T::Item>>(
            &'c self,
            data: T,
            operator: O,
            $($argument: $type),*
        ) -> Operation<'r, R, T, Reducing<'c, O>> {
            let (name, plan) = (&stringify!($name), Plan { $($argument,)* ..self.plan() });
            self.describe(data, Reducing { comm: self.borrowed(), name, operator, plan, make: $name })
        }
    )*};
}

impl<'r, R: Runtime> Communicator<'r, R> {
    #[inline]
    fn plan(&self) -> Plan<'_> {
        Plan { root: Rank::NULL, size: self.size(), counts: None }
    }

    reductions! {
        /// Combines the ranks' `data`, item by item, into the root's `into`. Elsewhere that is not used.
        reduce,
        /// Ranks other than the root may call either.
        reduce_in_place(root: Rank);

        /// Combines the ranks' `data`, item by item, into every rank's `into`.
        ///
        /// Floats are combined in an order that depends only on the number of ranks, so every rank and every
        /// run gets the same bits.
        ///
        /// ```
        /// use dunlin::datatype::ValueIndex;
        /// use dunlin::reduce::MaxLoc;
        ///
        /// let mpi = dunlin::init()?;
        /// let world = mpi.world();
        /// let mine = ValueIndex { value: 0.25, index: world.rank().0 };
        /// let mut worst = ValueIndex::default();
        /// world.all_reduce(&mine, &mut worst, MaxLoc).run()?;
        /// assert_eq!(worst.index, 0);
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        all_reduce, all_reduce_in_place();

        /// Combines the ranks' `data`, and gives each rank its share of the result: `counts[rank]` items, or
        /// with `None` an equal number.
        reduce_scatter,
        /// The share is put at its start.
        reduce_scatter_in_place(counts: Option<&'c [usize]>);

        /// Combines the `data` of the ranks up to and including this one.
        scan, scan_in_place();

        /// Combines the `data` of the ranks before this one. Rank 0's `into` is not touched.
        exclusive_scan, exclusive_scan_in_place();
    }

    /// Blocks for an [`all_reduce`](Self::all_reduce) of one value or array, and returns the result.
    #[inline]
    pub fn all_reduce_value<T>(&self, value: T, operator: impl Operator<T::Item>) -> Result<T>
    where
        T: Elements<Item: Receivable> + Copy,
    {
        let mut result = value;
        self.all_reduce(&value, &mut result, operator).run().map(|()| result)
    }
}

impl<O> Reducing<'_, O> {
    #[cfg_attr(feature = "fast", inline(always))]
    fn make<T: Transport>(
        &self,
        engine: &mut Engine<'_, T>,
        form: Form,
        reduction: impl FnOnce(Cpu) -> Reduction,
    ) -> Result<Option<RequestId>> {
        let reduction = reduction(*engine.state.cpu.get_or_insert_with(Cpu::detect));
        (self.make)(self.comm.collective(engine, form).named(self.name), reduction, self.plan).map(Some)
    }
}

macro_rules! keeps_operator {
    () => {
        type Output = ();
        type Operator = O;

        #[inline]
        fn operator(&self) -> O {
            self.operator
        }

        fn name(&self) -> &'static str {
            self.name
        }

        #[cfg_attr(feature = "fast", inline(always))]
        fn output(_: Status) {}
    };
}

impl<O> Sealed for Reducing<'_, O> {}

impl<S: Dense, B: Dense<Item = S::Item> + Target, O: Operator<S::Item>> Launch<(S, B)> for Reducing<'_, O> {
    keeps_operator!();

    #[cfg_attr(feature = "fast", inline(always))]
    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        buffers: Lent<(S, B)>,
        operator: Kept<O>,
        form: Form,
    ) -> Result<Option<RequestId>> {
        let (data, into) = buffers.split();
        self.make(engine, form, |cpu| operator.reduction(&data, &into, cpu))
    }
}

impl<B: Dense + Target, O: Operator<B::Item>> Launch<B> for Reducing<'_, O> {
    keeps_operator!();

    #[cfg_attr(feature = "fast", inline(always))]
    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        data: Lent<B>,
        operator: Kept<O>,
        form: Form,
    ) -> Result<Option<RequestId>> {
        self.make(engine, form, |cpu| operator.reduction(&data, &data, cpu))
    }
}

impl<O> Restartable for Reducing<'_, O> {}
