//! The steps of a blocking collective, each taken on the spot.

use crate::collective::{Sides, Team};
use crate::comm::{Comm, CommId};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::send::eager_cost;
use crate::engine::{Engine, State};
use crate::matching::{ContextKind, Key};
use crate::memory::Id;
use crate::transport::{Peer, Transport};
use crate::wire::Envelope;
use crate::{Rank, SMALL_CODE};

/// A turn on a shared core takes about as long as twice this many looks, and a poll as long as a few.
const LOOKS_PER_RANK: u32 = 32;
const LOOKS_PER_POLL: u32 = 4;
const MAX_LOOKS: u32 = 1024;

/// How far a shortcut came. Each kind of step comes in the schedule's order, so counts are enough.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeadStart {
    pub sends: u32,
    pub receives: u32,
    pub combinations: u32,
}

impl HeadStart {
    /// A combination comes only after a receive.
    #[cfg_attr(unix, inline(always))]
    pub fn has_begun(self) -> bool {
        self.sends | self.receives != 0
    }

    /// Whether the next step of a kind has been taken already, in which case it is counted off.
    #[cfg_attr(unix, inline(always))]
    pub fn covers(steps: &mut u32) -> bool {
        !SMALL_CODE && steps.checked_sub(1).map(|rest| *steps = rest).is_some()
    }
}

/// One rank's side of one collective, all of whose messages have the same length. A step that gives
/// `None` has not been taken.
pub(crate) struct DirectSteps<'e, 'm, T> {
    state: &'e mut State<'m>,
    transport: &'e mut T,
    comm: Id<Comm>,
    /// That of this rank's messages. The claim is their length.
    envelope: Envelope,
    pub done: HeadStart,
    /// How many times a receive looks before it gives way: now, and once it has done so.
    spin_count: u32,
    later_spin_count: u32,
}

impl<T: Transport> Engine<'_, T> {
    /// Has `walk` take the steps of the next collective on `comm`, unless that needs more than steps.
    #[cfg_attr(unix, inline(always))]
    pub(crate) fn take_steps(
        &mut self,
        comm: CommId,
        message_bytes: u64,
        walk: impl FnOnce(&mut DirectSteps<T>, Team) -> Option<()>,
    ) -> bool {
        let Self { state, transport } = self;
        let Some(found) = state.comms.plain_for_collective(comm) else { return false };
        if SMALL_CODE || state.has_had_notices || state.hosts.is_some() {
            return false;
        }
        let team = Sides::of(found, &state.job).local.with_members(0, found.size, found.rank.0);
        let key = Key {
            context: found.context(ContextKind::Collective),
            source: found.rank,
            tag: found.coming_tag(),
        };
        let envelope = Envelope { key, total_bytes: message_bytes };
        let (done, spin_count) = (HeadStart::default(), state.spin_count);
        let mut steps =
            DirectSteps { state, transport, comm: comm.0, envelope, done, spin_count, later_spin_count: 0 };
        let is_over = walk(&mut steps, team).is_some();
        if is_over {
            steps.state.comms[comm.0].next_tag(false);
        } else {
            steps.state.comms[comm.0].head_start = steps.done;
        }
        is_over
    }
}

impl<T: Transport> DirectSteps<'_, '_, T> {
    /// Lends a copy to code that is not inlined, so that the caller's own can stay in registers.
    #[cfg_attr(unix, inline(always))]
    pub fn apart(&mut self, walk: impl FnOnce(&mut DirectSteps<T>) -> Option<()>) -> Option<()> {
        let mut copy = DirectSteps { state: &mut *self.state, transport: &mut *self.transport, ..*self };
        let outcome = walk(&mut copy);
        self.done = copy.done;
        outcome
    }

    #[cfg_attr(unix, inline(always))]
    fn peer(&self, rank: u32) -> Peer {
        self.state.comms.target(&self.state.comms[self.comm], rank)
    }

    #[cfg_attr(unix, inline(always))]
    fn expected_from(&self, rank: u32) -> Envelope {
        Envelope { key: Key { source: Rank(rank), ..self.envelope.key }, ..self.envelope }
    }

    #[cfg_attr(unix, inline(always))]
    pub fn send(&mut self, to: u32, data: Buffer) -> Option<()> {
        let peer = self.peer(to);
        self.state.send_direct(self.transport, peer, self.envelope, data).then(|| self.done.sends += 1)
    }

    #[cfg_attr(unix, inline(always))]
    pub fn receive(&mut self, from: u32, into: BufferMut) -> Option<()> {
        let has_come = self.look(
            from,
            #[cfg_attr(unix, inline(always))]
            move |data| into.unpack(0, data),
        );
        if has_come { Some(()) } else { self.await_message(from, into) }
    }

