//! Times the transport beside bare sockets, with two threads on loopback: `loopback [auto|uring|epoll]`.
//!
//! Messages travel as the engine sends them: copied into one frame if they fit, or else announced and fetched.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{env, thread};

use dunlin_core::transport::{
    Flow, Loss, Moved, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Transfer, Transport,
};
use dunlin_uring_tcp::{Identity, Membership, Options, Tcp};

const HEADER_LEN: usize = 20;
const PAGE_LEN: usize = 4096;
const SAMPLES: usize = 21;

/// Name, message length, messages in a window, and rounds in a sample. A window of 1 is echoed.
const CASES: [(&str, usize, usize, u32); 6] = [
    ("pingpong", 8, 1, 1000),
    ("pingpong", 65_536, 1, 200),
    ("pingpong", 4 << 20, 1, 5),
    ("stream", 8, 64, 50),
    ("stream", 4096, 64, 30),
    ("stream", 4 << 20, 4, 3),
];

trait Messenger: Send {
    /// Sends `buffer` as messages of `len` bytes, and waits until it is free again.
    fn send(&mut self, buffer: &mut [u8], len: usize);
    fn receive(&mut self, buffer: &mut [u8], len: usize);
}

fn spin(len: usize, mut step: impl FnMut(usize) -> io::Result<usize>) {
    let mut done = 0;
    while done < len {
        match step(done) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            moved => done += moved.ok().filter(|&moved| moved > 0).expect("the socket failed"),
        }
    }
}

/// One call for each message, with no header or copy.
impl Messenger for TcpStream {
    fn send(&mut self, buffer: &mut [u8], len: usize) {
        buffer.chunks(len).for_each(|message| spin(len, |done| self.write(&message[done..])));
    }

    fn receive(&mut self, buffer: &mut [u8], len: usize) {
        buffer.chunks_mut(len).for_each(|message| spin(len, |done| self.read(&mut message[done..])));
    }
}

const EAGER: u8 = 0;
const ANNOUNCE: u8 = 1;
const DONE: u8 = 2;

#[derive(Default)]
struct Arrivals {
    remote_keys: Vec<RemoteKey>,
    /// Eager messages that came before their receive.
    unexpected: Vec<u8>,
    moved: usize,
    done: usize,
    undrained: bool,
}

struct Posted<'a>(&'a mut Arrivals, &'a mut [u8]);

impl Sink for Posted<'_> {
    fn frame(&mut self, _: Peer, frame: &[u8]) -> Flow {
        let body = &frame[HEADER_LEN..];
        match frame[0] {
            EAGER => match self.1.split_off_mut(..body.len()) {
                Some(message) => message.copy_from_slice(body),
                None => self.0.unexpected.extend(body),
            },
            ANNOUNCE => {
                let word = |at: usize| u64::from_ne_bytes(body[at..][..8].try_into().expect("eight bytes"));
                self.0.remote_keys.push(RemoteKey([word(0), word(8)]));
            }
            _ => self.0.done += 1,
        }
        Flow::Enough
    }

    fn drained(&mut self, _: Peer) {
        self.0.undrained = false;
    }

    fn moved(&mut self, _: Transfer, outcome: Moved) {
        assert_eq!(outcome, Moved::Whole);
        self.0.moved += 1;
    }

    fn lost(&mut self, _: Peer, loss: Loss) {
        panic!("the peer was lost: {loss:?}");
    }
}

struct End {
    tcp: Tcp,
    peer: Peer,
    arrivals: Arrivals,
}

fn lend(message: &mut [u8]) -> Region {
    // SAFETY: `send` and `receive` hold their buffer, untouched, until its moves have ended.
    unsafe { Region::new(message.as_mut_ptr(), message.len()) }
}

impl End {
    fn wait(&mut self, done: impl Fn(&Arrivals) -> bool) {
        while !done(&self.arrivals) {
            self.tcp.poll(&mut Posted(&mut self.arrivals, &mut []));
        }
    }

    fn post(&mut self, kind: u8, body: &[u8]) {
        loop {
            let sent = self.tcp.send(self.peer, HEADER_LEN + body.len(), |frame| {
                frame[..HEADER_LEN].fill(kind);
                frame[HEADER_LEN..].copy_from_slice(body);
            });
            if sent != Sent::Full {
                return self.arrivals.undrained |= sent == Sent::Queued;
            }
            self.tcp.poll(&mut Posted(&mut self.arrivals, &mut []));
        }
    }
}

