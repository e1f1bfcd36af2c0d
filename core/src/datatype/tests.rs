//! Layouts are checked against a plain list of their primitives, written straight from MPI's definitions.

use core::sync::atomic::{AtomicU32, Ordering};
use std::boxed::Box;
use std::vec;
use std::vec::Vec;

use super::*;

/// SplitMix64.
pub(crate) struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        bytes
            .chunks_mut(8)
            .for_each(|chunk| chunk.copy_from_slice(&self.next().to_le_bytes()[..chunk.len()]));
        bytes
    }

    fn around_zero(&mut self, reach: u64) -> i64 {
        self.below(2 * reach + 1) as i64 - reach as i64
    }

    fn count(&mut self) -> u64 {
        self.pick(&[0, 1, 1, 1, 1, 2, 2, 3, 3, 5, 9, 18])
    }
}

#[derive(Clone, Default)]
struct TypeMap {
    entries: Vec<(i64, Primitive)>,
    marks: Option<(i64, i64)>,
    /// Where the padding of the elements ends.
    padded_to: Option<i64>,
}

impl TypeMap {
    fn true_bounds(&self) -> (i64, i64) {
        let low = self.entries.iter().map(|entry| entry.0).min();
        let high = self.entries.iter().map(|&(at, primitive)| at + primitive.size() as i64).max();
        (low.unwrap_or(0), high.unwrap_or(0))
    }

    fn bounds(&self) -> (i64, i64) {
        let (low, high) = self.true_bounds();
        let high = self.padded_to.unwrap_or(high);
        let alignment = self.entries.iter().map(|entry| entry.1.alignment()).max().unwrap_or(1);
        self.marks.unwrap_or_else(|| (low, low + ((high - low) as usize).next_multiple_of(alignment) as i64))
    }

    fn extent(&self) -> i64 {
        let (low, high) = self.bounds();
        high - low
    }

    fn append(&mut self, displacement: i64, count: u64, element: &Self) {
        let (extent, (_, end)) = (element.extent(), element.bounds());
        for base in (0..count as i64).map(|index| displacement + index * extent) {
            self.entries.extend(element.entries.iter().map(|&(at, primitive)| (base + at, primitive)));
            if !element.entries.is_empty() {
                self.padded_to = self.padded_to.max(Some(base + end));
            }
            if let Some((low, high)) = element.marks {
                let (least, greatest) = self.marks.unwrap_or((i64::MAX, i64::MIN));
                self.marks = Some((least.min(base + low), greatest.max(base + high)));
            }
        }
    }
}

/// An axis, and for each of its indices whether it is chosen.
fn random_axis(random: &mut Random) -> (Axis, Vec<bool>) {
    let size = 1 + random.below(8);
    let (start, processes, block) = (random.below(size), 1 + random.below(3), 1 + random.below(3));
    let (len, coordinate) = (random.below(size - start + 1), random.below(processes));
    let share = |distribution, block: u64| {
        let chosen = (0..size).map(|index| index / block % processes == coordinate).collect();
        (Axis::share(size, distribution, coordinate, processes).unwrap(), chosen)
    };
    match random.below(3) {
        0 => share(Distribution::Cyclic(block), block),
        1 => share(Distribution::Block(None), size.div_ceil(processes)),
        _ => (
            Axis::range(size, start, len).unwrap(),
            (0..size).map(|at| (start..start + len).contains(&at)).collect(),
        ),
    }
}

