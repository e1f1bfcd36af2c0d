//! Generalized requests, and those of files and of meetings with other jobs. The engine keeps the request, with the address of its callbacks.

use crate::prelude::*;
use crate::{engine, request};
use dunlin::raw::RequestId;
use objects::failure::Scope;
use objects::file::access::Ended;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

pub struct Callbacks {
    source: Source,
    /// The program has freed the request, so completing it ends it. Written under the engine's lock.
    is_freed: AtomicBool,
}

enum Source {
    Program {
        query: Option<MPI_Grequest_query_function>,
        free: Option<MPI_Grequest_free_function>,
        cancel: Option<MPI_Grequest_cancel_function>,
        /// The program's own pointer.
        state: usize,
    },
    /// An access to a file, with its outcome once it is over.
    File(OnceLock<Ended>),
    /// An accept or a connect on this communicator, with its failure if it has one.
    Meeting(MPI_Comm, OnceLock<(c_int, String)>),
}

fn check(code: c_int, callback: &'static str) -> Result {
    ensure!(code == MPI_SUCCESS, code, "the request's {callback} function returned {code}");
    Ok(())
}

impl Callbacks {
    /// The callbacks of a request, if it is a generalized one.
    #[inline(always)]
    pub fn of(engine: &engine::Engine, id: RequestId) -> Option<Arc<Self>> {
        let address = engine.general_data(id)? as *const Self;
        // SAFETY: `start` gave the request one count, which only `take` removes, along with the request.
        unsafe {
            Arc::increment_strong_count(address);
            Some(Arc::from_raw(address))
        }
    }

    /// Removes a generalized request that is complete.
    pub fn take(engine: &mut engine::Engine, id: RequestId) -> Option<Arc<Self>> {
        let address = engine.general_data(id)? as *const Self;
        engine.finish(id).ok()?;
        // SAFETY: the request's own count, and the request is gone.
        Some(unsafe { Arc::from_raw(address) })
    }

    /// Returns whether the request has ended, as it has if it was complete.
    pub fn free_request(&self, engine: &mut engine::Engine, id: RequestId) -> bool {
        self.is_freed.store(true, Ordering::Relaxed);
        Self::take(engine, id).is_some()
    }

    pub fn query(&self, status: Out<MPI_Status>) -> Result {
        let mut filled = MPI_Status::EMPTY;
        let queried = match self.source {
            Source::Program { query: Some(query), state, .. } => {
                // SAFETY: the program gave the function for this use, and no lock is held.
                check(unsafe { query(state as _, &mut filled) }, "query")
            }
            Source::Program { .. } => Ok(()),
            Source::File(ref ended) => ended.wait().bytes().map(|bytes| filled.private = bytes.to_ne_bytes()),
            Source::Meeting(comm, ref failure) => failure
                .get()
                .map_or(Ok(()), |(code, text)| Err(failure!(*code, "{text}").on(Scope::Comm(comm)))),
        };
        status.report(filled);
        queried
    }

    pub fn free(&self) -> Result {
        let Source::Program { free: Some(free), state, .. } = self.source else { return Ok(()) };
        // SAFETY: as in `query`.
        check(unsafe { free(state as _) }, "free")
    }

    pub fn cancel(&self, is_complete: bool) -> Result {
        let Source::Program { cancel: Some(cancel), state, .. } = self.source else { return Ok(()) };
        // SAFETY: as in `query`.
        check(unsafe { cancel(state as _, is_complete.into()) }, "cancel")
    }
}

fn make(source: Source, request: Out<MPI_Request>) -> Result<Arc<Callbacks>> {
    let callbacks = Arc::new(Callbacks { source, is_freed: AtomicBool::new(false) });
    request::make(request, |engine| engine.start_general(Arc::as_ptr(&callbacks) as usize))?;
    // The request owns this count from now on.
    let _ = Arc::into_raw(callbacks.clone());
    Ok(callbacks)
}

pub fn start(
    query: Option<MPI_Grequest_query_function>,
    free: Option<MPI_Grequest_free_function>,
    cancel: Option<MPI_Grequest_cancel_function>,
    state: *mut c_void,
    request: Out<MPI_Request>,
) -> Result {
    make(Source::Program { query, free, cancel, state: state as usize }, request).map(drop)
}

/// Makes the request of an access to a file, and returns what completes it.
pub fn start_access(request: Out<MPI_Request>) -> Result<impl FnOnce(Ended) + Send + use<>> {
    let (callbacks, id) = (make(Source::File(OnceLock::new()), request)?, engine::request(request.get()?)?);
    Ok(move |ended: Ended| {
        let Source::File(outcome) = &callbacks.source else { return };
        let outcome = outcome.get_or_init(|| ended);
        end(id).iter().flatten().for_each(|_| outcome.say_if_failed());
    })
}

/// The same for an accept or a connect.
pub fn start_meeting(
    comm: MPI_Comm,
    request: Out<MPI_Request>,
) -> Result<impl FnOnce(Result) + Send + use<>> {
    let (callbacks, id) =
        (make(Source::Meeting(comm, OnceLock::new()), request)?, engine::request(request.get()?)?);
    Ok(move |outcome: Result| {
        if let (Source::Meeting(_, kept), Err(failure)) = (&callbacks.source, outcome) {
            kept.get_or_init(|| (failure.code(), failure.to_string()));
        }
        // If the program has freed the request, nobody is left to hear.
        let _ = end(id);
    })
}

/// Completes a request, and returns its callbacks if the program has freed it.
fn end(id: RequestId) -> Result<Option<Arc<Callbacks>>> {
    engine::with(|engine| {
        engine.complete_general(id)?;
        let is_freed =
            Callbacks::of(engine, id).is_some_and(|callbacks| callbacks.is_freed.load(Ordering::Relaxed));
        Ok(is_freed.then(|| Callbacks::take(engine, id)).flatten())
    })
}

pub fn complete(request: MPI_Request) -> Result {
    let id = engine::request(request)?;
    let callbacks = engine::with(|engine| Callbacks::of(engine, id));
    ensure!(
        callbacks.is_none_or(|callbacks| matches!(callbacks.source, Source::Program { .. })),
        MPI_ERR_REQUEST,
        "the request is not a generalized one; wait for it"
    );
    end(id)?.map_or(Ok(()), |callbacks| callbacks.free())
}
