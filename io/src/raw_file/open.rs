//! Opening and closing. Either fails on all ranks or on none.

use std::path::{self, Path};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use dunlin_core::reduce::Op;
use dunlin_core::{Communicator, Rank, Runtime};

use super::{Agenda, Outcome, RawFile, in_effect};
use crate::descriptor::{self, Descriptor, Facts, path_in};
use crate::driver::{Queue, block_on};
use crate::error::{self, Action, Result, ensure, refused};
use crate::hints::{AUTOMATIC, Hint, Hints};
use crate::independent::Settings;
use crate::mode::Mode;
use crate::placement::Placement;
use crate::shared_pointer::SharedPointer;
use crate::team::{Members, Team};
use crate::view::View;

/// A sieve's window stays in the cache.
const SIEVE_BYTES: u64 = 256 << 10;

impl<'r, R: Runtime<Transport: 'static>> RawFile<'r, R> {
    /// Opens a file with all ranks of an intracommunicator. One whose arguments were refused gives no name.
    pub fn open(
        parent: &Communicator<'r, R>,
        call: &'static str,
        name: Option<&Path>,
        mode: Mode,
        hints: &Hints,
    ) -> Outcome<Self> {
        Self::try_open(parent, call, name, mode, hints)
            .map_err(|cause| cause.of(name.unwrap_or(Path::new(""))))
    }

    fn try_open(
        parent: &Communicator<'r, R>,
        call: &'static str,
        name: Option<&Path>,
        mode: Mode,
        hints: &Hints,
    ) -> Result<Self> {
        ensure!(
            parent.remote_size().is_none(),
            Argument,
            "an intercommunicator cannot open a file; merge it first"
        );
        let (comm, runtime) = (parent.duplicate()?, parent.runtime());
        let members = Members { runtime, comm: comm.as_raw(runtime), rank: comm.rank(), size: comm.size() };
        // SAFETY: it touches no request.
        unsafe { runtime.with(|engine| engine.follow(members.comm, parent.as_raw(runtime))) }?;
        let checked = name.ok_or_else(|| refused!(BadName, "no name is given")).and_then(|name| {
            let (path, _) = mode.check().and(path_in(name))?;
            let doomed = mode.contains(Mode::DELETE_ON_CLOSE).then(|| path::absolute(path)).transpose();
            Ok((name, doomed.map_err(|error| Action::Open.failed(error))?))
        });
        let agenda = Agenda { hints: *hints, ..Agenda::same("the mode", mode.bits().into(), 0) };
        let met = block_on(members, call, async |team| agenda.meet(team, checked).await)?;
        let ((name, doomed), mut hints) = (met.own, met.hints);

        let shared_pointer = SharedPointer::new(&comm)?;
        let mut descriptor = None;
        let opened =
            block_on(members, call, async |team| open_all(team, name, mode, &hints, &mut descriptor).await);
        let (descriptor, (facts, placement)) = match (descriptor, opened) {
            (Some(descriptor), Ok(opened)) => (descriptor, opened),
            (descriptor, opened) => {
                // SAFETY: neither has been shown to anyone. The error to report is the first.
                let _ = unsafe { (descriptor.map(|it| it.close()), shared_pointer.free(runtime, false)) };
                return Err(opened.err().expect("a rank without a descriptor has failed"));
            }
        };

        if !mode.contains(Mode::CREATE) {
            hints.put(Hint::Permissions, 0);
        }
        for (hint, default) in [
            (Hint::DomainBytes, placement.default_domain_bytes()),
            (Hint::StripeBytes, facts.block_bytes.clamp(1, 1 << 30)),
            (Hint::AggregateReads, AUTOMATIC),
            (Hint::AggregateWrites, AUTOMATIC),
            (Hint::SieveReads, AUTOMATIC),
            (Hint::ReadSieveBytes, SIEVE_BYTES),
            (Hint::WriteSieveBytes, SIEVE_BYTES),
        ] {
            hints.fill(hint, default);
        }
        let settings = Settings {
            view: View::bytes(),
            hints: in_effect(hints, mode, &placement),
            is_atomic: false,
            has_one_etype: true,
        };
        let start = if mode.contains(Mode::APPEND) { facts.size } else { 0 };
        shared_pointer.set(start);
        Ok(Self {
            queue: Arc::new(Queue::new(members)),
            name: name.into(),
            doomed: doomed.filter(|_| comm.rank() == Rank(0)),
            comm,
            mode,
            descriptor,
            placement,
            settings: Mutex::new(Arc::new(settings)),
            own_pointer: AtomicU64::new(start),
            shared_pointer,
        })
    }
}

