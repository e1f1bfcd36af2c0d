//! The transport between the processes of one Linux host.

use core::ptr;
use std::boxed::Box;
use std::io;
use std::os::fd::AsRawFd;

use dunlin_core::transport::{
    Direction, FRAGMENT_HEADER, MIN_FRAME_LIMIT, MemoryOf, Peer, Region, RemoteKey, RemoteMemory, Sent, Sink,
    Span, Transfer, Transport, Wake,
};

use crate::control::{Bell, BellFlags};
use crate::endpoint::Endpoint;
use crate::host::Host;
use crate::slot::{Help, Label, Staged};

#[allow(unsafe_code)]
mod arena;
mod copy;
mod doorbell;
mod identity;
mod moves;
mod registration;
#[allow(unsafe_code)]
mod segment;
mod spans;
#[allow(unsafe_code)]
mod sys;

use copy::Copier;
pub use doorbell::Doorbell;
use identity::Neighbours;
use moves::{FIRST_FRAGMENT_BYTES, FRAGMENT_BYTES, Fragment};
pub use segment::Segment;
pub use sys::{cannot_shrink, sealed_memfd};

/// How long a rank only naps after it has told its senders to fence. One of them may just have skipped a
/// fence, and this is far longer than a store takes to be seen.
const NAPPING_MILLISECONDS: u32 = 50;

/// How a rank uses its segment. The ranks of a segment need not agree.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// There are more ranks than cores, or they sleep often for another reason. Senders then pay for a
    /// fence, so that the sleeper need not pay for `membarrier`, and send longer frames where the segment
    /// has the room. Off by default.
    pub crowded: bool,
    /// The rank only polls. It does not register for `membarrier`, by which any sleeper on the machine would
    /// interrupt it, and sends between two such ranks need no fence. If it sleeps after all, sends to it
    /// fence from then on. Off by default.
    pub never_sleeps: bool,
    /// Large messages and windows may be copied between address spaces. When this is off, the rank never
    /// calls `process_vm_readv` or `process_vm_writev`, and no peer calls them on it. On by default.
    pub cross_process_copy: bool,
    /// From this many bytes, the kernel copies a message even if its sender is polling and could stage it in shared
    /// memory. [`MAX_STAGED`](Self::MAX_STAGED) by default, and at most.
    pub min_single_copy: usize,
    /// Where Yama restricts `ptrace`, let this process and its descendants copy to and from this one: the
    /// launcher, as a rule. It replaces any earlier `PR_SET_PTRACER`. None by default.
    pub trusted_ancestor: Option<u32>,
    /// Take rings to busy peers, and so bounce buffers, which both ranks write to in turn. Without them, a memory
    /// checker never finds a peer's data where this rank has put bytes that were not initialised. On by default.
    pub sends_by_ring: bool,
    /// Map every page of the segment now, so that no send or poll takes a page fault. Off by default.
    pub pretouch: bool,
    /// Ask the kernel whether a peer lives only after 2.5 s with no sign of life from it: a frame, or its
    /// [`Doorbell::show_life`]. A death is then noticed that much later. Off by default.
    pub trusts_signs_of_life: bool,
}

impl Options {
    /// A longer message would not leave room in the bulk area, or in a core's cache, for the next.
    pub const MAX_STAGED: usize = registration::PART_BYTES;
}

impl Default for Options {
    fn default() -> Self {
        Self {
            crowded: false,
            never_sleeps: false,
            cross_process_copy: true,
            min_single_copy: Self::MAX_STAGED,
            trusted_ancestor: None,
            sends_by_ring: true,
            pretouch: false,
            trusts_signs_of_life: false,
        }
    }
}

struct Linux {
    neighbours: Neighbours,
    copier: Copier,
    doorbell: Doorbell,
}

impl Host for Linux {
    const STAGES: bool = true;

    type Table<T> = Box<[T]>;

    fn table<T>(len: usize, entry: impl Fn() -> T) -> Box<[T]> {
        (0..len).map(|_| entry()).collect()
    }

    fn wake(&self, peer: Peer, bell: Bell, how: BellFlags) {
        self.doorbell.wake(peer, bell, how);
    }

