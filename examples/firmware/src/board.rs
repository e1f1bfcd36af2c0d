//! What the images need of QEMU's `mps2-an386` board. To run them on another, change this and the `.x` files.

#![no_std]

use core::fmt::Display;
use core::panic::PanicInfo;

use dunlin_backends::stream::{ByteStream, Closed};
pub use semihosting::println;
use semihosting::process;

unsafe extern "C" {
    fn DefaultHandler();
}

#[unsafe(no_mangle)]
#[unsafe(link_section = ".vector_table.interrupts")]
static __INTERRUPTS: [unsafe extern "C" fn(); 32] = [DefaultHandler; 32];

/// The board's first serial port. Nothing else may use its registers.
pub struct Uart(());

impl Uart {
    const DATA: *mut u32 = 0x4000_4000 as _;
    const STATE: *mut u32 = 0x4000_4004 as _;
    const CONTROL: *mut u32 = 0x4000_4008 as _;
    const DIVIDER: *mut u32 = 0x4000_4010 as _;

    const SENDING: u32 = 1;
    const RECEIVING: u32 = 2;

    /// Turns the port on, and waits until the other end speaks: what is sent before it listens is lost.
    pub fn connect() -> Self {
        // SAFETY: these are the port's registers, which are no part of the program's memory.
        unsafe {
            Self::DIVIDER.write_volatile(25_000_000 / 115_200);
            Self::CONTROL.write_volatile(Self::SENDING | Self::RECEIVING);
        }
        while !Self::holds_a_byte(Self::RECEIVING) {}
        Self(())
    }

    fn holds_a_byte(direction: u32) -> bool {
        // SAFETY: as in `connect`.
        unsafe { Self::STATE.read_volatile() & direction != 0 }
    }
}

impl ByteStream for Uart {
    fn read(&mut self, space: &mut [u8]) -> Result<usize, Closed> {
        let arrived = space.iter_mut().take_while(|_| Self::holds_a_byte(Self::RECEIVING));
        // SAFETY: as in `connect`.
        Ok(arrived.map(|byte| *byte = unsafe { Self::DATA.read_volatile() } as u8).count())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed> {
        let taken = bytes.iter().take_while(|_| !Self::holds_a_byte(Self::SENDING));
        // SAFETY: as in `connect`.
        Ok(taken.map(|&byte| unsafe { Self::DATA.write_volatile(byte.into()) }).count())
    }
}

/// The most stack that has been in use: all but the words that still hold the start-up code's paint.
pub fn deepest_stack() -> usize {
    unsafe extern "C" {
        static _stack_end: u32;
        static _stack_start: u32;
    }
    let mut at = &raw const _stack_end;
    // SAFETY: the linker puts RAM between the two symbols, and our own frame ends the search.
    while unsafe { at.read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE {
        at = at.wrapping_add(1);
    }
    (&raw const _stack_start).addr() - at.addr()
}

/// Stops the emulator with a status of 0.
pub fn succeed() -> ! {
    process::exit(0)
}

/// Says why, and stops the emulator with a status of 1.
pub fn fail(why: &dyn Display) -> ! {
    println!("failed: {why}");
    process::exit(1)
}

/// Like `unwrap`, but prints the error's own text, which takes less flash than `Debug` does.
pub fn or_fail<T>(result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|why| fail(&why))
}

/// A panic's message and place cost about 24 KiB of flash, so only a debug build has them.
#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    if cfg!(debug_assertions) { fail(info) } else { fail(&format_args!("a panic; a debug build says where")) }
}
