//! Receives that wait for a message. Each waits under its one key, and an arrival takes the oldest of at
//! most four heads.

use super::index::{Hook, Index, View};
use super::{HAS_TABLES, Key, Kind, LONGEST_LIST, SHALLOW_LIST};
use crate::memory::{Arena, Id, Linked, List, Slots};

pub(crate) trait Receive: Linked {
    fn pattern(&self) -> Key;
    /// Its turn among the indexed receives, from 1; or 0 while it is on the plain list.
    fn turn(&self) -> u64;
    fn set_turn(&mut self, turn: u64);
    fn hook(&self) -> &Hook<Self>;
    fn hook_mut(&mut self) -> &mut Hook<Self>;
}

#[derive(Clone, Copy)]
struct ByPattern;

impl<T: Receive> View<T> for ByPattern {
    #[inline]
    fn key(self, entry: &T) -> Key {
        entry.pattern()
    }

    #[inline]
    fn hook(self, entry: &T) -> &Hook<T> {
        entry.hook()
    }

    #[inline]
    fn hook_mut(self, entry: &mut T) -> &mut Hook<T> {
        entry.hook_mut()
    }
}

pub(crate) struct Posted<'m, T> {
    /// All newer than any in the index.
    recent: List<T>,
    recent_len: u32,
    indexed_len: u32,
    indexed_by_kind: [u32; Kind::COUNT],
    last_turn: u64,
    index: Index<'m, T>,
}

impl<'m, T: Receive> Posted<'m, T> {
    pub const fn bytes_for(entries: usize) -> usize {
        Index::<T>::bytes_for(entries)
    }

    pub fn new(arena: &mut Arena<'m>, entries: usize) -> Option<Self> {
        let index = Index::new(arena, entries)?;
        Some(Self {
            recent: List::EMPTY,
            recent_len: 0,
            indexed_len: 0,
            indexed_by_kind: [0; 4],
            last_turn: 0,
            index,
        })
    }

    pub fn len(&self) -> u32 {
        self.recent_len + self.indexed_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.recent_len | self.indexed_len == 0
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn push(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        if self.is_deep() { self.push_deep(slots, id) } else { self.push_recent(slots, id) }
    }

    /// Whether the next receive goes straight to the index.
    #[inline]
    fn is_deep(&self) -> bool {
        HAS_TABLES && (self.recent_len | self.indexed_len) >= LONGEST_LIST
    }

    /// [`push`](Self::push), unless it [is deep](Self::is_deep).
    #[cfg_attr(feature = "fast", inline(always))]
    fn push_recent(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        slots[id].set_turn(0);
        self.recent.push(slots, id);
        self.recent_len += 1;
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn push_deep(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        if self.recent.is_empty() && self.index.has_room() {
            self.index(slots, id);
        } else {
            self.index_all_and(slots, id);
        }
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn index_all_and(&mut self, slots: &mut impl Slots<T>, newest: Id<T>) {
        self.push_recent(slots, newest);
        while !self.recent.is_empty() {
            self.index_oldest(slots);
        }
    }

    /// Whether a receive may accept `message`, as far as a short look tells.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn may_accept(&self, slots: &impl Slots<T>, message: Key) -> bool {
        !self.is_empty()
            && (self.indexed_len > 0
                || self.recent_len > SHALLOW_LIST
                || self.recent.iter(slots).any(|id| slots[id].pattern().accepts(message)))
    }

    /// Removes the oldest receive that accepts `message`.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn take(&mut self, slots: &mut impl Slots<T>, message: Key) -> Option<Id<T>> {
        if HAS_TABLES && self.indexed_len == 0 {
            let first = self.recent.first()?;
            if slots[first].pattern().accepts(message) {
                self.recent_len -= 1;
                return self.recent.pop(slots);
            }
            if self.recent_len == 1 {
                return None;
            }
        } else if HAS_TABLES
            && self.indexed_len == self.indexed_by_kind[0]
            && let Some(id) = self.index.take_oldest(slots, ByPattern, message, |_| true)
        {
            // With no wildcard in the index, there is only one head to look at.
            self.indexed_by_kind[0] -= 1;
            self.indexed_len -= 1;
            return Some(id);
        }
        let found = self.search(slots, message)?;
        self.remove(slots, found);
        Some(found)
    }

    #[cfg_attr(feature = "fast", inline(never))]
    pub fn remove(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        if !HAS_TABLES || slots[id].turn() == 0 {
            return self.remove_recent(slots, id);
        }
        self.index.remove(slots, ByPattern, id);
        self.indexed_by_kind[slots[id].pattern().kind().0] -= 1;
        self.indexed_len -= 1;
    }

    /// Removes a receive that is not in the index.
    #[cfg_attr(feature = "fast", inline(always))]
    fn remove_recent(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        self.recent.remove(slots, id);
        self.recent_len -= 1;
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn search(&mut self, slots: &mut impl Slots<T>, message: Key) -> Option<Id<T>> {
        let indexed = Kind::all()
            .filter(|kind| HAS_TABLES && self.indexed_by_kind[kind.0] > 0)
            .filter_map(|kind| self.index.oldest(slots, ByPattern, message.widened(kind)))
            .min_by_key(|&id| slots[id].turn());
        if indexed.is_some() {
            return indexed;
        }
        while HAS_TABLES
            && self.recent_len > SHALLOW_LIST
            && !slots[self.recent.first()?].pattern().accepts(message)
        {
            self.index_oldest(slots);
        }
        self.recent.iter(slots).find(|&id| slots[id].pattern().accepts(message))
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn index_oldest(&mut self, slots: &mut impl Slots<T>) {
        let Some(id) = self.recent.first() else { return };
        self.remove_recent(slots, id);
        self.index.make_room(slots, ByPattern);
        self.index(slots, id);
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn index(&mut self, slots: &mut impl Slots<T>, id: Id<T>) {
        self.indexed_by_kind[slots[id].pattern().kind().0] += 1;
        self.indexed_len += 1;
        self.last_turn += 1;
        slots[id].set_turn(self.last_turn);
        self.index.push_in_room(slots, ByPattern, id);
    }
}
