//! A ping-pong of loans between two processes, by Dunlin and by iceoryx2 in turns. Exits 1 where a target is missed.
//!
//! `cargo run --release --manifest-path bench/iceoryx2/Cargo.toml`, on an idle machine with two cores or more.
//!
//! Both poll, and touch only the first and the last word of a message. Each side takes its next loan before it waits,
//! as iceoryx2's own benchmark does. The turns are short, because a hypervisor can move the cores at any moment.

use std::error::Error;
use std::mem::MaybeUninit;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use dunlin::reduce::Min;
use dunlin::{Communicator, Rank, Settings, Tag, Wait};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use iceoryx2::sample_mut_uninit::SampleMutUninit;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const SIZES: [usize; 3] = [8, 4 << 10, 1 << 20];
const DURATION: Duration = Duration::from_secs(5);
const TRIPS_PER_TURN: usize = 1000;
/// The first trips of each turn are not counted, since the others' turns have emptied the caches.
const WARM_UP: usize = 50;
const TAG: Tag = Tag(0);

/// A way to the other process, for messages of one size.
trait Link {
    type Loan;

    fn loan(&self) -> Result<Self::Loan>;

    /// Writes `value` at both ends, and sends it.
    fn send(&self, loan: Self::Loan, value: u64) -> Result;

    /// Waits for a message, and gives its two ends.
    fn receive(&self) -> Result<[u64; 2]>;
}

/// Dunlin's ordinary send and receive of one word.
struct Ordinary<'w>(&'w Communicator<'w>, Rank);

impl Link for Ordinary<'_> {
    type Loan = ();

    fn loan(&self) -> Result {
        Ok(())
    }

    fn send(&self, (): (), value: u64) -> Result {
        Ok(self.0.send(&value, self.1, TAG).run()?)
    }

    fn receive(&self) -> Result<[u64; 2]> {
        Ok([self.0.receive_value(self.1, TAG)?.0; 2])
    }
}

struct Loans<'w> {
    world: &'w Communicator<'w>,
    other: Rank,
    words: usize,
}

impl<'w> Link for Loans<'w> {
    type Loan = dunlin::Loan<'w, u64>;

    fn loan(&self) -> Result<Self::Loan> {
        Ok(self.world.loan(self.words)?)
    }

    fn send(&self, mut loan: Self::Loan, value: u64) -> Result {
        (loan[0], loan[self.words - 1]) = (value, value);
        Ok(loan.send(self.other, TAG)?)
    }

    fn receive(&self) -> Result<[u64; 2]> {
        let message = self.world.receive_loan(self.other, TAG)?;
        Ok([message[0], message[self.words - 1]])
    }
}

struct Iceoryx {
    publisher: Publisher<ipc::Service, [u64], ()>,
    subscriber: Subscriber<ipc::Service, [u64], ()>,
    words: usize,
}

impl Iceoryx {
    /// `job` tells this run's services from those of any other.
    fn new(node: &Node<ipc::Service>, job: u32, Rank(rank): Rank, words: usize) -> Result<Self> {
        let service = |from: u32| -> Result<_> {
            let name = ServiceName::new(&format!("dunlin-bench/{job}/{words}/{from}"))?;
            let builder = node.service_builder(&name).publish_subscribe::<[u64]>();
            let builder = builder.max_publishers(1).max_subscribers(1).history_size(0);
            Ok(builder.subscriber_max_buffer_size(1).open_or_create()?)
        };
        let publisher = service(rank)?.publisher_builder().initial_max_slice_len(words).create()?;
        Ok(Self { publisher, subscriber: service(1 - rank)?.subscriber_builder().create()?, words })
    }
}

impl Link for Iceoryx {
    type Loan = SampleMutUninit<ipc::Service, [MaybeUninit<u64>], ()>;

    fn loan(&self) -> Result<Self::Loan> {
        Ok(self.publisher.loan_slice_uninit(self.words)?)
    }

    fn send(&self, mut loan: Self::Loan, value: u64) -> Result {
        for end in [0, self.words - 1] {
            loan.payload_mut()[end].write(value);
        }
        // SAFETY: shared memory starts as zeros, and any bytes make a `u64`.
        unsafe { loan.assume_init() }.send()?;
        Ok(())
    }

    fn receive(&self) -> Result<[u64; 2]> {
        loop {
            if let Some(message) = self.subscriber.receive()? {
                return Ok([message[0], message[self.words - 1]]);
            }
        }
    }
}

