//! A program reads its own counters, and hears of its calls and messages.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::thread;

use dunlin::{
    Counters, Mpi, Owned, Passage, PeerCounters, Rank, SendMode, Settings, Tag, TraceEvent, TraceHook,
    TransportChoice,
};

const LONG: usize = 1 << 20;

/// Rank 0 sends by each way that a message can take, and rank 1 receives by each.
fn exchange(mpi: &Mpi) -> Result<(), Box<dyn Error + Send + Sync>> {
    let (world, mut data) = (mpi.world(), vec![0u8; LONG]);
    let early =
        (world.rank() == Rank(1)).then(|| world.receive(Owned([0u8; 8]), Rank(0), Tag(0)).start().unwrap());
    world.barrier().run().unwrap();
    for (tag, len) in (0..).map(Tag).zip([8, 1000, 20, LONG]) {
        let mode = if len == 20 { SendMode::Synchronous } else { SendMode::Standard };
        if world.rank() == Rank(0) {
            world.send(&data[..len], Rank(1), tag).mode(mode).run().unwrap();
        } else if tag != Tag(0) {
            world.receive(&mut data[..], Rank(0), tag).run().unwrap();
        }
    }
    early.into_iter().for_each(|request| _ = request.wait().unwrap());
    Ok(())
}

#[test]
fn both_ends_count_each_message_once_under_its_transport() {
    for transport in [TransportChoice::Shm, TransportChoice::Tcp] {
        let mut settings = Settings::default();
        settings.transport = transport;
        let counts = dunlin::run_threads(2, &settings, |mpi| {
            exchange(mpi)?;
            let (world, other) = (mpi.world(), Rank(1 - mpi.world().rank().0));
            assert_eq!(world.peer_counters(world.rank()), Ok(Default::default()));
            assert!(world.peer_counters(Rank(2)).is_err() && world.peer_counters(Rank::ANY).is_err());
            Ok((mpi.counters(), world.peer_counters(other)?))
        });
        let [(sender, to), (receiver, from)] = counts.unwrap()[..] else { panic!() };
        let bytes = 1028 + LONG as u64;
        // The barrier is one empty message each way.
        assert_eq!((to.messages_sent, to.bytes_sent, to.messages_received), (5, bytes, 1));
        assert_eq!((from.messages_received, from.bytes_received, from.messages_sent), (5, bytes, 1));
        assert_eq!((sender.eager_sends, sender.rendezvous_sends, receiver.bytes_received), (4, 1, bytes));
        let expected = if transport == TransportChoice::Shm { (bytes, 0) } else { (0, bytes) };
        assert_eq!((sender.shm_bytes_sent, sender.tcp_bytes_sent), expected);
    }
}

