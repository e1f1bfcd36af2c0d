//! A process's engine, with the memory, the lock and the waiting that go with it.

mod buffers;
mod deadline;
mod direct;
mod events;
mod leave;
mod progress;
mod reports;
mod tasks;
mod waiters;
mod watch;

use std::any::Any;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{slice, thread};

use dunlin_core::raw::{CommId, Exposure, Need, RequestId, WindowMemory, YieldHook};
use dunlin_core::transport::Transport;
use dunlin_shm::Doorbell;
use memmap2::MmapMut;

use self::direct::DirectArc;
pub use self::events::EventSource;
use self::leave::LostMessages;
pub(crate) use self::leave::finish_leaving;
use self::progress::ProgressThread;
use self::reports::{Call, Reporter};
use self::waiters::{Waiter, Waiters};
use self::watch::Watch;
use crate::arena::Arenas;
use crate::error::Doing;
use crate::family::Family;
use crate::lock::{Guard, Lock};
use crate::reactor::Reactor;
use crate::rendezvous::{Launcher, Membership};
use crate::steady::{self, Clock};
use crate::trace::Tracer;
use crate::wait_policy::{Idle, WaitPolicy};
use crate::windows::Provider;
use crate::{
    Communicator, Engine, Error, InitError, Job, Network, Rank, Runtime, Settings, Tag, WindowError, ending,
    reservation,
};

/// How long a call waits before it asks whether its peers are alive, and between the questions.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A shorter sleep would have the kernel set a timer for it alone.
const MIN_SLEEP: Duration = Duration::from_millis(20);
/// Few enough that a program which begins to pause between its polls is soon noticed.
const POLLS_PER_CLOCK_READING: u32 = 128;
/// When readings are this far apart, the program pauses between its polls, and the next comes after a few.
const SLOW_READINGS: Duration = Duration::from_millis(10);
const SHORT_OF_A_READING: u32 = POLLS_PER_CLOCK_READING - 8;

/// This process's part in a job. Any number of threads may use it at once, which costs nothing while
/// one of them makes nearly all the calls.
///
/// Dropping it [leaves](Self::leave) the job. During a panic it does not, so the other ranks see this one fail.
// The fields are dropped by hand, since the end of the process may have to take them over.
pub struct Mpi<T: Transport + Send + 'static = Network> {
    /// Only the progress thread has another share, until it is stopped.
    shared: ManuallyDrop<DirectArc<Lock<Shared<T>>>>,
    progress_thread: Option<ProgressThread>,
    quick_polls: u32,
    wait_policy: WaitPolicy,
    owns_process: bool,
    reactor: ManuallyDrop<Arc<Reactor>>,
    /// Only an `Mpi` on the [`Network`] can meet other jobs.
    pub(crate) bridge: Option<Bridge<T>>,
    membership: ManuallyDrop<Membership>,
    memory: ManuallyDrop<MmapMut>,
    arenas: ManuallyDrop<Arenas>,
    pub(crate) family: ManuallyDrop<Family>,
    windows: ManuallyDrop<Provider>,
    tracer: ManuallyDrop<Option<Arc<Tracer>>>,
}

/// See [`Runtime::bridge_across_jobs`].
type Bridge<T> = unsafe fn(&Mpi<T>, CommId, Rank, (CommId, Rank, Tag)) -> Result<CommId, Error>;

struct Shared<T: 'static> {
    engine: Engine<'static, T>,
    waiters: Waiters<T>,
    /// Whether the progress thread is among them.
    is_served: bool,
    /// How many times a thread of the program has been.
    long_waits: u64,
    polls: u32,
    /// How many of them have found work.
    moves: u32,
    last_poll_was_idle: bool,
    clock: Clock,
    last_reading: Duration,
    last_check: Duration,
    check_interval: Duration,
    /// From the last reading of the clock until the next check, or the next look for a report.
    longest_sleep: Duration,
    reporter: Option<Box<Reporter>>,
    doorbell: Option<Doorbell>,
    lost_messages: LostMessages,
    attend: Attend<T>,
    /// After the engine, which borrows from it.
    watch: Watch,
}

