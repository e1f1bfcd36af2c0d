//! Times the transport alone, between two processes: `cargo run --release --example bare [CASE:BYTES...]`.
//!
//! A case is `pingpong`, `stream` or `exchange`, then `-pieces` or `-copy` for the two ways of a large
//! message. Frames have the engine's headers and handshakes, but there is no matching.

use std::hint::spin_loop;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Instant;
use std::{env, io};

use dunlin_core::transport::{
    FRAGMENT_HEADER, Flow, Loss, Moved, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Transfer,
    Transport,
};
use dunlin_shm::{Options, Segment, Shm};

const DEFAULT_CASES: &str = "pingpong:8 pingpong:256 pingpong:4096 pingpong-pieces:65536 pingpong-copy:1048576 \
    pingpong-copy:16777216 stream:8 stream:4096 stream-pieces:65536 stream-copy:4194304";

const HEADER: usize = 20;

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
    remote_keys: Vec<RemoteKey>,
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
            PIECE => return self.append(&frame[FRAGMENT_HEADER..]),
            ANNOUNCE => self.remote_keys.push(RemoteKey([word(HEADER), word(HEADER + 8)])),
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

#[derive(Clone, Copy)]
struct Case {
    way: Way,
    size: usize,
    /// The messages that are in flight at once.
    window: usize,
    /// Messages arrive at the start of the buffer, and are sent from this many messages further on.
    source: usize,
}

struct Rank {
    shm: Shm,
    peer: Peer,
    arrivals: Arrivals,
    registrations: Vec<RemoteKey>,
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
        let header = if kind == PIECE { FRAGMENT_HEADER } else { HEADER };
        loop {
            let fill = |frame: &mut [u8]| {
                frame[0] = kind;
                frame[header..].copy_from_slice(&self.arrivals.buffer[start..start + len]);
            };
            let sent = match kind {
                PIECE => self.shm.send_fragment(self.peer, header + len, fill),
                _ => self.shm.send(self.peer, header + len, fill),
            };
            if sent != Sent::Full {
                return;
            }
            self.poll();
        }
    }

    fn signal(&mut self, kind: u8, RemoteKey(words): RemoteKey) {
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

    fn announce(&mut self, Case { way, size, window, source }: Case) {
        for index in source..source + window {
            match way {
                Way::Eager => self.send_data(EAGER, self.start() + index * size, size),
                Way::Pieces => self.signal(ANNOUNCE, RemoteKey([0; 2])),
                Way::Copy => {
                    let source = self.region(index, size);
                    let remote_key =
                        self.shm.register(self.peer, source).expect("cross-process copy is refused");
                    self.registrations.push(remote_key);
                    self.signal(ANNOUNCE, remote_key);
                }
            }
        }
    }

    fn accept(&mut self, Case { way, size, window, .. }: Case) {
        self.arrivals.wanted = self.start() + size * window;
        for index in (0..window).take_while(|_| way != Way::Eager) {
            while self.arrivals.remote_keys.is_empty() {
                self.poll();
            }
            let (remote_key, target) = (self.arrivals.remote_keys.remove(0), self.region(index, size));
            match way {
                Way::Copy => assert!(self.shm.get(self.peer, remote_key, target, Transfer(0))),
                _ => self.signal(GRANT, remote_key),
            }
        }
    }

    fn send_fragments(&mut self, Case { way, size, window, source }: Case) {
        for index in (source..source + window).take_while(|_| way == Way::Pieces) {
            self.take(|arrivals| &mut arrivals.grants);
            let piece = self.shm.fragment_limit(self.peer, size as u64) - FRAGMENT_HEADER;
            for offset in (0..size).step_by(piece) {
                self.send_data(PIECE, self.start() + index * size + offset, piece.min(size - offset));
            }
        }
    }

    fn finish_receiving(&mut self, Case { way, window, .. }: Case) {
        for _ in (0..window).take_while(|_| way == Way::Copy) {
            self.take(|arrivals| &mut arrivals.moved);
            self.signal(DONE, RemoteKey([0; 2]));
        }
        while way != Way::Copy && self.arrivals.filled < self.arrivals.wanted {
            self.poll();
        }
        self.arrivals.filled = self.start();
    }

    fn finish_sending(&mut self) {
        (0..self.registrations.len()).for_each(|_| self.take(|arrivals| &mut arrivals.dones));
        while let Some(remote_key) = self.registrations.pop() {
            self.shm.deregister(self.peer, remote_key);
        }
    }

    /// Sends, receives or both, and returns when that is over.
    #[inline(always)]
    fn step(&mut self, case: Case, sends: bool, receives: bool) {
        sends.then(|| self.announce(case));
        receives.then(|| self.accept(case));
        sends.then(|| self.send_fragments(case));
        receives.then(|| self.finish_receiving(case));
        sends.then(|| self.finish_sending());
    }

    fn round(&mut self, case: Case) {
        let first = self.peer == Peer(1);
        if case.source != 0 {
            return self.step(case, true, true);
        }
        self.step(case, first, !first);
        match (case.window, first) {
            (1, _) => self.step(case, !first, first),
            (_, true) => self.take(|arrivals| &mut arrivals.dones),
            (_, false) => self.signal(DONE, RemoteKey([0; 2])),
        }
    }

    /// The median nanoseconds for each message, or for each exchange.
    fn time(&mut self, name: &str, size: usize) -> f64 {
        let (pattern, way) = match name.split_once('-') {
            None => (name, Way::Eager),
            Some((pattern, "pieces")) => (pattern, Way::Pieces),
            Some((pattern, "copy")) => (pattern, Way::Copy),
            Some(_) => panic!("no case {name}"),
        };
        let (window, source, messages) = match pattern {
            "pingpong" => (1, 0, 2),
            "stream" if size <= 65536 => (64, 0, 64),
            "stream" => (4, 0, 4),
            "exchange" if way != Way::Eager => (1, 1, 1),
            _ => panic!("no case {name}"),
        };
        self.arrivals.buffer = vec![1; size * (source + window) + 4096];
        self.arrivals.filled = self.start();
        self.signal(DONE, RemoteKey([0; 2]));
        self.take(|arrivals| &mut arrivals.dones);
        let rounds = ((100 << 20) / ((size + 512) * messages)).max(3);
        let mut samples = [0; 9].map(|_| {
            let began = Instant::now();
            (0..rounds).for_each(|_| self.round(Case { way, size, window, source }));
            began.elapsed().as_nanos() as f64 / (rounds * messages) as f64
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
    let mut rank =
        Rank { shm, peer: Peer(1 - index), arrivals: Arrivals::default(), registrations: Vec::new() };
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