    fn on_request(&mut self, peer: Peer, help: Help, label: Label) {
        self.copier.on_request(peer, help, label);
    }

    fn take_stale(&mut self, peer: Peer, label: Label) -> Option<Staged> {
        self.copier.take_kept(peer, |kept| kept.record == label.record && kept.serial != label.serial)
    }

    fn keeps(&mut self, peer: Peer, fragment: Staged) -> bool {
        self.copier.keep(peer, fragment)
    }

    #[allow(unsafe_code)]
    fn on_staged(&mut self, peer: Peer, label: Label, bytes: &[u8]) {
        if let Some(target) = self.copier.place_fragment(peer, label, bytes.len()) {
            // SAFETY: it is part of the target of a get that has not been reported, and no longer than `bytes`.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target.start(), target.len()) };
        }
    }

    fn heard_from(&mut self, peer: Peer) {
        self.neighbours.heard_from(peer);
    }

    fn has_died(&mut self, peer: Peer) -> bool {
        self.neighbours.has_died(peer)
    }

    fn closing(&mut self, peer: Peer) {
        self.copier.stop(peer);
    }

    fn stop_copies(&mut self, peer: Peer) -> bool {
        self.copier.stop_records(peer)
    }

    fn lost(&mut self, peer: Peer) {
        self.copier.forget(peer, &mut self.neighbours);
    }

    fn is_forked(&self) -> bool {
        self.neighbours.is_forked()
    }

    fn departing(&mut self) {
        self.copier.stop_all(&mut self.neighbours);
    }
}

/// One rank's [`Transport`] over a [`Segment`]. `Peer(i)` is the rank that attaches as `i`.
///
/// It allocates nothing after [`attach`](Self::attach). Dropping it before [`leave`](Transport::leave)
/// looks like death to its peers.
///
/// ```
/// use dunlin_core::transport::{Peer, Sent, Transport};
/// use dunlin_shm::{Options, Segment, Shm};
///
/// let segment = Segment::create(2)?;
/// let mut first = Shm::attach(segment.clone(), 0, Options::default())?;
/// assert_eq!(first.send(Peer(1), 5, |frame| frame.copy_from_slice(b"hello")), Sent::Gone);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Shm {
    /// Its host holds the segment, and so keeps the region mapped.
    endpoint: Endpoint<'static, Linux>,
    frame_limit: u32,
    by_descriptor: bool,
    /// When it told its senders to fence, if that was lately.
    napping_since: Option<u32>,
}

impl Shm {
    /// Takes the place of rank `index` in the segment, which can be done once. Frames sent to it earlier
    /// are waiting.
    ///
    /// Unless it is `crowded` or `never_sleeps`, this takes some milliseconds in a process that already has several threads.
    pub fn attach(segment: Segment, index: u32, options: Options) -> io::Result<Self> {
        let (rank, layout) = (Peer(index), *segment.layout());
        let host = Linux {
            neighbours: Neighbours::new(segment.clone(), rank, &options)?,
            copier: Copier::new(segment.clone(), rank, &options),
            doorbell: Doorbell::new(segment.clone(), rank)?,
        };
        let mut endpoint = Endpoint::with_host(layout, index, host)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        if let Some(ancestor) = options.trusted_ancestor.filter(|_| options.cross_process_copy) {
            sys::allow_tracing_by(ancestor);
        }
        endpoint.host.neighbours.introduce()?;
        if !options.sends_by_ring {
            endpoint.forgo_rings();
        }
        if options.never_sleeps {
            endpoint.waive_fences(BellFlags::POLLS);
        } else if !options.crowded && layout.geometry.rings != 0 && sys::register_for_membarrier() {
            endpoint.waive_fences(BellFlags::FENCES_FOR_ALL);
        }
        if options.pretouch {
            segment.pretouch();
        }
        let frame_limit = if options.crowded { layout.geometry.frame_limit } else { segment::FRAME_LIMIT };
        Ok(Self { endpoint, frame_limit, by_descriptor: false, napping_since: None })
    }

    /// What this rank sleeps on.
    pub fn doorbell(&self) -> Doorbell {
        self.endpoint.host.doorbell.clone()
    }

