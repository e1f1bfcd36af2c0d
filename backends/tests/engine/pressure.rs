//! Small pools, floods and cancellation: nothing is lost, and every refusal has a name.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::MaybeUninit;

use dunlin_core::raw::{Attachment, BUFFERED_OVERHEAD, CommId, RequestId};
use dunlin_core::{Error, Rank, Resource, SendMode, Tag};
use fastrand::Rng;

use crate::array::{Array, Shape};
use crate::call::{Call, KINDS, Seat};
use crate::job::{Node, Setup};
use crate::messages::{payload, tricky_len};
use crate::{for_seeds, mix, pick};

const WORLD: CommId = CommId::WORLD;

fn bytes(packed: &[u8]) -> Array {
    Array::new(Shape::of_bytes(0), packed)
}

/// Source, destination and tag.
type Entry = (u32, u32, u32);

/// What senders believe they have sent, and what receivers have received.
#[derive(Default)]
struct Ledger {
    sent: RefCell<Vec<Entry>>,
    received: RefCell<Vec<(Entry, u32)>>,
    finished_senders: Cell<u32>,
}

fn contents(setup: &Setup, (from, to, tag): Entry) -> Vec<u8> {
    let seed = mix(&[setup.seed, from.into(), to.into(), tag.into()]);
    payload(seed, tricky_len(&mut Rng::with_seed(seed), setup))
}

/// Sends, receives and cancels at random. One request is always left for a receive.
async fn jostle(node: &Node<'_>, setup: &Setup, ledger: &Ledger) {
    let mut sends: Vec<(RequestId, Entry, Array)> = Vec::new();
    let mut receives: VecDeque<(RequestId, u32, Array)> = VecDeque::new();
    let (mut tags, mut finished) = (0..60, false);
    for turn in 0.. {
        assert!(turn < 200_000, "rank {} is stuck in {setup:?}", node.rank);
        node.pause(1).await;
        let engine = &mut *node.engine();
        let is_over = ledger.finished_senders.get() == node.size
            && ledger.sent.borrow().len() == ledger.received.borrow().len();
        match node.below(12) {
            _ if is_over && receives.is_empty() => return,
            _ if is_over => receives.iter().for_each(|receive| engine.cancel(receive.0).unwrap()),
            0..6 if !tags.is_empty() && sends.len() + 1 < setup.limits.requests => {
                let entry = (node.rank, node.below(node.size as usize) as u32, tags.next().unwrap());
                let data = Array::new(Shape::of_bytes(node.below(2)), &contents(setup, entry));
                let mode = [SendMode::Standard, SendMode::Synchronous][node.below(3) / 2];
                match engine.start_send(WORLD, Rank(entry.1), Tag(entry.2), data.source(), mode) {
                    Ok(request) => sends.push((request, entry, data)),
                    Err(error) => assert!(matches!(error, Error::PoolFull { pool: Resource::Requests, .. })),
                }
            }
            6..9 if receives.len() < 3 => {
                let into = Array::new(Shape::of_bytes(node.below(2)), &[0; 10_000]);
                match engine.start_receive(WORLD, Rank::ANY, Tag::ANY, into.target()) {
                    Ok(request) => receives.push_back((request, turn, into)),
                    Err(error) => assert!(matches!(error, Error::PoolFull { pool: Resource::Requests, .. })),
                }
            }
            9 if !sends.is_empty() => engine.cancel(sends[node.below(sends.len())].0).unwrap(),
            10 if !receives.is_empty() => engine.cancel(receives[node.below(receives.len())].0).unwrap(),
            _ => {}
        }
        sends.retain(|&(request, entry, _)| {
            let Ok(outcome) = engine.finish(request) else { return true };
            match outcome.result() {
                Ok(status) if status.cancelled => {}
                Ok(_) => ledger.sent.borrow_mut().push(entry),
                Err(Error::ReceiverFull { peer, envelopes, .. }) => {
                    assert_eq!((peer.0, envelopes as usize), (entry.1, setup.limits.envelopes))
                }
                Err(error) => panic!("{error}"),
            }
            false
        });
        receives.retain(|(request, turn, into)| {
            let Ok(outcome) = engine.finish(*request) else { return true };
            let status = outcome.result().unwrap();
            if !status.cancelled {
                let entry = (status.source.0, node.rank, status.tag.0);
                assert!(into.read()[..status.bytes as usize] == contents(setup, entry));
                ledger.received.borrow_mut().push((entry, *turn));
            }
            false
        });
        if tags.is_empty() && sends.is_empty() && !std::mem::replace(&mut finished, true) {
            ledger.finished_senders.update(|count| count + 1);
        }
    }
}

