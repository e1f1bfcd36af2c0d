//! The process that the user started: it runs the barrier, prints the output and decides how the job ends.

mod console;
mod lines;

use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::branches::Branches;
use crate::failure::{Failure, signal_name};
use crate::job::{Job, Rank};
use crate::link::{Down, Up};
use crate::options::Options;
use crate::sys::{self, Caught, Reaped, Signals, Ticker, Watch};
use console::Console;
use lines::Lines;

/// How long the others may go on after a rank has finalized and then failed.
const TIME_TO_FINISH: Duration = Duration::from_millis(750);

struct Head {
    job: Rc<Job>,
    branches: Branches,
    console: Console,
    lines: Lines,
    /// Set while the ranks' output is held up for a slow reader.
    throttled_since: Option<Instant>,
    in_barrier: u32,
    /// A rank that has ended well, and whether it had called `MPI_Finalize`.
    left: Option<(Rank, bool)>,
    failure: Option<Failure>,
    timeout: Option<(Instant, Duration)>,
    stop_at: Option<Instant>,
    is_stopping: bool,
    /// The user or the time limit ended the job, so it must not wait for a stalled reader of its output.
    is_impatient: bool,
    interrupt: Option<Caught>,
}

/// Runs `job` to its end.
pub fn run(job: Job, options: &Options) -> Result<u8, Failure> {
    let (job, signals) = (Rc::new(job), Signals::catch()?);
    let branches = Branches::start(&job, &job.host_ids().collect::<Vec<_>>())?;
    let console = Console::open()?;
    let mut head = Head {
        lines: Lines::new(options.label, console.layout(), job.size()),
        job,
        branches,
        console,
        throttled_since: None,
        in_barrier: 0,
        left: None,
        failure: None,
        timeout: options.timeout.map(|limit| (Instant::now() + limit, limit)),
        stop_at: None,
        is_stopping: false,
        is_impatient: false,
        interrupt: None,
    };
    head.supervise(&signals);
    head.conclude()
}

impl Head {
    fn supervise(&mut self, signals: &Signals) {
        let (mut ticker, mut messages) = (Ticker::new(), Vec::new());
        while !(self.branches.is_empty() && self.console.is_idle()) {
            let watch = self.wait(signals, ticker.next);
            while let Some(caught) = signals.next() {
                if !self.handle_signal(caught, &mut messages) {
                    return;
                }
            }
            self.branches.receive(&watch, &mut messages);
            if ticker.struck() {
                self.branches.tick(&mut messages);
                if self.console.is_stalled() && self.is_impatient {
                    return;
                }
            }
            let now = Instant::now();
            self.lines.postpone(self.throttled_since.map_or(Duration::ZERO, |since| now - since));
            messages.drain(..).for_each(|message| self.handle(message, now));
            self.keep_time(now);
            self.exchange_with_console(now, &watch);
        }
    }

    fn wait(&mut self, signals: &Signals, tick: Instant) -> Watch {
        self.branches.flush();
        let mut watch = Watch::default();
        watch.readable(signals);
        watch.readable(&self.console);
        self.branches.watch(&mut watch);
        let lines_due = self.lines.deadline().filter(|_| self.throttled_since.is_none());
        for deadline in [Some(tick), self.timeout.map(|(at, _)| at), self.stop_at, lines_due] {
            watch.until(deadline);
        }
        watch.wait();
        watch
    }

    /// Tells whether to go on waiting for the job.
    fn handle_signal(&mut self, caught: Caught, messages: &mut Vec<Up>) -> bool {
        let number = caught.signal as i32;
        match caught.signal {
            Signal::SIGCHLD => {
                while let Reaped::Ended(process, status) = sys::reap() {
                    self.branches.reaped(process, status, messages);
                }
            }
            Signal::SIGUSR1 | Signal::SIGUSR2 => self.branches.broadcast(&Down::Signal { number }),
            Signal::SIGTSTP | Signal::SIGTTIN => {
                self.branches.broadcast(&Down::Suspend);
                self.branches.flush();
                sys::take_default_action(caught.signal);
                self.branches.broadcast(&Down::Resume);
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

    fn handle(&mut self, message: Up, now: Instant) {
        match message {
            Up::Output { rank, stream, bytes } => self.lines.push(rank, stream, &bytes, now),
            Up::Put { key, value } => self.branches.broadcast(&Down::Put { key, value }),
            Up::Entered { ranks } => {
                self.in_barrier += ranks;
                if self.in_barrier == self.job.size() {
                    self.in_barrier = 0;
                    self.branches.broadcast(&Down::Release);
                }
            }
            Up::Left { rank, finalized } => _ = self.left.get_or_insert((rank, finalized)),
            Up::Failed { failure } => self.fail(failure),
            Up::Notice { line } => self.lines.announce(&line),
            Up::StdinTaken => self.console.allow_input(),
            Up::Heartbeat | Up::Done => {}
        }
        if let Some((rank, finalized)) = self.left.filter(|_| self.in_barrier > 0 && self.failure.is_none()) {
            let how = if finalized { "has finalized and exited" } else { "exited without calling MPI_Init" };
            self.fail(Failure::launch(format!("{} {how}, but other ranks wait for it", self.job.who(rank))));
        }
    }

    fn fail(&mut self, failure: Failure) {
        if failure.after_finalize {
            self.stop_at.get_or_insert(Instant::now() + TIME_TO_FINISH);
        } else {
            self.terminate();
        }
        if self.failure.as_ref().is_none_or(|first| failure.blame > first.blame) {
            self.failure = Some(failure);
        }
    }

    fn terminate(&mut self) {
        self.stop(Caught { signal: Signal::SIGTERM, from_terminal: false });
    }

    fn stop(&mut self, Caught { signal, from_terminal }: Caught) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.branches.broadcast(&Down::Stop { number: signal as i32, from_terminal });
        }
    }

    fn keep_time(&mut self, now: Instant) {
        if self.stop_at.take_if(|at| *at <= now).is_some() {
            self.terminate();
        }
        if let Some((_, limit)) = self.timeout.take_if(|(at, _)| *at <= now) {
            let line = format!("ended the job at its time limit of {} s", limit.as_secs_f64());
            self.failure.get_or_insert(Failure::new(124, line));
            self.is_impatient = true;
            self.terminate();
        }
    }

    fn exchange_with_console(&mut self, now: Instant, watch: &Watch) {
        if watch.found(&self.console) {
            self.console.acknowledge();
        }
        // A local rank 0 reads our input itself. Until all hosts are in, `ssh` may want it for a password.
        if !self.job.hosts[0].is_local && self.branches.all_connected() {
            while let Some(bytes) = self.console.take_input() {
                self.branches.send_to_first(&Down::Stdin { bytes });
            }
        }
        self.lines.advance(now, self.branches.is_empty());
        self.console.write(self.lines.take());
        self.throttled_since = (!self.console.has_room()).then_some(now);
        if self.throttled_since.is_none() {
            self.branches.grant_credit();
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
