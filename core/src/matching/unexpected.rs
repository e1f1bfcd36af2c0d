//! Messages that wait for a receive. Each is linked under every kind of key that receives have used, so
//! any receive finds its message with one look-up. The first use of a kind links the backlog under it.

use super::index::{Hook, Index, View};
use super::{HAS_TABLES, Key, Kind, LONGEST_LIST, SHALLOW_LIST};
use crate::memory::{Arena, Id, Linked, List, Slots};

pub(crate) trait Arrival: Linked {
    fn key(&self) -> Key;
    fn is_indexed(&self) -> bool;
    fn set_indexed(&mut self, indexed: bool);
    fn hooks(&self) -> &[Hook<Self>; 4];
    fn hooks_mut(&mut self) -> &mut [Hook<Self>; 4];
}

impl<T: Arrival> View<T> for Kind {
    #[inline]
    fn key(self, entry: &T) -> Key {
        entry.key().widened(self)
    }

    #[inline]
    fn hook(self, entry: &T) -> &Hook<T> {
        &entry.hooks()[self.0]
    }

    #[inline]
    fn hook_mut(self, entry: &mut T) -> &mut Hook<T> {
        &mut entry.hooks_mut()[self.0]
    }
}

/// The kind with no wildcards, known when compiling. Most programs use no other on a deep queue.
#[derive(Clone, Copy)]
struct Exact;

const ONLY_EXACT: [bool; Kind::COUNT] = [true, false, false, false];

impl<T: Arrival> View<T> for Exact {
    #[inline]
    fn key(self, entry: &T) -> Key {
        entry.key()
    }

    #[inline]
    fn hook(self, entry: &T) -> &Hook<T> {
        Kind(0).hook(entry)
    }

    #[inline]
    fn hook_mut(self, entry: &mut T) -> &mut Hook<T> {
        Kind(0).hook_mut(entry)
    }
}

pub(crate) struct Unexpected<'m, T> {
    /// All newer than any that is indexed.
    recent: List<T>,
    recent_len: u32,
    indexed: List<T>,
    indexed_len: u32,
    in_use: [bool; Kind::COUNT],
    indexes: [Index<'m, T>; Kind::COUNT],
}

impl<'m, T: Arrival> Unexpected<'m, T> {
    pub const fn bytes_for(entries: usize) -> usize {
        Index::<T>::bytes_for(entries).saturating_mul(Kind::COUNT)
    }

    pub fn new(arena: &mut Arena<'m>, entries: usize) -> Option<Self> {
        let mut index = || Index::new(arena, entries);
        let indexes = [index()?, index()?, index()?, index()?];
        Some(Self {
            recent: List::EMPTY,
            recent_len: 0,
            indexed: List::EMPTY,
            indexed_len: 0,
            in_use: [false; 4],
            indexes,
        })
    }

    pub fn len(&self) -> u32 {
        self.recent_len + self.indexed_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.recent_len | self.indexed_len == 0
    }

    /// Oldest first.
    pub fn iter<'s, S: Slots<T>>(&self, slots: &'s S) -> impl Iterator<Item = Id<T>> + use<'s, S, T> {
        self.indexed.iter(slots).chain(self.recent.iter(slots))
    }

    /// The message that arrived next after `id`.
    pub fn after(&self, slots: &impl Slots<T>, id: Id<T>) -> Option<Id<T>> {
        List::after(slots, id).or(self.recent.first().filter(|_| slots[id].is_indexed()))
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn push(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        if HAS_TABLES && (self.recent_len | self.indexed_len) >= LONGEST_LIST {
            if self.recent_len > 0 || self.in_use != ONLY_EXACT || !self.indexes[0].has_room() {
                return self.push_deep(slots, id);
            }
            self.indexes[0].push_in_room(slots, Exact, id);
            return self.list_as_indexed(slots, id);
        }
        slots[id].set_indexed(false);
        self.recent.push(slots, id);
        self.recent_len += 1;
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn push_deep(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        while !self.recent.is_empty() {
            self.index_oldest(slots);
        }
        self.index(slots, id);
    }

    /// The oldest message that `pattern` accepts. It is removed if it is `wanted`, and otherwise an `Err`.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn take(
        &mut self,
        slots: &mut impl Slots<T>,
        pattern: Key,
        wanted: impl Fn(&T) -> bool,
    ) -> Option<Result<Id<T>, Id<T>>> {
        // With one table, one look-up both finds and removes. A wildcard is no message's key, and finds nothing.
        if HAS_TABLES
            && self.indexed_len > 0
            && self.in_use == ONLY_EXACT
            && let Some(id) = self.indexes[0].take_oldest(slots, Exact, pattern, &wanted)
        {
            self.indexed.remove(slots, id);
            self.indexed_len -= 1;
            return Some(Ok(id));
        }
        let id = self.find(slots, pattern)?;
        if !wanted(&slots[id]) {
            return Some(Err(id));
        }
        self.remove(slots, id);
        Some(Ok(id))
    }

    /// The oldest message that `pattern` accepts.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn find(&mut self, slots: &mut impl Slots<T>, pattern: Key) -> Option<Id<T>> {
        if HAS_TABLES && !self.indexed.is_empty() {
            let kind = pattern.kind();
            if !self.in_use[kind.0] {
                self.start_using(slots, kind);
            }
            let found = match kind {
                Kind(0) => self.indexes[0].oldest(slots, Exact, pattern),
                _ => self.indexes[kind.0].oldest(slots, kind, pattern),
            };
            if found.is_some() {
                return found;
            }
        }
        self.find_recent(slots, pattern)
    }

    #[inline]
    fn find_recent(&mut self, slots: &mut impl Slots<T>, pattern: Key) -> Option<Id<T>> {
        while HAS_TABLES
            && self.recent_len > SHALLOW_LIST
            && !pattern.accepts(slots[self.recent.first()?].key())
        {
            self.index_oldest(slots);
        }
        self.recent.iter(slots).find(|&id| pattern.accepts(slots[id].key()))
    }

    #[inline]
    pub fn remove(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        if !HAS_TABLES || !slots[id].is_indexed() {
            self.recent_len -= 1;
            return self.recent.remove(slots, id);
        }
        self.indexed.remove(slots, id);
        self.indexed_len -= 1;
        if self.in_use == ONLY_EXACT {
            return self.indexes[0].remove(slots, Exact, id);
        }
        for kind in Kind::all().filter(|kind| self.in_use[kind.0]) {
            self.indexes[kind.0].remove(slots, kind, id);
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn index_oldest(&mut self, slots: &mut impl Slots<T>) {
        let Some(id) = self.recent.pop(slots) else { return };
        self.recent_len -= 1;
        self.index(slots, id);
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn list_as_indexed(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        slots[id].set_indexed(true);
        self.indexed.push(slots, id);
        self.indexed_len += 1;
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn index(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        self.list_as_indexed(slots, id);
        for kind in Kind::all().filter(|kind| self.in_use[kind.0]) {
            self.indexes[kind.0].push(slots, kind, id);
        }
    }

    #[cold]
    fn start_using(&mut self, slots: &mut impl Slots<T>, kind: Kind) {
        self.in_use[kind.0] = true;
        let mut next = self.indexed.first();
        while let Some(id) = next {
            self.indexes[kind.0].push(slots, kind, id);
            next = List::after(slots, id);
        }
    }
}
