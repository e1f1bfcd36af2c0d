//! What the processor can do beyond the target's baseline.

/// The optional instructions that kernels may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub(super) avx2: bool,
}

impl Cpu {
    /// Only what every processor of the target has.
    #[cfg(test)]
    pub const BASELINE: Self = Self { avx2: false };

    /// Asks the processor. That takes microseconds in a virtual machine, so keep the answer.
    pub fn detect() -> Self {
        Self { avx2: has_avx2() }
    }
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2", not(miri)))]
fn has_avx2() -> bool {
    use core::arch::x86_64::{__cpuid_count, _xgetbv};

    const OSXSAVE_AND_AVX: u32 = 0b11 << 27;
    const XMM_AND_YMM_SAVED: u64 = 0b110;
    const AVX2: u32 = 1 << 5;
    // SAFETY: every x86-64 has CPUID, and XGETBV runs only once OSXSAVE has said that it exists.
    unsafe {
        __cpuid_count(0, 0).eax >= 7
            && __cpuid_count(1, 0).ecx & OSXSAVE_AND_AVX == OSXSAVE_AND_AVX
            && _xgetbv(0) & XMM_AND_YMM_SAVED == XMM_AND_YMM_SAVED
            && __cpuid_count(7, 0).ebx & AVX2 != 0
    }
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2", not(miri))))]
fn has_avx2() -> bool {
    false
}
