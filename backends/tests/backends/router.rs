use dunlin_backends::fabric::{Endpoint, Fabric, Settings};
use dunlin_backends::router::{Route, Router, Routes};
use dunlin_core::transport::{Loss, Peer, Sent, Sink, Transport, Wake};

use crate::Record;

/// Ranks are dealt to two hosts in turn. The first transport numbers a host's ranks from 0.
struct TwoHosts {
    host: u32,
}

impl Routes for TwoHosts {
    fn route(&self, peer: Peer) -> Route {
        if peer.0 % 2 == self.host { Route::First(Peer(peer.0 / 2)) } else { Route::Second(peer) }
    }

    fn peer(&self, route: Route) -> Peer {
        match route {
            Route::First(local) => Peer(local.0 * 2 + self.host),
            Route::Second(peer) => peer,
        }
    }
}

fn two_hosts(ranks: usize) -> Vec<Router<Endpoint, Endpoint, TwoHosts>> {
    let mut settings = Settings::random(5);
    settings.bulk_from = Some(1);
    let hosts = [Settings::calm(), Settings::random(4)].map(|settings| Fabric::new(ranks, settings));
    let network = Fabric::new(ranks, settings);
    let router = |rank: u32| {
        let local = hosts[rank as usize % 2].endpoint(Peer(rank / 2));
        Router::new(Some(local), Some(network.endpoint(Peer(rank))), TwoHosts { host: rank % 2 })
    };
    (0..ranks as u32).map(router).collect()
}

dunlin_backends::conformance_tests!(two_hosts);

#[test]
fn a_peer_behind_an_absent_transport_is_unreachable() {
    let mut router = two_hosts(2).remove(0);
    *router.second_mut() = None;
    assert_eq!(router.send(Peer(1), 1, |_| unreachable!()), Sent::Full);
    let mut record = Record::default();
    assert!(router.poll(&mut record));
    assert_eq!(record.losses, [(Peer(1), Loss::Unreachable)]);
    assert!(router.leave());
}

struct Sleeper(Wake);

impl Transport for Sleeper {
    fn frame_limit(&self, _: Peer) -> usize {
        unreachable!()
    }

    fn send(&mut self, _: Peer, _: usize, _: impl FnOnce(&mut [u8])) -> Sent {
        unreachable!()
    }

    fn poll(&mut self, _: &mut impl Sink) -> bool {
        unreachable!()
    }

    fn prepare_sleep(&mut self) -> Wake {
        self.0
    }
}

#[test]
fn a_sleep_suits_both_transports() {
    use Wake::{Arranged, Descriptor, Now, Unknown};
    for (first, second, both) in [
        (None, None, Arranged),
        (Some(Arranged), Some(Descriptor(3)), Descriptor(3)),
        (Some(Descriptor(3)), None, Descriptor(3)),
        (Some(Descriptor(3)), Some(Descriptor(4)), Unknown),
        (Some(Unknown), Some(Descriptor(4)), Unknown),
        (Some(Unknown), Some(Now), Now),
    ] {
        let mut router = Router::new(first.map(Sleeper), second.map(Sleeper), TwoHosts { host: 0 });
        assert_eq!(router.prepare_sleep(), both);
    }
}
