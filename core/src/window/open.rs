//! The beginning and the end of a window. Both are local: the collectives around them are the caller's.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::epoch::{AccessEpoch, Synchronize};
use super::host::{Host, Sharing};
use super::{Result, Window, WindowError, WindowId, Windows};
use crate::comm::CommId;
use crate::matching::ContextKind;
use crate::transport::{Region, Transport};
use crate::{Argument, Engine, Error, Rank};

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// From the program, at the start.
    Created,
    /// From the library.
    Allocated,
    /// From the library, such that all members can load and store all of it.
    Shared,
    /// From the program, piece by piece.
    Dynamic,
}

/// What a member asks of a new window.
#[derive(Clone, Copy, Debug)]
pub struct Exposure {
    /// The same on all members.
    pub flavor: Flavor,
    /// Where its part is, if the window is [created](Flavor::Created).
    pub base: *mut u8,
    /// The bytes of its part.
    pub size: usize,
    /// The bytes of one unit of a displacement.
    pub unit: usize,
    /// What memory from the library must be aligned to: a power of two.
    pub alignment: usize,
    /// Whether the parts of a shared window must follow each other with no gap.
    pub is_contiguous: bool,
}

impl Exposure {
    /// Whether the library finds the memory.
    pub fn allocates(&self) -> bool {
        matches!(self.flavor, Flavor::Allocated | Flavor::Shared)
    }
}

/// What a [`Runtime`](crate::Runtime) has found for a window.
#[derive(Clone, Copy, Debug, Default)]
pub struct WindowMemory {
    /// This member's part, if it [allocates](Exposure::allocates). With `None` the engine's heap gives that.
    pub base: Option<NonNull<u8>>,
    /// What it shares with the other members on its host. Their parts are then in there, if they allocate.
    pub sharing: Option<Sharing>,
    /// The runtime's own.
    pub token: usize,
}

// SAFETY: it only describes memory.
unsafe impl Send for WindowMemory {}
// SAFETY: as above.
unsafe impl Sync for WindowMemory {}

/// What the heap aligns to.
const HEAP_ALIGNMENT: usize = 16;

impl<'m, T: Transport + 'm> Engine<'m, T> {
    /// Opens this member's side of a window, which takes over a communicator that nothing else uses. Once a collective
    /// has shown that all members have done so, each makes it [ready](Self::ready_window).
    ///
    /// # Safety
    ///
    /// Until the window is closed, its part and what it shares must stay valid, and accesses may read and write any
    /// part with any bytes. All members that share a block must give the same number of members, and different places.
    pub unsafe fn open_window(
        &mut self,
        comm: CommId,
        exposure: Exposure,
        found: WindowMemory,
    ) -> Result<WindowId> {
        self.install::<Windows>()?;
        let opened = self.builtin(|service: &mut Windows, cx, _| {
            let (state, Exposure { flavor, size, unit, .. }) = (&mut *cx.0, exposure);
            let members = state.comms.get_intra(comm)?;
            let (context, rank, members) = (members.context(ContextKind::User).0, members.rank, members.size);
            if flavor == Flavor::Shared && found.sharing.map_or(1, |sharing| sharing.members) < members {
                return Err(WindowError::Unshared);
            } else if service.windows.find((context, 0)).is_some() {
                return Err(
                    Error::invalid(Argument::Communicator, "the communicator has a window already").into()
                );
            }
            let needs_heap = exposure.allocates() && found.base.is_none();
            let sizes =
                [found.sharing.map_or(Sharing::header_bytes(1), |_| 0), if needs_heap { size } else { 0 }];
            let leases = sizes.map(|bytes| state.heap.lease_uninit::<u8>(bytes));
            let is_unaligned = needs_heap && exposure.alignment > HEAP_ALIGNMENT;
            if leases.iter().any(Option::is_none) || is_unaligned || service.windows.is_full() {
                leases.into_iter().flatten().for_each(|lease| state.heap.restore(lease));
                return Err(state.heap_full().into());
            }
            let leases = leases.map(Option::unwrap_or_default);
            let [header, part] = leases.each_ref().map(|lease| lease.as_ptr().cast::<u8>());
            let base = if exposure.allocates() { found.base.unwrap_or(part).as_ptr() } else { exposure.base };
            let alone =
                Sharing { block: NonNull::slice_from_raw_parts(header, sizes[0]), members: 1, place: 0 };
            let is_mapped = found.sharing.is_some() && exposure.allocates();
            // SAFETY: the caller's promises, or else the leases, which are kept until the window is closed.
            let (host, memory) = unsafe {
                (Host::new(found.sharing.unwrap_or(alone), rank, is_mapped), Region::new(base, size))
            };
            let part = &host.own().part;
            part.start
                .store(if is_mapped { host.offset_of(base) } else { base.expose_provenance() }, Relaxed);
            part.size.store(size, Relaxed);
            part.unit.store(unit, Relaxed);
            let window = Window {
                comm: comm.0,
                context,
                rank,
                size: members,
                flavor,
                memory,
                unit,
                host,
                uniform: None,
                access: AccessEpoch::None,
                follows_fence: false,
                exposure: None,
                pending: Default::default(),
                fault: None,
                is_revoked: state.comms.is_revoked(comm.0),
                tickets: 0,
                last_immediate: None,
                lanes: Default::default(),
                attachments: Default::default(),
                leases,
            };
            Ok(WindowId(service.windows.insert((context, 0), window).expect("it is not full")))
        });
        opened.expect("the service is installed")
    }
}

