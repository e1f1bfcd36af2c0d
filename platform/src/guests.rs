//! The transport to *guests*: the processes of other jobs that have joined this one.
//!
//! Those on this host are reached through the segment of the meeting that introduced them, and the others
//! through TCP, or verbs on top of it, apart from the job's own and with a key of its own. The engine's
//! peers from the job's size on are guests `0..`.

mod beyond;
mod hall;
mod vigil;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use dunlin_core::transport::{
    Loss, MIN_FRAME_LIMIT, MemoryOf, Peer, Region, RemoteMemory, Sent, Sink, Ticket, Transfer, Transport,
    Wake,
};
use dunlin_shm::Shm;
use dunlin_uring_tcp::{Card, Expectation, Identity, Membership, Tcp};
use rustix::event::epoll;

pub(crate) use self::beyond::{Beyond, Boundary};
use self::hall::Hall;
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
    /// It has not been introduced, or its hall has reported it lost.
    #[default]
    None,
    Tcp,
    Hall {
        hall: usize,
        place: Peer,
    },
}

#[derive(Default)]
struct Guest {
    way: Way,
    /// Whether the engine has a peer under this number.
    is_added: bool,
    /// The nonce of the meeting that is deciding how to reach it.
    claimant: Option<u64>,
    loss: Option<Loss>,
    frame_limit: usize,
    process: u32,
}

/// How a guest is to be reached from now on.
pub(crate) enum Reach {
    /// At this place in the meeting's segment.
    Shared(u32),
    /// With the nonce of the meeting.
    Tcp(PeerName, Card, u64),
}

