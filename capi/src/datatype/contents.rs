//! How a derived datatype was made: the owner of its layout's parts, and the answer to "what is in it?".

use super::{derived, predefined};
use crate::prelude::*;
use dunlin_core::datatype::{Axis, Block, Layout, LayoutError, Order};
use dunlin_core::reduce::Kind;
use std::slice;
use std::sync::Arc;

/// Freeing recurses through every datatype in a chain, even those that add no depth to the layout.
const LONGEST_CHAIN: usize = 4 * Layout::MAX_DEPTH;

/// A datatype apart from its handles.
pub struct Description {
    /// Borrows from `contents`.
    layout: Layout<'static>,
    pub kind: Option<Kind>,
    contents: TypeContents,
}

/// The arguments of a constructor, sorted by their C type, and the memory that its layout borrows.
#[derive(Default)]
pub struct TypeContents {
    combiner: c_int,
    integers: Vec<c_int>,
    addresses: Vec<MPI_Aint>,
    large_counts: Vec<MPI_Count>,
    datatypes: Vec<Ingredient>,
    chain: usize,
    blocks: Vec<Block<'static>>,
    rows: Vec<Layout<'static>>,
}

enum Ingredient {
    Permanent(MPI_Datatype),
    Shared(Arc<Description>),
}

/// A number among a constructor's arguments. Its C type decides which array reports it.
pub trait Argument: Count {
    fn list(contents: &mut TypeContents) -> &mut Vec<Self>;
}

macro_rules! arguments {
    ($($type:ty: $list:ident),*) => {$(
        impl Argument for $type {
            fn list(contents: &mut TypeContents) -> &mut Vec<Self> {
                &mut contents.$list
            }
        }
    )*};
}

arguments!(c_int: integers, MPI_Aint: addresses, MPI_Count: large_counts);

impl From<LayoutError> for Failure {
    fn from(error: LayoutError) -> Self {
        let class = match error {
            LayoutError::Overflow => MPI_ERR_VALUE_TOO_LARGE,
            LayoutError::TooDeep => MPI_ERR_TYPE,
            _ => MPI_ERR_ARG,
        };
        failure!(class, "{error}")
    }
}

impl Description {
    pub fn layout(&self) -> &Layout<'_> {
        &self.layout
    }

    /// Whether the standard counts it as predefined, though it has no name.
    pub fn is_permanent(&self) -> bool {
        matches!(
            self.contents.combiner,
            MPI_COMBINER_F90_INTEGER | MPI_COMBINER_F90_REAL | MPI_COMBINER_F90_COMPLEX
        )
    }
}

/// What [`TypeContents::build`] makes of an old datatype's layout.
pub type Built<'a> = std::result::Result<Layout<'a>, LayoutError>;

impl TypeContents {
    pub fn new(combiner: c_int) -> Self {
        Self { combiner, ..Self::default() }
    }

    /// Records the next arguments.
    pub fn with<A: Argument>(mut self, arguments: &[A]) -> Self {
        A::list(&mut self).extend_from_slice(arguments);
        self
    }

    /// Records an old datatype. The layout lives as long as the contents, so it must not leave this module.
    fn keep(&mut self, old: MPI_Datatype) -> Result<&'static Layout<'static>> {
        if let Some(predefined) = predefined::find(old) {
            self.datatypes.push(Ingredient::Permanent(old));
            return Ok(&predefined.layout);
        }
        let old_description = derived::find(old)?.description.clone();
        self.chain = self.chain.max(old_description.contents.chain + 1);
        ensure!(
            self.chain < LONGEST_CHAIN,
            MPI_ERR_TYPE,
            "at most {LONGEST_CHAIN} datatypes can each be made from the last; start from an earlier one"
        );
        // SAFETY: a description does not move, and it is permanent or else we keep its `Arc`.
        let layout = unsafe { &(*Arc::as_ptr(&old_description)).layout };
        let permanent = old_description.is_permanent();
        self.datatypes.push(if permanent {
            Ingredient::Permanent(old)
        } else {
            Ingredient::Shared(old_description)
        });
        Ok(layout)
    }

