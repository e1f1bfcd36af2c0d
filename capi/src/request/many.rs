//! Arrays of requests.
//!
//! Every body here is unsafe because `count` must be the length of its arrays.

use super::{Ending, act, has_ended, id, is_over, take_success, try_id};
use crate::engine::{self, Engine};
use crate::prelude::*;
use dunlin::raw::{Need, Progress, RequestId};
use objects::{error_code, job, raise};
use std::cell::Cell;

const REQUESTS_PER_POLL: usize = 16;
/// Up to here it costs less to look at all requests after each poll than to have the engine watch them.
const MAX_UNWATCHED: usize = 16;

/// The program's array. The `MPI_Request_get_status_*` calls only look at it.
pub enum Requests<'a> {
    Ending(&'a mut [MPI_Request]),
    Looking(&'a [MPI_Request]),
}

/// Why a call on all the requests of an array waits no longer.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    AllOver,
    Failure,
    /// Of the wildcard receive at this index. It is reported even if another thread has meanwhile set that going again.
    Interruption(usize),
}

impl Requests<'_> {
    #[inline(always)]
    fn handles(&self) -> &[MPI_Request] {
        match self {
            Self::Ending(handles) => handles,
            Self::Looking(handles) => handles,
        }
    }

    #[inline(always)]
    fn end(&mut self, engine: &mut Engine, index: usize) -> Ending {
        match (try_id(self.handles()[index]), self) {
            (None, _) => Ending::Inactive,
            (Some(id), _) if engine.is_pending(id) => Ending::Pending,
            (Some(id), Self::Ending(handles)) => Ending::take(engine, id, &mut handles[index]),
            (Some(id), Self::Looking(_)) => Ending::peek(engine, id),
        }
    }

    /// Refuses a bad handle before anything has been done to the others.
    #[inline(always)]
    fn checked(self) -> Result<Self> {
        let bad = engine::with(|engine| {
            let is_live = |handle| try_id(handle).is_some_and(|id| engine.progress(id).is_ok());
            self.handles().iter().copied().find(|&handle| handle != MPI_REQUEST_NULL && !is_live(handle))
        });
        bad.map_or(Ok(self), |handle| Err(Failure::invalid(handle)))
    }

    #[inline(always)]
    fn ids(&self) -> impl Iterator<Item = (usize, RequestId)> {
        self.handles().iter().enumerate().filter_map(|(index, &handle)| Some((index, try_id(handle)?)))
    }

    /// The first that is complete; or `Some(None)` if none is active.
    #[inline(always)]
    fn first_complete(&self, engine: &Engine) -> Option<Option<usize>> {
        let mut any_pending = false;
        for (index, id) in self.ids() {
            match engine.progress(id) {
                Ok(Progress::Pending) => any_pending = true,
                Ok(Progress::Inactive) => {}
                _ => return Some(Some(index)),
            }
        }
        (!any_pending).then_some(None)
    }

    fn needs(&self, need: &mut dyn FnMut(Need)) {
        self.ids().for_each(|(_, id)| need(Need::Request(id)));
    }

    #[inline(always)]
    fn wait_for_first(&self, call: &'static str) -> Option<usize> {
        engine::wait_in(call, |need| self.needs(need), self.first_over())
    }

    /// Ends a wait with the [first that is complete](Self::first_complete).
    #[inline(always)]
    pub fn first_over(&self) -> impl FnMut(&mut Engine) -> Option<Option<usize>> + Send {
        let mut ends = None;
        move |engine| {
            let is_long = self.handles().len() > MAX_UNWATCHED;
            if is_long && ends.replace(engine.watched_ends()) == ends {
                return None;
            }
            self.first_complete(engine).or_else(|| {
                if is_long {
                    self.ids().for_each(|(_, id)| engine.watch(id));
                }
                let mut pending = self.ids().filter(|&(_, id)| engine.is_pending(id)).peekable();
                let &(index, id) = pending.peek()?;
                let none_can_match = pending.all(|(_, id)| engine.cannot_match(id));
                (none_can_match && is_over(engine, id)).then_some(Some(index))
            })
        }
    }

    /// Ends a wait or a test, once all are over or one has failed.
    #[inline(always)]
    pub fn all_over_or_one_failed(
        &self,
        is_over: fn(&mut Engine, RequestId) -> bool,
    ) -> impl FnMut(&mut Engine) -> Option<Stop> + Send {
        let (handles, mut next, mut watch) = (self.handles(), 0, FailureWatch::default());
        move |engine| {
            next += handles[next..]
                .iter()
                .take_while(|&&it| {
                    try_id(it).is_none_or(|id| is_over(engine, id) && !engine.is_interrupted(id))
                })
                .count();
            if next == handles.len() { Some(Stop::AllOver) } else { watch.find(engine, handles, is_over) }
        }
    }

    #[inline(always)]
    fn end_one(mut self, found: Option<usize>, index: Out<c_int>, status: Out<MPI_Status>) -> Result {
        index.set(found.map_or(MPI_UNDEFINED, |found| found as c_int))?;
        let Some(found) = found else {
            status.offer(MPI_Status::EMPTY);
            return Ok(());
        };
        let ending = engine::with(|engine| match self.end(engine, found) {
            Ending::Pending => Ending::resumed(engine, self.handles()[found]),
            ending => ending,
        });
        ending.report(status)
    }

    /// Ends the requests from `first` on that `pick` accepts, into consecutive statuses. Returns how many.
    #[inline(never)]
    unsafe fn end_each(
        &mut self,
        (first, stop): (usize, Stop),
        statuses: Out<MPI_Status>,
        mut pick: impl FnMut(&Engine, usize, MPI_Request) -> bool,
    ) -> (usize, Result) {
        let (mut next, mut ended, mut failures, mut pending) = (first, first, Vec::new(), Vec::new());
        // SAFETY: there is a status for each request, and `ended` never passes `next`.
        let status = |index| unsafe { statuses.at(index) };
        // The lock is let go only for a request that needs more than its status written.
        while let Some(other) = engine::with(|engine| {
            while let Some(&handle) = self.handles().get(next) {
                next += 1;
                if pick(engine, next - 1, handle) {
                    ended += 1;
                    if stop == Stop::Interruption(next - 1)
                        && !try_id(handle).is_some_and(|id| engine.is_interrupted(id))
                    {
                        return Some(Ending::resumed(engine, handle));
                    }
                    match self.end(engine, next - 1) {
                        Ending::Succeeded(found) => status(ended - 1).report(found.into()),
                        Ending::Pending => pending.push((ended - 1, MPI_ERR_PENDING)),
                        other => return Some(other),
                    }
                }
            }
            None
        }) {
            if let Err(failure) = other.report(status(ended - 1)) {
                error_code::remember(failure.code(), &failure.to_string());
                failures.push((ended - 1, next - 1, failure));
            }
        }
        // `MPI_ERROR` is written only along with `MPI_ERR_IN_STATUS`, and then in every status.
        let successes = (0..if failures.is_empty() { 0 } else { ended }).map(|at| (at, MPI_SUCCESS));
        for (at, code) in
            successes.chain(pending).chain(failures.iter().map(|(at, _, failure)| (*at, failure.code())))
        {
            let _ = crate::status::set_error(status(at), code);
        }
        (
            ended,
            failures
                .into_iter()
                .next()
                .map_or(Ok(()), |(_, index, failure)| Err(raise::in_status(failure, index))),
        )
    }

    /// Ends the requests from `first` on, which are pending only if one has failed.
    unsafe fn end_all(mut self, first: usize, stop: Stop, statuses: Out<MPI_Status>) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.end_each((first, stop), statuses, |_, _, _| true) }.1
    }

    pub unsafe fn test_all(self, flag: Out<c_int>, statuses: Out<MPI_Status>) -> Result {
        let mut look = self.all_over_or_one_failed(|engine, id| !engine.is_pending(id));
        // Checking the handles took time in proportion to their number, so as many polls are due. With only one,
        // a loop on this call would take the square.
        let mut stop = engine::test(&mut look);
        for _ in 0..self.handles().len() / REQUESTS_PER_POLL {
            if stop.is_some() || !dunlin::Runtime::poll(job::mpi()) {
                break;
            }
            stop = engine::with(&mut look);
        }
        drop(look);
        flag.set((stop == Some(Stop::AllOver)).into())?;
        // SAFETY: the caller's promise.
        stop.map_or(Ok(()), |stop| unsafe { self.end_all(0, stop, statuses) })
    }

    pub fn test_any(self, index: Out<c_int>, flag: Out<c_int>, status: Out<MPI_Status>) -> Result {
        let found = engine::test(|engine| self.first_complete(engine));
        let flag = flag.checked()?;
        flag.set(found.is_some().into());
        let Some(found) = found else { return index.set(MPI_UNDEFINED) };
        self.end_one(found, index, status).inspect_err(|failure| flag.set(has_ended(failure).into()))
    }

    unsafe fn end_some(
        &mut self,
        any_active: bool,
        count: Out<c_int>,
        indices: Out<c_int>,
        statuses: Out<MPI_Status>,
    ) -> Result {
        let count = count.checked()?;
        if !any_active {
            count.set(MPI_UNDEFINED);
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let mut indices = unsafe { indices.slice(self.handles().len() as i64) }?.iter_mut();
        let pick = |engine: &Engine, index, handle| {
            try_id(handle).is_some_and(|id| engine.progress(id) == Ok(Progress::Complete))
                && indices.next().map(|place| *place = index as c_int).is_some()
        };
        // SAFETY: the caller's promise.
        let (ended, result) = unsafe { self.end_each((0, Stop::AllOver), statuses, pick) };
        count.set(ended as c_int);
        result
    }

    pub unsafe fn test_some(
        mut self,
        count: Out<c_int>,
        indices: Out<c_int>,
        statuses: Out<MPI_Status>,
    ) -> Result {
        dunlin::Runtime::poll(job::mpi());
        let any_active = engine::with(|engine| self.first_complete(engine)) != Some(None);
        // SAFETY: the caller's promise.
        unsafe { self.end_some(any_active, count, indices, statuses) }
    }
}

