//! The listening sockets, and the connections that have come in but belong to no link yet.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use socket2::Socket;

use self::caller::Caller;
use crate::address::MAX_ADDRESSES;
use crate::connection::{Connection, PROMPT, new_socket};
use crate::handshake::Claim;
use crate::host::Host;
use crate::poller::{NOTHING, Owner, READ};
use crate::stream::Stream;
use crate::{Identity, Options, SocketAddrs};

mod caller;

/// Connections that have proved nothing may hold this many descriptors. More wait in the kernel.
const MAX_STRANGERS: usize = 64;
/// A stranger keeps its place for this long, however many others wait.
const GRACE: Duration = PROMPT.saturating_mul(3);
/// A process calls each address once, so more than this are replays.
const MAX_CALLS_PER_PROCESS: usize = 2 * MAX_ADDRESSES;

#[derive(Default)]
pub(crate) struct Listener {
    listeners: Vec<Socket>,
    /// Of each listener.
    sockets: Vec<SocketAddr>,
    callers: BTreeMap<RawFd, Caller>,
    /// Given up to turn a caller away when no descriptor is left, so that it fails instead of waiting.
    reserve: Option<Socket>,
}

fn listen_at(address: SocketAddr, options: &Options) -> io::Result<(Socket, SocketAddr)> {
    let socket = new_socket(address, options.silence_limit)?;
    // The last job's closed connections must not use up a narrow range.
    socket.set_reuse_address(address.port() != 0)?;
    socket.bind(&address.into())?;
    // The kernel caps it. Callers wait here for as long as this process computes.
    socket.listen(i32::MAX)?;
    let bound = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, bound))
}

fn listen_on(ip: IpAddr, options: &Options) -> io::Result<(Socket, SocketAddr)> {
    let ports = options.ports.clone().unwrap_or(0..=0);
    for port in ports.clone() {
        match listen_at(SocketAddr::new(ip, port), options) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && port != 0 => {}
            Err(error) => {
                return Err(io::Error::new(error.kind(), format!("cannot listen on {ip}: {error}")));
            }
            listening => return listening,
        }
    }
    let (first, last) = ports.into_inner();
    let message =
        format!("ports {first}-{last} of {ip} are all in use; allow one for each process on a host");
    Err(io::Error::new(ErrorKind::AddrInUse, message))
}

/// Returns the new listeners, and an address for each of `ips`, which is not empty. One that is `open` serves again.
pub(crate) fn listen_on_all(
    ips: &[IpAddr],
    open: &[SocketAddr],
    options: &Options,
) -> io::Result<(Vec<Socket>, SocketAddrs)> {
    let (mut listeners, mut sockets, mut unavailable) = (Vec::new(), Vec::new(), None);
    for &ip in ips {
        let known = open.iter().find(|address| address.ip() == ip).map(|&address| Ok((None, address)));
        match known.unwrap_or_else(|| listen_on(ip, options).map(|(listener, at)| (Some(listener), at))) {
            Ok((listener, address)) => {
                listeners.extend(listener);
                sockets.push(address);
            }
            // An IPv6 address is listed before it can be used.
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => unavailable = Some(error),
            Err(error) => return Err(error),
        }
        if sockets.len() == MAX_ADDRESSES {
            break;
        }
    }
    if let Some(error) = unavailable.filter(|_| sockets.is_empty()) {
        return Err(error);
    }
    Ok((listeners, SocketAddrs(sockets)))
}

impl Listener {
    /// Listens at these addresses too.
    pub(crate) fn listen(
        &mut self,
        ips: &[IpAddr],
        options: &Options,
        host: &mut Host,
    ) -> io::Result<SocketAddrs> {
        let (listeners, sockets) = listen_on_all(ips, &self.sockets, options)?;
        if let (None, Some(listener)) = (&self.reserve, listeners.first()) {
            self.reserve = Some(listener.try_clone()?);
        }
        self.listeners.extend(listeners);
        let new = Vec::from_iter(sockets.0.iter().filter(|address| !self.sockets.contains(address)));
        self.sockets.extend(new);
        self.watch_listeners(READ, host);
        Ok(sockets)
    }

    fn watch_listeners(&self, events: u32, host: &mut Host) {
        for listener in &self.listeners {
            host.poller.watch(listener.as_raw_fd(), Owner::Listener, events);
        }
    }

