//! What is overheard, or goes to a wrong address, can be neither read nor used.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use dunlin_core::transport::{Loss, Peer, Sent};
use dunlin_uring_tcp::Driver;

use crate::rig::{Rank, alone, await_hang_up, call, loopback, pass, redirected, seeker_and_sought, until};

const MESSAGE: &[u8] = b"for its receiver alone";

/// Sends the message, and returns when the kernel has it.
fn send_off(rank: &mut Rank, peer: u32) {
    if rank.send(peer, MESSAGE) != Sent::Gone {
        until(|| rank.poll().drains > 0);
    }
}

/// All that has arrived, which must include a sealed message and none in clear.
fn overhear(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    stream.read_to_end(&mut bytes).unwrap_err();
    assert!(bytes.len() > 56 + MESSAGE.len() && !bytes.windows(MESSAGE.len()).any(|part| part == MESSAGE));
    bytes
}

#[test]
fn a_recorded_opening_is_sealed_delivers_once_and_proves_nothing() {
    let wrong = TcpListener::bind("127.0.0.1:0").unwrap();
    let [mut caller, mut callee] = seeker_and_sought(|_| vec![wrong.local_addr().unwrap()]);
    send_off(&mut caller, 1);
    let opening = overhear(&mut wrong.accept().unwrap().0);

    let mut replay = call(&callee, &opening);
    until(|| callee.poll().frames == [MESSAGE]);
    send_off(&mut callee, 0);
    let first_answer = overhear(&mut replay);
    let again = call(&callee, &opening);
    assert_ne!(await_hang_up(&mut callee, again), first_answer[..56], "the callee sent no nonce");

    // A frame of one byte, in clear, after a made-up proof.
    replay.write_all(&[&[0xff; 34][..], &[1, 0, 0, 1, 7]].concat()).unwrap();
    assert_eq!(callee.await_loss(0).0, Loss::Unreachable);
    assert_eq!(callee.seen.frames, [MESSAGE]);
}

#[test]
fn replays_of_a_hello_do_not_keep_its_sender_out() {
    let wrong = TcpListener::bind("127.0.0.2:0").unwrap();
    let [mut caller, mut callee] = seeker_and_sought(|right| vec![wrong.local_addr().unwrap(), right]);
    caller.post(1, MESSAGE);
    let (mut hello, (mut stream, _)) = ([0; 136], wrong.accept().unwrap());
    caller.poll();
    stream.read_exact(&mut hello).unwrap();
    let _replays = [(); 100].map(|()| call(&callee, &hello));
    until(|| {
        caller.poll();
        callee.poll().frames == [MESSAGE]
    });
}

#[test]
fn an_opening_of_an_earlier_meeting_delivers_nothing() {
    let wrong = TcpListener::bind("127.0.0.1:0").unwrap();
    let [mut server, mut client] = [10, 11].map(|job| alone(job, &loopback(Driver::Auto)));
    client.add(10, &redirected(server.tcp.address(), &[wrong.local_addr().unwrap()]), 1).unwrap();
    send_off(&mut client, 1);
    let opening = overhear(&mut wrong.accept().unwrap().0);
    client.tcp.remove_peer(Peer(1));

    client.add(10, server.tcp.address(), 2).and(server.add(11, client.tcp.address(), 2)).unwrap();
    let _replay = call(&server, &opening);
    pass(&mut client, 1, &mut server);
    assert_eq!(server.seen.frames, [b"passed"]);
}
