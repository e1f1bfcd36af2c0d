//! A directory that is slow, or closed, holds up only the links that need it.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use dunlin_core::transport::{Loss, Peer, Sent, Transport};
use dunlin_uring_tcp::{Address, Answer, Directory, Identity, Listening, Membership};

use crate::rig::{JOB, Rank, Record, listen, pass, until};

/// Gives one answer for each byte that it is sent.
struct Slow(Vec<Address>, UnixStream);

impl Directory for Slow {
    fn address(&mut self, rank: u32) -> Answer {
        match self.1.read_exact(&mut [0]) {
            Ok(()) => Answer::Ready(Ok(self.0[rank as usize].clone())),
            Err(_) => Answer::Pending(Some(self.1.as_raw_fd())),
        }
    }
}

fn rank_0(listening: Listening, directory: impl Directory + 'static) -> Rank {
    let membership = Membership { identity: Identity { job: JOB, rank: 0 }, size: 4 };
    Rank { tcp: listening.join(membership, directory), seen: Record::default() }
}

#[test]
fn sends_and_calls_wait_for_a_look_up_while_other_links_go_on() {
    let listening = [(); 4].map(|()| listen());
    let addresses = Vec::from_iter(listening.iter().map(|one| one.address().clone()));
    let (mut answers, questions) = UnixStream::pair().unwrap();
    questions.set_nonblocking(true).unwrap();
    let [first, known, called, calling] = listening;
    let mut rank = rank_0(first, Slow(addresses.clone(), questions));
    let [mut known, mut called, mut calling] =
        [(known, 1), (called, 2), (calling, 3)].map(|(one, rank)| Rank::new(one, JOB, rank, &addresses));
    answers.write_all(&[0]).unwrap();
    pass(&mut rank, 1, &mut known);

    assert_eq!([rank.send(2, b"one"), rank.send(2, b"two")], [Sent::Queued; 2]);
    calling.post(0, b"early");
    (0..20).for_each(|_| pass(&mut known, 0, &mut rank));
    rank.seen.frames.clear();
    answers.write_all(&[0; 2]).unwrap();
    until(|| {
        calling.poll();
        rank.poll().frames == [b"early"] && called.poll().frames == [b"one", b"two"]
    });
}

#[test]
fn a_failed_look_up_makes_a_peer_unreachable() {
    let mut rank = rank_0(listen(), |rank| Err(io::Error::other(format!("no address for {rank}"))));
    assert_eq!(rank.send(1, b"x"), Sent::Full);
    assert_eq!(rank.await_loss(1), (Loss::Unreachable, "its address is unknown: no address for 1".into()));
}

#[test]
fn a_rank_that_has_left_looks_nobody_up_and_still_says_goodbye() {
    let mut rank = rank_0(listen(), |_| panic!("the launcher is in its last barrier"));
    assert!(rank.tcp.leave());
    rank.tcp.check(Peer(1));
    let mut late = Rank::new(listen(), JOB, 1, &vec![rank.tcp.address().clone(); 2]);
    late.post(0, b"anybody there?");
    until(|| {
        assert!(rank.poll().frames.is_empty());
        rank.tcp.leave() && !late.poll().losses.is_empty()
    });
    assert_eq!(late.seen.losses, [(Peer(0), Loss::Left)]);
}