impl<T: Transport> Engine<'_, T> {
    /// Makes a window ready for use. `is_uniform` says whether all members have the same size and unit.
    pub fn ready_window(&mut self, id: WindowId, is_uniform: bool) -> Result<()> {
        self.with_window(id, |service, _, _| {
            let window = &mut service.windows[id.0];
            window.host.find_neighbours();
            window.uniform = (is_uniform && window.flavor != Flavor::Dynamic)
                .then_some((window.memory.len(), window.unit));
            Ok(())
        })
    }

    /// A member's part and its unit, if this process can load and store it. [`Rank::NULL`] stands for the first such
    /// member whose part is not empty.
    pub fn window_part(&mut self, id: WindowId, rank: Rank) -> Result<Option<(*mut [u8], usize)>> {
        self.with_window(id, |service, _, _| {
            let window = &service.windows[id.0];
            let part = |place: u32| {
                let part = &window.host.entry(place).part;
                let (start, size) = match window.host.is_mapped {
                    true => (
                        window.host.mapped(part.start.load(Relaxed), part.size.load(Relaxed))?,
                        part.size.load(Relaxed),
                    ),
                    false if place == window.host.place => (window.memory.start(), window.memory.len()),
                    false => return None,
                };
                Some((core::ptr::slice_from_raw_parts_mut(start, size), part.unit.load(Relaxed)))
            };
            match rank {
                // A part that is out of reach may be the first that is not empty.
                Rank::NULL => {
                    let mut known =
                        (0..window.size).map_while(|rank| window.host.place_of(Rank(rank)).and_then(part));
                    Ok(known.find(|(part, _)| !part.is_empty()))
                }
                _ if rank.0 < window.size => Ok(window.host.place_of(rank).and_then(part)),
                _ => Err(Error::NoSuchRank { rank, size: window.size }.into()),
            }
        })
    }

    /// An error unless the window has no open epoch, and no access under way.
    pub fn expect_quiet_window(&mut self, id: WindowId) -> Result<()> {
        self.with_window(id, |service, _, _| {
            let window = &service.windows[id.0];
            window.expect_no_epoch()?;
            let rule = "accesses are still under way; end their epoch first";
            if window.pending.all == 0 { Ok(()) } else { Err(WindowError::Epoch { rank: None, rule }) }
        })
    }

    /// For a window that is to be freed: if a death or a revocation has cut an epoch short, the call that ends it. The window
    /// is revoked then, so that the call waits for no lock.
    pub fn call_to_abandon(&mut self, id: WindowId) -> Option<Synchronize> {
        let found = self.with_window(id, |service, cx, _| {
            let window = &service.windows[id.0];
            let is_doomed = window.is_revoked || cx.0.deaths_in(window.comm).next().is_some();
            Ok(service.closing_call(id.0).filter(|_| is_doomed).map(|call| (window.comm, call)))
        });
        let (comm, call) = found.ok()??;
        self.revoke(CommId(comm)).ok().map(|()| call)
    }

    /// Whether no access is under way.
    pub fn is_window_idle(&mut self, id: WindowId) -> bool {
        self.with_window(id, |service, _, _| Ok(service.windows[id.0].pending.all == 0)) != Ok(false)
    }

    /// What must come before [`close_window`](Self::close_window) if other members may still be using the window. Call it
    /// between polls until it returns `true`: no neighbour is then copying to this member's part, or will again.
    pub fn seal_window(&mut self, id: WindowId) -> Result<bool> {
        self.expect_quiet_window(id)?;
        self.with_window(id, |service, cx, transport| {
            let window = &service.windows[id.0];
            // One that has only been cut off may still go on with its copy.
            Ok(window.host.close().all(|rank| {
                transport
                    .remote_memory()
                    .is_none_or(|mut memory| memory.has_departed(window.peer(cx.0, rank)))
            }))
        })
    }

    /// Closes this member's side of a [quiet](Self::expect_quiet_window) window, and frees its communicator. Later
    /// frames for it are refused, so a collective should first show that all members are done.
    pub fn close_window(&mut self, id: WindowId) -> Result<()> {
        self.expect_quiet_window(id)?;
        self.with_window(id, |service, cx, transport| {
            service.dismiss_holders(cx, id.0);
            let window = &mut service.windows[id.0];
            let (comm, context) = (window.comm, window.context);
            window.host.own().part.closed.store(1, Relaxed);
            if let Some(mut memory) = transport.remote_memory() {
                memory.conceal(context);
            }
            core::mem::take(&mut window.attachments).restore(&mut cx.0.heap);
            core::mem::take(&mut window.leases).into_iter().for_each(|lease| cx.0.heap.restore(lease));
            service.descriptions.retain(|description| description.context != context);
            service.windows.remove(id.0);
            cx.0.free_comm(comm);
            Ok(())
        })
    }
}
