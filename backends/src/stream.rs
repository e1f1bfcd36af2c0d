//! Frames over a reliable byte stream, such as a serial port or a socket.
//!
//! Implement [`ByteStream`] and [`StreamTransport`] does the rest. A transport with more to do builds on the
//! [`wire`] format itself.
//!
//! ```
//! use dunlin_backends::stream::{ByteStream, Closed, StreamTransport};
//! use dunlin_core::transport::Peer;
//! # struct Uart;
//! # impl Uart {
//! #     fn try_get(&mut self) -> Option<u8> { None }
//! #     fn try_put(&mut self, _: u8) -> bool { true }
//! # }
//!
//! impl ByteStream for Uart {
//!     fn read(&mut self, space: &mut [u8]) -> Result<usize, Closed> {
//!         Ok(space.iter_mut().map_while(|slot| self.try_get().map(|byte| *slot = byte)).count())
//!     }
//!
//!     fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed> {
//!         Ok(bytes.iter().take_while(|&&byte| self.try_put(byte)).count())
//!     }
//! }
//!
//! let transport = StreamTransport::<_, 256>::new(Uart, Peer(1));
//! ```

use dunlin_core::transport::{Loss, MIN_FRAME_LIMIT, Peer, Sent, Sink, Transport, Wake};

pub mod wire;

use wire::{GREETING, Garbled, HEADER_LEN, Inbox, Kind, MAX_BODY_LEN, Outbox};

/// The other end of a [`ByteStream`] is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed;

/// Bytes that arrive in order and unchanged. No method may block.
pub trait ByteStream {
    /// Takes bytes that have arrived and returns their number: 0 if there are none yet.
    fn read(&mut self, space: &mut [u8]) -> Result<usize, Closed>;

    /// Sends some of the bytes and returns their number: 0 if there is no room yet.
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed>;

    /// How a sleeper learns that there are bytes to read.
    fn prepare_sleep(&mut self) -> Wake {
        Wake::Unknown
    }
}

/// How far one direction of the stream has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Greeting,
    Frames,
    Ended,
}

/// A transport to the one peer at the other end of a byte stream.
///
/// It holds two buffers of `BUFFER` bytes, and its frames are four bytes shorter. Both ends must use the same
/// size. Join several with a [`Router`](crate::router::Router).
#[derive(Debug)]
pub struct StreamTransport<S, const BUFFER: usize> {
    stream: S,
    peer: Peer,
    inbox: Inbox<[u8; BUFFER]>,
    outbox: Outbox<[u8; BUFFER]>,
    reading: Stage,
    writing: Stage,
    owes_drained: bool,
    closing: bool,
    lost: Option<Loss>,
    garbled: Option<Garbled>,
    /// A peer that is not on this stream, to be reported by the next poll.
    stranded: Option<Peer>,
}

impl<S: ByteStream, const BUFFER: usize> StreamTransport<S, BUFFER> {
    const FRAME_LIMIT: usize = BUFFER - HEADER_LEN;

    /// Talks to `peer` over `stream`. Any other peer is unreachable.
    pub const fn new(stream: S, peer: Peer) -> Self {
        const { assert!(Self::FRAME_LIMIT >= MIN_FRAME_LIMIT, "BUFFER must be at least 100 bytes") };
        const { assert!(Self::FRAME_LIMIT <= MAX_BODY_LEN, "BUFFER must be at most 16 MiB") };
        Self {
            stream,
            peer,
            inbox: Inbox::new([0; BUFFER]),
            outbox: Outbox::new([0; BUFFER]),
            reading: Stage::Greeting,
            writing: Stage::Greeting,
            owes_drained: false,
            closing: false,
            lost: None,
            garbled: None,
            stranded: None,
        }
    }

    /// What was wrong with the peer's bytes, after [`Loss::Garbled`].
    pub const fn garbled(&self) -> Option<Garbled> {
        self.garbled
    }

