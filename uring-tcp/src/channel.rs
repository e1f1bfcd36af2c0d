//! One byte stream in each direction between two processes, even when both called at once.
//!
//! Each of two crossing calls may carry records already, so neither can be discarded. The call of the process
//! with the lower identity stays. The other process moves over to it and says how many bytes went before, and
//! its own call is closed once those have been read.

use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use dunlin_core::transport::Peer;

use crate::connection::Connection;
use crate::fault::Fault;
use crate::handshake::{Calling, Source, Start};
use crate::poller::{NOTHING, Owner, Poller, READ, WRITE};
use crate::session::Wire;

/// The call that does not stay.
enum Crossing {
    /// None has shown up.
    Unseen,
    /// Ours, which the peer will close.
    Retired(Connection, Box<Calling>),
    /// The peer's, which holds the first of its bytes.
    Early(Connection),
    /// It has ended, or none can come.
    Over,
}

pub(crate) struct Channel {
    main: Connection,
    /// Until the peer has said how its stream starts.
    handshake: Option<Box<Calling>>,
    crossing: Crossing,
    /// Whether our call is the one to give way.
    yields: bool,
    written: u64,
    early_read: u64,
    /// The length of the peer's early bytes, until all have been read.
    early_len: Option<u64>,
    /// The first thing that went wrong. Nothing more is written, but what has arrived is still read.
    fault: Option<Fault>,
    /// The crossing call, once it is done with but the poller still knows it.
    spent: Option<Connection>,
}

impl Channel {
    fn new(main: Connection, handshake: Option<Box<Calling>>, crossing: Crossing, yields: bool) -> Self {
        Self {
            main,
            handshake,
            crossing,
            yields,
            written: 0,
            early_read: 0,
            early_len: None,
            fault: None,
            spent: None,
        }
    }

    pub(crate) fn dialed(connection: Connection, handshake: Calling, yields: bool) -> Self {
        Self::new(connection, Some(Box::new(handshake)), Crossing::Unseen, yields)
    }

    pub(crate) fn accepted(connection: Connection) -> Self {
        let mut channel = Self::new(connection, None, Crossing::Over, false);
        channel.start(Start::Plain);
        channel
    }

    fn start(&mut self, start: Start) {
        if let Some(fault) = self.main.write_whole(&start.to_bytes()).err().or(self.fault) {
            self.fail(fault);
        }
    }

    pub(crate) fn may_cross(&self) -> bool {
        matches!(self.crossing, Crossing::Unseen)
    }

    /// Takes the peer's call, if [`may_cross`](Self::may_cross).
    pub(crate) fn cross(&mut self, theirs: Connection) {
        match self.handshake.take_if(|_| self.yields) {
            Some(handshake) => {
                self.crossing = Crossing::Retired(mem::replace(&mut self.main, theirs), handshake);
                self.start(Start::Crossed(self.written));
            }
            None => self.crossing = Crossing::Early(theirs),
        }
    }