#[inline(always)]
pub unsafe fn ending<'a>(count: c_int, requests: Out<MPI_Request>) -> Result<Requests<'a>> {
    // SAFETY: the caller's promise.
    Requests::Ending(unsafe { requests.slice(count) }?).checked()
}

unsafe fn looking<'a>(count: c_int, requests: In<MPI_Request>) -> Result<Requests<'a>> {
    // SAFETY: the caller's promise.
    Requests::Looking(unsafe { requests.slice(count) }?).checked()
}

pub unsafe fn startall(count: c_int, requests: Out<MPI_Request>) -> Result {
    // SAFETY: the caller's promise.
    let requests = unsafe { ending(count, requests) }?;
    engine::with(|engine| {
        requests
            .handles()
            .iter()
            .try_for_each(|&handle| id(handle).and_then(|id| act(engine, id, |engine| engine.start(id))))
    })
}

pub unsafe fn waitall(count: c_int, requests: Out<MPI_Request>, statuses: Out<MPI_Status>) -> Result {
    // SAFETY: the caller's promise.
    let handles = unsafe { requests.slice(count) }?;
    Requests::Looking(handles).checked()?;
    let all = Shared(Cell::from_mut(handles).as_slice_of_cells(), statuses);
    // Successes are ended as they come, up to the first request that needs more.
    let mut has_looked = false;
    let (mut ended, mut over, mut watch, all) = (0, 0, FailureWatch::default(), &all);
    let stop = engine::wait_in(
        "MPI_Waitall",
        move |need| Requests::Looking(all.handles()).needs(need),
        #[inline(always)]
        |engine| {
            // Locals stay in registers, unlike what is captured.
            let (&Shared(cells, statuses), mut next) = (all, ended);
            while let Some(cell) = cells.get(next) {
                let mut handle = cell.get();
                let Some(found) = try_id(handle).and_then(|id| take_success(engine, id, &mut handle)) else {
                    break;
                };
                // SAFETY: there is a status for each request.
                unsafe { statuses.at(next) }.report(found.into());
                cell.set(handle);
                next += 1;
            }
            (ended, over) = (next, over.max(next));
            while let Some(cell) = cells.get(over) {
                if try_id(cell.get()).is_some_and(|id| !is_over(engine, id) || engine.is_interrupted(id)) {
                    // A wait that goes on asks again, so a look at them all can wait for that.
                    let has_polled = std::mem::replace(&mut has_looked, true);
                    return if has_polled { watch.find(engine, all.handles(), is_over) } else { None };
                }
                over += 1;
            }
            Some(Stop::AllOver)
        },
    );
    if ended == handles.len() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { Requests::Ending(handles).end_all(ended, stop, statuses) }
}

