//! Every rank learns the sum of all ranks: `mpirun -n 4 hello`.

use dunlin::reduce::Sum;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mpi = dunlin::init()?;
    let world = mpi.world();
    let total = world.all_reduce_value(world.rank().0, Sum)?;
    println!("rank {} of {}: the ranks add up to {total}", world.rank(), world.size());
    Ok(())
}