    /// Whether one connection is left, with its handshake behind it.
    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        matches!(self.crossing, Crossing::Over) && self.handshake.is_none() && self.early_len.is_none()
    }

    /// Whether the peer has proved itself on any connection.
    pub(crate) fn is_proven(&self) -> bool {
        self.early_read > 0 || self.handshake.as_ref().is_none_or(|handshake| handshake.is_welcomed())
    }

    pub(crate) fn remote(&self) -> SocketAddr {
        self.main.remote
    }

    fn other(&self) -> Option<&Connection> {
        match &self.crossing {
            Crossing::Retired(connection, _) | Crossing::Early(connection) => Some(connection),
            Crossing::Unseen | Crossing::Over => None,
        }
    }

    /// Returns the first fault. If the peer lives it finds the stream ended, and closes its side too.
    #[cold]
    fn fail(&mut self, fault: Fault) -> Fault {
        self.main.stop_writing();
        self.other().inspect(|connection| connection.stop_writing());
        *self.fault.get_or_insert(fault)
    }

    fn end_crossing(&mut self) {
        if let Crossing::Retired(connection, _) | Crossing::Early(connection) =
            mem::replace(&mut self.crossing, Crossing::Over)
        {
            self.spent = Some(connection);
        }
    }

    fn read_start(&mut self) -> Result<(), Fault> {
        let Some(handshake) = &mut self.handshake else { return Ok(()) };
        match handshake.read_start(&mut self.main)? {
            None => return Ok(()),
            Some(Start::Plain) if self.may_cross() => self.crossing = Crossing::Over,
            Some(Start::Crossed(len)) if !self.yields && len >= self.early_read => self.early_len = Some(len),
            Some(_) => return Err(Fault::Protocol("it is wrong about who called whom")),
        }
        self.handshake = None;
        Ok(())
    }

    #[cold]
    fn read_unsettled(&mut self, space: &mut [u8]) -> Result<usize, Fault> {
        if let Crossing::Retired(connection, handshake) = &mut self.crossing {
            match handshake.read_start(connection) {
                Ok(None) => {}
                Err(Fault::Closed) if handshake.is_welcomed() => self.end_crossing(),
                ended => {
                    self.fail(ended.err().unwrap_or(Fault::Protocol("it answered both calls")));
                    self.end_crossing();
                }
            }
            return self.read_main(space);
        }
        let failure = self.read_start().err().map(|fault| self.fail(fault));
        if let Crossing::Early(connection) = &mut self.crossing {
            let left = self.early_len.map_or(u64::MAX, |len| len - self.early_read);
            let most = space.len().min(left.try_into().unwrap_or(usize::MAX));
            match if most == 0 { Err(Fault::Closed) } else { connection.read(&mut space[..most]) } {
                Err(_) => self.end_crossing(),
                Ok(read) => {
                    self.early_read += read as u64;
                    if self.early_len == Some(self.early_read) {
                        self.early_len = None;
                        self.end_crossing();
                    }
                    return Ok(read);
                }
            }
        }
        if let Some(fault) = failure {
            return Err(fault);
        }
        if !self.may_cross() && self.early_len.take().is_some_and(|len| len != self.early_read) {
            return Err(self.fail(Fault::Closed));
        }
        if self.is_settled() { self.read_main(space) } else { Ok(0) }
    }

    #[inline]
    fn read_main(&mut self, space: &mut [u8]) -> Result<usize, Fault> {
        self.main.read(space).map_err(|fault| self.fault.unwrap_or(fault))
    }

    /// Tells the poller what to wait for: nothing on a `hot` connection, which every poll tries.
    #[inline]
    pub(crate) fn watch(&mut self, peer: Peer, wants_room: bool, hot: bool, poller: &mut Poller) {
        if let Some(spent) = self.spent.take() {
            spent.close(poller);
        }
        if let Some(other) = self.other() {
            poller.watch(other.fd(), Owner::Link(peer), READ);
        }
        let early_first =
            self.early_len.is_some() || (self.fault.is_some() && matches!(self.crossing, Crossing::Early(_)));
        let read = if hot || early_first { NOTHING } else { READ };
        let write = if hot || !wants_room || self.fault.is_some() { NOTHING } else { WRITE };
        poller.watch(self.main.fd(), Owner::Link(peer), read | write);
    }

    pub(crate) fn is_silent(&mut self, limit: Duration) -> bool {
        let other_is_silent = match &mut self.crossing {
            Crossing::Retired(connection, _) | Crossing::Early(connection) => connection.is_silent(limit),
            // The peer's first bytes are on a call that has not got through.
            Crossing::Unseen => self.early_len.is_some() && self.main.quiet_time() >= limit,
            Crossing::Over => false,
        };
        self.main.is_silent(limit) || other_is_silent
    }

    pub(crate) fn close(mut self, poller: &mut Poller) {
        self.end_crossing();
        self.spent.into_iter().chain([self.main]).for_each(|connection| connection.close(poller));
    }
}

impl Source for Channel {
    #[inline]
    fn read(&mut self, space: &mut [u8]) -> Result<usize, Fault> {
        if self.is_settled() { self.read_main(space) } else { self.read_unsettled(space) }
    }
}

impl Wire for Channel {
    #[inline]
    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let written = self.main.write(head, body).map_err(|fault| self.fail(fault)).unwrap_or(0);
        self.written += written as u64;
        written
    }
}
