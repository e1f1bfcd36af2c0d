//! The making of an instance, and the sizes of its pools.

use core::ffi::{c_int, c_void};
use core::mem::{self, MaybeUninit};
use core::{ptr, slice};

use dunlin_core::{Engine, Job, Limits, Rank};

use crate::argument::{Bytes, input, output};
use crate::failure::{ERR_ARGUMENT, Failure, Result};
use crate::instance::{Instance, Running, enter};
use crate::streams::{Link, STREAM_BYTES, Streams};
use crate::transport::{CTransport, Callbacks, Idle};

/// C's `dunlin_limits`.
#[repr(C)]
struct CLimits {
    requests: usize,
    envelopes: usize,
    budget: usize,
    communicators: usize,
    heap: usize,
}

/// C's `dunlin_job`.
#[repr(C)]
struct CJob {
    rank: c_int,
    size: c_int,
    first_credit: usize,
    segment: usize,
}

/// What is left of the lent memory.
struct Memory(&'static mut [MaybeUninit<u8>]);

impl Memory {
    /// The most that [`take`](Self::take) uses up for one `T`.
    const fn bytes_for<T>() -> usize {
        size_of::<T>() + align_of::<T>() - 1
    }

    fn take<T>(&mut self, count: usize) -> Option<&'static mut [MaybeUninit<T>]> {
        let skipped = self.0.as_ptr().align_offset(align_of::<T>());
        let aligned = mem::take(&mut self.0).get_mut(skipped..)?;
        let taken;
        (taken, self.0) = aligned.split_at_mut_checked(count.checked_mul(size_of::<T>())?)?;
        // SAFETY: the bytes are ours alone, are aligned for `T`, and hold `count` of them.
        Some(unsafe { slice::from_raw_parts_mut(taken.as_mut_ptr().cast(), count) })
    }

    fn take_one<T>(&mut self) -> Option<&'static mut MaybeUninit<T>> {
        self.take(1)?.first_mut()
    }
}

// There is one link fewer than there are ranks, which leaves room for their table and for alignment.
const _: () = assert!(size_of::<Link>() <= STREAM_BYTES);

/// The arguments that both constructors have.
struct Plan {
    limits: Limits,
    job: Job,
}

impl Plan {
    /// # Safety
    ///
    /// As for [`input`].
    unsafe fn read(limits: *const CLimits, job: *const CJob) -> Result<Self> {
        // SAFETY: the contracts are the same.
        let (limits, given) = unsafe { (input(limits, "limits")?, input(job, "job")?) };
        if given.size < 1 {
            return Err(Failure::value(given.size, "a job has at least one rank"));
        }
        let mut job = Job::new(Rank(given.rank as u32), given.size as u32);
        job.first_credit = Some(given.first_credit).filter(|&bytes| bytes > 0);
        if given.segment > 0 {
            job.segment = given.segment;
        }
        let limits = Limits::SMALL
            .with_requests(limits.requests)
            .with_envelopes(limits.envelopes)
            .with_budget(limits.budget)
            .with_communicators(limits.communicators)
            .with_heap(limits.heap)
            .with_peers(given.size as usize);
        Ok(Self { limits, job })
    }

    fn bytes(&self) -> usize {
        self.limits.bytes().saturating_add(Memory::bytes_for::<Instance>() + Memory::bytes_for::<Running>())
    }
}

/// Makes the transport, perhaps in the lent memory, and gives it with the idle hook and that hook's context.
type Connect<'a> = &'a dyn Fn(&mut Memory, &Job) -> Result<(CTransport, (Option<Idle>, *mut c_void))>;

const COUNTED: Failure = Failure::State("the memory was counted wrongly");

/// The body of both constructors. `connect` may take `bytes_per_rank` for each rank of the job.
///
/// # Safety
///
/// The memory must be the instance's for as long as that is used, and `mpi` must suit [`output`].
unsafe fn start(
    call: &'static str,
    (memory, lent): (*mut c_void, usize),
    plan: Result<Plan>,
    (connect, bytes_per_rank): (Connect, usize),
    mpi: *mut *const Instance,
) -> c_int {
    // SAFETY: the caller's promise.
    let Ok(mpi) = (unsafe { output(mpi, "mpi") }) else { return ERR_ARGUMENT };
    let mpi = mpi.write(ptr::null());
    let Ok(Bytes { start, len }) = Bytes::new(memory, lent, "memory") else { return ERR_ARGUMENT };
    // SAFETY: the caller's promise.
    let mut memory = Memory(unsafe { slice::from_raw_parts_mut(start.cast(), len) });
    let Some(place) = memory.take_one::<Instance>() else {
        return Failure::Memory { lent, needed: usize::MAX }.code();
    };
    let running = plan.and_then(|plan| {
        let needed = plan.bytes().saturating_add(bytes_per_rank.saturating_mul(plan.job.size as usize));
        if lent < needed {
            return Err(Failure::Memory { lent, needed });
        }
        let (transport, idle) = connect(&mut memory, &plan.job)?;
        let place = memory.take_one().ok_or(COUNTED)?;
        let engine = Engine::new(mem::take(&mut memory.0), plan.limits, plan.job, transport)?;
        Ok(place.write(Running::new(engine, idle)))
    });
    let result = running.as_ref().map(|_| ()).map_err(|&failure| failure);
    let instance = &*place.write(Instance::new(running.ok()));
    *mpi = instance;
    instance.report(call, result)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_new(
    memory: *mut c_void,
    bytes: usize,
    limits: *const CLimits,
    job: *const CJob,
    transport: *const Callbacks,
    mpi: *mut *const Instance,
) -> c_int {
    // SAFETY: the header has the caller lend the memory, and keep the contract of the callbacks.
    unsafe {
        let connect: Connect = &|_, job| {
            let callbacks = *input(transport, "transport")?;
            let transport = CTransport::new(callbacks, job.rank, job.size).map_err(Failure::argument)?;
            Ok((transport, (callbacks.idle, callbacks.context)))
        };
        start("dunlin_new", (memory, bytes), Plan::read(limits, job), (connect, 0), mpi)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_new_on_streams(
    memory: *mut c_void,
    bytes: usize,
    limits: *const CLimits,
    job: *const CJob,
    streams: *const Streams,
    mpi: *mut *const Instance,
) -> c_int {
    // SAFETY: as in `dunlin_new`.
    unsafe {
        let connect: Connect = &|memory, job| {
            let streams = *input(streams, "streams")?;
            let table = memory.take_one().ok_or(COUNTED)?;
            let links = memory.take(job.size as usize - 1).ok_or(COUNTED)?;
            let transport = streams.transport(job.rank, table, links).map_err(Failure::argument)?;
            Ok((transport, (streams.idle, streams.context)))
        };
        start("dunlin_new_on_streams", (memory, bytes), Plan::read(limits, job), (connect, STREAM_BYTES), mpi)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_bytes(limits: *const CLimits, job: *const CJob) -> usize {
    // SAFETY: both are only read, during the call.
    unsafe { Plan::read(limits, job) }.map_or(0, |plan| plan.bytes())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dunlin_usage(mpi: *const Instance, usage: *mut CLimits) -> c_int {
    // SAFETY: the header's rule for instances, and `usage` is ours during the call.
    unsafe {
        enter(mpi, "dunlin_usage", &mut |mpi| {
            let Limits { requests, envelopes, budget, communicators, heap, .. } = mpi.engine.usage();
            output(usage, "usage")?.write(CLimits { requests, envelopes, budget, communicators, heap });
            Ok(())
        })
    }
}
