//! Every collective, in every form.

use dunlin_core::buffers::Buffers;
use dunlin_core::datatype::ValueIndex;
use dunlin_core::kind::Repeatable;
use dunlin_core::reduce::{BitOr, Max, MinLoc, Sum};
use dunlin_core::{Operation, Strided, StridedMut, Varying};

use super::*;

const ROOT: Rank = Rank(1);

/// Carries an operation out in each of the ways that give its buffers back, and compares the results.
fn each_way<'r, B: Buffers + PartialEq + 'static, L: Repeatable<B, Operator: 'static>>(
    comm: &Comm<'r>,
    describe: impl Fn() -> Operation<'r, Mpi, B, L>,
) -> Result<B> {
    describe().run()?;
    let (started, _) = describe().start()?.wait()?;
    let scoped = comm.scope(|scope| Ok(describe().start_in(scope)?.wait()?.0))?;
    let mut persistent = describe().prepare()?;
    persistent.start()?;
    assert!(started == scoped && started == persistent.into_buffers()?);
    Ok(started)
}

#[test]
fn equal_blocks_move() {
    job(3, |world| {
        let (me, is_root) = (world.rank().0, world.rank() == ROOT);
        let own_block = || (0..3).map(|rank| if rank == me { me + 1 } else { 0 }).collect::<Vec<_>>();
        each_way(world, || world.barrier())?;
        assert_eq!(each_way(world, || world.broadcast(vec![me; LARGE], ROOT))?, [1; LARGE]);

        let (_, all) = each_way(world, || world.gather(vec![me; 2], is_root.then(|| vec![9; 6]), ROOT))?;
        assert_eq!(all, is_root.then(|| vec![0, 0, 1, 1, 2, 2]));
        assert_eq!(
            each_way(world, || world.scatter(is_root.then_some(&[5, 6, 7]), vec![0], ROOT))?.1,
            [5 + me]
        );
        assert_eq!(each_way(world, || world.all_gather(vec![me], vec![9; 3]))?.1, [0, 1, 2]);
        assert_eq!(each_way(world, || world.all_gather_in_place(own_block()))?, [1, 2, 3]);

        let (row, column) = (|| vec![3 * me, 3 * me + 1, 3 * me + 2], [me, me + 3, me + 6]);
        assert_eq!(each_way(world, || world.all_to_all(row(), vec![0; 3]))?.1, column);
        assert_eq!(each_way(world, || world.all_to_all_in_place(row()))?, column);

        let mut data = own_block();
        if is_root {
            world.gather_in_place(&mut data).run()?;
            assert_eq!(data, [1, 2, 3]);
            world.scatter_in_place(&data).run()
        } else {
            world.gather(&(me + 1), None::<&mut u32>, ROOT).run()?;
            world.scatter(None::<&u32>, &mut data[0], ROOT).run().map(|()| assert_eq!(data[0], me + 1))
        }
    });
}

#[test]
fn unequal_blocks_move() {
    job(3, |world| {
        let (me, is_root) = (world.rank().0, world.rank() == ROOT);
        let (mine, counts) = (|| vec![me; me as usize], vec![0, 1, 2]);
        let roots_counts = if is_root { &counts[..] } else { &[] };

        let all =
            each_way(world, || world.gather(mine(), Varying::counts(vec![9; 4], roots_counts), ROOT))?.1;
        assert_eq!(all, if is_root { [1, 2, 2, 9] } else { [9; 4] });
        let got =
            each_way(world, || world.scatter(Varying::counts(&[4, 5, 6], roots_counts), mine(), ROOT))?.1;
        assert_eq!(got, [&[][..], &[4], &[5, 6]][me as usize]);
        let all =
            each_way(world, || world.all_gather(mine(), Varying::ranges(vec![9; 4], &[2..2, 3..4, 0..2])))?;
        assert_eq!(all.1, [2, 2, 9, 1]);

        // Blocks that are only sent may overlap.
        let (ranges, each) = ([0..0, 0..1, 0..2], [me as usize; 3]);
        let exchange = || {
            world.all_to_all(Varying::ranges(vec![me; 2], &ranges), Varying::counts(mine().repeat(3), &each))
        };
        assert_eq!(each_way(world, exchange)?.1, Vec::from_iter((0..3 * me).map(|index| index / me)));

        // Each rank gets its column of the others' matrices, in theirs.
        let (matrix, mut result) = ([0, 1, 2, 3, 4, 5].map(|item| item + 10 * me), [0; 6]);
        let (first, rest) = StridedMut::new(&mut result, 3).split_at_column(1);
        let (second, third) = rest.split_at_column(1);
        let columns = [0, 1, 2].map(|column| Strided::new(&matrix, 3).column(column));
        world.all_to_all(columns, [first, second, third]).run()?;
        assert_eq!(result, [0, 10, 20, 3, 13, 23].map(|item| item + me));

        world
            .all_gather(&mine(), Varying::counts(StridedMut::new(&mut result, 2).column(0), &counts))
            .run()?;
        assert_eq!(result, [1, 10 + me, 2, 3 + me, 2, 23 + me]);
        Ok(())
    });
}