/// The arrays of a blocked call. Whichever thread has the engine may use them.
struct Shared<'a>(&'a [Cell<MPI_Request>], Out<MPI_Status>);

// SAFETY: their own thread is blocked, and the others take turns under the engine's lock.
unsafe impl Sync for Shared<'_> {}

impl Shared<'_> {
    /// No handle is set while the result is in use.
    fn handles(&self) -> &[MPI_Request] {
        // SAFETY: a cell is laid out as its value, and the rule above.
        unsafe { &*(std::ptr::from_ref(self.0) as *const [MPI_Request]) }
    }
}

/// Finds out whether a request of an array has failed, with a look at them all only when one may have.
#[derive(Default)]
struct FailureWatch {
    failures: u32,
}

impl FailureWatch {
    #[inline(always)]
    fn find(
        &mut self,
        engine: &mut Engine,
        all: &[MPI_Request],
        is_over: fn(&mut Engine, RequestId) -> bool,
    ) -> Option<Stop> {
        if std::mem::replace(&mut self.failures, engine.failures()) == self.failures {
            return None;
        }
        let all = Requests::Looking(all);
        let (index, id) = all.ids().find(|&(_, id)| is_over(engine, id) && engine.has_failed(id))?;
        Some(if engine.is_interrupted(id) { Stop::Interruption(index) } else { Stop::Failure })
    }
}