    /// Returns whether any bytes left.
    fn flush(&mut self) -> bool {
        if self.writing == Stage::Greeting && self.outbox.push_raw(&GREETING) {
            self.writing = Stage::Frames;
        }
        if self.closing && self.writing == Stage::Frames && self.outbox.push(Kind::GOODBYE, 0, |_| ()) {
            self.writing = Stage::Ended;
        }
        // A closed stream is reported when reading gets to its end, so that nothing before that is lost.
        let written = match self.outbox.pending() {
            [] => 0,
            pending => self.stream.write(pending).unwrap_or(0),
        };
        self.outbox.consume(written);
        written > 0
    }

    fn deliver(&mut self, sink: &mut impl Sink) -> Result<(), Garbled> {
        if self.reading == Stage::Greeting {
            if !wire::check_greeting(self.inbox.unread())? {
                return Ok(());
            }
            self.inbox.take(GREETING.len());
            self.reading = Stage::Frames;
        }
        while self.reading == Stage::Frames {
            match self.inbox.record(Self::FRAME_LIMIT)? {
                None => break,
                Some((Kind::FRAME, frame)) => _ = sink.frame(self.peer, frame),
                Some((Kind::GOODBYE, _)) => (self.reading, self.closing) = (Stage::Ended, true),
                Some((kind, _)) => return Err(Garbled::Kind(kind)),
            }
        }
        Ok(())
    }

    /// Returns whether there was any work, or how the stream ended.
    fn exchange(&mut self, sink: &mut impl Sink) -> Result<bool, Loss> {
        let mut worked = self.flush();
        if self.owes_drained && self.outbox.is_empty() {
            (self.owes_drained, worked) = (false, true);
            sink.drained(self.peer);
        }
        let said_goodbye = self.reading == Stage::Ended;
        if said_goodbye && self.writing == Stage::Ended && self.outbox.is_empty() {
            return Err(Loss::Left);
        }
        let loss = if said_goodbye { Loss::Left } else { Loss::Died };
        let read = self.stream.read(self.inbox.space()).map_err(|Closed| loss)?;
        if !said_goodbye {
            self.inbox.fill(read);
            self.garbled = self.deliver(sink).err();
        }
        if self.garbled.is_some() { Err(Loss::Garbled) } else { Ok(worked || read > 0) }
    }
}

impl<S: ByteStream, const BUFFER: usize> Transport for StreamTransport<S, BUFFER> {
    fn frame_limit(&self, _: Peer) -> usize {
        Self::FRAME_LIMIT
    }

    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        self.check(peer);
        if peer != self.peer || self.owes_drained || self.closing || self.lost.is_some() {
            return Sent::Full;
        }
        self.flush();
        if !self.outbox.push(Kind::FRAME, len, fill) {
            return Sent::Full;
        }
        self.flush();
        self.owes_drained = !self.outbox.is_empty();
        if self.owes_drained { Sent::Queued } else { Sent::Gone }
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let stranded = self.stranded.take().inspect(|&peer| sink.lost(peer, Loss::Unreachable)).is_some();
        if self.lost.is_some() {
            return stranded;
        }
        let worked = self.exchange(sink).unwrap_or_else(|loss| {
            self.lost = Some(loss);
            sink.lost(self.peer, loss);
            true
        });
        worked || stranded
    }

    fn check(&mut self, peer: Peer) {
        if peer != self.peer {
            self.stranded = Some(peer);
        }
    }

    fn prepare_sleep(&mut self) -> Wake {
        match self.lost {
            Some(_) => Wake::Arranged,
            None if self.closing || !self.outbox.is_empty() => Wake::Unknown,
            None => self.stream.prepare_sleep(),
        }
    }

    fn disconnect(&mut self, peer: Peer) {
        self.check(peer);
        self.closing |= peer == self.peer;
    }

    fn leave(&mut self) -> bool {
        self.closing = true;
        self.lost.is_some()
    }
}
