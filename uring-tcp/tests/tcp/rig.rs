//! Small jobs whose ranks record what they find.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use dunlin_core::transport::{Flow, Loss, Moved, Peer, Sent, Sink, Transfer, Transport};
use dunlin_uring_tcp::{Address, Driver, Identity, Listening, Membership, Options, Tcp};

pub const JOB: u128 = 1;
pub const DRIVERS: [Driver; 2] = [Driver::Auto, Driver::Epoll];
pub const SHORT_SILENCE: Duration = Duration::from_secs(3);

pub fn skip(missing: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "this test needs {missing}");
    // Past the test harness, which hides what a passing test prints.
    writeln!(io::stderr().lock(), "skipped: needs {missing}").unwrap();
}

pub fn loopback(driver: Driver) -> Options {
    let mut options = Options::default();
    (options.driver, options.loopback_only) = (driver, true);
    options
}

pub fn listen() -> Listening {
    Tcp::listen(&loopback(Driver::Auto)).unwrap()
}

pub fn address(address: &Address) -> SocketAddr {
    address.sockets().to_string().split(',').next().unwrap().parse().unwrap()
}

/// An address with the same key and other sockets.
pub fn redirected(address: &Address, sockets: &[SocketAddr]) -> Address {
    let sockets = Vec::from_iter(sockets.iter().map(SocketAddr::to_string)).join(",");
    address.to_string().replace(&address.sockets().to_string(), &sockets).parse().unwrap()
}

/// Ranks 0 and 1, of which the first seeks the second at the addresses that `seek` gives for the right one.
pub fn seeker_and_sought(seek: impl FnOnce(SocketAddr) -> Vec<SocketAddr>) -> [Rank; 2] {
    let [seeker, sought] = [listen(), listen()];
    let addresses =
        [seeker.address().clone(), redirected(sought.address(), &seek(address(sought.address())))];
    [Rank::new(seeker, JOB, 0, &addresses), Rank::new(sought, JOB, 1, &addresses)]
}

/// A job of one rank.
pub fn alone(job: u128, options: &Options) -> Rank {
    let listening = Tcp::listen(options).unwrap();
    let addresses = [listening.address().clone()];
    Rank::new(listening, job, 0, &addresses)
}

pub fn call(rank: &Rank, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address(rank.tcp.address())).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

/// Polls until the rank hangs up, and returns what it said.
pub fn await_hang_up(rank: &mut Rank, mut stream: TcpStream) -> Vec<u8> {
    stream.set_nonblocking(true).unwrap();
    let mut said = Vec::new();
    until(|| {
        rank.poll();
        !stream.read_to_end(&mut said).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    });
    said
}

fn join(listening: Listening, job: u128, rank: u32, addresses: &[Address]) -> Tcp {
    let (addresses, identity) = (addresses.to_vec(), Identity { job, rank });
    let membership = Membership { identity, size: addresses.len() as u32 };
    listening.join(membership, move |rank: u32| Ok(addresses[rank as usize].clone()))
}

fn join_all(listening: Vec<Listening>) -> Vec<Tcp> {
    let addresses = Vec::from_iter(listening.iter().map(|one| one.address().clone()));
    (0..).zip(listening).map(|(rank, one)| join(one, JOB, rank, &addresses)).collect()
}

pub fn transports(ranks: usize, driver: Driver) -> Vec<Tcp> {
    join_all((0..ranks).map(|_| Tcp::listen(&loopback(driver)).unwrap()).collect())
}

#[derive(Default)]
pub struct Record {
    pub frames: Vec<Vec<u8>>,
    pub drains: usize,
    pub moves: Vec<Moved>,
    pub losses: Vec<(Peer, Loss)>,
}

impl Sink for Record {
    fn frame(&mut self, _: Peer, frame: &[u8]) -> Flow {
        self.frames.push(frame.to_vec());
        Flow::More
    }

    fn drained(&mut self, _: Peer) {
        self.drains += 1;
    }

    fn moved(&mut self, _: Transfer, outcome: Moved) {
        self.moves.push(outcome);
    }

    fn lost(&mut self, peer: Peer, loss: Loss) {
        self.losses.push((peer, loss));
    }
}

pub struct Rank {
    pub tcp: Tcp,
    pub seen: Record,
}

impl Rank {
    pub fn new(listening: Listening, job: u128, rank: u32, addresses: &[Address]) -> Self {
        Self { tcp: join(listening, job, rank, addresses), seen: Record::default() }
    }

    pub fn job<const N: usize>(listening: [Listening; N]) -> [Self; N] {
        let mut transports = join_all(listening.into()).into_iter();
        std::array::from_fn(|_| Self { tcp: transports.next().unwrap(), seen: Record::default() })
    }

    /// Makes the only rank of another job peer 1.
    pub fn add(&mut self, job: u128, address: &Address, meeting: u64) -> io::Result<()> {
        self.tcp.add_peer(Peer(1), Identity { job, rank: 0 }, address.clone(), meeting)
    }

    pub fn pair(options: &Options) -> [Self; 2] {
        Self::job([(); 2].map(|()| Tcp::listen(options).unwrap()))
    }

    pub fn send(&mut self, peer: u32, bytes: &[u8]) -> Sent {
        self.tcp.send(Peer(peer), bytes.len(), |frame| frame.copy_from_slice(bytes))
    }

    /// Sends what the link must have room for.
    pub fn post(&mut self, peer: u32, bytes: &[u8]) {
        assert_ne!(self.send(peer, bytes), Sent::Full);
    }

    pub fn poll(&mut self) -> &Record {
        self.tcp.poll(&mut self.seen);
        &self.seen
    }

    /// Fills the link to a peer that reads nothing, and returns the number of frames.
    pub fn flood(&mut self, peer: u32) -> usize {
        let (mut frames, mut refusals) = (0, 0);
        until(|| {
            while self.send(peer, &[7; 60_000]) != Sent::Full {
                (frames, refusals) = (frames + 1, 0);
            }
            self.poll();
            refusals += 1;
            refusals > 50
        });
        frames
    }

    pub fn await_loss(&mut self, peer: u32) -> (Loss, String) {
        until(|| !self.poll().losses.is_empty());
        assert_eq!(self.seen.losses[0].0, Peer(peer));
        (self.seen.losses[0].1, self.tcp.explain_loss(Peer(peer)).unwrap().to_owned())
    }
}

#[track_caller]
pub fn until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting");
        thread::sleep(Duration::from_micros(if start.elapsed().as_millis() < 50 { 20 } else { 2000 }));
    }
}

/// Passes one frame from `from` to `to`, whom it knows as `peer`.
#[track_caller]
pub fn pass(from: &mut Rank, peer: u32, to: &mut Rank) {
    let before = to.seen.frames.len();
    from.post(peer, b"passed");
    until(|| {
        from.poll();
        assert_eq!(from.seen.losses, [], "{:?}", from.tcp.explain_loss(Peer(peer)));
        to.poll().frames.len() > before
    });
    assert_eq!(to.seen.frames[before..], [b"passed"]);
}
