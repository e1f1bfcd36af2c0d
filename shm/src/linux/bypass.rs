//! Writes long frames past the caches, for a peer whose core shares none with ours.
//!
//! Taking a line from a distant core costs more than writing it to memory, for the writer and again for the
//! reader. Between neighbouring cores it is the other way round. Neither the kernel nor a hypervisor says
//! reliably which is the case, and threads move, so each way is timed now and then.

use core::arch::x86_64::{__m128i, _mm_load_si128, _mm_mfence, _mm_sfence, _mm_stream_si128, _rdtsc};
use std::boxed::Box;

use dunlin_core::transport::Peer;

use super::segment::FRAME_LIMIT;
use crate::memory::{Area, LINE};

/// A shorter frame does not make up for the fence.
const MIN_BYTES: usize = 2 << 10;

/// Of the frames to one peer, how often one is timed, and how often one goes the way that is not chosen.
const FRAMES_PER_TIMING: u32 = 32;
const FRAMES_PER_TRIAL: u32 = 256;

const HABITS: usize = 16;

/// A frame can start anywhere in its first line.
#[repr(align(64))]
struct Stage([u8; FRAME_LIMIT as usize + LINE]);

/// The last timings of one way, in ticks for 1 KiB. They span more frames than a bulk area has chunks, so its
/// first lap, which takes page faults, does not pass for the rule.
#[derive(Clone, Copy)]
struct Cost([u32; 4]);

impl Default for Cost {
    fn default() -> Self {
        Self([u32::MAX; _])
    }
}

impl Cost {
    fn note(&mut self, ticks: u64, bytes: usize) {
        self.0.rotate_right(1);
        self.0[0] = u32::try_from(ticks.saturating_mul(1024) / bytes as u64).unwrap_or(u32::MAX);
    }

    /// Interrupts and page faults only ever add.
    fn get(self) -> u64 {
        self.0.into_iter().fold(u32::MAX, u32::min).into()
    }
}

/// What is known of the way to a peer.
#[derive(Clone, Copy, Default)]
struct Habit {
    frames: u32,
    cached: Cost,
    bypassing: Cost,
    bypasses: bool,
}

impl Habit {
    /// Whether the next frame bypasses the caches, and whether it is timed.
    fn next(&mut self) -> (bool, bool) {
        self.frames = self.frames.wrapping_add(1);
        let is_trial = self.frames.is_multiple_of(FRAMES_PER_TRIAL);
        (self.bypasses != is_trial, self.frames.is_multiple_of(FRAMES_PER_TIMING))
    }

    /// A frame that is timed must find its lines where the reader left them.
    fn prepares_next(&self) -> bool {
        !self.bypasses && !self.frames.wrapping_add(1).is_multiple_of(FRAMES_PER_TIMING)
    }

    fn note(&mut self, bypassed: bool, ticks: u64, bytes: usize) {
        if bypassed { &mut self.bypassing } else { &mut self.cached }.note(ticks, bytes);
        // The margin stands for the reader, which is not timed and pays for a wrong bypass too.
        self.bypasses = 4 * self.cached.get() > 5 * self.bypassing.get();
    }
}

pub struct Bypass {
    stage: Box<Stage>,
    /// Peers with the same remainder share one, which at worst makes the choice a poor one.
    habits: [Habit; HABITS],
}

impl Bypass {
    pub fn new() -> Self {
        // Not zeros, which the allocator would leave to page faults.
        Self { stage: Box::new(Stage([1; _])), habits: [Habit::default(); HABITS] }
    }

    /// Has `fill` write the frame.
    ///
    /// # Safety
    ///
    /// Nobody else may touch the lines in which `frame` lies until this returns.
    #[inline(always)]
    pub unsafe fn write(this: Option<&mut Self>, peer: Peer, frame: Area, fill: impl FnOnce(&mut [u8])) {
        let mut this = this.filter(|_| frame.len() >= MIN_BYTES);
        let (bypasses, is_timed) = this.as_mut().map_or((false, false), |this| this.habit(peer).next());
        let start = is_timed.then(ticks);
        // SAFETY: the caller's promise.
        unsafe {
            frame.write(|frame| {
                let (skipped, len) = (frame.as_ptr().addr() % LINE, frame.len());
                fill(match this.as_mut().filter(|_| bypasses) {
                    Some(this) => &mut this.stage.0[skipped..skipped + len],
                    None => frame,
                });
            });
        }
        let Some(this) = this else { return };
        if bypasses {
            // SAFETY: the caller's promise.
            unsafe { this.stream(frame) };
        }
        start.inspect(|&start| this.habit(peer).note(bypasses, ticks().wrapping_sub(start), frame.len()));
    }

    #[inline]
    pub fn prepares(&mut self, peer: Peer, len: usize) -> bool {
        len < MIN_BYTES || self.habit(peer).prepares_next()
    }

    fn habit(&mut self, peer: Peer) -> &mut Habit {
        &mut self.habits[peer.index() % HABITS]
    }

    /// Copies the stage to the frame's lines. Its terms are those of [`write`](Self::write).
    #[inline(never)]
    unsafe fn stream(&self, frame: Area) {
        let skipped = frame.address() % LINE;
        let lines = self.stage.0[..(skipped + frame.len()).next_multiple_of(LINE)].chunks_exact(LINE);
        let mut to = frame.start().wrapping_sub(skipped).cast::<__m128i>();
        // SAFETY: both sides are aligned to lines, and a region consists of whole lines, so these are in it.
        // The fence orders the stores before whatever publishes them, and before any other access of ours.
        unsafe {
            for line in lines {
                for quarter in line.chunks_exact(size_of::<__m128i>()) {
                    _mm_stream_si128(to, _mm_load_si128(quarter.as_ptr().cast()));
                    to = to.add(1);
                }
            }
            _mm_sfence();
        }
    }
}

/// The time, once all earlier stores have been made. It never takes a system call.
fn ticks() -> u64 {
    // SAFETY: every x86-64 has these instructions.
    unsafe {
        _mm_mfence();
        core::arch::x86_64::_mm_lfence();
        _rdtsc()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 frames bypass the caches, after 1,000 to learn the two costs.
    fn bypassed(habit: &mut Habit, cached: u64, bypassing: u64) -> usize {
        let mut frame = |index: u32| {
            let (bypasses, is_timed) = habit.next();
            let interrupt = if index % 400 < FRAMES_PER_TIMING { 1 << 30 } else { 0 };
            if is_timed {
                habit.note(bypasses, interrupt + if bypasses { bypassing } else { cached }, 1024);
            }
            bypasses
        };
        (0..2000).filter(|&index| frame(index) && index >= 1000).count()
    }

    #[test]
    fn the_choice_follows_the_costs_and_ignores_interrupts() {
        let habit = &mut Habit::default();
        assert!(bypassed(habit, 100, 200) < 10);
        assert!(bypassed(habit, 500, 200) > 990);
        assert!(bypassed(habit, 100, 200) < 10);
    }

    #[test]
    fn a_lap_of_page_faults_changes_nothing() {
        let habit = &mut Habit::default();
        bypassed(habit, 100, 200);
        for _ in 0..64 {
            if let (bypasses, true) = habit.next() {
                habit.note(bypasses, 10_000, 1024);
            }
            assert!(!habit.bypasses);
        }
    }
}