pub(crate) struct Guests {
    guests: Vec<Guest>,
    halls: Vec<Option<Hall>>,
    tcp: Option<Box<Remote>>,
    /// Where it listens for other hosts, and for this one.
    cards: [Option<Card>; 2],
    /// By which an RDMA card is opened for the first guest that needs `tcp`, and this process's rank.
    unapplied: Option<(Box<Settings>, u32)>,
    tcp_watched: Option<i32>,
    over_tcp: usize,
    /// Guests with no way, whose loss the next poll reports.
    stranded: Vec<Peer>,
    /// Guests in halls that have been told goodbye. Nothing else would find out if they died first.
    parting: Vec<Peer>,
    /// Holds every descriptor that can wake the process for a guest's sake.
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

impl Guests {
    pub fn new() -> io::Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self {
            guests: Vec::new(),
            halls: Vec::new(),
            tcp: None,
            cards: [None, None],
            unapplied: None,
            tcp_watched: None,
            over_tcp: 0,
            stranded: Vec::new(),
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

    /// What a guest needs to call this process, which from now on listens where `options` say.
    pub fn listen(
        &mut self,
        me: PeerName,
        options: &TcpOptions,
        settings: &Settings,
    ) -> io::Result<(Card, Expectation)> {
        let card = &mut self.cards[usize::from(options.loopback_only)];
        let tcp = match &mut self.tcp {
            Some(listening) => listening,
            unmade => {
                let membership = Membership { identity: identity(me), size: 0 };
                let tcp = Tcp::listen(options)?.join(membership, |_| Err(io::ErrorKind::NotFound.into()));
                self.unapplied = Some((Box::new(settings.clone()), me.rank.0));
                *card = Some(tcp.card().clone());
                unmade.insert(Box::new(Remote::new(tcp)))
            }
        };
        let card = match card {
            Some(card) => card,
            unmade => unmade.insert(tcp.listen_also(options)?),
        };
        Ok((card.clone(), tcp.tcp().expect_peers()))
    }

    /// Whether anything outside the job can still end one of this process's waits.
    pub fn are_expected(&self) -> bool {
        let is_linked = |guest: Peer| match self.guests[guest.index()] {
            Guest { claimant: Some(_), .. } | Guest { way: Way::Hall { .. }, .. } => true,
            Guest { way: Way::Tcp, .. } => self.tcp.iter().all(|tcp| tcp.explain_loss(guest).is_none()),
            Guest { way: Way::None, .. } => false,
        };
        Arc::strong_count(&self.ports) > 1 || !self.vigils.is_empty() || self.added().any(is_linked)
    }

    pub fn halls(&self) -> usize {
        self.halls.iter().flatten().count()
    }

    pub fn over_tcp(&self) -> usize {
        self.over_tcp
    }

    /// Notes that the engine has a peer for this guest.
    pub fn add(&mut self, guest: Peer) {
        if self.guests.len() <= guest.index() {
            self.guests.resize_with(guest.index() + 1, Guest::default);
        }
        self.guests[guest.index()].is_added = true;
    }

    pub fn added(&self) -> impl Iterator<Item = Peer> {
        (0..).zip(&self.guests).filter(|(_, guest)| guest.is_added).map(|(number, _)| Peer(number))
    }

    /// Whether a guest was introduced, though it may have been lost since.
    pub fn has_way(&self, guest: Peer) -> bool {
        !matches!(self.guests[guest.index()].way, Way::None)
    }

    pub fn claimant(&mut self, guest: Peer) -> &mut Option<u64> {
        &mut self.guests[guest.index()].claimant
    }

    /// Forgets a guest that has been reported lost.
    pub fn remove(&mut self, guest: Peer) {
        if let (Way::Tcp, Some(tcp)) = (self.guests[guest.index()].way, &mut self.tcp) {
            tcp.remove_peer(guest);
            self.over_tcp -= 1;
        }
        self.guests[guest.index()] = Guest::default();
        [&mut self.stranded, &mut self.parting]
            .into_iter()
            .for_each(|list| list.retain(|&other| other != guest));
    }

    /// Gives ways to guests that are new, or have been reported lost. Each comes with its process id.
    pub fn introduce(&mut self, shm: Option<Shm>, places: usize, guests: Vec<(Peer, u32, Reach)>) {
        let needs_tcp = guests.iter().any(|(_, _, reach)| matches!(reach, Reach::Tcp(..)));
        if let Some((settings, rank)) = self.unapplied.take_if(|_| needs_tcp) {
            self.tcp = self.tcp.take().map(|tcp| Box::new(tcp.with_card(&settings, rank)));
        }
        let index = self.halls.iter().position(Option::is_none).unwrap_or(self.halls.len());
        let mut hall = shm.map(|shm| Hall::new(shm, places));
        for (guest, process, reach) in guests {
            self.remove(guest);
            let (way, frame_limit) = match (reach, &mut hall, &mut self.tcp) {
                (Reach::Shared(place), Some(hall), _) => {
                    hall.seat(Peer(place), guest);
                    (Way::Hall { hall: index, place: Peer(place) }, hall.shm.frame_limit(Peer(place)))
                }
                (Reach::Tcp(name, card, meeting), _, Some(tcp)) => {
                    tcp.add_peer(guest, identity(name), card, meeting).expect("a name has one number");
                    self.over_tcp += 1;
                    (Way::Tcp, tcp.frame_limit(guest))
                }
                _ => (Way::None, 0),
            };
            self.guests[guest.index()] =
                Guest { way, is_added: true, frame_limit, process, ..Guest::default() };
        }
        if let Some(hall) = hall.filter(|hall| !hall.is_empty()) {
            self.halls.resize_with(self.halls.len().max(index + 1), || None);
            self.halls[index] = Some(hall);
        }
        self.has_changed = true;
    }

    /// A guest's process id, and what is known of how it was lost.
    pub fn explain_loss(&self, guest: Peer) -> Option<(u32, Option<&str>)> {
        let Guest { process, .. } = self.guests.get(guest.index()).filter(|guest| guest.is_added)?;
        Some((*process, self.tcp.as_ref().and_then(|tcp| tcp.explain_loss(guest))))
    }

    #[inline]
    fn way(&self, guest: Peer) -> Way {
        self.guests.get(guest.index()).map_or(Way::None, |guest| guest.way)
    }

    #[cold]
    fn strand(&mut self, guest: Peer) -> Sent {
        if !self.stranded.contains(&guest) {
            self.stranded.push(guest);
        }
        Sent::Full
    }

    #[cold]
    fn check_parting(&mut self) {
        let mut parting = std::mem::take(&mut self.parting);
        parting.retain(|&guest| self.has_way(guest));
        parting.iter().for_each(|&guest| self.check(guest));
        self.parting = parting;
    }

    #[inline]
    fn poll_halls(&mut self, sink: &mut impl Sink) -> bool {
        let mut worked = false;
        for slot in &mut self.halls {
            let Some(hall) = slot else { continue };
            let guests = &mut self.guests;
            worked |= hall.poll(sink, |guest, loss| {
                (guests[guest.index()].way, guests[guest.index()].loss) = (Way::None, Some(loss));
            });
            if let Some(mut hall) = slot.take_if(|hall| hall.is_empty()) {
                hall.shm.leave();
                // A forked child may keep the socket open, and so in the set.
                let _ = hall.watched.map(|doorbell| epoll::delete(&self.set, sleep::borrow(doorbell)));
            }
        }
        worked
    }
}

/// Evaluates `$call` with the guest's transport and its number there, or else `$absent`.
macro_rules! by_way {
    ($guests:ident.$borrow:ident(), $peer:ident, |$transport:ident| $call:expr, $absent:expr) => {
        match $guests.way($peer) {
            Way::Hall { hall, place: $peer } => {
                let Some(Hall { shm: $transport, .. }) = $guests.halls[hall].$borrow() else {
                    unreachable!()
                };
                $call
            }
            Way::Tcp => {
                let Some($transport) = $guests.tcp.$borrow() else { unreachable!() };
                $call
            }
            Way::None => $absent,
        }
    };
}

impl Transport for Guests {
    #[inline]
    fn frame_limit(&self, peer: Peer) -> usize {
        self.guests.get(peer.index()).map_or(0, |guest| guest.frame_limit).max(MIN_FRAME_LIMIT)
    }

    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        by_way!(self.as_mut(), peer, |transport| transport.send(peer, len, fill), self.strand(peer))
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CHECK) {
            self.check_parting();
        }
        let looks = self.looks_owed > 0 || self.polls.is_multiple_of(POLLS_PER_LOOK);
        self.looks_owed = self.looks_owed.saturating_sub(1);
        let mut worked = std::mem::take(&mut self.has_changed) | self.poll_halls(sink);
        if let Some(tcp) = self.tcp.as_mut().filter(|_| looks || self.over_tcp > 0) {
            worked |= tcp.poll(sink);
        }
        while let Some(guest) = self.stranded.pop() {
            let loss = self.guests.get(guest.index()).and_then(|guest| guest.loss);
            sink.lost(guest, loss.unwrap_or(Loss::Unreachable));
            worked = true;
        }
        worked | (looks && self.vigils.look(&self.set))
    }

