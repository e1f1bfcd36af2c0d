//! The one receive queue and the one completion queue, which all queue pairs share.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{array, fmt, io, ptr};

use ibverbs::{ibv_wc, ibv_wc_status};
use ibverbs_sys as ffi;

use super::{Domain, Owned, Pool, checked, provided, text};

/// Marks the id of a receive, whose low bits are its slot.
const RECEIVE: u64 = 1 << 63;
/// How many buffers are given back to the card at once.
const REFILL: usize = 8;

/// Why a request failed.
#[derive(Clone, Copy)]
pub(crate) struct Status(ibv_wc_status::Type, u32);

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: it returns a constant for any status.
        write!(f, "{} (vendor code {:#x})", unsafe { text(ffi::ibv_wc_status_str(self.0)) }, self.1)
    }
}

/// What a completion says of its queue pair.
pub(crate) enum Event<'a> {
    Arrived(&'a [u8]),
    Goodbye,
    /// The peer has revoked the window with this key.
    Revoked(u32),
    /// The request with this id is complete, and so are all before it.
    Done(u64),
    Failed(Status),
}

/// A failure that belongs to no request.
pub(crate) struct Alarm {
    /// `None` if it ends them all.
    pub pair: Option<u32>,
    pub text: &'static str,
}

pub(crate) struct Inbox {
    pub(super) receives: Owned<ffi::ibv_srq>,
    pub(super) completions: Owned<ffi::ibv_cq>,
    channel: Owned<ffi::ibv_comp_channel>,
    pool: Pool,
    /// Slots that have been delivered, and not posted again.
    spent: Vec<u16>,
    batch: [ibv_wc; Self::BATCH],
    poll: unsafe extern "C" fn(*mut ffi::ibv_cq, c_int, *mut ibv_wc) -> c_int,
    post: unsafe extern "C" fn(*mut ffi::ibv_srq, *mut ffi::ibv_recv_wr, *mut *mut ffi::ibv_recv_wr) -> c_int,
    domain: Arc<Domain>,
}

impl Inbox {
    /// The most completions that one poll takes.
    pub const BATCH: usize = 16;

    pub fn new(domain: &Arc<Domain>, slots: u16, entries: u32) -> io::Result<Self> {
        let (context, functions) = (domain.card.context.raw(), domain.functions());
        let pool = Pool::new(domain, slots)?;
        let mut shape = ffi::ibv_srq_init_attr::default();
        (shape.attr.max_wr, shape.attr.max_sge) = (slots.into(), 1);
        // SAFETY: each is made from objects that are dropped after it, here and in the structure.
        let (receives, completions, channel) = unsafe {
            let channel = Owned::new(ffi::ibv_create_comp_channel(context), ffi::ibv_destroy_comp_channel)?;
            // The processes of a host spread their interrupts.
            let vector = std::process::id().cast_signed() % (*context).num_comp_vectors.max(1);
            let queue =
                ffi::ibv_create_cq(context, entries.cast_signed(), ptr::null_mut(), channel.raw(), vector);
            let completions = Owned::new(queue, ffi::ibv_destroy_cq)?;
            (
                Owned::new(ffi::ibv_create_srq(domain.raw.raw(), &mut shape), ffi::ibv_destroy_srq)?,
                completions,
                channel,
            )
        };
        let mut inbox = Self {
            receives,
            completions,
            channel,
            pool,
            spent: (0..slots).collect(),
            batch: [ibv_wc::default(); Self::BATCH],
            poll: provided(functions.poll_cq)?,
            post: provided(functions.post_srq_recv)?,
            domain: domain.clone(),
        };
        for descriptor in inbox.descriptors() {
            rustix::io::ioctl_fionbio(descriptor, true)?;
        }
        inbox.refill()?;
        Ok(inbox)
    }

