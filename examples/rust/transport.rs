//! A transport of one's own, and a job of four threads that runs over it. docs/transports.md walks through it.
//!
//! Each pair of ranks shares a Unix socket that keeps packets whole and in order. A packet is a frame or a goodbye.

use std::error::Error;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, thread};

use dunlin::reduce::Sum;
use dunlin::transport::{Loss, Peer, Sent, Sink, Transport, Wake};
use dunlin::{Job, Mpi, Rank, Settings};
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};

const FRAME_LIMIT: usize = 8192;

/// The first byte of a packet.
const FRAME: u8 = 0;
const GOODBYE: u8 = 1;

struct Link {
    socket: OwnedFd,
    /// A packet that the socket had no room for. Until it has left, the link is full.
    queued: Option<Vec<u8>>,
    has_said_goodbye: bool,
}

struct Sockets {
    /// By peer. There is none to this rank itself, or to a peer that is lost.
    links: Vec<Option<Link>>,
    /// It is readable when any socket is.
    all_sockets: OwnedFd,
}

impl Link {
    /// Returns whether the packet has left. After any other error than a lack of room, a read finds the socket's end.
    fn write(&self, packet: &[u8]) -> bool {
        net::send(&self.socket, packet, SendFlags::NOSIGNAL).is_ok()
    }

    /// Sends what is queued, and takes at most one packet. Returns whether it did either, or how the peer went.
    fn poll(&mut self, peer: Peer, sink: &mut impl Sink) -> Result<bool, Loss> {
        let has_drained = self.queued.as_ref().is_some_and(|packet| self.write(packet));
        if has_drained {
            self.queued = None;
            sink.drained(peer);
        }
        let mut space = [0; 1 + FRAME_LIMIT];
        match rustix::io::read(&self.socket, &mut space).map(|len| &space[..len]) {
            Ok([FRAME, frame @ ..]) => _ = sink.frame(peer, frame),
            Ok([GOODBYE]) => return Err(Loss::Left),
            Ok([_, ..]) => return Err(Loss::Garbled),
            Err(Errno::AGAIN) => return Ok(has_drained),
            // Linux reports a reset ahead of the packets that came before it.
            Err(Errno::CONNRESET | Errno::INTR) => {}
            // A peer answers our goodbye by closing its socket.
            Ok([]) | Err(_) => return Err(if self.has_said_goodbye { Loss::Left } else { Loss::Died }),
        }
        Ok(true)
    }
}

impl Transport for Sockets {
    fn frame_limit(&self, _: Peer) -> usize {
        FRAME_LIMIT
    }

    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        let Some(link @ Link { queued: None, .. }) = &mut self.links[peer.index()] else { return Sent::Full };
        let mut packet = vec![FRAME; 1 + len];
        fill(&mut packet[1..]);
        if link.write(&packet) {
            return Sent::Gone;
        }
        // Once `fill` has run, the frame is ours to deliver.
        link.queued = Some(packet);
        Sent::Queued
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut has_worked = false;
        for (place, peer) in self.links.iter_mut().zip((0..).map(Peer)) {
            let Some(link) = place else { continue };
            has_worked |= link.poll(peer, sink).unwrap_or_else(|loss| {
                *place = None;
                sink.lost(peer, loss);
                true
            });
        }
        has_worked
    }

    fn prepare_sleep(&mut self) -> Wake {
        // The descriptor tells of arrivals, but not of room for a packet that waits.
        let is_any_full = self.links.iter().flatten().any(|link| link.queued.is_some());
        if is_any_full { Wake::Unknown } else { Wake::Descriptor(self.all_sockets.as_raw_fd()) }
    }

    fn leave(&mut self) -> bool {
        for link in
            self.links.iter_mut().flatten().filter(|link| link.queued.is_none() && !link.has_said_goodbye)
        {
            link.has_said_goodbye = true;
            link.queued = (!link.write(&[GOODBYE])).then(|| vec![GOODBYE]);
        }
        self.links.iter().flatten().all(|link| link.queued.is_none())
    }
}

/// One transport for each rank of a job.
fn connect(ranks: usize) -> io::Result<Vec<Sockets>> {
    let mut job = Vec::new();
    for rank in 0..ranks {
        let all_sockets = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        job.push(Sockets { links: (0..ranks).map(|_| None).collect(), all_sockets });
        for other in 0..rank {
            let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
            let (near, far) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
            for (owner, peer, socket) in [(rank, other, near), (other, rank, far)] {
                let Sockets { links, all_sockets } = &mut job[owner];
                epoll::add(all_sockets, &socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
                links[peer] = Some(Link { socket, queued: None, has_said_goodbye: false });
            }
        }
    }
    Ok(job)
}

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Rank 0 hands out a megabyte of numbers. Each rank adds up a share, and all learn the total.
fn run(job: Job, transport: Sockets) -> Outcome<u64> {
    let mpi = Mpi::with_transport(&Settings::default(), job, transport)?;
    let world = mpi.world();
    let mut numbers =
        Vec::from_iter((1..=1 << 17).map(|number| if job.rank == Rank(0) { number } else { 0u64 }));
    world.broadcast(&mut numbers, Rank(0)).run()?;
    let share: u64 = numbers.iter().skip(job.rank.index()).step_by(job.size as usize).sum();
    Ok(world.all_reduce_value(share, Sum)?)
}

fn run_job(ranks: u32) -> Outcome<Vec<u64>> {
    let start = |(transport, rank)| {
        let mut job = Job::new(Rank(rank), ranks);
        job.segment = 64 << 10;
        thread::spawn(move || run(job, transport))
    };
    let threads = Vec::from_iter(connect(ranks as usize)?.into_iter().zip(0..).map(start));
    threads.into_iter().map(|thread| thread.join().expect("no rank panics")).collect()
}

fn main() -> Outcome<()> {
    println!("the ranks' totals are {:?}", run_job(4)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use dunlin_backends::conformance_tests;

    use super::{connect, run_job};

    conformance_tests!(frames: |ranks| connect(ranks).unwrap());
    conformance_tests!(goodbye: |ranks| connect(ranks).unwrap());
    conformance_tests!(death: |ranks| connect(ranks).unwrap());

    #[test]
    fn every_rank_gets_the_total() {
        assert_eq!(run_job(4).unwrap(), [(1 << 16) * ((1 << 17) + 1); 4]);
    }
}
