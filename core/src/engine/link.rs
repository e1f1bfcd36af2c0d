//! What the engine knows of each peer. A link is made at first use.

use core::ops::{Index, IndexMut};

use super::credit::{Credit, ReceiveCredit};
use super::store::Message;
#[cfg(feature = "fast")]
use super::tally::{Rows, Tally};
use super::{Engine, Request, State};
use crate::error::Resource;
use crate::group::Members;
use crate::matching::HAS_TABLES;
use crate::memory::{Arena, Id, Keyed, Linked, Links, List, Pool, Table};
use crate::transport::{Loss, Peer, Transport};
use crate::wire::Token;
use crate::{Argument, Error, Job, Rank, Result};

/// Names a process in a way that every engine understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerName {
    /// Its job's [id](crate::Job::id).
    pub job: u64,
    /// Its rank in that job's world.
    pub rank: Rank,
}

/// Whether messages that expect a reply are being dropped for want of an envelope.
#[derive(Clone, Copy, PartialEq)]
pub enum Refusal {
    None,
    Owed(Token),
    Sent,
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Flags: u8 {
        const OWES_RESUME = 1;
        const OWES_CLOSING = 1 << 1;
        const KNOWS_OF_CLOSING = 1 << 2;
        /// The peer will start no new send or receive.
        const CLOSING = 1 << 3;
        /// The transport has let go of the peer, and of all buffers shared with it.
        const RELEASED = 1 << 4;
        /// Something waits for this peer, so the next check should ask after it.
        const AWAITED = 1 << 5;
        /// What needed the peer has been failed, after its loss.
        const REAPED = 1 << 6;
        /// It is on the list of links with something to send.
        const BUSY = 1 << 7;
    }
}

/// A peer's place on the list of the dead.
#[derive(Clone, Copy)]
pub struct Death {
    pub turn: core::num::NonZeroU32,
    pub loss: Loss,
}

/// What the transport is to do about a peer that others hold dead.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    None,
    Check,
    Checked,
    Abandon,
    Abandoned,
}

pub struct Link {
    pub peer: Peer,
    /// For a peer of another job.
    name: Option<PeerName>,
    pub credit: Credit,
    pub receive_credit: ReceiveCredit,
    #[cfg(feature = "fast")]
    pub tally: Tally,
    /// New messages, in order.
    pub sends: List<Request>,
    /// Counts those that have joined `sends` since it was last empty.
    pub queued: u8,
    /// Whether the copy of a message that [`Engine::try_send`] accepted has yet to leave.
    pub keeps_copy: bool,
    /// Requests that owe a small frame, which need not wait for `sends`.
    pub replies: List<Request>,
    pub streams: List<Request>,
    pub leaving: List<Request>,
    /// Messages that their sender took back, kept until it has been told.
    pub cancel_acks: List<Message>,
    pub refusal: Refusal,
    pub flags: Flags,
    pub loss: Option<Loss>,
    /// It may be on the list before it is lost here.
    pub death: Option<Death>,
    pub duty: Duty,
    /// Counts of the notices of failed collectives and of services' frames, by which to tell that one is in flight.
    pub notices_sent: u16,
    pub notices_heard: u16,
    /// For a peer of another job, how many groups have it, and how many of those a communicator has.
    groups: u32,
    held_groups: u32,
    busy_links: Links<Self>,
    chain: Option<Id<Self>>,
}

impl Link {
    pub fn has(&self, flag: Flags) -> bool {
        self.flags.contains(flag)
    }

    /// Returns whether that changes it.
    pub fn set(&mut self, flag: Flags, value: bool) -> bool {
        let changes = self.has(flag) != value;
        self.flags.set(flag, value);
        changes
    }

    fn new(peer: Peer, name: Option<PeerName>, first_credit: u32) -> Self {
        Self {
            peer,
            name,
            credit: Credit::new(first_credit),
            receive_credit: ReceiveCredit::new(first_credit),
            #[cfg(feature = "fast")]
            tally: Tally::unplaced(),
            sends: List::EMPTY,
            queued: 0,
            keeps_copy: false,
            replies: List::EMPTY,
            streams: List::EMPTY,
            leaving: List::EMPTY,
            cancel_acks: List::EMPTY,
            refusal: Refusal::None,
            flags: Flags::empty(),
            loss: None,
            death: None,
            duty: Duty::None,
            notices_sent: 0,
            notices_heard: 0,
            groups: 0,
            held_groups: 0,
            busy_links: Links::NONE,
            chain: None,
        }
    }
}

impl Linked for Link {
    fn links(&self) -> &Links<Self> {
        &self.busy_links
    }

    fn links_mut(&mut self) -> &mut Links<Self> {
        &mut self.busy_links
    }
}

