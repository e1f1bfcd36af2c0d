//! The transport to *external peers*: the processes of other jobs that have joined this one.
//!
//! Those on this host are reached through the segment of the meeting that introduced them, and the others
//! through TCP, or verbs on top of it, apart from the job's own and with a key of its own. The engine's
//! peers from the job's size on are external peers `0..`.

mod beyond;
mod join_segment;
mod policy;
mod vigil;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use dunlin_core::transport::{
    Loss, MIN_FRAME_LIMIT, MemoryOf, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Transfer, Transport,
    Wake,
};
use dunlin_shm::Shm;
use dunlin_uring_tcp::{Address, Expectation, Identity, Membership, Tcp};
use rustix::event::epoll;

pub(crate) use self::beyond::{Beyond, Boundary};
use self::join_segment::JoinSegment;
pub(crate) use self::policy::Policy;
pub(crate) use self::vigil::Vigil;
use self::vigil::Vigils;
use crate::raw::PeerName;
use crate::remote::Remote;
use crate::{Settings, TcpOptions, sleep};

/// One poll in this many looks at the descriptors that no message is expected from.
const POLLS_PER_LOOK: u32 = 64;
/// For a process that never sleeps, which is when it would otherwise ask after those that are parting.
const POLLS_PER_CHECK: u32 = 1 << 14;

#[derive(Clone, Copy, Default)]
enum Way {
    /// It has not been introduced, or its join segment has reported it lost.
    #[default]
    None,
    Tcp,
    JoinSegment {
        join_segment: usize,
        place: Peer,
    },
}

#[derive(Default)]
struct ExternalPeer {
    way: Way,
    /// Whether the engine has a peer under this number.
    is_added: bool,
    /// The nonce of the meeting that is deciding how to reach it.
    claimant: Option<u64>,
    loss: Option<Loss>,
    frame_limit: usize,
    process: u32,
}

/// How an external peer is to be reached from now on.
pub(crate) enum Reach {
    /// At this place in the meeting's segment.
    Shared(u32),
    /// With the nonce of the meeting.
    Tcp(PeerName, Address, u64),
}

pub(crate) struct ExternalPeers {
    external_peers: Vec<ExternalPeer>,
    join_segments: Vec<Option<JoinSegment>>,
    tcp: Option<Box<Remote>>,
    /// Where it listens for other hosts, and for this one.
    addresses: [Option<Address>; 2],
    /// By which an RDMA card is opened for the first external peer that needs `tcp`, and this process's rank.
    unapplied: Option<(Box<Settings>, u32)>,
    tcp_watched: Option<i32>,
    over_tcp: usize,
    /// External peers with no way, whose loss the next poll reports.
    unreported: Vec<Peer>,
    /// External peers in join segments that have been told goodbye. Nothing else would find out if they died
    /// first.
    parting: Vec<Peer>,
    /// Holds every descriptor that can wake the process for an external peer's sake.
    set: OwnedFd,
    vigils: Vigils,
    /// Each open port has a clone.
    pub ports: Arc<()>,
    polls: u32,
    /// A sleep has a poll before it and one after it, and both must look.
    looks_owed: u8,
    /// A thread that is asleep on the transport has to prepare afresh.
    pub has_changed: bool,
    is_leaving: bool,
}

fn identity(name: PeerName) -> Identity {
    Identity { job: name.job.into(), rank: name.rank.0 }
}

/// Has `set` be readable whenever a transport that answered `wake` has work, and returns what is left to do.
pub(crate) fn include(set: i32, wake: Wake, watched: &mut Option<i32>) -> Wake {
    let Wake::Descriptor(descriptor) = wake else { return wake };
    if *watched != Some(descriptor) {
        let (set, data) = (sleep::borrow(set), epoll::EventData::new_u64(Vigils::NONE));
        match epoll::add(set, sleep::borrow(descriptor), data, epoll::EventFlags::IN) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => *watched = Some(descriptor),
            Err(_) => return Wake::Unknown,
        }
    }
    Wake::Arranged
}