/// One turn. Rank 0 adds the nanoseconds of each round trip to `times`.
fn take_turn(world: &Communicator, link: &impl Link, times: &mut Vec<u32>) -> Result {
    let mut loan = link.loan()?;
    times.reserve(TRIPS_PER_TURN);
    world.barrier().run()?;
    for trip in 0..WARM_UP + TRIPS_PER_TURN {
        let value = trip as u64;
        if world.rank() == Rank(1) {
            assert_eq!(link.receive()?, [value; 2]);
            link.send(loan, !value)?;
            loan = link.loan()?;
            continue;
        }
        let start = Instant::now();
        link.send(loan, value)?;
        loan = link.loan()?;
        assert_eq!(link.receive()?, [!value; 2]);
        let time = start.elapsed();
        times.extend((trip >= WARM_UP).then(|| time.as_nanos().try_into().unwrap_or(u32::MAX)));
    }
    Ok(())
}

fn take_own_core(Rank(rank): Rank) -> Result {
    let (allowed, mut own) = (sched_getaffinity(None)?, CpuSet::new());
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    own.set(cores.nth(rank as usize).ok_or("this needs two cores")?);
    Ok(sched_setaffinity(None, &own)?)
}

/// The median, and the 99.9th percentile.
fn percentiles(mut times: Vec<u32>) -> [u32; 2] {
    times.sort_unstable();
    [500, 999].map(|per_mille| times[times.len() * per_mille / 1000])
}

/// Returns whether all targets are met.
fn report(ordinary: [u32; 2], dunlin: [[u32; 2]; 3], iceoryx: [[u32; 2]; 3]) -> bool {
    let mark = |is_met: bool| if is_met { "" } else { "  MISSED" };
    let mut are_all_met = true;
    println!("round trip, ns   Dunlin p50     p99.9  iceoryx2 p50     p99.9");
    for ((bytes, [median, tail]), [their_median, their_tail]) in SIZES.into_iter().zip(dunlin).zip(iceoryx) {
        let is_ahead = median < their_median && tail < their_tail;
        println!(
            "{bytes:>8} bytes {median:>12}{tail:>10}{their_median:>14}{their_tail:>10}{}",
            mark(is_ahead)
        );
        are_all_met &= is_ahead;
    }
    println!("8 bytes, no loan{:>11}{:>10}", ordinary[0], ordinary[1]);
    let [to_loan, to_ordinary] =
        [dunlin[0], ordinary].map(|short| f64::from(dunlin[2][0]) / f64::from(short[0]));
    println!(
        "1 MiB takes {to_loan:.2} times as long as a loan of 8 bytes; the target is under 2{}",
        mark(to_loan < 2.0)
    );
    println!("1 MiB takes {to_ordinary:.2} times as long as 8 bytes with no loan");
    are_all_met && to_loan < 2.0
}

fn main() -> Result<ExitCode> {
    let (mut settings, job) = (Settings::from_env()?, std::process::id());
    settings.wait = Wait::Spin;
    let mpi = dunlin::init_forked(2, &settings)?;
    let world = &mpi.world();
    let (rank, other) = (world.rank(), Rank(1 - world.rank().0));
    take_own_core(rank)?;
    set_log_level(LogLevel::Error);
    let node = NodeBuilder::new().create::<ipc::Service>()?;
    let mut links = Vec::new();
    for words in SIZES.map(|bytes| bytes / 8) {
        links.push((Loans { world, other, words }, Iceoryx::new(&node, job, rank, words)?));
    }

    let (mut ordinary, mut dunlin, mut iceoryx) = <(Vec<u32>, [Vec<u32>; 3], [Vec<u32>; 3])>::default();
    let start = Instant::now();
    while world.all_reduce_value(u8::from(start.elapsed() < DURATION), Min)? == 1 {
        take_turn(world, &Ordinary(world, other), &mut ordinary)?;
        for (size, (ours, theirs)) in links.iter().enumerate() {
            take_turn(world, ours, &mut dunlin[size])?;
            take_turn(world, theirs, &mut iceoryx[size])?;
        }
    }
    let is_good =
        rank != Rank(0) || report(percentiles(ordinary), dunlin.map(percentiles), iceoryx.map(percentiles));
    Ok(if is_good { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
