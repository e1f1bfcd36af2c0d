//! A typed pool, addressed by generation-checked indices.

use core::marker::PhantomData;
use core::num::NonZeroU32;
use core::ops::{Index, IndexMut};
use core::{fmt, hash};

use super::{Arena, Prefix};

const SLOT_BITS: u32 = 23;
const SLOT_MASK: u32 = (1 << SLOT_BITS) - 1;
const FIRST_GENERATION: u32 = 1 << SLOT_BITS;
const GENERATIONS: u32 = 15 << SLOT_BITS;
const VACANT: u32 = 1 << 31;
const NO_SLOT: u32 = SLOT_MASK;

/// The most entries that one pool can hold.
pub const MAX_ENTRIES: usize = SLOT_MASK as usize;

/// A slot (23 bits) and its generation (1 to 15), which leaves a positive C `int` four bits for its kind.
pub struct Id<T>(NonZeroU32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    /// The id of a fresh pool's `slot`th entry.
    pub const fn first(slot: u32) -> Self {
        Self(NonZeroU32::new(FIRST_GENERATION | slot).unwrap(), PhantomData)
    }

    /// Any number will do: [`Pool::get`] tells whether it names an entry.
    #[cfg_attr(feature = "fast", inline(always))]
    pub const fn from_bits(bits: u32) -> Option<Self> {
        match NonZeroU32::new(bits) {
            Some(nonzero) if bits & VACANT == 0 => Some(Self(nonzero, PhantomData)),
            _ => None,
        }
    }

    #[inline]
    pub const fn bits(self) -> u32 {
        self.0.get()
    }

    #[inline]
    pub const fn slot(self) -> usize {
        (self.bits() & SLOT_MASK) as usize
    }

    #[inline]
    pub const fn cast<U>(self) -> Id<U> {
        Id(self.0, PhantomData)
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Id<T> {}

impl<T> hash::Hash for Id<T> {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.slot(), self.bits() >> SLOT_BITS)
    }
}

/// Whatever holds the entries that lists and tables link together.
pub trait Slots<T>: IndexMut<Id<T>, Output = T> {}

impl<T, S: IndexMut<Id<T>, Output = T>> Slots<T> for S {}

struct Slot<T> {
    /// The entry's id; or `VACANT`, the last generation and the next vacant slot.
    word: u32,
    value: T,
}

/// Indexing is for ids that are known to be live; [`get`](Self::get) checks those from outside.
pub struct Pool<'m, T> {
    slots: Prefix<'m, Slot<T>>,
    first_vacant: u32,
}

impl<'m, T> Pool<'m, T> {
    pub const ENTRY_BYTES: usize = size_of::<Slot<T>>();

    pub const fn bytes_for(entries: usize) -> usize {
        Arena::bytes_for::<Slot<T>>(entries)
    }

    pub fn new(arena: &mut Arena<'m>, entries: usize) -> Option<Self> {
        Some(Self { slots: arena.take(entries.min(MAX_ENTRIES))?, first_vacant: NO_SLOT })
    }

    pub fn capacity(&self) -> usize {
        self.slots.capacity()
    }

    /// The most entries that it has held at once, since it takes a new slot only when all the old ones are full.
    pub fn peak(&self) -> usize {
        self.slots.len()
    }

