//! The endpoints of *external peers*: the processes of other jobs that have joined this one.
//!
//! Those on this host are reached through the segment of the meeting that introduced them, and the others
//! through TCP, or verbs on top of it, apart from the job's own and with a key of its own.

use std::io;
use std::sync::Arc;

use dunlin_core::transport::{Loss, MIN_FRAME_LIMIT, Peer, Sink, Transport, Wake};
use dunlin_shm::Shm;
use dunlin_uring_tcp::{Address, Expectation, Identity, Membership, Tcp};

use super::join_segment::JoinSegment;
use super::vigil::Vigils;
use super::{Endpoint, at};
use crate::raw::PeerName;
use crate::reactor::{Reactor, Sources};
use crate::remote::{Remote, either};
use crate::{Settings, TcpOptions};

/// One poll in this many looks at the descriptors that no message is expected from.
const POLLS_PER_LOOK: u32 = 64;
/// For a process that never sleeps, which is when it would otherwise ask after those that are parting.
const POLLS_PER_CHECK: u32 = 1 << 14;

#[derive(Clone, Copy, Default)]
enum Way {
    #[default]
    None,
    Tcp,
    /// The index of the join segment, and the place in it.
    Segment(usize, Peer),
}

#[derive(Default)]
struct Entry {
    way: Way,
    /// Whether the engine has a peer under this number.
    is_added: bool,
    /// The nonce of the meeting that is deciding how to reach it.
    claimant: Option<u64>,
    loss: Option<Loss>,
    frame_limit: usize,
    process: u32,
    name: Option<PeerName>,
}

/// How an external peer is to be reached from now on.
pub(crate) enum Reach {
    /// At this place in the meeting's segment.
    Shared(u32),
    /// With the nonce of the meeting.
    Tcp(Address, u64),
}

#[derive(Default)]
pub(crate) struct ExternalPeers {
    /// The job's size, which is the number of the first entry's peer.
    first: u32,
    entries: Vec<Entry>,
    segments: Vec<Option<JoinSegment>>,
    tcp: Option<Box<Remote>>,
    /// Where it listens for other hosts, and for this one.
    addresses: [Option<Address>; 2],
    /// By which an RDMA card is opened for the first external peer that needs `tcp`, and this process's rank.
    unapplied: Option<(Box<Settings>, u32)>,
    over_tcp: usize,
    /// Those with no way, whose loss the next poll reports.
    unreported: Vec<Peer>,
    /// Those in join segments that have been told goodbye. Nothing else would find out if they died first.
    parting: Vec<Peer>,
    pub vigils: Vigils,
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

impl ExternalPeers {
    pub(super) fn new(job_size: u32) -> Self {
        Self { first: job_size, has_changed: true, ..Self::default() }
    }

    fn entry(&self, peer: Peer) -> Option<&Entry> {
        self.entries.get(peer.0.checked_sub(self.first)? as usize)
    }

    /// The peer must have been [added](Self::add).
    fn entry_mut(&mut self, peer: Peer) -> &mut Entry {
        &mut self.entries[(peer.0 - self.first) as usize]
    }

    fn way(&self, peer: Peer) -> Way {
        self.entry(peer).map_or(Way::None, |entry| entry.way)
    }

    pub(super) fn endpoint(&self, peer: Peer) -> Endpoint<&Shm, &Remote> {
        let found = match self.way(peer) {
            Way::Segment(index, place) => {
                self.segments[index].as_ref().map(|it| Endpoint::Shm(&it.shm, place))
            }
            Way::Tcp => self.tcp.as_deref().map(Endpoint::Remote),
            Way::None => None,
        };
        found.unwrap_or(Endpoint::None)
    }

    pub(super) fn endpoint_mut(&mut self, peer: Peer) -> Endpoint<&mut Shm, &mut Remote> {
        let found = match self.way(peer) {
            Way::Segment(index, place) => {
                self.segments[index].as_mut().map(|it| Endpoint::Shm(&mut it.shm, place))
            }
            Way::Tcp => self.tcp.as_deref_mut().map(Endpoint::Remote),
            Way::None => None,
        };
        found.unwrap_or(Endpoint::None)
    }

