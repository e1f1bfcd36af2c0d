//! Runs one `async` program for each rank, in a seeded order, and finds deadlocks.
//!
//! An engine is polled only when a platform would be awake, so a lost wake-up is a deadlock too.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use dunlin_backends::fabric::{Fabric, Settings};
use dunlin_core::raw::{CommId, Creation, Outcome, RequestId};
use dunlin_core::transport::{Peer, Transport, Wake};
use dunlin_core::{Job, Limits, Rank, Result, SMALL_CODE};
use fastrand::Rng;

use crate::array::{self, Array};
use crate::tap::{self, Fuse, Numbers, Tap};
use crate::{mix, pick};

pub type Engine<'m> = dunlin_core::Engine<'m, Tap>;

/// Rounds in which frames move but no program does, beyond which that is taken to go on for ever.
const LONGEST_WAIT: u32 = 2_000_000;

#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    /// The size of each job on the fabric.
    pub jobs: Vec<u32>,
    pub fabric: Settings,
    pub limits: Limits,
    pub segment: usize,
    /// For the first job. Any other has the opposite.
    pub crowded: bool,
    /// The host of each rank, if the engines are told.
    pub hosts: Option<Vec<u32>>,
    /// Whether a rank whose program has ended still answers its peers.
    pub lingers: bool,
    /// Whether every message must be received. All other memory must come back in any case.
    pub is_tidy: bool,
    /// Damages frames. Anything may come of that, a deadlock included, except a panic.
    pub is_noisy: bool,
    /// A rank, and the round in which it dies.
    pub death: Option<(u32, u32)>,
    /// With this, the engines can recover. Each of these ranks dies as soon as it has sent so many frames.
    pub kills: Option<Vec<(u32, u64)>>,
}

impl Setup {
    pub fn calm(ranks: u32) -> Self {
        let limits = Limits::SMALL
            .with_requests(512)
            .with_envelopes(4096)
            .with_budget(1 << 20)
            .with_peers(ranks as usize)
            .with_communicators(16)
            .with_groups(16)
            .with_heap(8 << 20);
        Self {
            seed: 0,
            jobs: vec![ranks],
            fabric: Settings::calm(),
            limits,
            segment: 64 << 10,
            crowded: false,
            hosts: None,
            lingers: false,
            is_tidy: true,
            is_noisy: false,
            death: None,
            kills: None,
        }
    }

    pub fn random(ranks: u32, seed: u64) -> Self {
        let (random, calm) = (&mut Rng::with_seed(mix(&[seed, 1])), Self::calm(ranks));
        Self {
            seed,
            fabric: Settings::random(seed),
            limits: calm.limits.with_budget(pick(random, &[0, 600, 8 << 10, 1 << 20])),
            segment: pick(random, &[1, 24, 100, 256, 2048, 64 << 10]),
            crowded: random.u8(..100) < 30,
            ..calm
        }
    }

    /// Panics on a deadlock or a leak. Returns what each rank's program did, unless it died first.
    pub fn run<R>(&self, program: impl AsyncFn(&Node) -> R) -> Vec<Option<R>> {
        let ranks: u32 = self.jobs.iter().sum();
        let (fabric, ref_count) = (Fabric::new(ranks as usize, self.fabric.clone()), array::ref_count());
        // In several blocks, since the kernel refuses one that is larger than its memory.
        let block = |_| Box::<[u8]>::new_uninit_slice(self.limits.bytes() * ranks.min(32) as usize);
        let mut memory: Vec<_> = (0..ranks.div_ceil(32)).map(block).collect();
        let nodes: Vec<Node> = (0..ranks)
            .zip(memory.iter_mut().flat_map(|block| block.chunks_mut(self.limits.bytes())))
            .map(|(at, memory)| self.node(&fabric, at, memory))
            .collect();
        let results: Vec<_> = nodes.iter().map(|_| Cell::new(None)).collect();
        let start = |(node, result): (_, _)| {
            let program = &program;
            RefCell::new(Some(
                Box::pin(async move { Cell::set(result, Some(program(node).await)) }) as Program
            ))
        };
        let programs: Vec<_> = nodes.iter().zip(&results).map(start).collect();
        let (random, stir) = (RefCell::new(Rng::with_seed(mix(&[self.seed, 6]))), Stir::default());
        let others = || {
            let turns = pick(&mut random.borrow_mut(), &[0, 0, 1, 3, 8]);
            for at in (0..turns).map(|_| random.borrow_mut().usize(..nodes.len())) {
                if programs[at].try_borrow_mut().is_ok_and(|program| program.is_some()) {
                    stir.take_turn(&nodes[at], &programs[at]);
                }
            }
        };
        tap::preempting(&others, || self.drive(&fabric, &nodes, &programs, &stir));
        for node in nodes.iter().filter(|node| node.is_alive() && !self.is_noisy) {
            let usage = node.expect_idle();
            assert!(!self.is_tidy || usage.budget + usage.envelopes == 0, "{usage:?} is left in {self:?}");
        }
        assert!(self.is_noisy || fabric.open_registrations() == 0);
        assert!(
            self.is_noisy || self.death.is_some() || self.kills.is_some() || array::ref_count() == ref_count,
            "a layout is still held"
        );
        results.iter().map(Cell::take).collect()
    }

