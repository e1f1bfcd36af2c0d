//! The ports that this process has open, by name, and the meetings at them that do not block.

use crate::{Result, bail, class, engine, job, lock};
use dunlin::raw::Continuation;
use dunlin::{Communicator, Joining, Port};
use std::sync::{Arc, Mutex};

static PORTS: Mutex<Vec<(String, Arc<Port>)>> = Mutex::new(Vec::new());

/// Returns its name, which has at most `len` characters.
pub fn open(len: usize) -> Result<String> {
    let port = job::mpi().open_port()?;
    let name = port.name_within(len);
    lock(&PORTS).push((name.clone(), Arc::new(port)));
    Ok(name)
}

pub fn find(name: &str) -> Option<Arc<Port>> {
    lock(&PORTS).iter().find(|(known, _)| known == name).map(|(_, port)| port.clone())
}

pub fn close(name: &str) -> Result {
    let mut ports = lock(&PORTS);
    let Some(index) = ports.iter().position(|(known, _)| known == name) else {
        bail!(
            class::PORT,
            "this process has no such port open; only the one that opened it can close it, once"
        );
    };
    // Another thread may be accepting at it.
    ports.swap_remove(index).1.close();
    Ok(())
}

/// For the end of MPI, after which nobody could accept.
pub(crate) fn close_all() {
    lock(&PORTS).clear();
}

type Ending = Box<dyn FnOnce(Result<Communicator<'static>>) + Send>;

/// Has the program's later calls take a meeting to its end.
pub fn see_through(
    joining: Joining<'static>,
    end: impl FnOnce(Result<Communicator<'static>>) + Send + 'static,
) {
    drive(Box::new((joining, Box::new(end))));
}

fn drive(mut meeting: Box<(Joining<'static>, Ending)>) {
    unsafe extern "C" fn resume(meeting: usize) {
        // One that the program has left behind must not touch a job that is leaving.
        if job::is_running() {
            // SAFETY: the engine has taken the box for this one call.
            drive(unsafe { Box::from_raw(meeting as *mut _) });
        }
    }

    while let Some(request) = meeting.0.advance() {
        let raw = Box::into_raw(meeting);
        // SAFETY: any thread may run it, and it takes what it is given here.
        let taken =
            engine::with(|engine| engine.then(request, unsafe { Continuation::new(resume, raw as usize) }));
        if taken == Ok(true) {
            return;
        }
        // SAFETY: the engine has not taken it.
        meeting = unsafe { Box::from_raw(raw) };
        // With no request to spare, all that is left is to block.
        if taken.is_err() {
            break;
        }
    }
    let (joining, end) = *meeting;
    end(joining.wait().map_err(Into::into));
}
