//! Serves PMI-1 to this host's ranks, each over its own socket.
//!
//! Every `put` goes to the head, which sends it on to all hosts ahead of the barrier's release. So a
//! `get` is always answered here.

mod connection;
mod door;
pub mod session;
mod spawning;

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use dunlin_pmi::door::{Ticket as DoorTicket, VARIABLE, Verdict};

use super::program::PMI_FD;
use super::streams::Poller;
use crate::failure::{Blame, Failure};
use crate::job::{Job, Rank};
use crate::link::{NameAnswer, Outbox, Sighting, Up};
use crate::spawn::{News, Ticket};
use crate::watch::Boards;
use crate::{placement, sys};
use connection::Connection;
use door::{DOOR, Door};
pub use session::Phase;
use session::{Event, Session, Space};

/// A megabyte, which is more than a socket holds.
const READS_TO_CATCH_UP: u32 = 256;

/// Completes a sentence about a rank.
const BUILT_FOR_OPEN_MPI: &str = "runs a program that was built for Open MPI, whose ABI Dunlin does not have; \
    rebuild it with Dunlin's mpicc, install its MPICH build, or start it with Open MPI's mpirun";

/// Clients are numbered by local rank.
pub struct Server {
    pub poller: Poller,
    job: Rc<Job>,
    space: Space,
    clients: Vec<Client>,
    /// It is opened for the first rank that is started.
    door: Option<Door>,
    /// How many clients there will be.
    ranks: u32,
    in_barrier: u32,
    /// Once the job is being stopped, what ranks do is a reaction and no cause.
    pub is_stopping: bool,
    /// What idle clients have said of themselves, for the owner to take.
    pub reports: Vec<(usize, String)>,
    /// They must be there before the first client.
    pub boards: Option<Boards>,
}

struct Client {
    rank: Rank,
    connection: Connection,
    has_ended: bool,
    session: Session,
    unsent: Outbox,
    /// The next reply is to take the file of the boards along.
    is_owed_board: bool,
}

impl Client {
    /// On a caller at the door that claims to be this rank.
    fn verdict(&self) -> Verdict {
        let is_through_door = self.connection.is_through_door();
        match self.session.phase {
            _ if self.has_ended => Verdict::Refused,
            Phase::Finalized => Verdict::Admitted,
            Phase::Outside if !is_through_door => Verdict::Admitted,
            _ if !is_through_door && self.connection.socket().is_some() => Verdict::Child,
            _ => Verdict::Refused,
        }
    }
}

/// Puts the id that the kernel gives for a report's sender in place of its own.
fn with_process(report: String, process: Option<i32>) -> String {
    let parts = report.split_once(" pid=").and_then(|(head, rest)| Some((head, rest.split_once(' ')?.1)));
    match parts.zip(process) {
        Some(((head, rest), process)) => format!("{head} pid={process} {rest}"),
        None => report,
    }
}

impl Server {
    pub fn new(job: &Rc<Job>, ranks: u32) -> io::Result<Self> {
        let mut space =
            Space::new(job.name.clone(), job.universe_size, placement::process_mapping(&job.placement));
        space.keeps_going = job.keeps_going;
        job.values.iter().for_each(|(key, value)| space.store(key.clone(), value.clone()));
        space.commit();
        let poller = Poller::new()?;
        Ok(Self {
            poller,
            job: job.clone(),
            space,
            clients: Vec::new(),
            door: None,
            ranks,
            in_barrier: 0,
            is_stopping: false,
            reports: Vec::new(),
            boards: None,
        })
    }

    /// Adds the next client, and gives its end of the socket.
    pub fn connect(&mut self, rank: Rank, app: usize) -> io::Result<OwnedFd> {
        let (ours, theirs) = UnixStream::pair()?;
        self.add(rank, app, ours.into()).map(|()| theirs.into())
    }

    /// The variable by which a rank knows its end of the socket, and can do without it. Most need neither, so a host
    /// that allows no door goes without.
    pub fn ticket(&mut self, rank: Rank, socket: &OwnedFd) -> Option<CString> {
        self.door = self.door.take().or_else(|| Door::open(&self.poller).ok());
        let (door, inode) = (self.door.as_ref()?.secrets, nix::sys::stat::fstat(socket).ok()?.st_ino);
        let ticket = DoorTicket { rank: rank.number, descriptor: PMI_FD as u32, inode, door };
        Some(sys::c_string(format!("{VARIABLE}={ticket}")))
    }

