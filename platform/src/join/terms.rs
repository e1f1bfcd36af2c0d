//! What rank 0 decides for the whole job.

use std::fmt;

use rustix::rand::{GetRandomFlags, getrandom};

use crate::error::Doing;
use crate::{InitError, Job, Rank, Settings};

/// Of what ranks publish and hand to each other while joining.
const VERSION: &str = "1";

pub struct Terms {
    pub id: u64,
    /// Every connection must prove it.
    pub secret: [u8; 32],
    pub first_credit: usize,
    pub crowded: bool,
    shuns_memory: bool,
}

pub fn random<const N: usize>() -> Result<[u8; N], InitError> {
    // Up to 256 bytes come whole.
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .doing("draw random numbers")?;
    Ok(bytes)
}

impl Terms {
    pub const KEY: &str = "dunlin-job";

    pub fn propose(settings: &Settings, size: u32, crowded: bool) -> Result<Self, InitError> {
        Ok(Self {
            id: u64::from_le_bytes(random()?),
            secret: random()?,
            first_credit: Job::new(Rank(0), size).default_first_credit(settings.limits.budget),
            crowded,
            shuns_memory: !settings.transport.shares_memory(),
        })
    }

    /// Reads rank 0's terms, and checks that this rank can keep them.
    pub fn accept(text: &str, settings: &Settings, size: u32) -> Result<Self, InitError> {
        let other_version = "rank 0 runs another version of Dunlin; install the same one on all hosts";
        let terms = Self::parse(text).ok_or_else(|| InitError::new(other_version))?;
        if terms.shuns_memory == settings.transport.shares_memory() {
            return Err(InitError::new("DUNLIN_TRANSPORT differs from rank 0's; give all ranks the same"));
        }
        if terms.first_credit.saturating_mul(size as usize - 1) > settings.limits.budget {
            return Err(InitError::new(
                "DUNLIN_BUDGET is under a quarter of rank 0's; give all ranks the same",
            ));
        }
        Ok(terms)
    }

    fn parse(text: &str) -> Option<Self> {
        let [VERSION, id, low, high, first_credit, crowded, shuns_memory] =
            text.split(',').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let [low, high] = [low, high].map(|half| u128::from_str_radix(half, 16).ok().map(u128::to_le_bytes));
        Some(Self {
            id: u64::from_str_radix(id, 16).ok()?,
            secret: [low?, high?].as_flattened().try_into().ok()?,
            first_credit: first_credit.parse().ok()?,
            crowded: crowded.parse().ok()?,
            shuns_memory: shuns_memory.parse().ok()?,
        })
    }
}

impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION},{:x}", self.id)?;
        for half in self.secret.as_chunks().0 {
            write!(f, ",{:x}", u128::from_le_bytes(*half))?;
        }
        write!(f, ",{},{},{}", self.first_credit, self.crowded, self.shuns_memory)
    }
}
