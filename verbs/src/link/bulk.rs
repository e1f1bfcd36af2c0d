//! Users' buffers that are lent for bulk moves: the receiver's card reads the sender's.
//!
//! An ordinary buffer is registered for one move. A [`Registered`](crate::Registered) one keeps a registration
//! that no peer can use, and each offer binds a window to its part; the reader revokes that when it is done.
//! A ticket is an address, and a key with a flag above it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use dunlin_core::transport::{Region, Ticket, Transfer};

use super::sender::{Outbox, Purpose, Sender};
use crate::address::Address;
use crate::device::Setup;
use crate::memory::kept;
use crate::sys::{Access, Payload, Registration, Window};

/// Beyond this many at once, in each direction of a link, messages go in frames.
const MAX_MOVES: usize = 64;
/// Memory that stays registered is read in place from this length, if others are not from less.
const KEPT_ZERO_COPY: usize = 32 << 10;
/// The most that ConnectX cards bind.
const LONGEST_WINDOW: usize = 1 << 31;
const IS_WINDOW: u64 = 1 << 32;

/// A window, which is dropped before the registration that it is bound to.
struct Binding {
    window: Window,
    _block: Arc<Registration>,
    /// The request that binds it, until that is complete. It would fail if the window went first.
    request: Option<u32>,
    is_withdrawn: bool,
}

/// Dropping it revokes the key.
enum Exposure {
    Whole { _registration: Registration },
    Part(Binding),
}

struct Offer {
    key: u32,
    exposure: Exposure,
}

enum Pin {
    Once(Registration),
    Kept(Arc<Registration>),
}

struct Fetch {
    target: Region,
    pin: Pin,
    ticket: Ticket,
    transfer: Transfer,
    /// How many bytes have been asked for, and by how many reads that are still in flight.
    asked: usize,
    reads: u8,
}

/// What one link lends to its peer. It must be dropped before the queue pair, which windows refer to.
pub(super) struct Offers {
    standing: Vec<Offer>,
    spare: Vec<Window>,
    /// How many windows wait for their requests.
    binding: usize,
}

/// Registers a buffer for one move, if that pays. Notes whether the limit on locked memory forbade it.
///
/// # Safety
///
/// `region` must stay lent, for this access, until the result is dropped.
unsafe fn register(
    setup: &Setup,
    region: Region,
    access: Access,
    is_short: &mut bool,
) -> Option<Registration> {
    setup.zero_copy.filter(|&least| region.len() >= least)?;
    // SAFETY: the caller's promise.
    let made = unsafe { Registration::new(&setup.domain, region.start(), region.len(), access) };
    made.inspect_err(|error| *is_short |= error.kind() == io::ErrorKind::OutOfMemory).ok()
}

fn kept_registration(setup: &Setup, region: Region) -> Option<Arc<Registration>> {
    setup.zero_copy.filter(|&least| region.len() >= least.min(KEPT_ZERO_COPY))?;
    kept::registration(&setup.domain, region)
}

impl Offers {
    pub fn new() -> Self {
        Self { standing: Vec::with_capacity(MAX_MOVES), spare: Vec::with_capacity(MAX_MOVES), binding: 0 }
    }

    /// `source` stays readable until `withdraw`, or until `self` is dropped.
    pub fn add(
        &mut self,
        sender: &mut Sender,
        outbox: &mut Outbox,
        setup: &Setup,
        path: &Address,
        source: Region,
        is_short: &mut bool,
    ) -> Option<Ticket> {
        if self.standing.len() == MAX_MOVES || source.is_empty() || path.reads == 0 {
            return None;
        }
        let may_bind = path.has_windows && source.len() <= LONGEST_WINDOW;
        let offer = may_bind.then(|| self.bind(sender, outbox, setup, source)).flatten().or_else(|| {
            // SAFETY: the offer, which owns the registration, is gone by the time that the loan ends.
            let registration = unsafe { register(setup, source, Access::RemoteRead, is_short) }?;
            Some(Offer {
                key: registration.remote_key,
                exposure: Exposure::Whole { _registration: registration },
            })
        })?;
        let flag = if matches!(offer.exposure, Exposure::Part(_)) { IS_WINDOW } else { 0 };
        let ticket = Ticket([source.start().addr() as u64, flag | u64::from(offer.key)]);
        self.standing.push(offer);
        Some(ticket)
    }

    fn bind(
        &mut self,
        sender: &mut Sender,
        outbox: &mut Outbox,
        setup: &Setup,
        source: Region,
    ) -> Option<Offer> {
        // The second request is the frame that carries the ticket.
        let block = sender.has_room(outbox, 2).then(|| kept_registration(setup, source))??;
        let mut window = self.spare.pop().or_else(|| Window::new(&setup.domain).ok())?;
        // SAFETY: a spare window has been revoked. This one is revoked or dropped by `withdraw`, or else
        // just after it by `note_completions`; its block stays pinned until then, and is only read.
        let bind = |pair: &mut crate::sys::QueuePair, request, _: &Outbox| unsafe {
            pair.bind(request, &mut window, source, &block)
        };
        let key = sender.request(outbox, Purpose::Awaited, bind).ok()?;
        self.binding += 1;
        let binding =
            Binding { window, _block: block, request: Some(sender.last_posted()), is_withdrawn: false };
        Some(Offer { key, exposure: Exposure::Part(binding) })
    }

    pub fn withdraw(&mut self, Ticket([_, key]): Ticket) {
        let Some(index) = self.standing.iter().position(|offer| offer.key == key as u32) else { return };
        match &mut self.standing[index].exposure {
            Exposure::Part(binding) if binding.request.is_some() => binding.is_withdrawn = true,
            _ => drop(self.standing.swap_remove(index)),
        }
    }

