//! Lets a thread wait for descriptors or a deadline as it waits for a message: one thread polls and sleeps
//! for all of them. Where no thread blocks, an *alarm* ends a request instead.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use dunlin_core::raw::RequestId;
use dunlin_core::transport::Wake;
use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::Network;
use crate::Engine;
use crate::reactor::{NAP, Sources, any_is_ready, watched};

/// What one thread waits for. A descriptor that is closed meanwhile may end the wait early.
pub(crate) struct Vigil {
    descriptors: Vec<PollFd<'static>>,
    /// What each of them is watched for.
    events: Vec<PollFlags>,
    deadline: Option<Instant>,
}

impl Vigil {
    pub fn new(deadline: Option<Instant>) -> Self {
        Self { descriptors: Vec::new(), events: Vec::new(), deadline }
    }

    pub fn watch(&mut self, descriptor: BorrowedFd, events: PollFlags) {
        self.descriptors.push(watched(descriptor.as_raw_fd(), events));
        self.events.push(events);
    }

    pub fn into_alarm(self) -> io::Result<Alarm> {
        let (set, timer) = (
            epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
        );
        let add = |descriptor, events: PollFlags| {
            epoll::add(
                &set,
                descriptor,
                epoll::EventData::new_u64(0),
                epoll::EventFlags::from_bits_retain(events.bits().into()),
            )
        };
        add(timer.as_fd(), PollFlags::IN)?;
        // Another thread may have closed one of them meanwhile, which ends the wait early.
        let is_whole = self
            .descriptors
            .iter()
            .zip(self.events)
            .all(|(descriptor, events)| add(descriptor.as_fd(), events).is_ok());
        if let Some(deadline) = if is_whole { self.deadline } else { Some(Instant::now() + NAP) } {
            // Zero would turn it off.
            let left = deadline.saturating_duration_since(Instant::now()) + Duration::from_nanos(1);
            let times = Itimerspec {
                it_interval: Timespec::default(),
                it_value: left.try_into().map_err(io::Error::other)?,
            };
            timerfd_settime(&timer, TimerfdTimerFlags::empty(), &times)?;
        }
        Ok(Alarm { set, _timer: timer })
    }

    fn is_over(&mut self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
            || any_is_ready(&mut self.descriptors, Duration::ZERO)
    }
}

/// A vigil as one descriptor, which an event loop can watch too.
pub(crate) struct Alarm {
    set: OwnedFd,
    _timer: OwnedFd,
}

impl Network {
    pub(crate) fn silence_alarm(&mut self, request: RequestId) {
        let alarms = self
            .external
            .iter_mut()
            .flat_map(|it| it.vigils.alarms.extract_if(.., |(other, _)| *other == request));
        alarms.for_each(|(_, alarm)| self.reactor.forget(Wake::Descriptor(alarm.set.as_raw_fd())));
    }
}

/// Completes the requests whose alarms are ready.
pub(crate) fn ring_alarms(engine: &mut Engine<'_, Network>) {
    let is_ready =
        |alarm: &Alarm| any_is_ready(&mut [watched(alarm.set.as_raw_fd(), PollFlags::IN)], Duration::ZERO);
    while let Some(external) = engine.transport().external_peers()
        && let Some(&(request, _)) = external.vigils.alarms.iter().find(|(_, alarm)| is_ready(alarm))
    {
        engine.transport().silence_alarm(request);
        engine.complete_general(request).expect("an alarm's request is pending");
    }
}

/// The vigils that are being kept, by number.
#[derive(Default)]
pub(crate) struct Vigils {
    pending: Vec<(u64, Vigil)>,
    last: u64,
    pub alarms: Vec<(RequestId, Alarm)>,
}

impl Vigils {
    pub fn begin(&mut self, vigil: Vigil) -> u64 {
        self.last += 1;
        self.pending.push((self.last, vigil));
        self.last
    }

    pub fn end(&mut self, number: u64) {
        self.pending.retain(|&(other, _)| other != number);
    }

    pub fn keeps(&self, number: u64) -> bool {
        self.pending.iter().any(|&(other, _)| other == number)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.alarms.is_empty()
    }

    /// Ends those that are over, and returns whether there were any.
    pub(super) fn look(&mut self) -> bool {
        self.pending.extract_if(.., |(_, vigil)| vigil.is_over()).count() > 0
    }

    pub(super) fn prepare_sleep(&self, sources: &mut Sources) {
        self.pending.iter().for_each(|(_, vigil)| sources.add_for_call(&vigil.descriptors, vigil.deadline));
        self.alarms.iter().for_each(|(_, alarm)| sources.add(Wake::Descriptor(alarm.set.as_raw_fd())));
    }
}
