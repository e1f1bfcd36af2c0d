//! Small jobs whose ranks record what they find.

use std::time::{Duration, Instant};
use std::{fs, thread};

use dunlin_backends::router::{Route, Router, Routes};
use dunlin_core::transport::{Flow, Loss, Moved, Peer, Region, Sent, Sink, Transfer, Transport};
use dunlin_uring_tcp::{Identity, Membership, Tcp};
use dunlin_verbs::{Device, Options, Plain, Verbs};

pub fn channels(job: u128, ranks: usize) -> Vec<Tcp> {
    let mut options = dunlin_uring_tcp::Options::default();
    options.loopback_only = true;
    let listening = Vec::from_iter((0..ranks).map(|_| Tcp::listen(&options).unwrap()));
    let addresses = Vec::from_iter(listening.iter().map(|one| one.address().clone()));
    let join = |(rank, one): (u32, dunlin_uring_tcp::Listening)| {
        let (addresses, identity) = (addresses.clone(), Identity { job, rank });
        let membership = Membership { identity, size: ranks as u32 };
        one.join(membership, move |rank: u32| Ok(addresses[rank as usize].clone()))
    };
    (0..).zip(listening).map(join).collect()
}

/// A device that reads every offer in place.
pub fn device(change: impl FnOnce(&mut Options)) -> Device {
    let mut options = Options::default();
    options.zero_copy = Some(1);
    change(&mut options);
    Device::open(&options).unwrap()
}

/// Transports that cannot pass a test by using TCP.
pub fn forced(ranks: usize) -> Vec<Verbs<Tcp>> {
    let mut all = Vec::from_iter(channels(1, ranks).into_iter().map(|tcp| Verbs::new(device(|_| ()), tcp)));
    all.iter_mut().for_each(Verbs::forbid_fallback);
    all
}

pub fn introduced(ranks: usize) -> Vec<Verbs<Tcp>> {
    let mut all = Vec::from_iter(forced(ranks).into_iter().map(Rank::new));
    for (one, other) in (0..ranks).flat_map(|one| (0..one).map(move |other| (one, other))) {
        let [first, second] = all.get_disjoint_mut([one, other]).unwrap();
        pass(first, other as u32, second);
        pass(second, one as u32, first);
    }
    all.into_iter().map(|rank| rank.transport).collect()
}

/// Sends all peers one way.
pub struct Only(fn(Peer) -> Route);

impl Routes for Only {
    fn route(&self, peer: Peer) -> Route {
        self.0(peer)
    }

    fn peer(&self, (Route::First(peer) | Route::Second(peer)): Route) -> Peer {
        peer
    }
}

pub fn mixed(ranks: usize) -> Vec<Router<Verbs<Tcp>, Plain<Tcp>, Only>> {
    let wrap = |(rank, tcp)| match rank % 2 {
        0 => Router::new(Some(Verbs::new(device(|_| ()), tcp)), None, Only(Route::First)),
        _ => Router::new(None, Some(Plain::new(tcp)), Only(Route::Second)),
    };
    channels(1, ranks).into_iter().enumerate().map(wrap).collect()
}

#[derive(Default)]
pub struct Record {
    pub frames: usize,
    pub moves: Vec<Moved>,
    pub losses: Vec<Loss>,
}

impl Sink for Record {
    fn frame(&mut self, _: Peer, _: &[u8]) -> Flow {
        self.frames += 1;
        Flow::More
    }

    fn drained(&mut self, _: Peer) {}

    fn moved(&mut self, _: Transfer, outcome: Moved) {
        self.moves.push(outcome);
    }

    fn lost(&mut self, _: Peer, loss: Loss) {
        self.losses.push(loss);
    }
}

pub struct Rank<T = Verbs<Tcp>> {
    pub transport: T,
    pub seen: Record,
}

impl<T: Transport> Rank<T> {
    pub fn new(transport: T) -> Self {
        Self { transport, seen: Record::default() }
    }

    pub fn send(&mut self, peer: u32, len: usize) -> bool {
        self.transport.send(Peer(peer), len, |frame| frame.fill(1)) != Sent::Full
    }

    pub fn poll(&mut self) -> &Record {
        self.transport.poll(&mut self.seen);
        &self.seen
    }
}

/// Ranks whose links are open.
pub fn job<const N: usize>() -> [Rank; N] {
    let mut all = introduced(N).into_iter();
    std::array::from_fn(|_| Rank::new(all.next().unwrap()))
}

#[track_caller]
pub fn until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting");
        thread::sleep(Duration::from_micros(100));
    }
}

/// Passes one frame from `from` to `to`, whom it knows as `peer`.
#[track_caller]
pub fn pass(from: &mut Rank<impl Transport>, peer: u32, to: &mut Rank<impl Transport>) {
    let (before, losses, mut is_sent) = (to.seen.frames, from.seen.losses.len(), false);
    until(|| {
        is_sent = is_sent || from.send(peer, 8);
        assert_eq!(from.poll().losses[losses..], []);
        to.poll().frames > before
    });
}

/// The buffer must be declared before the ranks, and be left alone during a move.
pub fn lend(buffer: &mut [u8]) -> Region {
    // SAFETY: each test keeps to the above.
    unsafe { Region::new(buffer.as_mut_ptr(), buffer.len()) }
}

/// How many KiB of this process are registered. The tests must run one at a time.
pub fn pinned() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
