//! Waits for several requests at once.
//!
//! These functions only say which requests are over. Each one's own `wait` then returns at once, with its
//! buffers and its outcome, so requests of different types can be mixed.

use core::{mem, ptr};

use super::buffer::Buffers;
use super::{Construction, Persistent, Request};
use crate::raw::Need;
use crate::transport::Transport;
use crate::{Engine, RequestId, Runtime};

/// A [`Request`], a [`Persistent`] request or a [`Construction`], or a reference to one, or an `Option`.
///
/// `None` and inactive persistent requests are passed over. To mix types, use a slice of
/// `&dyn Waitable<R>`. The functions that take a slice panic if it mixes runtimes.
pub trait Waitable<R>: sealed::Watched<R> {}

impl<R, W: sealed::Watched<R> + ?Sized> Waitable<R> for W {}

pub(super) mod sealed {
    pub struct Watch<'a, R> {
        pub(in crate::api) runtime: &'a R,
        /// `None` if it was over when it started.
        pub(in crate::api) request: Option<crate::RequestId>,
    }

    pub trait Watched<R> {
        /// `None` if it is to be passed over. It only reads plain fields.
        fn watch(&self) -> Option<Watch<'_, R>>;
    }
}

use sealed::{Watch, Watched};

impl<R: Runtime, B: Buffers> Watched<R> for Request<'_, R, B> {
    #[inline]
    fn watch(&self) -> Option<Watch<'_, R>> {
        Some(Watch { runtime: self.0.runtime, request: self.0.request })
    }
}

impl<R: Runtime, B: Buffers> Watched<R> for Persistent<'_, R, B> {
    #[inline]
    fn watch(&self) -> Option<Watch<'_, R>> {
        self.is_active.then_some(Watch { runtime: self.pending.runtime, request: self.pending.request })
    }
}

impl<R: Runtime> Watched<R> for Construction<'_, R> {
    fn watch(&self) -> Option<Watch<'_, R>> {
        Some(Watch { runtime: self.runtime, request: Some(self.creation.request) })
    }
}

impl<R, W: Watched<R>> Watched<R> for Option<W> {
    #[inline]
    fn watch(&self) -> Option<Watch<'_, R>> {
        self.as_ref()?.watch()
    }
}

impl<R, W: Watched<R> + ?Sized> Watched<R> for &W {
    #[inline]
    fn watch(&self) -> Option<Watch<'_, R>> {
        W::watch(self)
    }
}

/// Requests of one runtime, of which at least one is active.
pub(super) struct Watchlist<'a, R, W> {
    pub runtime: &'a R,
    requests: &'a [W],
}

// SAFETY: another thread gets it only in the closure of a `wait`, for which the owner is blocked. There it
// reads the requests' plain fields, and does not call the runtime.
unsafe impl<R, W> Sync for Watchlist<'_, R, W> {}

impl<'a, R: Runtime, W: Waitable<R>> Watchlist<'a, R, W> {
    #[inline]
    pub fn new(requests: &'a [W]) -> Option<Self> {
        let mut runtimes = requests.iter().filter_map(|request| Some(request.watch()?.runtime));
        let runtime = runtimes.next()?;
        assert!(runtimes.all(|other| ptr::eq(runtime, other)), "the requests belong to several runtimes");
        Some(Self { runtime, requests })
    }

    fn active(&self, from: usize) -> impl Iterator<Item = (usize, Option<RequestId>)> {
        (from..).zip(&self.requests[from..]).filter_map(|(index, one)| Some((index, one.watch()?.request)))
    }

    fn needs(&self, need: &mut dyn FnMut(Need)) {
        self.active(0).filter_map(|(_, request)| request).map(Need::Request).for_each(need);
    }

    fn find(&self, mut is_it: impl FnMut(RequestId) -> bool) -> Option<usize> {
        self.active(0).find(|(_, request)| request.is_some_and(&mut is_it)).map(|(index, _)| index)
    }

    /// Writes the indices of those that are over, and returns how many.
    fn find_over<T: Transport>(&self, engine: &Engine<'_, T>, indices: &mut [usize]) -> usize {
        let over = self.active(0).filter(|(_, request)| request.is_none_or(|id| !engine.is_pending(id)));
        indices.iter_mut().zip(over).map(|(slot, (index, _))| *slot = index).count()
    }

    /// Whether all from `next` on are over. If not, `next` becomes the first that is pending.
    #[inline]
    pub fn are_over<T: Transport>(&self, engine: &mut Engine<'_, T>, next: &mut usize) -> bool {
        let pending = self.active(*next).find(|(_, request)| request.is_some_and(|id| !engine.is_over(id)));
        pending.map(|(index, _)| *next = index).is_none()
    }