    /// Readable at a completion after [`arm`](Self::arm), and at an [`alarm`](Self::alarm).
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        // SAFETY: the channel and the context keep them open, and `self` keeps those.
        unsafe {
            [(*self.channel.raw()).fd, (*self.domain.card.context.raw()).async_fd]
                .map(|fd| BorrowedFd::borrow_raw(fd))
        }
    }

    /// Shows `handle` each completion, with its queue pair's number. Returns how many there were.
    #[inline]
    pub fn poll(&mut self, mut handle: impl FnMut(u32, Event<'_>)) -> io::Result<usize> {
        // Not after the delivery, when a caller is waiting.
        if self.spent.len() >= REFILL {
            self.refill()?;
        }
        // SAFETY: it writes at most as many completions as the batch holds.
        let count =
            unsafe { (self.poll)(self.completions.raw(), Self::BATCH as c_int, self.batch.as_mut_ptr()) };
        let count = usize::try_from(count).map_err(|_| io::Error::other("its completions cannot be read"))?;
        for completion in &self.batch[..count] {
            // Of a failure, only the id and the queue pair are valid.
            let (id, pair) = (completion.wr_id(), completion.qp_num);
            let event = match completion.error() {
                Some((status, vendor)) => Event::Failed(Status(status, vendor)),
                None if id & RECEIVE == 0 => Event::Done(id),
                None if completion.imm_data().is_some() => Event::Goodbye,
                // Soft-RoCE sets the wrong flag for a revocation, but nothing else is empty.
                None if completion.len() == 0 => Event::Revoked(completion.imm_data),
                None => Event::Arrived(self.pool.bytes(id as u16, completion.len())),
            };
            handle(pair, event);
            if id & RECEIVE != 0 {
                self.spent.push(id as u16);
            }
        }
        Ok(count)
    }

    fn refill(&mut self) -> io::Result<()> {
        while let Some(&slots) = self.spent.last_chunk::<REFILL>() {
            self.spent.truncate(self.spent.len() - REFILL);
            let mut spans = slots.map(|slot| self.pool.span(slot, Pool::SLOT_LEN));
            let mut requests: [ffi::ibv_recv_wr; REFILL] = array::from_fn(|_| Default::default());
            let (spans, first) = (spans.as_mut_ptr(), requests.as_mut_ptr());
            // SAFETY: the indices are within both arrays, which outlive the call. The card gets slots that
            // are not looked at until their completions.
            checked(unsafe {
                for (index, slot) in slots.into_iter().enumerate() {
                    let next = if index + 1 < REFILL { first.add(index + 1) } else { ptr::null_mut() };
                    let wr_id = RECEIVE | u64::from(slot);
                    *first.add(index) =
                        ffi::ibv_recv_wr { wr_id, next, sg_list: spans.add(index), num_sge: 1 };
                }
                (self.post)(self.receives.raw(), first, &mut ptr::null_mut())
            })?;
        }
        Ok(())
    }

    /// Has the next completion make the first descriptor readable. Those that came earlier need a poll.
    pub fn arm(&mut self) -> io::Result<()> {
        let (queue, request) = (self.completions.raw(), provided(self.domain.functions().req_notify_cq)?);
        // SAFETY: the objects are live, and the channel does not block. Each event is acknowledged, or the
        // queue could never be destroyed.
        checked(unsafe {
            while ffi::ibv_get_cq_event(self.channel.raw(), &mut ptr::null_mut(), &mut ptr::null_mut()) == 0 {
                ffi::ibv_ack_cq_events(queue, 1);
            }
            request(queue, 0)
        })
    }

    /// The next failure that the card has announced. Its other news is dropped.
    pub fn alarm(&mut self) -> Option<Alarm> {
        let mut event = ffi::ibv_async_event::default();
        // SAFETY: the descriptor does not block. An event's kind says what its element is, which lives until
        // the event is acknowledged.
        unsafe {
            while ffi::ibv_get_async_event(self.domain.card.context.raw(), &mut event) == 0 {
                let text = text(ffi::ibv_event_type_str(event.event_type));
                let alarm = match event.event_type {
                    ffi::IBV_EVENT_QP_FATAL | ffi::IBV_EVENT_QP_REQ_ERR | ffi::IBV_EVENT_QP_ACCESS_ERR => {
                        Some(Alarm { pair: Some((*event.element.qp).qp_num), text })
                    }
                    ffi::IBV_EVENT_CQ_ERR | ffi::IBV_EVENT_SRQ_ERR | ffi::IBV_EVENT_DEVICE_FATAL => {
                        Some(Alarm { pair: None, text })
                    }
                    _ => None,
                };
                ffi::ibv_ack_async_event(&mut event);
                if alarm.is_some() {
                    return alarm;
                }
            }
        }
        None
    }
}