    fn node<'m>(&self, fabric: &Fabric, at: u32, memory: &'m mut [MaybeUninit<u8>]) -> Node<'m> {
        let (mut index, mut first) = (0, 0);
        while at >= first + self.jobs[index] {
            (index, first) = (index + 1, first + self.jobs[index]);
        }
        let mut job = Job::new(Rank(at - first), self.jobs[index]);
        (job.id, job.segment, job.crowded) =
            (self.job_id(index), self.segment, !SMALL_CODE && self.crowded == (index == 0));
        let random = Rng::with_seed(mix(&[self.seed, 2, at.into()]));
        let tap = Tap {
            endpoint: fabric.endpoint(Peer(at)),
            numbers: Numbers { job: first..first + job.size, added: BTreeMap::new() },
            sent: BTreeMap::new(),
            noise: self.is_noisy.then(|| random.clone()),
            fuse: self.kills.iter().flatten().find(|kill| kill.0 == at).map(|&(_, frames)| Fuse {
                frames,
                fabric: fabric.clone(),
                rank: Peer(at),
            }),
        };
        if tap.is_killed() {
            fabric.kill(Peer(at));
        }
        let mut engine = Engine::new(memory, self.limits, job, tap).unwrap();
        engine.set_spin_count((mix(&[self.seed, 5, at.into()]) % 4) as u32);
        self.hosts.iter().for_each(|hosts| engine.set_hosts(hosts).unwrap());
        self.kills.iter().for_each(|_| engine.enable_recovery().unwrap());
        Node {
            idle_heap: engine.usage().heap,
            engine: RefCell::new(Some(engine)),
            job: index,
            rank: job.rank.0,
            size: job.size,
            random: RefCell::new(random),
            moved: Cell::new(false),
            was_active: Cell::new(false),
            is_away: Cell::new(false),
            waits_at: Cell::new(Location::caller()),
            kept: RefCell::default(),
        }
    }

    pub fn job_id(&self, index: usize) -> u64 {
        mix(&[self.seed, 3, index as u64])
    }

    fn drive(&self, fabric: &Fabric, nodes: &[Node], programs: &[RefCell<Option<Program>>], stir: &Stir) {
        let random = &mut Rng::with_seed(mix(&[self.seed, 4]));
        // The share of rounds in which a rank runs. A slow one in a large job would hold up all the others.
        let speeds: &[u8] = if nodes.len() > 1000 { &[100] } else { &[100, 100, 60, 15] };
        let mut order: Vec<(usize, u8)> = (0..nodes.len()).map(|at| (at, pick(random, speeds))).collect();
        let (mut quiet_rounds, mut waited) = (0, 0);
        for round in 0.. {
            if let Some((victim, _)) = self.death.filter(|death| death.1 == round) {
                nodes[victim as usize].die();
                programs[victim as usize].take();
            }
            let all_ended = programs.iter().all(|program| program.borrow().is_none());
            random.shuffle(&mut order);
            for &(at, speed) in &order {
                let is_polled = programs[at].borrow().is_some() || self.lingers || all_ended;
                if !is_polled || quiet_rounds == 0 && random.u8(..100) >= speed {
                    continue;
                }
                stir.take_turn(&nodes[at], &programs[at]);
            }
            let (active, moved) = (stir.active.take(), stir.moved.take());
            waited = if moved { 0 } else { waited + 1 };
            quiet_rounds = if active || moved { 0 } else { quiet_rounds + 1 };
            if all_ended && quiet_rounds > 1 && !fabric.in_flight() {
                return;
            }
            if quiet_rounds > 1 {
                nodes.iter().filter(|node| node.is_alive()).for_each(|node| node.engine().check_peers());
            }
            if quiet_rounds > 8 || waited > LONGEST_WAIT {
                let stuck = nodes.iter().zip(programs).filter(|(_, program)| program.borrow().is_some());
                let stuck: Vec<_> =
                    stuck.map(|(node, _)| format!("{} at {}", node.rank, node.waits_at.get())).collect();
                return assert!(self.is_noisy, "deadlock after {waited} rounds: {stuck:?} in {self:?}");
            }
        }
    }
}

type Program<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// Whether an engine or a program has moved in this round.
#[derive(Default)]
struct Stir {
    active: Cell<bool>,
    moved: Cell<bool>,
}

impl Stir {
    fn take_turn(&self, node: &Node, program: &RefCell<Option<Program>>) {
        let mut program = program.borrow_mut();
        let active = node.poll();
        if node.engine.borrow_mut().take_if(|engine| engine.transport().is_killed()).is_some() {
            *program = None;
            self.moved.set(true);
        }
        self.active.set(self.active.get() || active);
        let context = &mut Context::from_waker(Waker::noop());
        let has_ended = program.take_if(|running| running.as_mut().poll(context).is_ready()).is_some();
        self.moved.set(node.moved.take() || has_ended || self.moved.get());
    }
}

