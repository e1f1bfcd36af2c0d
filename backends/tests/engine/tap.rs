//! An engine's transport in a test: it renumbers peers, counts frames and can damage them.

use std::cell::Cell;
use std::collections::BTreeMap;

use dunlin_backends::fabric::{Endpoint, Fabric};
use dunlin_core::transport::{
    Direction, Flow, Loss, MemoryOf, Moved, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Span, Started,
    Transfer, Transport, Wake,
};
use fastrand::Rng;

thread_local! {
    static OTHERS: Cell<Option<*const dyn Fn()>> = const { Cell::new(None) };
}

/// Runs `job`, and `others` before each copy in it. A process copies while it holds locks, so others find them taken.
#[allow(unsafe_code)]
pub fn preempting(others: &dyn Fn(), job: impl FnOnce()) {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            OTHERS.set(None);
        }
    }
    let _reset = Reset;
    // SAFETY: only the lifetime changes, and `_reset` takes the pointer away before that ends.
    OTHERS.set(Some(unsafe { std::mem::transmute::<&dyn Fn(), &'static dyn Fn()>(others) }));
    job();
}

/// Where an engine's peers are on the fabric.
pub struct Numbers {
    /// The engine's own job.
    pub job: std::ops::Range<u32>,
    pub added: BTreeMap<Peer, Peer>,
}

impl Numbers {
    fn outward(&self, peer: Peer) -> Peer {
        self.job.clone().nth(peer.index()).map_or_else(|| self.added[&peer], Peer)
    }

    /// `None` for a peer that was dropped.
    fn inward(&self, peer: Peer) -> Option<Peer> {
        if self.job.contains(&peer.0) {
            return Some(Peer(peer.0 - self.job.start));
        }
        self.added.iter().find(|added| *added.1 == peer).map(|added| *added.0)
    }
}

pub struct Tap {
    pub endpoint: Endpoint,
    pub numbers: Numbers,
    /// The frames sent to each peer.
    pub sent: BTreeMap<Peer, u64>,
    /// Damages about one arriving frame in ten.
    pub noise: Option<Rng>,
    pub fuse: Option<Fuse>,
}

/// Kills a rank in the middle of whatever it does, once it has sent so many more frames.
pub struct Fuse {
    pub frames: u64,
    pub fabric: Fabric,
    pub rank: Peer,
}

struct Inward<'a, S>(&'a mut S, &'a Numbers, &'a mut Option<Rng>);

impl<S: Sink> Sink for Inward<'_, S> {
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        let Some(from) = self.1.inward(from) else { return Flow::More };
        let Some(random) = self.2 else { return self.0.frame(from, frame) };
        let mut frame = frame.to_vec();
        let at = random.usize(..frame.len().min(56));
        match random.usize(..70) {
            0 => frame[at] ^= 1 << random.usize(..8),
            1 => frame[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            2 => frame[at..].iter_mut().take(4).for_each(|byte| *byte = 0),
            3 => frame[0] = random.u8(..18),
            4 => frame.resize(1 + random.usize(..64), 0),
            5 => random.fill(&mut frame[at..]),
            6 => drop(self.0.frame(from, &frame)),
            _ => {}
        }
        self.0.frame(from, &frame)
    }

    fn drained(&mut self, peer: Peer) {
        self.1.inward(peer).inspect(|&peer| self.0.drained(peer));
    }

    fn moved(&mut self, transfer: Transfer, outcome: Moved) {
        self.0.moved(transfer, outcome);
    }

    fn lost(&mut self, peer: Peer, loss: Loss) {
        self.1.inward(peer).inspect(|&peer| self.0.lost(peer, loss));
    }
}

impl Tap {
    pub fn is_killed(&self) -> bool {
        self.fuse.as_ref().is_some_and(|fuse| fuse.frames == 0)
    }

    fn count(&mut self, peer: Peer, sent: Sent) -> Sent {
        if sent != Sent::Full {
            *self.sent.entry(peer).or_default() += 1;
            if let Some(fuse) = &mut self.fuse {
                fuse.frames -= 1;
                if fuse.frames == 0 {
                    fuse.fabric.kill(fuse.rank);
                }
            }
        }
        sent
    }
}

impl Transport for Tap {
    fn frame_limit(&self, peer: Peer) -> usize {
        self.endpoint.frame_limit(self.numbers.outward(peer))
    }

    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        let sent = self.endpoint.send(self.numbers.outward(peer), len, fill);
        self.count(peer, sent)
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.endpoint.poll(&mut Inward(sink, &self.numbers, &mut self.noise))
    }

    fn poll_peer(&mut self, peer: Peer, spin_count: u32, sink: &mut impl Sink) {
        let peer = self.numbers.outward(peer);
        self.endpoint.poll_peer(peer, spin_count, &mut Inward(sink, &self.numbers, &mut self.noise));
    }

    fn fragment_limit(&self, peer: Peer, bytes: u64) -> usize {
        self.endpoint.fragment_limit(self.numbers.outward(peer), bytes)
    }

    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        let sent = self.endpoint.send_fragment(self.numbers.outward(peer), len, fill);
        self.count(peer, sent)
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    fn check(&mut self, peer: Peer) {
        self.endpoint.check(self.numbers.outward(peer));
    }

    fn prepare_sleep(&mut self) -> Wake {
        self.endpoint.prepare_sleep()
    }

    fn disconnect(&mut self, peer: Peer) {
        self.endpoint.disconnect(self.numbers.outward(peer));
    }

    fn abandon(&mut self, peer: Peer) {
        self.endpoint.abandon(self.numbers.outward(peer));
    }

    fn leave(&mut self) -> bool {
        self.endpoint.leave()
    }
}

// SAFETY: the endpoint's reports are passed on as they come, under the numbers that its regions were given.
#[allow(unsafe_code)]
unsafe impl RemoteMemory for Tap {
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        self.endpoint.register(self.numbers.outward(peer), source)
    }

    fn deregister(&mut self, peer: Peer, remote_key: RemoteKey) {
        self.endpoint.deregister(self.numbers.outward(peer), remote_key);
    }

    fn get(&mut self, peer: Peer, remote_key: RemoteKey, target: Region, transfer: Transfer) -> bool {
        self.endpoint.get(self.numbers.outward(peer), remote_key, target, transfer)
    }

    fn can_copy(&mut self, peer: Peer) -> bool {
        self.endpoint.can_copy(self.numbers.outward(peer))
    }

    unsafe fn copy(&mut self, peer: Peer, direction: Direction, local: Region, remote: &[Span]) -> bool {
        if let Some(others) = OTHERS.take() {
            // SAFETY: it is set only while `preempting` borrows it.
            unsafe { (*others)() };
            OTHERS.set(Some(others));
        }
        // SAFETY: the caller's promise is passed on, for the same peer.
        unsafe { self.endpoint.copy(self.numbers.outward(peer), direction, local, remote) }
    }

    fn can_access(&mut self, peer: Peer) -> bool {
        self.endpoint.can_access(self.numbers.outward(peer))
    }

    fn expose(&mut self, peer: Peer, name: u64, memory: Region) -> Option<RemoteKey> {
        self.endpoint.expose(self.numbers.outward(peer), name, memory)
    }

    fn conceal(&mut self, name: u64) {
        self.endpoint.conceal(name);
    }

    fn access(
        &mut self,
        peer: Peer,
        direction: Direction,
        remote: (RemoteKey, u64),
        local: Region,
        transfer: Transfer,
    ) -> Started {
        self.endpoint.access(self.numbers.outward(peer), direction, remote, local, transfer)
    }
}
