//! The listening sockets, and the connections that have come in but belong to no link yet.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use dunlin_backends::stream::wire::{GREETING, Garbled};
use socket2::Socket;

use crate::card::MAX_ADDRESSES;
use crate::connection::{Connection, PROMPT, new_socket};
use crate::fault::Fault;
use crate::handshake::{Answering, Step};
use crate::host::Host;
use crate::poller::{NOTHING, Owner, READ};
use crate::{Card, Identity, Membership, Options};

/// Connections that have proved nothing may hold this many descriptors. More wait in the kernel.
const MAX_STRANGERS: usize = 64;
/// A stranger keeps its place for this long, however many others wait.
const GRACE: Duration = PROMPT.saturating_mul(3);
/// A process calls each address once, so more than this are replays.
const MAX_CALLS_PER_PROCESS: usize = 2 * MAX_ADDRESSES;

struct Caller {
    connection: Connection,
    handshake: Answering,
}

pub(crate) struct Door {
    listeners: Vec<Socket>,
    pub(crate) card: Card,
    callers: BTreeMap<RawFd, Caller>,
    /// Opened connections, not watched, that wait for their peer to be added.
    pub(crate) arrivals: Vec<(Identity, Connection)>,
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

/// `ips` is not empty, and neither are the listeners.
pub(crate) fn listen_on_all(ips: &[IpAddr], options: &Options) -> io::Result<(Vec<Socket>, Card)> {
    let (mut listeners, mut addresses, mut unavailable) = (Vec::new(), Vec::new(), None);
    for &ip in ips {
        match listen_on(ip, options) {
            Ok((listener, address)) => {
                listeners.push(listener);
                addresses.push(address);
            }
            // An IPv6 address is listed before it can be used.
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => unavailable = Some(error),
            Err(error) => return Err(error),
        }
        if listeners.len() == MAX_ADDRESSES {
            break;
        }
    }
    if let Some(error) = unavailable.filter(|_| listeners.is_empty()) {
        return Err(error);
    }
    Ok((listeners, Card(addresses)))
}

impl Door {
    pub(crate) fn open(ips: &[IpAddr], options: &Options, host: &mut Host) -> io::Result<Self> {
        let (listeners, card) = listen_on_all(ips, options)?;
        let reserve = Some(listeners[0].try_clone()?);
        let door = Self { listeners, card, callers: BTreeMap::new(), arrivals: Vec::new(), reserve };
        door.watch_listeners(READ, host);
        Ok(door)
    }

    fn watch_listeners(&self, events: u32, host: &mut Host) {
        for listener in &self.listeners {
            host.poller.watch(listener.as_raw_fd(), Owner::Listener, events);
        }
    }

    /// Accepts up to `most` connections at each address.
    pub(crate) fn accept(&mut self, most: usize, me: &Membership, host: &mut Host) {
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
                        self.callers.insert(fd, Caller { connection, handshake: Answering::new() });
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
        self.callers.values().filter(|caller| caller.handshake.caller().is_none())
    }

    fn make_room(&mut self, me: &Membership, host: &mut Host) -> bool {
        if self.strangers().count() >= MAX_STRANGERS {
            self.drop_strangers(GRACE, me, host);
        }
        self.strangers().count() < MAX_STRANGERS
    }

    fn drop_strangers(&mut self, age: Duration, me: &Membership, host: &mut Host) {
        let is_old = |caller: &&Caller| caller.connection.quiet_time() >= age;
        for fd in Vec::from_iter(self.strangers().filter(is_old).map(|caller| caller.connection.fd())) {
            // Its hello may have come while this process was computing.
            self.answer(fd, me, host);
            if self.callers.get(&fd).is_some_and(|caller| caller.handshake.caller().is_none()) {
                self.hang_up(fd, host);
            }
        }
    }

    fn hang_up(&mut self, fd: RawFd, host: &mut Host) {
        if let Some(caller) = self.callers.remove(&fd) {
            caller.connection.close(&mut host.poller);
        }
    }

    /// Takes a caller's handshake as far as its bytes allow.
    pub(crate) fn answer(&mut self, fd: RawFd, me: &Membership, host: &mut Host) {
        while let Some(Caller { connection, handshake }) = self.callers.get_mut(&fd) {
            match handshake.read(connection, me.identity, &me.secret) {
                Ok(Step::Wait) => return host.poller.watch(fd, Owner::Caller(fd), READ),
                Ok(Step::Welcome(welcome)) => {
                    // Records from a caller that has died since are still wanted.
                    if connection.write_whole(&welcome).is_err() {
                        connection.stop_writing();
                    }
                    let who = handshake.caller();
                    let calls = self.callers.values().filter(|other| other.handshake.caller() == who).count();
                    let waiting = self.arrivals.iter().filter(|(other, _)| Some(*other) == who).count();
                    if calls + waiting > MAX_CALLS_PER_PROCESS {
                        self.hang_up(fd, host);
                    }
                }
                Ok(Step::Admit(identity)) => {
                    host.poller.forget(fd);
                    self.arrivals
                        .extend(self.callers.remove(&fd).map(|caller| (identity, caller.connection)));
                }
                Err(fault) => {
                    if matches!(fault, Fault::Garbled(Garbled::Version(_))) {
                        // Lets the other version say what is wrong.
                        let _ = connection.write_whole(&GREETING);
                    }
                    self.hang_up(fd, host);
                }
            }
        }
    }

    /// Takes in everything that has reached this host so far.
    pub(crate) fn sweep(&mut self, me: &Membership, host: &mut Host) {
        for fd in Vec::from_iter(self.callers.keys().copied()) {
            self.answer(fd, me, host);
        }
        self.accept(u16::MAX.into(), me, host);
    }

    pub(crate) fn tick(&mut self, me: &Membership, host: &mut Host) {
        let limit = host.silence_limit;
        self.drop_strangers(limit, me, host);
        self.arrivals.retain(|(_, connection)| connection.made.elapsed() < limit);
        self.watch_listeners(READ, host);
        if !(self.callers.is_empty() && self.arrivals.is_empty()) {
            host.keep_ticking();
        }
    }
}
