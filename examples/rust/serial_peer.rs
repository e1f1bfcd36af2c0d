//! `serial_peer DEVICE`: rank 1 of a job whose rank 0 is firmware, at the far end of a serial port.
//!
//! The firmware is `examples/firmware/src/bin/serial`. Set a real port up first: `stty -F DEVICE 115200 raw
//! -echo crtscts`.

#[path = "../firmware/src/bin/serial/conversation.rs"]
mod conversation;

use std::error::Error;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;

use conversation::{STREAM_BUFFER, converse, job};
use dunlin::transport::{Peer, Wake};
use dunlin::{Mpi, Rank, Settings};
use dunlin_backends::stream::{ByteStream, Closed, StreamTransport};

/// A device that was opened so as not to block.
struct Port(File);

impl ByteStream for Port {
    fn read(&mut self, space: &mut [u8]) -> Result<usize, Closed> {
        moved(self.0.read(space))
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed> {
        moved(self.0.write(bytes))
    }

    fn prepare_sleep(&mut self) -> Wake {
        Wake::Descriptor(self.0.as_raw_fd())
    }
}

fn moved(result: io::Result<usize>) -> Result<usize, Closed> {
    match result {
        Ok(bytes @ 1..) => Ok(bytes),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        _ => Err(Closed),
    }
}

fn run() -> Result<u32, Box<dyn Error>> {
    let device = std::env::args().nth(1).ok_or("usage: serial_peer DEVICE")?;
    let port =
        File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(&device);
    let port = Port(port.map_err(|error| format!("{device}: {error}"))?);
    let transport = StreamTransport::<_, STREAM_BUFFER>::new(port, Peer(0));
    let mpi = Mpi::with_transport(&Settings::default(), job(Rank(1)), transport)?;
    Ok(converse(&mpi.world()).map_err(|failure| failure.to_string())?)
}

fn main() -> ExitCode {
    match run() {
        Ok(far_bits) => println!("ok: {} bits here and {far_bits} there", usize::BITS),
        Err(why) => {
            eprintln!("failed: {why}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