fn random_type(random: &mut Random, depth: u64) -> (&'static Layout<'static>, TypeMap) {
    use Primitive::*;
    let mut map = TypeMap::default();
    if depth == 0 {
        let primitive = random.pick(&[U8, I16, I32, F64, ComplexF32, I128]);
        map.entries.push((0, primitive));
        return (Box::leak(Box::new(Layout::primitive(primitive))), map);
    }
    let (element, inner) = random_type(random, depth - 1);
    let (count, len, extent) = (random.count(), random.count(), inner.extent());
    if inner.entries.len() > 60 || extent.abs() > 2000 {
        return (element, inner);
    }
    let layout = match random.below(6) {
        0 => {
            map.append(0, count, &inner);
            Layout::contiguous(count, element)
        }
        1 => {
            let stride = random.pick(&[1, 1, -1]) * (len + random.below(3)) as i64;
            (0..count as i64).for_each(|index| map.append(index * stride * extent, len, &inner));
            Layout::vector(count, len, stride, element)
        }
        2 => {
            let stride = random.around_zero(200);
            (0..count as i64).for_each(|index| map.append(index * stride, len, &inner));
            Layout::byte_vector(count, len, stride, element)
        }
        3 => {
            let (low, extent) =
                (random.around_zero(8), random.pick(&[1, 1, -1]) * extent + random.around_zero(1) * 4);
            map = TypeMap { marks: Some((low, low + extent)), ..inner };
            element.resized(low, extent)
        }
        4 => {
            let (mixed, equal, mut blocks) = (random.below(2) == 0, random.below(2) == 0, Vec::new());
            for _ in 0..count {
                let depth = random.below(depth);
                let (element, inner) =
                    if mixed { random_type(random, depth) } else { (element, inner.clone()) };
                let gap = random.around_zero(300);
                let displacement = map.true_bounds().1 - inner.true_bounds().0 + random.pick(&[0, 0, 8, gap]);
                let len = if equal { len % 6 } else { random.below(4) };
                map.append(displacement, len, &inner);
                blocks.push(Block::new(displacement, len, element));
            }
            Layout::from_blocks(blocks.leak())
        }
        _ => {
            let (mut axes, chosen): (Vec<_>, Vec<_>) =
                (0..=random.below(3)).map(|_| random_axis(random)).unzip();
            let cells = chosen.iter().fold(vec![true], |outer, axis| {
                outer.iter().flat_map(|&row| axis.iter().map(move |&cell| row && cell)).collect()
            });
            for (index, &cell) in cells.iter().enumerate() {
                map.append(index as i64 * extent, cell.into(), &inner);
            }
            map.marks = Some((0, cells.len() as i64 * extent));
            let order = random.pick(&[Order::RowMajor, Order::ColumnMajor]);
            if order == Order::ColumnMajor {
                axes.reverse();
            }
            Layout::array(&axes, order, element, vec![Layout::EMPTY; axes.len() - 1].leak())
        }
    };
    (Box::leak(Box::new(layout.unwrap())), map)
}

/// Some elements of a random type in random memory.
struct Sample {
    layout: &'static Layout<'static>,
    count: u64,
    map: TypeMap,
    memory: Vec<u8>,
    /// For each packed byte, its index in `memory`.
    places: Vec<usize>,
}

impl Sample {
    fn new(random: &mut Random) -> Self {
        let depth = 1 + random.below(4);
        let (layout, element) = random_type(random, depth);
        let small = layout.size() < 100 && layout.extent().abs() < 500;
        let count = if small { random.pick(&[0, 1, 2, 7, 150]) } else { 1 + random.below(2) };
        let mut map = TypeMap::default();
        map.append(0, count, &element);
        let (low, high) = map.true_bounds();
        let bytes = |&(at, primitive): &(i64, Primitive)| ((at - low) as usize..).take(primitive.size());
        let places = map.entries.iter().flat_map(bytes).collect();
        Self { layout, count, memory: random.bytes((high - low) as usize), places, map }
    }

    /// One that may be received into, because no byte is in it twice.
    fn writable(random: &mut Random) -> Self {
        loop {
            let sample = Self::new(random);
            let mut seen = vec![false; sample.memory.len()];
            if sample.places.iter().all(|&place| !core::mem::replace(&mut seen[place], true)) {
                return sample;
            }
        }
    }

    fn base(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_offset(-self.map.true_bounds().0 as isize)
    }

    fn buffer(&mut self) -> BufferMut {
        // SAFETY: the memory spans the true bounds, and each test is done with the buffer before the sample.
        unsafe { BufferMut::new(self.base(), self.count, self.layout) }.unwrap()
    }

    fn packed(&self) -> Vec<u8> {
        self.places.iter().map(|&place| self.memory[place]).collect()
    }

    fn memory_after_writing(&self, packed: &[u8]) -> Vec<u8> {
        let mut memory = self.memory.clone();
        self.places.iter().zip(packed).for_each(|(&place, &byte)| memory[place] = byte);
        memory
    }
}

fn fragments(random: &mut Random, len: usize) -> Vec<core::ops::Range<usize>> {
    let longest = random.pick(&[7, 100, 5000, u32::MAX.into()]);
    let mut end = 0;
    let next = || {
        let start = end;
        end = len.min(start + random.below(longest) as usize);
        (start < len).then_some(start..end)
    };
    core::iter::from_fn(next).collect()
}

fn for_each_seed(test: impl Fn(u64, &mut Random)) {
    (0..2000).for_each(|seed| test(seed, &mut Random(seed)));
}

