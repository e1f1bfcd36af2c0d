//! Whatever else calls a rank, or listens where a rank is sought, does the job no harm.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};

use dunlin_core::transport::{Loss, Peer, Transport};
use dunlin_uring_tcp::{Driver, Tcp};
use fastrand::Rng;
use socket2::{Domain, Socket, Type};

use crate::rig::{
    DRIVERS, JOB, Rank, SHORT_SILENCE, address, await_hang_up, call, listen, loopback, pass,
    seeker_and_sought, until,
};

/// An address that is ours and refuses connections.
fn refusing() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&"127.0.0.3:0".parse::<SocketAddr>().unwrap().into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// Rank 0, which seeks rank 1 at these addresses.
fn seeker(sockets: &[SocketAddr]) -> Rank {
    let [seeker, _] = seeker_and_sought(|_| sockets.into());
    seeker
}

#[test]
fn garbage_is_dropped_unanswered() {
    let mut noise = [0; 500];
    Rng::with_seed(1).fill(&mut noise);
    for driver in DRIVERS {
        let [mut rank, mut peer] = Rank::pair(&loopback(driver));
        for bytes in [b"GET / HTTP/1.1\r\n\r\n", &noise[..], &[b"DUNLIN\x01\x00", &noise[..]].concat()] {
            let stream = call(&rank, bytes);
            assert_eq!(await_hang_up(&mut rank, stream), b"");
        }
        drop(call(&rank, b"DUNLIN\x01\x00half a hello"));
        pass(&mut peer, 0, &mut rank);
        assert_eq!(rank.seen.losses, []);
    }
}

#[test]
fn another_version_is_told_ours_and_is_named() {
    let [mut rank, _] = Rank::pair(&loopback(Driver::Auto));
    let stream = call(&rank, b"DUNLIN\x02\x00");
    assert_eq!(await_hang_up(&mut rank, stream), b"DUNLIN\x01\x00");

    let newer = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut rank = seeker(&[newer.local_addr().unwrap()]);
    rank.post(1, b"x");
    let (mut stream, _) = newer.accept().unwrap();
    stream.write_all(b"DUNLIN\x02\x00").unwrap();
    let (loss, why) = rank.await_loss(1);
    assert!(loss == Loss::Unreachable && why.contains("it speaks version 2 of the protocol, not 1"), "{why}");
}

#[test]
fn a_caller_that_has_read_every_card_delivers_nothing() {
    let [mut rank, mut peer] = Rank::pair(&loopback(Driver::Auto));
    let mut outsider = Rank::new(listen(), JOB, 1, &[rank.tcp.address().clone(), peer.tcp.address().clone()]);
    outsider.post(0, b"let me in");
    until(|| {
        rank.poll();
        !outsider.poll().losses.is_empty()
    });
    assert!(rank.seen.frames.is_empty() && rank.seen.losses.is_empty());
    pass(&mut peer, 0, &mut rank);
}

#[test]
fn silent_connections_do_not_keep_the_job_out_and_are_dropped() {
    let mut options = loopback(Driver::Auto);
    options.silence_limit = SHORT_SILENCE;
    let [mut rank, mut first, mut second] = Rank::job([(); 3].map(|()| Tcp::listen(&options).unwrap()));
    let mut silent = vec![call(&rank, b""), call(&rank, b"DUN")];
    pass(&mut first, 0, &mut rank);
    silent.extend((0..100).map(|_| call(&rank, b"")));
    pass(&mut second, 0, &mut rank);
    for stream in silent {
        assert_eq!(await_hang_up(&mut rank, stream), b"");
    }
    pass(&mut rank, 1, &mut first);
}

#[test]
fn the_right_address_is_found_among_wrong_ones_which_learn_nothing() {
    let (_bound, refuses) = refusing();
    let mute = TcpListener::bind("127.0.0.2:0").unwrap();
    let [mut rank, mut sought] = seeker_and_sought(|right| vec![refuses, mute.local_addr().unwrap(), right]);
    let right = address(sought.tcp.address());
    pass(&mut rank, 1, &mut sought);

    let mut overheard = Vec::new();
    mute.accept().unwrap().0.read_to_end(&mut overheard).unwrap();
    assert_eq!(overheard.len(), 136, "a hello and no more");
    until(|| {
        sought.poll();
        rank.poll();
        rank.tcp.remote_address(Peer(1)) == Some(right)
    });
}

#[test]
fn a_failed_connect_lists_every_address_and_its_error() {
    let (_bound, refuses) = refusing();
    let impostor = TcpListener::bind("127.0.0.2:0").unwrap();
    let at = impostor.local_addr().unwrap();
    let mut rank = seeker(&[at, refuses]);
    rank.tcp.check(Peer(1));
    let (mut stream, _) = impostor.accept().unwrap();
    stream.write_all(&[&b"DUNLIN\x01\x00"[..], &[0; 48]].concat()).unwrap();
    let (loss, why) = rank.await_loss(1);
    assert_eq!(loss, Loss::Unreachable);
    assert!(why.contains(&format!("{at}: what listens there does not hold the peer's key")), "{why}");
    assert!(why.contains(&format!("{refuses}: Connection refused")), "{why}");
}