/// One rank, as its program sees it.
pub struct Node<'m> {
    engine: RefCell<Option<Engine<'m>>>,
    idle_heap: usize,
    pub job: usize,
    pub rank: u32,
    pub size: u32,
    random: RefCell<Rng>,
    moved: Cell<bool>,
    was_active: Cell<bool>,
    is_away: Cell<bool>,
    waits_at: Cell<&'static Location<'static>>,
    kept: RefCell<Vec<Array>>,
}

impl<'m> Node<'m> {
    pub fn engine(&self) -> RefMut<'_, Engine<'m>> {
        RefMut::map(self.engine.borrow_mut(), |engine| engine.as_mut().expect("the rank is alive"))
    }

    fn is_alive(&self) -> bool {
        self.engine.borrow().is_some()
    }

    pub fn die(&self) {
        self.engine.take();
    }

    /// Returns whether anything moved, or is on its way here.
    fn poll(&self) -> bool {
        let mut engine = self.engine.borrow_mut();
        let Some(engine) = engine.as_mut().filter(|_| !self.is_away.get()) else { return false };
        let is_woken = engine.transport().prepare_sleep() == Wake::Now;
        let mut active = (is_woken || self.was_active.get() || engine.needs_poll()) && engine.poll();
        if let Some(mut work) = engine.take_work() {
            // SAFETY: the engine is alive.
            unsafe { work.run() };
            engine.finish_work(work);
            active = true;
        }
        self.was_active.set(active);
        active || is_woken
    }

    /// A number in `0..bound` that no other rank knows.
    pub fn below(&self, bound: usize) -> usize {
        self.random.borrow_mut().usize(..bound)
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        self.random.borrow_mut().shuffle(items);
    }

    /// Keeps the buffer of a freed request to the end of the job.
    pub fn keep(&self, array: Array) {
        self.kept.borrow_mut().push(array);
    }

    #[track_caller]
    pub fn until<R>(&self, mut done: impl FnMut(&mut Engine<'m>) -> Option<R>) -> impl Future<Output = R> {
        let caller = Location::caller();
        poll_fn(move |_| {
            let result = done(&mut self.engine());
            self.waits_at.set(caller);
            self.moved.set(self.moved.get() || result.is_some());
            result.map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Leaves the engine unpolled meanwhile, as a rank that computes does.
    pub async fn away(&self, meanwhile: impl Future<Output = ()>) {
        self.is_away.set(true);
        meanwhile.await;
        self.is_away.set(false);
    }

    /// Lets this many polls pass.
    pub async fn pause(&self, mut polls: usize) {
        self.until(|_| {
            self.moved.set(true);
            polls.checked_sub(1).map(|left| polls = left).is_none().then_some(())
        })
        .await;
    }

    /// Now and then, lets a few polls pass.
    pub async fn dawdle(&self) {
        self.pause([0, 0, 0, 0, 1, 2, 5, 20][self.below(8)]).await;
    }

    #[track_caller]
    pub fn wait(&self, request: RequestId) -> impl Future<Output = Outcome> {
        self.until(move |engine| engine.is_over(request).then(|| engine.finish(request).unwrap()))
    }

    /// Makes a request, and waits for it.
    #[track_caller]
    pub fn call(
        &self,
        start: impl FnOnce(&mut Engine<'m>) -> Result<RequestId>,
    ) -> impl Future<Output = Result<()>> {
        let wait = start(&mut self.engine()).map(|request| self.wait(request));
        async { wait?.await.result().map(drop) }
    }

    pub async fn create(
        &self,
        start: impl FnOnce(&mut Engine<'m>) -> Result<Creation>,
    ) -> Result<Option<CommId>> {
        let creation = start(&mut self.engine())?;
        let outcome = self.wait(creation.request).await;
        let comm = self.engine().adopt(creation.comm);
        if outcome.error.is_some() {
            comm.inspect(|&comm| self.free(comm));
        }
        outcome.result().map(|_| comm)
    }

    pub async fn barrier(&self) -> Result<()> {
        self.call(|engine| engine.collective(CommId::WORLD).barrier()).await
    }

    pub async fn duplicate(&self, comm: CommId) -> CommId {
        self.create(|engine| engine.duplicate(comm)).await.unwrap().unwrap()
    }

    pub fn free(&self, comm: CommId) {
        self.engine().free_comm(comm).unwrap();
    }

    /// Panics if anything but unmatched messages takes memory.
    pub fn expect_idle(&self) -> Limits {
        let usage = self.engine().usage();
        let Limits { requests, heap, groups, communicators, peers, .. } = usage;
        assert_eq!(
            (requests, heap, groups, communicators, peers),
            (0, self.idle_heap, 0, 2, self.size as usize)
        );
        usage
    }

    /// Says goodbye, and ends the engine.
    pub async fn leave(&self) {
        self.until(|engine| engine.leave().then_some(())).await;
        self.die();
    }
}
