//! A queue for each key: the table finds a queue's head, and the queue is a ring through its entries.

use super::{HAS_TABLES, Key};
use crate::memory::{Arena, Id, Keyed, Slots, Table};

/// An entry's place in one [`Index`].
pub(crate) struct Hook<T> {
    previous: Option<Id<T>>,
    next: Option<Id<T>>,
    /// For a queue's head, the next head in its bucket.
    chain: Option<Id<T>>,
}

impl<T> Hook<T> {
    pub const NONE: Self = Self { previous: None, next: None, chain: None };
}

/// Says under which key, and by which hook, an entry goes into an index.
pub(super) trait View<T>: Copy {
    fn key(self, entry: &T) -> Key;
    fn hook(self, entry: &T) -> &Hook<T>;
    fn hook_mut(self, entry: &mut T) -> &mut Hook<T>;
}

#[derive(Clone, Copy)]
struct Heads<V>(V);

impl<T, V: View<T>> Keyed<T> for Heads<V> {
    type Key = Key;

    #[inline]
    fn key(self, entry: &T) -> Key {
        self.0.key(entry)
    }

    #[inline]
    fn hash(key: Key) -> u32 {
        key.hash()
    }

    #[inline]
    fn chain(self, entry: &T) -> Option<Id<T>> {
        self.0.hook(entry).chain
    }

    #[inline]
    fn set_chain(self, entry: &mut T, next: Option<Id<T>>) {
        self.0.hook_mut(entry).chain = next;
    }
}

pub(super) struct Index<'m, T>(Table<'m, T>);

impl<'m, T> Index<'m, T> {
    pub const fn bytes_for(entries: usize) -> usize {
        if HAS_TABLES { Table::<T>::bytes_for(entries) } else { 0 }
    }

    pub fn new(arena: &mut Arena<'m>, entries: usize) -> Option<Self> {
        if HAS_TABLES { Table::new(arena, entries).map(Self) } else { Some(Self(Table::empty())) }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn oldest(&self, slots: &impl Slots<T>, view: impl View<T>, key: Key) -> Option<Id<T>> {
        self.0.find(slots, Heads(view), key)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.0.has_room()
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn make_room(&mut self, slots: &mut impl Slots<T>, view: impl View<T>) {
        self.0.make_room(slots, Heads(view));
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn push(&mut self, slots: &mut impl Slots<T>, view: impl View<T>, id: Id<T>) {
        self.make_room(slots, view);
        self.push_in_room(slots, view, id);
    }

    /// The same, without making the table grow.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn push_in_room(&mut self, slots: &mut impl Slots<T>, view: impl View<T>, id: Id<T>) {
        *view.hook_mut(&mut slots[id]) = Hook::NONE;
        let Some(head) = self.0.find_or_insert(slots, Heads(view), id) else { return };
        // An entry that is alone in its queue has no neighbours.
        let tail = view.hook_mut(&mut slots[head]).previous.replace(id).unwrap_or(head);
        view.hook_mut(&mut slots[tail]).next = Some(id);
        *view.hook_mut(&mut slots[id]) = Hook { previous: Some(tail), next: Some(head), chain: None };
    }

    /// Removes the oldest entry with a key, if it is `wanted`.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn take_oldest(
        &mut self,
        slots: &mut impl Slots<T>,
        view: impl View<T>,
        key: Key,
        wanted: impl FnOnce(&T) -> bool,
    ) -> Option<Id<T>> {
        let found = self.0.locate(slots, Heads(view), key).filter(|found| wanted(&slots[found.id]))?;
        let (id, next) = (found.id, leave_queue(slots, view, found.id));
        self.0.replace_found(slots, Heads(view), found, next);
        Some(id)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn remove(&mut self, slots: &mut impl Slots<T>, view: impl View<T>, id: Id<T>) {
        let next = leave_queue(slots, view, id);
        self.0.replace(slots, Heads(view), id, next);
    }
}

/// Returns the entry that followed it.
#[cfg_attr(feature = "fast", inline(always))]
fn leave_queue<T>(slots: &mut impl Slots<T>, view: impl View<T>, id: Id<T>) -> Option<Id<T>> {
    let Hook { previous, next, .. } = *view.hook(&slots[id]);
    if let (Some(previous), Some(next)) = (previous, next) {
        let two_remain = previous != next;
        view.hook_mut(&mut slots[previous]).next = two_remain.then_some(next);
        view.hook_mut(&mut slots[next]).previous = two_remain.then_some(previous);
    }
    next
}