/// Is called with each reading of the clock.
type Attend<T> = fn(&mut Engine<'_, T>, Duration);

impl<T: Transport> Shared<T> {
    /// Polls, and now and then has the engine look after its peers.
    #[inline(always)]
    fn poll(&mut self) -> bool {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_CLOCK_READING) {
            self.check_peers_if_due();
        }
        let has_moved = !self.engine.is_idle() && self.engine.poll();
        self.moves = self.moves.wrapping_add(has_moved.into());
        has_moved
    }

    /// # Safety
    ///
    /// As for [`Waiters::add`].
    unsafe fn add_waiter(&mut self, waiter: &Waiter<T>) {
        // SAFETY: the contracts are the same.
        unsafe { self.waiters.add(waiter) };
        self.engine.set_yield_hook(None);
    }

    fn remove_waiter(&mut self, waiter: &Waiter<T>, yield_hook: Option<YieldHook>) {
        self.waiters.remove(waiter);
        if !self.waiters.any() {
            // What a call waits in the hook cannot be timed.
            self.engine.set_yield_hook(yield_hook.filter(|_| !self.watch.is_on()));
        }
    }

    #[cold]
    fn check_peers_if_due(&mut self) {
        let now = self.clock.now();
        (self.attend)(&mut self.engine, now);
        if now - std::mem::replace(&mut self.last_reading, now) > SLOW_READINGS {
            self.polls = SHORT_OF_A_READING;
        }
        self.note_waits();
        let is_due = now - self.last_check >= self.check_interval;
        let next_report = self.report(now, is_due);
        if is_due {
            self.last_check = now;
            // A short interval grows with the wait, or a thousand leaving ranks would take all of a host's time.
            self.check_interval = (self.check_interval * 9 / 8).min(CHECK_INTERVAL);
            self.doorbell.iter().for_each(Doorbell::show_life);
            self.engine.check_peers();
            self.note_lost_message();
        }
        let next_check = (self.last_check + self.check_interval - now).max(MIN_SLEEP);
        self.longest_sleep = next_report.map_or(next_check, |next_report| next_report.min(next_check));
    }
}

