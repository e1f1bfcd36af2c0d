//! What a rank needs in order to poll without ever entering the kernel.

use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{mem, ptr, slice};

use crate::Wait;

const PAGE: usize = 4096;

/// Times the checks on peers.
#[derive(Clone, Copy)]
pub struct Clock(libc::clockid_t);

impl Clock {
    /// A rank that spins gets the coarse clock, which never takes a system call. The fine one does where the
    /// machine's clock source cannot be read from user space.
    pub fn new(wait: Wait) -> Self {
        Self(if wait == Wait::Spin { libc::CLOCK_MONOTONIC_COARSE } else { libc::CLOCK_MONOTONIC })
    }

    pub fn now(self) -> Duration {
        // SAFETY: the structure holds only integers, and the call writes nothing else.
        let time = unsafe {
            let mut time: libc::timespec = mem::zeroed();
            libc::clock_gettime(self.0, &mut time);
            time
        };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

/// Maps the code and the constants of the library or program that holds this crate, and of the C library.
/// Otherwise a path that is seldom taken faults when its turn comes.
pub fn pretouch_code() {
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object that stays loaded during the call, with that many headers.
        let (base, headers) = unsafe {
            (
                (*object).dlpi_addr as usize,
                slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()),
            )
        };
        let readable = headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_R != 0);
        let span = |start: usize, len| start..start + len;
        let spans = readable.map(|it| span(base.wrapping_add(it.p_vaddr as usize), it.p_filesz as usize));
        let landmarks = [pretouch_code as *const () as usize, libc::clock_gettime as *const () as usize];
        if spans.clone().any(|span| landmarks.iter().any(|landmark| span.contains(landmark))) {
            for span in spans {
                let start = span.start - span.start % PAGE;
                // SAFETY: it only maps pages that a read would. Linux before 5.14 refuses, and loses this.
                unsafe {
                    libc::madvise(
                        ptr::without_provenance_mut(start),
                        span.end - start,
                        libc::MADV_POPULATE_READ,
                    )
                };
            }
        }
        0
    }
    // SAFETY: `visit` keeps the callback's contract.
    unsafe { libc::dl_iterate_phdr(Some(visit), ptr::null_mut()) };
}
