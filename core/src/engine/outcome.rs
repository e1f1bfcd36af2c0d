//! What the owner of a request can ask of it and do with it.

use super::request::{Fault, Operation, Owner};
use super::{Engine, Phase, Request, RequestId};
use crate::comm::CommId;
use crate::datatype::Buffer;
use crate::transport::Transport;
use crate::{Argument, Error, Result, Status};

/// How far a request has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is persistent, and has not been started.
    Inactive,
    /// It needs more polls.
    Pending,
    /// Its buffers are free, and [`Engine::finish`] gives its outcome.
    Complete,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// What it received, even if it failed.
    pub status: Status,
    /// Why it failed.
    pub error: Option<Error>,
    /// The communicator that it failed on.
    pub comm: Option<CommId>,
    /// The [name](crate::raw::Collective::named) of a collective that has one.
    pub name: Option<&'static &'static str>,
    /// The error is a death, and the request is a [resumable](Engine::start_resumable_receive) receive that stays posted.
    pub is_interrupted: bool,
}

impl Outcome {
    /// The status, unless there is an error.
    #[inline]
    pub fn result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}

impl<T: Transport> Engine<'_, T> {
    /// How far a request has come.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn progress(&self, request: RequestId) -> Result<Progress> {
        Ok(match self.state.users_request(request)?.phase {
            Phase::Complete => Progress::Complete,
            Phase::Inactive => Progress::Inactive,
            _ => Progress::Pending,
        })
    }

    /// Whether waiting for the request makes sense. It does not for a stale id.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn is_pending(&self, request: RequestId) -> bool {
        self.state
            .users_request(request)
            .is_ok_and(|found| !matches!(found.phase, Phase::Complete | Phase::Inactive))
    }

    /// The outcome of a request that is not pending, which stays as it is.
    #[cfg_attr(feature = "fast", inline(always))]
    #[cfg_attr(not(feature = "fast"), inline(never))]
    pub fn outcome(&self, request: RequestId) -> Result<Outcome> {
        let request = self.state.users_request(request)?;
        match request.phase {
            Phase::Complete => {
                let error = self.state.error_of(request);
                let name = if let Operation::Task(task) = &request.operation { task.plan.name } else { None };
                Ok(Outcome {
                    status: request.status(),
                    error,
                    comm: error.and(request.comm).map(CommId),
                    name,
                    is_interrupted: request.is_interrupted(),
                })
            }
            Phase::Inactive => Ok(Outcome {
                status: Status::EMPTY,
                error: None,
                comm: None,
                name: None,
                is_interrupted: false,
            }),
            _ => Err(Error::invalid(Argument::Request, "the request is still pending")),
        }
    }

    /// Takes the outcome of a request that is not pending. A persistent request becomes inactive, and
    /// any other is freed.
    #[cfg_attr(feature = "fast", inline(never))]
    pub fn finish(&mut self, request: RequestId) -> Result<Outcome> {
        let outcome = self.outcome(request)?;
        match self.state.requests.get_mut(request.0) {
            // A program may wait for it again and again, until its message has come.
            _ if !crate::SMALL_CODE && outcome.is_interrupted => {
                _ = self.state.poll_aside(&mut self.transport)
            }
            Some(Request { persistent: true, phase, .. }) => *phase = Phase::Inactive,
            Some(_) => self.state.remove_request(request.0),
            None => {}
        }
        Ok(outcome)
    }

    /// [Finishes](Self::finish) a send or a receive if it has succeeded, which takes far fewer words to say.
    /// Returns its status, and whether it is persistent. Without the feature `fast` it leaves all to `finish`.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn finish_if_succeeded(&mut self, id: RequestId) -> Option<(Status, bool)> {
        if crate::SMALL_CODE {
            return None;
        }
        let Some(request) = self.state.requests.get_mut(id.0) else {
            return (id == RequestId::DONE).then_some((Status::EMPTY, false));
        };
        let Request { phase: Phase::Complete, owner: Owner::User, fault: None, persistent, comm, .. } =
            *request
        else {
            return None;
        };
        let (status, data) = match request.operation {
            Operation::Receive { into, source, tag, len } => {
                (Status { source, tag, bytes: len, cancelled: false }, into.as_buffer())
            }
            Operation::Send { data, .. } => (Status::EMPTY, data),
            Operation::Finished(status) => (status, Buffer::EMPTY),
            _ => return None,
        };
        if persistent {
            request.phase = Phase::Inactive;
        } else {
            data.release();
            self.state.remove_plain(id.0, comm);
        }
        Some((status, persistent))
    }

    /// Has the end of a pending request change [`watched_ends`](Self::watched_ends).
    pub fn watch(&mut self, request: RequestId) {
        if self.is_pending(request) {
            self.state.requests[request.0].is_watched = true;
        }
    }

    /// A count that changes whenever a [watched](Self::watch) request ends, or any [fails](Self::failures). So a
    /// wait for one of many need not look at them all whenever the engine has moved.
    #[inline]
    pub fn watched_ends(&self) -> u32 {
        self.state.outcomes.watched_ends.wrapping_add(self.state.outcomes.failures)
    }

    /// Whether it only looks complete; see [`Outcome::is_interrupted`].
    #[inline]
    pub fn is_interrupted(&self, request: RequestId) -> bool {
        self.state.users_request(request).is_ok_and(Request::is_interrupted)
    }

    /// Whether the request outlives [`finish`](Self::finish).
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn is_persistent(&self, request: RequestId) -> bool {
        self.state.users_request(request).is_ok_and(|request| request.persistent || request.is_interrupted())
    }

    /// The communicator that a request is for, unless it was over when it started.
    pub fn request_comm(&self, request: RequestId) -> Option<CommId> {
        self.state.users_request(request).ok()?.comm.map(CommId)
    }

    /// Starts an inactive persistent request.
    #[inline]
    pub fn start(&mut self, request: RequestId) -> Result<()> {
        let found = self.state.users_request(request)?;
        if !found.persistent {
            return Err(Error::invalid(Argument::Request, "only a persistent request can be started"));
        }
        if !matches!(found.phase, Phase::Inactive) {
            return Err(Error::invalid(
                Argument::Request,
                "the request is active; wait for it before the next start",
            ));
        }
        let is_revoked = found.comm.is_some_and(|comm| self.state.comms[comm].health.is_revoked);
        let (is_partitioned, state, id) = (found.is_partitioned(), &mut self.state, request.0);
        state.requests[id].fault = None;
        match state.requests[id].operation {
            _ if is_revoked => state.fail(id, Fault::Revoked),
            _ if is_partitioned => self.start_partitioned(id),
            Operation::Send { .. } => state.restart_send(&mut self.transport, id)?,
            Operation::Receive { .. } => state.restart_receive(&mut self.transport, id),
            Operation::Task(_) => state.restart_task(&mut self.transport, id)?,
            _ => state.complete(id),
        }
        Ok(())
    }

    /// Gives a request up. One that is pending goes on, and its buffer must stay valid until it ends,
    /// at the latest when [`leave`](Self::leave) succeeds.
    pub fn free_request(&mut self, request: RequestId) -> Result<()> {
        let found = self.state.users_request(request)?;
        if self.is_pending(request)
            && matches!(found.operation, Operation::Task(_))
            && !found.key.context.is_user()
        {
            return Err(Error::invalid(
                Argument::Request,
                "a pending collective cannot be freed; wait for it",
            ));
        }
        if found.is_partitioned() {
            self.free_partitioned(request)?;
        }
        self.state.detach(request.0);
        self.state.tend_detached(&mut self.transport);
        Ok(())
    }

    /// Takes the first error that no call could return, or the first fatal one: that of a buffered send, or of a
    /// request that was freed or never waited for. A message was lost, so a runtime should ask whenever it
    /// [checks its peers](Self::check_peers), and at the end.
    pub fn take_unowned_error(&mut self) -> Option<Error> {
        self.state.outcomes.is_fatal = false;
        self.state.outcomes.unowned_error.take()
    }

    /// Whether there is such an error on a communicator whose errors [are fatal](Self::set_errors_are_fatal).
    pub fn has_fatal_unowned_error(&self) -> bool {
        self.state.outcomes.is_fatal
    }

    /// A count that changes whenever a request may have failed, so that a wait for many need not look at them
    /// all after every poll. It starts at 0.
    #[inline]
    pub fn failures(&self) -> u32 {
        self.state.outcomes.failures
    }

    /// Whether a request is complete, with an error.
    pub fn has_failed(&self, request: RequestId) -> bool {
        self.outcome(request).is_ok_and(|outcome| outcome.error.is_some())
    }

    /// A request that has failed with [`Error::Revoked`], for a binding whose calls report that only when they are waited for.
    pub fn revoked_request(&mut self, comm: CommId) -> Result<RequestId> {
        let state = &mut self.state;
        state.comms.get(comm).and(state.expect_spare_requests(1))?;
        let mut request = Request::new(Phase::Waiting, Operation::Finished(Status::EMPTY));
        request.comm = Some(comm.0);
        let id = state.add_request(request);
        state.fail(id, Fault::Revoked);
        Ok(RequestId(id))
    }

    /// A request that stays pending until [`complete_general`](Self::complete_general).
    pub fn start_general(&mut self, user_data: usize) -> Result<RequestId> {
        self.state.expect_spare_requests(1)?;
        Ok(RequestId(self.state.add_request(Request::new(Phase::Waiting, Operation::General { user_data }))))
    }

    /// What a request was [started](Self::start_general) with, if it is a general one.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn general_data(&self, request: RequestId) -> Option<usize> {
        match self.state.users_request(request).ok()?.operation {
            Operation::General { user_data } => Some(user_data),
            _ => None,
        }
    }

    /// Completes a general request.
    pub fn complete_general(&mut self, request: RequestId) -> Result<()> {
        let found = self.state.requests.get(request.0).ok_or(Error::Stale(Argument::Request))?;
        if !matches!((&found.operation, found.phase), (Operation::General { .. }, Phase::Waiting)) {
            return Err(Error::invalid(
                Argument::Request,
                "only a pending generalized request can be completed",
            ));
        }
        self.state.complete(request.0);
        Ok(())
    }
}