#[test]
fn bounds_and_counts_follow_the_type_map() {
    for_each_seed(|seed, random| {
        let (layout, map) = random_type(random, 1 + seed % 5);
        let true_upper_bound = layout.true_lower_bound() + layout.true_extent() as i64;
        assert_eq!((layout.lower_bound(), layout.upper_bound()), map.bounds(), "seed {seed}");
        assert_eq!((layout.true_lower_bound(), true_upper_bound), map.true_bounds(), "seed {seed}");
        let mut bytes = 0;
        for (count, (_, primitive)) in (0..).zip(map.entries.iter().chain(&map.entries)) {
            assert_eq!((layout.primitives_in(bytes), layout.bytes_in(count)), (Some(count), Some(bytes)));
            assert_eq!(layout.primitives_in(bytes + 1).is_some(), primitive.size() == 1, "seed {seed}");
            bytes += primitive.size() as u64;
        }
        assert_eq!(2 * layout.size(), bytes, "seed {seed}");
    });
}

#[test]
fn packing_in_fragments_follows_the_type_map() {
    for_each_seed(|seed, random| {
        let mut sample = Sample::new(random);
        let (expected, buffer) = (sample.packed(), sample.buffer().as_buffer());
        let mut packed = vec![0; buffer.len() as usize];
        for fragment in fragments(random, packed.len()) {
            let skipped = random.below(fragment.start as u64 + 1);
            buffer.window(skipped, u64::MAX).pack(fragment.start as u64 - skipped, &mut packed[fragment]);
        }
        assert!(packed == expected, "seed {seed}");
        let one_run = sample.places.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        assert_eq!(buffer.region().is_some(), one_run, "seed {seed}");
    });
}

#[test]
fn unpacking_in_fragments_writes_only_the_type_map() {
    for_each_seed(|seed, random| {
        let mut sample = Sample::writable(random);
        let packed = random.bytes(sample.places.len());
        let (expected, buffer) = (sample.memory_after_writing(&packed), sample.buffer());
        for fragment in fragments(random, packed.len()).into_iter().rev() {
            buffer.window(0, fragment.end as u64).unpack(fragment.start as u64, &packed[fragment.start..]);
        }
        buffer.unpack(u64::MAX, &[1]);
        assert!(sample.memory == expected, "seed {seed}");
    });
}

#[test]
fn copying_joins_any_two_layouts() {
    for_each_seed(|seed, random| {
        let (mut source, mut target) = (Sample::new(random), Sample::writable(random));
        let expected = target.memory_after_writing(&source.packed());
        target.buffer().copy_from(&source.buffer().as_buffer());
        assert!(target.memory == expected, "seed {seed}");
    });
}

#[test]
fn external32_reverses_each_number_and_comes_back() {
    for_each_seed(|seed, random| {
        let mut sample = Sample::writable(random);
        let native = sample.packed();
        let (mut expected, mut start) = (native.clone(), 0);
        for (_, primitive) in &sample.map.entries {
            expected[start..][..primitive.size()]
                .chunks_mut(primitive.part().size())
                .for_each(<[u8]>::reverse);
            start += primitive.size();
        }
        let mut external = vec![0; (sample.count * sample.layout.external_size()) as usize];
        // SAFETY: `external` has room for just the sample's elements.
        unsafe { sample.layout.pack_external(sample.base(), &mut external) };
        assert!(external == expected, "seed {seed}");
        sample.memory.fill(0);
        let expected = sample.memory_after_writing(&native);
        // SAFETY: as above.
        unsafe { sample.layout.unpack_external(sample.base(), &external) };
        assert!(sample.memory == expected, "seed {seed}");
    });
}

#[test]
fn external32_has_its_own_sizes_and_long_double() {
    use super::float::{Binary, Format, LongDouble};
    let check = |primitive, native: &[u8], expected: &[u8]| {
        let (layout, mut external, mut back) =
            (Layout::primitive(primitive), expected.to_vec(), native.to_vec());
        external.fill(7);
        back.fill(7);
        // SAFETY: each buffer holds one value.
        unsafe {
            layout.pack_external(native.as_ptr(), &mut external);
            layout.unpack_external(back.as_mut_ptr(), expected);
        }
        assert_eq!((&external[..], &back[..]), (expected, native));
    };
    check(Primitive::Long, &core::ffi::c_long::to_ne_bytes(-2), &[255, 255, 255, 254]);
    check(Primitive::WideChar, &0x20acu32.to_ne_bytes(), &[0x20, 0xac]);
    let number = LongDouble::with_bits(Format::DOUBLE.convert((-2.5f64).bits(), LongDouble::FORMAT));
    let native = &number.memory().to_le_bytes()[..size_of::<LongDouble>()];
    check(Primitive::LongDouble, native, &(0xc000_4000u128 << 96).to_be_bytes());
}

