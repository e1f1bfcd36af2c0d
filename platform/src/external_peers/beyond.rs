//! All that lies beyond the job's shared memory: its other hosts, and the external peers.

use dunlin_backends::router::{Route, Router, Routes};
use dunlin_core::transport::{Peer, Wake};

use super::ExternalPeers;
use crate::remote::Remote;

pub(crate) type Beyond = Router<Remote, ExternalPeers, Boundary>;

/// Where the job's ranks end and the external peers begin.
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
        peer.0
            .checked_sub(self.job_size)
            .map_or(Route::First(peer), |external_peer| Route::Second(Peer(external_peer)))
    }

    #[inline]
    fn peer(&self, route: Route) -> Peer {
        match route {
            Route::First(peer) => peer,
            Route::Second(external_peer) => Peer(self.job_size + external_peer.0),
        }
    }

    /// The external peers' descriptor is a set already, and the kernel lets sets nest only a few deep.
    fn join_descriptors(&mut self, remote: i32, external_peers: i32) -> Wake {
        match super::include(external_peers, Wake::Descriptor(remote), &mut self.watched) {
            Wake::Arranged => Wake::Descriptor(external_peers),
            other => other,
        }
    }
}
