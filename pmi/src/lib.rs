//! What Dunlin's launcher and ranks say to each other: [lines](Line) of PMI-1, [reports](report), [deaths], and knocks at the [door].
//! A rank also shows its counters on a [board].

#![no_std]

pub mod board;
pub mod deaths;
pub mod door;
mod line;
mod ranges;
pub mod report;
pub mod stat;

pub use line::{Error, Escaped, Line, unescape, write_line};
pub use ranges::Ranges;
