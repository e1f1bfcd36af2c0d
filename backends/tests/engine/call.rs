//! One collective call that every rank works out from a seed, and what it must give.

use dunlin_core::datatype::Primitive;
use dunlin_core::raw::{Blocks, Combiner, CommId, Reduction, RequestId, Shares, UserFunction};
use dunlin_core::reduce::{self, Cpu, Kernel, Op};
use dunlin_core::{Rank, Result};
use fastrand::Rng;

use crate::array::{Array, Shape};
use crate::job::Node;
use crate::{mix, pick};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    AllGather,
    AllToAll,
    Reduce,
    AllReduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
}

use Kind::*;

/// The scans come last, since intercommunicators have none.
pub const KINDS: [Kind; 11] = [
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    AllGather,
    AllToAll,
    Reduce,
    AllReduce,
    ReduceScatter,
    Scan,
    ExclusiveScan,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Sum,
    /// Any other grouping shows in the bits.
    FloatSum,
    /// A user's, which composes `x ↦ ax + b`: any other order shows.
    Compose,
}

fn compose(left: u64, right: u64) -> u64 {
    let [(a, b), (c, d)] = [left, right].map(|word| ((word >> 32) as u32, word as u32));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

unsafe extern "C" fn compose_arrays(
    &[displacement, extent]: &[usize; 2],
    left: *const u8,
    right: *mut u8,
    count: usize,
) {
    for offset in (0..count).map(|index| displacement.wrapping_add(index.wrapping_mul(extent))) {
        let (left, right) =
            (left.wrapping_add(offset).cast::<u64>(), right.wrapping_add(offset).cast::<u64>());
        // SAFETY: the state says where the layout has its elements, and both arrays have `count`.
        unsafe { right.write_unaligned(compose(left.read_unaligned(), right.read_unaligned())) };
    }
}

impl Operation {
    fn apply(self, left: u64, right: u64) -> u64 {
        match self {
            Self::Sum => left.wrapping_add(right),
            Self::FloatSum => (f64::from_bits(left) + f64::from_bits(right)).to_bits(),
            Self::Compose => compose(left, right),
        }
    }

    /// The promised order: the first ranks in pairs until a power of two is left, then neighbours.
    fn reduce(self, mut values: Vec<u64>) -> u64 {
        let mut pairs = values.len() - (1 << values.len().ilog2());
        while values.len() > 1 {
            let (paired, rest) = values.split_at(2 * pairs);
            values = paired
                .chunks(2)
                .map(|pair| self.apply(pair[0], pair[1]))
                .chain(rest.iter().copied())
                .collect();
            pairs = values.len() / 2;
        }
        values[0]
    }

    fn combiner(self, shape: Shape) -> Combiner {
        let sum =
            |of| Combiner::Kernel(Kernel::find(Op::Sum, reduce::Kind::Scalar(of), Cpu::detect()).unwrap());
        let state = [shape.displacement as usize, shape.extent as usize];
        match self {
            Self::Sum => sum(Primitive::U64),
            Self::FloatSum => sum(Primitive::F64),
            // SAFETY: it is used with this shape alone.
            Self::Compose => Combiner::User(unsafe { UserFunction::new(compose_arrays, state) }),
        }
    }
}

/// A rank's place in a communicator.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub comm: CommId,
    pub rank: usize,
    pub size: usize,
    pub far_size: usize,
    /// In an intercommunicator, one side has 0 and the other 1.
    pub side: Option<u64>,
}

impl Seat {
    pub fn new(node: &Node, comm: CommId, side: u64) -> Self {
        let engine = node.engine();
        let (size, remote) = (engine.size(comm).unwrap(), engine.remote_size(comm).unwrap());
        let (rank, far_size) = (engine.rank(comm).unwrap().index(), remote.unwrap_or(size) as usize);
        Self { comm, rank, size: size as usize, far_size, side: remote.map(|_| side) }
    }

    pub fn world(node: &Node) -> Self {
        Self::new(node, CommId::WORLD, 0)
    }

