//! A job of four ranks on one core, over static memory. Each rank is an `async fn`, and they take turns.

#![no_std]
#![no_main]

use core::pin::pin;

use board::{or_fail, println};
use dunlin_core::reduce::Sum;
use dunlin_core::{Engine, Job, Limits, LocalRuntime, Rank, Result, Storage, Tag};
use dunlin_shm::{Endpoint, Geometry, Polled, StaticMemory};
use embassy_futures::{block_on, join::join_array};

const RANKS: usize = 4;
const LIMITS: Limits = Limits::SMALL.with_requests(8).with_envelopes(8).with_communicators(3);
const GEOMETRY: Geometry = Geometry::new(RANKS as u32, 256);

static POOLS: [Storage<{ LIMITS.bytes() }>; RANKS] = [const { Storage::new() }; RANKS];
static SHARED: StaticMemory<{ GEOMETRY.bytes() }> = StaticMemory::new();

type Mpi = LocalRuntime<Endpoint<'static, Polled<RANKS>>>;

/// The words in a message that is larger than all of a rank's pools and queues.
const LARGE: usize = 5000;

#[cortex_m_rt::entry]
fn main() -> ! {
    // `entry` makes it a `&'static mut`, which a request can own.
    static mut BUFFERS: [[u32; LARGE]; RANKS] = [[0; LARGE]; RANKS];

    let [a, b, c, d] = BUFFERS;
    let ranks = pin!(join_array([run(0, a), run(1, b), run(2, c), run(3, d)]));
    // The engines themselves are in the futures.
    let bytes = (size_of_val(&POOLS) + size_of_val(&SHARED) + size_of_val(&*ranks)) / RANKS;
    block_on(ranks);
    println!("ok: {RANKS} ranks of {bytes} bytes each, and {} bytes of stack", board::deepest_stack());
    board::succeed()
}

async fn run(rank: u32, buffer: &'static mut [u32]) {
    let transport = or_fail(Endpoint::attach(SHARED.share(), GEOMETRY, rank));
    let pools = POOLS[rank as usize].take().expect("each rank starts once");
    let engine = or_fail(Engine::new(pools, LIMITS, Job::new(Rank(rank), RANKS as u32), transport));
    let mut mpi = Mpi::new(engine, |_| {
        board::fail(&format_args!("a blocking call would keep the other ranks from running"))
    });
    or_fail(work(&mpi, buffer).await);
    or_fail(mpi.leave_async().await);
}

/// A future can be forgotten, so an operation that is awaited owns its buffer, and gives it back.
async fn work(mpi: &Mpi, buffer: &'static mut [u32]) -> Result<()> {
    let world = mpi.world();
    let me = world.rank().0;

    // The even ranks and the odd ranks, each in reverse.
    let half = world.start_split(me % 2, -(me as i32))?.await?;
    check((half.size(), half.rank()) == (2, Rank(1 - me / 2)), format_args!("the place in the split"));

    // A message down the line of ranks and an allreduce: with one word, and then with all the others.
    let (word, large) = buffer.split_at_mut(1);
    for (mut words, team, members) in [(word, &half, 0b0101 << (me % 2)), (large, &world, 0b1111)] {
        let tag = Tag(words.len() as u32);
        if me > 0 {
            let status;
            (words, status) = world.receive(words, Rank::ANY, Tag::ANY).await?;
            check(
                (status.source, status.tag) == (Rank(me - 1), tag),
                format_args!("the message's source and tag"),
            );
            check(holds_multiples(words, 1 << (me - 1)), format_args!("the message"));
        }
        words.iter_mut().zip(1..).for_each(|(word, index)| *word = index << me);
        if me + 1 < world.size() {
            (words, _) = world.send(words, Rank(me + 1), tag).await?;
        }
        (words, _) = team.all_reduce_in_place(words, Sum).await?;
        check(holds_multiples(words, members), format_args!("the sums"));
    }
    Ok(())
}

fn holds_multiples(words: &[u32], factor: u32) -> bool {
    words.iter().zip(1..).all(|(&word, index)| word == index * factor)
}

fn check(is_right: bool, what: core::fmt::Arguments) {
    if !is_right {
        board::fail(&format_args!("wrong: {what}"));
    }
}