#[test]
fn a_flood_shows_in_stalls_queues_and_peaks() {
    const FLOOD: u64 = 3000;
    let mut settings = Settings::default();
    settings.limits.budget = 64 << 10;
    let outcome = dunlin::run_threads(2, &settings, |mpi| {
        let world = mpi.world();
        if world.rank() == Rank(0) {
            let start = |_| world.send(Owned([0u8; 200]), Rank(1), Tag(0)).start().unwrap();
            let sends = Vec::from_iter((0..FLOOD).map(start));
            let (all, peer) = (mpi.counters(), world.peer_counters(Rank(1)).unwrap());
            assert_eq!((all.messages_sent + all.queued_sends, peer.queued_sends), (FLOOD, all.queued_sends));
            assert!(all.queued_sends > 0 && mpi.usage().requests as u64 == all.requests);
            sends.into_iter().for_each(|send| _ = send.wait().unwrap());
            let (after, peer) = (mpi.counters(), world.peer_counters(Rank(1)).unwrap());
            assert!(after.credit_stalls > 0 && peer.credit_stalls == after.credit_stalls);
            assert!(after.requests == 0 && after.peak_requests >= all.requests);
        } else {
            while mpi.counters().unmatched_messages < FLOOD {
                world.poll();
            }
            (0..FLOOD).for_each(|_| _ = world.receive(&mut [0u8; 200], Rank(0), Tag(0)).run().unwrap());
            let after = mpi.counters();
            assert!(
                after.unmatched_messages == 0
                    && after.unexpected == FLOOD
                    && after.peak_unmatched_bytes > 32 << 10
            );
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_hook_hears_of_each_message_at_both_ends_and_of_each_call() {
    let (events, mut settings) = (Arc::new(Mutex::new(Vec::new())), Settings::default());
    let heard = events.clone();
    settings.on_event = Some(TraceHook::new(move |event| heard.lock().unwrap().push(event)));
    dunlin::run_threads(2, &settings, exchange).unwrap();
    let (mut sent, mut arrived, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for &event in events.lock().unwrap().iter() {
        match event {
            TraceEvent::Sent(message) if message.peer == Some(Rank(1)) => sent.push(message),
            TraceEvent::Arrived(message) if message.peer == Some(Rank(0)) => arrived.push(message),
            TraceEvent::Call { name, .. } => calls.push(name),
            _ => {}
        }
    }
    let facts = |messages: &[Passage]| {
        Vec::from_iter(messages.iter().map(|it| (it.number, it.tag.map(|tag| tag.0), it.bytes)))
    };
    let expected =
        [(0, None, 0), (1, Some(0), 8), (2, Some(1), 1000), (3, Some(2), 20), (4, Some(3), LONG as u64)];
    assert_eq!([facts(&sent), facts(&arrived)], [expected; 2]);
    assert!(sent.iter().zip(&arrived).all(|(sent, arrived)| sent.time <= arrived.time));
    let count = |name| calls.iter().filter(|&&call| call == name).count();
    assert_eq!(["barrier", "send", "receive"].map(count), [2, 4, 3], "{calls:?}");
}

#[test]
fn totals_keep_what_was_sent_to_a_job_that_has_gone() {
    for transport in [TransportChoice::Auto, TransportChoice::Tcp] {
        let mut settings = Settings::default();
        (settings.transport, settings.tcp.loopback_only) = (transport, true);
        let mpi = dunlin::init_with(&settings).unwrap();
        let port = mpi.open_port().unwrap();
        for guests in 1..=2 {
            thread::scope(|threads| {
                threads.spawn(|| {
                    let mpi = dunlin::init_with(&settings).unwrap();
                    let across = mpi.connect(&mpi.world(), Rank(0), port.name(), None).unwrap();
                    across.receive(vec![0u8; LONG], Rank(0), Tag(0)).run().unwrap();
                    mpi.disconnect(across).unwrap();
                });
                let across = mpi.accept(&mpi.world(), Rank(0), Some(&port), None).unwrap();
                across.send(vec![0u8; LONG], Rank(0), Tag(0)).run().unwrap();
                // Joining sends a little too, and the second guest must not inherit the counts of the first.
                assert_eq!(across.peer_counters(Rank(0)).unwrap().bytes_sent / LONG as u64, 1);
                mpi.disconnect(across).unwrap();
                while mpi.usage().peers > 1 {
                    mpi.disconnect(mpi.self_comm()).unwrap();
                    mpi.world().poll();
                }
            });
            let all = mpi.counters();
            let carried =
                if transport == TransportChoice::Tcp { all.tcp_bytes_sent } else { all.shm_bytes_sent };
            assert_eq!((all.bytes_sent / LONG as u64, carried), (guests, all.bytes_sent));
        }
    }
}

#[test]
fn the_manual_has_every_counter() {
    let names = Counters::TABLE.iter().map(|it| it.name).chain(PeerCounters::TABLE.iter().map(|it| it.name));
    for name in names {
        assert!(include_str!("../../../docs/counters.md").contains(&format!("`{name}`")), "{name}");
    }
}
