//! A program that is its own launcher: `appliance processes 4`, or `appliance threads 4`.

use std::env;
use std::error::Error;

use dunlin::reduce::Sum;
use dunlin::{Communicator, Rank, Settings};

const BELOW: u32 = 100_000;

fn count_primes(world: &Communicator) -> dunlin::Result<()> {
    let is_prime = |number: &u32| (2..=number.isqrt()).all(|factor| !number.is_multiple_of(factor));
    let mine = (2 + world.rank().0..BELOW).step_by(world.size() as usize).filter(is_prime).count();
    let all = world.all_reduce_value(mine as u64, Sum)?;
    if world.rank() == Rank(0) {
        println!("{} ranks found {all} primes", world.size());
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let settings = Settings::from_env()?;
    let ranks = env::args().nth(2).map_or(Ok(1), |ranks| ranks.parse())?;
    match env::args().nth(1).as_deref() {
        Some("processes") => {
            // From here on, this is each of the ranks.
            let mpi = dunlin::init_forked(ranks, &settings)?;
            count_primes(&mpi.world())?;
        }
        Some("threads") => {
            dunlin::run_threads(ranks, &settings, |mpi| Ok(count_primes(&mpi.world())?))?;
        }
        _ => return Err("usage: appliance processes|threads [RANKS]".into()),
    }
    Ok(())
}