    /// Ends a wait once it has [found](Self::find_over) some.
    #[inline]
    pub fn some_over(
        &self,
        indices: &mut [usize],
    ) -> impl FnMut(&mut Engine<'_, R::Transport>) -> Option<usize> + Send {
        let mut ends = None;
        move |engine| {
            if ends.replace(engine.watched_ends()) == ends {
                return None;
            }
            let mut ids = self.active(0).map(|(_, request)| request);
            // While one can still end by itself, the caller may yet cancel those whose source has left.
            if ids.all(|request| request.is_some_and(|id| engine.cannot_match(id))) {
                self.active(0).filter_map(|(_, request)| request).for_each(|id| engine.give_up(id));
            }
            let found = self.find_over(engine, indices);
            if found == 0 {
                self.active(0).filter_map(|(_, request)| request).for_each(|id| engine.watch(id));
            }
            Some(found).filter(|&found| found > 0)
        }
    }

    #[inline]
    fn test<O>(&self, mut look: impl FnMut(&Engine<'_, R::Transport>) -> Option<O>) -> Option<O> {
        // SAFETY: a shared engine changes nothing.
        unsafe { self.runtime.test(|engine| look(engine)) }
    }
}

/// Blocks until all of the requests are over, or one has failed. It returns the index of that one, and the
/// others may then still be pending.
pub fn wait_all<R: Runtime>(requests: &[impl Waitable<R>]) -> Option<usize> {
    let list = &Watchlist::new(requests)?;
    let (mut next, mut failures) = (0, 0);
    // SAFETY: the requests are the caller's, and none is finished here.
    unsafe {
        list.runtime.wait_in(
            "wait_all",
            |need| list.needs(need),
            |engine| {
                let are_over = list.are_over(engine, &mut next);
                if mem::replace(&mut failures, engine.failures()) != failures {
                    let has_failed = |id| engine.is_over(id) && engine.has_failed(id);
                    if let Some(index) = list.find(has_failed) {
                        return Some(Some(index));
                    }
                }
                are_over.then_some(None)
            },
        )
    }
}

/// Blocks until one of the requests is over, and returns its index. `None` if there is none to wait for.
///
/// ```
/// use dunlin::{Rank, Tag};
///
/// let mpi = dunlin::init()?;
/// let me = mpi.self_comm();
/// let mut requests = Vec::new();
/// for tag in 0..3 {
///     requests.push(me.receive(Box::new(0), Rank(0), Tag(tag)).start()?);
///     me.send(&tag, Rank(0), Tag(tag)).run()?;
/// }
/// while let Some(index) = dunlin::wait_any(&requests) {
///     let (value, status) = requests.swap_remove(index).wait()?;
///     assert_eq!(Tag(*value), status.tag);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn wait_any<R: Runtime>(requests: &[impl Waitable<R>]) -> Option<usize> {
    wait_some(requests, &mut [0]).first().copied()
}

/// Blocks until at least one of the requests is over, and returns the indices of as many such as `indices`
/// holds, in rising order. They are none if there is none to wait for.
pub fn wait_some<'i, R: Runtime>(requests: &[impl Waitable<R>], indices: &'i mut [usize]) -> &'i [usize] {
    let Some(list) = &Watchlist::new(requests).filter(|_| !indices.is_empty()) else { return &[] };
    // SAFETY: the requests are the caller's, and none is finished here.
    let found =
        unsafe { list.runtime.wait_in("wait_some", |need| list.needs(need), list.some_over(indices)) };
    &indices[..found]
}

/// Whether all of the requests are over, after one poll if they were not.
#[inline]
pub fn test_all<R: Runtime>(requests: &[impl Waitable<R>]) -> bool {
    Watchlist::new(requests).is_none_or(|list| {
        list.test(|engine| {
            list.active(0).all(|(_, request)| request.is_none_or(|id| !engine.is_pending(id))).then_some(())
        })
        .is_some()
    })
}

/// Polls once, and returns the index of a request that is over, if there is one.
pub fn test_any<R: Runtime>(requests: &[impl Waitable<R>]) -> Option<usize> {
    test_some(requests, &mut [0]).first().copied()
}

/// Polls once, and returns the indices of as many requests that are over as `indices` holds.
pub fn test_some<'i, R: Runtime>(requests: &[impl Waitable<R>], indices: &'i mut [usize]) -> &'i [usize] {
    let found = Watchlist::new(requests).map(|list| {
        // A request that is over already must not keep the others from moving.
        list.runtime.poll();
        // SAFETY: a shared engine changes nothing.
        unsafe { list.runtime.with(|engine| list.find_over(engine, indices)) }
    });
    &indices[..found.unwrap_or(0)]
}