#[test]
fn overflow_and_deep_nesting_are_refused() {
    let huge = Layout::contiguous(1 << 59, f64::LAYOUT).unwrap();
    for layout in [
        Layout::contiguous(2, &huge),
        Layout::vector(2, 1, i64::MAX, f64::LAYOUT),
        Layout::byte_vector(u64::MAX, u64::MAX, i64::MIN, &huge),
        Layout::byte_vector(2, 1, i64::MIN, u8::LAYOUT),
        Layout::from_blocks(&mut [Block::new(i64::MAX, 1, u8::LAYOUT)]),
        huge.resized(1, i64::MAX),
    ] {
        assert_eq!(layout.unwrap_err(), LayoutError::Overflow);
    }
    assert_eq!(Layout::from_chain(&[Block::new(0, 1, u8::LAYOUT)]).unwrap_err(), LayoutError::Unchained);
    // SAFETY: no buffer is used.
    assert!(unsafe { Buffer::new(core::ptr::null(), 2, &huge) }.is_none());

    let mut deep = &*Box::leak(Box::new(Layout::vector(2, 1, 2, u8::LAYOUT).unwrap()));
    for _ in 1..Layout::MAX_DEPTH {
        deep = Box::leak(Box::new(Layout::contiguous(1, deep).unwrap()));
    }
    assert_eq!(Layout::contiguous(1, deep).unwrap_err(), LayoutError::TooDeep);
    let mut packed = [0; 2];
    // SAFETY: the element spans the three bytes.
    unsafe { Buffer::new([1, 2, 3].as_ptr(), 1, deep) }.unwrap().pack(0, &mut packed);
    assert_eq!(packed, [1, 3]);
}

#[test]
fn absolute_addresses_work_from_a_null_base_and_count_their_holders() {
    let (values, ref_count) = ([1u8, 2, 3], AtomicU32::new(0));
    let address = values.as_ptr().expose_provenance() as i64;
    let mut blocks = [Block::new(address + 2, 1, u8::LAYOUT), Block::new(address, 1, u8::LAYOUT)];
    let layout = Layout::from_blocks(&mut blocks).unwrap().with_ref_count(&ref_count);
    // SAFETY: the layout holds addresses within `values`.
    let buffer = unsafe { Buffer::new(core::ptr::with_exposed_provenance(0), 1, &layout) }.unwrap();
    let mut packed = [0; 2];
    buffer.pack(0, &mut packed);
    assert_eq!(packed, [3, 1]);
    buffer.hold();
    assert_eq!(ref_count.load(Ordering::Acquire), 1);
    buffer.window(2, 0).release();
    assert_eq!(ref_count.load(Ordering::Acquire), 0);
}

#[test]
fn an_extent_covers_the_padding_of_the_last_element() {
    let int = Layout::primitive(Primitive::I32);
    let inner = Layout::byte_vector(3, 4, 25, &int).unwrap();
    let outer = Layout::byte_vector(2, 3, 273, &inner).unwrap();
    assert_eq!((inner.true_extent(), inner.extent()), (66, 68));
    assert_eq!((outer.true_extent(), outer.extent()), (475, 480));
}

#[test]
fn a_struct_travels_in_declared_order_without_padding() {
    crate::element! {
        #[derive(Clone, Copy)]
        struct Record { flag: bool, pairs: [ValueIndex<u8, u16>; 2], id: u32 }
    }
    let pair = |value, index| ValueIndex { value, index: u16::from_ne_bytes(index) };
    let record =
        Record { flag: true, pairs: [pair(2, [3, 4]), pair(5, [6, 7])], id: u32::from_ne_bytes([8; 4]) };
    let (records, mut packed) = ([record; 2], [[0; 11]; 2]);
    // SAFETY: these are two records.
    unsafe { Buffer::new(records.as_ptr().cast(), 2, Record::LAYOUT) }
        .unwrap()
        .pack(0, packed.as_flattened_mut());
    assert_eq!(packed, [[1, 2, 3, 4, 5, 6, 7, 8, 8, 8, 8]; 2]);
    assert!(<[Complex<f64>; 3]>::LAYOUT.is_dense());
}
