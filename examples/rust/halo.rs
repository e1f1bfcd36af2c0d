//! Heat spreads over a torus that is cut into tiles, one for each rank: `mpirun -n 6 halo`.
//!
//! Each tile has a border of its neighbours' cells, which is refreshed before every step. The result does
//! not depend on the number of ranks.

use dunlin::reduce::Max;
use dunlin::{Axis, Communicator, Element, StridedMut, Tag};

/// Cells along each side of the torus.
const SIDE: usize = 48;
const STEPS: u32 = 60;

#[derive(Clone, Copy, Default, Element)]
struct Cell {
    heat: f64,
    /// Steps since the heat got here.
    age: u16,
}

/// Along one axis, each rank sends its outermost cells into its neighbours' borders.
fn exchange(torus: &Communicator, axis: usize, tile: StridedMut<Cell>) -> dunlin::Result<()> {
    let (lower, higher) = torus.grid()?.shift(torus.rank(), axis, 1)?;
    let (len, split): (_, fn(_, _) -> _) = match axis {
        0 => (tile.rows(), StridedMut::split_at_row),
        _ => (tile.columns(), StridedMut::split_at_column),
    };
    // Views that are split apart can be in flight together.
    let (low_border, rest) = split(tile, 1);
    let (low_edge, rest) = split(rest, 1);
    let (_, rest) = split(rest, len - 4);
    let (high_edge, high_border) = split(rest, 1);
    let (downwards, upwards) = (Tag(0), Tag(1));
    torus.scope(|scope| {
        torus.receive(low_border, lower, upwards).start_in(scope)?;
        torus.receive(high_border, higher, downwards).start_in(scope)?;
        torus.send(low_edge, lower, downwards).start_in(scope)?;
        torus.send(high_edge, higher, upwards).start_in(scope)?;
        Ok(())
    })
}

fn step(old: &[Cell], new: &mut [Cell], width: usize) {
    for row in 1..old.len() / width - 1 {
        for at in row * width + 1..(row + 1) * width - 1 {
            let around: f64 = [at - width, at - 1, at + 1, at + width].iter().map(|&at| old[at].heat).sum();
            let heat = old[at].heat / 2.0 + around / 8.0;
            new[at] = Cell { heat, age: old[at].age + u16::from(heat > 0.0) };
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mpi = dunlin::init()?;
    let world = mpi.world();
    let mut tiles = [0; 2];
    dunlin::balance_dimensions(world.size(), &mut tiles)?;
    if tiles.iter().any(|&tiles| !(SIDE / 2).is_multiple_of(tiles as usize)) {
        return Err(format!("{SIDE} by {SIDE} cells cannot be cut into {tiles:?} tiles").into());
    }
    let torus = world.create_grid(&tiles.map(|len| Axis { len, periodic: true }))?.expect("all ranks fit");

    let [height, width] = tiles.map(|tiles| SIDE / tiles as usize + 2);
    let mut cells = vec![Cell::default(); height * width];
    let mut next = cells.clone();
    if torus.rank().0 == 0 {
        cells[width + 1].heat = 1000.0;
    }
    for _ in 0..STEPS {
        exchange(&torus, 0, StridedMut::new(&mut cells, width).part(.., 1..width - 1))?;
        exchange(&torus, 1, StridedMut::new(&mut cells, width).part(1..height - 1, ..))?;
        step(&cells, &mut next, width);
        std::mem::swap(&mut cells, &mut next);
    }

    let tile = dunlin::Strided::new(&cells, width).part(1..height - 1, 1..width - 1);
    let inside = || (0..tile.rows()).flat_map(|row| &tile[row]);
    let hottest = torus.all_reduce_value(inside().map(|cell| cell.heat).fold(0.0, f64::max), Max)?;
    let youngest = inside().map(|cell| cell.age).min().unwrap_or(0);
    let youngest = torus.all_reduce_value(youngest, |a: u16, b: u16| a.min(b))?;
    if torus.rank().0 == 0 {
        println!("the hottest cell has {hottest:.6}, and the farthest has been warm for {youngest} steps");
    }
    Ok(())
}
