//! Text, tuples, `bool`s and derived structs.

use std::marker::PhantomData;
use std::sync::Arc;
use std::{mem, slice};

use dunlin_core::datatype::Layout;
use dunlin_core::reduce::{LogicalAnd, LogicalOr};
use dunlin_core::{Element, Owned, Packing, SelectedMut, StridedMut, Varying, raw};

use crate::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
struct Id(u8, u32);

#[derive(Clone, Copy, Debug, PartialEq, dunlin::Element)]
struct Track<T: Copy, Unit, const POINTS: usize = 2>
where
    Unit: Copy,
{
    id: Id,
    points: [(T, bool); POINTS],
    #[cfg(any())]
    absent: String,
    unit: PhantomData<Unit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Element)]
struct Metres;

#[derive(Clone, Copy, Element)]
#[repr(C, packed)]
struct Packed(u8, u64);

/// Bytes that are no `bool`s, and what they must become.
const WILD: [u8; 4] = [2, 0, 255, 1];
const TAME: [u8; 4] = [1, 0, 1, 1];

/// A `bool` that is not valid could pass any comparison, so this looks at the memory.
fn bytes_of(bools: &[bool]) -> &[u8] {
    // SAFETY: a `bool` is one initialised byte.
    unsafe { slice::from_raw_parts(bools.as_ptr().cast(), bools.len()) }
}

#[test]
fn text_travels_as_its_bytes() {
    job(3, |world| {
        let ((next, previous), long) = (ring(world), "ø".repeat(LARGE));
        let sends = (
            world.send("ocean", next, TAG).start()?,
            world.send(long.clone(), next, TAG).start()?,
            world.send(Arc::<str>::from(""), next, TAG).start()?,
            world.send(b"ok\xff", next, TAG).start()?,
        );
        for text in ["ocean", &long, ""] {
            let (received, status) = world.receive_string(previous, TAG)?;
            assert_eq!((&*received, status.source), (text, previous));
        }
        refused(world.receive_string(previous, TAG), "UTF-8, but only so many of its bytes are (got 2)");
        sends.0.wait()?;
        sends.1.wait()?;
        sends.2.wait()?;
        sends.3.wait()?;

        for text in [&long, ""] {
            let mut string = String::from(if world.rank() == Rank(1) { text } else { "old" });
            world.broadcast_string(&mut string, Rank(1))?;
            assert_eq!(string, text);
        }
        refused(world.broadcast_string(&mut String::new(), Rank(3)), "the root cannot be 3");
        Ok(())
    });
}

#[test]
fn text_is_broadcast_across_an_intercommunicator() {
    job(3, |world| {
        let (me, side) = (world.rank().0 as usize, u32::from(world.rank() == Rank(2)));
        let bridge = world.split(side, 0)?.bridge(Rank(0), world, Rank(2 - 2 * side), TAG)?;
        let mut name = me.to_string();
        bridge.broadcast_string(&mut name, [Rank::ROOT, Rank::NULL, Rank(0)][me])?;
        assert_eq!(name, ["0", "1", "0"][me]);
        Ok(())
    });
}

#[test]
fn fields_travel_in_their_order_and_padding_does_not() {
    let mut bytes = [0xee; 16];
    let len = Packing::External32.pack(&(1u8, 2u32, Id(3, 4), 5u16), &mut bytes).unwrap();
    assert_eq!(bytes[..len], [1, 0, 0, 0, 2, 3, 0, 0, 0, 4, 0, 5]);
    let len = Packing::Native.pack(&[(1u8, 0u64, 2u8)], &mut bytes).unwrap();
    assert_eq!(bytes[..len], [1, 0, 0, 0, 0, 0, 0, 0, 0, 2]);
    assert_eq!(Track::<f64, Metres, 3>::LAYOUT.size(), 5 + 3 * 9);
    assert!(Packed::LAYOUT.is_dense() && Packed::LAYOUT.size() == 9);
}

#[test]
fn tuples_and_derived_structs_are_sent_and_reduced() {
    job(3, |world| {
        let (next, previous) = ring(world);
        let track = |Rank(rank)| Track::<f32, Metres> {
            id: Id(1, rank),
            points: [(0.5, rank == 1), (rank as f32, true)],
            unit: PhantomData,
        };
        let mut tracks = vec![track(Rank(9)); 300];
        world
            .send_receive(vec![track(world.rank()); 300], (next, TAG), &mut tracks, (previous, TAG))
            .run()?;
        assert_eq!(tracks, vec![track(previous); 300]);

        let sending = world.send(&(7u32, 0.5), next, TAG).start()?;
        assert_eq!(world.receive_value::<(u32, f64)>(previous, TAG)?.0, (7, 0.5));
        sending.wait()?;

        let both = |a: (u64, bool), b: (u64, bool)| (a.0 + b.0, a.1 | b.1);
        assert_eq!(world.all_reduce_value((2, world.rank() == Rank(2)), both)?, (6, true));
        Ok(())
    });
}

