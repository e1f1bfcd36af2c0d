//! Peers that have a card, which this one cannot reach.

use std::sync::mpsc::{Receiver, channel};

use dunlin_core::transport::{Loss, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Transfer, Transport};
use dunlin_uring_tcp::Tcp;
use dunlin_verbs::{Device, Options, Partition, Plain, Verbs};

use crate::rig::{Rank, channels, device, pass, until};

/// A channel that changes one byte of each greeting.
struct Altering(Tcp, usize);

const VERSION: usize = 8;
const FABRIC: usize = 10;
/// A queue pair that does not exist is as silent as one on another network.
const PAIR: usize = 18;

impl Transport for Altering {
    fn frame_limit(&self, peer: Peer) -> usize {
        self.0.frame_limit(peer)
    }

    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.0.send(peer, len, |frame| {
            fill(frame);
            if frame.starts_with(b"\0verbs") && len > 8 {
                frame[self.1] ^= 3;
            }
        })
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.0.poll(sink)
    }
}

// SAFETY: it takes no region.
unsafe impl RemoteMemory for Altering {
    fn register(&mut self, _: Peer, _: Region) -> Option<RemoteKey> {
        None
    }

    fn deregister(&mut self, _: Peer, _: RemoteKey) {}

    fn get(&mut self, _: Peer, _: RemoteKey, _: Region, _: Transfer) -> bool {
        false
    }
}

fn with_warnings<T: Transport + RemoteMemory>(tcp: T) -> (Rank<Verbs<T>>, Receiver<String>) {
    let (mut verbs, (warn, warnings)) = (Verbs::new(device(|_| ()), tcp), channel());
    verbs.on_warning(move |text| warn.send(text.to_owned()).unwrap());
    (Rank::new(verbs), warnings)
}

#[test]
fn the_channel_takes_over_with_one_warning() {
    for (byte, cause) in [(VERSION, "another version"), (FABRIC, "it is on "), (PAIR, "does not answer")] {
        let mut tcps = channels(1, 3).into_iter();
        let (mut caller, warnings) = with_warnings(tcps.next().unwrap());
        for (peer, tcp) in (1..).zip(tcps) {
            let (mut other, _warnings) = with_warnings(Altering(tcp, byte));
            pass(&mut caller, peer, &mut other);
            pass(&mut other, 0, &mut caller);
            assert!(!caller.transport.reaches(Peer(peer)) && !other.transport.reaches(Peer(0)));
            drop(other);
            until(|| caller.poll().losses.len() == peer as usize);
        }
        let warnings = Vec::from_iter(warnings.try_iter());
        assert!(matches!(&warnings[..], [only] if only.contains(cause)), "{warnings:?}");
    }
}

#[test]
fn where_verbs_are_forced_a_peer_without_them_is_lost() {
    let [first, second] = channels(1, 2).try_into().unwrap();
    let (mut forced, mut plain) =
        (Rank::new(Verbs::new(device(|_| ()), first)), Rank::new(Plain::new(second)));
    forced.transport.forbid_fallback();
    until(|| {
        assert!(!forced.send(1, 8));
        !forced.poll().losses.is_empty() & !plain.poll().losses.is_empty()
    });
    assert_eq!(forced.seen.losses[0], Loss::Unreachable);
    assert!(
        forced.transport.explain_loss(Peer(1)).unwrap().starts_with("verbs was asked for, but it has no")
    );
}

#[test]
fn ends_with_different_mtus_agree() {
    let [first, second] = channels(1, 2).try_into().unwrap();
    let mut wide = Rank::new(Verbs::new(device(|_| ()), first));
    let mut narrow = Rank::new(Verbs::new(device(|options| options.mtu = Some(256)), second));
    pass(&mut wide, 1, &mut narrow);
    pass(&mut narrow, 0, &mut wide);
    assert!(wide.transport.reaches(Peer(1)) && wide.send(1, 5000) && narrow.send(0, 5000));
    until(|| (wide.poll().frames, narrow.poll().frames) == (2, 2));
}

#[test]
fn a_wrong_choice_names_its_setting() {
    let complaint = |change: fn(&mut Options)| {
        let mut options = Options::default();
        change(&mut options);
        Device::open(&options).unwrap_err().to_string()
    };
    assert!(complaint(|options| options.device = Some("none0".into())).contains("DUNLIN_VERBS_DEVICE"));
    assert!(complaint(|options| options.port = Some(99)).contains("DUNLIN_VERBS_DEVICE"));
    assert!(complaint(|options| options.gid = Some(250)).contains("has no GID 250"));
    assert!(complaint(|options| options.partition = Partition::Key(0x1234)).contains("PKEY=0x1234"));
    assert!(complaint(|options| options.mtu = Some(1500)).contains("the MTU must be"));
}