pub unsafe fn waitany(
    count: c_int,
    requests: Out<MPI_Request>,
    index: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    // SAFETY: the caller's promise.
    let requests = unsafe { ending(count, requests) }?;
    index.checked()?;
    let found = requests.wait_for_first("MPI_Waitany");
    requests.end_one(found, index, status)
}

pub unsafe fn waitsome(
    count: c_int,
    requests: Out<MPI_Request>,
    ended: Out<c_int>,
    indices: Out<c_int>,
    statuses: Out<MPI_Status>,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let mut requests = ending(count, requests)?;
        loop {
            let any_active = requests.wait_for_first("MPI_Waitsome").is_some();
            requests.end_some(any_active, ended, indices, statuses)?;
            // Another thread may have set an interrupted receive going again.
            if ended.get()? != 0 {
                return Ok(());
            }
        }
    }
}

/// A family of tests, and the same for an array that is only looked at.
macro_rules! tests {
    ($($method:ident: $test:ident, $look:ident($($name:ident: $type:ty),*);)*) => {$(
        pub unsafe fn $test(count: c_int, requests: Out<MPI_Request>, $($name: $type),*) -> Result {
            // SAFETY: the caller's promise.
            unsafe { ending(count, requests)?.$method($($name),*) }
        }

        pub unsafe fn $look(count: c_int, requests: In<MPI_Request>, $($name: $type),*) -> Result {
            // SAFETY: the caller's promise.
            unsafe { looking(count, requests)?.$method($($name),*) }
        }
    )*};
}

tests! {
    test_all: testall, get_status_all(flag: Out<c_int>, statuses: Out<MPI_Status>);
    test_any: testany, get_status_any(index: Out<c_int>, flag: Out<c_int>, status: Out<MPI_Status>);
    test_some: testsome, get_status_some(ended: Out<c_int>, indices: Out<c_int>, statuses: Out<MPI_Status>);
}
