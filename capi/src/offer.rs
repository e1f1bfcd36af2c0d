//! Offers this copy's calls to `libmpi_abi`, as [`routing`] explains.

use crate::routing::notes::{Lookup, OWNER, STANDARD_ABI, first_offer};
use crate::{exports, routing};
use std::ffi::{CStr, c_char, c_void};
use std::ptr;

/// This copy's [`Lookup`]. Whoever asks has chosen this copy.
#[inline(never)]
unsafe extern "C" fn look_up_here(name: *const c_char) -> *mut c_void {
    routing::settle(|| None);
    // SAFETY: a `Lookup` is given a string.
    exports::address_of(unsafe { CStr::from_ptr(name) }.to_bytes())
}

/// Puts an offer into the program or library that has a call of this, whether or not the call is ever made. Returns
/// whether that offer is the first in the process.
///
/// It is compiled only into its callers, so `libmpi_abi` has no offer.
#[inline(always)]
pub fn offer() -> bool {
    // SAFETY: it adds a note, and no instruction.
    unsafe {
        std::arch::asm!(
            ".hidden {lookup}",
            ".pushsection .note.dunlin, \"a\", %note",
            ".balign 4",
            ".long {owner_bytes}, 4, {kind}",
            ".asciz \"Dunlin\"",
            ".balign 4",
            "2: .long {lookup} - 2b",
            ".popsection",
            owner_bytes = const OWNER.len(),
            kind = const STANDARD_ABI,
            lookup = sym look_up_here,
            options(nomem, nostack, preserves_flags),
        );
    }
    first_offer().is_some_and(|first| ptr::fn_addr_eq(first, look_up_here as Lookup))
}
