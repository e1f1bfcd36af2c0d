//! The process that the user started: it runs the barrier, prints the output and decides how the job ends.

mod children;
mod console;
mod guest;
mod hangs;
mod lines;
mod world;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::failure::{Failure, signal_name};
use crate::job::{Job, WorldId};
use crate::link::{Down, Up};
use crate::plan::Planner;
use crate::sys::{self, Caught, Reaped, Signals, Ticker, Watch};
use console::Console;
use guest::Guest;
use hangs::TimeLimit;
use lines::Lines;
use world::{Standing, World};

/// How long the others may go on after a rank has finalized and then failed.
const TIME_TO_FINISH: Duration = Duration::from_millis(750);

struct Head<'a> {
    planner: Planner<'a>,
    /// Those that are running, or await a verdict.
    worlds: BTreeMap<WorldId, World>,
    last_world: WorldId,
    console: Console,
    lines: Lines,
    /// Set while the ranks' output is held up for a slow reader.
    throttled_since: Option<Instant>,
    failure: Option<Failure>,
    time_limit: Option<TimeLimit>,
    stop_at: Option<Instant>,
    is_stopping: bool,
    /// The user or the time limit ended the job, so it must not wait for a stalled reader of its output.
    is_impatient: bool,
    interrupt: Option<Caught>,
}

/// Runs `job`, and all that it spawns, to the end. A [guest](guest) is its only rank.
pub fn run(job: Job, planner: Planner, has_guest: bool) -> Result<u8, Failure> {
    let (job, signals, options) = (Rc::new(job), Signals::catch()?, planner.options);
    let guest = has_guest.then(|| Guest::new(&job)).transpose()?;
    let first = World::start(job.clone(), guest, Standing::Member)?;
    let console = Console::open()?;
    let mut head = Head {
        lines: Lines::new(options.label, console.layout(), job.size()),
        planner,
        worlds: BTreeMap::from([(WorldId::FIRST, first)]),
        last_world: WorldId::FIRST,
        console,
        throttled_since: None,
        failure: None,
        time_limit: options.timeout.map(TimeLimit::new),
        stop_at: None,
        is_stopping: false,
        is_impatient: false,
        interrupt: None,
    };
    head.supervise(&signals);
    head.conclude()
}

