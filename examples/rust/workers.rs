//! A manager starts its own workers, and they count the primes below a limit between them.

use dunlin::reduce::Sum;
use dunlin::{Program, Rank};

const LIMIT: u32 = 100_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mpi = dunlin::init()?;
    if let Some(manager) = mpi.take_parent() {
        let share = (2 + manager.rank().0..LIMIT).step_by(manager.size() as usize);
        let primes = share.filter(|number| (2..=number.isqrt()).all(|divisor| number % divisor != 0));
        // Across an intercommunicator, each side gets the sum of the other.
        manager.all_reduce_value(primes.count() as u32, Sum)?;
        mpi.disconnect(manager)?;
    } else {
        let workers = mpi.spawn(&mpi.self_comm(), Rank(0), &[Program::new(std::env::current_exe()?, 4)])?;
        let primes = workers.comm.all_reduce_value(0u32, Sum)?;
        println!("{} workers found {primes} primes", workers.counts[0]);
        mpi.disconnect(workers.comm)?;
    }
    Ok(())
}