    /// A datatype that reduces as `kind`, and has a `layout` that borrows only from statics or the contents.
    pub fn describe(self, layout: Layout<'static>, kind: Option<Kind>) -> Arc<Description> {
        Arc::new(Description { layout, kind, contents: self })
    }

    /// A datatype that behaves just as `old` does.
    pub fn alias(mut self, old: MPI_Datatype) -> Result<Arc<Description>> {
        let layout = *self.keep(old)?;
        let kind = match predefined::find(old) {
            Some(predefined) => Some(predefined.kind),
            None => derived::find(old)?.kind(),
        };
        Ok(self.describe(layout, kind))
    }

    fn finish(self, layout: Built<'static>, new: Out<MPI_Datatype>) -> Result {
        new.set_with(|| derived::insert(self.describe(layout?, None), false))
    }

    /// Creates a datatype whose layout borrows only that of `old`.
    pub fn build(
        mut self,
        old: MPI_Datatype,
        new: Out<MPI_Datatype>,
        make: impl for<'a> FnOnce(&'a Layout<'a>) -> Built<'a>,
    ) -> Result {
        let layout = make(self.keep(old)?);
        self.finish(layout, new)
    }

    /// Creates a datatype of `count` blocks, with one old datatype for all of them or one for each.
    /// `place` gives a block's displacement and length from its index and its datatype's extent.
    pub fn build_blocks(
        mut self,
        count: usize,
        old: &[MPI_Datatype],
        new: Out<MPI_Datatype>,
        place: impl Fn(usize, i64) -> Result<(i64, u64)>,
    ) -> Result {
        let layouts = old.iter().map(|&old| self.keep(old)).collect::<Result<Vec<_>>>()?;
        self.blocks.reserve_exact(count);
        for (index, layout) in (0..count).zip(layouts.into_iter().cycle()) {
            let (displacement, len) = place(index, layout.extent())?;
            if len > 0 {
                self.blocks.push(Block::new(displacement, len, layout));
            }
        }
        // SAFETY: the blocks are on the heap, and nothing touches the vector again until it is dropped.
        let blocks = unsafe { slice::from_raw_parts_mut(self.blocks.as_mut_ptr(), self.blocks.len()) };
        self.finish(Layout::from_blocks(blocks), new)
    }

    /// Creates a datatype for part of an array of `old`.
    pub fn build_array(
        mut self,
        axes: &[Axis],
        order: Order,
        old: MPI_Datatype,
        new: Out<MPI_Datatype>,
    ) -> Result {
        let element = self.keep(old)?;
        self.rows = vec![Layout::EMPTY; axes.len().saturating_sub(1).min(Layout::MAX_DEPTH)];
        // SAFETY: the rows are on the heap, and nothing touches the vector again until it is dropped.
        let rows = unsafe { slice::from_raw_parts_mut(self.rows.as_mut_ptr(), self.rows.len()) };
        self.finish(Layout::array(axes, order, element, rows), new)
    }
}

/// Reads a datatype's contents. That of a named one is empty.
fn with_contents(datatype: MPI_Datatype, read: impl FnOnce(&TypeContents) -> Result) -> Result {
    match predefined::find(datatype) {
        Some(_) => read(&TypeContents::new(MPI_COMBINER_NAMED)),
        None => read(&derived::find(datatype)?.description.contents),
    }
}

fn refuse_large_counts(datatype: MPI_Datatype) -> Result {
    with_contents(datatype, |contents| {
        ensure!(
            contents.large_counts.is_empty(),
            MPI_ERR_TYPE,
            "the datatype was made by a large-count call; use this call's _c form"
        );
        Ok(())
    })
}

/// The large counts of a call that has no such argument.
fn absent<T: Copy>() -> Out<T> {
    // SAFETY: null is always allowed.
    unsafe { Out::new(std::ptr::null_mut(), &"large_counts") }
}

