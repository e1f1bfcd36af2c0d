//! Streams pass the conformance suite through the table of callbacks, so that tests both.

use core::cell::RefCell;
use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::slice;
use std::boxed::Box;
use std::collections::VecDeque;
use std::io::Read;
use std::rc::Rc;
use std::vec::Vec;

use dunlin_core::Rank;
use dunlin_core::transport::{Peer, Sent, Sink, Transport};

use super::Streams;
use crate::CTransport;

/// Less than a frame, so that frames are queued.
const LINE_BYTES: usize = 100;

type Line = Rc<RefCell<VecDeque<u8>>>;

/// The lines from and to each rank.
type Ends = Vec<(Line, Line)>;

unsafe extern "C" fn read(ends: *mut c_void, peer: c_int, space: *mut u8, len: usize) -> isize {
    // SAFETY: a `Board` keeps its ends alive, and the space is ours during the call.
    let (ends, space) = unsafe { (&*ends.cast::<Ends>(), slice::from_raw_parts_mut(space, len)) };
    let line = &ends[peer as usize].0;
    let moved = line.borrow_mut().read(space).unwrap();
    if moved == 0 && Rc::strong_count(line) == 1 { -1 } else { moved as isize }
}

unsafe extern "C" fn write(ends: *mut c_void, peer: c_int, data: *const u8, len: usize) -> isize {
    // SAFETY: as above.
    let (ends, data) = unsafe { (&*ends.cast::<Ends>(), slice::from_raw_parts(data, len)) };
    let mut line = ends[peer as usize].1.borrow_mut();
    let moved = len.min(LINE_BYTES - line.len());
    line.extend(&data[..moved]);
    moved as isize
}

/// A transport that closes its lines when it is dropped.
struct Board {
    transport: CTransport,
    _ends: Rc<Ends>,
}

impl Transport for Board {
    fn frame_limit(&self, peer: Peer) -> usize {
        self.transport.frame_limit(peer)
    }

    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.transport.send(peer, len, fill)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        assert_eq!(self.transport.broken_rule(), None);
        self.transport.poll(sink)
    }

    fn leave(&mut self) -> bool {
        self.transport.leave()
    }
}

fn boards(ranks: usize) -> Vec<Board> {
    let lines = Vec::from_iter((0..ranks * ranks).map(|_| Line::default()));
    let line = |from: usize, to: usize| lines[from * ranks + to].clone();
    let board = |rank: usize| {
        let ends = Rc::new(Ends::from_iter((0..ranks).map(|peer| (line(peer, rank), line(rank, peer)))));
        let context = Rc::as_ptr(&ends).cast_mut().cast();
        let streams = Streams { context, read: Some(read), write: Some(write), idle: None };
        let (table, links) = (Box::new(MaybeUninit::uninit()), Box::new_uninit_slice(ranks - 1));
        // SAFETY: the board owns both the transport and its context.
        let transport = unsafe { streams.transport(Rank(rank as u32), Box::leak(table), Box::leak(links)) };
        Board { transport: transport.unwrap(), _ends: ends }
    };
    (0..ranks).map(board).collect()
}

dunlin_backends::conformance_tests!(frames: boards);
dunlin_backends::conformance_tests!(goodbye: boards);
dunlin_backends::conformance_tests!(death: boards);