    /// Accepts up to `most` connections at each address.
    pub(crate) fn accept(&mut self, most: usize, me: Identity, host: &mut Host) {
        host.keep_ticking();
        for index in 0..self.listeners.len() {
            for _ in 0..most {
                if !self.make_room(me, host) {
                    return self.watch_listeners(NOTHING, host);
                }
                match self.listeners[index].accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
                    Ok((socket, remote)) => {
                        let Some(remote) = remote.as_socket() else { continue };
                        let connection = Connection::new(socket, remote);
                        let fd = connection.fd();
                        self.callers.insert(fd, Caller::new(connection));
                        self.answer(fd, me, host);
                    }
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error)
                        if error.raw_os_error() == Some(libc::EMFILE) && self.strangers().count() == 0 =>
                    {
                        self.reserve = None;
                        let turned_away = self.listeners[index].accept().is_ok();
                        self.reserve = self.listeners[index].try_clone().ok();
                        if !turned_away {
                            return self.watch_listeners(NOTHING, host);
                        }
                    }
                    // Until the next tick, by which strangers may have gone.
                    Err(_) => return self.watch_listeners(NOTHING, host),
                }
            }
        }
    }

    fn strangers(&self) -> impl Iterator<Item = &Caller> {
        self.callers.values().filter(|caller| caller.is_stranger)
    }

    fn make_room(&mut self, me: Identity, host: &mut Host) -> bool {
        if self.strangers().count() >= MAX_STRANGERS {
            self.drop_strangers(GRACE, me, host);
        }
        self.strangers().count() < MAX_STRANGERS
    }

    fn drop_strangers(&mut self, age: Duration, me: Identity, host: &mut Host) {
        for fd in Vec::from_iter(self.strangers().filter(|caller| caller.age() >= age).map(Caller::fd)) {
            // Its hello may have come while this process was computing.
            self.answer(fd, me, host);
            if self.callers.get(&fd).is_some_and(|caller| caller.is_stranger) {
                self.hang_up(fd, host);
            }
        }
    }

    pub(crate) fn hang_up(&mut self, fd: RawFd, host: &mut Host) {
        host.poller.forget(fd);
        self.callers.remove(&fd);
    }

    /// Takes a caller's handshake as far as its bytes allow.
    pub(crate) fn answer(&mut self, fd: RawFd, me: Identity, host: &mut Host) {
        let Some(caller) = self.callers.get_mut(&fd) else { return };
        let before = caller.claim();
        if caller.advance(me, &host.keys).is_err() {
            return self.hang_up(fd, host);
        }
        host.poller.watch(fd, Owner::Caller(fd), if caller.is_open() { NOTHING } else { READ });
        if let claim @ Some(_) = caller.claim().filter(|_| before.is_none()) {
            let calls = self.callers.values().filter(|other| other.claim() == claim);
            // Replays must not keep the real call out, which may be the newest or hold records already.
            let oldest = calls.clone().max_by_key(|call| (!call.is_open(), call.age())).map(Caller::fd);
            if let Some(oldest) = oldest.filter(|_| calls.count() > MAX_CALLS_PER_PROCESS) {
                self.hang_up(oldest, host);
            }
        }
    }

    /// Who the callers say they are.
    pub(crate) fn claims(&self) -> Vec<(RawFd, Claim)> {
        self.callers.iter().filter_map(|(&fd, caller)| Some((fd, caller.claim()?))).collect()
    }

    /// A caller that is no stranger is kept for as long as its host answers.
    pub(crate) fn keep(&mut self, fd: RawFd, is_stranger: bool) {
        self.callers.entry(fd).and_modify(|caller| caller.is_stranger = is_stranger);
    }

    /// Gives out a caller's stream, if it has chosen this connection.
    pub(crate) fn admit(&mut self, fd: RawFd) -> Option<Stream> {
        self.keep(fd, false);
        self.callers.get(&fd).filter(|caller| caller.is_open())?;
        self.callers.remove(&fd)?.into_stream()
    }

    /// Tells a caller that this process has left, which anybody may know.
    pub(crate) fn see_off(&mut self, fd: RawFd, host: &mut Host) {
        self.callers.entry(fd).and_modify(Caller::see_off);
        host.poller.watch(fd, Owner::Caller(fd), READ);
    }

    /// Takes in everything that has reached this host so far.
    pub(crate) fn sweep(&mut self, me: Identity, host: &mut Host) {
        for fd in Vec::from_iter(self.callers.keys().copied()) {
            self.answer(fd, me, host);
        }
        self.accept(u16::MAX.into(), me, host);
    }

    pub(crate) fn tick(&mut self, me: Identity, host: &mut Host) {
        self.drop_strangers(host.silence_limit, me, host);
        self.watch_listeners(READ, host);
        if !self.callers.is_empty() {
            host.keep_ticking();
        }
    }
}
