//! Accesses to a neighbour's own memory, which must end whether or not it is in MPI.
//!
//! The transport's copy needs nothing of the target, but a target that is polling answers a frame several times
//! sooner. So an origin *posts* such frames in a *lane*, which counts their bytes. The target carries a frame out only
//! if it can move the lane's claim over it, under its mutex. If the claim stands still, the origin takes that mutex,
//! moves the claim beyond all frames, and copies the rest by itself. It posts no more until they have been answered.

use core::ops::ControlFlow;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::fence;

use super::access::Checked;
use super::attach::{self, Attachment};
use super::host::LANES;
use super::target::{Advance, Op, Step, Target};
use super::update::{Effect, Updater};
use super::{Flavor, Result, Window, WindowError, Windows};
use crate::Rank;
use crate::engine::service::{Cx, Outbox};
use crate::memory::{Id, List};
use crate::transport::{Direction, Loss, Peer, Region, RemoteMemory, Span};

/// A few microseconds, in which a target that spins or yields is sure to look.
pub const POLLS_BEFORE_TAKING_BACK: u32 = 128;
/// Beyond this, one copy by the kernel beats two through a queue.
const MAX_POSTED_COPY: u64 = 32 << 10;
/// What has been fetched atomically cannot be fetched again, so its answer should find room at once.
const MAX_POSTED_FETCHES: u64 = 64 << 10;
/// Positions in a lane wrap around, and must still be comparable.
const MAX_POSTED: u64 = 1 << 30;

const SPANS_PER_COPY: usize = if crate::SMALL_CODE { 8 } else { 256 };

#[derive(Clone, Copy, Default)]
pub struct Lane {
    /// After the last byte that has been posted.
    position: u32,
    target: Option<Id<Target>>,
}

impl Window {
    /// For when nothing is posted to a place. A failure leaves the claim behind, where the next target would find it.
    pub(super) fn free_lane(&mut self, place: u32, has_failed: bool) {
        let lane = &mut self.lanes[place as usize % LANES];
        lane.target = None;
        if has_failed {
            self.host.own().claims[place as usize % LANES].store(lane.position, Relaxed);
        }
    }

    /// The address of an access's lowest byte in a neighbour. `None` if that cannot be told now.
    pub(super) fn locate_near(
        &mut self,
        memory: Option<&mut dyn RemoteMemory>,
        (peer, rank, place): (Peer, Rank, u32),
        access: &Checked,
    ) -> Result<Option<u64>> {
        let part = &self.host.entry(place).part;
        part.expect_open(rank)?;
        let version = part.version.load(Acquire);
        let (start, size) = (part.start.load(Relaxed) as u64, part.size.load(Relaxed));
        if self.flavor != Flavor::Dynamic {
            let offset = access.offset_in(rank, (size as u64, part.unit.load(Relaxed) as u64))?;
            return Ok(Some(start.wrapping_add(offset)));
        }
        let (first, len) = access.target.span();
        let address = access.displacement.wrapping_add(first) as u64;
        if self.attachments.remembers((place, version), address, len) {
            return Ok(Some(address));
        }
        let Some(memory) = memory.filter(|_| version.is_multiple_of(2)) else { return Ok(None) };
        if !memory.can_copy(peer) {
            return Ok(None);
        }
        let mut read = |index, into: &mut [Attachment]| {
            let (len, address) =
                (size_of_val(into), start.wrapping_add((index * size_of::<Attachment>()) as u64));
            // SAFETY: any bytes are valid attachments. The peer's table is only read, and the version tells if it moved.
            unsafe {
                let into = Region::new(into.as_mut_ptr().cast(), len);
                memory.copy(peer, Direction::Read, into, &[Span { address, len }])
            }
        };
        let mut found = Some(Attachment::default());
        let is_attached =
            attach::is_attached((address, len), &|test| access.all_runs(test), &mut |address| {
                found = found.and_then(|_| attach::search(size, address, &mut read));
                found.unwrap_or_default()
            });
        fence(Acquire);
        if part.version.load(Relaxed) != version {
            return Ok(None);
        }
        self.attachments.remember((place, version), found.ok_or_else(|| failed_copy(memory, peer, rank))?);
        if is_attached { Ok(Some(address)) } else { Err(access.outside(rank, None)) }
    }
}

