//! A process's own absence is never its peer's silence.

use std::time::{Duration, Instant};
use std::{array, thread};

use dunlin_core::transport::Peer;
use dunlin_uring_tcp::{Driver, Options};

use crate::rig::{Rank, SHORT_SILENCE, alone, loopback, until};

const PAUSE: Duration = SHORT_SILENCE.saturating_add(Duration::from_millis(1500));

fn impatient() -> Options {
    let mut options = loopback(Driver::Epoll);
    options.silence_limit = SHORT_SILENCE;
    options
}

/// Polls these ranks, and no others, for the length of a pause.
fn go_on(mut ranks: Vec<&mut Rank>) {
    let start = Instant::now();
    while start.elapsed() < PAUSE {
        ranks.iter_mut().for_each(|rank| _ = rank.poll());
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn either_end_or_both_may_pause_at_any_step_of_a_first_contact() {
    let mut pairs: [_; 3 * 4 * 4] = array::from_fn(|case| {
        let (pausing, senders, steps) = (1 + case % 3, case / 3 % 4, case / 12);
        let (mut ranks, mut sent) = (Rank::pair(&impatient()), [0; 2]);
        for from in [&[0][..], &[0, 1], &[1, 0], &[0, 1]][senders] {
            ranks[*from].post(1 - *from as u32, b"first");
            // The last kind fills the sockets in both directions.
            sent[*from] =
                1 + if senders == 3 && steps == 0 { ranks[*from].flood(1 - *from as u32) } else { 0 };
        }
        (0..steps).for_each(|step| _ = ranks[(step + case) % 2].poll());
        (ranks, pausing, sent)
    });
    let awake = pairs.iter_mut().flat_map(|(ranks, pausing, _)| {
        ranks.iter_mut().enumerate().filter(|(rank, _)| *pausing >> rank & 1 == 0).map(|(_, rank)| rank)
    });
    go_on(awake.collect());
    for (case, ([low, high], _, sent)) in pairs.iter_mut().enumerate() {
        until(|| {
            assert_eq!([&low.poll().losses[..], &high.poll().losses], [[]; 2], "case {case}");
            let is_settled = low.tcp.remote_address(Peer(1)).and(high.tcp.remote_address(Peer(0))).is_some();
            is_settled && [high.seen.frames.len(), low.seen.frames.len()] == *sent
        });
    }
}

#[test]
fn a_peer_that_is_expected_may_call_long_before_it_is_added() {
    let [mut server, mut client] = [10, 11].map(|job| alone(job, &impatient()));
    let _expectation = server.tcp.expect_peers();
    client.add(10, server.tcp.address(), 1).unwrap();
    client.post(1, b"early");
    go_on(vec![&mut server, &mut client]);
    server.add(11, client.tcp.address(), 1).unwrap();
    until(|| server.poll().frames == [b"early"]);
    assert_eq!(client.poll().losses, []);
}
