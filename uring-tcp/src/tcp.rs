//! The transport as its user sees it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use dunlin_core::transport::{
    Loss, MemoryOf, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink, Transfer, Transport, Wake,
};

use crate::bulk::{Get, Registrations};
use crate::dial::Contact;
use crate::host::Host;
use crate::link::Ending;
use crate::listener::Listener;
use crate::peers::{Peers, Slot};
use crate::poller::{MAX_EVENTS, Owner};
use crate::session::FRAME_LIMIT;
use crate::{Address, Directory, Driver, Identity, Membership, Options, interfaces};

mod progress;

use progress::Heat;

/// A shorter message costs less to copy than to fetch.
const MIN_REGISTERED_LEN: usize = 32 << 10;

/// A process that can be called, but has not joined its job yet. Calls wait until it has.
pub struct Listening {
    host: Host,
    listener: Listener,
    address: Address,
}

impl Listening {
    /// What other processes need to call this one.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Becomes the transport of one member of a job.
    pub fn join(self, membership: Membership, directory: impl Directory + 'static) -> Tcp {
        Tcp {
            host: self.host,
            listener: self.listener,
            address: self.address,
            peers: Peers::new(membership, Box::new(directory)),
            registrations: Registrations::new(),
            listed: Vec::new(),
            ready: Vec::with_capacity(MAX_EVENTS),
            heat: Heat::default(),
            polls: 0,
            leaving: false,
        }
    }
}

impl fmt::Debug for Listening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listening").field("address", self.address()).finish_non_exhaustive()
    }
}

/// The TCP transport. Any thread may drive it, one at a time, and it starts none.
///
/// A frame that closely follows another to the same peer, with no poll between them, is
/// [`Queued`](Sent::Queued) so that a burst shares a write. Any other leaves at once if the socket has room.
pub struct Tcp {
    host: Host,
    listener: Listener,
    address: Address,
    peers: Peers,
    registrations: Registrations,
    /// Peers that the next poll attends to, whether or not their sockets are ready.
    listed: Vec<Peer>,
    /// Empty between polls.
    ready: Vec<Owner>,
    heat: Heat,
    polls: u64,
    leaving: bool,
}

fn open_listener(listener: &mut Listener, host: &mut Host, options: &Options) -> io::Result<Address> {
    let all = interfaces::list(options)?;
    let sockets = listener.listen(&interfaces::choose(&all, options)?, options, host)?;
    host.subnets.extend(all.iter().map(|interface| interface.subnet));
    Ok(Address { key: host.keys.public(), sockets })
}

