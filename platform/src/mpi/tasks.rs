//! The wakers of the futures that sleep while an event loop drives the engine.
//!
//! A future that is dropped leaves its waker here. Its request is then no longer pending, so the next look
//! wakes it for nothing and lets it go. The tables grow to the most that have slept at once, and stay so.

use std::mem;
use std::task::Waker;

use dunlin_core::raw::RequestId;

#[derive(Default)]
pub struct Tasks {
    on_requests: Vec<(RequestId, Waker)>,
    /// By a request's slot: its place in `on_requests`, if the entry there has that slot.
    places: Vec<u32>,
    /// Probes, which have no request.
    on_anything: Vec<Waker>,
    spare: Vec<Waker>,
}

/// The bits of an id that tell live requests apart.
fn slot(request: RequestId) -> usize {
    request.bits() as usize % (1 << 23)
}

impl Tasks {
    /// Returns the waker that this one replaces.
    pub fn add(&mut self, request: Option<RequestId>, waker: &Waker) -> Option<Waker> {
        let Some(request) = request else {
            if !self.on_anything.iter().any(|known| known.will_wake(waker)) {
                self.on_anything.push(waker.clone());
            }
            return None;
        };
        if self.places.len() <= slot(request) {
            self.places.resize(slot(request) + 1, 0);
        }
        let (place, entry) = (&mut self.places[slot(request)], (request, waker.clone()));
        match self.on_requests.get_mut(*place as usize).filter(|(known, _)| slot(*known) == slot(request)) {
            Some(known) => Some(mem::replace(known, entry).1),
            None => {
                *place = self.on_requests.len() as u32;
                self.on_requests.push(entry);
                None
            }
        }
    }

    /// Takes the wakers of all probes, and of the requests that can go on, if there are any.
    pub fn take_due(&mut self, can_go_on: impl Fn(RequestId) -> bool) -> Option<Vec<Waker>> {
        self.spare.append(&mut self.on_anything);
        for place in (0..self.on_requests.len()).rev() {
            if can_go_on(self.on_requests[place].0) {
                self.spare.push(self.on_requests.swap_remove(place).1);
                if let Some(&(moved, _)) = self.on_requests.get(place) {
                    self.places[slot(moved)] = place as u32;
                }
            }
        }
        (!self.spare.is_empty()).then(|| mem::take(&mut self.spare))
    }

    /// Takes back the emptied list, so that the next needs no allocation.
    pub fn recycle(&mut self, due: Vec<Waker>) {
        self.spare = due;
    }
}
