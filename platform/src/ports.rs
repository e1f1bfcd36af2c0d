//! Jobs that join each other.
//!
//! The roots of two groups find each other, through a [`Port`] as a rule, and so get a `line`. Over that the
//! groups hold a `join`, which links every member of one to every member of the other.

mod deadline;
mod error;
mod invitation;
mod join;
mod joining;
mod line;
mod lobby;
mod name;
mod parting;
mod port;
mod record;
#[cfg(test)]
mod tests;
#[allow(unsafe_code)]
mod waiting;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

pub(crate) use self::deadline::Deadline;
pub use self::error::PortError;
pub(crate) use self::invitation::Invitation;
use self::join::{Join, Purpose, Role};
pub use self::joining::Joining;
use self::line::Line;
pub use self::lobby::Lobby;
pub use self::port::Port;
pub(crate) use self::waiting::bridge_raw;
use self::waiting::{WaitMode, to_end};
use crate::local_socket::host_key;
use crate::{Communicator, Mpi, Rank, Tag};

fn draw<const N: usize>() -> Result<[u8; N], PortError> {
    dunlin_uring_tcp::random().map_err(PortError::cannot("draw random numbers"))
}

/// `None` if it is too far off to tell from never.
fn deadline_after(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout.filter(|timeout| timeout.as_secs() < u32::MAX.into())?)
}

/// Joining other jobs. Each call that takes a communicator is a collective of all its ranks, and panics if
/// it belongs to another `Mpi`. While one blocks, pending operations and other threads go on.
impl Mpi {
    /// Opens a port, at which other jobs can [`connect`](Self::connect) to this one, from any host.
    ///
    /// ```no_run
    /// use dunlin::{Rank, Tag};
    ///
    /// let mpi = dunlin::init()?;
    /// let port = mpi.open_port()?;
    /// println!("{}", port.name());
    /// loop {
    ///     let client = mpi.accept(&mpi.self_comm(), Rank(0), Some(&port), None)?;
    ///     client.send(b"hello", Rank(0), Tag(0)).run()?;
    ///     mpi.disconnect(client)?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open_port(&self) -> Result<Port, PortError> {
        self.open_port_for(false)
    }

    fn open_port_for(&self, is_one_host: bool) -> Result<Port, PortError> {
        let token = self.with_external_peers(|external| external.ports.clone())?;
        Port::open(&self.policy().tcp_for(is_one_host), token)
    }

    /// Waits for the next group that connects to `port`, and returns an intercommunicator with it.
    ///
    /// `port` and `timeout` count only on `root`. With no timeout it waits for as long as it takes. A caller that falls
    /// silent for five seconds is hung up on if another is waiting or the time is up, with [`PortError::PeerLost`].
    pub fn accept<'m>(
        &'m self,
        comm: &Communicator<'m>,
        root: Rank,
        port: Option<&Port>,
        timeout: Option<Duration>,
    ) -> Result<Communicator<'m>, PortError> {
        let deadline = deadline_after(timeout);
        self.accept_until(comm, root, port, [deadline; 2])
    }

    /// See [`Port::answer`] for the deadlines.
    pub(crate) fn accept_until<'m>(
        &'m self,
        comm: &Communicator<'m>,
        root: Rank,
        port: Option<&Port>,
        [to_call, to_finish]: [Option<Instant>; 2],
    ) -> Result<Communicator<'m>, PortError> {
        let mode = WaitMode::blocking(self).minding(comm);
        let join = Join::new(mode, comm, root, Role::Accepts, Purpose::Intercommunicator)?;
        Ok(to_end(join.hold(Port::answer(port, mode, to_call, to_finish)))?.link)
    }

    /// Waits until the port with this name accepts, and returns an intercommunicator with its group.
    ///
    /// `port` and `timeout` count only on `root`. With no timeout, [`connect_timeout`](crate::Settings::connect_timeout)
    /// applies.
    pub fn connect<'m>(
        &'m self,
        comm: &Communicator<'m>,
        root: Rank,
        port: &str,
        timeout: Option<Duration>,
    ) -> Result<Communicator<'m>, PortError> {
        let mode = WaitMode::blocking(self).minding(comm);
        let join = Join::new(mode, comm, root, Role::Connects, Purpose::Intercommunicator)?;
        Ok(to_end(join.hold(port::call(mode, port, timeout)))?.link)
    }

    /// An intercommunicator with the process at the other end of a connected stream socket, which makes the
    /// same call. Nothing else may be in flight on the socket, and nothing is when this returns.
    pub fn connect_over(&self, socket: BorrowedFd<'_>) -> Result<Communicator<'_>, PortError> {
        let (line, alone) = (Line::over_socket(socket, WaitMode::blocking(self))?, self.self_comm());
        let join =
            Join::new(WaitMode::blocking(self), &alone, Rank(0), Role::Equal, Purpose::Intercommunicator)?;
        Ok(to_end(join.hold(async { Ok(line) }))?.link)
    }

    /// [`Communicator::bridge`] for groups that span jobs, with an error that says more.
    #[doc(hidden)]
    pub fn bridge_jobs<'m>(
        &'m self,
        comm: &Communicator<'m>,
        leader: Rank,
        (over, far_leader, tag): (crate::raw::CommId, Rank, Tag),
    ) -> Result<Communicator<'m>, PortError> {
        let join =
            Join::new(WaitMode::blocking(self), comm, leader, Role::Equal, Purpose::Intercommunicator)?;
        let pair =
            async { Ok(Line::Pair(self.make_comm(|engine| engine.pair_over(over, far_leader, tag))?)) };
        Ok(to_end(join.hold(pair))?.link)
    }

    /// The lowest rank of `comm` on this process's host, whichever jobs the ranks are of.
    #[doc(hidden)]
    pub fn host_in(&self, comm: &Communicator<'_>) -> crate::Result<u32> {
        let merged = comm.remote_size().map(|_| comm.merge(false)).transpose()?;
        let all = merged.as_ref().unwrap_or(comm);
        let (here, mut hosts) = (host_key(), vec![0; all.size() as usize]);
        all.all_gather(&here, &mut hosts[..]).run()?;
        Ok(hosts.iter().position(|&host| host == here).unwrap_or(0) as u32)
    }
}