impl Head<'_> {
    fn supervise(&mut self, signals: &Signals) {
        let mut ticker = Ticker::new();
        while !(self.worlds.is_empty() && self.console.is_idle()) {
            let watch = self.wait(signals, ticker.next);
            while let Some(caught) = signals.next() {
                if !self.handle_signal(caught) {
                    return;
                }
            }
            self.worlds.values_mut().for_each(|world| world.receive(&watch));
            if ticker.struck() {
                self.worlds.values_mut().for_each(World::tick);
                if self.console.is_stalled() && self.is_impatient {
                    return;
                }
            }
            let now = Instant::now();
            self.lines.postpone(self.throttled_since.map_or(Duration::ZERO, |since| now - since));
            let heard = self
                .worlds
                .iter_mut()
                .flat_map(|(&id, world)| world.messages.drain(..).map(move |up| (id, up)));
            Vec::from_iter(heard).into_iter().for_each(|(id, message)| self.handle(id, message, now));
            self.retire_worlds();
            self.keep_time(now);
            self.exchange_with_console(now, &watch);
        }
    }

    fn wait(&mut self, signals: &Signals, tick: Instant) -> Watch {
        let mut watch = Watch::default();
        watch.readable(signals);
        watch.readable(&self.console);
        self.worlds.values_mut().for_each(|world| world.watch(&mut watch));
        let lines_due = self.lines.deadline().filter(|_| self.throttled_since.is_none());
        for deadline in
            [Some(tick), self.time_limit.as_ref().and_then(TimeLimit::deadline), self.stop_at, lines_due]
        {
            watch.until(deadline);
        }
        watch.wait();
        watch
    }

    /// Tells whether to go on waiting for the job.
    fn handle_signal(&mut self, caught: Caught) -> bool {
        let number = caught.signal as i32;
        match caught.signal {
            Signal::SIGCHLD => {
                while let Reaped::Ended(process, status) = sys::reap() {
                    for World { branches, messages, .. } in self.worlds.values_mut() {
                        branches.reaped(process, status, messages);
                    }
                }
            }
            Signal::SIGURG => self.want_snapshot(Duration::ZERO),
            Signal::SIGUSR1 | Signal::SIGUSR2 => self.tell_all(&Down::Signal { number }),
            Signal::SIGTSTP | Signal::SIGTTIN => {
                self.tell_all(&Down::Suspend);
                self.worlds.values_mut().for_each(|world| world.branches.flush());
                sys::take_default_action(caught.signal);
                self.tell_all(&Down::Resume);
            }
            // A second Ctrl-C. The agents kill the ranks as soon as their links close.
            _ if self.interrupt.is_some() && caught.from_terminal => return false,
            _ => {
                let line = format!("ended the job on {}", signal_name(number));
                self.failure.get_or_insert(Failure::signal(number, line));
                (self.interrupt, self.is_impatient) = (Some(caught), true);
                self.stop(caught);
            }
        }
        true
    }

    fn tell_all(&mut self, message: &Down) {
        self.worlds.values_mut().for_each(|world| world.tell(message));
    }

    fn handle(&mut self, id: WorldId, message: Up, now: Instant) {
        let Some(world) = self.worlds.get_mut(&id) else { return };
        match message {
            Up::Output { rank, stream, bytes } => self.lines.push((id, rank), stream, &bytes, now),
            Up::Put { key, value } => world.tell(&Down::Put { key, value }),
            Up::Entered { ranks } => world.enter_barrier(ranks),
            Up::Left { rank, finalized } => world.note_leaver(rank, finalized),
            Up::Failed { failure } => self.fail_in(id, failure),
            Up::Notice { line } => self.lines.announce(&line),
            Up::StdinTaken => self.console.allow_input(),
            Up::Spawn { ticket, request } => self.spawn(id, ticket, request),
            Up::Verdict { ticket, keeps } => self.judge(id, ticket, keeps),
            Up::Still { .. } | Up::Vacated { .. } | Up::Surveyed { .. } => world.inquiry.handle(message),
            Up::Heartbeat | Up::Done => {}
        }
        if let Some(failure) =
            self.worlds.get(&id).filter(|_| self.failure.is_none()).and_then(World::desertion)
        {
            self.fail_in(id, failure);
        }
    }

    fn fail(&mut self, failure: Failure) {
        if failure.after_finalize {
            self.stop_at.get_or_insert(Instant::now() + TIME_TO_FINISH);
        } else {
            self.terminate();
        }
        failure.weigh_against(&mut self.failure);
    }

    fn terminate(&mut self) {
        self.stop(Caught { signal: Signal::SIGTERM, from_terminal: false });
    }

    fn stop(&mut self, Caught { signal, from_terminal }: Caught) {
        self.is_stopping = true;
        self.worlds.values_mut().for_each(|world| world.stop(signal as i32, from_terminal));
    }

    fn keep_time(&mut self, now: Instant) {
        if self.stop_at.take_if(|at| *at <= now).is_some() {
            self.terminate();
        }
        self.attend_to_hangs(now);
    }

    fn exchange_with_console(&mut self, now: Instant, watch: &Watch) {
        if watch.found(&self.console) {
            self.console.acknowledge();
        }
        // A local rank 0 reads our input itself. Until all hosts are in, `ssh` may want it for a password.
        if let Some(World { job, branches, .. }) = self.worlds.get_mut(&WorldId::FIRST)
            && !job.hosts[0].is_local
            && branches.all_connected()
        {
            while let Some(bytes) = self.console.take_input() {
                branches.send_to_first(&Down::Stdin { bytes });
            }
        }
        self.lines.advance(now, self.worlds.is_empty());
        self.console.write(self.lines.take());
        self.throttled_since = (!self.console.has_room()).then_some(now);
        if self.throttled_since.is_none() {
            self.worlds.values_mut().for_each(|world| world.branches.grant_credit());
        }
        if let Some(failure) = self.console.take_failure() {
            self.fail(failure);
        }
    }

    fn conclude(mut self) -> Result<u8, Failure> {
        let Some(failure) = self.failure.or(self.console.take_failure()) else { return Ok(0) };
        if !failure.line.is_empty() {
            self.console.write_last(self.lines.last_line(&failure.line));
        }
        // A shell leaves a loop on Ctrl-C only if its command died of the signal.
        if let Some(Caught { signal: Signal::SIGINT, from_terminal: true }) = self.interrupt {
            sys::take_default_action(Signal::SIGINT);
        }
        Ok(failure.status)
    }
}