    fn piece_limit(&self, peer: Peer, bytes: u64) -> usize {
        by_way!(self.as_ref(), peer, |transport| transport.piece_limit(peer, bytes), MIN_FRAME_LIMIT)
    }

    fn send_piece(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        by_way!(self.as_mut(), peer, |transport| transport.send_piece(peer, len, fill), self.strand(peer))
    }

    fn prepare_piece(&mut self, peer: Peer, len: usize) {
        by_way!(self.as_mut(), peer, |transport| transport.prepare_piece(peer, len), ());
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    fn check(&mut self, peer: Peer) {
        by_way!(self.as_mut(), peer, |transport| transport.check(peer), _ = self.strand(peer));
    }

    fn prepare_sleep(&mut self) -> Wake {
        let set = self.set.as_raw_fd();
        self.looks_owed = 2;
        self.check_parting();
        let halls = self.halls.iter_mut().flatten();
        let halls = halls.map(|hall| include(set, hall.shm.prepare_sleep(), &mut hall.watched));
        let tcp = self.tcp.iter_mut().map(|tcp| include(set, tcp.prepare_sleep(), &mut self.tcp_watched));
        let start = if self.stranded.is_empty() { Wake::Descriptor(set) } else { Wake::Now };
        halls.chain(tcp).fold(start, |all, one| match (all, one) {
            (Wake::Now, _) | (_, Wake::Arranged) => all,
            _ => one,
        })
    }

    fn disconnect(&mut self, peer: Peer) {
        if matches!(self.way(peer), Way::Hall { .. }) && !self.parting.contains(&peer) {
            self.parting.push(peer);
        }
        by_way!(self.as_mut(), peer, |transport| transport.disconnect(peer), _ = self.strand(peer));
    }

    /// Every guest is told, even one that was never spoken to: it would take a closed port for a death.
    fn leave(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_leaving, true) {
            for guest in (0..self.guests.len() as u32).map(Peer) {
                by_way!(self.as_mut(), guest, |transport| transport.disconnect(guest), ());
            }
        }
        let halls = self.halls.iter_mut().flatten().fold(true, |all, hall| hall.shm.leave() & all);
        halls & self.tcp.as_mut().is_none_or(|tcp| self.over_tcp == 0 || tcp.leave())
    }
}

// SAFETY: a guest's regions go to the one transport that its way names, and only that one reports its moves and
// its loss: a hall reports only its seated guests, and TCP only those that were added to it. A way changes only
// after that report, and a guest with no way, whose loss `poll` reports by itself, is given no region.
#[allow(unsafe_code)]
unsafe impl RemoteMemory for Guests {
    fn offer(&mut self, peer: Peer, source: Region) -> Option<Ticket> {
        by_way!(self.as_mut(), peer, |transport| transport.offer(peer, source), None)
    }

    fn withdraw(&mut self, peer: Peer, ticket: Ticket) {
        by_way!(self.as_mut(), peer, |transport| transport.withdraw(peer, ticket), ());
    }

    fn fetch(&mut self, peer: Peer, ticket: Ticket, target: Region, transfer: Transfer) -> bool {
        by_way!(self.as_mut(), peer, |transport| transport.fetch(peer, ticket, target, transfer), false)
    }
}
