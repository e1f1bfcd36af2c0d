//! Gives a meeting's shared memory to its members on one host, over abstract Unix sockets.
//!
//! Nobody waits here: the maker leaves the descriptor in each member's queue, and the member looks there
//! after the meeting's next round. One that finds nothing is reached by TCP.

use std::io;
use std::os::fd::OwnedFd;

use dunlin_shm::Segment;
use rustix::net::accept_with;

use crate::local_socket::{
    NONBLOCKING, connect, is_same_user, listening, receive_descriptor, send_segment, unbound,
};

/// Any user can call, so this many calls are looked at.
const MAX_CALLS: usize = 64;

/// Where a member takes the segment.
pub(super) struct Mailbox(OwnedFd);

impl Mailbox {
    fn name(nonce: u64) -> String {
        format!("dunlin-meeting-{nonce:016x}")
    }

    pub fn open(nonce: u64) -> io::Result<Self> {
        listening(&Self::name(nonce), NONBLOCKING).map(Self)
    }

    /// Leaves the segment in the mailbox with this nonce, if that is this user's.
    pub fn post(nonce: u64, segment: &Segment) -> io::Result<()> {
        let socket = connect(unbound(NONBLOCKING)?, &Self::name(nonce))?;
        if !is_same_user(&socket) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(send_segment(&socket, segment)?)
    }

    pub fn collect(self) -> Option<Segment> {
        let calls = std::iter::from_fn(|| accept_with(&self.0, NONBLOCKING).ok()).take(MAX_CALLS);
        calls.filter(is_same_user).find_map(|call| Segment::open(receive_descriptor(&call)?).ok())
    }
}
