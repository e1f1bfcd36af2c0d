//! How connections are made, and how jobs add each other.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::thread;
use std::time::Instant;

use dunlin_core::transport::{Loss, Moved, Peer, Region, RemoteMemory, Sent, Transfer, Transport};
use dunlin_uring_tcp::{Driver, Tcp};
use fastrand::Rng;

use crate::rig::{DRIVERS, Rank, SHORT_SILENCE, address, alone, listen, loopback, pass, until};

#[test]
fn a_first_send_needs_nothing_of_a_busy_peer_and_outlives_its_sender() {
    let [mut sender, mut busy] = Rank::pair(&loopback(Driver::Auto));
    if sender.send(1, b"early") != Sent::Gone {
        until(|| sender.poll().drains > 0);
    }
    drop(sender);
    // Its own call fails, but the frame that is waiting comes first.
    busy.post(0, b"too late");
    assert_eq!(busy.await_loss(0).0, Loss::Died);
    assert_eq!(busy.seen.frames, [b"early"]);
}

#[test]
fn calls_that_cross_keep_order_and_end_as_one_connection() {
    for seed in 0..120 {
        let mut random = Rng::with_seed(seed);
        let mut ranks = Rank::pair(&loopback(DRIVERS[random.usize(..2)]));
        let mut sent = [Vec::new(), Vec::new()];
        let mut send = |ranks: &mut [Rank; 2], from: usize, len: usize| {
            let frame = vec![sent[from].len() as u8; len];
            if ranks[from].send(1 - from as u32, &frame) != Sent::Full {
                sent[from].push(frame);
            }
        };
        for from in 0..2 {
            // Now and then, more than the socket takes, so that the move happens within a frame.
            for _ in 0..if random.u8(..100) < 10 { 100 } else { 1 } {
                send(&mut ranks, from, random.usize(1..=65_000));
            }
        }
        for _ in 0..40 {
            match (random.usize(..2), random.bool()) {
                (rank, true) => send(&mut ranks, rank, random.usize(1..=3000)),
                (rank, false) => _ = ranks[rank].poll(),
            }
        }
        let [low, high] = &mut ranks;
        until(|| {
            let arrived =
                [low.poll().frames.len(), high.poll().frames.len()] == [sent[1].len(), sent[0].len()];
            arrived && low.tcp.remote_address(Peer(1)).and(high.tcp.remote_address(Peer(0))).is_some()
        });
        assert!(low.seen.frames == sent[1] && high.seen.frames == sent[0], "seed {seed}");
        assert_eq!(low.tcp.remote_address(Peer(1)), Some(address(high.tcp.address())));
    }
}

#[test]
fn a_death_while_calls_cross_loses_nothing_that_had_left() {
    for (dying, polls) in [(0, 0), (1, 0), (0, 3), (1, 3)] {
        let mut ranks = Vec::from(Rank::pair(&loopback(Driver::Auto)));
        let mut victim = ranks.remove(dying);
        let (survivor, other) = (&mut ranks[0], 1 - dying as u32);
        survivor.tcp.check(Peer(dying as u32));
        victim.post(other, b"one");
        (0..polls).for_each(|_| _ = victim.poll());
        thread::sleep(std::time::Duration::from_millis(1));
        assert_eq!(victim.send(other, b"two"), Sent::Gone);
        drop(victim);
        assert_eq!(survivor.await_loss(dying as u32).0, Loss::Died);
        assert_eq!(survivor.seen.frames, [b"one", b"two"]);
    }
}

#[test]
fn a_peer_that_computes_is_not_taken_for_dead() {
    let mut options = loopback(Driver::Auto);
    options.silence_limit = SHORT_SILENCE;
    let [mut sender, mut known, mut never_polled, mut idle] =
        Rank::job([(); 4].map(|()| Tcp::listen(&options).unwrap()));
    pass(&mut sender, 1, &mut known);
    pass(&mut sender, 3, &mut idle);
    let frames = [1 + sender.flood(1), sender.flood(2)];
    // Long enough for the kernel's probes of a full link to come further apart than the limit.
    let start = Instant::now();
    until(|| !sender.poll().losses.is_empty() || start.elapsed() > 3 * SHORT_SILENCE);
    assert_eq!(sender.seen.losses, []);
    until(|| {
        sender.poll();
        [known.poll().frames.len(), never_polled.poll().frames.len()] == frames
    });
    pass(&mut idle, 0, &mut sender);
}

