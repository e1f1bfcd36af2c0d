//! What can be asked of a communicator, and its end.

use super::service::Event;
use super::{Engine, State};
use crate::comm::{Comm, CommId, Topology};
use crate::group::Comparison;
use crate::matching::ContextKind;
use crate::memory::Id;
use crate::transport::{Peer, Transport};
use crate::{Argument, Error, Rank, Result};

impl State<'_> {
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn release_comm(&mut self, id: Id<Comm>) {
        let comm = &mut self.comms[id];
        comm.ref_count -= 1;
        if comm.ref_count == 0 {
            self.destroy_comm(id);
        }
    }

    #[cold]
    fn destroy_comm(&mut self, id: Id<Comm>) {
        let comm = &mut self.comms[id];
        let (shape, attached) = (
            core::mem::replace(&mut comm.shape, crate::comm::Shape::None),
            core::mem::take(&mut comm.attached),
        );
        let (context, Comm { has_failed, health, size, local, targets, .. }) =
            (comm.context(ContextKind::Collective), &*comm);
        let (has_failed, is_revoked, groups) =
            (*has_failed, health.is_revoked, (*size > 0).then_some([*local, *targets]));
        self.comms.remove(id);
        if has_failed | is_revoked {
            self.discard_traffic(context, is_revoked);
        }
        groups.iter().flatten().for_each(|&group| self.release_group(group));
        shape.restore(&mut self.heap);
        self.heap.restore(attached);
    }

    pub fn free_comm(&mut self, id: Id<Comm>) {
        #[cfg(feature = "alloc")]
        self.free_cache(CommId(id));
        self.comms.close(id);
        self.tell_services(Event::Freed(id));
        self.release_comm(id);
    }
}

impl<T: Transport> Engine<'_, T> {
    /// This process's rank in a communicator.
    #[inline]
    pub fn rank(&self, comm: CommId) -> Result<Rank> {
        Ok(self.state.comms.get(comm)?.rank)
    }

    /// How many ranks a communicator has; for an intercommunicator, on this side.
    #[inline]
    pub fn size(&self, comm: CommId) -> Result<u32> {
        Ok(self.state.comms.get(comm)?.size)
    }

    /// How many ranks the far side has, if it is an intercommunicator.
    #[inline]
    pub fn remote_size(&self, comm: CommId) -> Result<Option<u32>> {
        self.state.comms.get(comm).map(|comm| comm.side.map(|_| comm.target_size))
    }

    /// The peer that a send to `rank` goes to.
    pub fn peer(&self, comm: CommId, rank: Rank) -> Result<Peer> {
        self.state.comms.get_made(comm)?;
        self.state.comms.targets(comm.0).checked_peer(rank)
    }

    /// A communicator's topology, if it has one.
    pub fn topology(&self, comm: CommId) -> Result<Option<Topology<'_>>> {
        Ok(self.state.comms.get(comm)?.shape.view())
    }

    /// Compares two communicators.
    pub fn compare(&self, first: CommId, second: CommId) -> Result<Comparison> {
        let comms = &self.state.comms;
        let (one, other) = (comms.get(first)?, comms.get(second)?);
        let comparison = |one, other| comms.groups[one].members.comparison(&comms.groups[other].members);
        Ok(if first == second {
            Comparison::Identical
        } else if one.side.is_some() != other.side.is_some() {
            Comparison::Unequal
        } else {
            comparison(one.local, other.local)
                .max(comparison(one.targets, other.targets))
                .max(Comparison::Congruent)
        })
    }

    /// Says whether an error on this communicator ends the job. If so, a collective that fails does not
    /// pass the failure on, and only the rank that found it reports it.
    pub fn set_errors_are_fatal(&mut self, comm: CommId, fatal: bool) -> Result<()> {
        self.state.comms.get(comm)?;
        self.state.comms[comm.0].errors_are_fatal = fatal;
        Ok(())
    }

    /// Gives a communicator up. Its pending operations go on.
    pub fn free_comm(&mut self, comm: CommId) -> Result<()> {
        self.state.comms.get(comm)?;
        if [CommId::WORLD, CommId::SELF].contains(&comm) {
            return Err(Error::invalid(
                Argument::Communicator,
                "the world and the self communicator cannot be freed",
            ));
        }
        self.state.free_comm(comm.0);
        Ok(())
    }
}
