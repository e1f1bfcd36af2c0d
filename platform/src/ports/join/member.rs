//! One member's part in a meeting: its communicator, and its links to the far group.

use dunlin_shm::{Segment, Shm};
use dunlin_uring_tcp::{Address, Expectation};

use super::{Both, Met};
use crate::mailbox::Mailbox;
use crate::network::Reach;
use crate::ports::record::{Contact, Offer, garbled};
use crate::ports::waiting::{Lent, WaitMode};
use crate::ports::{PortError, parting};
use crate::raw::CommId;
use crate::transport::Peer;
use crate::{Communicator, Mpi};

/// A member of the far group that is of another job.
struct Stranger {
    /// In the far group.
    rank: usize,
    peer: Peer,
    /// Whether the link between us is open, as far as the rounds so far have told.
    is_linked: bool,
}

pub(super) struct Member<'m> {
    mpi: &'m Mpi,
    /// Reserved, until it is handed on.
    comm: Option<CommId>,
    rank: usize,
    contacts: Both<Contact>,
    members: Vec<Peer>,
    strangers: Vec<Stranger>,
    /// The nonces of the members that can share memory with this one, by their places.
    neighbours: Vec<u64>,
    mailbox: Option<Mailbox>,
    segment: Option<Segment>,
    shm: Option<Shm>,
    /// A far member may be done with the meeting long before this one, and call it.
    expectation: Option<Expectation>,
}

