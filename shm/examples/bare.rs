//! Times the transport alone, between two processes: `cargo run --release --example bare [CASE:BYTES...]`.
//!
//! A case is `pingpong` or `stream`, then `-pieces` or `-copy` for the two ways of a large message. Frames
//! have the engine's headers and handshakes, but there is no matching.

use std::hint::spin_loop;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Instant;
use std::{env, io};

use dunlin_core::transport::{Flow, Loss, Moved, Peer, Region, Sent, Sink, Ticket, Transfer, Transport};
use dunlin_shm::{Options, Segment, Shm};

const DEFAULT_CASES: &str = "pingpong:8 pingpong:256 pingpong:4096 pingpong-pieces:65536 pingpong-copy:1048576 \
    pingpong-copy:16777216 stream:8 stream:4096 stream-pieces:65536 stream-copy:4194304";

const HEADER: usize = 20;
const PIECE_HEADER: usize = 8;

// The first byte of a frame.
const EAGER: u8 = 0;
const ANNOUNCE: u8 = 1;
const GRANT: u8 = 2;
const PIECE: u8 = 3;
const DONE: u8 = 4;

/// What has arrived and not been dealt with.
#[derive(Default)]
struct Arrivals {
    buffer: Vec<u8>,
    filled: usize,
    wanted: usize,
    tickets: Vec<Ticket>,
    grants: usize,
    dones: usize,
    moved: usize,
}

impl Arrivals {
    #[inline]
    fn append(&mut self, data: &[u8]) -> Flow {
        self.buffer[self.filled..][..data.len()].copy_from_slice(data);
        self.filled += data.len();
        if self.filled == self.wanted { Flow::Enough } else { Flow::More }
    }
}

impl Sink for Arrivals {
    #[inline]
    fn frame(&mut self, _: Peer, frame: &[u8]) -> Flow {
        let word = |at: usize| u64::from_ne_bytes(frame[at..at + 8].try_into().unwrap());
        match frame[0] {
            EAGER => return self.append(&frame[HEADER..]),
            PIECE => return self.append(&frame[PIECE_HEADER..]),
            ANNOUNCE => self.tickets.push(Ticket([word(HEADER), word(HEADER + 8)])),
            GRANT => self.grants += 1,
            _ => self.dones += 1,
        }
        Flow::Enough
    }

    fn drained(&mut self, _: Peer) {}

    fn moved(&mut self, _: Transfer, outcome: Moved) {
        assert_eq!(outcome, Moved::Whole, "cross-process copy is refused here");
        self.moved += 1;
    }

    fn lost(&mut self, _: Peer, loss: Loss) {
        assert_eq!(loss, Loss::Left);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Eager,
    Pieces,
    Copy,
}

struct Rank {
    shm: Shm,
    peer: Peer,
    arrivals: Arrivals,
    offers: Vec<Ticket>,
}

impl Rank {
    #[inline(always)]
    fn poll(&mut self) {
        if !self.shm.poll(&mut self.arrivals) {
            spin_loop();
        }
    }

    #[inline(always)]
    fn send_data(&mut self, kind: u8, start: usize, len: usize) {
        let header = if kind == PIECE { PIECE_HEADER } else { HEADER };
        loop {
            let fill = |frame: &mut [u8]| {
                frame[0] = kind;
                frame[header..].copy_from_slice(&self.arrivals.buffer[start..start + len]);
            };
            let sent = match kind {
                PIECE => self.shm.send_piece(self.peer, header + len, fill),
                _ => self.shm.send(self.peer, header + len, fill),
            };
            if sent != Sent::Full {
                return;
            }
            self.poll();
        }
    }

    fn signal(&mut self, kind: u8, Ticket(words): Ticket) {
        let fill = |frame: &mut [u8]| {
            frame[0] = kind;
            frame[HEADER..].copy_from_slice(words.map(u64::to_ne_bytes).as_flattened());
        };
        while self.shm.send(self.peer, HEADER + 16, fill) == Sent::Full {
            self.poll();
        }
    }

    fn take(&mut self, counter: fn(&mut Arrivals) -> &mut usize) {
        while *counter(&mut self.arrivals) == 0 {
            self.poll();
        }
        *counter(&mut self.arrivals) -= 1;
    }

    fn region(&mut self, index: usize, size: usize) -> Region {
        // SAFETY: the buffer is neither touched nor resized until the move is over.
        unsafe { Region::new(self.arrivals.buffer.as_mut_ptr().add(self.start() + index * size), size) }
    }

    /// Where the buffer's first whole page is.
    fn start(&self) -> usize {
        self.arrivals.buffer.as_ptr().align_offset(4096)
    }

