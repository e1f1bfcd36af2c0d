//! Which copy of Dunlin answers the process's C calls.
//!
//! Rust code that uses Dunlin has a copy of its own, compiled apart from `libmpi_abi`. Neither may touch the other's
//! engine, since their layouts can differ. So Rust code that shares its job links all of the C interface too, and
//! *offers* it. `libmpi_abi` then passes every call on to that copy through the C ABI, and keeps no state of its own.
//!
//! An offer is an ELF note, which needs no exported symbol, linker flag or order of libraries. The first C call of the
//! process settles the matter for good: the first offer wins, and with none the library answers itself. A call looks
//! here only on the way that it takes when this copy has no job, so messages pay nothing for it.

pub mod notes;

use self::notes::{Lookup, first_offer};
use objects::{class, job};
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

/// The other copy that answers, if it is another.
static ANSWERER: OnceLock<Option<Lookup>> = OnceLock::new();
static ANSWERS_HERE: AtomicBool = AtomicBool::new(false);

/// Whether it is settled that this copy answers.
#[inline(always)]
pub fn answers_here() -> bool {
    ANSWERS_HERE.load(Acquire)
}

/// Has `answerer` say which other copy answers, if any, unless that is settled already.
pub fn settle(answerer: impl FnOnce() -> Option<Lookup>) -> Option<Lookup> {
    // No lock is held during the search, which takes the loader's: a library's constructor may call MPI.
    let found = ANSWERER.get().copied().unwrap_or_else(answerer);
    let answerer = *ANSWERER.get_or_init(|| found);
    ANSWERS_HERE.store(answerer.is_none(), Release);
    answerer
}

/// Where one call goes in the other copy.
pub struct Route(AtomicPtr<c_void>);

impl Route {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// The address of the other copy's call, or `None` if this copy answers.
    #[inline(always)]
    pub fn find(&self, call: &str) -> Option<*mut c_void> {
        Some(self.0.load(Acquire)).filter(|known| !known.is_null()).or_else(|| self.look_up(call))
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self, call: &str) -> Option<*mut c_void> {
        // An offer has the standard's ABI.
        let lookup = settle(|| if cfg!(feature = "mpich") { None } else { first_offer() })?;
        // SAFETY: the name ends with a NUL, and the copy stays loaded.
        let address = unsafe { lookup(format!("{call}\0").as_ptr().cast()) };
        if address.is_null() {
            let text = format!(
                "{call}: the Rust code in this process answers MPI's calls, and its Dunlin lacks this one; \
                 build it with version {} of the crates",
                env!("CARGO_PKG_VERSION")
            );
            job::end(class::UNSUPPORTED_OPERATION, Some(&text));
        }
        self.0.store(address, Release);
        Some(address)
    }
}