fn has_bit(bits: &[u8], index: usize) -> bool {
    bits.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

impl<'m> Member<'m> {
    /// Reserves the communicator. From now on, this end closes no link to its members unasked.
    pub fn new(
        mpi: &'m Mpi,
        local: &Communicator,
        contacts: Both<Contact>,
        is_low: bool,
        mailbox: Option<Mailbox>,
    ) -> Result<Self, PortError> {
        let (rank, local, mut strangers) = (local.rank().index(), local.as_raw(mpi), Vec::new());
        let reserved = mpi.lend(|engine| {
            let (near, mut far) = (Vec::from_iter(engine.members(local)?), Vec::new());
            for (rank, contact) in contacts.far.iter().enumerate() {
                let peer = engine.add_peer(contact.name)?;
                far.push(peer);
                if engine.transport().external_peers().is_some_and(|external| external.add(peer)) {
                    strangers.push(Stranger { rank, peer, is_linked: false });
                }
            }
            let groups = if is_low { [near, far] } else { [far, near] };
            engine.reserve_comm(local, &groups[0], &groups[1]).map(|comm| (comm, groups.concat()))
        });
        let (comm, members) = reserved?;
        let mut member = Self {
            mpi,
            comm: Some(comm),
            rank,
            contacts,
            members,
            strangers,
            neighbours: Vec::new(),
            mailbox,
            segment: None,
            shm: None,
            expectation: None,
        };
        member.find_neighbours(is_low);
        Ok(member)
    }

    fn me(&self) -> &Contact {
        &self.contacts.near[self.rank]
    }

    /// If two jobs meet on this host, its first member makes the shared memory and posts it to the others.
    fn find_neighbours(&mut self, is_low: bool) {
        let (here, Both { near, far }) = (self.me().neighbourhood, &self.contacts);
        let [low, high] = if is_low { [near, far] } else { [far, near] }.map(|group| {
            Vec::from_iter(group.iter().filter(|contact| here != 0 && contact.neighbourhood == here))
        });
        let all = || low.iter().chain(&high);
        if low.is_empty() || high.is_empty() || all().all(|contact| contact.name.job == self.me().name.job) {
            return;
        }
        self.neighbours = all().map(|contact| contact.nonce).collect();
        if self.neighbours[0] == self.me().nonce
            && let Ok(segment) = Segment::create(self.neighbours.len() as u32)
        {
            // Whoever gets none says so in the last round.
            self.neighbours[1..].iter().for_each(|&nonce| drop(Mailbox::post(nonce, &segment)));
            self.segment = Some(segment);
        }
    }

    fn nonce(&self) -> u64 {
        self.contacts.near[0].nonce ^ self.contacts.far[0].nonce
    }

    /// The highest nonce among the meetings that are deciding about any of the strangers.
    fn rival(&self, engine: Lent) -> Option<u64> {
        let external = engine.transport().external_peers()?;
        self.strangers.iter().filter_map(|stranger| *external.claimant(stranger.peer)).max()
    }

    /// Takes the right to decide about the strangers, and returns a bit for each far member with which the
    /// link is open. Without that right, the two ends could each take the link of another thread's meeting.
    ///
    /// It waits for meetings with a lower nonce. To one with a higher nonce it gives way, by returning
    /// nothing, and all of its own meeting try again. So the highest always gets through.
    pub async fn claim(&mut self, mode: WaitMode<'_>) -> Vec<u8> {
        let mut bits = Vec::new();
        mode.until(|engine| match self.rival(engine) {
            Some(rival) => rival > self.nonce(),
            None => {
                bits = self.take_claim(engine);
                true
            }
        })
        .await;
        bits
    }

    fn take_claim(&mut self, engine: Lent) -> Vec<u8> {
        let (nonce, mut bits) = (self.nonce(), vec![0; self.contacts.far.len().div_ceil(8)]);
        for stranger in &mut self.strangers {
            let is_open = engine.is_peer_open(stranger.peer);
            let Some(external) = engine.transport().external_peers() else { break };
            *external.claimant(stranger.peer) = Some(nonce);
            stranger.is_linked = is_open && external.has_way(stranger.peer);
            bits[stranger.rank / 8] |= u8::from(stranger.is_linked) << (stranger.rank % 8);
        }
        bits
    }

    pub fn release(&self) {
        self.mpi.lend(|engine| {
            let Some(external) = engine.transport().external_peers() else { return };
            for stranger in &self.strangers {
                external.claimant(stranger.peer).take_if(|claimant| *claimant == self.nonce());
            }
        });
    }

    /// Closes what is left of the links that are not open at both ends, given what each far member
    /// [claimed](Self::claim). Returns this member's [`Offer`].
    pub async fn prepare(&mut self, mode: WaitMode<'_>, claims: &[Vec<u8>]) -> Result<Vec<u8>, PortError> {
        let (mut half_closed, mut unlinked) = (Vec::new(), Vec::new());
        for stranger in &mut self.strangers {
            let is_open_there = claims.get(stranger.rank).is_some_and(|bits| has_bit(bits, self.rank));
            half_closed.extend((stranger.is_linked && !is_open_there).then_some(stranger.peer));
            stranger.is_linked &= is_open_there;
            unlinked.extend((!stranger.is_linked).then_some(stranger.peer));
        }
        parting::drain(mode, &half_closed).await?;
        mode.until(|engine| parting::close(engine, &unlinked)).await;
        let segment =
            self.segment.take().or_else(|| self.mailbox.take()?.collect(|file| Segment::open(file).ok()));
        self.shm = segment.filter(|_| !unlinked.is_empty()).and_then(|segment| self.attach(segment));
        let address = (!unlinked.is_empty()).then(|| self.listen()).transpose()?;
        let credit = self.mpi.lend(|engine| engine.promise_credit(&unlinked))?;
        Ok(Offer { has_attached: self.shm.is_some(), credit, address }.to_bytes())
    }

    /// Even on one host, since a far member may have failed to attach.
    fn listen(&mut self) -> Result<Address, PortError> {
        let (me, policy) = (self.me(), self.mpi.policy());
        let is_one_host =
            self.contacts.near.iter().chain(&self.contacts.far).all(|other| other.host == me.host);
        let listening = self.mpi.with_external_peers(|external| {
            external.listen(me.name, &policy.tcp_for(is_one_host), &policy.settings)
        })?;
        let (address, expectation) = listening.map_err(PortError::cannot("listen for other jobs"))?;
        self.expectation = Some(expectation);
        Ok(address)
    }

    fn place_of(&self, contact: &Contact) -> Option<u32> {
        self.neighbours.iter().position(|&nonce| nonce == contact.nonce).map(|place| place as u32)
    }

    fn attach(&self, segment: Segment) -> Option<Shm> {
        let place = self.place_of(self.me()).filter(|_| segment.ranks() as usize == self.neighbours.len())?;
        // Nobody knows how many other jobs this host has.
        crate::wait_policy::share_quota(crate::cores::Cores::find(&self.mpi.policy().settings), usize::MAX);
        let mut options = dunlin_shm::Options::default();
        // Otherwise each sleep would cost a `membarrier` for each join segment.
        options.crowded = true;
        options.cross_process_copy = self.mpi.policy().cross_process_copy;
        options.sends_by_ring = !self.mpi.policy().settings.is_memory_checked;
        let mut shm = Shm::attach(segment, place, options).ok()?;
        shm.wake_by_descriptor(true).ok().map(|()| shm)
    }

    /// Makes the new links and opens the communicator, given what each far member has [prepared](Self::prepare).
    pub fn open(mut self, offers: &[Vec<u8>]) -> Result<Met<'m>, PortError> {
        let offers = offers.iter().map(|offer| Offer::parse(offer)).collect::<Result<Vec<_>, _>>()?;
        if offers.len() != self.contacts.far.len() {
            return Err(garbled());
        }
        let (far, nonce, comm) = (&self.contacts.far, self.nonce(), self.comm.ok_or_else(garbled)?);
        let unlinked = Vec::from_iter(self.strangers.iter().filter(|stranger| !stranger.is_linked));
        let way = |&&Stranger { rank, peer, .. }: &&Stranger| {
            let both_have = self.shm.is_some() && offers[rank].has_attached;
            let Contact { name, process, .. } = far[rank];
            let reach = match self.place_of(&far[rank]).filter(|_| both_have) {
                Some(place) => Reach::Shared(place),
                None => Reach::Tcp(offers[rank].address.clone()?, nonce),
            };
            Some((peer, (name, process), reach))
        };
        let ways = unlinked.iter().map(way).collect::<Option<Vec<_>>>().ok_or_else(garbled)?;
        let shared = ways.iter().filter(|(.., reach)| matches!(reach, Reach::Shared(_))).count();
        let (shm, mut over_tcp) = (self.shm.take(), 0);
        let link = self.mpi.make_comm(|engine| {
            unlinked
                .iter()
                .try_for_each(|stranger| engine.renew_peer(stranger.peer, offers[stranger.rank].credit))?;
            if let Some(external) = engine.transport().external_peers() {
                external.introduce(shm, self.neighbours.len(), ways);
                over_tcp = external.over_tcp();
            }
            engine.open_comm(comm, nonce).map(|()| comm)
        })?;
        self.comm = None;
        crate::remote::allow_connections(over_tcp as u32);
        if self.mpi.policy().verbose {
            let (size, tcp) = (far.len(), unlinked.len() - shared);
            let text = format_args!(
                "joined a group of {size}: shared memory reaches {shared}, TCP {tcp}, and {} were linked before",
                size - unlinked.len()
            );
            crate::error::say(self.me().name.rank.0, text);
        }
        Ok(Met { link, members: std::mem::take(&mut self.members), nonce })
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.release();
        if let Some(comm) = self.comm {
            self.mpi.lend(|engine| {
                // It is ours alone, so the engine has no reason to refuse.
                let _ = engine.free_comm(comm);
                parting::tidy(engine);
            });
        }
        self.mpi.stir();
    }
}