    pub(super) fn remote_mut(&mut self) -> Option<&mut Remote> {
        self.tcp.as_deref_mut()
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
        let is_linked = |peer: Peer| match self.endpoint(peer) {
            _ if self.entry(peer).is_some_and(|entry| entry.claimant.is_some()) => true,
            Endpoint::Shm(..) => true,
            Endpoint::Remote(tcp) => tcp.explain_loss(peer).is_none(),
            Endpoint::None => false,
        };
        Arc::strong_count(&self.ports) > 1 || !self.vigils.is_empty() || self.added().any(is_linked)
    }

    pub fn join_segments(&self) -> usize {
        self.segments.iter().flatten().count()
    }

    pub fn over_tcp(&self) -> usize {
        self.over_tcp
    }

    /// Notes that the engine has this peer, and returns whether it is external.
    pub fn add(&mut self, peer: Peer) -> bool {
        let Some(index) = peer.0.checked_sub(self.first) else { return false };
        self.entries.resize_with(self.entries.len().max(index as usize + 1), Entry::default);
        self.entry_mut(peer).is_added = true;
        true
    }

    pub fn added(&self) -> impl Iterator<Item = Peer> {
        (self.first..).zip(&self.entries).filter(|(_, entry)| entry.is_added).map(|(number, _)| Peer(number))
    }

    /// Whether a peer was introduced, though it may have been lost since.
    pub fn has_way(&self, peer: Peer) -> bool {
        !matches!(self.way(peer), Way::None)
    }

    pub fn claimant(&mut self, peer: Peer) -> &mut Option<u64> {
        &mut self.entry_mut(peer).claimant
    }

    /// Forgets a peer that has been reported lost.
    pub fn remove(&mut self, peer: Peer) {
        if let Endpoint::Remote(tcp) = self.endpoint_mut(peer) {
            tcp.remove_peer(peer);
            self.over_tcp -= 1;
        }
        *self.entry_mut(peer) = Entry::default();
        [&mut self.unreported, &mut self.parting]
            .into_iter()
            .for_each(|list| list.retain(|&other| other != peer));
    }

    /// Gives ways to peers that are new, or have been reported lost. Each comes with its name and process id.
    pub fn introduce(&mut self, shm: Option<Shm>, places: usize, peers: Vec<(Peer, (PeerName, u32), Reach)>) {
        let needs_tcp = peers.iter().any(|(_, _, reach)| matches!(reach, Reach::Tcp(..)));
        if let Some((settings, rank)) = self.unapplied.take_if(|_| needs_tcp) {
            self.tcp = self.tcp.take().map(|tcp| Box::new(tcp.with_card(&settings, rank)));
        }
        let index = self.segments.iter().position(Option::is_none).unwrap_or(self.segments.len());
        let mut segment = shm.map(|shm| JoinSegment::new(shm, places));
        for (peer, (name, process), reach) in peers {
            self.remove(peer);
            let (way, frame_limit) = match (reach, &mut segment, self.tcp.as_deref_mut()) {
                (Reach::Shared(place), Some(segment), _) => {
                    segment.admit(Peer(place), peer);
                    (Way::Segment(index, Peer(place)), segment.shm.frame_limit(Peer(place)))
                }
                (Reach::Tcp(address, meeting), _, Some(tcp)) => {
                    tcp.add_peer(peer, identity(name), address, meeting).expect("a name has one number");
                    self.over_tcp += 1;
                    (Way::Tcp, either!(tcp, |it| it.frame_limit(peer)))
                }
                _ => (Way::None, 0),
            };
            *self.entry_mut(peer) =
                Entry { way, is_added: true, frame_limit, process, name: Some(name), ..Entry::default() };
        }
        if let Some(segment) = segment.filter(|segment| !segment.is_empty()) {
            self.segments.resize_with(self.segments.len().max(index + 1), || None);
            self.segments[index] = Some(segment);
        }
        self.has_changed = true;
    }

