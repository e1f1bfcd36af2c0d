//! Plain sockets on the same addresses and ports as the transport's, for a caller with a protocol of its own.
//!
//! They never block, and notice a silent host as the transport's do.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use socket2::{Protocol, SockRef, TcpKeepalive};

use crate::connection::{Pulse, keep_alive, start_call};
use crate::fault::Fault;
use crate::{Options, SocketAddrs, interfaces, listener};

/// Listens at each of this host's addresses that `options` allows.
pub fn listen(options: &Options) -> io::Result<(Vec<TcpListener>, SocketAddrs)> {
    options.validate()?;
    let chosen = interfaces::choose(&interfaces::list(options)?, options)?;
    let (listeners, sockets) = listener::listen_on_all(&chosen, &[], options)?;
    Ok((listeners.into_iter().map(TcpListener::from).collect(), sockets))
}

/// Starts a call to each address. Until one is connected, writes to it would block.
pub fn call(
    sockets: &SocketAddrs,
    options: &Options,
) -> io::Result<Vec<(SocketAddr, io::Result<TcpStream>)>> {
    let subnets = Vec::from_iter(interfaces::list(options)?.iter().map(|interface| interface.subnet));
    let call = |&address: &SocketAddr| match sockets.leads_back(address, &subnets) {
        true => (address, Err(io::Error::other(Fault::Shared.to_string()))),
        false => (address, start_call(address, options.silence_limit).map(TcpStream::from)),
    };
    Ok(sockets.0.iter().map(call).collect())
}

/// A connected stream socket that tells a silent host from a process that is only slow, or stopped.
#[derive(Debug)]
pub struct Watched {
    socket: OwnedFd,
    limit: Duration,
    pulse: Pulse,
    /// For TCP, how its owner had set the kernel's probes, and whether they were on.
    before: Option<(TcpKeepalive, bool)>,
}

impl Watched {
    /// Has the kernel probe the other host until this is dropped.
    pub fn new(socket: OwnedFd, options: &Options) -> io::Result<Self> {
        let (settings, mut before) = (SockRef::from(&socket), None);
        if settings.protocol()? == Some(Protocol::TCP) {
            let probes = TcpKeepalive::new()
                .with_time(settings.tcp_keepalive_time()?)
                .with_interval(settings.tcp_keepalive_interval()?)
                .with_retries(settings.tcp_keepalive_retries()?);
            before = Some((probes, settings.keepalive()?));
            keep_alive(&settings, options.silence_limit)?;
        }
        Ok(Self { socket, limit: options.silence_limit, pulse: Pulse::new(), before })
    }

    /// Whether the other host has not answered for the silence limit. Call it about once a second, before reading.
    pub fn is_silent(&mut self) -> bool {
        self.before.is_some() && self.pulse.is_silent(self.socket.as_fd(), self.limit)
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if let Some((probes, were_on)) = &self.before {
            let settings = SockRef::from(&self.socket);
            // The kernel took these values before.
            let _ = settings.set_tcp_keepalive(probes).and_then(|()| settings.set_keepalive(*were_on));
        }
    }
}
