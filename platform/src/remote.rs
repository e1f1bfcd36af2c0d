//! What reaches the peers that share no memory with this process: verbs where both ends can, or else TCP.

mod rdma;

use std::io;

use dunlin_core::transport::Peer;
use dunlin_uring_tcp::{Address, Identity, Tcp};
use dunlin_verbs::Plain;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) use self::rdma::Rdma;
use crate::error::say;
use crate::{Settings, TcpOptions};

/// The transport between hosts.
#[cfg_attr(feature = "verbs", expect(clippy::large_enum_variant, reason = "a process has only one"))]
pub(crate) enum Remote {
    Tcp(Plain<Tcp>),
    #[cfg(feature = "verbs")]
    Verbs(dunlin_verbs::Verbs<Tcp>),
}

/// Evaluates `$call` with the transport inside.
macro_rules! either {
    ($remote:expr, |$transport:ident| $call:expr) => {
        match $remote {
            Remote::Tcp($transport) => $call,
            #[cfg(feature = "verbs")]
            Remote::Verbs($transport) => $call,
        }
    };
}

pub(crate) use either;

impl Remote {
    pub fn new(tcp: Tcp) -> Self {
        Self::Tcp(Plain::new(tcp))
    }

    /// Adds verbs, if the settings allow and the host has them, before there is any peer. It warns only if they
    /// are forced, and cannot be had.
    pub fn with_card(self, settings: &Settings, rank: u32) -> Self {
        match (self, Rdma::open(settings, true, std::process::id() as usize)) {
            (Self::Tcp(plain), Ok(rdma)) => rdma.beside(plain.into_channel(), None),
            (unchanged, opened) => {
                if let Err(error) = opened {
                    say(rank, format_args!("warning: other jobs are reached through TCP: {error}"));
                }
                unchanged
            }
        }
    }

    pub fn tcp(&self) -> &Tcp {
        either!(self, |transport| transport.channel())
    }

    /// See [`Tcp::listen_also`].
    pub fn listen_also(&mut self, options: &TcpOptions) -> io::Result<Address> {
        either!(self, |transport| transport.channel_mut().listen_also(options))
    }

    /// Why a peer was lost, in one line that calls it "it".
    pub fn explain_loss(&self, peer: Peer) -> Option<&str> {
        let on_card = match self {
            Self::Tcp(_) => None,
            #[cfg(feature = "verbs")]
            Self::Verbs(verbs) => verbs.explain_loss(peer),
        };
        on_card.or_else(|| self.tcp().explain_loss(peer))
    }

    /// See [`Tcp::add_peer`].
    pub fn add_peer(
        &mut self,
        peer: Peer,
        identity: Identity,
        address: Address,
        meeting: u64,
    ) -> io::Result<()> {
        either!(self, |transport| {
            transport
                .channel_mut()
                .add_peer(peer, identity, address, meeting)
                .map(|()| transport.forget(peer))
        })
    }

    /// See [`Tcp::remove_peer`]. It must not be a rank of this job.
    pub fn remove_peer(&mut self, peer: Peer) {
        either!(self, |transport| {
            transport.channel_mut().remove_peer(peer);
            transport.forget(peer);
        });
    }
}

/// Each TCP peer can take a descriptor, and a second while both ends call at once. If that would leave the
/// program short, the soft limit rises by as much. Past the hard limit, a connection fails and names it.
pub(crate) fn allow_connections(peers: u32) {
    let (needed, limit) = (2 * u64::from(peers), getrlimit(Resource::Nofile));
    if let Some(soft) = limit.current.filter(|&soft| needed > soft / 4) {
        let current = Some((soft + needed).min(limit.maximum.unwrap_or(u64::MAX)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}