#[test]
fn a_message_arrives_once_and_in_order_unless_its_sender_is_told_otherwise() {
    for_seeds(80, |seed| {
        let (random, ledger) = (&mut Rng::with_seed(seed), Ledger::default());
        let mut setup = Setup::random(1 + seed as u32 % 4, seed);
        (setup.limits.requests, setup.limits.envelopes) =
            (pick(random, &[2, 5, 64]), pick(random, &[1, 2, 64]));
        setup.run(async |node| jostle(node, &setup, &ledger).await);
        let (mut sent, mut received) = (ledger.sent.take(), ledger.received.take());
        sent.sort();
        received.sort_by_key(|&((from, to, _), turn)| (from, to, turn));
        assert_eq!(received.iter().map(|received| received.0).collect::<Vec<_>>(), sent);
    });
}

/// Each failure has a wait for many requests look at them all.
#[test]
fn a_cancelled_request_is_no_failure() {
    Setup::random(1, 0).run(async |node| {
        let data = bytes(&[]);
        let engine = &mut *node.engine();
        let send = engine.start_send(WORLD, Rank(0), Tag(0), data.source(), SendMode::Synchronous).unwrap();
        let receive = engine.start_receive(WORLD, Rank(0), Tag(1), data.target()).unwrap();
        for request in [send, receive] {
            engine.cancel(request).unwrap();
            assert!(engine.finish(request).unwrap().status.cancelled);
        }
        assert_eq!(engine.failures(), 0);
    });
}

#[test]
fn a_flood_fills_the_budget_and_then_waits() {
    for_seeds(12, |seed| {
        let (mut setup, sent) = (Setup::random(4, seed), Cell::new(0));
        (setup.limits.budget, setup.limits.envelopes) = (64 << 10, 3);
        setup.run(async |node| {
            let data = bytes(&[0; 8]);
            if node.rank > 0 {
                for tag in (0..400).map(Tag) {
                    let send = |engine: &mut crate::job::Engine| {
                        engine.start_send(WORLD, Rank(0), tag, data.source(), SendMode::Standard)
                    };
                    node.call(send).await.unwrap();
                    sent.update(|sent| sent + 1);
                }
                return;
            }
            node.until(|engine| (engine.usage().envelopes == 3).then_some(())).await;
            let held = node.engine().usage().budget;
            assert!(held > 56 << 10 && held <= 64 << 10 && sent.get() <= (64 << 10) / 144, "{held} bytes");
            let mut next = [0; 4];
            for _ in 0..1200 {
                let receive = node.engine().start_receive(WORLD, Rank::ANY, Tag::ANY, data.target()).unwrap();
                let status = node.wait(receive).await.result().unwrap();
                assert_eq!(status.tag.0, next[status.source.index()]);
                next[status.source.index()] += 1;
            }
        });
    });
}

