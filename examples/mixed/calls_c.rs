//! A Rust program hands half of its ranks at a time to the C library in `solver.c`: `mpirun -n 4 calls_c`.

use dunlin_interop::{CommunicatorExt, MpiComm};

#[link(name = "solver")]
unsafe extern "C" {
    fn solver_mean(comm: MpiComm, value: f64) -> f64;
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mpi = dunlin_interop::share(dunlin::init()?)?;
    let rank = mpi.world().rank().0;
    let half = mpi.world().split(rank % 2, 0)?;
    // SAFETY: it takes a communicator and a number, and keeps neither.
    let mean = unsafe { solver_mean(half.as_mpi_comm()?, rank.into()) };
    println!("rank {rank}: the mean of its half is {mean}");
    Ok(())
}