    /// Adds the next client, which has its end of `socket` already.
    pub fn add(&mut self, rank: Rank, app: usize, socket: OwnedFd) -> io::Result<()> {
        let socket = sys::nonblocking(socket)?;
        self.poller.add(&socket, self.clients.len())?;
        self.clients.push(Client {
            rank,
            connection: Connection::new(socket),
            has_ended: false,
            session: Session::new(app, self.boards.as_ref().map(|boards| boards.plan(self.clients.len()))),
            unsent: Outbox::default(),
            is_owed_board: false,
        });
        Ok(())
    }

    pub fn is_connected(&self, client: usize) -> bool {
        self.clients[client].connection.socket().is_some()
    }

    /// Keeps news of some children for when their parent asks, if it is on this host.
    pub fn note(&mut self, ticket: Ticket, news: News) {
        if let Some(client) = self.clients.iter_mut().find(|client| client.rank == ticket.rank) {
            client.session.note(ticket.number, news);
        }
    }

    /// Passes on the head's answer about a name, if `rank` is on this host.
    pub fn answer(&mut self, rank: Rank, answer: &NameAnswer) {
        if let Ok(client) = self.clients.binary_search_by_key(&rank, |client| client.rank) {
            self.clients[client].session.answer(answer);
            self.flush(client);
        }
    }

    pub fn announce_deaths(&mut self, ranks: &[Rank], is_cut_off: bool) {
        let notices = self.space.note_deaths(ranks, is_cut_off);
        for client in 0..self.clients.len() {
            if self.clients[client].session.watches_deaths {
                self.clients[client].session.replies.push_str(&notices);
                self.flush(client);
            }
        }
    }

    pub fn phase(&self, client: usize) -> Phase {
        self.clients[client].session.phase
    }

    /// What can be said of a running client without a report.
    pub fn sighting(&self, client: usize) -> Sighting {
        let session = &self.clients[client].session;
        match session.phase {
            Phase::Outside => Sighting::BeforeInit,
            Phase::InBarrier if !session.has_joined => Sighting::InInit,
            Phase::Finalized => Sighting::Finalized,
            _ => Sighting::Silent,
        }
    }

    pub fn store(&mut self, key: String, value: String) {
        self.space.store(key, value);
    }

    pub fn release(&mut self) {
        self.space.commit();
        self.in_barrier = 0;
        for client in 0..self.clients.len() {
            self.clients[client].session.leave_barrier();
            self.flush(client);
        }
    }

    pub fn serve(&mut self, messages: &mut Vec<Up>) {
        for client in self.poller.ready::<256>() {
            if client == DOOR {
                self.answer_door(messages);
                continue;
            }
            // A client that does not read its replies is not listened to.
            if self.clients[client].unsent.is_empty() {
                self.read(client, messages);
            }
            self.flush(client);
        }
    }

    fn answer_door(&mut self, messages: &mut Vec<Up>) {
        let Some(mut door) = self.door.take() else { return };
        for (number, caller) in door.knocks(&self.poller) {
            let client = self.clients.binary_search_by_key(&number, |client| client.rank.number).ok();
            let verdict = client.map_or(Verdict::Refused, |client| {
                // The program before it in a script may just have ended.
                self.catch_up_with(client, messages);
                self.clients[client].verdict()
            });
            door.answer(&caller, verdict);
            match client.filter(|_| verdict == Verdict::Admitted) {
                Some(client) => {
                    self.poller.await_room(&caller, client, false);
                    self.clients[client].connection.switch_to(Some(caller), &self.poller);
                }
                None => self.poller.remove(caller),
            }
        }
        self.door = Some(door);
    }

    /// Takes in all that has been sent so far, as far as a socket can hold it.
    pub fn catch_up(&mut self, messages: &mut Vec<Up>) {
        (0..self.clients.len()).for_each(|client| self.catch_up_with(client, messages));
    }

    fn catch_up_with(&mut self, client: usize, messages: &mut Vec<Up>) {
        for _ in 0..READS_TO_CATCH_UP {
            if !self.clients[client].unsent.is_empty() || !self.read(client, messages) {
                break;
            }
            self.flush(client);
        }
    }