impl ExternalPeers {
    pub fn new() -> io::Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self {
            external_peers: Vec::new(),
            join_segments: Vec::new(),
            tcp: None,
            addresses: [None, None],
            unapplied: None,
            tcp_watched: None,
            over_tcp: 0,
            unreported: Vec::new(),
            parting: Vec::new(),
            vigils: Vigils::default(),
            set,
            ports: Arc::new(()),
            polls: 0,
            looks_owed: 0,
            has_changed: true,
            is_leaving: false,
        })
    }

    /// What an external peer needs to call this process, which from now on listens where `options` say.
    pub fn listen(
        &mut self,
        me: PeerName,
        options: &TcpOptions,
        settings: &Settings,
    ) -> io::Result<(Address, Expectation)> {
        let address = &mut self.addresses[usize::from(options.loopback_only)];
        let tcp = match &mut self.tcp {
            Some(listening) => listening,
            unmade => {
                let membership = Membership { identity: identity(me), size: 0 };
                let tcp = Tcp::listen(options)?.join(membership, |_| Err(io::ErrorKind::NotFound.into()));
                self.unapplied = Some((Box::new(settings.clone()), me.rank.0));
                *address = Some(tcp.address().clone());
                unmade.insert(Box::new(Remote::new(tcp)))
            }
        };
        let address = match address {
            Some(address) => address,
            unmade => unmade.insert(tcp.listen_also(options)?),
        };
        Ok((address.clone(), tcp.tcp().expect_peers()))
    }

    /// Whether anything outside the job can still end one of this process's waits.
    pub fn are_expected(&self) -> bool {
        let is_linked = |external_peer: Peer| match self.external_peers[external_peer.index()] {
            ExternalPeer { claimant: Some(_), .. } | ExternalPeer { way: Way::JoinSegment { .. }, .. } => {
                true
            }
            ExternalPeer { way: Way::Tcp, .. } => {
                self.tcp.iter().all(|tcp| tcp.explain_loss(external_peer).is_none())
            }
            ExternalPeer { way: Way::None, .. } => false,
        };
        Arc::strong_count(&self.ports) > 1 || !self.vigils.is_empty() || self.added().any(is_linked)
    }

    pub fn join_segments(&self) -> usize {
        self.join_segments.iter().flatten().count()
    }

    pub fn over_tcp(&self) -> usize {
        self.over_tcp
    }

    /// Notes that the engine has a peer for this external peer.
    pub fn add(&mut self, external_peer: Peer) {
        if self.external_peers.len() <= external_peer.index() {
            self.external_peers.resize_with(external_peer.index() + 1, ExternalPeer::default);
        }
        self.external_peers[external_peer.index()].is_added = true;
    }

    pub fn added(&self) -> impl Iterator<Item = Peer> {
        (0..)
            .zip(&self.external_peers)
            .filter(|(_, external_peer)| external_peer.is_added)
            .map(|(number, _)| Peer(number))
    }

    /// Whether an external peer was introduced, though it may have been lost since.
    pub fn has_way(&self, external_peer: Peer) -> bool {
        !matches!(self.external_peers[external_peer.index()].way, Way::None)
    }

    pub fn claimant(&mut self, external_peer: Peer) -> &mut Option<u64> {
        &mut self.external_peers[external_peer.index()].claimant
    }

    /// Forgets an external peer that has been reported lost.
    pub fn remove(&mut self, external_peer: Peer) {
        if let (Way::Tcp, Some(tcp)) = (self.external_peers[external_peer.index()].way, &mut self.tcp) {
            tcp.remove_peer(external_peer);
            self.over_tcp -= 1;
        }
        self.external_peers[external_peer.index()] = ExternalPeer::default();
        [&mut self.unreported, &mut self.parting]
            .into_iter()
            .for_each(|list| list.retain(|&other| other != external_peer));
    }

    /// Gives ways to external peers that are new, or have been reported lost. Each comes with its process id.
    pub fn introduce(&mut self, shm: Option<Shm>, places: usize, external_peers: Vec<(Peer, u32, Reach)>) {
        let needs_tcp = external_peers.iter().any(|(_, _, reach)| matches!(reach, Reach::Tcp(..)));
        if let Some((settings, rank)) = self.unapplied.take_if(|_| needs_tcp) {
            self.tcp = self.tcp.take().map(|tcp| Box::new(tcp.with_card(&settings, rank)));
        }
        let index = self.join_segments.iter().position(Option::is_none).unwrap_or(self.join_segments.len());
        let mut join_segment = shm.map(|shm| JoinSegment::new(shm, places));
        for (external_peer, process, reach) in external_peers {
            self.remove(external_peer);
            let (way, frame_limit) = match (reach, &mut join_segment, &mut self.tcp) {
                (Reach::Shared(place), Some(join_segment), _) => {
                    join_segment.member(Peer(place), external_peer);
                    (
                        Way::JoinSegment { join_segment: index, place: Peer(place) },
                        join_segment.shm.frame_limit(Peer(place)),
                    )
                }
                (Reach::Tcp(name, address, join), _, Some(tcp)) => {
                    tcp.add_peer(external_peer, identity(name), address, join)
                        .expect("a name has one number");
                    self.over_tcp += 1;
                    (Way::Tcp, tcp.frame_limit(external_peer))
                }
                _ => (Way::None, 0),
            };
            self.external_peers[external_peer.index()] =
                ExternalPeer { way, is_added: true, frame_limit, process, ..ExternalPeer::default() };
        }
        if let Some(join_segment) = join_segment.filter(|join_segment| !join_segment.is_empty()) {
            self.join_segments.resize_with(self.join_segments.len().max(index + 1), || None);
            self.join_segments[index] = Some(join_segment);
        }
        self.has_changed = true;
    }

    /// An external peer's process id, and what is known of how it was lost.
    pub fn explain_loss(&self, external_peer: Peer) -> Option<(u32, Option<&str>)> {
        let ExternalPeer { process, .. } =
            self.external_peers.get(external_peer.index()).filter(|external_peer| external_peer.is_added)?;
        Some((*process, self.tcp.as_ref().and_then(|tcp| tcp.explain_loss(external_peer))))
    }

    #[inline]
    fn way(&self, external_peer: Peer) -> Way {
        self.external_peers.get(external_peer.index()).map_or(Way::None, |external_peer| external_peer.way)
    }

    #[cold]
    fn mark_lost(&mut self, external_peer: Peer) -> Sent {
        if !self.unreported.contains(&external_peer) {
            self.unreported.push(external_peer);
        }
        Sent::Full
    }

    #[cold]
    fn check_parting(&mut self) {
        let mut parting = std::mem::take(&mut self.parting);
        parting.retain(|&external_peer| self.has_way(external_peer));
        parting.iter().for_each(|&external_peer| self.check(external_peer));
        self.parting = parting;
    }

    #[inline]
    fn poll_join_segments(&mut self, sink: &mut impl Sink) -> bool {
        let mut worked = false;
        for slot in &mut self.join_segments {
            let Some(join_segment) = slot else { continue };
            let external_peers = &mut self.external_peers;
            worked |= join_segment.poll(sink, |external_peer, loss| {
                (external_peers[external_peer.index()].way, external_peers[external_peer.index()].loss) =
                    (Way::None, Some(loss));
            });
            if let Some(mut join_segment) = slot.take_if(|join_segment| join_segment.is_empty()) {
                join_segment.shm.leave();
                // A forked child may keep the socket open, and so in the set.
                let _ =
                    join_segment.watched.map(|doorbell| epoll::delete(&self.set, sleep::borrow(doorbell)));
            }
        }
        worked
    }
}

