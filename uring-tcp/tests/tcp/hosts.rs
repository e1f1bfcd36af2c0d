//! Two hosts, as network namespaces that end with the test. Making them takes root and `ip`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::thread;
use std::time::Duration;

use dunlin_core::transport::{Loss, Peer, Transport};
use dunlin_uring_tcp::{Listening, Options, Tcp};

use crate::rig::{Rank, SHORT_SILENCE, address, skip, until};

struct Host(File);

impl Host {
    fn new() -> Option<Self> {
        // SAFETY: the call takes no pointer, and affects only this thread.
        let made = unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0;
        let usable = made && Command::new("ip").args(["link", "set", "lo", "up"]).status().is_ok();
        usable.then(|| Self(File::open("/proc/thread-self/ns/net").unwrap()))
    }

    /// Moves this thread here, so that the sockets it makes next are this host's.
    fn enter(&self) {
        // SAFETY: the call takes no pointer, and affects only this thread.
        assert_eq!(unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
    }

    fn ip(&self, command: &str) {
        self.enter();
        assert!(Command::new("ip").args(command.split(' ')).status().unwrap().success(), "ip {command}");
    }

    /// Listens once the interfaces have come up with this many addresses.
    fn listen(&self, interfaces: &str, sockets: usize) -> Listening {
        self.enter();
        let mut options = Options::default();
        (options.interfaces, options.silence_limit) = (interfaces.parse().unwrap(), SHORT_SILENCE);
        options.ports = Some(7000..=7009);
        let mut listening = None;
        until(|| {
            let is_whole =
                |one: &Listening| one.address().sockets().to_string().split(',').count() == sockets;
            listening = Tcp::listen(&options).ok().filter(is_whole);
            listening.is_some()
        });
        listening.unwrap()
    }

    fn poll<'a>(&self, rank: &'a mut Rank) -> &'a crate::rig::Record {
        self.enter();
        rank.poll()
    }
}

/// Both hosts have docker0's address. `eth0` joins them, and `eth1` too, but it swallows all that `a` sends.
fn with_two_hosts(test: fn(&Host, &Host)) {
    let body = move || {
        let (Some(a), Some(b)) = (Host::new(), Host::new()) else { return skip("root and `ip`") };
        let there = format!("/proc/{}/fd/{}", process::id(), b.0.as_raw_fd());
        for name in ["docker0", "eth1", "eth0"] {
            a.ip(&format!("link add {name} type veth peer name {name} netns {there}"));
        }
        for (host, number) in [(&a, 1), (&b, 2)] {
            host.ip("address add 172.17.0.1/16 dev docker0");
            host.ip(&format!("address add 10.1.0.{number}/24 dev eth1"));
            host.ip(&format!("address add 10.0.0.{number}/24 dev eth0"));
            host.ip(&format!("address add fd00::{number}/64 dev eth0 nodad"));
            ["docker0", "eth1", "eth0"].iter().for_each(|name| host.ip(&format!("link set {name} up")));
        }
        a.ip("neighbour add 10.1.0.2 lladdr 02:00:00:00:00:99 dev eth1");
        test(&a, &b);
    };
    thread::spawn(body).join().unwrap();
}

fn pass(a: &Host, from: &mut Rank, peer: u32, b: &Host, to: &mut Rank) {
    a.enter();
    from.post(peer, b"across");
    until(|| {
        assert_eq!(a.poll(from).losses, []);
        b.poll(to).frames == [b"across"] && from.tcp.remote_address(Peer(peer)).is_some()
    });
}

#[test]
fn the_working_interface_is_found_and_remembered() {
    with_two_hosts(|a, b| {
        let listening = [a.listen("", 4), b.listen("", 4), b.listen("", 4), b.listen("fd00::/64", 1)];
        let [mut caller, mut first, mut busy, mut six] = Rank::job(listening);
        pass(a, &mut caller, 1, b, &mut first);
        let port = address(first.tcp.address()).port();
        assert_eq!(caller.tcp.remote_address(Peer(1)).unwrap().to_string(), format!("10.0.0.2:{port}"));
        pass(a, &mut caller, 3, b, &mut six);
        assert!(caller.tcp.remote_address(Peer(3)).unwrap().is_ipv6());

        // The host's address is beyond doubt now, so another rank there need not answer first.
        a.enter();
        caller.seen.drains = 0;
        if caller.send(2, b"early") != dunlin_core::transport::Sent::Gone {
            until(|| a.poll(&mut caller).drains > 0);
        }
        until(|| b.poll(&mut busy).frames == [b"early"]);
    });
}

#[test]
fn a_host_that_never_answers_is_unreachable() {
    with_two_hosts(|a, b| {
        let [mut caller, _hidden] = Rank::job([a.listen("", 4), b.listen("docker0,eth1", 2)]);
        a.enter();
        caller.post(1, b"x");
        let (loss, why) = caller.await_loss(1);
        assert_eq!(loss, Loss::Unreachable);
        assert!(why.contains("172.17.0.1:7000: not tried, since this host has the same address"), "{why}");
        assert!(why.contains("10.1.0.2:7000: no answer within the silence limit"), "{why}");
    });
}

#[test]
fn a_cut_link_is_noticed_whether_idle_sending_or_full() {
    with_two_hosts(|a, b| {
        let listen = |host: &Host| host.listen("10.0.0.0/24", 1);
        let [mut near, mut idle, mut sent_to, mut full] = Rank::job([a, b, b, b].map(listen));
        for (peer, rank) in [(1, &mut idle), (2, &mut sent_to), (3, &mut full)] {
            pass(a, &mut near, peer, b, rank);
        }
        near.flood(3);
        b.ip("address del 10.0.0.2/24 dev eth0");
        near.post(2, b"into the void");
        until(|| a.poll(&mut near).losses.len() == 3);
        assert!(near.seen.losses.iter().all(|&(_, loss)| loss == Loss::Unreachable));
        assert!(near.tcp.explain_loss(Peer(3)).unwrap().contains("no answer within the silence limit"));
    });
}

#[test]
fn a_caller_that_computes_before_its_hello_calls_again() {
    with_two_hosts(|a, b| {
        let [mut caller, mut callee] = Rank::job([a, b].map(|host| host.listen("10.0.0.0/24", 1)));
        // The first attempt to connect goes astray, so the kernel finishes it while the caller is away.
        a.ip("neighbour add 10.0.0.2 lladdr 02:00:00:00:00:99 dev eth0");
        caller.tcp.check(Peer(1));
        a.ip("neighbour del 10.0.0.2 dev eth0");
        let start = std::time::Instant::now();
        until(|| {
            !b.poll(&mut callee).losses.is_empty() || start.elapsed() > SHORT_SILENCE + Duration::from_secs(2)
        });
        pass(a, &mut caller, 1, b, &mut callee);
    });
}