    /// Takes in the last words of a rank that has ended.
    pub fn disconnect(&mut self, client: usize, messages: &mut Vec<Up>) {
        // Reports may come before them.
        (0..READS_TO_CATCH_UP).find(|_| !self.read(client, messages));
        self.clients[client].connection.switch_to(None, &self.poller);
        self.close(client, messages);
        self.clients[client].has_ended = true;
        self.boards.iter_mut().for_each(|boards| boards.note_end(client));
    }

    fn close(&mut self, client: usize, messages: &mut Vec<Up>) {
        self.clients[client].connection.hang_up(&self.poller);
        self.withdraw_names(client, messages);
    }

    fn withdraw_names(&mut self, client: usize, messages: &mut Vec<Up>) {
        let Client { rank, session, .. } = &mut self.clients[client];
        messages.extend(std::mem::take(&mut session.has_published).then_some(Up::Withdrawn { rank: *rank }));
    }

    /// Reads once, and tells whether there may be more.
    fn read(&mut self, client: usize, messages: &mut Vec<Up>) -> bool {
        let (Client { rank, connection, session, .. }, mut buffer) = (&mut self.clients[client], [0; 4096]);
        let Some(bytes) = connection.read(&mut buffer, &self.poller) else {
            return false;
        };
        let (rank, mut events) = (*rank, Vec::new());
        let outcome = session.receive(bytes, &mut self.space, &mut events);
        let mut failure =
            outcome.err().map(|fault| Failure::launch(format!("{} {fault}", self.job.who(rank))));
        for event in events {
            match event {
                Event::Put { key, value } => messages.push(Up::Put { key, value }),
                Event::Began => {
                    self.boards.iter_mut().for_each(|boards| boards.begin(client, messages));
                    self.clients[client].is_owed_board = true;
                }
                Event::Reported { line } => {
                    let connection = &mut self.clients[client].connection;
                    connection.name_senders();
                    self.reports.push((client, with_process(line, connection.sender)));
                }
                Event::Name { request } => messages.push(Up::Name { rank, request }),
                Event::Entered if self.job.keeps_going => messages.push(Up::Arrived { rank }),
                Event::Entered => messages.extend(self.enter_barrier()),
                Event::Evict { rank: evicted, job } => {
                    messages.push(Up::Evict { rank: evicted, job, by: rank })
                }
                Event::Identified { job } => messages.push(Up::Identified { job }),
                Event::Spawn { number, request } => {
                    messages.push(Up::Spawn { ticket: Ticket { rank, number }, request })
                }
                Event::Verdict { number, keeps } => {
                    messages.push(Up::Verdict { ticket: Ticket { rank, number }, keeps })
                }
                Event::Aborted { code, explained } => {
                    failure = Some(Failure::aborted(&self.job.who(rank), code, explained));
                }
                Event::RanOpenMpi => {
                    failure = Some(Failure::launch(format!("{} {BUILT_FOR_OPEN_MPI}", self.job.who(rank))));
                }
            }
        }
        if bytes.is_empty() || failure.is_some() {
            self.close(client, messages);
        } else if self.phase(client) == Phase::Finalized {
            self.withdraw_names(client, messages);
        }
        messages.extend(failure.and_then(|failure| match self.is_stopping {
            false => Some(Up::Failed { failure }),
            true => (failure.blame == Blame::Abort).then_some(Up::Crashed { line: failure.line }),
        }));
        !bytes.is_empty()
    }

    fn enter_barrier(&mut self) -> Option<Up> {
        self.in_barrier += 1;
        match self.in_barrier {
            1 => Some(Up::Entered { ranks: 1 }),
            all if all == self.ranks => Some(Up::Entered { ranks: all - 1 }),
            _ => None,
        }
    }

    fn flush(&mut self, client: usize) {
        let Client { connection, session, unsent, is_owed_board, .. } = &mut self.clients[client];
        let Some(socket) = connection.socket() else { return };
        let was_blocked = !unsent.is_empty();
        let replies = std::mem::take(&mut session.replies);
        let boards = self.boards.as_ref().filter(|_| std::mem::take(is_owed_board) && !was_blocked);
        unsent.push(
            &replies.as_bytes()[boards.map_or(0, |boards| boards.send_with(socket, replies.as_bytes()))..],
        );
        unsent.flush(socket);
        if was_blocked == unsent.is_empty() {
            self.poller.await_room(socket, client, !was_blocked);
        }
    }
}
