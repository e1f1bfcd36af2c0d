//! What Dunlin's launcher and ranks say to each other: [lines](Line) of PMI-1, [reports](report), [deaths], and knocks at the [door].

#![no_std]

pub mod deaths;
pub mod door;
mod line;
mod ranges;
pub mod report;
pub mod stat;

pub use line::{Error, Escaped, Line, unescape, write_line};
pub use ranges::Ranges;