    /// `None` when the pool is full.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn insert(&mut self, value: T) -> Option<Id<T>> {
        if self.has_vacancy() {
            return self.entries().refill(value);
        }
        let id = Id::first(self.slots.len() as u32);
        self.slots.push(Slot { word: id.bits(), value }).map(|()| id)
    }

    /// The same, for a value that must not be lost.
    pub fn try_insert(&mut self, value: T) -> Result<Id<T>, T> {
        if self.is_full() { Err(value) } else { Ok(self.insert(value).expect("there is room")) }
    }

    pub fn is_full(&self) -> bool {
        !self.has_vacancy() && self.slots.len() == self.capacity()
    }

    /// Whether a slot that has been used is free.
    #[inline]
    pub fn has_vacancy(&self) -> bool {
        (self.first_vacant as usize) < self.slots.len()
    }

    #[inline]
    pub fn entries(&mut self) -> Entries<'_, T> {
        Entries { slots: &mut self.slots, first_vacant: &mut self.first_vacant }
    }

    #[inline]
    pub fn remove(&mut self, id: Id<T>) {
        self.entries().remove(id);
    }

    #[inline]
    pub fn get(&self, id: Id<T>) -> Option<&T> {
        // A slice's `get` would also test its result for null.
        (id.slot() < self.slots.len()).then_some(())?;
        let slot = &self.slots[id.slot()];
        (slot.word == id.bits()).then_some(&slot.value)
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id<T>) -> Option<&mut T> {
        (id.slot() < self.slots.len()).then_some(())?;
        let slot = &mut self.slots[id.slot()];
        (slot.word == id.bits()).then_some(&mut slot.value)
    }

    /// The first live entry in a later slot than `after`, which may itself have been removed.
    pub fn next(&self, after: Option<Id<T>>) -> Option<Id<T>> {
        let start = after.map_or(0, |id| id.slot() + 1);
        self.slots.get(start..)?.iter().find_map(|slot| Id::from_bits(slot.word))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id<T>, &T)> + Clone {
        self.slots.iter().filter_map(|slot| Some((Id::from_bits(slot.word)?, &slot.value)))
    }
}

/// A pool that cannot grow. The compiler then knows that writing to an entry moves none, and drops the
/// repeated look-ups of code that comes back to one.
pub struct Entries<'p, T> {
    slots: &'p mut [Slot<T>],
    first_vacant: &'p mut u32,
}

impl<T> Entries<'_, T> {
    /// A copy for code that is not inlined, so that the original can stay in registers.
    #[inline]
    pub fn reborrow(&mut self) -> Entries<'_, T> {
        Entries { slots: self.slots, first_vacant: self.first_vacant }
    }

    /// Like [`Pool::insert`], but only if there is a [vacancy](Pool::has_vacancy).
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn refill(&mut self, value: T) -> Option<Id<T>> {
        let index = *self.first_vacant & SLOT_MASK;
        let slot = self.slots.get_mut(index as usize)?;
        *self.first_vacant = slot.word & SLOT_MASK;
        let generation = slot.word.wrapping_add(FIRST_GENERATION) & GENERATIONS;
        slot.word = if generation == 0 { FIRST_GENERATION } else { generation } | index;
        slot.value = value;
        Id::from_bits(slot.word)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn remove(&mut self, id: Id<T>) {
        let slot = &mut self.slots[id.slot()];
        debug_assert_eq!(slot.word, id.bits());
        slot.word = VACANT | (id.bits() & !SLOT_MASK) | *self.first_vacant;
        *self.first_vacant = id.slot() as u32;
    }
}

macro_rules! index_by_id {
    ($($holder:ident),*) => {$(
        impl<T> Index<Id<T>> for $holder<'_, T> {
            type Output = T;

            #[cfg_attr(feature = "fast", inline(always))]
            fn index(&self, id: Id<T>) -> &T {
                let slot = &self.slots[id.slot()];
                debug_assert_eq!(slot.word, id.bits());
                &slot.value
            }
        }

        impl<T> IndexMut<Id<T>> for $holder<'_, T> {
            #[cfg_attr(feature = "fast", inline(always))]
            fn index_mut(&mut self, id: Id<T>) -> &mut T {
                let slot = &mut self.slots[id.slot()];
                debug_assert_eq!(slot.word, id.bits());
                &mut slot.value
            }
        }
    )*};
}

index_by_id!(Pool, Entries);

#[cfg(test)]
mod tests {
    use core::mem::MaybeUninit;

    use super::*;

    #[test]
    fn a_stale_id_misses_and_a_full_pool_refuses() {
        let mut memory = [MaybeUninit::uninit(); Pool::<u64>::bytes_for(1)];
        let mut pool = Pool::new(&mut Arena::new(&mut memory), 1).unwrap();
        let mut stale = pool.insert(0u64).unwrap();
        for value in 1..1000 {
            assert_eq!(pool.insert(value), None);
            pool.remove(stale);
            assert_eq!((pool.get(stale), pool.next(None)), (None, None));
            let id = pool.insert(value).unwrap();
            assert_eq!((pool.get(stale), pool.get(id)), (None, Some(&value)));
            assert!((FIRST_GENERATION..=GENERATIONS).contains(&id.bits()));
            stale = id;
        }
    }
}
