//! A stream of bytes to each peer, as the callbacks of a transport. So a program with its own links none of this.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr;

use dunlin_backends::stream::wire::HEADER_LEN;
use dunlin_backends::stream::{ByteStream, Closed, StreamTransport};
use dunlin_core::Rank;
use dunlin_core::transport::{Peer, Transport};

use crate::transport::{ANSWERS, CSink, CTransport, Callbacks, Idle, dunlin_frame_write};

#[cfg(test)]
mod tests;

const BUFFER: usize = 256;

/// C's `DUNLIN_STREAM_BYTES`.
pub const STREAM_BYTES: usize = 640;

type Read = unsafe extern "C" fn(*mut c_void, c_int, *mut u8, usize) -> isize;
type Write = unsafe extern "C" fn(*mut c_void, c_int, *const u8, usize) -> isize;

/// C's `dunlin_streams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Streams {
    pub context: *mut c_void,
    read: Option<Read>,
    write: Option<Write>,
    pub idle: Option<Idle>,
}

pub struct Stream {
    context: *mut c_void,
    peer: c_int,
    read: Read,
    write: Write,
}

pub type Link = StreamTransport<Stream, BUFFER>;

pub struct Links {
    /// In the order of the other ranks.
    links: &'static mut [Link],
    rank: Rank,
}

/// A count above what was asked for ends the stream too, since its bytes are then unknown.
fn moved(answer: isize, most: usize) -> Result<usize, Closed> {
    usize::try_from(answer).ok().filter(|&bytes| bytes <= most).ok_or(Closed)
}

impl ByteStream for Stream {
    fn read(&mut self, space: &mut [u8]) -> Result<usize, Closed> {
        // SAFETY: the promise of `Streams::transport`.
        moved(unsafe { (self.read)(self.context, self.peer, space.as_mut_ptr(), space.len()) }, space.len())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed> {
        // SAFETY: as above.
        moved(unsafe { (self.write)(self.context, self.peer, bytes.as_ptr(), bytes.len()) }, bytes.len())
    }
}

impl Streams {
    /// The transport of `rank`, with a place in `links` for each other rank.
    ///
    /// # Safety
    ///
    /// While the result exists, the callbacks must be sound to call as `dunlin.h` describes.
    pub unsafe fn transport(
        self,
        rank: Rank,
        table: &'static mut MaybeUninit<Links>,
        links: &'static mut [MaybeUninit<Link>],
    ) -> Result<CTransport, &'static str> {
        let Self { context, read: Some(read), write: Some(write), .. } = self else {
            return Err("streams need both `read` and `write`");
        };
        let size = links.len() as u32 + 1;
        for (link, peer) in links.iter_mut().zip((0..).filter(|&peer| peer != rank.0)) {
            link.write(Link::new(Stream { context, peer: peer as c_int, read, write }, Peer(peer)));
        }
        // SAFETY: the loop has written them all.
        let links = unsafe { &mut *(ptr::from_mut(links) as *mut [Link]) };
        let callbacks = Callbacks {
            context: ptr::from_mut(table.write(Links { links, rank })).cast(),
            frame_limit: BUFFER - HEADER_LEN,
            send: Some(send),
            poll: Some(poll),
            leave: Some(leave),
            idle: None,
        };
        // SAFETY: the context is the table that these callbacks expect, and nothing else refers to it.
        unsafe { CTransport::new(callbacks, rank, size) }
    }
}

unsafe extern "C" fn send(table: *mut c_void, peer: c_int, len: usize, frame: *mut c_void) -> c_int {
    // SAFETY: `transport` made it the context, and a `CTransport` runs one callback at a time.
    let Links { links, rank } = unsafe { &mut *table.cast() };
    let peer = Peer(peer as u32);
    let link = &mut links[peer.index() - usize::from(peer.0 > rank.0)];
    // SAFETY: the frame is the one that we were given, and the space has its length.
    let sent = link.send(peer, len, |space| unsafe { dunlin_frame_write(frame.cast(), space.as_mut_ptr()) });
    ANSWERS.iter().take_while(|&&answer| answer != sent).count() as c_int
}

unsafe extern "C" fn poll(table: *mut c_void, sink: *mut c_void) -> bool {
    // SAFETY: as in `send`, and the sink is ours during the call.
    let (Links { links, .. }, sink) = unsafe { (&mut *table.cast(), &mut *sink.cast::<CSink>()) };
    links.iter_mut().fold(false, |has_worked, link| link.poll(sink) | has_worked)
}

unsafe extern "C" fn leave(table: *mut c_void) -> bool {
    // SAFETY: as in `send`.
    let Links { links, .. } = unsafe { &mut *table.cast() };
    links.iter_mut().fold(true, |have_left, link| link.leave() & have_left)
}
