//! The cold path of every export: from a failure to an error handler, and on to a return code.

use crate::errhandler::{self, Handler};
use crate::prelude::*;
use crate::runtime::{self, Phase};
use crate::{comm_record, error_code};
use std::io::Write;
use std::sync::Mutex;

/// The line of the last `MPIX_Init_` call that failed, for a program that has not looked.
static FAILED_START: Mutex<Option<String>> = Mutex::new(None);

/// Whose error handler applies.
#[derive(Clone, Copy)]
pub enum Scope {
    /// `MPI_COMM_NULL` for a call that has none.
    Comm(MPI_Comm),
    /// Nobody's: the error is returned to a program that embeds MPI, and that may go on without it.
    Caller,
    /// The handler of `MPI_FILE_NULL`.
    Files,
    /// The handler that the call was given for the object that it makes.
    Given(MPI_Errhandler),
}

#[cold]
#[inline(never)]
pub fn failed(failure: Failure, call: &'static str, scope: Scope) -> c_int {
    let (code, text) = (failure.code(), format!("{call}: {}", failure.explain()));
    error_code::remember(code, &text);
    match failure.comm().map_or(scope, Scope::Comm) {
        Scope::Comm(comm) => {
            let (comm, handler) =
                failure.handler().map_or_else(|| comm_record::handler_for(comm), |handler| (comm, handler));
            if failure.is_second_hand() && handler.is_fatal() {
                dunlin::ending::defer_to_first_failure();
            }
            handler.invoke(comm, code, &text);
        }
        Scope::Caller => *lock(&FAILED_START) = Some(text),
        Scope::Files => errhandler::raise_for_files(code, &text),
        Scope::Given(handle) => match Handler::find_for_any(handle) {
            Ok(handler) => handler.invoke_without_object(code, &text),
            Err(_) => return failed(failure, call, Scope::Comm(MPI_COMM_NULL)),
        },
    }
    code
}

#[cold]
#[inline(never)]
pub fn unsupported(call: &'static str, scope: Scope) -> c_int {
    let failure = failure!(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "Dunlin does not support this call; docs/supported.md lists those that it does"
    );
    failed(failure, call, scope)
}

#[cold]
#[inline(never)]
pub fn not_running(call: &'static str) -> c_int {
    let failure = match (runtime::phase(), lock(&FAILED_START).clone()) {
        (Phase::Finalized, _) => {
            failure!(MPI_ERR_OTHER, "MPI is finalised; make this call before MPI_Finalize")
        }
        (_, Some(cause)) => failure!(MPI_ERR_OTHER, "MPI is not initialised, after a failure in {cause}"),
        (_, None) => failure!(MPI_ERR_OTHER, "MPI is not initialised; call MPI_Init first"),
    };
    failed(failure, call, Scope::Comm(MPI_COMM_NULL))
}

pub fn fatal(code: c_int, text: &str) -> ! {
    runtime::end_job(code, Some(text))
}

/// Prints one line that names this rank, in one write so that it stays whole.
pub fn say(text: &str) {
    let rank = runtime::world_rank().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    let line = format!("{rank}{}\n", text.replace('\n', " "));
    // With stderr closed there is nobody left to tell.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Runs when the library is loaded. The library has its own copy of `std`, so the hook is ours alone.
#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static REPORT_PANICS: extern "C" fn() = {
    extern "C" fn install() {
        std::panic::set_hook(Box::new(|panic| say(&format!("Dunlin {panic}; please report this bug"))));
    }
    install
};
