//! A program starts its own ranks, on its own host. That needs no launcher and no file.

#[allow(unsafe_code)]
mod processes;
#[allow(unsafe_code)]
mod shared_kvs;
mod threads;

use dunlin_shm::Segment;

pub use processes::init_forked;
pub use threads::{RankFailed, run_threads};

use self::shared_kvs::SharedKvs;
use crate::error::Doing;
use crate::{InitError, Mpi, Settings};

/// What the ranks get from the code that starts them.
struct Start {
    settings: Settings,
    shared_kvs: SharedKvs,
    segment: Segment,
}

impl Start {
    fn new(ranks: u32, settings: &Settings) -> Result<Self, InitError> {
        let segment = crate::arena::create_segment(ranks, settings, u64::MAX).doing("start the ranks")?;
        let mut settings = settings.clone();
        settings.host_cores = settings.host_cores.or_else(|| std::thread::available_parallelism().ok());
        Ok(Self { settings, shared_kvs: SharedKvs::new(ranks).doing("start the ranks")?, segment })
    }

    fn join(&self, rank: u32) -> Result<Mpi, InitError> {
        crate::bootstrap::init_sharing(
            &self.settings,
            self.shared_kvs.member(rank),
            Some(self.segment.clone()),
        )
    }
}