    /// What it is attached to.
    pub fn segment(&self) -> Segment {
        self.endpoint.host.neighbours.segment().clone()
    }

    /// Chooses whether [`prepare_sleep`](Transport::prepare_sleep) gives a [`Wake::Descriptor`], to wait on
    /// beside others, or [`Wake::Arranged`] for the faster futex of [`Doorbell::wait`]. It starts with the
    /// futex, and may be changed between sleeps. The descriptor is always the same, and is never to be read.
    pub fn wake_by_descriptor(&mut self, on: bool) -> io::Result<()> {
        if on {
            self.endpoint.host.doorbell.listen()?;
        }
        self.by_descriptor = on;
        Ok(())
    }

    /// Takes the word of whoever has started a peer that its process has ended. The next [`check`](Transport::check) then finds
    /// that, even if the peer never attached.
    pub fn note_death(&mut self, peer: Peer) {
        if self.endpoint.is_open(peer) {
            self.endpoint.host.neighbours.note_death(peer);
        }
    }

    fn may_copy_with(&self, peer: Peer) -> bool {
        self.endpoint.is_open(peer) && self.endpoint.host.neighbours.may_copy_with(peer)
    }

    /// Does one step of this rank's own gets, and of help to its receivers.
    #[inline(never)]
    fn advance_copies(&mut self, has_received: bool, sink: &mut impl Sink) -> bool {
        let has_staged = self.endpoint.host.copier.next_fragment().is_some_and(|it| self.stage(&it, true));
        let Linux { neighbours, copier, doorbell } = &mut self.endpoint.host;
        // Pushing while there is other work would only move it from one busy rank to another.
        copier.advance(neighbours, sink) || has_staged || has_received || copier.push(neighbours, doorbell)
    }

    #[allow(unsafe_code)]
    fn stage(&mut self, fragment: &Fragment, is_matched: bool) -> bool {
        let source = fragment.bytes;
        let was_sent = self.endpoint.stage(fragment.peer, (fragment.label, source.len()), is_matched, |to| {
            // SAFETY: it is part of a region that is still registered, and `to` is as long.
            unsafe { ptr::copy_nonoverlapping(source.start(), to.as_mut_ptr(), to.len()) };
        });
        if was_sent {
            self.endpoint.host.copier.note_staged(fragment);
        }
        was_sent
    }
}

impl Transport for Shm {
    #[inline]
    fn frame_limit(&self, _peer: Peer) -> usize {
        self.frame_limit as usize
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        assert!(len <= MIN_FRAME_LIMIT || len <= self.frame_limit as usize, "frame length out of range");
        self.endpoint.send(peer, len, fill)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let has_received = self.endpoint.receive(sink);
        if self.endpoint.host.copier.is_busy() {
            self.advance_copies(has_received, sink)
        } else {
            has_received
        }
    }

    #[inline(always)]
    fn is_idle(&self) -> bool {
        self.endpoint.is_idle() && !self.endpoint.host.copier.is_busy()
    }

    #[inline(always)]
    fn poll_peer(&mut self, peer: Peer, spin_count: u32, sink: &mut impl Sink) {
        self.endpoint.poll_peer(peer, spin_count, sink);
    }

    #[inline]
    fn fragment_limit(&self, _peer: Peer, bytes: u64) -> usize {
        FRAGMENT_HEADER
            + if bytes > 4 * FRAGMENT_BYTES as u64 { FRAGMENT_BYTES } else { FIRST_FRAGMENT_BYTES }
    }

    #[inline]
    fn send_fragment(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.endpoint.send_fragment(peer, len, fill)
    }

