//! Dunlin's own launcher, as the transports need it. It kills the ranks that are evicted. In a job that outlives deaths it
//! also tells of each, long before a check on the peer would.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dunlin_core::transport::{Peer, Transport, Wake};

use super::{Endpoint, Network};
use crate::family::lock;
use crate::rendezvous::Launcher;
use crate::{Engine, Settings, Wait};

/// Between two looks for notices by a rank that does not sleep. Each takes a system call.
const LOOK_INTERVAL: Duration = Duration::from_micros(250);

pub(crate) struct Overseer {
    launcher: Arc<Mutex<Launcher>>,
    keeps_going: bool,
    look_interval: Duration,
    next_look: Duration,
    /// How many of the deaths the engine has been told of.
    passed_on: usize,
}

impl Overseer {
    pub fn new(launcher: Arc<Mutex<Launcher>>, settings: &Settings) -> Option<Self> {
        let (is_dunlin, keeps_going) =
            Some(lock(&launcher)).map(|it| (it.takes_reports, it.deaths.is_some()))?;
        // Such a rank has been promised to stay out of the kernel.
        let is_steady = settings.wait == Wait::Spin && settings.pretouch > 0;
        let look_interval = if is_steady { Duration::MAX } else { LOOK_INTERVAL };
        is_dunlin.then_some(Self {
            launcher,
            keeps_going,
            look_interval,
            next_look: Duration::ZERO,
            passed_on: 0,
        })
    }

    pub(super) fn evict(&self, rank: u32, job: Option<u64>) {
        lock(&self.launcher).evict(rank, job);
    }

    pub(super) fn prepare_sleep(&mut self) -> Wake {
        if !self.keeps_going {
            return Wake::Arranged;
        }
        self.next_look = Duration::ZERO;
        // Another thread is waiting for a reply, and takes the notices that come before it.
        let Ok(mut launcher) = self.launcher.try_lock() else { return Wake::Unknown };
        if launcher.has_buffered() {
            launcher.read_notices();
        }
        match &launcher.deaths {
            // A sleep is followed by a look.
            Some(deaths) if deaths.is_any_abroad || deaths.ranks.len() > self.passed_on => Wake::Unknown,
            Some(deaths) if !deaths.is_launcher_gone => Wake::Descriptor(launcher.descriptor()),
            _ => Wake::Arranged,
        }
    }

    /// Tells the engine of the notices that have come, if a look is due.
    pub(super) fn pass_on_deaths(engine: &mut Engine<'_, Network>, now: Duration) {
        let Some(this) =
            engine.transport().overseer.as_mut().filter(|this| this.keeps_going && now >= this.next_look)
        else {
            return;
        };
        let Ok(mut launcher) = this.launcher.try_lock() else { return };
        this.next_look = now.saturating_add(this.look_interval);
        launcher.read_notices();
        let Some(deaths) = &mut launcher.deaths else { return };
        let news = deaths.ranks[std::mem::replace(&mut this.passed_on, deaths.ranks.len())..].to_vec();
        let is_any_abroad = std::mem::take(&mut deaths.is_any_abroad);
        drop(launcher);
        for (peer, loss) in news.into_iter().map(|(rank, loss)| (Peer(rank), loss)) {
            if let Endpoint::Shm(shm, place) = engine.transport().endpoint_mut(peer) {
                shm.note_death(place);
            }
            engine.note_loss(peer, loss).expect("every `Mpi` has recovery");
        }
        let network = engine.transport();
        let external = network.external.iter().filter(|_| is_any_abroad);
        let joined = Vec::from_iter(external.flat_map(|it| it.added().filter(|&peer| it.has_way(peer))));
        joined.into_iter().for_each(|peer| network.check(peer));
    }
}
