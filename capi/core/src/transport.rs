//! A transport that is a table of C functions.

use core::ffi::{c_int, c_void};
use core::slice;

use dunlin_core::Rank;
use dunlin_core::transport::{Flow, Loss, MIN_FRAME_LIMIT, Moved, Peer, Sent, Sink, Transfer, Transport};

use crate::argument::Bytes;

/// By C's `DUNLIN_SENT_` and `DUNLIN_LOSS_` values.
pub const ANSWERS: [Sent; 3] = [Sent::Gone, Sent::Queued, Sent::Full];
const LOSSES: [Loss; 4] = [Loss::Left, Loss::Died, Loss::Unreachable, Loss::Garbled];

pub type Idle = unsafe extern "C" fn(*mut c_void);

/// C's `dunlin_transport`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Callbacks {
    pub(crate) context: *mut c_void,
    pub(crate) frame_limit: usize,
    pub(crate) send: Option<unsafe extern "C" fn(*mut c_void, c_int, usize, *mut c_void) -> c_int>,
    pub(crate) poll: Option<unsafe extern "C" fn(*mut c_void, *mut c_void) -> bool>,
    pub(crate) leave: Option<unsafe extern "C" fn(*mut c_void) -> bool>,
    pub(crate) idle: Option<Idle>,
}

/// A [`Transport`] that calls a `dunlin_transport`. Once that has broken a rule, it is not called again.
#[derive(Debug)]
pub struct CTransport {
    callbacks: Callbacks,
    rank: Rank,
    size: u32,
    broken_rule: Option<&'static str>,
}

impl CTransport {
    /// The transport of rank `rank` in a job of `size`, or what is wrong with the table.
    ///
    /// # Safety
    ///
    /// While the result exists, the callbacks must be sound to call as `dunlin.h` describes.
    pub unsafe fn new(callbacks: Callbacks, rank: Rank, size: u32) -> Result<Self, &'static str> {
        if callbacks.send.is_none() || callbacks.poll.is_none() {
            return Err("a transport needs both `send` and `poll`");
        }
        if !(MIN_FRAME_LIMIT..=i32::MAX as usize).contains(&callbacks.frame_limit) {
            return Err("a transport's `frame_limit` must be from 96 to 2147483647");
        }
        Ok(Self { callbacks, rank, size, broken_rule: None })
    }

    /// The rule that the callbacks have broken, if any.
    pub fn broken_rule(&self) -> Option<&'static str> {
        self.broken_rule
    }

    fn offer(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Sent {
        let (None, Some(send)) = (self.broken_rule, self.callbacks.send) else { return Sent::Full };
        let mut frame = Frame { fill: Some(fill), len, is_misused: false };
        // SAFETY: the promise of `new`, and the frame outlives the call.
        let answer = unsafe { send(self.callbacks.context, peer.0 as c_int, len, (&raw mut frame).cast()) };
        let is_written = frame.fill.is_none();
        self.broken_rule = Some(match ANSWERS.get(answer as usize) {
            _ if frame.is_misused => "dunlin_frame_write must be called at most once, and not with null",
            None => "`send` must return a DUNLIN_SENT_ value",
            Some(&sent) if is_written != (sent == Sent::Full) => return sent,
            Some(_) => "`send` must call dunlin_frame_write if it takes the frame, and only then",
        });
        // The engine counts on the answer to tell whether `fill` ran.
        if is_written { Sent::Gone } else { Sent::Full }
    }
}

impl Transport for CTransport {
    fn frame_limit(&self, _: Peer) -> usize {
        self.callbacks.frame_limit
    }

