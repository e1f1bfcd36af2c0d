//! Containers over memory that the embedder lends. None of them touches a byte before it needs it.

#[allow(unsafe_code)]
mod arena;
#[allow(unsafe_code)]
mod heap;
mod list;
mod map;
mod pool;
mod table;

pub(crate) use arena::{Arena, Prefix};
#[cfg(feature = "fast")]
pub(crate) use heap::GRANULE;
pub(crate) use heap::{Chain, Heap, Lease};
pub(crate) use list::{Linked, Links, List, linked};
pub(crate) use map::Map;
pub(crate) use pool::{Entries, Id, MAX_ENTRIES, Pool, Slots};
pub(crate) use table::{Keyed, Table};
