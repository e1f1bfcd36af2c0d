//! Random point-to-point programs, checked against MPI's rule of order.

use dunlin_core::raw::{Attachment, CommId, RequestId};
use dunlin_core::{Error, Rank, SendMode, Status, Tag};
use fastrand::Rng;

use crate::array::{Array, Shape};
use crate::job::{Node, Setup};
use crate::{for_seeds, mix, pick};

pub fn payload(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A length at or next to one where the protocol or the store changes its ways.
pub fn tricky_len(random: &mut Rng, setup: &Setup) -> usize {
    let (frame, piece) =
        (setup.fabric.frame_limit, setup.fabric.fragment_limit.unwrap_or(setup.fabric.frame_limit));
    let edge =
        pick(random, &[1, 1, 16, 16, 112, 224, frame - 32, frame - 32, piece - 8, 2 * (piece - 8), 1024]);
    edge + random.usize(..3) - 1
}

#[derive(Clone, Copy, Debug)]
struct Message {
    seed: u64,
    from: Rank,
    to: Rank,
    tag: Tag,
    len: usize,
}

impl Message {
    fn fits(&self, (source, tag): (Rank, Tag)) -> bool {
        [self.from, Rank::ANY].contains(&source) && [self.tag, Tag::ANY].contains(&tag)
    }
}

fn script(setup: &Setup, round: u64) -> Vec<Message> {
    let (random, ranks) = (&mut Rng::with_seed(mix(&[setup.seed, round])), setup.jobs[0] as usize);
    let count = pick(random, &[3, 20, 20, 60, 200]);
    let message = |_| {
        let [from, to] = [(); 2].map(|()| Rank(random.usize(..ranks) as u32));
        let tag = pick(random, &[Tag(0), Tag(1), Tag(2), Tag::MAX]);
        let len =
            if random.usize(..200) == 0 { (64 << 10) + random.usize(..2) } else { tricky_len(random, setup) };
        Message { seed: random.u64(..), from, to, tag, len }
    };
    (0..count).map(message).collect()
}

/// A pattern for each message, the narrow ones first, so that every order of arrival matches them all.
fn patterns(node: &Node, inbound: &[Message]) -> Vec<(Rank, Tag)> {
    let (by_source, kinds) = (node.below(2) == 0, 1 + node.below(3));
    let widen = |message: &Message| match node.below(kinds) {
        0 => (0, (message.from, message.tag)),
        1 if by_source => (1, (message.from, Tag::ANY)),
        1 => (1, (Rank::ANY, message.tag)),
        _ => (2, (Rank::ANY, Tag::ANY)),
    };
    let mut patterns: Vec<_> = inbound.iter().map(widen).collect();
    node.shuffle(&mut patterns);
    patterns.sort_by_key(|pattern| pattern.0);
    patterns.into_iter().map(|pattern| pattern.1).collect()
}

/// Starts a send in one of the ways there are. Returns what must be waited for.
fn send(node: &Node, comm: CommId, message: Message) -> Option<(RequestId, Array)> {
    let data = Array::new(Shape::of_bytes(node.below(2)), &payload(message.seed, message.len));
    let mode =
        [SendMode::Standard, SendMode::Standard, SendMode::Synchronous, SendMode::Buffered][node.below(4)];
    let (engine, Message { to, tag, .. }) = (&mut *node.engine(), message);
    let request = match node.below(4) {
        0 => engine.send(comm, to, tag, data.source(), mode).unwrap()?,
        1 => engine
            .prepare_send(comm, to, tag, data.source(), mode)
            .inspect(|&id| engine.start(id).unwrap())
            .unwrap(),
        2 => engine
            .start_exchange(comm, (to, tag, Some(data.source())), (Rank::NULL, tag, data.target()))
            .unwrap(),
        _ => engine.start_send(comm, to, tag, data.source(), mode).unwrap(),
    };
    if node.below(6) > 0 {
        return Some((request, data));
    }
    engine.free_request(request).unwrap();
    node.keep(data);
    None
}

enum Started {
    Over(Status),
    Pending(RequestId),
}

/// Starts a receive in one of the ways there are; by a probe only if it `may_block`.
async fn receive(
    node: &Node<'_>,
    comm: CommId,
    (from, tag): (Rank, Tag),
    room: usize,
    may_block: bool,
) -> (Started, Array) {
    let array = |len| Array::new(Shape::of_bytes(node.below(2)), &vec![0; len]);
    let mut into = array(room);
    let request = match node.below(if may_block { 6 } else { 4 }) {
        0 => {
            let engine = &mut *node.engine();
            engine.prepare_receive(comm, from, tag, into.target()).inspect(|&id| engine.start(id).unwrap())
        }
        1 => node.engine().start_exchange(comm, (Rank::NULL, Tag(0), None), (from, tag, into.target())),
        2 => {
            let engine = &mut *node.engine();
            let mut status = None;
            let over = |found| status = Some(found);
            let request = match node.below(3) {
                0 => engine.exchange(comm, (Rank::NULL, Tag(0), None), (from, tag, into.target()), over),
                _ => engine.receive(comm, from, tag, into.target(), over),
            };
            return (request.unwrap().map_or_else(|| Started::Over(status.unwrap()), Started::Pending), into);
        }
        4 => {
            let status = node.until(|engine| engine.probe(comm, from, tag).unwrap()).await;
            into = array(status.bytes as usize);
            node.engine().start_receive(comm, status.source, status.tag, into.target())
        }
        5 => {
            let (message, status) = node.until(|engine| engine.claim(comm, from, tag).unwrap()).await;
            into = array(status.bytes as usize);
            node.dawdle().await;
            node.engine().start_receive_claimed(message, into.target())
        }
        _ => node.engine().start_receive(comm, from, tag, into.target()),
    };
    (Started::Pending(request.unwrap()), into)
}

/// Taken in the order of posting, each receive has its source's first remaining message that fits.
fn check(
    inbound: &mut Vec<Message>,
    pattern: (Rank, Tag),
    (status, error): (Status, Option<Error>),
    into: &Array,
) {
    let first = inbound.iter().position(|message| message.from == status.source && message.fits(pattern));
    let message = inbound.remove(first.unwrap_or_else(|| panic!("{pattern:?} gave {status:?}, {error:?}")));
    let (message_bytes, buffer_bytes) = (message.len as u64, into.count as u64);
    let truncated = Error::Truncated { source: message.from, tag: message.tag, message_bytes, buffer_bytes };
    assert_eq!(error, (message_bytes > buffer_bytes).then_some(truncated));
    assert_eq!(
        (status.tag, status.bytes, status.cancelled),
        (message.tag, message_bytes.min(buffer_bytes), false)
    );
    let mut expected = payload(message.seed, message.len);
    expected.resize(into.count, 0);
    assert!(into.read() == expected, "{message:?} arrived damaged");
}

async fn finish(node: &Node<'_>, started: Started) -> (Status, Option<Error>) {
    let request = match started {
        Started::Over(status) => return (status, None),
        Started::Pending(request) => request,
    };
    let outcome = node
        .until(|engine| match engine.finish_if_succeeded(request) {
            Some((status, _)) => Some((status, None)),
            None => engine
                .is_over(request)
                .then(|| engine.finish(request).unwrap())
                .map(|end| (end.status, end.error)),
        })
        .await;
    if node.engine().is_persistent(request) {
        node.engine().free_request(request).unwrap();
    }
    outcome
}

pub async fn play(node: &Node<'_>, setup: &Setup, comm: CommId, round: u64) {
    let (script, me) = (script(setup, round), Rank(node.rank));
    let mut outbound = script.iter().filter(|message| message.from == me).peekable();
    let mut inbound: Vec<_> = script.iter().copied().filter(|message| message.to == me).collect();
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for pattern in patterns(node, &inbound) {
        while let Some(&message) = outbound.next_if(|_| node.below(4) > 0) {
            sends.extend(send(node, comm, message));
            node.dawdle().await;
        }
        let room = inbound[node.below(inbound.len())].len.max([0, 5000, 5000][node.below(3)]);
        receives.push((pattern, receive(node, comm, pattern, room, outbound.peek().is_none()).await));
        node.dawdle().await;
    }
    sends.extend(outbound.filter_map(|&message| send(node, comm, message)));
    node.free(comm);
    for (request, _data) in sends {
        assert_eq!(finish(node, Started::Pending(request)).await.1, None);
    }
    for (pattern, (request, into)) in receives {
        let outcome = finish(node, request).await;
        if setup.is_noisy {
            continue;
        }
        check(&mut inbound, pattern, outcome, &into);
    }
}

#[test]
fn random_programs_keep_the_order_and_the_data() {
    for_seeds(120, |seed| {
        let mut setup = Setup::random(1 + seed as u32 % 5, seed);
        setup.limits.requests = 2048;
        let leaves = seed % 3 == 0;
        setup.lingers = true;
        setup.run(async |node| {
            node.engine().attach(None, Attachment::Automatic).unwrap();
            for round in 0..3 {
                play(node, &setup, node.duplicate(CommId::WORLD).await, round).await;
            }
            if leaves {
                return node.leave().await;
            }
            node.call(|engine| engine.flush_attached(None)).await.unwrap();
            assert!(matches!(node.engine().detach(None), Ok(Some(Attachment::Automatic))));
        });
    });
}
