use std::vec::Vec;

use super::*;
use crate::datatype::Primitive::{self, *};
use crate::datatype::float::{Binary, Format, Half, Quad};
use crate::datatype::tests::Random;
use crate::datatype::{Complex, ValueIndex};

const OPS: [Op; 12] = {
    use Op::*;
    [Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, MinLoc, MaxLoc]
};

fn apply<O: Combine<T>, T: Copy>(_: O, left: T, mut right: T) -> T {
    let out = (&raw mut right).cast();
    // SAFETY: the kernel is made for `T`, and each operand is one.
    unsafe { O::kernel(Cpu::detect()).apply((&raw const left).cast(), out, out, 1) };
    right
}

/// Bits that are often a zero, an infinity, a NaN, subnormal or close to a tie.
fn awkward(random: &mut Random, format: Format) -> u128 {
    let mut any = || u128::from(random.next()) << 64 | u128::from(random.next());
    let (fraction, exponent, sign) = (any(), any(), any() & format.sign());
    let (infinity, unit) = (format.infinity(), format.sign() - format.infinity());
    let near_one = (infinity / unit / 2 - 8 + exponent % 16) * unit;
    let exponent =
        random.pick(&[0, unit, infinity, infinity - unit, exponent & infinity, near_one, near_one]);
    let sparse = fraction << random.below(u64::from(unit.ilog2()));
    sign | exponent | random.pick(&[0, 1, u128::MAX, sparse, fraction, fraction]) & (unit - 1)
}

#[test]
fn operations_give_their_documented_results() {
    assert_eq!((apply(Sum, i8::MAX, 1), apply(Product, 1u64 << 63, 3)), (i8::MIN, 1 << 63));
    assert_eq!((apply(Min, -1i128, 1), apply(Max, 200u8, 1)), (-1, 200));
    assert_eq!([apply(LogicalAnd, 2, 4), apply(LogicalOr, 0, 4), apply(LogicalXor, 2, 4)], [1, 1, 0]);
    assert_eq!([apply(BitAnd, 6, 3), apply(BitOr, 6, 3), apply(BitXor, 6, 3)], [2, 7, 5]);
    assert!(apply(LogicalXor, true, false));
    let complex = |re, im| Complex::<f64> { re, im };
    assert_eq!(apply(Product, complex(1.0, 2.0), complex(3.0, 4.0)), complex(-5.0, 10.0));
    for (a, b) in [(0.0f64, -0.0), (-0.0, 0.0)] {
        assert!(apply(Min, a, b).is_sign_negative() && apply(Max, a, b).is_sign_positive());
    }
    let pair = |value, index| ValueIndex::<f32> { value, index };
    for (a, b, least, greatest) in
        [(1.0, 2.0, 7, 3), (2.0, 2.0, 3, 3), (f32::NAN, 2.0, 7, 7), (f32::NAN, f32::NAN, 3, 3)]
    {
        for (a, b) in [(pair(a, 7), pair(b, 3)), (pair(b, 3), pair(a, 7))] {
            assert_eq!((apply(MinLoc, a, b).index, apply(MaxLoc, a, b).index), (least, greatest));
        }
    }
}

#[test]
fn each_type_has_its_operations_with_the_same_bits_on_every_path() {
    let integers = [I8, I16, I32, I64, I128, U8, U16, U32, U64, U128, Long, UnsignedLong];
    let families: [(&[Primitive], _); 6] = [
        (&integers, 0..10),
        (&[F16, F32, F64, F128, LongDouble], 0..4),
        (&[ComplexF16, ComplexF32, ComplexF64, ComplexF128, ComplexLongDouble], 0..2),
        (&[Bool8, Bool16, Bool32, Bool64, Bool128], 4..7),
        (&[Byte], 7..10),
        (&[Opaque, WideChar], 0..0),
    ];
    for (primitives, defined) in families {
        for (&primitive, (index, op)) in
            primitives.iter().flat_map(|p| OPS.into_iter().enumerate().map(move |op| (p, op)))
        {
            let kind = Kind::Scalar(primitive);
            let kernel = Kernel::find(op, kind, Cpu::BASELINE);
            assert_eq!(kernel.is_some(), defined.contains(&index), "{op:?} on {primitive:?}");
            if let Some(kernel) = kernel {
                assert_eq!(kernel.is_exact(), index >= 2 || integers.contains(&primitive));
                check_every_path(op, kind, primitive.size());
            }
        }
    }
}