#[test]
fn items_are_combined() {
    job(4, |world| {
        let me = world.rank().0;
        let (mine, zeros) = (|| vec![me + 1; 4], || vec![0; 4]);
        let total = each_way(world, || world.reduce(mine(), (me == 1).then(zeros), Sum, ROOT))?.1;
        assert_eq!(total, (me == 1).then(|| vec![10; 4]));
        assert_eq!(
            each_way(world, || world.reduce_in_place(mine(), Max, ROOT))?[0],
            [1, 4, 3, 4][me as usize]
        );
        assert_eq!(
            each_way(world, || world.all_reduce(vec![0.25; LARGE], vec![0.0; LARGE], Sum))?.1,
            [1.0; LARGE]
        );
        assert_eq!(each_way(world, || world.all_reduce_in_place(mine(), BitOr))?, [7; 4]);

        let (before, upto) = (me * (me + 1) / 2, (me + 1) * (me + 2) / 2);
        assert_eq!(each_way(world, || world.scan(mine(), zeros(), Sum))?.1, [upto; 4]);
        assert_eq!(each_way(world, || world.scan_in_place(mine(), Sum))?, [upto; 4]);
        assert_eq!(each_way(world, || world.exclusive_scan(mine(), zeros(), Sum))?.1, [before; 4]);
        assert_eq!(each_way(world, || world.exclusive_scan_in_place(mine(), Sum))?, [before.max(1); 4]);

        assert_eq!(
            each_way(world, || world.reduce_scatter(&[1, 2, 3, 4], vec![0], Sum, None))?.1,
            [4 * (me + 1)]
        );
        let shares =
            each_way(world, || world.reduce_scatter_in_place(vec![1, 2, 3], Sum, Some(&[0, 2, 0, 1])))?;
        assert!(shares.starts_with([&[][..], &[4, 8], &[], &[12]][me as usize]));

        let least = world.all_reduce_value(ValueIndex { value: me.abs_diff(2), index: me }, MinLoc)?;
        assert_eq!((least.index, world.all_reduce_value([1, me], Sum)?), (2, [4, 6]));
        Ok(())
    });
}

dunlin_core::element! {
    /// More aligned than the engine's scratch.
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(align(64))]
    struct Digits {
        len: u8,
        value: u64,
    }
}

#[test]
fn closures_combine_in_rank_order_and_may_borrow() {
    job(5, |world| {
        let powers = [1, 10, 100, 1000, 10_000];
        let append = |a: Digits, b: Digits| Digits {
            len: a.len + b.len,
            value: a.value * powers[usize::from(b.len)] + b.value,
        };
        let mine = [Digits { len: 1, value: u64::from(world.rank().0) + 1 }; 40];
        let mut all = mine;
        world.scope(|scope| Ok(world.all_reduce(&mine, &mut all, append).start_in(scope).map(drop)?))?;
        assert_eq!(all, [Digits { len: 5, value: 12345 }; 40]);
        assert_eq!(world.all_reduce_value(mine[0], append)?, all[0]);
        Ok(())
    });
}

#[test]
fn blocks_that_do_not_fit_are_refused_before_anything_is_sent() {
    job(2, |world| {
        let data = &mut [0u32; 3];
        refused(world.all_gather_in_place(&mut *data).run(), "one equal block for each rank (got 3)");
        refused(
            world.all_gather_in_place(Varying::counts(&mut *data, &[3])).run(),
            "one block for each rank",
        );
        refused(world.all_gather_in_place([&mut *data]).run(), "one block for each rank");
        refused(
            world.all_gather_in_place(Varying::counts(&mut *data, &[2, 2])).run(),
            "within the buffer (got 4)",
        );
        refused(world.all_gather_in_place(Varying::counts(&mut *data, &[usize::MAX, 2])).run(), "within");
        refused(world.all_gather_in_place(Varying::ranges(&mut *data, &[1..3, 0..2])).run(), "overlap");
        refused(world.all_reduce(&[1; 4], &mut *data, Sum).run(), "the output is shorter");
        refused(world.reduce_scatter_in_place(&mut *data, Sum, Some(&[3])).run(), "one count for each rank");
        refused(world.reduce_scatter_in_place(&mut *data, Sum, None).run(), "add up");
        refused(world.broadcast(&mut *data, Rank(2)).run(), "the root cannot be 2");
        refused(world.neighbor_all_gather(&1, &mut *data).run(), "no topology");
        assert_eq!(world.all_reduce_value(1, Sum)?, 2);
        Ok(())
    });
}