/// Has every rank open it, after rank 0 if that may have to create it. Returns the greatest of their facts.
async fn open_all<R: Runtime>(
    team: &Team<'_, R>,
    name: &Path,
    mode: Mode,
    hints: &Hints,
    descriptor: &mut Option<Descriptor>,
) -> Result<(Facts, Placement)> {
    let Members { runtime, rank, size, .. } = team.members;
    let mut open = |permissions| {
        Descriptor::open(name, mode, permissions).map(|(opened, facts)| (*descriptor = Some(opened), facts).1)
    };
    let mut created = None;
    if mode.contains(Mode::CREATE) {
        created = team.agree((rank == Rank(0)).then(|| open(Some(hints.permissions()))).transpose()).await?;
    }
    let opened = created.map_or_else(|| open(None), Ok);
    let (own, host) = (opened.clone().unwrap_or_default(), runtime.host_key());
    let words = [error::encode(&opened, rank), own.size, own.block_bytes, own.inode, !own.inode, host, !host];
    let [failure, len, block_bytes, inode, not_inode, host_key, not_host_key] = team.max(words).await?;
    error::decode(opened, failure)?;

    let mut hosts = vec![0; if host_key == !not_host_key { 0 } else { size as usize }];
    if let Some(own) = hosts.get_mut(rank.0 as usize) {
        *own = host;
        team.combine(&mut hosts, Op::Max).await?;
    }
    // Some file systems number a file differently on each host.
    let placement = Placement::new(size, &hosts, inode == !not_inode);
    ensure!(
        placement.is_one_file || placement.spans_hosts(),
        NotSame,
        "the ranks name different files; give one name, or open each on a communicator of its own"
    );
    Ok((Facts { size: len, inode, block_bytes }, placement))
}

impl<R: Runtime> RawFile<'_, R> {
    /// Syncs and closes it. It is closed even if that fails.
    ///
    /// # Safety
    ///
    /// No call on it may be under way, nor be made afterwards, apart from those that ask how it was opened.
    pub unsafe fn close(&self, call: &'static str) -> Outcome<()> {
        let is_doomed = self.mode.contains(Mode::DELETE_ON_CLOSE);
        let synced = if is_doomed { Ok(()) } else { self.descriptor.sync() };
        // SAFETY: the caller's promise.
        let own = synced.and(unsafe { self.descriptor.close() });
        self.together(call, async |team| {
            // Its length tells it from the last step of any other call.
            let met = team.max([error::encode(&own, team.members.rank), 0]).await;
            let closed = own.and(met).and_then(|[failure, _]| error::decode(Ok(()), failure));
            let are_all_done = closed.is_ok();
            // SAFETY: as above.
            let closed = closed.and(unsafe { self.shared_pointer.free(team.members.runtime, are_all_done) });
            if !is_doomed {
                return closed;
            }
            closed.and(team.agree(self.doomed.as_deref().map_or(Ok(()), descriptor::remove)).await)
        })
    }

    /// Syncs and closes it on this rank alone.
    ///
    /// # Safety
    ///
    /// As for [`close`](Self::close).
    pub unsafe fn close_alone(&self) -> Outcome<()> {
        let synced = self.doomed.as_deref().map_or_else(|| self.descriptor.sync(), descriptor::remove);
        // SAFETY: the caller's promise.
        self.named(unsafe {
            synced.and(self.descriptor.close()).and(self.shared_pointer.free(self.comm.runtime(), false))
        })
    }
}