#[derive(Clone, Copy)]
struct ByPeer;

impl Keyed<Link> for ByPeer {
    type Key = Peer;

    #[inline]
    fn key(self, link: &Link) -> Peer {
        link.peer
    }

    #[inline]
    fn hash(peer: Peer) -> u32 {
        (u64::from(peer.0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }

    #[inline]
    fn chain(self, link: &Link) -> Option<Id<Link>> {
        link.chain
    }

    #[inline]
    fn set_chain(self, link: &mut Link, next: Option<Id<Link>>) {
        link.chain = next;
    }
}

const RECENT: usize = if crate::SMALL_CODE { 0 } else { 128 };

pub struct Peers<'m> {
    /// The links that were last asked for, each at the remainder of its peer's number. It never has this process's own,
    /// nor any while there is an observer.
    recent: [(Peer, Id<Link>); RECENT],
    pub(super) links: Pool<'m, Link>,
    table: Table<'m, Link>,
    /// Links with something to send.
    pub(super) busy: List<Link>,
    job_size: u32,
    added: u32,
    first_credit: u32,
    pub(super) any_lost: bool,
    /// How many have been put on the list of the dead.
    pub(super) listed: u32,
    /// A peer was lost, and the requests that need it have not been failed yet.
    pub(super) unreaped: bool,
    #[cfg(feature = "fast")]
    me: Peer,
    #[cfg(feature = "fast")]
    pub(super) rows: Rows<'m>,
    #[cfg(feature = "fast")]
    pub(super) observer: Option<&'m dyn super::Observer>,
}

impl<'m> Peers<'m> {
    /// Each place has a peer that does not belong there, so no number finds a link.
    const NONE_RECENT: [(Peer, Id<Link>); RECENT] = {
        let mut recent = [(Peer(0), Id::first(0)); RECENT];
        if let [(first, _), ..] = recent.as_mut_slice() {
            *first = Peer(1);
        }
        recent
    };

    pub const fn bytes_for(peers: usize) -> usize {
        let bytes = Pool::<Link>::bytes_for(peers).saturating_add(Table::<Link>::bytes_for(peers));
        #[cfg(feature = "fast")]
        let bytes = bytes.saturating_add(Rows::bytes_for(peers));
        bytes
    }

    pub fn new(arena: &mut Arena<'m>, peers: usize, job: &Job, first_credit: u32) -> Option<Self> {
        Some(Self {
            recent: Self::NONE_RECENT,
            links: Pool::new(arena, peers)?,
            table: if HAS_TABLES { Table::new(arena, peers)? } else { Table::empty() },
            busy: List::EMPTY,
            job_size: job.size,
            added: 0,
            first_credit,
            any_lost: false,
            listed: 0,
            unreaped: false,
            #[cfg(feature = "fast")]
            me: Peer(job.rank.0),
            #[cfg(feature = "fast")]
            rows: Rows::new(arena, peers)?,
            #[cfg(feature = "fast")]
            observer: None,
        })
    }

    /// One more than the highest number that a peer can have.
    pub fn bound(&self) -> usize {
        self.job_size as usize + if self.added > 0 { self.links.capacity() } else { 0 }
    }

    pub fn any_lost(&self) -> bool {
        self.any_lost
    }

    pub fn capacity(&self) -> usize {
        self.links.capacity()
    }

    pub fn count(&self) -> usize {
        (self.job_size + self.added) as usize
    }

    /// The credit that all peers have been promised, those with no link yet included.
    pub fn lent(&self, me: Peer) -> u32 {
        let others = self.links.iter().filter(|(_, link)| link.peer != me);
        let unlinked = self.count() - 1 - others.clone().count();
        others.map(|(_, link)| link.receive_credit.lent()).sum::<u32>() + unlinked as u32 * self.first_credit
    }