    fn sides(self) -> (u64, u64) {
        self.side.map_or((0, 0), |side| (side, 1 - side))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub seed: u64,
    pub kind: Kind,
    /// Words in a block; in a `v` form, the most.
    pub count: usize,
    /// Taken modulo the size.
    pub root: usize,
    pub operation: Operation,
    pub in_place: bool,
    pub varies: bool,
    pub persistent: bool,
}

/// The words of one rank in one run.
#[derive(Default)]
struct Words {
    send: Vec<Vec<u64>>,
    expected: Vec<Vec<u64>>,
    /// If the data is in place, what the receive buffer holds at first.
    in_place: Option<Vec<u64>>,
}

const UNWRITTEN: u64 = 0x5a5a_5a5a_5a5a_5a5a;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

impl Call {
    pub fn plain(kind: Kind, count: usize) -> Self {
        let operation = Operation::Sum;
        Self { seed: 0, kind, count, root: 0, operation, in_place: false, varies: false, persistent: false }
    }

    pub fn random(random: &mut Rng, kind: Kind, most: usize) -> Self {
        let operations = [Operation::Sum, Operation::Compose, Operation::FloatSum];
        // A scan promises no order of grouping.
        let operations = &operations[..if matches!(kind, Scan | ExclusiveScan) { 2 } else { 3 }];
        let bound = pick(random, &[2, 5, 14, 40, most]).min(most);
        Self {
            seed: random.u64(..),
            kind,
            count: random.usize(..bound + 1),
            root: random.usize(..1 << 20),
            operation: pick(random, operations),
            in_place: random.u8(..100) < 40,
            varies: random.u8(..100) < 40,
            persistent: random.u8(..100) < 20,
        }
    }

    /// The root as this rank names it, and its rank on its own side.
    fn root(&self, seat: Seat) -> (Rank, usize) {
        let is_near = seat.side == Some(self.seed % 2);
        let root = self.root % if is_near { seat.size } else { seat.far_size };
        match is_near {
            true => (if root == seat.rank { Rank::ROOT } else { Rank::NULL }, root),
            false => (Rank(root as u32), root),
        }
    }

    fn len(&self, parts: [usize; 2]) -> usize {
        let drawn = mix(&[self.seed, parts[0].min(parts[1]) as u64, parts[0].max(parts[1]) as u64]);
        if self.varies { drawn as usize % (self.count + 1) } else { self.count }
    }

    fn share(&self, seat: Seat, rank: usize) -> usize {
        if seat.side.is_some() { self.count * seat.far_size } else { self.len([rank, 0]) }
    }