#[test]
fn ranks_agree_on_bools() {
    job(3, |world| {
        let votes = [true, world.rank() == Rank(1), false];
        assert!(world.all_reduce_value(true, LogicalAnd)?);
        assert_eq!(world.all_reduce_value(votes, LogicalAnd)?, [true, false, false]);
        assert_eq!(world.all_reduce_value(votes, LogicalOr)?, [true, true, false]);
        Ok(())
    });
}

#[test]
fn a_bool_is_valid_however_its_buffer_comes_back() {
    job(1, |me| {
        let send = || me.send(&WILD, Rank(0), TAG).run();
        let check = |receive: &dyn Fn(&mut [bool; 4]) -> Result<()>| {
            let mut bools = [false; 4];
            send().and_then(|()| receive(&mut bools)).map(|()| assert_eq!(bytes_of(&bools), TAME))
        };
        check(&|bools| me.receive(Some(bools), Rank(0), TAG).run().map(drop))?;
        check(&|bools| me.receive(bools, Rank(0), TAG).run_until(|| true).map(drop))?;
        check(&|bools| me.claim(Rank(0), TAG)?.receive(bools).run().map(drop))?;
        check(&|bools| me.send_receive(&0, (Rank::NULL, TAG), bools, (Rank(0), TAG)).run().map(drop))?;
        check(&|bools| me.receive(StridedMut::new(bools, 2), Rank(0), TAG).run().map(drop))?;
        check(&|bools| {
            let layout = Layout::contiguous(4, bool::LAYOUT).unwrap();
            me.receive(SelectedMut::new(bools, &layout)?, Rank(0), TAG).run().map(drop)
        })?;
        check(&|bools| me.scope(|scope| Ok(me.receive(bools, Rank(0), TAG).start_in(scope).map(drop)?)))?;
        check(&|bools| {
            me.scope(|scope| Ok(me.receive(bools, Rank(0), TAG).start_in(scope).map(mem::forget)?))
        })?;
        check(&|bools| {
            refused(me.receive(&mut bools[..3], Rank(0), TAG).run(), "3-byte buffer");
            bools[3] = true;
            Ok(())
        })?;

        send()?;
        assert_eq!(bytes_of(&me.receive(Owned([false; 4]), Rank(0), TAG).start()?.wait()?.0.0), TAME);
        send()?;
        assert_eq!(bytes_of(&me.receive_vec(Rank(0), TAG)?.0), TAME);
        send()?;
        let mut persistent = me.receive(vec![false; 4], Rank(0), TAG).prepare()?;
        persistent.start().and_then(|()| persistent.wait())?;
        assert_eq!(bytes_of(persistent.buffers()?), TAME);
        Ok(())
    });
}

#[test]
fn a_bool_is_valid_after_unpacking_and_its_neighbours_are_untouched() {
    let mut pairs = [(0u8, [false; 2], 0u16); 2];
    Packing::Native.unpack(&[9, 2, 0, 7, 7, 8, 255, 1, 6, 6], &mut pairs).unwrap();
    assert_eq!([bytes_of(&pairs[0].1), bytes_of(&pairs[1].1)].concat(), TAME);
    assert_eq!(pairs.map(|(first, _, last)| (first, last)), [(9, 0x707), (8, 0x606)]);

    let mut bools = [false; 4];
    // SAFETY: the buffer is used only within the closure.
    unsafe { raw::with_target(&mut bools, |into| into.unpack(0, &WILD)) };
    assert_eq!(bytes_of(&bools), TAME);
}

#[test]
fn a_collective_gives_only_valid_bools_to_buffers_and_closures() {
    job(2, |world| {
        if world.rank() == Rank(0) {
            world.all_gather(&WILD, Varying::counts(&mut [0; 8], &[4, 4])).run()?;
            world.all_reduce_value(WILD, |left: u8, _: u8| left)?;
            return Ok(());
        }
        let (mut first, mut second) = ([false; 4], [false; 4]);
        world.all_gather(&[false; 4], [&mut first, &mut second]).run()?;
        assert_eq!(bytes_of(&first), TAME);
        let left = |left: bool, right: bool| {
            assert!(bytes_of(&[left, right]).iter().all(|&byte| byte <= 1));
            left
        };
        assert_eq!(bytes_of(&world.all_reduce_value([false; 4], left)?), TAME);
        Ok(())
    });
}