    /// `None` for a peer that is not in the job and was not added.
    #[inline]
    pub(super) fn link(&mut self, peer: Peer) -> Option<Id<Link>> {
        self.recent(peer).or_else(|| self.find_or_make(peer))
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn recent(&self, peer: Peer) -> Option<Id<Link>> {
        let (known, link) = *self.recent.get(peer.index().checked_rem(RECENT)?)?;
        (known == peer).then_some(link)
    }

    #[cfg_attr(feature = "fast", inline(never))]
    fn find_or_make(&mut self, peer: Peer) -> Option<Id<Link>> {
        let link = match self.find(peer) {
            Some(link) => link,
            None if peer.0 < self.job_size => {
                let link = self.links.insert(Link::new(peer, None, self.first_credit))?;
                self.enter(link);
                link
            }
            None => return None,
        };
        #[cfg(feature = "fast")]
        if peer != self.me && self.observer.is_none() {
            self.recent[peer.index() % RECENT] = (peer, link);
        }
        Some(link)
    }

    pub(super) fn empty_cache(&mut self) {
        self.recent = Self::NONE_RECENT;
    }

    fn enter(&mut self, link: Id<Link>) {
        #[cfg(feature = "fast")]
        {
            self.links[link].tally = self.rows.open(link.slot(), self.links[link].peer);
        }
        if HAS_TABLES {
            self.table.insert(&mut self.links, ByPeer, link);
        }
    }

    /// The link to a member of a group, which `drop_peer` never takes away.
    #[inline]
    pub(super) fn member(&mut self, peer: Peer) -> Id<Link> {
        self.link(peer).expect("a member is a known peer")
    }

    #[inline]
    pub(super) fn find(&self, peer: Peer) -> Option<Id<Link>> {
        if HAS_TABLES {
            self.table.find(&self.links, ByPeer, peer)
        } else {
            self.links.iter().find(|(_, link)| link.peer == peer).map(|(id, _)| id)
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn loss(&self, peer: Peer) -> Option<Loss> {
        if !self.any_lost {
            return None;
        }
        self.links[self.recent(peer).or_else(|| self.find(peer))?].loss
    }

    /// Spares calls their look for a loss once no lost peer is left.
    fn recount_losses(&mut self) {
        self.any_lost = self.links.iter().any(|(_, link)| link.loss.is_some());
    }

    /// The peers that went without a goodbye.
    pub fn deaths(&self) -> impl Iterator<Item = (Peer, Loss)> {
        let links = self.links.iter().take(if self.any_lost { usize::MAX } else { 0 });
        links.filter_map(|(_, link)| Some((link.peer, link.loss.filter(|&loss| loss != Loss::Left)?)))
    }

    /// Adds to the counts of a group's members that are of other jobs.
    pub fn count_group(&mut self, members: &Members, groups: i32, held_groups: i32) {
        if self.added == 0 || members.are_below(self.job_size) {
            return;
        }
        for peer in members.iter() {
            if let Some(link) = self.find(peer).filter(|_| peer.0 >= self.job_size) {
                let link = &mut self.links[link];
                link.groups = link.groups.wrapping_add_signed(groups);
                link.held_groups = link.held_groups.wrapping_add_signed(held_groups);
            }
        }
    }

    /// Whether a peer of another job is in a communicator.
    pub fn is_held(&self, peer: Peer) -> bool {
        self.find(peer).is_some_and(|link| self.links[link].held_groups > 0)
    }

    pub(super) fn mark_busy(&mut self, link: Id<Link>) {
        if self.links[link].set(Flags::BUSY, true) {
            self.busy.push(&mut self.links, link);
        }
    }

    pub(super) fn mark_idle(&mut self, link: Id<Link>) {
        if self.links[link].set(Flags::BUSY, false) {
            self.busy.remove(&mut self.links, link);
        }
    }
}

impl Index<Id<Link>> for Peers<'_> {
    type Output = Link;

    #[inline]
    fn index(&self, link: Id<Link>) -> &Link {
        &self.links[link]
    }
}

impl IndexMut<Id<Link>> for Peers<'_> {
    #[inline]
    fn index_mut(&mut self, link: Id<Link>) -> &mut Link {
        &mut self.links[link]
    }
}

impl State<'_> {
    #[inline]
    pub fn me(&self) -> Peer {
        Peer(self.job.rank.0)
    }

    /// Has the link looked at when the engine next sends.
    #[inline]
    pub(super) fn wake_link(&mut self, link: Id<Link>) {
        self.peers.mark_busy(link);
        self.has_deferred = true;
    }

    pub fn name_of(&self, peer: Peer) -> PeerName {
        let added = self.peers.find(peer).and_then(|link| self.peers[link].name);
        added.unwrap_or(PeerName { job: self.job.id, rank: Rank(peer.0) })
    }

    pub fn is_known(&self, peer: Peer) -> bool {
        peer.0 < self.job.size || self.peers.find(peer).is_some()
    }

    fn added_link(&self, peer: Peer) -> Result<Id<Link>> {
        let link = self.peers.find(peer).filter(|&link| self.peers[link].name.is_some());
        link.ok_or(Error::invalid(Argument::Rank, "the call needs a peer that was added"))
    }

    fn closed_link(&mut self, peer: Peer) -> Result<Id<Link>> {
        let link = self.added_link(peer)?;
        if !self.peers[link].has(Flags::RELEASED) {
            return Err(Error::invalid(Argument::Rank, "the call needs a peer that has been closed"));
        }
        // What it still owed is of no use to anyone.
        self.peers.mark_idle(link);
        Ok(link)
    }

