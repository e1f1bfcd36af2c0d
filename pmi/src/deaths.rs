//! The lines by which Dunlin's launcher tells of deaths, and is asked to cause one. None of them gets a reply.

/// In the answer to `init`, if the job outlives deaths.
pub const OFFER: &str = "dunlin_keeps_going";
/// From a rank: it wants a [`NOTICE`] of each death, past ones too.
pub const WATCH: &str = "dunlin_watch";
/// From the launcher, at any time and in the same order to all ranks. With no `rank` the death is in another world. With
/// `cut=1` only its host is known to be out of reach.
pub const NOTICE: &str = "dunlin_died";
/// From one rank of each world: the number by which other worlds know it as a `job`.
pub const IDENTIFY: &str = "dunlin_identify";
/// From a rank: it has given up on this `rank` of this `job`, or with none of its own.
pub const EVICT: &str = "dunlin_evict";