/// While this exists, calls from processes that have not been added are kept. See [`Tcp::expect_peers`].
#[derive(Debug)]
pub struct Expectation(#[expect(dead_code, reason = "the transport counts its clones")] Arc<()>);

impl Tcp {
    /// Listens on this host's addresses.
    ///
    /// # Errors
    ///
    /// If an option is out of range, no interface or port is to be had, or the chosen driver is refused.
    pub fn listen(options: &Options) -> io::Result<Listening> {
        options.validate()?;
        let (mut host, mut listener) = (Host::new(options)?, Listener::default());
        let address = open_listener(&mut listener, &mut host, options)?;
        Ok(Listening { host, listener, address })
    }

    /// Listens where `options` say as well, and returns the address for those sockets. Only the options that
    /// choose addresses and ports should differ from the first.
    ///
    /// # Errors
    ///
    /// If no interface or port is to be had.
    pub fn listen_also(&mut self, options: &Options) -> io::Result<Address> {
        options.validate()?;
        self.host.poller.disturb();
        open_listener(&mut self.listener, &mut self.host, options)
    }

    /// What other processes need to call this one.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The driver in use, which is never [`Driver::Auto`].
    pub fn driver(&self) -> Driver {
        self.host.poller.driver()
    }

    /// The address at the other end of the connection with a peer, once both have agreed on it.
    pub fn remote_address(&self, peer: Peer) -> Option<SocketAddr> {
        match self.peers.slot(peer) {
            Slot::Live(link) => link.remote(),
            _ => None,
        }
    }

    /// Why a peer was lost, in one line that calls it "it": each address tried, and what went wrong there.
    pub fn explain_loss(&self, peer: Peer) -> Option<&str> {
        match self.peers.slot(peer) {
            Slot::Lost(ending) => Some(&ending.explanation),
            _ => None,
        }
    }

    /// Announces calls of [`add_peer`](Self::add_peer), so that a peer that is quicker to add this process and call
    /// it loses nothing, however long it has to wait.
    pub fn expect_peers(&self) -> Expectation {
        Expectation(self.peers.expected.clone())
    }

    /// Gives a number to a process of another job.
    ///
    /// The other process must add this one too, with the same `meeting`: a number that the two have not used
    /// before. Unless it is [expected](Self::expect_peers), its call may come first only by up to the silence limit.
    /// Tables grow with the highest peer, so use low numbers, and those of lost peers again.
    ///
    /// # Errors
    ///
    /// If the process belongs to this job, or it or the number is in use and has not been lost.
    pub fn add_peer(
        &mut self,
        peer: Peer,
        identity: Identity,
        address: Address,
        meeting: u64,
    ) -> io::Result<()> {
        let taken =
            [Some(peer), self.peers.number(identity)].into_iter().flatten().find(|&p| self.peers.is_taken(p));
        if taken.is_some() || identity.job == self.peers.me.identity.job {
            let clash = taken.map_or("it is of this job".into(), |taken| format!("peer {taken} is in use"));
            let message = format!(
                "cannot add rank {} of job {:x} as peer {peer}: {clash}",
                identity.rank, identity.job
            );
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
        }
        self.remove_peer(peer);
        self.peers.add_guest(peer, Contact { identity, address, meeting });
        self.admit_arrivals();
        Ok(())
    }

    /// Forgets a peer that was added, and its registrations and moves. Unless it has been lost, as it is after
    /// [`disconnect`](Transport::disconnect), it sees this process die. Ranks of the job are not affected.
    pub fn remove_peer(&mut self, peer: Peer) {
        if peer.0 < self.peers.me.size {
            return;
        }
        if !matches!(self.peers.slot(peer), Slot::Unused) {
            self.retire(peer, Slot::Unused);
        }
        self.peers.remove_guest(peer);
    }
}

impl Transport for Tcp {
    #[inline]
    fn frame_limit(&self, _: Peer) -> usize {
        FRAME_LIMIT
    }

    #[inline]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        assert!((1..=FRAME_LIMIT).contains(&len), "a frame of {len} bytes, with a limit of {FRAME_LIMIT}");
        let polls = self.polls;
        let Some(link) = self.reach(peer) else { return Sent::Full };
        let sent = link.send(polls, len, fill);
        if sent == Sent::Queued {
            self.list(peer);
        }
        sent
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.progress(sink)
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    /// A connection tells of its peer's end by itself, so this only has to make one.
    fn check(&mut self, peer: Peer) {
        // A probe from before can still prompt a check. The directory may be closed to us by now.
        if self.leaving && self.peers.link(peer).is_none() {
            return;
        }
        if self.reach(peer).is_none() {
            self.list(peer);
        }
    }

    fn prepare_sleep(&mut self) -> Wake {
        if !self.listed.is_empty() {
            return Wake::Now;
        }
        self.cool();
        self.host.poller.prepare_sleep()
    }

    fn disconnect(&mut self, peer: Peer) {
        if let Some(link) = self.reach(peer) {
            link.say_goodbye();
        }
        self.list(peer);
    }

    fn abandon(&mut self, peer: Peer) {
        if !matches!(self.peers.slot(peer), Slot::Lost(_)) {
            let ending = Ending { loss: Loss::Evicted, explanation: "it was given up on".into() };
            self.retire(peer, Slot::Lost(Box::new(ending)));
        }
        self.list(peer);
    }

    fn leave(&mut self) -> bool {
        if !self.leaving {
            for peer in self.peers.all() {
                if self.peers.link(peer).is_some() {
                    self.disconnect(peer);
                }
            }
            self.leaving = true;
        }
        if self.peers.live() == 0 && !self.peers.address_book.is_closed() {
            // Those who have called meanwhile are owed a goodbye too. Polls find those who call later.
            self.sweep_listener();
        }
        self.peers.live() == 0 && self.peers.address_book.close()
    }
}

// SAFETY: a region is reached only through its `Registration` or `Get`, inside a call on this value: sockets
// copy during the system call, and the ring holds no pointer. `deregister` drops the registration, a declined
// fetch is not kept, and `Session::end_get` drops one before it reports the move. A loss is reported only for a
// slot that `retire` has emptied of both, and `reach` gives such a slot no new ones.
#[allow(unsafe_code)]
unsafe impl RemoteMemory for Tcp {
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        if source.len() < MIN_REGISTERED_LEN {
            return None;
        }
        self.reach(peer)?;
        self.registrations.add(peer, source).map(|id| RemoteKey([id, 0]))
    }

    fn deregister(&mut self, peer: Peer, RemoteKey([id, _]): RemoteKey) {
        self.registrations.remove(peer, id);
    }

    fn get(&mut self, peer: Peer, RemoteKey([id, _]): RemoteKey, target: Region, transfer: Transfer) -> bool {
        let Some(link) = self.reach(peer) else { return false };
        let started = link.get(Get::new(id, target, transfer));
        if link.has_work() || link.is_blocked() {
            self.list(peer);
        }
        started
    }
}

impl fmt::Debug for Tcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (identity, links) = (self.peers.me.identity, self.peers.live());
        f.debug_struct("Tcp").field("identity", &identity).field("links", &links).finish_non_exhaustive()
    }
}
