use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use dunlin_backends::conformance;
use dunlin_backends::stream::wire::{GREETING, Garbled, Header, Kind};
use dunlin_backends::stream::{ByteStream, Closed, StreamTransport};
use dunlin_core::transport::{Loss, Peer, Sent, Transport};
use fastrand::Rng;

use crate::Record;

const BUFFER: usize = 128;
const LINE_BYTES: usize = 300;

type Line = Rc<RefCell<VecDeque<u8>>>;
type Serial = StreamTransport<Cable, BUFFER>;

/// One end of a cable that moves a random few bytes at a time.
struct Cable {
    incoming: Line,
    outgoing: Line,
    random: Rng,
}

impl ByteStream for Cable {
    fn read(&mut self, space: &mut [u8]) -> Result<usize, Closed> {
        let mut line = self.incoming.borrow_mut();
        if line.is_empty() && Rc::strong_count(&self.incoming) == 1 {
            return Err(Closed);
        }
        let len = space.len().min(line.len()).min(self.random.usize(1..=200));
        space.iter_mut().zip(line.drain(..len)).for_each(|(slot, byte)| *slot = byte);
        Ok(len)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed> {
        let mut line = self.outgoing.borrow_mut();
        let len = bytes.len().min(LINE_BYTES - line.len()).min(self.random.usize(..200));
        line.extend(&bytes[..len]);
        Ok(len)
    }
}

fn pair(seed: u64) -> Vec<Serial> {
    let lines = [Line::default(), Line::default()];
    let end = |rank: usize| {
        let (incoming, outgoing) = (lines[rank].clone(), lines[1 - rank].clone());
        Serial::new(Cable { incoming, outgoing, random: Rng::with_seed(seed) }, Peer(1 - rank as u32))
    };
    vec![end(0), end(1)]
}

#[test]
fn a_cable_passes_the_cases_for_two_ranks() {
    for seed in 0..20 {
        conformance::frames_of_every_size_arrive_in_order(|_| pair(seed));
        conformance::what_has_left_needs_no_more_polls(|_| pair(seed));
        conformance::a_steady_stream_is_drained(|_| pair(seed));
        conformance::an_idle_transport_says_so(|_| pair(seed));
        conformance::a_check_finds_a_dead_stranger(|_| pair(seed));
        conformance::both_ends_can_disconnect_at_once(|_| pair(seed));
    }
}

/// What a transport makes of these bytes and then the end of the stream.
fn receive(bytes: &[u8], seed: u64) -> (Vec<Vec<u8>>, Loss, Option<Garbled>) {
    let incoming = Rc::new(RefCell::new(bytes.iter().copied().collect()));
    let cable = Cable { incoming, outgoing: Line::default(), random: Rng::with_seed(seed) };
    let (mut transport, mut record) = (Serial::new(cable, Peer(1)), Record::default());
    for _ in 0..bytes.len() + 10 {
        transport.poll(&mut record);
    }
    let [(Peer(1), loss)] = record.losses[..] else { panic!("losses: {:?}", record.losses) };
    (record.frames.into_iter().map(|(_, frame)| frame).collect(), loss, transport.garbled())
}

/// The format, read in one piece.
fn oracle(bytes: &[u8]) -> (Vec<Vec<u8>>, Loss) {
    let mut frames = Vec::new();
    let Some(mut rest) = bytes.strip_prefix(b"DUNLIN\x01\x00") else { return (frames, Loss::Garbled) };
    while let Some((&[low, middle, high, kind], tail)) = rest.split_first_chunk() {
        let len = u32::from_le_bytes([low, middle, high, 0]) as usize;
        match (kind, len) {
            (2, 0) => return (frames, Loss::Left),
            (2, _) | (1, 0) | (_, 125..) => return (frames, Loss::Garbled),
            _ if len > tail.len() => break,
            (1, _) => frames.push(tail[..len].to_vec()),
            _ => return (frames, Loss::Garbled),
        }
        rest = &tail[len..];
    }
    (frames, Loss::Died)
}

#[test]
fn damaged_streams_read_the_same_however_they_are_cut() {
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let mut bytes = GREETING.to_vec();
        for _ in 0..random.usize(..8) {
            let longest = [4, BUFFER - 4][random.usize(..2)];
            let mut body = vec![0; random.usize(1..=longest)];
            random.fill(&mut body);
            bytes.extend(Header { kind: Kind::FRAME, len: body.len() }.to_bytes());
            bytes.extend(body);
        }
        bytes.extend(Header { kind: Kind::GOODBYE, len: 0 }.to_bytes());
        for _ in 0..random.usize(..4) {
            let at = random.usize(..bytes.len());
            bytes[at] ^= 1 << random.usize(..8);
        }
        if random.u8(..100) < 30 {
            bytes.truncate(GREETING.len() + random.usize(..bytes.len()));
        }
        let (frames, loss, _) = receive(&bytes, seed);
        assert_eq!((frames, loss), oracle(&bytes), "seed {seed}");
    }
}

#[test]
fn a_garbled_stream_names_the_cause() {
    assert_eq!(receive(b"GET /", 0).2, Some(Garbled::Greeting));
    assert_eq!(receive(b"DUNLIN\x02\x00", 0).2, Some(Garbled::Version(2)));
    let too_long = Header { kind: Kind::FRAME, len: 125 };
    assert_eq!(receive(b"DUNLIN\x01\x00\x7d\0\0\x01", 0).2, Some(Garbled::Length(too_long)));
}

#[test]
fn any_other_peer_is_unreachable() {
    let (mut ends, mut record) = (pair(0), Record::default());
    assert_eq!(ends[0].send(Peer(2), 1, |_| unreachable!()), Sent::Full);
    ends[0].poll(&mut record);
    assert_eq!(record.losses, [(Peer(2), Loss::Unreachable)]);
}