pub fn get_envelope(
    datatype: MPI_Datatype,
    integers: Out<c_int>,
    addresses: Out<c_int>,
    datatypes: Out<c_int>,
    combiner: Out<c_int>,
) -> Result {
    refuse_large_counts(datatype)?;
    let mut none = 0;
    // SAFETY: `none` outlives the call.
    let large_counts = unsafe { Out::new(&raw mut none, &"num_large_counts") };
    get_envelope_c(datatype, integers, addresses, large_counts, datatypes, combiner)
}

pub fn get_envelope_c<C: Count>(
    datatype: MPI_Datatype,
    integers: Out<C>,
    addresses: Out<C>,
    large_counts: Out<C>,
    datatypes: Out<C>,
    combiner: Out<c_int>,
) -> Result {
    with_contents(datatype, |contents| {
        integers.set_count(contents.integers.len() as i64)?;
        addresses.set_count(contents.addresses.len() as i64)?;
        large_counts.set_count(contents.large_counts.len() as i64)?;
        datatypes.set_count(contents.datatypes.len() as i64)?;
        combiner.set(contents.combiner)
    })
}

/// # Safety
/// Each array must have the room that is stated for it.
pub unsafe fn get_contents(
    datatype: MPI_Datatype,
    max_integers: c_int,
    max_addresses: c_int,
    max_datatypes: c_int,
    integers: Out<c_int>,
    addresses: Out<MPI_Aint>,
    datatypes: Out<MPI_Datatype>,
) -> Result {
    refuse_large_counts(datatype)?;
    let [max_integers, max_addresses, max_datatypes] =
        [max_integers, max_addresses, max_datatypes].map(i64::from);
    // SAFETY: the caller's promise.
    unsafe {
        get_contents_c(
            datatype,
            max_integers,
            max_addresses,
            0,
            max_datatypes,
            integers,
            addresses,
            absent(),
            datatypes,
        )
    }
}

/// Each derived datatype comes back under a new handle, so freeing it spares the old one's attributes.
///
/// # Safety
/// Each array must have the room that is stated for it.
#[allow(clippy::too_many_arguments)]
pub unsafe fn get_contents_c(
    datatype: MPI_Datatype,
    max_integers: MPI_Count,
    max_addresses: MPI_Count,
    max_large_counts: MPI_Count,
    max_datatypes: MPI_Count,
    integers: Out<c_int>,
    addresses: Out<MPI_Aint>,
    large_counts: Out<MPI_Count>,
    datatypes: Out<MPI_Datatype>,
) -> Result {
    with_contents(datatype, |contents| {
        ensure!(
            contents.combiner != MPI_COMBINER_NAMED,
            MPI_ERR_TYPE,
            "a named datatype has no contents; check the combiner from MPI_Type_get_envelope first"
        );
        // SAFETY: the caller's promise.
        let datatypes = unsafe {
            room(integers, max_integers, contents.integers.len(), "integers")?
                .copy_from_slice(&contents.integers);
            room(addresses, max_addresses, contents.addresses.len(), "addresses")?
                .copy_from_slice(&contents.addresses);
            room(large_counts, max_large_counts, contents.large_counts.len(), "large_counts")?
                .copy_from_slice(&contents.large_counts);
            room(datatypes, max_datatypes, contents.datatypes.len(), "datatypes")?
        };
        for (handle, ingredient) in datatypes.iter_mut().zip(&contents.datatypes) {
            *handle = match ingredient {
                Ingredient::Permanent(handle) => *handle,
                Ingredient::Shared(description) => derived::insert(description.clone(), true)?,
            };
        }
        Ok(())
    })
}

/// The first `needed` entries of an array that has room for `max`.
unsafe fn room<'a, T: Copy>(
    array: Out<T>,
    max: i64,
    needed: usize,
    what: &'static str,
) -> Result<&'a mut [T]> {
    ensure!(
        max >= needed as i64,
        MPI_ERR_ARG,
        "max_{what} is {max}, but the datatype has {needed}; take the number from MPI_Type_get_envelope"
    );
    // SAFETY: the caller vouches for `max` entries.
    unsafe { array.slice(needed as i64) }
}
