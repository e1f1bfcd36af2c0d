//! The engine's synchronizing calls, and the active epochs: fences, and those of groups.
//!
//! The epochs of groups need no frames of their own: a post and a complete are empty messages on the window's
//! communicator.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::fence;

use super::{AccessEpoch, ExposureEpoch, Next, Synchronization, Synchronize, WAITED, misplaced};
use crate::comm::CommId;
use crate::datatype::{Buffer, BufferMut};
use crate::engine::service::Cx;
use crate::group::{Group, GroupId};
use crate::memory::Id;
use crate::transport::Transport;
use crate::window::{Result, Window, WindowError, WindowId};
use crate::{Argument, Engine, Error, Rank, RequestId, SendMode, Tag};

const POSTED: Tag = Tag(0);
const COMPLETED: Tag = Tag(1);

impl<T: Transport> Engine<'_, T> {
    /// Takes a call as far as it goes without waiting.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn synchronize(
        &mut self,
        window: WindowId,
        call: Synchronize,
        progress: &mut Synchronization,
    ) -> Result<Next> {
        match call {
            Synchronize::Fence { opens_epoch } => self.fence(window, opens_epoch, progress),
            Synchronize::Post(group) => self.post(window, group, progress),
            Synchronize::Start(group) => self.start_epoch(window, group, progress),
            Synchronize::Complete => self.complete_epoch(window, progress),
            Synchronize::Wait => self.wait_for_origins(window, progress),
            _ => self.with_window(
                window,
                #[cfg_attr(feature = "fast", inline(always))]
                |service, cx, _| match (call, window.0) {
                    (Synchronize::Flush { rank, locally }, id) => {
                        service.flush_accesses(cx, (id, rank), locally, progress)
                    }
                    (Synchronize::Lock { rank: Rank::NULL, .. } | Synchronize::Unlock(Rank::NULL), _) => {
                        Ok(Next::Return)
                    }
                    (Synchronize::Lock { rank, mode, is_lazy }, id) => {
                        service.lock(cx, (id, rank), (mode, is_lazy), progress)
                    }
                    (Synchronize::Unlock(rank), id) => service.unlock(cx, (id, rank), progress),
                    (Synchronize::LockAll { is_checked }, id) => {
                        service.lock_all(cx, id, is_checked, progress)
                    }
                    (Synchronize::UnlockAll, id) => service.unlock_all(cx, id, progress),
                    (_, id) => {
                        fence(SeqCst);
                        service.windows[id].conclude(progress)
                    }
                },
            ),
        }
    }

    /// Lends the window itself.
    fn on_window<R>(
        &mut self,
        id: WindowId,
        action: impl FnOnce(&mut Window, &mut Cx) -> Result<R>,
    ) -> Result<R> {
        self.with_window(id, |service, cx, _| action(&mut service.windows[id.0], cx))
    }

    fn fence(&mut self, id: WindowId, opens_epoch: bool, progress: &mut Synchronization) -> Result<Next> {
        if progress.index == 0 {
            let (comm, request) = self.with_window(id, |service, cx, _| {
                let window = &service.windows[id.0];
                if window.access != AccessEpoch::Fence {
                    window.expect_no_access()?;
                }
                window.expect_no_exposure()?;
                let request = service.drain_once(cx, (id.0, None), false, progress)?;
                let window = &mut service.windows[id.0];
                if request.is_none() {
                    (window.access, window.follows_fence) = (AccessEpoch::None, opens_epoch);
                    window.host.own().gate.has_accessed.store(0, Relaxed);
                }
                Ok((CommId(window.comm), request))
            })?;
            wait_for!(request);
            (progress.index, progress.step) = (1, WAITED);
            let request = self.collective(comm).blocking().barrier()?;
            wait_for!(Some(request).filter(|&request| request != RequestId::DONE));
        }
        self.on_window(id, |window, _| window.conclude(progress))
    }

    /// Holds a group whose members are all the window's.
    fn hold_members(window: &Window, cx: &mut Cx, group: GroupId) -> Result<Id<Group>> {
        if !cx.0.group(group)?.iter().all(|peer| cx.0.comms.targets(window.comm).contains(peer)) {
            return Err(
                Error::invalid(Argument::Group, "the group has a process that the window does not").into()
            );
        }
        Ok(cx.0.hold_group(group.0))
    }

    /// The window's rank of the group's member with this index, if there is one.
    fn member(&self, (comm, group): (CommId, Id<Group>), index: u32) -> Option<Rank> {
        let peer = self.state.comms.groups[group].members.checked_peer(Rank(index)).ok()?;
        self.state.comms.targets(comm.0).rank_of(peer)
    }

    /// Sends an empty message. Returns its request, unless that could wait for the receive, which comes only after the
    /// receiver's own calls of this kind.
    fn signal(&mut self, comm: CommId, to: Rank, tag: Tag) -> crate::Result<Option<RequestId>> {
        let has_credit = self.state.has_credit_for(self.state.comms.target(&self.state.comms[comm.0], to.0));
        match self.send(comm, to, tag, Buffer::EMPTY, SendMode::Standard)? {
            Some(request) if !has_credit && self.is_pending(request) => {
                self.free_request(request).map(|()| None)
            }
            request => Ok(request),
        }
    }

    fn post(&mut self, id: WindowId, group: GroupId, progress: &mut Synchronization) -> Result<Next> {
        let members = self.on_window(id, |window, cx| {
            window.expect_no_exposure()?;
            let group = Self::hold_members(window, cx, group)?;
            window.exposure = Some(ExposureEpoch { group, completed: 0 });
            Ok((CommId(window.comm), group))
        })?;
        let mut index = 0;
        while let Some(origin) = self.member(members, index) {
            let sent = self.signal(members.0, origin, POSTED).and_then(|request| match request {
                Some(request) if self.is_pending(request) => self.free_request(request).map(|()| None),
                Some(request) => self.finish(request)?.result().map(|_| None),
                None => Ok(None),
            });
            progress.note(sent);
            index += 1;
        }
        progress.error.map_or(Ok(Next::Poll), Err)
    }

    fn start_epoch(&mut self, id: WindowId, group: GroupId, progress: &mut Synchronization) -> Result<Next> {
        let is_first = progress.reaches(0);
        let members = self.on_window(id, |window, cx| {
            if is_first {
                window.expect_no_access()?;
                window.access = AccessEpoch::Started(Self::hold_members(window, cx, group)?);
                window.follows_fence = false;
            }
            window.started()
        })?;
        while let Some(target) = self.member(members, progress.index) {
            progress.index += 1;
            // No access comes before this call has returned.
            self.on_window(id, |window, _| {
                window.note_reach(target, true);
                Ok(())
            })?;
            wait_for!(progress.note(self.receive(members.0, target, POSTED, BufferMut::EMPTY, |_| ())));
        }
        progress.error.map_or(Ok(Next::Return), Err)
    }

    fn complete_epoch(&mut self, id: WindowId, progress: &mut Synchronization) -> Result<Next> {
        let (members, request) = self.with_window(id, |service, cx, _| {
            Ok((service.windows[id.0].started()?, service.drain_once(cx, (id.0, None), false, progress)?))
        })?;
        wait_for!(request);
        while let Some(target) = self.member(members, progress.index) {
            progress.index += 1;
            wait_for!(progress.note(self.signal(members.0, target, COMPLETED)));
        }
        self.on_window(id, |window, cx| {
            window.access = AccessEpoch::None;
            window.host.own().gate.clear_places();
            cx.0.release_group(members.1);
            window.conclude(progress)
        })
    }

    /// The next origin that has yet to complete. With none, the exposure epoch is over.
    fn next_origin(&mut self, id: WindowId) -> Result<Option<(CommId, Rank)>> {
        let (comm, ExposureEpoch { group, completed }) = self.on_window(id, |window, _| {
            let posted = window.exposure.map(|epoch| (CommId(window.comm), epoch));
            posted.map_or(misplaced(None, "no exposure epoch is open; post one first"), Ok)
        })?;
        let origin = self.member((comm, group), completed);
        if origin.is_none() {
            self.on_window(id, |window, _| Ok(window.exposure.take()))?;
            self.state.release_group(group);
        }
        Ok(origin.map(|origin| (comm, origin)))
    }

    fn take_completion(&mut self, id: WindowId, (comm, origin): (CommId, Rank)) -> Result<Option<RequestId>> {
        // A full pool leaves the epoch as it is, and a lost origin counts as heard from.
        self.state.expect_spare_requests(1)?;
        self.on_window(id, |window, _| {
            window.exposure.iter_mut().for_each(|epoch| epoch.completed += 1);
            Ok(())
        })?;
        Ok(self.receive(comm, origin, COMPLETED, BufferMut::EMPTY, |_| ())?)
    }

    fn wait_for_origins(&mut self, id: WindowId, progress: &mut Synchronization) -> Result<Next> {
        while let Some(origin) = self.next_origin(id)? {
            match self.take_completion(id, origin) {
                Err(WindowError::Engine(error @ Error::PeerLost { .. })) => progress.fail(error),
                request => wait_for!(request?),
            }
        }
        progress.error.map_or(Ok(Next::Return), Err)
    }

    /// Closes the exposure epoch if its origins have all completed, and says whether it has. It does not poll.
    pub fn test_exposure(&mut self, id: WindowId) -> Result<bool> {
        while let Some((comm, origin)) = self.next_origin(id)? {
            if self.probe(comm, origin, COMPLETED)?.is_none() {
                return Ok(self.expect_source(comm, origin).map(|()| false)?);
            }
            self.take_completion(id, (comm, origin))?.map_or(Ok(()), |request| self.free_request(request))?;
        }
        Ok(true)
    }
}

impl Window {
    fn started(&self) -> Result<(CommId, Id<Group>)> {
        match self.access {
            AccessEpoch::Started(group) => Ok((CommId(self.comm), group)),
            _ => misplaced(None, "no access epoch has been started; start one first"),
        }
    }
}
