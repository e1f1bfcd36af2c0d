//! What reaches the peers that share no memory with this process.

use dunlin_core::transport::{Peer, Region, Sent, Sink, Ticket, Transfer, Transport, Wake};
use dunlin_uring_tcp::Tcp;

use crate::{InitError, Settings};

/// The transport between hosts.
pub(crate) struct Remote(Tcp);

impl Remote {
    pub fn new(tcp: Tcp, _: &Settings) -> Result<Self, InitError> {
        Ok(Self(tcp))
    }

    pub fn tcp(&self) -> &Tcp {
        &self.0
    }

    /// Why a peer was lost, in one line that calls it "it".
    pub fn explain_loss(&self, peer: Peer) -> Option<&str> {
        self.0.explain_loss(peer)
    }

    /// See [`Tcp::add_peer`].
    #[allow(dead_code)]
    pub fn add_peer(
        &mut self,
        peer: Peer,
        identity: dunlin_uring_tcp::Identity,
        secret: dunlin_uring_tcp::Secret,
        card: dunlin_uring_tcp::Card,
    ) -> std::io::Result<()> {
        self.0.add_peer(peer, identity, secret, card)
    }

    /// See [`Tcp::remove_peer`].
    #[allow(dead_code)]
    pub fn remove_peer(&mut self, peer: Peer) {
        self.0.remove_peer(peer);
    }
}

impl Transport for Remote {
    #[inline]
    fn frame_limit(&self, peer: Peer) -> usize {
        self.0.frame_limit(peer)
    }

    #[inline]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.0.send(peer, len, fill)
    }

    #[inline]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        self.0.poll(sink)
    }

    fn offer(&mut self, peer: Peer, source: Region) -> Option<Ticket> {
        self.0.offer(peer, source)
    }

    fn withdraw(&mut self, peer: Peer, ticket: Ticket) {
        self.0.withdraw(peer, ticket);
    }

    fn fetch(&mut self, peer: Peer, ticket: Ticket, target: Region, transfer: Transfer) -> bool {
        self.0.fetch(peer, ticket, target, transfer)
    }

    fn check(&mut self, peer: Peer) {
        self.0.check(peer);
    }

    fn prepare_sleep(&mut self) -> Wake {
        self.0.prepare_sleep()
    }

    fn disconnect(&mut self, peer: Peer) {
        self.0.disconnect(peer);
    }

    fn leave(&mut self) -> bool {
        self.0.leave()
    }
}
