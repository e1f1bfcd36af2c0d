//! All that lies beyond the job's shared memory: its other hosts, and the guests.

use dunlin_backends::router::{Route, Router, Routes};
use dunlin_core::transport::{Peer, Wake};

use super::Guests;
use crate::remote::Remote;

pub(crate) type Beyond = Router<Remote, Guests, Boundary>;

/// Where the job's ranks end and the guests begin.
pub(crate) struct Boundary {
    job_size: u32,
    watched: Option<i32>,
}

impl Boundary {
    pub fn new(job_size: u32) -> Self {
        Self { job_size, watched: None }
    }
}

impl Routes for Boundary {
    #[inline]
    fn route(&self, peer: Peer) -> Route {
        peer.0.checked_sub(self.job_size).map_or(Route::First(peer), |guest| Route::Second(Peer(guest)))
    }

    #[inline]
    fn peer(&self, route: Route) -> Peer {
        match route {
            Route::First(peer) => peer,
            Route::Second(guest) => Peer(self.job_size + guest.0),
        }
    }

    /// The guests' descriptor is a set already, and the kernel lets sets nest only a few deep.
    fn join_descriptors(&mut self, remote: i32, guests: i32) -> Wake {
        match super::include(guests, Wake::Descriptor(remote), &mut self.watched) {
            Wake::Arranged => Wake::Descriptor(guests),
            other => other,
        }
    }
}
