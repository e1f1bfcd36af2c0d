//! The process that the user started: it runs the barrier, prints the output and decides how the job ends.

mod children;
mod console;
mod deaths;
mod ending;
mod files;
mod guest;
mod hangs;
mod input;
mod lines;
mod names;
mod watching;
mod world;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::failure::Failure;
use crate::job::{HostId, Job, Rank, WorldId};
use crate::link::{Down, Up};
use crate::output::Writer;
use crate::plan::Planner;
use crate::sys::{self, Caught, Reaped, Signals, Ticker, Watch};
use crate::watch::{Timeline, Top};
use console::Console;
use deaths::Toll;
use ending::{Ending, Phase};
use guest::Guest;
use hangs::TimeLimit;
use input::Readers;
use lines::Lines;
use names::Names;
use watching::Watching;
use world::{Standing, World};

struct Head<'a> {
    planner: Planner<'a>,
    /// Those that are running, or await a verdict.
    worlds: BTreeMap<WorldId, World>,
    last_world: WorldId,
    console: Console,
    lines: Lines,
    readers: Readers,
    /// Set while the ranks' output is held up for a slow reader.
    throttled_since: Option<Instant>,
    failure: Option<Failure>,
    time_limit: Option<TimeLimit>,
    ending: Ending,
    names: Names,
    toll: Toll,
    watching: Watching,
}

/// Runs `job`, and all that it spawns, to the end. A [guest](guest) is its only rank.
pub fn run(job: Job, planner: Planner, has_guest: bool) -> Result<u8, Failure> {
    let (job, signals, options) = (Rc::new(job), Signals::catch()?, planner.options);
    let guest = has_guest.then(|| Guest::new(&job)).transpose()?;
    let timeline = options.timeline.as_deref().map(Timeline::create).transpose()?;
    let first = World::start(job.clone(), guest, Standing::Member)?;
    let console = Console::open()?;
    let mut head = Head {
        lines: Lines::new(&options.output, console.layout(), job.size(), job.sole_reader()),
        readers: Readers::of(&job),
        planner,
        worlds: BTreeMap::from([(WorldId::FIRST, first)]),
        last_world: WorldId::FIRST,
        console,
        throttled_since: None,
        failure: None,
        time_limit: options.timeout.map(TimeLimit::new),
        ending: Ending::default(),
        names: Names::default(),
        toll: Toll::default(),
        watching: Watching { top: Top::open(), profiles: options.profile.then(BTreeMap::new), timeline },
    };
    head.lines.begin_files(writer(&job, Rank::FIRST));
    head.supervise(&signals);
    head.conclude()
}