    fn words(&self, seat: Seat, run: u64) -> Words {
        let ((near, far), (named, root), me) = (seat.sides(), self.root(seat), seat.rank);
        let seed = mix(&[self.seed, run]);
        let word = |side: u64, from: usize, index: usize| {
            let bits = Rng::with_seed(seed ^ side << 63 ^ (from as u64) << 40 ^ index as u64).u64(..);
            match self.operation {
                Operation::FloatSum => (bits as i64 as f64 / f64::from(1 << (bits % 30))).to_bits(),
                _ => bits | 1 << 32,
            }
        };
        let input = |side, from, len| (0..len).map(|index| word(side, from, index)).collect::<Vec<_>>();
        let block = |side, from, to: usize| {
            (0..self.len([from, to])).map(|index| word(side, from, to << 20 | index)).collect::<Vec<_>>()
        };
        let reduced = |ranks: usize, range: std::ops::Range<usize>| {
            let one = |index| self.operation.reduce((0..ranks).map(|from| word(far, from, index)).collect());
            range.map(one).collect::<Vec<_>>()
        };
        let is_root = named == Rank::ROOT || seat.side.is_none() && root == me;
        let is_leaf = named.0 == root as u32;
        let only = |wanted: bool, blocks: &dyn Fn() -> Vec<Vec<u64>>| if wanted { blocks() } else { vec![] };
        let (others, count) = (|| 0..seat.far_size, self.count);
        let (send, expected) = match self.kind {
            Barrier => (vec![], vec![]),
            Broadcast => (vec![], only(is_root || is_leaf, &|| vec![input(0, root, count)])),
            Gather => (
                only(is_leaf, &|| vec![block(near, me, root)]),
                only(is_root, &|| others().map(|from| block(far, from, me)).collect()),
            ),
            Scatter => (
                only(is_root, &|| others().map(|to| block(near, me, to)).collect()),
                only(is_leaf, &|| vec![block(far, root, me)]),
            ),
            AllGather => (vec![block(near, me, 0)], others().map(|from| block(far, from, 0)).collect()),
            AllToAll => (
                others().map(|to| block(near, me, to)).collect(),
                others().map(|from| block(far, from, me)).collect(),
            ),
            Reduce => (
                only(is_leaf, &|| vec![input(near, me, count)]),
                only(is_root, &|| vec![reduced(seat.far_size, 0..count)]),
            ),
            AllReduce => (vec![input(near, me, count)], vec![reduced(seat.far_size, 0..count)]),
            ReduceScatter => {
                let start = |rank| (0..rank).map(|rank| self.share(seat, rank)).sum();
                (
                    vec![input(near, me, start(seat.size))],
                    vec![reduced(seat.far_size, start(me)..start(me + 1))],
                )
            }
            Scan => (vec![input(near, me, count)], vec![reduced(me + 1, 0..count)]),
            ExclusiveScan => (vec![input(near, me, count)], only(me > 0, &|| vec![reduced(me, 0..count)])),
        };
        let own_only = || {
            let blocks = expected.iter().enumerate();
            blocks
                .flat_map(|(rank, block)| {
                    block.iter().map(move |&word| if rank == me { word } else { UNWRITTEN })
                })
                .collect()
        };
        let in_place = match self.kind {
            Broadcast => is_root.then(|| expected.concat()),
            _ if !self.in_place || seat.side.is_some() => None,
            Gather | Scatter | Reduce if !is_root => None,
            Gather | AllGather => Some(own_only()),
            Scatter => Some(expected.concat()),
            _ => Some(send.concat()),
        };
        Words { send, expected, in_place }
    }

    /// Makes the request. A persistent call does not start it.
    pub fn make(self, node: &Node, seat: Seat) -> Result<Pending> {
        let words = self.words(seat, 0);
        let shape = || Shape::of_words(node.below(2) * node.below(5));
        let (send_shape, into_shape) = match (self.kind, self.operation) {
            (Barrier | Broadcast | Gather | Scatter | AllGather | AllToAll, _) => (shape(), shape()),
            (_, Operation::Compose) => [shape(); 2].into(),
            _ => [Shape::of_words(0); 2].into(),
        };
        let (send, into) =
            (Array::new(send_shape, &bytes(&words.send.concat())), Array::new(into_shape, &words.at_first()));
        let window = |blocks: &[Vec<u64>], index: usize| {
            (8 * blocks[..index].iter().map(Vec::len).sum::<usize>() as u64, 8 * blocks[index].len() as u64)
        };
        let send_block =
            |index| [window(&words.send, index)].map(|(start, len)| send.source().window(start, len))[0];
        let into_block =
            |index| [window(&words.expected, index)].map(|(start, len)| into.target().window(start, len))[0];
        let (send_blocks, into_blocks) = match self.varies {
            true => (Blocks::Each(&send_block), Blocks::Each(&into_block)),
            false => (Blocks::Even(send.source()), Blocks::Even(into.target())),
        };
        let (is_apart, root) = (words.in_place.is_none(), self.root(seat).0);
        let reduction = || {
            let (input, combiner) =
                (if is_apart { &send } else { &into }, self.operation.combiner(into_shape));
            let (input, output) =
                ((input.base().cast_const(), send.count as u64), (into.base(), into.count as u64));
            // SAFETY: `Pending` keeps both arrays, which have one shape, and a kernel gets one without gaps.
            unsafe { Reduction::new(input, output, into_shape.layout, combiner) }.unwrap()
        };
        let share = |rank| self.share(seat, rank) as u64;
        let mut engine = node.engine();
        let collective = engine.collective(seat.comm);
        let collective = if self.persistent {
            collective.persistent()
        } else if node.below(2) == 0 {
            collective.blocking()
        } else {
            collective
        };
        let request = match self.kind {
            Barrier => collective.barrier(),
            Broadcast => collective.broadcast(into.target(), root),
            Gather => collective.gather(is_apart.then(|| send.source()), into_blocks, root),
            Scatter => collective.scatter(send_blocks, is_apart.then(|| into.target()), root),
            AllGather => collective.all_gather(is_apart.then(|| send.source()), into_blocks),
            AllToAll => collective.all_to_all(is_apart.then_some(send_blocks), into_blocks),
            Reduce => collective.reduce(reduction(), root),
            AllReduce => collective.all_reduce(reduction()),
            ReduceScatter => collective
                .reduce_scatter(reduction(), if self.varies { Shares::Each(&share) } else { Shares::Even }),
            Scan => collective.scan(reduction()),
            ExclusiveScan => collective.exclusive_scan(reduction()),
        }?;
        Ok(Pending { call: self, seat, request, words, send, into })
    }