/// Compares one element at a time on the baseline with whole unaligned arrays, in place or not.
fn check_every_path(op: Op, kind: Kind, size: usize) {
    const COUNT: usize = 301;
    let random = &mut Random(size as u64);
    let mut operand = || -> Vec<u8> {
        let bytes = random.bytes(1 + COUNT * size);
        bytes.into_iter().map(|byte| random.pick(&[byte, byte, 0, 0x7f, 0x80, 0xff, 0xff])).collect()
    };
    let (left, right, mut expected) = (operand(), operand(), operand());
    let plain = Kernel::find(op, kind, Cpu::BASELINE).unwrap();
    for at in (1..).step_by(size).take(COUNT) {
        // SAFETY: a whole element starts at `at` in each array.
        unsafe { plain.apply(left[at..].as_ptr(), right[at..].as_ptr(), expected[at..].as_mut_ptr(), 1) };
    }
    for kernel in [plain, Kernel::find(op, kind, Cpu::detect()).unwrap()] {
        for out in 0..3 {
            let mut arrays = [left.clone(), right.clone(), operand()];
            let starts = arrays.each_mut().map(|array| array[1..].as_mut_ptr());
            // SAFETY: each array has `COUNT` elements after its first byte.
            unsafe { kernel.apply(starts[0], starts[1], starts[out], COUNT) };
            assert!(arrays[out][1..] == expected[1..], "{op:?} on {kind:?} into array {out}");
        }
    }
}

#[test]
fn the_padding_of_pairs_is_left_alone() {
    let kernel = Kernel::find(Op::MaxLoc, Kind::Pair(I16, I32), Cpu::detect()).unwrap();
    let (left, right, mut out) = ([2u8; 16], [1u8; 16], [9u8; 16]);
    // SAFETY: each array holds two pairs.
    unsafe { kernel.apply(left.as_ptr(), right.as_ptr(), out.as_mut_ptr(), 2) };
    assert_eq!(out, [2, 2, 9, 9, 2, 2, 2, 2, 2, 2, 9, 9, 2, 2, 2, 2]);
}

fn check_software_against<T: Binary + number::Value>() {
    let (random, format) = (&mut Random(1), T::FORMAT);
    for _ in 0..100_000 {
        let (a, b) = (awkward(random, format), awkward(random, format));
        let (left, right) = (T::with_bits(a), T::with_bits(b));
        assert_eq!(format.add(a, b), apply(Sum, left, right).bits(), "{a:x} + {b:x}");
        assert_eq!(format.multiply(a, b), apply(Product, left, right).bits(), "{a:x} * {b:x}");
    }
}

#[test]
fn software_arithmetic_agrees_with_the_hardware() {
    check_software_against::<f32>();
    check_software_against::<f64>();
    #[cfg(target_arch = "x86_64")]
    check_software_against::<crate::datatype::float::LongDouble>();
}

#[test]
fn emulated_formats_round_and_sort_like_doubles() {
    let random = &mut Random(2);
    let widen = |bits| Quad::with_bits(Format::DOUBLE.convert(bits, Format::QUAD));
    let narrow = |quad: Quad| Format::QUAD.convert(quad.bits(), Format::DOUBLE);
    for _ in 0..100_000 {
        let (a, b) = (awkward(random, Format::DOUBLE), awkward(random, Format::DOUBLE));
        let (left, right, wide_left, wide_right) = (f64::with_bits(a), f64::with_bits(b), widen(a), widen(b));
        assert_eq!(narrow(apply(Sum, wide_left, wide_right)), apply(Sum, left, right).bits());
        assert_eq!(narrow(apply(Product, wide_left, wide_right)), apply(Product, left, right).bits());
        assert_eq!(narrow(apply(Min, wide_left, wide_right)), apply(Min, left, right).bits());
        assert_eq!(narrow(apply(Max, wide_left, wide_right)), apply(Max, left, right).bits());
        assert_eq!(number::Ordered::compare(wide_left, wide_right), left.partial_cmp(&right));
    }
    let (one, almost_two) = (0x3fff << 112, (0x4000 << 112) - 1);
    assert_eq!(Format::QUAD.multiply(one + 1, one + 1), one + 2);
    assert_eq!(Format::QUAD.multiply(almost_two, almost_two), (0x4001 << 112) - 2);
    assert_eq!(apply(Sum, Half::with_bits(0x3c00), Half::with_bits(0x4000)).bits(), 0x4200);
}