    /// For a queue pair that has stopped.
    pub fn clear(&mut self) {
        self.standing.clear();
        self.binding = 0;
    }

    /// The peer has revoked a window, which can be bound again.
    pub fn note_revocation(&mut self, key: u32) {
        let Some(index) = self.standing.iter().position(|offer| offer.key == key) else { return };
        if let Exposure::Part(binding) = self.standing.swap_remove(index).exposure {
            self.binding -= usize::from(binding.request.is_some());
            self.spare.push(binding.window);
        }
    }

    pub fn note_completions(&mut self, sender: &Sender) {
        if self.binding == 0 {
            return;
        }
        self.standing.retain_mut(|offer| {
            let Exposure::Part(binding) = &mut offer.exposure else { return true };
            let has_ended = binding.request.take_if(|&mut number| !sender.is_in_flight(number)).is_some();
            self.binding -= usize::from(has_ended);
            !(has_ended && binding.is_withdrawn)
        });
    }
}

/// What one link reads from its peer, oldest first. It must be dropped after the queue pair, and before its
/// peer's loss is reported.
pub(super) struct Fetches {
    queue: VecDeque<Fetch>,
    /// How many of them have been asked for in full.
    asked: usize,
    reads: u8,
    /// The last ticket that was declined and revoked. The engine tries again if its reply finds no room.
    spent: Option<Ticket>,
}

fn revoke(sender: &mut Sender, outbox: &mut Outbox, Ticket([_, key]): Ticket) -> io::Result<()> {
    // If this is left out, the window's owner has the kernel do it.
    if key & IS_WINDOW == 0 || !sender.has_room(outbox, 1) {
        return Ok(());
    }
    sender.request(outbox, Purpose::Small, |pair, request, _| {
        pair.send(request, Payload::Revocation(key as u32))
    })
}

impl Fetches {
    pub fn new() -> Self {
        Self { queue: VecDeque::with_capacity(MAX_MOVES), asked: 0, reads: 0, spent: None }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn has_unasked(&self) -> bool {
        self.asked < self.queue.len()
    }

    /// `target` stays writable until `complete_read` returns its transfer, or until `self` is dropped.
    pub fn add(
        &mut self,
        setup: &Setup,
        ticket: Ticket,
        target: Region,
        transfer: Transfer,
        is_short: &mut bool,
    ) -> bool {
        let Ticket([address, key]) = ticket;
        let is_valid = key < 2 * IS_WINDOW && address.checked_add(target.len() as u64).is_some();
        if !is_valid || self.spent == Some(ticket) || target.is_empty() || self.queue.len() == MAX_MOVES {
            return false;
        }
        let pin = kept_registration(setup, target).map(Pin::Kept).or_else(|| {
            // SAFETY: the fetch, which owns the registration, is gone by the time that the loan ends.
            unsafe { register(setup, target, Access::Local, is_short) }.map(Pin::Once)
        });
        pin.map(|pin| self.queue.push_back(Fetch { target, pin, ticket, transfer, asked: 0, reads: 0 }))
            .is_some()
    }

    /// Spares the sender of a declined offer a system call.
    pub fn decline(&mut self, sender: &mut Sender, outbox: &mut Outbox, ticket: Ticket) -> io::Result<()> {
        let is_window = ticket.0[1] >> 32 == 1;
        if !is_window || self.spent.replace(ticket) == Some(ticket) {
            return Ok(());
        }
        revoke(sender, outbox, ticket)
    }

    /// Posts as many reads as the cards take at once; one more would hold up the frames behind it.
    pub fn ask(&mut self, sender: &mut Sender, outbox: &mut Outbox, path: &Address) -> io::Result<bool> {
        let before = self.reads;
        while self.reads < path.reads && sender.has_room(outbox, 1) {
            let Some(fetch) = self.queue.get_mut(self.asked) else { break };
            let len = (fetch.target.len() - fetch.asked).min(path.longest_read as usize);
            let (address, key) = (fetch.ticket.0[0] + fetch.asked as u64, fetch.ticket.0[1] as u32);
            let registration = match &fetch.pin {
                Pin::Once(registration) => registration,
                Pin::Kept(registration) => &**registration,
            };
            // SAFETY: the part lies within the target, which is lent until its last read is complete, or
            // until the queue pair has been dropped.
            sender.request(outbox, Purpose::Read, |pair, request, _| unsafe {
                pair.read(
                    request,
                    Region::new(fetch.target.start().add(fetch.asked), len),
                    registration,
                    address,
                    key,
                )
            })?;
            fetch.asked += len;
            fetch.reads += 1;
            self.reads += 1;
            self.asked += usize::from(fetch.asked == fetch.target.len());
        }
        Ok(self.reads > before)
    }

    /// Counts the oldest read, and returns the transfer that it ends. The key is revoked ahead of any frame
    /// that tells the sender so.
    pub fn complete_read(
        &mut self,
        sender: &mut Sender,
        outbox: &mut Outbox,
    ) -> io::Result<Option<Transfer>> {
        let Some(fetch) = self.queue.front_mut() else { return Ok(None) };
        self.reads -= 1;
        fetch.reads -= 1;
        if fetch.reads > 0 || self.asked == 0 {
            return Ok(None);
        }
        let (ticket, transfer) = (fetch.ticket, fetch.transfer);
        self.queue.pop_front();
        self.asked -= 1;
        revoke(sender, outbox, ticket).map(|()| Some(transfer))
    }
}