/// A copy can be the first to find its target dead.
fn failed_copy(memory: &mut dyn RemoteMemory, peer: Peer, rank: Rank) -> WindowError {
    if memory.has_departed(peer) {
        WindowError::Lost { rank, loss: Loss::Died }
    } else {
        WindowError::BadMemory(rank)
    }
}

/// Copies the packed bytes of an access from an offset on, in as few calls as it can.
fn copy(
    memory: &mut dyn RemoteMemory,
    (peer, lowest, access): (Peer, u64, &Checked),
    direction: Direction,
    (offset, mut local): (u64, Region),
) -> bool {
    let (mut spans, bytes) =
        (heapless::Vec::<Span, SPANS_PER_COPY>::new(), offset..offset + local.len() as u64);
    let mut copy_spans = |spans: &mut heapless::Vec<Span, SPANS_PER_COPY>| {
        let len = spans.iter().map(|span| span.len).sum();
        // SAFETY: the spans are the access's runs, which are within what the peer has given to the window.
        let is_copied = unsafe { memory.copy(peer, direction, local.part(0..len), spans) };
        local = local.part(len..usize::MAX);
        spans.clear();
        is_copied
    };
    let walk = access.target.visit_runs(bytes, &mut |run| {
        (0..run.count).try_for_each(|row| {
            if spans.is_full() && !copy_spans(&mut spans) {
                return ControlFlow::Break(());
            }
            spans.extend([Span { address: lowest.wrapping_add(run.row(row) as u64), len: run.len as usize }]);
            ControlFlow::Continue(())
        })
    });
    walk.is_continue() && copy_spans(&mut spans)
}

impl Windows {
    /// `None` if the access must go as a distant one would.
    pub(super) fn advance_near(
        &mut self,
        cx: &mut Cx,
        out: &mut Outbox,
        (id, op): (Id<Target>, Id<Op>),
        place: u32,
        access: &Checked,
    ) -> Option<Advance> {
        let Target { window, rank, peer, posted, .. } = self.targets[id];
        if !self.windows[window].reaches(place) {
            out.remote_memory()?.can_copy(peer).then_some(())?;
            if self.ops[op].address.is_none() {
                match self.windows[window].locate_near(out.remote_memory(), (peer, rank, place), access) {
                    Ok(Some(address)) => self.ops[op].address = Some(address),
                    Ok(None) => {
                        out.spin();
                        return Some(Advance::Stalled);
                    }
                    Err(error) => return Some(self.finish_first(cx, id, Some(error))),
                }
            }
            if self.try_to_post(cx, (id, op), place, access) {
                return None;
            } else if posted > 0 {
                return Some(Advance::Parked);
            }
        }
        let result = match access.is_atomic().then(|| self.lock_mutex(cx, (window, place))) {
            Some(Ok(false)) => return Some(Advance::Stalled),
            Some(Err(error)) => Err(error),
            Some(Ok(true)) => {
                let result = self.carry_out(out, op, place, 0);
                self.unlock_mutex(cx, (window, place));
                result
            }
            None => self.carry_out(out, op, place, 0),
        };
        Some(self.finish_first(cx, id, result.err()))
    }

    /// Does an access from an offset on, with no help from its target.
    fn carry_out(&mut self, out: &mut Outbox, op: Id<Op>, place: u32, from: u64) -> Result<()> {
        let Op { step: Step::Access(access), target, address, .. } = self.ops[op] else { return Ok(()) };
        let Target { window, rank, peer, .. } = self.targets[target];
        let updater = Updater::new(access.effect, self.cpu).ok_or(WindowError::Undefined)?;
        let (source, result) = (access.source.window(from, u64::MAX), access.result.window(from, u64::MAX));
        let Some((lowest, memory)) = address.zip(out.remote_memory()) else {
            updater.apply(
                self.windows[window].mapped((rank, place), &access)?,
                source,
                result,
                &self.scratch,
            );
            return Ok(());
        };
        let is_done = self.windows[window].host.visit((rank, place), || {
            updater.apply_through(source, result, &self.scratch, &mut |direction, offset, local| {
                copy(memory, (peer, lowest, &access), direction, (from + offset, local))
            })
        })?;
        if is_done { Ok(()) } else { Err(failed_copy(memory, peer, rank)) }
    }