/// Evaluates `$call` with the external peer's transport and its number there, or else `$absent`.
macro_rules! by_way {
    ($external_peers:ident.$borrow:ident(), $peer:ident, |$transport:ident| $call:expr, $absent:expr) => {
        match $external_peers.way($peer) {
            Way::JoinSegment { join_segment, place: $peer } => {
                let Some(JoinSegment { shm: $transport, .. }) =
                    $external_peers.join_segments[join_segment].$borrow()
                else {
                    unreachable!()
                };
                $call
            }
            Way::Tcp => {
                let Some($transport) = $external_peers.tcp.$borrow() else { unreachable!() };
                $call
            }
            Way::None => $absent,
        }
    };
}

impl Transport for ExternalPeers {
    #[inline]
    fn frame_limit(&self, peer: Peer) -> usize {
        self.external_peers
            .get(peer.index())
            .map_or(0, |external_peer| external_peer.frame_limit)
            .max(MIN_FRAME_LIMIT)
    }

    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        by_way!(self.as_mut(), peer, |transport| transport.send(peer, len, fill), self.mark_lost(peer))
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CHECK) {
            self.check_parting();
        }
        let looks = self.looks_owed > 0 || self.polls.is_multiple_of(POLLS_PER_LOOK);
        self.looks_owed = self.looks_owed.saturating_sub(1);
        let mut worked = std::mem::take(&mut self.has_changed) | self.poll_join_segments(sink);
        if let Some(tcp) = self.tcp.as_mut().filter(|_| looks || self.over_tcp > 0) {
            worked |= tcp.poll(sink);
        }
        while let Some(external_peer) = self.unreported.pop() {
            let loss =
                self.external_peers.get(external_peer.index()).and_then(|external_peer| external_peer.loss);
            sink.lost(external_peer, loss.unwrap_or(Loss::Unreachable));
            worked = true;
        }
        worked | (looks && self.vigils.look(&self.set))
    }

    fn fragment_limit(&self, peer: Peer, bytes: u64) -> usize {
        by_way!(self.as_ref(), peer, |transport| transport.fragment_limit(peer, bytes), MIN_FRAME_LIMIT)
    }

    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        by_way!(
            self.as_mut(),
            peer,
            |transport| transport.send_fragment(peer, len, fill),
            self.mark_lost(peer)
        )
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    fn check(&mut self, peer: Peer) {
        by_way!(self.as_mut(), peer, |transport| transport.check(peer), _ = self.mark_lost(peer));
    }

    fn prepare_sleep(&mut self) -> Wake {
        let set = self.set.as_raw_fd();
        self.looks_owed = 2;
        self.check_parting();
        let join_segments = self.join_segments.iter_mut().flatten();
        let join_segments = join_segments
            .map(|join_segment| include(set, join_segment.shm.prepare_sleep(), &mut join_segment.watched));
        let tcp = self.tcp.iter_mut().map(|tcp| include(set, tcp.prepare_sleep(), &mut self.tcp_watched));
        let start = if self.unreported.is_empty() { Wake::Descriptor(set) } else { Wake::Now };
        join_segments.chain(tcp).fold(start, |all, one| match (all, one) {
            (Wake::Now, _) | (_, Wake::Arranged) => all,
            _ => one,
        })
    }

    fn disconnect(&mut self, peer: Peer) {
        if matches!(self.way(peer), Way::JoinSegment { .. }) && !self.parting.contains(&peer) {
            self.parting.push(peer);
        }
        by_way!(self.as_mut(), peer, |transport| transport.disconnect(peer), _ = self.mark_lost(peer));
    }

    /// Every external peer is told, even one that was never spoken to: it would take a closed port for a death.
    fn leave(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_leaving, true) {
            for external_peer in (0..self.external_peers.len() as u32).map(Peer) {
                by_way!(self.as_mut(), external_peer, |transport| transport.disconnect(external_peer), ());
            }
        }
        let join_segments = self
            .join_segments
            .iter_mut()
            .flatten()
            .fold(true, |all, join_segment| join_segment.shm.leave() & all);
        join_segments & self.tcp.as_mut().is_none_or(|tcp| self.over_tcp == 0 || tcp.leave())
    }
}

// SAFETY: an external peer's regions go to the one transport that its way names, and only that one reports its
// moves and its loss: a join segment reports only its own external peers, and TCP only those that were added to
// it. A way changes only after that report, and an external peer with no way, whose loss `poll` reports by
// itself, is given no region.
#[allow(unsafe_code)]
unsafe impl RemoteMemory for ExternalPeers {
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        by_way!(self.as_mut(), peer, |transport| transport.register(peer, source), None)
    }

    fn deregister(&mut self, peer: Peer, remote_key: RemoteKey) {
        by_way!(self.as_mut(), peer, |transport| transport.deregister(peer, remote_key), ());
    }

    fn get(&mut self, peer: Peer, remote_key: RemoteKey, target: Region, transfer: Transfer) -> bool {
        by_way!(self.as_mut(), peer, |transport| transport.get(peer, remote_key, target, transfer), false)
    }
}
