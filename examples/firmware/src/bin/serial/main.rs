//! Rank 0 of a job whose other rank is a Linux process, at the far end of a serial port.
//!
//! That process is `examples/rust/serial_peer.rs`.

#![no_std]
#![no_main]

mod conversation;

use board::{Uart, or_fail, println};
use conversation::{STREAM_BUFFER, converse, job};
use dunlin_backends::stream::StreamTransport;
use dunlin_core::transport::Peer;
use dunlin_core::{Engine, Limits, LocalRuntime, Rank, Storage};

const LIMITS: Limits = Limits::SMALL.with_peers(2);

static POOLS: Storage<{ LIMITS.bytes() }> = Storage::new();

#[cortex_m_rt::entry]
fn main() -> ! {
    let transport = StreamTransport::<_, STREAM_BUFFER>::new(Uart::connect(), Peer(1));
    let pools = POOLS.take().expect("there is one engine");
    let engine = or_fail(Engine::new(pools, LIMITS, job(Rank(0)), transport));
    let mpi = LocalRuntime::new(engine, |_| core::hint::spin_loop());
    let far_bits = or_fail(converse(&mpi.world()));
    or_fail(mpi.leave());
    println!("ok: {} bits here and {far_bits} there", usize::BITS);
    board::succeed()
}