    fn remote_memory(&mut self) -> Option<MemoryOf<'_, Self>> {
        Some(MemoryOf::new(self))
    }

    fn check(&mut self, peer: Peer) {
        self.endpoint.host.neighbours.vouch_for_self();
        self.endpoint.check(peer);
    }

    fn prepare_sleep(&mut self) -> Wake {
        let (how, wake) = if self.by_descriptor || self.endpoint.host.doorbell.always_uses_descriptor() {
            (BellFlags::ON_SOCKET, Wake::Descriptor(self.endpoint.host.doorbell.drained_socket().as_raw_fd()))
        } else {
            (BellFlags::ON_FUTEX, Wake::Arranged)
        };
        // It is refused if a filter has been installed since we attached.
        let is_refused = self.endpoint.set_bell(how) && !sys::membarrier();
        if self.endpoint.demand_fences(if is_refused { BellFlags::FENCES_FOR_ALL } else { BellFlags::POLLS })
        {
            self.napping_since = Some(sys::coarse_milliseconds());
        }
        self.napping_since
            .take_if(|since| sys::coarse_milliseconds().wrapping_sub(*since) > NAPPING_MILLISECONDS);
        if self.endpoint.has_work() || self.endpoint.host.copier.has_work() {
            self.endpoint.host.doorbell.cancel();
            return Wake::Now;
        }
        if self.napping_since.is_some() { Wake::Unknown } else { wake }
    }

    fn disconnect(&mut self, peer: Peer) {
        self.endpoint.disconnect(peer);
    }

    fn abandon(&mut self, peer: Peer) {
        self.endpoint.abandon(peer);
    }

    fn leave(&mut self) -> bool {
        self.endpoint.leave()
    }
}

// SAFETY: our own copies end within the call that makes them, and `copy` and staged gets consist of nothing else. A
// peer copies only a part that it has taken from the move's record, which shows that until the copy has ended. The
// copier reports a get whose target it has named there only when the record shows no such part and has none left to
// give. To give a region up in any other way, it stops the record and then waits until it shows none, or the peer is
// gone. It does that in `deregister`, in `Host::lost` before the endpoint reports a loss of any kind, and in
// `Host::departing`, which the endpoint's drop calls. No region is accepted after either. Peers copy by the id of the
// process that attached, so a forked child accepts no target that they would write to, outside its arena, which it
// shares. Nothing is exposed.
#[allow(unsafe_code)]
unsafe impl RemoteMemory for Shm {
    fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        let offset = self.endpoint.host.copier.offset_in_arena(source);
        let can_move = if offset.is_some() { self.endpoint.is_open(peer) } else { self.may_copy_with(peer) };
        can_move.then(|| self.endpoint.host.copier.register(peer, source, offset))?
    }

    fn announced(&mut self, _peer: Peer, remote_key: RemoteKey) {
        while self.endpoint.host.copier.early_fragment(remote_key).is_some_and(|it| self.stage(&it, false)) {}
    }

    fn deregister(&mut self, peer: Peer, remote_key: RemoteKey) {
        let Linux { neighbours, copier, .. } = &mut self.endpoint.host;
        copier.deregister(peer, remote_key, neighbours);
    }

    fn get(&mut self, peer: Peer, remote_key: RemoteKey, target: Region, transfer: Transfer) -> bool {
        if !self.endpoint.is_open(peer) {
            return false;
        }
        let is_one_way = self.endpoint.has_all_bounces(peer);
        let Linux { neighbours, copier, .. } = &mut self.endpoint.host;
        let Some(request) = copier.get(peer, remote_key, (target, transfer), is_one_way, neighbours) else {
            return false;
        };
        if let Some((help, label)) = request {
            self.endpoint.request(peer, help, label);
            while let Some(fragment) =
                self.endpoint.host.copier.take_kept(peer, |kept| kept.record == label.record)
            {
                self.endpoint.read_staged(peer, fragment);
            }
        }
        true
    }

    fn has_departed(&mut self, peer: Peer) -> bool {
        peer.0 < self.endpoint.host.neighbours.segment().ranks()
            && self.endpoint.host.neighbours.is_gone(peer)
    }

    fn can_copy(&mut self, peer: Peer) -> bool {
        self.endpoint.is_open(peer) && self.endpoint.host.neighbours.can_read_and_write(peer)
    }

    unsafe fn copy(&mut self, peer: Peer, direction: Direction, local: Region, remote: &[Span]) -> bool {
        let is_allowed = self.may_copy_with(peer) && !self.endpoint.host.neighbours.is_forked();
        is_allowed && spans::copy(&mut self.endpoint.host.neighbours, peer, direction, local, remote)
    }
}