    pub(super) fn name_of(&self, peer: Peer) -> Option<PeerName> {
        self.entry(peer)?.name
    }

    pub(super) fn process_of(&self, peer: Peer) -> Option<u32> {
        self.entry(peer).filter(|entry| entry.is_added).map(|entry| entry.process)
    }

    /// It outlasts the peer's way.
    pub(super) fn frame_limit(&self, peer: Peer) -> usize {
        self.entry(peer).map_or(0, |entry| entry.frame_limit).max(MIN_FRAME_LIMIT)
    }

    pub(super) fn mark_lost(&mut self, peer: Peer) {
        if !self.unreported.contains(&peer) {
            self.unreported.push(peer);
        }
    }

    pub(super) fn note_parting(&mut self, peer: Peer) {
        if matches!(self.way(peer), Way::Segment(..)) && !self.parting.contains(&peer) {
            self.parting.push(peer);
        }
    }

    #[cold]
    fn check_parting(&mut self) {
        for peer in std::mem::take(&mut self.parting) {
            if let Endpoint::Shm(shm, place) = self.endpoint_mut(peer) {
                shm.check(place);
                self.parting.push(peer);
            }
        }
    }

    pub(super) fn poll(&mut self, sink: &mut impl Sink, reactor: &Reactor) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CHECK) {
            self.check_parting();
        }
        let looks = self.looks_owed > 0 || self.polls.is_multiple_of(POLLS_PER_LOOK);
        self.looks_owed = self.looks_owed.saturating_sub(1);
        let mut worked = std::mem::take(&mut self.has_changed);
        for slot in &mut self.segments {
            let Some(segment) = slot else { continue };
            worked |= segment.poll(sink, |peer, loss| {
                let entry = &mut self.entries[(peer.0 - self.first) as usize];
                (entry.way, entry.loss) = (Way::None, Some(loss));
            });
            if let Some(mut segment) = slot.take_if(|segment| segment.is_empty()) {
                segment.shm.leave();
                reactor.forget(segment.wake);
            }
        }
        if let Some(tcp) = self.tcp.as_deref_mut().filter(|_| looks || self.over_tcp > 0) {
            worked |= either!(tcp, |it| it.poll(sink));
        }
        while let Some(peer) = self.unreported.pop() {
            sink.lost(peer, self.entry(peer).and_then(|entry| entry.loss).unwrap_or(Loss::Unreachable));
            worked = true;
        }
        worked | (looks && self.vigils.look())
    }

    pub(super) fn prepare_sleep(&mut self, sources: &mut Sources) {
        self.looks_owed = 2;
        self.check_parting();
        for segment in self.segments.iter_mut().flatten() {
            let wake = segment.shm.prepare_sleep();
            sources.add(wake);
            if let Wake::Descriptor(_) = wake {
                segment.wake = wake;
            }
        }
        self.tcp.iter_mut().for_each(|tcp| sources.add(either!(&mut **tcp, |it| it.prepare_sleep())));
        self.vigils.prepare_sleep(sources);
        if !self.unreported.is_empty() {
            sources.add(Wake::Now);
        }
    }

    /// Every peer is told, even one that was never spoken to: it would take a closed port for a death.
    pub(super) fn leave(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_leaving, true) {
            for peer in Vec::from_iter(self.added()) {
                at!(self.endpoint_mut(peer), peer, |transport| transport.disconnect(peer), ());
            }
        }
        let segments =
            self.segments.iter_mut().flatten().fold(true, |all, segment| segment.shm.leave() & all);
        segments
            & self.tcp.as_deref_mut().is_none_or(|tcp| self.over_tcp == 0 || either!(tcp, |it| it.leave()))
    }
}
