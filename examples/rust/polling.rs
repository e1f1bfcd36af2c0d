//! A loop that never enters the kernel, and the latency that it gets: `mpirun -n 2 polling [ROUND_TRIPS]`.
//!
//! Rank 1 is a service that polls for orders between its other duties. Rank 0 times each order.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{env, hint};

use dunlin::{Communicator, Owned, Rank, Settings, Tag, Wait};

const ORDER: Tag = Tag(0);
const CLOSE: Tag = Tag(1);
const WARM_UP: usize = 100;

fn serve(world: &Communicator) -> dunlin::Result<()> {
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
        world.send(&(order.buffers()?[0] + 1), Rank(0), ORDER).run()?;
    }
}

fn measure(world: &Communicator, times: &mut [Duration]) -> dunlin::Result<()> {
    for (order, time) in (0u64..).zip(times) {
        let start = Instant::now();
        world.send(&order, Rank(1), ORDER).run()?;
        let (answer, _) = world.receive_value::<u64>(Rank(1), ORDER)?;
        *time = start.elapsed();
        assert_eq!(answer, order + 1);
    }
    world.send(&0u64, Rank(1), CLOSE).run()
}

fn main() -> Result<(), Box<dyn Error>> {
    let round_trips = env::args().nth(1).map_or(Ok(1_000_000), |count| count.parse())?;
    // The same as DUNLIN_WAIT=spin and DUNLIN_PRETOUCH=1M.
    let mut settings = Settings::from_env()?;
    (settings.wait, settings.pretouch) = (Wait::Spin, 1 << 20);
    let mpi = dunlin::init_with(&settings)?;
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