impl<T: Transport + Send + 'static> Mpi<T> {
    /// A rank of a job that the caller has put together, over a transport of its own. Of the settings,
    /// only the limits, the way of waiting, the progress thread and the hook apply.
    pub fn with_transport(settings: &Settings, job: Job, transport: T) -> Result<Self, InitError> {
        let reactor = Reactor::new(None).doing("make a descriptor to sleep on")?;
        Self::new(settings, job, transport, Arc::new(reactor), Membership::alone())
    }

    pub(crate) fn new(
        settings: &Settings,
        job: Job,
        transport: T,
        reactor: Arc<Reactor>,
        membership: Membership,
    ) -> Result<Self, InitError> {
        let peers = settings.limits.peers.saturating_add(job.size as usize);
        let (mut memory, limits) = reservation::reserve(settings.limits.with_peers(peers))?;
        // SAFETY: the mapping stays where it is and is not otherwise touched until it is dropped, which is
        // after the engine. The engine is only ever lent under a shorter lifetime.
        let lent =
            unsafe { slice::from_raw_parts_mut(memory.as_mut_ptr().cast::<MaybeUninit<u8>>(), memory.len()) };
        let wait_policy = WaitPolicy::new(settings.wait, membership.crowding);
        let reporter = Reporter::new(settings, &membership, &transport);
        let has_shared_memory =
            (&transport as &dyn Any).is::<Network>() && settings.transport.shares_memory();
        let windows = Provider::new(job.id, membership.host, has_shared_memory);
        let network = (&transport as &dyn Any).downcast_ref::<Network>();
        let arenas = match network.and_then(|it| Some((it.segment()?, it.neighbours().collect()))) {
            Some((segment, owners)) => Arenas::shared(segment, owners, settings),
            None => Arenas::private(job.rank.0, settings, reservation::room() / 8),
        };
        let mut engine =
            Engine::pretouched(lent, limits, job, transport, settings.pretouch).doing("start the engine")?;
        engine.enable_recovery().doing("start the engine")?;
        if membership.kvs.as_ref().is_some_and(|kvs| kvs.keeps_going()) {
            engine.expect_recovery();
        }
        // SAFETY: both are new, and the arenas are dropped after the engine.
        unsafe { arenas.give_to(&mut engine) };
        if settings.pretouch > 0 {
            steady::pretouch_code();
        }
        let clock = Clock::new(settings.wait);
        engine.set_spin_count(wait_policy.quick_polls() / 2);
        // SAFETY: both go into `shared`, which drops the engine first.
        let watch = unsafe { Watch::start(&mut engine, settings, &membership) };
        engine.set_yield_hook(wait_policy.yield_hook().filter(|_| !watch.is_on()));
        let tracer = ManuallyDrop::new(watch.tracer.clone());
        let shared = Shared {
            engine,
            waiters: Waiters::NONE,
            is_served: false,
            long_waits: 0,
            polls: SHORT_OF_A_READING,
            moves: 0,
            last_poll_was_idle: false,
            clock,
            last_reading: Duration::ZERO,
            last_check: clock.now(),
            check_interval: CHECK_INTERVAL,
            longest_sleep: CHECK_INTERVAL / 4,
            reporter,
            doorbell: reactor.doorbell().cloned(),
            lost_messages: LostMessages::default(),
            attend: |_, _| (),
            watch,
        };
        let mut mpi = Self {
            shared: ManuallyDrop::new(DirectArc::new(Lock::new(shared))),
            progress_thread: None,
            quick_polls: wait_policy.quick_polls(),
            wait_policy,
            owns_process: false,
            reactor: ManuallyDrop::new(reactor),
            bridge: None,
            membership: ManuallyDrop::new(membership),
            memory: ManuallyDrop::new(memory),
            arenas: ManuallyDrop::new(arenas),
            family: ManuallyDrop::new(Family::new(settings)),
            windows: ManuallyDrop::new(windows),
            tracer,
        };
        if settings.progress_thread
            && let Err(error) = mpi.start_progress_thread()
        {
            mpi.die();
            return Err(error).doing("start the progress thread");
        }
        Ok(mpi)
    }

    /// All ranks of the job.
    pub fn world(&self) -> Communicator<'_, Self> {
        Communicator::world(self)
    }

    /// This rank alone.
    pub fn self_comm(&self) -> Communicator<'_, Self> {
        Communicator::self_comm(self)
    }

    pub(crate) fn attend_with(&self, attend: Attend<T>) {
        self.shared.lock().attend = attend;
    }

    /// Whether the other ranks run on if this one dies, as they do under `mpirun --keep-going`.
    pub fn keeps_going(&self) -> bool {
        self.membership.kvs.as_ref().is_some_and(|kvs| kvs.keeps_going())
    }

    pub(crate) fn set_hosts(&self, hosts: &[u32]) -> Result<(), Error> {
        // SAFETY: it touches no request.
        unsafe { self.with(|engine| engine.set_hosts(hosts)) }
    }

    /// For a language binding: reports of a hang show what `namer` gives for a communicator that has no name, such
    /// as a window's own. It is called with the engine borrowed, so it must not use it.
    pub fn name_communicators_with(&self, namer: fn(CommId) -> Option<String>) {
        self.shared.lock().reporter.iter_mut().for_each(|reporter| reporter.namer = namer);
    }

    /// The number of this process's host: the lowest world rank on it.
    pub fn host(&self) -> u32 {
        self.membership.host
    }

    /// Which of the launcher's commands this process runs, if the launcher says.
    pub fn application(&self) -> Option<u32> {
        self.membership.kvs.as_ref()?.application()
    }

    /// How many processes could usefully run, if the launcher says.
    pub fn universe_size(&self) -> Option<u32> {
        self.membership.kvs.as_ref()?.universe_size()
    }

    /// Whether the process could [join](crate::init) its job again, once it has left.
    #[doc(hidden)]
    pub fn can_join_again(&self) -> bool {
        self.launcher(|launcher| launcher.takes_reports).unwrap_or(self.membership.kvs.is_none())
    }

    /// Ends the whole job with this exit status. A `reason` is printed as one line, in place of the
    /// launcher's own.
    pub fn abort(&self, status: i32, reason: Option<&str>) -> ! {
        if let Some(reason) = reason {
            if self.membership.kvs.is_some() && self.shared.lock().engine.has_lost_peers() {
                ending::defer_to_first_failure();
            }
            crate::error::say(self.membership.rank, format_args!("{reason}"));
        }
        if let Some(kvs) = &self.membership.kvs {
            kvs.abort(status, reason.is_some());
        }
        ending::exit_now(status)
    }

    /// Has the launcher end the job, whose reason has been printed. The engine may be borrowed.
    #[doc(hidden)]
    pub fn abort_explained(&self, status: i32) {
        self.membership.kvs.iter().for_each(|kvs| kvs.abort(status, true));
    }

    /// Ends this rank with no goodbye, as the death of its process would.
    pub(crate) fn die(mut self) {
        self.membership.process = 0;
    }

    pub(crate) fn shared_launcher(&self) -> Option<&Arc<Mutex<Launcher>>> {
        self.membership.kvs.as_ref()?.launcher.as_ref()
    }

    fn launcher<R>(&self, ask: impl FnOnce(&mut Launcher) -> R) -> Option<R> {
        Some(ask(&mut self.shared_launcher()?.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Lets go of the lock after a call that may have ended other threads' waits.
    #[inline(always)]
    fn release(&self, mut shared: Guard<Shared<T>>, has_polled: bool) {
        if shared.waiters.any() {
            self.notify(&mut shared, has_polled);
        }
    }

    #[inline(never)]
    fn notify(&self, Shared { engine, waiters, .. }: &mut Shared<T>, has_polled: bool) {
        // Nobody may yield with the lock while others wait.
        engine.set_yield_hook(None);
        if has_polled || !waiters.are_content(engine) {
            waiters.notify(engine, &self.reactor, has_polled);
        }
    }

    /// Runs the users' reductions that are due, without the lock.
    #[inline(always)]
    fn work<'a>(&'a self, shared: Guard<'a, Shared<T>>) -> Guard<'a, Shared<T>> {
        if shared.engine.has_work() { self.run_work(shared) } else { shared }
    }

    #[cold]
    fn run_work<'a>(&'a self, mut shared: Guard<'a, Shared<T>>) -> Guard<'a, Shared<T>> {
        while let Some(mut work) = shared.engine.take_work() {
            self.release(shared, false);
            // SAFETY: the engine lives as long as `self`.
            unsafe { work.run() };
            shared = self.shared.lock();
            shared.engine.finish_work(work);
        }
        shared
    }

    /// Lets go of the lock after a poll that the program asked for, and of the core if it is only looping.
    #[inline(always)]
    fn end_poll(&self, mut shared: Guard<Shared<T>>, active: bool) {
        let is_looping = std::mem::replace(&mut shared.last_poll_was_idle, !active) && !active;
        // A poll can use up what a sleeping thread arranged to be woken by.
        self.release(self.work(shared), active);
        if is_looping && self.wait_policy.polling_should_yield() || self.shared.is_contended() {
            thread::yield_now();
        }
    }

    /// Polls a few times, and then leaves the rest to `wait_long`.
    #[inline(always)]
    fn wait_briefly<R: Send>(
        &self,
        mut polls: u32,
        mut done: impl FnMut(&mut Engine<'_, T>) -> Option<R> + Send,
        wait_long: impl FnOnce(&mut (dyn FnMut(&mut Engine<'_, T>) -> bool + Send)),
    ) -> R {
        let mut shared = self.shared.lock();
        let mut has_polled = false;
        'quick: loop {
            if let Some(result) = done(&mut shared.engine) {
                self.release(shared, has_polled);
                return result;
            }
            loop {
                // Other threads must get the lock, and hear of what the polls have found.
                if polls == 0
                    || shared.waiters.any_blocked()
                    || shared.engine.has_work()
                    || self.shared.is_contended()
                {
                    break 'quick;
                }
                polls -= 1;
                if shared.engine.poll() {
                    has_polled = true;
                    break;
                }
                shared.engine.transport().pause();
            }
        }
        self.release(shared, has_polled);
        let mut result = None;
        wait_long(&mut |engine| {
            result = done(engine);
            result.is_some()
        });
        result.expect("a wait ends only with a result")
    }

    #[inline(never)]
    fn wait_long(&self, call: Option<&Call>, done: &mut (dyn FnMut(&mut Engine<'_, T>) -> bool + Send)) {
        self.wait_as(call, &Waiter::new(call, done));
    }

    /// Of all the threads that wait here, one polls or sleeps, and the others wait to be signalled.
    fn wait_as(&self, call: Option<&Call>, waiter: &Waiter<T>) {
        let _span = self.begin_wait(call);
        let _blocked = self.progress_thread.as_ref().map(ProgressThread::keep_back);
        let mut shared = self.shared.relock();
        // SAFETY: `waiter` does not move, and is removed below; it aborts if it is dropped before that.
        unsafe { shared.add_waiter(waiter) };
        shared.long_waits += 1;
        shared.note_waits();
        let (mut idle, mut has_progressed) = (Idle::default(), true);
        loop {
            let Shared { engine, waiters, polls, .. } = &mut *shared;
            // Leaving also waits for the launcher and the clock, and a rank that only spins has no sleep to end.
            if has_progressed || polls.is_multiple_of(POLLS_PER_CLOCK_READING) || waiter.is_overdue() {
                waiters.notify(engine, &self.reactor, false);
            }
            if waiter.is_done() {
                break;
            }
            if !waiters.claim_lead(waiter) {
                drop(shared);
                waiter.wait_for_signal(&self.wait_policy);
                (shared, has_progressed) = (self.shared.relock(), false);
                continue;
            }
            has_progressed = shared.poll();
            if shared.engine.has_work() {
                // The reduction may itself wait, and then someone else must poll.
                shared.waiters.give_up_lead(waiter);
                (shared, has_progressed) = (self.work(shared), true);
            }
            if has_progressed {
                idle = Idle::AFTER_PROGRESS;
                shared.waiters.wake_event_loop();
            }
            if !has_progressed || self.shared.is_contended() {
                drop(shared);
                let stays_awake = has_progressed || self.wait_policy.linger(&mut idle);
                shared = self.shared.relock_last();
                if !stays_awake && !waiter.is_done() {
                    let last_look = |engine: &mut Engine<'static, T>| engine.poll() || engine.has_work();
                    shared = sleep(&self.shared, &self.reactor, shared, last_look, waiter.deadline);
                    has_progressed = true;
                }
            }
        }
        shared.remove_waiter(waiter, self.wait_policy.yield_hook());

        shared.note_end_of(call);
    }
}

/// The leader's sleep. It is not taken if the `last_look`, which must poll, finds something to do.
fn sleep<'a, T: Transport>(
    lock: &'a Lock<Shared<T>>,
    reactor: &Reactor,
    mut shared: Guard<'a, Shared<T>>,
    last_look: fn(&mut Engine<'static, T>) -> bool,
    deadline: Option<Instant>,
) -> Guard<'a, Shared<T>> {
    let may_sleep = reactor.prepare(shared.engine.transport());
    shared.waiters.disarm_event_loop();
    if last_look(&mut shared.engine) || !may_sleep {
        shared.waiters.wake_event_loop();
        reactor.cancel();
        return shared;
    }
    reactor.sources().add_for_call(&[], deadline);
    shared.note_waits();
    let most = shared.longest_sleep.min(shared.check_interval);
    (shared.waiters.leader_sleeps, shared.waiters.leader_is_away) = (true, true);
    drop(shared);
    reactor.sleep(most);
    let mut shared = lock.relock();
    shared.engine.count_sleep();
    (shared.waiters.leader_sleeps, shared.waiters.leader_is_away) = (false, false);
    shared.check_peers_if_due();
    shared
}

impl Mpi {
    /// An error's text, with all that the transports know of its cause.
    pub fn explain(&self, error: Error) -> String {
        self.elaborate(error, error.to_string())
    }

    /// The same for a text that ends with the error's.
    #[doc(hidden)]
    pub fn elaborate(&self, error: Error, text: String) -> String {
        self.shared.lock().engine.transport().elaborate(error, text)
    }
}

// SAFETY: all methods lend the one engine under its lock, and finish nothing in it but their own collectives. A
// window's memory stays mapped until it is reclaimed.
unsafe impl<T: Transport + Send + 'static> Runtime for Mpi<T> {
    type Transport = T;

    #[inline(always)]
    unsafe fn with<R>(&self, action: impl FnOnce(&mut Engine<'_, T>) -> R) -> R {
        let mut shared = self.shared.lock();
        let result = action(&mut shared.engine);
        self.release(shared, false);
        result
    }

    unsafe fn bridge_across_jobs(
        &self,
        local: CommId,
        leader: Rank,
        far: (CommId, Rank, Tag),
    ) -> Option<Result<CommId, Error>> {
        // SAFETY: the contracts are the same.
        self.bridge.map(|bridge| unsafe { bridge(self, local, leader, far) })
    }

    unsafe fn provide_window(&self, comm: CommId, exposure: &Exposure) -> Result<WindowMemory, WindowError> {
        // SAFETY: the caller's communicator is open, and this handle to it is never dropped.
        let members = ManuallyDrop::new(unsafe { Communicator::from_raw(self, comm) });
        self.shared.lock().note_future_window(comm, true);
        let memory = self.windows.provide(&members, exposure);
        self.shared.lock().note_future_window(comm, false);
        memory
    }

    unsafe fn reclaim_window(&self, memory: WindowMemory, are_all_done: bool) {
        // SAFETY: the contracts are the same.
        unsafe { self.windows.reclaim(memory, are_all_done) }
    }

    fn host_key(&self) -> u64 {
        // The launcher may count one machine as several hosts.
        crate::local_socket::host_key() ^ u64::from(self.membership.host)
    }

    fn is_unwinding(&self) -> bool {
        thread::panicking()
    }

    #[inline(always)]
    fn is_traced(&self) -> bool {
        self.tracer.is_some()
    }

    fn trace<R>(&self, call: &'static str, body: impl FnOnce() -> R) -> R {
        let _span = self.begin_call(call);
        body()
    }

    fn poll(&self) -> bool {
        let mut shared = self.shared.lock();
        let active = shared.poll();
        self.end_poll(shared, active);
        active
    }

    #[inline(always)]
    unsafe fn test<R>(&self, mut done: impl FnMut(&mut Engine<'_, T>) -> Option<R>) -> Option<R> {
        let mut shared = self.shared.lock();
        let mut has_polled = false;
        loop {
            let result = done(&mut shared.engine);
            if result.is_some() || has_polled {
                self.release(shared, has_polled);
                return result;
            }
            if !shared.poll() {
                self.end_poll(shared, false);
                return None;
            }
            (shared, has_polled) = (self.work(shared), true);
            shared.last_poll_was_idle = false;
        }
    }

    #[inline(always)]
    unsafe fn wait<R: Send>(&self, done: impl FnMut(&mut Engine<'_, T>) -> Option<R> + Send) -> R {
        self.wait_briefly(self.quick_polls, done, |done| self.wait_long(None, done))
    }

    #[inline(always)]
    unsafe fn wait_in<R: Send>(
        &self,
        name: &'static str,
        needs: impl Fn(&mut dyn FnMut(Need)) + Sync,
        done: impl FnMut(&mut Engine<'_, T>) -> Option<R> + Send,
    ) -> R {
        self.wait_briefly(
            self.quick_polls,
            done,
            #[inline(always)]
            move |done| self.wait_long(Some(&Call { name, needs: &{ needs } }), done),
        )
    }

    unsafe fn poll_until<R>(
        &self,
        context: &mut Context<'_>,
        request: Option<RequestId>,
        done: impl FnOnce(&mut Engine<'_, T>) -> Option<R>,
    ) -> Poll<R> {
        self.poll_task(context, request, done)
    }
}
