//! A chained hash table of pool entries that grows by one bucket at a time (linear hashing), so no
//! insertion is slow and a small table touches little of its slice.

use super::{Arena, Id, Prefix, Slots};

/// Up to this size a table has two buckets for each entry, which spares most look-ups a second entry.
const MAX_SPARE_BUCKETS: u32 = 1 << 14;

/// Says where an entry keeps its key and its chain, since one entry can be in several tables.
pub trait Keyed<T>: Copy {
    type Key: Copy + PartialEq;

    fn key(self, entry: &T) -> Self::Key;
    fn hash(key: Self::Key) -> u32;
    fn chain(self, entry: &T) -> Option<Id<T>>;
    fn set_chain(self, entry: &mut T, next: Option<Id<T>>);
}

/// An entry's place, until the table next changes.
pub struct Found<T> {
    pub id: Id<T>,
    bucket: usize,
    before: Option<Id<T>>,
}

pub struct Table<'m, T> {
    buckets: Prefix<'m, Option<Id<T>>>,
    /// One less than the power of two at or above the number of buckets.
    mask: u32,
    len: u32,
}

impl<'m, T> Table<'m, T> {
    pub const fn bytes_for(entries: usize) -> usize {
        Arena::bytes_for::<Option<Id<T>>>(entries)
    }

    /// One that can hold nothing.
    pub fn empty() -> Self {
        Self { buckets: Prefix::empty(), mask: 0, len: 0 }
    }

    pub fn new(arena: &mut Arena<'m>, entries: usize) -> Option<Self> {
        Some(Self { buckets: arena.take(entries)?, mask: 0, len: 0 })
    }

    #[inline]
    fn bucket(&self, hash: u32) -> usize {
        let bucket = (hash & self.mask) as usize;
        if bucket < self.buckets.len() { bucket } else { (hash & (self.mask >> 1)) as usize }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn search<K: Keyed<T>>(
        &self,
        slots: &impl Slots<T>,
        keyed: K,
        bucket: usize,
        is_it: impl Fn(&T, Id<T>) -> bool,
    ) -> Option<Found<T>> {
        let mut at = Found { id: (*self.buckets.get(bucket)?)?, bucket, before: None };
        while !is_it(&slots[at.id], at.id) {
            (at.before, at.id) = (Some(at.id), keyed.chain(&slots[at.id])?);
        }
        Some(at)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn locate<K: Keyed<T>>(&self, slots: &impl Slots<T>, keyed: K, key: K::Key) -> Option<Found<T>> {
        self.search(slots, keyed, self.bucket(K::hash(key)), |entry, _| keyed.key(entry) == key)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn find<K: Keyed<T>>(&self, slots: &impl Slots<T>, keyed: K, key: K::Key) -> Option<Id<T>> {
        self.locate(slots, keyed, key).map(|found| found.id)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn insert<K: Keyed<T>>(&mut self, slots: &mut impl Slots<T>, keyed: K, id: Id<T>) {
        self.make_room(slots, keyed);
        self.len += 1;
        self.link(slots, keyed, id);
    }

    /// Whether it has enough buckets for one more entry.
    #[inline]
    pub fn has_room(&self) -> bool {
        ((self.len + self.len.min(MAX_SPARE_BUCKETS)) as usize) < self.buckets.len()
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn make_room<K: Keyed<T>>(&mut self, slots: &mut impl Slots<T>, keyed: K) {
        while !self.has_room() && self.split(slots, keyed) {}
    }

    /// Inserts `id`, unless there is an entry with its key, which is returned. It does not [grow](Self::make_room).
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn find_or_insert<K: Keyed<T>>(
        &mut self,
        slots: &mut impl Slots<T>,
        keyed: K,
        id: Id<T>,
    ) -> Option<Id<T>> {
        let key = keyed.key(&slots[id]);
        let bucket = self.bucket(K::hash(key));
        let found = self.search(slots, keyed, bucket, |entry, _| keyed.key(entry) == key);
        if found.is_none() {
            self.len += 1;
            keyed.set_chain(&mut slots[id], self.buckets[bucket].replace(id));
        }
        found.map(|found| found.id)
    }

    /// Takes `old` out, if it is in, and puts in its place an `heir` with the same key.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn replace<K: Keyed<T>>(
        &mut self,
        slots: &mut impl Slots<T>,
        keyed: K,
        old: Id<T>,
        heir: Option<Id<T>>,
    ) {
        let bucket = self.bucket(K::hash(keyed.key(&slots[old])));
        if let Some(found) = self.search(slots, keyed, bucket, |_, id| id == old) {
            self.replace_found(slots, keyed, found, heir);
        }
    }

    /// The same for an entry that has just been [located](Self::locate).
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn replace_found<K: Keyed<T>>(
        &mut self,
        slots: &mut impl Slots<T>,
        keyed: K,
        Found { id, bucket, before }: Found<T>,
        heir: Option<Id<T>>,
    ) {
        let mut rest = keyed.chain(&slots[id]);
        match heir {
            Some(heir) => keyed.set_chain(&mut slots[heir], rest.replace(heir)),
            None => self.len -= 1,
        }
        match before {
            Some(before) => keyed.set_chain(&mut slots[before], rest),
            None => self.buckets[bucket] = rest,
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn link<K: Keyed<T>>(&mut self, slots: &mut impl Slots<T>, keyed: K, id: Id<T>) {
        let bucket = self.bucket(K::hash(keyed.key(&slots[id])));
        keyed.set_chain(&mut slots[id], self.buckets[bucket].replace(id));
    }

    /// `false` if the table has all the buckets that it can have.
    #[cold]
    fn split<K: Keyed<T>>(&mut self, slots: &mut impl Slots<T>, keyed: K) -> bool {
        let new = self.buckets.len();
        if self.buckets.push(None).is_none() {
            return false;
        }
        self.mask = (new as u32 + 1).next_power_of_two() - 1;
        let mut rest = self.buckets[new & (self.mask >> 1) as usize].take();
        while let Some(id) = rest {
            rest = keyed.chain(&slots[id]);
            self.link(slots, keyed, id);
        }
        true
    }
}