    /// Makes the call, and checks its result unless it fails.
    pub async fn run(self, node: &Node<'_>, seat: Seat) -> Result<()> {
        let mut pending = self.make(node, seat)?;
        if !self.persistent {
            return pending.finish(node).await;
        }
        let mut result = Ok(());
        for run in 0..3 {
            let started = pending.start(node, run);
            result = result.and(if started.is_ok() { pending.finish(node).await } else { started });
        }
        node.engine().free_request(pending.request).unwrap();
        result
    }
}

impl Words {
    fn at_first(&self) -> Vec<u8> {
        bytes(
            &self
                .in_place
                .clone()
                .unwrap_or_else(|| vec![UNWRITTEN; self.expected.iter().map(Vec::len).sum()]),
        )
    }
}

pub struct Pending {
    pub call: Call,
    seat: Seat,
    pub request: RequestId,
    words: Words,
    send: Array,
    into: Array,
}

impl Pending {
    /// Starts a persistent call, with other data in each run.
    pub fn start(&mut self, node: &Node, run: u64) -> Result<()> {
        self.words = self.call.words(self.seat, run);
        self.send.write(&bytes(&self.words.send.concat()));
        self.into.write(&self.words.at_first());
        node.engine().start(self.request)
    }

    pub async fn finish(&self, node: &Node<'_>) -> Result<()> {
        let result = node.wait(self.request).await.result();
        let (Self { call, seat, words, .. }, got) = (self, self.into.read());
        assert!(self.send.read() == bytes(&words.send.concat()), "{call:?} wrote to its input on {seat:?}");
        let is_right = got.starts_with(&bytes(&words.expected.concat()));
        assert!(
            is_right || result.is_err() || node.engine().transport().noise.is_some(),
            "{call:?} is wrong on {seat:?}"
        );
        result.map(drop)
    }
}

impl Node<'_> {
    /// The sum over the world, for jobs too large for every rank to work out the reference.
    pub async fn sum(&self, word: u64) -> u64 {
        let (shape, array) = (Shape::of_words(0), Array::new(Shape::of_words(0), &word.to_ne_bytes()));
        let combiner = Operation::Sum.combiner(shape);
        // SAFETY: the array has one word, and outlives the request.
        let reduction =
            unsafe { Reduction::new((array.base(), 1), (array.base(), 1), shape.layout, combiner) };
        self.call(|engine| engine.collective(CommId::WORLD).all_reduce(reduction.unwrap())).await.unwrap();
        u64::from_ne_bytes(array.read().try_into().unwrap())
    }
}