fn writer(job: &Job, rank: Rank) -> Writer<'_> {
    let host = job.placement.get(rank.number as usize).copied().unwrap_or(HostId { index: 0 });
    Writer { world: job.world, rank, host, host_name: &job.host(host).name }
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
                if self.console.is_stalled() && self.is_impatient(sys::now()) {
                    return;
                }
            }
            let now = sys::now();
            self.lines.postpone(self.throttled_since.map_or(Duration::ZERO, |since| now - since));
            let heard = self
                .worlds
                .iter_mut()
                .flat_map(|(&id, world)| world.messages.drain(..).map(move |up| (id, up)));
            Vec::from_iter(heard).into_iter().for_each(|(id, message)| self.handle(id, message, now));
            self.retire_worlds();
            self.advance_ending(now);
            self.attend_to_hangs(now);
            self.attend_to_watchers(&watch, now);
            self.exchange_with_console(now, &watch);
        }
    }

    fn wait(&mut self, signals: &Signals, tick: Instant) -> Watch {
        let mut watch = Watch::default();
        watch.readable(signals);
        watch.readable(&self.console);
        self.watching.top.watch(&mut watch);
        self.worlds.values_mut().for_each(|world| world.watch(&mut watch));
        let lines_due = self.lines.deadline().filter(|_| self.throttled_since.is_none());
        for deadline in [
            Some(tick),
            self.time_limit.as_ref().and_then(TimeLimit::deadline),
            self.ending.deadline(),
            lines_due,
        ] {
            watch.until(deadline);
        }
        watch.wait();
        watch
    }

    /// Tells whether to go on waiting for the job.
    fn handle_signal(&mut self, caught: Caught) -> bool {
        match caught.signal {
            Signal::SIGCHLD => {
                while let Reaped::Ended(process, status) = sys::reap() {
                    for World { branches, messages, .. } in self.worlds.values_mut() {
                        branches.reaped(process, status, messages);
                    }
                }
            }
            Signal::SIGURG => self.want_snapshot(Duration::ZERO),
            Signal::SIGWINCH => sys::terminal_size(std::io::stdout())
                .into_iter()
                .for_each(|size| self.tell_all(&Down::Resize { size })),
            Signal::SIGTSTP | Signal::SIGTTIN => {
                self.tell_all(&Down::Suspend);
                self.worlds.values_mut().for_each(|world| world.branches.flush());
                sys::take_default_action(caught.signal);
                self.tell_all(&Down::Resume);
            }
            _ => return self.take_signal(caught),
        }
        true
    }

    fn tell_all(&mut self, message: &Down) {
        self.worlds.values_mut().for_each(|world| world.tell(message));
    }

    fn handle(&mut self, id: WorldId, message: Up, now: Instant) {
        let Some(world) = self.worlds.get_mut(&id) else { return };
        match message {
            Up::Output { rank, stream, bytes } => {
                self.lines.push(writer(&world.job, rank), stream, &bytes, now)
            }
            Up::Put { key, value } => world.tell(&Down::Put { key, value }),
            Up::Entered { ranks } => world.enter_barrier(ranks),
            Up::Arrived { rank } => world.arrive(rank),
            Up::Left { rank, finalized } => {
                self.toll.survivors += u32::from(!matches!(world.standing, Standing::Disowned));
                world.note_leaver(rank, finalized);
            }
            Up::Died { rank, failure } => self.mourn(id, vec![rank], false, failure),
            Up::Lost { hosts, failure } => self.lose_hosts(id, &hosts, failure),
            Up::Evict { rank, job, by } => self.evict((rank, job), (id, by)),
            Up::Identified { job } => world.identity = Some(job),
            Up::Failed { failure } => self.fail_in(id, failure),
            Up::Notice { line } => self.lines.announce(&line),
            Up::StdinTaken { host, wants_more } => {
                self.console.allow_input(self.readers.note(host, wants_more))
            }
            Up::Spawn { ticket, request } => self.spawn(id, ticket, request),
            Up::Verdict { ticket, keeps } => self.judge(id, ticket, keeps),
            Up::Still { .. } | Up::Vacated { .. } | Up::SnapshotDone { .. } => world.detector.handle(message),
            Up::Samples { .. } | Up::Record { .. } | Up::Events { .. } => self.take_counts(id, message, now),
            Up::Idle { host, is_idle } => world.note_idleness(host, is_idle),
            Up::Signalled { host, number, from_slurm } => {
                let host = world.job.hosts.get(host.index as usize).map(ToString::to_string);
                if let Ok(signal) = Signal::try_from(number) {
                    self.pass_on(Caught { signal, from_terminal: false, from_slurm }, host);
                }
            }
            Up::Crashed { line } if self.ending.phase == Phase::Grace => {
                self.lines.announce(&line);
                self.terminate();
            }
            Up::Name { rank, request } => {
                world.tell_rank(rank, &Down::Name { rank, answer: self.names.answer((id, rank), request) })
            }
            Up::Withdrawn { rank } => self.names.withdraw((id, rank)),
            Up::Heartbeat | Up::Done | Up::Address { .. } | Up::Crashed { .. } | Up::Topology { .. } => {}
        }
        while let Some((rank, failure)) =
            self.worlds.get_mut(&id).filter(|_| self.failure.is_none()).and_then(World::take_deserter)
        {
            self.toll.survivors = self.toll.survivors.saturating_sub(1);
            self.mourn(id, vec![rank], false, failure);
        }
    }

    fn exchange_with_console(&mut self, now: Instant, watch: &Watch) {
        if watch.found(&self.console) {
            self.console.acknowledge();
        }
        // Until all hosts are in, `ssh` may want our input for a password.
        if let Some(World { branches, .. }) = self.worlds.get_mut(&WorldId::FIRST)
            && !self.readers.is_empty()
            && branches.all_connected()
        {
            while let Some(bytes) = self.console.take_input() {
                branches.send_input(&Down::Stdin { bytes: Vec::from(bytes).into() });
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
        let Some(failure) = self.failure.or(self.console.take_failure()) else {
            return Ok(self.toll.status());
        };
        if !failure.line.is_empty() {
            self.console.write_last(self.lines.last_line(&failure.line));
        }
        // A shell leaves a loop on Ctrl-C only if its command died of the signal.
        if self.ending.was_ctrl_c() {
            sys::take_default_action(Signal::SIGINT);
        }
        Ok(failure.status)
    }
}