#[test]
fn many_sends_can_be_received_last_first() {
    const COUNT: u32 = 5000;
    for_seeds(6, |seed| {
        let mut setup = Setup::random(1 + seed as u32 % 2, seed);
        (setup.limits.requests, setup.limits.envelopes) = (COUNT as usize + 1, COUNT as usize);
        setup.run(async |node| {
            let (to, mut sends) = (Rank(node.size - 1 - node.rank), Vec::new());
            for tag in 0..COUNT {
                let data = bytes(&tag.to_le_bytes());
                sends.push((
                    node.engine().start_send(WORLD, to, Tag(tag), data.source(), SendMode::Standard).unwrap(),
                    data,
                ));
            }
            let into = bytes(&[0; 4]);
            for tag in (0..COUNT).rev() {
                node.call(|engine| engine.start_receive(WORLD, to, Tag(tag), into.target())).await.unwrap();
                assert_eq!(into.read(), tag.to_le_bytes());
            }
            for (request, _data) in sends {
                node.wait(request).await.result().unwrap();
            }
        });
    });
}

#[test]
fn an_attached_buffer_holds_what_it_promises_and_a_refused_send_is_reported() {
    let mut setup = Setup::calm(2);
    setup.limits.envelopes = 2;
    let refused = Cell::new(false);
    setup.run(async |node| {
        let data = bytes(&payload(1, 5001));
        if node.rank == 1 {
            node.until(|_| refused.get().then_some(())).await;
            for _ in 0..3 {
                let into = bytes(&[0; 5001]);
                node.call(|engine| engine.start_receive(WORLD, Rank(0), Tag(0), into.target())).await.unwrap();
                assert!(into.read() == data.read());
            }
            return;
        }
        let send = || node.engine().send(WORLD, Rank(1), Tag(0), data.source(), SendMode::Buffered);
        assert_eq!(send(), Err(Error::BufferFull { message_bytes: 5001, buffer_bytes: 0 }));
        let room = 3 * (5001 + BUFFERED_OVERHEAD);
        let memory = &mut vec![MaybeUninit::uninit(); room + 1].leak()[1..];
        node.engine().attach(Some(WORLD), Attachment::Lent(memory)).unwrap();
        assert_eq!([send(), send(), send()], [Ok(None); 3]);
        assert_eq!(send(), Err(Error::BufferFull { message_bytes: 5001, buffer_bytes: room as u64 }));
        assert!(node.engine().detach(Some(WORLD)).is_err());
        let error = node.until(|engine| engine.take_unowned_error()).await;
        assert!(matches!(error, Error::ReceiverFull { envelopes: 2, .. }));
        refused.set(true);
        node.call(|engine| engine.flush_attached(Some(WORLD))).await.unwrap();
        send().unwrap();
        node.call(|engine| engine.flush_attached(Some(WORLD))).await.unwrap();
        assert!(matches!(node.engine().detach(Some(WORLD)), Ok(Some(Attachment::Lent(back))) if back.len() == room));
    });
}

#[test]
fn collectives_in_tiny_pools_are_right_or_name_the_pool() {
    let (rights, refusals) = (Cell::new(0), Cell::new(0));
    for_seeds(300, |seed| {
        let (random, mut setup) = (&mut Rng::with_seed(seed), Setup::random(1 + seed as u32 % 9, seed));
        setup.limits = setup.limits.with_requests(3).with_envelopes(pick(random, &[1, 2, 8]));
        (setup.limits.heap, setup.lingers, setup.is_tidy) = (pick(random, &[3000, 4000, 8000]), true, false);
        let calls = [(); 4].map(|()| [pick(random, &KINDS)].map(|kind| Call::random(random, kind, 200))[0]);
        setup.run(async |node| {
            for call in calls {
                node.dawdle().await;
                match call.run(node, Seat::world(node)).await {
                    Ok(()) => rights.update(|count| count + 1),
                    Err(Error::PoolFull { .. } | Error::ReceiverFull { .. }) => {
                        refusals.update(|count| count + 1)
                    }
                    Err(error) => assert!(matches!(error, Error::Abandoned { .. }), "{error}"),
                }
            }
        });
    });
    assert!(rights.get() > refusals.get() && refusals.get() > 0);
}
