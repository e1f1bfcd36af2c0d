//! The names under which a report of a hang shows calls and communicators.
//!
//! The calls that programs make most hand their names to their waits, which costs nothing until they block.
//! The others share bodies, or block several times over, so their exports note the name for the thread.

use crate::attributes::Caching;
use crate::engine;
use crate::handle::Handle;
use dunlin::raw::CommId;
use std::cell::Cell;

thread_local! {
    static CALL: Cell<&'static str> = const { Cell::new("an MPI call") };
}

/// Runs the body of a call. A callback may make calls of its own meanwhile.
pub fn in_call<R>(name: &'static str, body: impl FnOnce() -> R) -> R {
    let outer = CALL.replace(name);
    let result = body();
    CALL.set(outer);
    result
}

/// The name that [`in_call`] has noted.
pub fn call() -> &'static str {
    CALL.get()
}

/// It runs while the engine is borrowed. No lock that it takes is ever held during a use of the engine.
pub fn comm_name(comm: CommId) -> Option<String> {
    let handle = engine::comm_handle(comm);
    let given = handle.with_cache(|attributes| Ok(attributes.name())).ok().flatten();
    given.map(|name| String::from_utf8_lossy(&name).into_owned()).or(handle.name().map(str::to_owned))
}