impl Messenger for End {
    fn send(&mut self, buffer: &mut [u8], len: usize) {
        let mut remote_keys = Vec::new();
        for message in buffer.chunks_mut(len) {
            if HEADER_LEN + len <= self.tcp.frame_limit(self.peer) {
                self.post(EAGER, message);
            } else {
                let remote_key = self.tcp.register(self.peer, lend(message)).expect("an offer");
                self.post(ANNOUNCE, remote_key.0.map(u64::to_ne_bytes).as_flattened());
                remote_keys.push(remote_key);
            }
        }
        self.wait(|arrivals| !arrivals.undrained && arrivals.done == remote_keys.len());
        self.arrivals.done = 0;
        remote_keys.into_iter().for_each(|remote_key| self.tcp.deregister(self.peer, remote_key));
    }

    fn receive(&mut self, buffer: &mut [u8], len: usize) {
        if HEADER_LEN + len <= self.tcp.frame_limit(self.peer) {
            let (early, rest) = buffer.split_at_mut(self.arrivals.unexpected.len().min(buffer.len()));
            early.copy_from_slice(self.arrivals.unexpected.drain(..early.len()).as_slice());
            let mut posted = Posted(&mut self.arrivals, rest);
            while !posted.1.is_empty() {
                self.tcp.poll(&mut posted);
            }
            return;
        }
        for message in buffer.chunks_mut(len) {
            self.wait(|arrivals| !arrivals.remote_keys.is_empty());
            assert!(self.tcp.get(self.peer, self.arrivals.remote_keys.remove(0), lend(message), Transfer(0)));
        }
        for count in 1..=buffer.len() / len {
            self.wait(|arrivals| arrivals.moved >= count);
            self.post(DONE, &[]);
        }
        self.arrivals.moved = 0;
        self.wait(|arrivals| !arrivals.undrained);
    }
}

/// The time for each message, one way.
fn sample(ends: &mut [impl Messenger; 2], buffers: &mut [&mut [u8]; 2], len: usize, rounds: u32) -> Duration {
    let ([first, second], [ours, theirs]) = (ends, buffers);
    let window = ours.len() / len;
    let reply_len = if window == 1 { len } else { 1 };
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..=rounds {
                second.receive(theirs, len);
                assert_eq!(theirs[0], theirs[theirs.len() - 1]);
                second.send(&mut theirs[..reply_len], reply_len);
            }
        });
        let mut start = Instant::now();
        for round in 0..=rounds {
            (ours[0], ours[window * len - 1]) = (round as u8, round as u8);
            first.send(ours, len);
            first.receive(&mut ours[..reply_len], reply_len);
            assert_eq!(ours[0], round as u8);
            if round == 0 {
                start = Instant::now();
            }
        }
        start.elapsed() / rounds / window.max(2) as u32
    })
}

fn main() -> io::Result<()> {
    let mut options = Options::default();
    options.loopback_only = true;
    options.driver = env::args().nth(1).as_deref().unwrap_or("auto").parse()?;
    let listening = [(0, Tcp::listen(&options)?), (1, Tcp::listen(&options)?)];
    let addresses = listening.each_ref().map(|(_, one)| one.address().clone());
    let mut ends = listening.map(|(rank, one)| {
        let membership = Membership { identity: Identity { job: 1, rank }, size: 2 };
        let addresses = addresses.clone();
        let tcp = one.join(membership, move |rank: u32| Ok(addresses[rank as usize].clone()));
        End { tcp, peer: Peer(1 - rank), arrivals: Arrivals::default() }
    });

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut sockets = [TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0];
    for socket in &sockets {
        socket.set_nodelay(true).and(socket.set_nonblocking(true))?;
    }

    println!("{:18} {:>10} {:>10}   nanoseconds a message", "", "bare", ends[0].tcp.driver().to_string());
    for (name, len, window, rounds) in CASES {
        let mut memory = [(); 2].map(|()| vec![1; len * window + PAGE_LEN]);
        let buffers = &mut memory.each_mut().map(|bytes| {
            let start = bytes.as_ptr().align_offset(PAGE_LEN);
            &mut bytes[start..][..len * window]
        });
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..SAMPLES {
            times[0].push(sample(&mut sockets, buffers, len, rounds));
            times[1].push(sample(&mut ends, buffers, len, rounds));
        }
        let [bare, ours] = times.map(|mut times| times.select_nth_unstable(SAMPLES / 2).1.as_nanos());
        println!("{:18} {bare:>10} {ours:>10}   {:.2}x", format!("{name}:{len}"), bare as f64 / ours as f64);
    }
    Ok(())
}
