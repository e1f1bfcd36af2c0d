//! A program with a mistake, for `mpirun` to explain: rank 0 skips a broadcast.
//!
//! Run: `mpirun -n 4 target/debug/deadlock`

use dunlin::{Rank, Tag};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mpi = dunlin::init()?;
    let (world, mut value) = (mpi.world(), 0);
    if world.rank() == Rank(0) {
        world.receive(&mut value, Rank(1), Tag(7)).run()?;
    } else {
        world.broadcast(&mut value, Rank(0)).run()?;
        world.send(&value, Rank(0), Tag(7)).run()?;
    }
    Ok(())
}
