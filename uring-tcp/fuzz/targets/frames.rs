//! What a connection carries: any frames at all, to an engine that has sends and receives pending.

#![no_main]

use std::mem::MaybeUninit;

use dunlin_core::datatype::BufferMut;
use dunlin_core::raw::CommId;
use dunlin_core::transport::{MIN_FRAME_LIMIT, Peer, Sent, Sink, Transport};
use dunlin_core::{Engine, Job, Limits, Rank, SendMode, Tag};

/// Each frame follows a byte that gives its length.
struct Script<'a>(&'a [u8]);

impl Transport for Script<'_> {
    fn frame_limit(&self, _: Peer) -> usize {
        MIN_FRAME_LIMIT
    }

    fn send(&mut self, _: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        fill(&mut [0; MIN_FRAME_LIMIT][..len]);
        Sent::Gone
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let [len, rest @ ..] = self.0 else { return false };
        let frame;
        (frame, self.0) = rest.split_at(rest.len().min((*len).into()));
        sink.frame(Peer(1), frame);
        true
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut buffers = [8, 8, 300, 300].map(|len| vec![0u8; len]);
    let mut memory = [MaybeUninit::uninit(); Limits::SMALL.bytes()];
    let mut engine = Engine::new(&mut memory, Limits::SMALL, Job::new(Rank(0), 2), Script(bytes)).unwrap();
    for (index, buffer) in buffers.iter_mut().enumerate() {
        // SAFETY: the buffers outlive the engine, and nothing else touches them.
        let buffer = unsafe { BufferMut::bytes(buffer.as_mut_ptr(), buffer.len()) };
        match index % 2 {
            0 => engine.start_receive(CommId::WORLD, Rank::ANY, Tag::ANY, buffer),
            _ => engine.start_send(CommId::WORLD, Rank(1), Tag(0), buffer.as_buffer(), SendMode::Synchronous),
        }
        .unwrap();
    }
    engine.collective(CommId::WORLD).barrier().unwrap();
    while engine.poll() {}
});