    fn send(&mut self, way: Way, size: usize, window: usize) {
        let start = self.start();
        for index in 0..window {
            match way {
                Way::Eager => self.send_data(EAGER, start + index * size, size),
                Way::Pieces => self.signal(ANNOUNCE, Ticket([0; 2])),
                Way::Copy => {
                    let source = self.region(index, size);
                    let ticket = self.shm.offer(self.peer, source).expect("too short to be offered");
                    self.offers.push(ticket);
                    self.signal(ANNOUNCE, ticket);
                }
            }
        }
        for index in 0..if way == Way::Eager { 0 } else { window } {
            if way == Way::Copy {
                self.take(|arrivals| &mut arrivals.dones);
                continue;
            }
            self.take(|arrivals| &mut arrivals.grants);
            let piece = self.shm.piece_limit(self.peer, size as u64) - PIECE_HEADER;
            for offset in (0..size).step_by(piece) {
                self.send_data(PIECE, start + index * size + offset, piece.min(size - offset));
            }
        }
        while let Some(ticket) = self.offers.pop() {
            self.shm.withdraw(self.peer, ticket);
        }
    }

    fn receive(&mut self, way: Way, size: usize, window: usize) {
        self.arrivals.wanted = self.start() + size * window;
        for index in 0..if way == Way::Eager { 0 } else { window } {
            while self.arrivals.tickets.is_empty() {
                self.poll();
            }
            let (ticket, target) = (self.arrivals.tickets.remove(0), self.region(index, size));
            match way {
                Way::Copy => assert!(self.shm.fetch(self.peer, ticket, target, Transfer(0))),
                _ => self.signal(GRANT, ticket),
            }
        }
        for _ in 0..if way == Way::Copy { window } else { 0 } {
            self.take(|arrivals| &mut arrivals.moved);
            self.signal(DONE, Ticket([0; 2]));
        }
        while way != Way::Copy && self.arrivals.filled < self.arrivals.wanted {
            self.poll();
        }
        self.arrivals.filled = self.start();
    }

    fn round(&mut self, way: Way, size: usize, window: usize) {
        match (self.peer, window) {
            (Peer(1), 1) => (self.send(way, size, 1), self.receive(way, size, 1)),
            (_, 1) => (self.receive(way, size, 1), self.send(way, size, 1)),
            (Peer(1), _) => (self.send(way, size, window), self.take(|arrivals| &mut arrivals.dones)),
            _ => (self.receive(way, size, window), self.signal(DONE, Ticket([0; 2]))),
        };
    }

    /// The median nanoseconds for each message.
    fn time(&mut self, name: &str, size: usize) -> f64 {
        let way = match name.split_once('-') {
            None => Way::Eager,
            Some((_, "pieces")) => Way::Pieces,
            Some(_) => Way::Copy,
        };
        let window = if name.starts_with("stream") { if size <= 65536 { 64 } else { 4 } } else { 1 };
        self.arrivals.buffer = vec![1; size * window + 4096];
        self.arrivals.filled = self.start();
        let rounds = ((100 << 20) / ((size + 512) * window.max(2))).max(3);
        let mut samples = [0; 9].map(|_| {
            let began = Instant::now();
            (0..rounds).for_each(|_| self.round(way, size, window));
            began.elapsed().as_nanos() as f64 / (rounds * window.max(2)) as f64
        });
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    }
}

fn main() -> io::Result<()> {
    let mut cases: Vec<String> = env::args().skip(1).collect();
    if cases.is_empty() {
        cases = DEFAULT_CASES.split_whitespace().map(Into::into).collect();
    }
    let (segment, child) = if env::var_os("BARE_SECOND").is_some() {
        (Segment::open(io::stdin().as_fd().try_clone_to_owned()?)?, None)
    } else {
        let segment = Segment::create(2)?;
        let mut second = Command::new(env::current_exe()?);
        second.args(&cases).env("BARE_SECOND", "1").stdin(segment.as_fd().try_clone_to_owned()?);
        (segment, Some(second.spawn()?))
    };
    let index = u32::from(child.is_none());
    let shm = Shm::attach(segment, index, Options::default())?;
    let mut rank = Rank { shm, peer: Peer(1 - index), arrivals: Arrivals::default(), offers: Vec::new() };
    rank.time("pingpong", 8); // Both have attached after this.
    for case in &cases {
        let (name, size) = case.split_once(':').expect("a case is NAME:BYTES");
        let size: usize = size.parse().expect("a case is NAME:BYTES");
        let nanoseconds = rank.time(name, size);
        if index == 0 {
            println!("{case:<26}{nanoseconds:>12.1} ns{:>8.2} GB/s", size as f64 / nanoseconds);
        }
    }
    rank.shm.leave();
    child.map_or(Ok(()), |mut child| child.wait().map(drop))
}
