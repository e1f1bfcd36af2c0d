//! What rank 0 decides for the whole job. None of it is secret.

use std::fmt;

use crate::error::Doing;
use crate::{InitError, Job, Rank, Settings};

/// Of what ranks publish and hand to each other while joining.
const VERSION: &str = "2";

pub struct JobConfig {
    pub id: u64,
    /// The name of rank 0's socket for shared memory, if it has one. This saves its host a look-up for each rank.
    pub handover: String,
    pub first_credit: usize,
    pub crowded: bool,
    shuns_memory: bool,
}

pub fn random<const N: usize>() -> Result<[u8; N], InitError> {
    dunlin_uring_tcp::random().doing("draw random numbers")
}

impl JobConfig {
    pub const KEY: &str = "dunlin-job";

    pub fn propose(settings: &Settings, size: u32, crowded: bool) -> Result<Self, InitError> {
        Ok(Self {
            id: u64::from_le_bytes(random()?),
            handover: String::new(),
            first_credit: Job::new(Rank(0), size).default_first_credit(settings.limits.budget),
            crowded,
            shuns_memory: !settings.transport.shares_memory(),
        })
    }

    /// Reads rank 0's terms, and checks that this rank can keep them.
    pub fn accept(text: &str, settings: &Settings, size: u32) -> Result<Self, InitError> {
        let other_version = "rank 0 runs another version of Dunlin; install the same one on all hosts";
        let config = Self::parse(text).ok_or_else(|| InitError::new(other_version))?;
        if config.shuns_memory == settings.transport.shares_memory() {
            return Err(InitError::new("DUNLIN_TRANSPORT differs from rank 0's; give all ranks the same"));
        }
        if config.first_credit.saturating_mul(size as usize - 1) > settings.limits.budget {
            return Err(InitError::new(
                "DUNLIN_BUDGET is under a quarter of rank 0's; give all ranks the same",
            ));
        }
        Ok(config)
    }

    fn parse(text: &str) -> Option<Self> {
        let [VERSION, id, handover, first_credit, crowded, shuns_memory] =
            text.split(',').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self {
            id: u64::from_str_radix(id, 16).ok()?,
            handover: handover.into(),
            first_credit: first_credit.parse().ok()?,
            crowded: crowded.parse().ok()?,
            shuns_memory: shuns_memory.parse().ok()?,
        })
    }
}

impl fmt::Display for JobConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, handover, first_credit, crowded, shuns_memory } = self;
        write!(f, "{VERSION},{id:x},{handover},{first_credit},{crowded},{shuns_memory}")
    }
}
