//! Everything that concerns one peer: a session, and the way by which its bytes travel.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use dunlin_core::transport::{Flow, Loss, Peer, Sent, Sink};

use crate::Identity;
use crate::bulk::{Fetch, Offers};
use crate::channel::Channel;
use crate::connection::Connection;
use crate::dial::{Dial, Dialed};
use crate::fault::Fault;
use crate::host::Host;
use crate::peers::Contact;
use crate::poller::Poller;
use crate::session::Session;

/// Frames that follow each other within this time, with no poll between them, are a burst.
const BURST_GAP: Duration = Duration::from_micros(20);
/// A longer frame gains too little from sharing a write to wait for one.
const MAX_BURST_FRAME: usize = (32 << 10) + 64;

/// How a link ended.
pub(crate) struct Ending {
    pub(crate) loss: Loss,
    pub(crate) explanation: String,
}

impl Ending {
    fn left() -> Self {
        Self { loss: Loss::Left, explanation: "it said goodbye".into() }
    }

    fn unreachable(failures: impl Iterator<Item = (SocketAddr, Fault)>) -> Self {
        let lines =
            Vec::from_iter(failures.map(|(address, fault)| format!("{address}: {}", fault.before_welcome())));
        Self { loss: Loss::Unreachable, explanation: format!("cannot connect to it: {}", lines.join("; ")) }
    }
}

/// What a turn at a link came to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub(crate) worked: bool,
    pub(crate) received: Option<Flow>,
}

#[expect(clippy::large_enum_variant, reason = "a link is boxed whole, and spends its life open")]
enum Way {
    Dialing(Box<Dial>),
    Open(Channel),
}

impl Way {
    #[inline]
    fn channel(&mut self) -> Option<&mut Channel> {
        match self {
            Self::Open(channel) => Some(channel),
            Self::Dialing(_) => None,
        }
    }
}

pub(crate) struct Link {
    peer: Peer,
    session: Session,
    way: Way,
    /// Whether our call gives way to the peer's, if they cross.
    yields: bool,
    /// The addresses that failed before the one in use.
    failures: Vec<(SocketAddr, Fault)>,
    fell_silent: bool,
    /// The number of polls before the last send, and when that send ended.
    last_send: Option<(u64, Instant)>,
    /// Whether it is on the transport's list for the next poll.
    pub(crate) listed: bool,
}

impl Link {
    fn new(peer: Peer, way: Way, yields: bool) -> Box<Self> {
        let (session, failures) = (Session::new(peer), Vec::new());
        Box::new(Self {
            peer,
            session,
            way,
            yields,
            failures,
            fell_silent: false,
            last_send: None,
            listed: false,
        })
    }

    pub(crate) fn dial(peer: Peer, me: Identity, contact: Contact, host: &mut Host) -> Box<Self> {
        let yields = (me.job, me.rank) > (contact.identity.job, contact.identity.rank);
        let mut link = Self::new(peer, Way::Dialing(Box::new(Dial::new(me, contact, host))), yields);
        // A failure is found again by the next poll, which can report it.
        let _ = link.connect(host);
        link
    }

    pub(crate) fn accept(peer: Peer, connection: Connection) -> Box<Self> {
        Self::new(peer, Way::Open(Channel::accepted(connection)), false)
    }

    /// Whether a call from the peer could still be part of this link.
    pub(crate) fn may_be_called(&self) -> bool {
        match &self.way {
            Way::Dialing(_) => true,
            Way::Open(channel) => channel.may_cross(),
        }
    }

    /// Takes the peer's call, if [`may_be_called`](Self::may_be_called).
    pub(crate) fn take_call(&mut self, connection: Connection, poller: &mut Poller) {
        match &mut self.way {
            Way::Open(channel) => channel.cross(connection),
            Way::Dialing(dial) => {
                dial.abandon(poller);
                self.way = Way::Open(Channel::accepted(connection));
            }
        }
    }

    fn connect(&mut self, host: &mut Host) -> Result<(), Ending> {
        let Way::Dialing(dial) = &mut self.way else { return Ok(()) };
        match dial.advance(self.peer, host) {
            Dialed::NotYet => {}
            Dialed::Failed => return Err(Ending::unreachable(dial.failures())),
            Dialed::Opened(call) => {
                self.failures = dial.failures().collect();
                self.way = Way::Open(Channel::dialed(call.connection, call.handshake, self.yields));
            }
        }
        Ok(())
    }

    /// `polls` counts the transport's polls so far.
    #[inline]
    pub(crate) fn send(&mut self, polls: u64, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        let in_burst = len <= MAX_BURST_FRAME
            && self.last_send.is_some_and(|(before, at)| before == polls && at.elapsed() < BURST_GAP);
        let sent = self.session.send(self.way.channel(), in_burst, len, fill);
        self.last_send = Some((polls, Instant::now()));
        sent
    }

    pub(crate) fn fetch(&mut self, fetch: Fetch) -> bool {
        self.session.fetch(self.way.channel(), fetch)
    }

    pub(crate) fn say_goodbye(&mut self) {
        self.session.close();
    }

    /// Whether the next poll has something to do, even if no socket is ready.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        matches!(self.way, Way::Open(_)) && self.session.has_work()
    }

    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        self.session.is_blocked()
    }

    /// The address at the other end, once there is just one.
    #[inline]
    pub(crate) fn remote(&self) -> Option<SocketAddr> {
        match &self.way {
            Way::Open(channel) if channel.is_settled() => Some(channel.remote()),
            _ => None,
        }
    }

    /// Does what can be done now, looking for arrivals only if asked to `read`.
    #[inline]
    pub(crate) fn turn(
        &mut self,
        read: bool,
        host: &mut Host,
        offers: &Offers,
        sink: &mut impl Sink,
    ) -> Result<Progress, Ending> {
        self.connect(host)?;
        let Way::Open(channel) = &mut self.way else { return Ok(Progress::default()) };
        let session = &mut self.session;
        let mut exchange = || {
            if self.fell_silent {
                return Err(Fault::Silent);
            }
            // A crossing call can be all that a link was waiting for, with no socket ready.
            let received = if read || !channel.is_settled() { session.receive(channel, sink)? } else { None };
            let flushed =
                (session.has_work() || session.is_blocked()) && session.flush(channel, offers, sink)?;
            Ok(Progress { worked: flushed || received.is_some(), received })
        };
        match exchange() {
            Ok(_) if session.is_over() && channel.is_settled() => Err(Ending::left()),
            Ok(progress) => Ok(progress),
            Err(_) if session.heard_goodbye() => Err(Ending::left()),
            Err(fault) if channel.is_proven() => {
                let explanation = format!("the connection with {} failed: {fault}", channel.remote());
                Err(Ending { loss: fault.loss(), explanation })
            }
            Err(fault) => {
                Err(Ending::unreachable(self.failures.iter().copied().chain([(channel.remote(), fault)])))
            }
        }
    }

    #[inline]
    pub(crate) fn watch(&mut self, hot: bool, poller: &mut Poller) {
        if let Way::Open(channel) = &mut self.way {
            channel.watch(self.peer, self.session.is_blocked(), hot, poller);
        }
    }

    /// Returns whether the passing of time calls for a turn.
    pub(crate) fn tick(&mut self, host: &Host) -> bool {
        let Way::Open(channel) = &mut self.way else { return true };
        self.fell_silent |= channel.is_silent(host.patience());
        self.fell_silent
    }

    pub(crate) fn close(self, poller: &mut Poller) {
        match self.way {
            Way::Dialing(mut dial) => dial.abandon(poller),
            Way::Open(channel) => channel.close(poller),
        }
    }
}