    pub fn peer_named(&self, name: PeerName) -> Option<Peer> {
        if name.job == self.job.id {
            return (name.rank.0 < self.job.size).then_some(Peer(name.rank.0));
        }
        self.peers.links.iter().find(|(_, link)| link.name == Some(name)).map(|(_, link)| link.peer)
    }
}

impl<T: Transport> Engine<'_, T> {
    /// The peer with this name, which is added if it is new. The transport must then learn to reach it
    /// under that number, which is below the job's size plus [`Limits::peers`](crate::Limits::peers).
    pub fn add_peer(&mut self, name: PeerName) -> Result<Peer> {
        if let Some(peer) = self.state.peer_named(name) {
            return Ok(peer);
        }
        if name.job == self.state.job.id {
            return Err(Error::NoSuchRank { rank: name.rank, size: self.state.job.size });
        }
        let peers = &mut self.state.peers;
        let full = Error::full(Resource::Peers, peers.links.capacity());
        // The job's own ranks must always find a link free.
        if (peers.job_size + peers.added) as usize >= peers.links.capacity() {
            return Err(full);
        }
        let link = peers.links.insert(Link::new(Peer(0), Some(name), 0)).ok_or(full)?;
        peers[link].peer = Peer(peers.job_size + link.slot() as u32);
        peers.enter(link);
        peers.added += 1;
        Ok(peers[link].peer)
    }

    /// The name by which other engines know a peer.
    pub fn peer_name(&self, peer: Peer) -> PeerName {
        self.state.name_of(peer)
    }

    /// Whether neither end is known to have closed the link to a peer, or died.
    pub fn is_peer_open(&self, peer: Peer) -> bool {
        self.state.is_known(peer) && self.state.peers.loss(peer).is_none()
    }

    /// Says goodbye to an added peer, which stays in its groups. Call it between polls until it returns
    /// `true`: the transport has then let go of the peer.
    pub fn close_peer(&mut self, peer: Peer) -> Result<bool> {
        let state = &mut self.state;
        let link = state.added_link(peer)?;
        if state.peers[link].loss.is_none() && !state.peers[link].has(Flags::BUSY) {
            state.cut_off(link, Loss::Left);
        }
        Ok(state.peers[link].has(Flags::RELEASED) && !state.peers.unreaped)
    }

    /// Sets aside credit for [closed](Self::close_peer) peers that are about to be renewed, and returns how
    /// much each has. A peer that is told so can send small messages while this process computes.
    pub fn promise_credit(&mut self, peers: &[Peer]) -> Result<u32> {
        let state = &mut self.state;
        let units = state.budget.share_for_newcomers(peers.len() as u32);
        for &peer in peers {
            let link = state.closed_link(peer)?;
            state.budget.close(&mut state.peers[link].receive_credit);
            state.peers[link].receive_credit = state.budget.open(units);
        }
        Ok(units)
    }

    /// Starts afresh with a [closed](Self::close_peer) peer, under the same number and with the credit that
    /// it has [promised](Self::promise_credit). That peer must do the same, and the transport must learn to
    /// reach it again.
    pub fn renew_peer(&mut self, peer: Peer, credit: u32) -> Result<()> {
        let state = &mut self.state;
        let id = state.closed_link(peer)?;
        let link = &mut state.peers[id];
        let (receive_credit, credit) =
            (core::mem::replace(&mut link.receive_credit, ReceiveCredit::new(0)), Credit::new(credit));
        *link = Link {
            chain: link.chain,
            #[cfg(feature = "fast")]
            tally: link.tally,
            groups: link.groups,
            held_groups: link.held_groups,
            receive_credit,
            credit,
            ..Link::new(peer, link.name, 0)
        };
        state.peers.recount_losses();
        Ok(())
    }

    /// [Closes](Self::close_peer) an added peer that is in no group any more, and forgets its unmatched
    /// messages. Call it between polls until it returns `true`; the peer's number may then be used again.
    pub fn drop_peer(&mut self, peer: Peer) -> Result<bool> {
        let link = self.state.added_link(peer)?;
        if self.state.peers[link].groups > 0 {
            return Err(Error::invalid(Argument::Group, "the peer is still a member of a group"));
        }
        if !self.close_peer(peer)? {
            return Ok(false);
        }
        let state = &mut self.state;
        state.discard_unexpected(|_, message| message.peer == peer);
        state.budget.close(&mut state.peers[link].receive_credit);
        #[cfg(feature = "fast")]
        state.keep_counts_of(state.peers[link].tally, self.transport.medium(peer));
        let peers = &mut state.peers;
        if HAS_TABLES {
            peers.table.replace(&mut peers.links, ByPeer, link, None);
        }
        peers.links.remove(link);
        peers.added -= 1;
        peers.empty_cache();
        peers.recount_losses();
        Ok(true)
    }
}
