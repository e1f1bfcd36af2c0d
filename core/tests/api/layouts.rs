//! Views through layouts, and packing.

use dunlin_core::datatype::{Axis, Block, Distribution, Element, Layout, Order};
use dunlin_core::{Packing, Selected, SelectedMut, Strided, StridedMut};

use super::*;

dunlin_core::element! {
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    #[repr(C)]
    struct Padded { small: u8, large: u32 }

    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Reversed { large: u32, small: u8 }
}

#[test]
fn a_distributed_array_is_dealt_and_put_together() {
    job(2, |world| {
        let (next, previous) = ring(world);
        let whole: Vec<u32> = (0..4 * LARGE as u32).collect();
        let columns = Axis::share(LARGE as u64, Distribution::Cyclic(3), 1, 2).unwrap();
        let mut storage = [Layout::EMPTY];
        let axes = [Axis::range(4, 1, 2).unwrap(), columns];
        let share = Layout::array(&axes, Order::RowMajor, u32::LAYOUT, &mut storage).unwrap();
        let mut copy = vec![0u32; whole.len()];
        world.scope(|scope| {
            world.receive(SelectedMut::new(&mut copy, &share)?, previous, TAG).start_in(scope)?;
            world.send(Selected::new(&whole, &share)?, next, TAG).run()
        })?;
        for (index, &item) in copy.iter().enumerate() {
            let is_picked = (1..3).contains(&(index / LARGE)) && index % LARGE / 3 % 2 == 1;
            assert_eq!(item, if is_picked { index as u32 } else { 0 });
        }
        Ok(())
    });
}

#[test]
fn indexed_structs_travel_in_the_order_of_their_blocks() {
    job(1, |world| {
        let items = [0, 1, 2, 3].map(|small| Padded { small, large: 100 + u32::from(small) });
        let mut blocks = [Block::new(24, 1, Padded::LAYOUT), Block::new(0, 2, Padded::LAYOUT)];
        let layout = Layout::from_blocks(&mut blocks).unwrap();
        let (me, mut picked) = ((Rank(0), TAG), [Padded::default(); 3]);
        world.send_receive(Selected::new(&items, &layout)?, me, &mut picked, me).run()?;
        assert_eq!(picked, [items[3], items[0], items[1]]);

        const EVEN: Layout = Layout::expect(Layout::vector(2, 1, 2, u8::LAYOUT));
        let request = world.receive(SelectedMut::new(vec![0u8; 3].leak(), &EVEN)?, Rank(0), TAG).start()?;
        world.send(b"ab", Rank(0), TAG).run()?;
        assert_eq!(request.wait()?.0.into_items(), b"a\0b");
        Ok(())
    });
}

#[test]
fn a_layout_must_pick_whole_items_within_the_slice() {
    let mut items = [Padded::default(); 5];
    let every = |bytes| Layout::byte_vector(2, 1, bytes, Padded::LAYOUT).unwrap();
    assert_eq!(Packing::Native.size(Selected::new(&items, &every(32)).unwrap()), 10);
    assert_eq!(Packing::Native.size(Selected::new(&items[..0], &Layout::EMPTY).unwrap()), 0);
    refused(SelectedMut::new(&mut items, &every(40)), "that the layout reaches (got 5)");
    refused(Selected::new(&items, &every(-8)), "before the start");

    let squeezed = Padded::LAYOUT.resized(0, 5).unwrap();
    assert!(Selected::new(&items, &squeezed).is_ok());
    let mut blocks = [Block::new(1, 1, Padded::LAYOUT)];
    let shifted = Layout::from_blocks(&mut blocks).unwrap();
    let overlapping = Layout::contiguous(2, &squeezed).unwrap();
    for layout in [&every(12), &shifted, &overlapping, u64::LAYOUT, Reversed::LAYOUT] {
        refused(Selected::new(&items, layout), "the slice's item type");
    }
    refused(Selected::new(&[0f32], u32::LAYOUT), "the slice's item type");
}

#[test]
fn packing_skips_gaps_and_padding() -> Result<()> {
    let matrix = [1, 2, 3, 4].map(|small| Padded { small, large: 0x0a0b_0c00 + u32::from(small) });
    let column = Strided::new(&matrix, 2).column(1);
    let forms = [(Packing::Native, u32::to_ne_bytes as fn(_) -> _), (Packing::External32, u32::to_be_bytes)];
    for (packing, encode) in forms {
        let mut bytes = [9; 20];
        refused(packing.pack(column, &mut bytes[..9]), "packs into (got 9)");
        assert_eq!(bytes, [9; 20]);
        assert_eq!((packing.size(column), packing.pack(column, &mut bytes)?), (10, 10));
        assert_eq!(
            bytes[..],
            [&[2][..], &encode(0x0a0b_0c02), &[4], &encode(0x0a0b_0c04), &[9; 10]].concat()
        );

        let blank = Padded::default();
        let mut copy = [blank; 4];
        refused(packing.unpack(&bytes[..9], &mut copy[..2]), "packs into (got 9)");
        assert_eq!(copy, [blank; 4]);
        assert_eq!(packing.unpack(&bytes, StridedMut::new(&mut copy, 2).column(0))?, 10);
        assert_eq!(packing.unpack(&bytes, &mut copy[1])?, 5);
        assert_eq!(copy, [matrix[1], matrix[1], matrix[3], blank]);
        assert_eq!(packing.pack(None::<&u32>, &mut [])?, 0);
    }
    Ok(())
}