    fn send(&mut self, peer: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> Sent {
        let mut fill = Some(fill);
        self.offer(peer, len, &mut |space| fill.take().map_or((), |fill| fill(space)))
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let (None, Some(poll)) = (self.broken_rule, self.callbacks.poll) else { return false };
        let mut sink = CSink { sink, rank: self.rank, size: self.size, broken_rule: None };
        // SAFETY: the promise of `new`, and the sink outlives the call.
        let has_worked = unsafe { poll(self.callbacks.context, (&raw mut sink).cast()) };
        self.broken_rule = sink.broken_rule;
        has_worked
    }

    fn leave(&mut self) -> bool {
        // SAFETY: the promise of `new`.
        self.broken_rule.is_none()
            && self.callbacks.leave.is_none_or(|leave| unsafe { leave(self.callbacks.context) })
    }
}

/// C's `dunlin_frame`.
pub struct Frame<'a> {
    /// `None` once it is written.
    fill: Option<Fill<'a>>,
    len: usize,
    is_misused: bool,
}

type Fill<'a> = &'a mut dyn FnMut(&mut [u8]);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn dunlin_frame_write(frame: *mut Frame, space: *mut u8) {
    // SAFETY: it is the one that `offer` has given to the running callback.
    let Some(frame) = (unsafe { frame.as_mut() }) else { return };
    match frame.fill.take_if(|_| !space.is_null()) {
        // SAFETY: the callback has room there for the length that it was told.
        Some(fill) => fill(unsafe { slice::from_raw_parts_mut(space, frame.len) }),
        None => frame.is_misused = true,
    }
}

/// C's `dunlin_sink`.
pub struct CSink<'a> {
    sink: &'a mut dyn Sink,
    rank: Rank,
    size: u32,
    broken_rule: Option<&'static str>,
}

/// Passes on what C reports, if that and all before it keep the rules.
///
/// # Safety
///
/// `sink` must be null, or the one that `poll` has given to the running callback.
unsafe fn tell<T>(
    sink: *mut CSink,
    peer: c_int,
    news: Result<T, &'static str>,
    pass_on: impl FnOnce(&mut dyn Sink, Peer, T),
) {
    // SAFETY: the caller's promise.
    let Some(to @ CSink { broken_rule: None, .. }) = (unsafe { sink.as_mut() }) else { return };
    match news {
        _ if peer as u32 >= to.size || peer as u32 == to.rank.0 => {
            to.broken_rule = Some("a peer must be another rank of the job");
        }
        Ok(news) => pass_on(to.sink, Peer(peer as u32), news),
        Err(rule) => to.broken_rule = Some(rule),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_sink_frame(sink: *mut CSink, peer: c_int, frame: *const c_void, bytes: usize) {
    let frame = Bytes::new(frame, bytes, "frame").ok().filter(|frame| frame.len > 0);
    // SAFETY: the header's rule for sinks, and the frame is readable during the call.
    unsafe {
        tell(
            sink,
            peer,
            frame.ok_or("a frame must have at least one byte, and not be null"),
            |sink, peer, frame| {
                sink.frame(peer, slice::from_raw_parts(frame.start, frame.len));
            },
        );
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_sink_drained(sink: *mut CSink, peer: c_int) {
    // SAFETY: the header's rule for sinks.
    unsafe { tell(sink, peer, Ok(()), |sink, peer, ()| sink.drained(peer)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_sink_lost(sink: *mut CSink, peer: c_int, loss: c_int) {
    let loss = LOSSES.get(loss as usize).ok_or("a loss must be a DUNLIN_LOSS_ value");
    // SAFETY: the header's rule for sinks.
    unsafe { tell(sink, peer, loss, |sink, peer, &loss| sink.lost(peer, loss)) }
}

/// For the callbacks that are written in Rust.
impl Sink for CSink<'_> {
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        self.sink.frame(from, frame)
    }

    fn drained(&mut self, peer: Peer) {
        self.sink.drained(peer);
    }

    fn moved(&mut self, transfer: Transfer, outcome: Moved) {
        self.sink.moved(transfer, outcome);
    }

    fn lost(&mut self, peer: Peer, loss: Loss) {
        self.sink.lost(peer, loss);
    }
}
