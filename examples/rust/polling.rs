//! A loop that never enters the kernel, and the latency that it gets: `mpirun -n 2 polling [ROUND_TRIPS]`.
//!
//! Rank 1 is a service that polls for orders between its other duties. It answers each with a table of prices, which
//! it writes in shared memory, as a loan. Rank 0 reads the table there, and times each order. It gives up on
//! a service that misses a deadline, and watches the counters for an answer that it has not asked for.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{env, hint};

use dunlin::{Communicator, InitError, Owned, Rank, Settings, Tag, Wait};

const ORDER: Tag = Tag(0);
const CLOSE: Tag = Tag(1);
const PRICES: usize = 512;
const WARM_UP: usize = 100;
const PATIENCE: Duration = Duration::from_secs(10);

/// Answers orders until it is told to close.
pub fn serve(world: &Communicator) -> dunlin::Result<()> {
    let mut order = world.receive(Owned(0u64), Rank(0), Tag::ANY).prepare()?;
    loop {
        order.start()?;
        while !order.test() {
            // A real service would poll its network card or its sensors here.
            hint::spin_loop();
        }
        if order.wait()?.tag == CLOSE {
            return Ok(());
        }
        let mut prices = world.loan::<u64>(PRICES)?;
        prices.fill(order.buffers()?[0] + 1);
        prices.send(Rank(0), ORDER)?;
    }
}

/// Times one order for each of the `times`, and closes the service.
pub fn measure(world: &Communicator, times: &mut [Duration]) -> dunlin::Result<()> {
    let earlier = world.peer_counters(Rank(1))?.messages_received;
    for (order, time) in (0u64..).zip(times) {
        let start = Instant::now();
        world.send(&order, Rank(1), ORDER).run()?;
        let answer = world.claim_until(Rank(1), ORDER, start + PATIENCE)?.expect("the service has stalled");
        let prices = answer.receive_loan::<u64>()?;
        assert_eq!(prices[order as usize % PRICES], order + 1);
        *time = start.elapsed();
        assert_eq!(world.peer_counters(Rank(1))?.messages_received, earlier + order + 1);
    }
    world.send(&0u64, Rank(1), CLOSE).run()
}

/// The same as `DUNLIN_WAIT=spin` and `DUNLIN_PRETOUCH=1M`.
pub fn settings() -> Result<Settings, InitError> {
    let mut settings = Settings::from_env()?;
    (settings.wait, settings.pretouch) = (Wait::Spin, 1 << 20);
    Ok(settings)
}

fn main() -> Result<(), Box<dyn Error>> {
    let round_trips = env::args().nth(1).map_or(Ok(1_000_000), |count| count.parse())?;
    let mpi = dunlin::init_with(&settings()?)?;
    let world = mpi.world();
    if world.size() != 2 || round_trips == 0 {
        return Err("this needs two ranks, and at least one round trip".into());
    }
    if world.rank() == Rank(1) {
        return Ok(serve(&world)?);
    }
    // Not zeros, so that the pages are touched now.
    let mut times = vec![Duration::MAX; WARM_UP + round_trips];
    measure(&world, &mut times)?;
    let times = &mut times[WARM_UP..];
    times.sort_unstable();
    let [p50, p99, p999] = [500, 990, 999].map(|per_mille| times[round_trips * per_mille / 1000].as_nanos());
    println!("round trip: p50 {p50} ns, p99 {p99} ns, p99.9 {p999} ns");
    Ok(())
}