    /// The first half of a receive: gives `consume` the data, if it comes within the engine's spin count and
    /// has not been stored.
    #[cfg_attr(unix, inline(always))]
    pub fn look(&mut self, from: u32, consume: impl Fn(&[u8])) -> bool {
        let (peer, expected) = (self.peer(from), self.expected_from(from));
        let may_be_stored = !self.state.unexpected.is_empty();
        let spin_count = if may_be_stored { 0 } else { self.spin_count };
        let has_come = self.state.watch(self.transport, (peer, spin_count), is(expected), consume).is_some();
        self.done.receives += u32::from(has_come);
        has_come
    }

    /// The second half.
    #[cfg_attr(unix, inline(always))]
    pub fn await_message(&mut self, from: u32, into: BufferMut) -> Option<()> {
        let (peer, expected) = (self.peer(from), self.expected_from(from));
        let spin_count = (self.spin_count, self.later_spin_count);
        if self.state.await_step(self.transport, (peer, expected), into, spin_count)? {
            self.spin_count = self.later_spin_count;
        }
        self.done.receives += 1;
        Some(())
    }

    /// Says that the next receives hold up so many ranks. Once this rank has given way, those on its own core
    /// have had their turn, and the others are about to. To give way again would cost a whole round.
    pub fn gather_from(&mut self, ranks: u32) {
        self.later_spin_count = (ranks * LOOKS_PER_RANK).min(MAX_LOOKS);
        self.spin_count = self.state.spin_count;
    }

    /// Receives from all of several ranks, or from none.
    pub fn receive_all(&mut self, sources: impl Iterator<Item = (u32, BufferMut)> + Clone) -> Option<()> {
        self.gather_from(sources.clone().count() as u32 + 1);
        let (mut turn, mut polls) = (0, 1);
        for (from, into) in sources.clone() {
            let expected = self.expected_from(from);
            while !self.state.has_stored(expected, into)? {
                if polls == 0 {
                    self.state.yield_hook?(turn).then_some(())?;
                    (turn, polls) = (turn + 1, 1 + self.later_spin_count / LOOKS_PER_POLL);
                }
                if !self.state.poll_unasked(self.transport) {
                    core::hint::spin_loop();
                }
                polls -= 1;
            }
        }
        self.gather_from(0);
        // Nothing polls from here on, so what is still there stays.
        for (from, into) in sources.clone() {
            self.state.has_stored(self.expected_from(from), into)?.then_some(())?;
        }
        for (from, into) in sources {
            let expected = self.expected_from(from);
            self.state.receive_stored((expected.key, into), is(expected)).expect("the message was stored");
            self.done.receives += 1;
        }
        Some(())
    }
}

/// No posted receive can want a collective's message, so only its own envelope matters.
#[cfg_attr(unix, inline(always))]
fn is(expected: Envelope) -> impl Fn(Envelope, u64) -> bool {
    #[cfg_attr(unix, inline(always))]
    move |envelope, len| envelope == expected && len == expected.total_bytes
}

impl State<'_> {
    /// If a collective could not be made after its shortcut had begun, no later one is in step with the
    /// other ranks.
    #[cfg_attr(unix, inline(always))]
    pub(crate) fn abandon_head_start(&mut self, id: CommId) {
        if self.comms.get(id).is_ok_and(|comm| comm.head_start.has_begun()) {
            let comm = &mut self.comms[id.0];
            (comm.head_start, comm.broken_by) = (HeadStart::default(), Some(comm.rank));
            self.has_had_notices = true;
        }
    }

    /// Whether a step's message waits in the queue. `None` if it is not one that a shortcut can take.
    fn has_stored(&mut self, expected: Envelope, into: BufferMut) -> Option<bool> {
        let Some(id) = self.unexpected.find(&mut self.store, expected.key) else { return Some(false) };
        let message = &self.store[id];
        (message.is_whole_within(into) && is(expected)(message.envelope, message.len)).then_some(true)
    }

    /// Returns whether it had to give way, if the message came.
    #[inline(never)]
    fn await_step(
        &mut self,
        transport: &mut impl Transport,
        (peer, expected): (Peer, Envelope),
        into: BufferMut,
        (spin_count, later_spin_count): (u32, u32),
    ) -> Option<bool> {
        // A longer message has to be granted, which only a schedule does.
        eager_cost(transport, peer, into.as_buffer())?;
        let is_stored = |state: &mut Self| state.receive_stored((expected.key, into), is(expected)).is_some();
        let (mut turn, mut spin_count) = (0, spin_count);
        if !self.unexpected.is_empty() && is_stored(self) {
            return Some(false);
        }
        // With nothing stored, the caller has just looked.
        let mut must_look = !self.unexpected.is_empty();
        loop {
            let consume = |data: &[u8]| into.unpack(0, data);
            if must_look && self.watch(transport, (peer, spin_count), is(expected), consume).is_some() {
                return Some(turn > 0);
            }
            // A poll stores what other ranks have sent, which costs a copy, so it comes last.
            if turn > 0 && self.poll_unasked(transport) && is_stored(self) {
                return Some(true);
            }
            self.yield_hook?(turn).then_some(())?;
            (turn, spin_count, must_look) = (turn + 1, later_spin_count, true);
        }
    }
}
