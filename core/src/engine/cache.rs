//! What a program keeps on a communicator: a name, hints, attributes and libraries' private duplicates.
//!
//! It is the same for Rust and for C. No message looks at it, and only these calls allocate for it.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::{Any, TypeId};

use super::{Engine, Inspection, State};
use crate::comm::CommId;
use crate::transport::Transport;
use crate::{Argument, Error, Result};

/// `MPI_MAX_OBJECT_NAME`, less the terminator.
const NAME_BYTES_MAX: usize = 127;

/// The hints that are kept. All are promises by the program, which the engine is free not to use.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// A value that is kept on a communicator. Its type is its key.
type Attribute = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
struct Cache {
    name: Option<Vec<u8>>,
    assertions: [bool; ASSERTIONS.len()],
    /// Oldest first.
    attributes: Vec<Attribute>,
    /// Each with the type that stands for its owner.
    duplicates: Vec<(TypeId, CommId)>,
}

/// By the bits of their communicators' ids.
#[derive(Default)]
pub(super) struct Caches(BTreeMap<u32, Cache>);

impl Caches {
    fn get(&self, comm: CommId) -> Option<&Cache> {
        self.0.get(&comm.bits())
    }

    fn pop_attribute(&mut self, comm: CommId) -> Option<Attribute> {
        let cache = self.0.get_mut(&comm.bits())?;
        if let Some(own) = cache.attributes.pop() {
            return Some(own);
        }
        cache.duplicates.clone().into_iter().rev().find_map(|(_, duplicate)| self.pop_attribute(duplicate))
    }
}

impl State<'_> {
    /// For a communicator that is being freed.
    pub(super) fn free_cache(&mut self, comm: CommId) {
        if let Some(cache) = self.caches.0.remove(&comm.bits()) {
            cache.duplicates.into_iter().for_each(|(_, duplicate)| self.free_comm(duplicate.0));
        }
    }
}

impl<'e> Inspection<'e, '_> {
    /// The name that the program has given to a communicator. It need not be UTF-8.
    pub fn name(self, comm: CommId) -> Option<&'e [u8]> {
        self.0.caches.get(comm)?.name.as_deref()
    }
}

impl<T: Transport> Engine<'_, T> {
    fn cache(&mut self, comm: CommId) -> Result<&mut Cache> {
        self.state.comms.get(comm)?;
        Ok(self.state.caches.0.entry(comm.bits()).or_default())
    }

    /// Names a communicator, in at most 127 bytes. [`Inspection::name`] reads it.
    pub fn set_name(&mut self, comm: CommId, name: &[u8]) -> Result<()> {
        if name.len() > NAME_BYTES_MAX {
            let bytes = name.len().try_into().unwrap_or(i32::MAX);
            return Err(Error::invalid_value(Argument::Other, bytes, "a name has at most 127 bytes"));
        }
        self.cache(comm).map(|cache| cache.name = Some(name.into()))
    }

    /// Sets one of the hints that [`info`](Self::info) lists to `true` or `false`.
    pub fn set_info(&mut self, comm: CommId, key: &str, value: &str) -> Result<()> {
        let refusal = |rule| Error::invalid(Argument::Other, rule);
        let index = ASSERTIONS.iter().position(|&known| known == key).ok_or(refusal(
            "a communicator has no hint with that key; it has mpi_assert_no_any_tag, mpi_assert_no_any_source, \
             mpi_assert_exact_length, mpi_assert_allow_overtaking and \
             mpi_assert_strict_persistent_collective_ordering",
        ))?;
        let holds = value.trim().to_ascii_lowercase().parse();
        let holds = holds.or(Err(refusal("the value of a communicator's hint must be true or false")))?;
        self.cache(comm).map(|cache| cache.assertions[index] = holds)
    }

    /// The keys and values of all of a communicator's hints.
    pub fn info(&self, comm: CommId) -> impl Iterator<Item = (&'static str, &'static str)> + use<T> {
        let assertions = self.state.caches.get(comm).map(|cache| cache.assertions).unwrap_or_default();
        ASSERTIONS.into_iter().zip(assertions.map(|holds| if holds { "true" } else { "false" }))
    }

    /// The attribute of type `A`, if a communicator has one.
    pub fn attribute<A: Any + Send + Sync>(&self, comm: CommId) -> Option<Arc<A>> {
        let attributes = &self.state.caches.get(comm)?.attributes;
        attributes.iter().find(|attribute| attribute.is::<A>())?.clone().downcast().ok()
    }

    /// Takes the attribute of type `A` off a communicator, and puts `new` in its place.
    pub fn replace_attribute<A: Any + Send + Sync>(
        &mut self,
        comm: CommId,
        new: Option<Arc<A>>,
    ) -> Result<Option<Arc<A>>> {
        let old = self.attribute(comm);
        let attributes = &mut self.cache(comm)?.attributes;
        attributes.retain(|attribute| !attribute.is::<A>());
        attributes.extend(new.map(|new| new as Attribute));
        Ok(old)
    }

    /// Takes the newest attribute off a communicator, or else off one of its private duplicates.
    ///
    /// An attribute's destructor may call MPI. So take them all before freeing a communicator, and drop each while the
    /// engine is not borrowed.
    pub fn pop_attribute(&mut self, comm: CommId) -> Option<Attribute> {
        self.state.caches.pop_attribute(comm)
    }

    /// The duplicate of a communicator that is kept for `owner`.
    pub(crate) fn private_duplicate(&self, comm: CommId, owner: TypeId) -> Option<CommId> {
        let duplicates = &self.state.caches.get(comm)?.duplicates;
        duplicates.iter().find_map(|&(its_owner, duplicate)| (its_owner == owner).then_some(duplicate))
    }

    /// Takes `duplicate` over, to free it with `comm`.
    pub(crate) fn keep_duplicate(&mut self, comm: CommId, owner: TypeId, duplicate: CommId) -> Result<()> {
        self.cache(comm).map(|cache| cache.duplicates.push((owner, duplicate)))
    }
}