    /// Gives an access its position in a lane, if frames are the better way.
    fn try_to_post(&mut self, cx: &Cx, (id, op): (Id<Target>, Id<Op>), place: u32, access: &Checked) -> bool {
        let Target { window, peer, posted, .. } = self.targets[id];
        let is_plain =
            access.target.is_contiguous() && access.source.region().and(access.result.region()).is_some();
        let fits = match access.effect {
            Effect::Atomic(..) if access.fetches() => posted + access.len() <= MAX_POSTED_FETCHES,
            Effect::Put | Effect::Get if is_plain && access.len() > MAX_POSTED_COPY => false,
            _ => posted + access.len() <= MAX_POSTED,
        };
        let channel = self.channel(peer);
        let lane = &mut self.windows[window].lanes[place as usize % LANES];
        // Where ranks share cores, the target would first have to be given one.
        if !fits
            || cx.0.job.crowded
            || self.channels[channel].is_stale()
            || lane.target.is_some_and(|it| it != id)
        {
            return false;
        }
        let target = &mut self.targets[id];
        if lane.target.replace(id).is_none() {
            (target.polls, target.claim) = (0, lane.position);
        }
        self.ops[op].claim = Some(lane.position);
        lane.position = lane.position.wrapping_add(access.len() as u32);
        target.posted += access.len();
        true
    }

    /// Takes back what has been posted to a target that shows no sign of polling. Returns `false` if that must wait for a
    /// frame. The process may then sleep, and so comes to ask whether the sender has died.
    pub(super) fn watch_posted(&mut self, cx: &mut Cx, out: &mut Outbox, id: Id<Target>) -> bool {
        let target = &mut self.targets[id];
        target.polls += 1;
        let Some(place) = target.place.filter(|_| target.polls.is_multiple_of(POLLS_BEFORE_TAKING_BACK))
        else {
            return true;
        };
        let (window, host) = (target.window, self.windows[target.window].host);
        let claim = &host.own().claims[place as usize % LANES];
        if core::mem::replace(&mut target.claim, claim.load(Relaxed)) != target.claim {
            return true;
        }
        let is_taken = match self.lock_mutex(cx, (window, place)) {
            Ok(false) => false,
            Ok(true) => {
                let is_taken = self.take_back(cx, out, (id, place), None);
                self.unlock_mutex(cx, (window, place));
                is_taken
            }
            Err(error) => self.take_back(cx, out, (id, place), Some(error)),
        };
        // The next flush tries again.
        self.targets[id].polls -= u32::from(!is_taken);
        is_taken
    }

    /// The caller has the target's mutex, or else nobody can ever have it and there is an error. Returns `false`
    /// if an answer must come first.
    fn take_back(
        &mut self,
        cx: &mut Cx,
        out: &mut Outbox,
        (id, place): (Id<Target>, u32),
        error: Option<WindowError>,
    ) -> bool {
        let Target { window, peer, .. } = self.targets[id];
        let (channel, host) = (self.channel(peer), self.windows[window].host);
        let claim = &host.own().claims[place as usize % LANES];
        let reached = claim.load(Relaxed);
        // How many bytes of a posted access the target has carried out.
        let claimed = |op: &Op| {
            let (access, start) = op.step.access().zip(op.claim).filter(|_| op.target == id)?;
            Some((*access, u64::try_from(reached.wrapping_sub(start) as i32).unwrap_or(0).min(access.len())))
        };
        let awaits_answer = |op: &Op| {
            claimed(op)
                .is_some_and(|(access, bytes)| access.is_atomic() && access.fetches() && op.received < bytes)
        };
        if error.is_none()
            && self.channels[channel].queue.iter(&self.ops).any(|op| awaits_answer(&self.ops[op]))
        {
            return false;
        }
        let lane = &mut self.windows[window].lanes[place as usize % LANES];
        lane.position = lane.position.wrapping_add(1);
        claim.store(lane.position, Relaxed);
        self.channels[channel].mark_stale();
        let mut next = self.channels[channel].queue.first();
        while let Some(op) = next {
            next = List::after(&self.ops, op);
            let Some((access, bytes)) = claimed(&self.ops[op]) else { continue };
            let from = if access.fetches() { self.ops[op].received } else { bytes };
            let outcome = error.map_or(Ok(()), Err);
            if let Err(error) = outcome.and_then(|()| {
                if from < access.len() && !self.ops[op].has_failed {
                    self.carry_out(out, op, place, from)
                } else {
                    Ok(())
                }
            }) {
                self.fail(op, error);
            }
            self.channels[channel].remove(&mut self.ops, op);
            self.finish(cx, op);
        }
        true
    }
}