#[test]
fn a_burst_shares_a_write_and_a_lone_send_leaves_at_once() {
    let [mut sender, mut receiver] = Rank::pair(&loopback(Driver::Auto));
    pass(&mut sender, 1, &mut receiver);
    let burst = [(); 64].map(|()| sender.send(1, b"burst"));
    assert_eq!(burst[0], Sent::Gone);
    assert!(burst.contains(&Sent::Queued));
    thread::sleep(std::time::Duration::from_millis(1));
    assert_eq!(sender.send(1, b"lone"), Sent::Gone);
    until(|| receiver.poll().frames.len() == 66);
}

#[test]
fn an_offer_serves_only_its_peer_within_its_length() {
    let (mut source, mut target) = (vec![1; 100_000], vec![0; 100_001]);
    // SAFETY: both vectors outlive the transports, and only one move at a time writes the target.
    let lend = |buffer: &mut [u8]| unsafe { Region::new(buffer.as_mut_ptr(), buffer.len()) };
    let mut ranks = Rank::job([(); 3].map(|()| listen()));
    let remote_key = ranks[0].tcp.register(Peer(1), lend(&mut source)).unwrap();
    let mut get = |ranks: &mut [Rank; 3], rank: usize, len: usize| {
        assert!(ranks[rank].tcp.get(Peer(0), remote_key, lend(&mut target[..len]), Transfer(0)));
        until(|| ranks.iter_mut().map(|rank| rank.poll().moves.len()).sum::<usize>() > 0);
        (ranks[rank].seen.moves.remove(0), target.iter().filter(|&&byte| byte == 1).count())
    };
    assert_eq!(get(&mut ranks, 2, 100_000), (Moved::Refused, 0));
    assert_eq!(get(&mut ranks, 1, 100_001), (Moved::Refused, 0));
    assert_eq!(get(&mut ranks, 1, 50_000), (Moved::Whole, 50_000));
    ranks[0].tcp.deregister(Peer(1), remote_key);
    assert_eq!(get(&mut ranks, 1, 100_000), (Moved::Refused, 50_000));
}

#[test]
fn jobs_join_and_part_many_times_under_one_number() {
    let (mut server, mut client) = (alone(10, &loopback(Driver::Auto)), alone(11, &loopback(Driver::Auto)));
    for round in 0..200 {
        client.add(10, server.tcp.address(), round as u64).unwrap();
        client.post(1, b"knock");
        // The call may come before the server knows the client, or before it is done with the last round.
        (0..round % 4).for_each(|_| _ = server.poll());
        until(|| round == 0 || server.poll().losses == [(Peer(1), Loss::Left)]);
        assert_eq!(server.seen.frames.len(), round);
        server.seen.losses.clear();
        server.add(11, client.tcp.address(), round as u64).unwrap();
        assert_eq!(
            server.add(11, client.tcp.address(), round as u64).unwrap_err().kind(),
            ErrorKind::AlreadyExists
        );
        pass(&mut server, 1, &mut client);
        client.tcp.disconnect(Peer(1));
        until(|| {
            server.poll();
            client.poll().losses == [(Peer(1), Loss::Left)]
        });
        client.seen.losses.clear();
    }
}

#[test]
fn a_peer_that_is_removed_without_a_goodbye_sees_a_death() {
    let (mut server, mut client) = (alone(10, &loopback(Driver::Auto)), alone(11, &loopback(Driver::Auto)));
    client.add(10, server.tcp.address(), 1).and(server.add(11, client.tcp.address(), 1)).unwrap();
    pass(&mut client, 1, &mut server);
    server.tcp.remove_peer(Peer(1));
    assert_eq!(client.await_loss(1).0, Loss::Died);
    assert_eq!(server.send(1, b"x"), Sent::Full);
    assert_eq!(
        server.await_loss(1),
        (Loss::Unreachable, "its address is unknown: it was never added".into())
    );
}

#[test]
fn bad_options_are_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let mut options = loopback(Driver::Epoll);
    options.ports = Some(port..=port);
    let error = |options: &_| Tcp::listen(options).unwrap_err().to_string();
    assert!(error(&options).starts_with(&format!("ports {port}-{port} of 127.0.0.1 are all in use")));
    options.ports = Some(0..=9);
    assert_eq!(error(&options), "0-9 is not a rising range of ports from 1 to 65535");
    options.silence_limit = SHORT_SILENCE / 3;
    assert_eq!(error(&options), "a silence limit of 1s is not from 3s to 86400s");
    assert!("kqueue".parse::<Driver>().unwrap_err().to_string().ends_with("use auto, uring or epoll"));
}
