//! The parts that the profile and the screen of `--top` have in common: who waits for whom, and where the bytes go.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::reading::add;
use crate::hang::subject;
use crate::job::Rank;
use crate::link::Traffic;

/// The most lines in each part.
const LINES_MAX: usize = 8;

/// What is shown of a stretch of time.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    Totals,
    PerSecond,
}

impl Shown {
    pub fn amount(self, count: u64, traffic: &Traffic) -> u64 {
        match self {
            Self::Totals => count,
            Self::PerSecond if traffic.nanoseconds == 0 => 0,
            Self::PerSecond => (count as f64 * 1e9 / traffic.nanoseconds as f64).round() as u64,
        }
    }

    fn unit(self) -> &'static str {
        if self == Self::PerSecond { "/s" } else { "" }
    }
}

/// Sums over the ranks of one world.
#[derive(Default)]
pub struct Summary {
    messages: u64,
    bytes: [u64; 3],
    /// Bytes and messages, by sender and receiver.
    flows: BTreeMap<(u32, u32), (u64, u64)>,
    /// By the awaited rank, and then by the waiting one.
    waits: BTreeMap<u32, BTreeMap<u32, u64>>,
    /// The stretch of time, by rank.
    pub times: BTreeMap<u32, u64>,
}

impl Summary {
    pub fn add(&mut self, Rank { number: rank }: Rank, traffic: &Traffic, shown: Shown) {
        let amount = |count| shown.amount(count, traffic);
        add(self.times.entry(rank).or_default(), traffic.nanoseconds);
        add(&mut self.messages, amount(traffic.messages_sent));
        self.bytes.iter_mut().zip(traffic.bytes_sent).for_each(|(sum, bytes)| add(sum, amount(bytes)));
        for flow in &traffic.flows {
            let (bytes, messages) = self.flows.entry((rank, flow.peer)).or_default();
            add(bytes, amount(flow.bytes));
            add(messages, amount(flow.messages));
        }
        for &(peer, time) in &traffic.awaited {
            add(self.waits.entry(peer).or_default().entry(rank).or_default(), time);
        }
    }

    /// The ranks that hold up the most, first. Waits of less than a hundredth of the time are left out.
    pub fn waits(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (awaited, waiters) in &self.waits {
            let shares = waiters.iter().map(|(rank, &time)| (*rank, share(time, self.times[rank])));
            let (ranks, shares): (Vec<_>, Vec<_>) = shares.filter(|&(_, share)| share >= 1.0).unzip();
            let (sum, their) = (shares.iter().sum::<f64>(), if ranks.len() == 1 { "its" } else { "their" });
            if !ranks.is_empty() {
                let mean = sum / ranks.len() as f64;
                lines.push((
                    sum,
                    format!("  {} for rank {awaited}: {mean:.0}% of {their} time", subject(&ranks)),
                ));
            }
        }
        lines.sort_by(|a, b| b.0.total_cmp(&a.0));
        let title = format!(
            "who waits for whom:{}",
            if lines.is_empty() { " no rank waits long for another" } else { "" }
        );
        [title].into_iter().chain(lines.into_iter().take(LINES_MAX).map(|(_, line)| line)).collect()
    }

    /// The heaviest flows, first.
    pub fn flows(&self, size: u32, shown: Shown) -> Vec<String> {
        let unit = shown.unit();
        let load = |amount, messages: u64| {
            format!(
                "{}{unit} in {messages} message{}{unit}",
                bytes(amount),
                if messages == 1 { "" } else { "s" }
            )
        };
        let places = self.bytes.iter().zip(["within hosts", "between hosts", "to other jobs"]);
        let places = places.filter(|&(&amount, _)| amount > 0);
        let places =
            String::from_iter(places.map(|(&amount, place)| format!(", {}{unit} {place}", bytes(amount))));
        let mut lines =
            vec![format!("where the bytes go: {}{places}", load(total(self.bytes), self.messages))];
        let mut flows = Vec::from_iter(&self.flows);
        flows.sort_by_key(|&(_, &load)| Reverse(load));
        for (&(from, to), &(amount, messages)) in flows.into_iter().take(LINES_MAX) {
            let to = if to < size { format!("rank {to}") } else { "other jobs".into() };
            lines.push(format!("  rank {from} to {to}: {}", load(amount, messages)));
        }
        lines
    }
}

pub fn total(amounts: impl IntoIterator<Item = u64>) -> u64 {
    amounts.into_iter().fold(0, u64::saturating_add)
}

/// In percent.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 * 100.0 / whole as f64 }
}

/// With three digits or so.
fn scaled(amount: u64, step: f64, units: &[&str]) -> String {
    let (mut amount, mut unit) = (amount as f64, 0);
    while amount >= step && unit + 1 < units.len() {
        (amount, unit) = (amount / step, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { usize::from(amount < 10.0) + usize::from(amount < 100.0) };
    format!("{amount:.decimals$} {}", units[unit])
}

pub fn bytes(amount: u64) -> String {
    scaled(amount, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, 1000.0, &["ns", "us", "ms", "s"])
}

/// Lines up cells in columns. The columns at the places in `texts` are flush left, and the others flush right.
pub fn table<const N: usize>(heads: [&str; N], rows: Vec<[String; N]>, texts: &[usize]) -> Vec<String> {
    let rows = [vec![heads.map(str::to_owned)], rows].concat();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(at, (cell, width))| match texts.contains(&at) {
            true => format!("{cell:<width$}"),
            false => format!("{cell:>width$}"),
        });
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Flow;

    #[test]
    fn the_rank_that_holds_up_most_comes_first_and_rates_are_per_second() {
        let mut summary = Summary::default();
        for number in 0..4 {
            let traffic = Traffic {
                nanoseconds: 2_000_000_000,
                messages_sent: 20,
                bytes_sent: [0, 3 << 20, 0],
                flows: vec![Flow { peer: number + 1, bytes: (number as u64 + 1) << 11, messages: 2 }],
                awaited: if number == 2 {
                    vec![(0, 1_900_000_000), (1, 1000)]
                } else {
                    vec![(2, 1_000_000_000)]
                },
                ..Traffic::default()
            };
            summary.add(Rank { number }, &traffic, Shown::PerSecond);
        }
        assert_eq!(
            summary.waits()[1..],
            ["  ranks 0-1,3 for rank 2: 50% of their time", "  rank 2 for rank 0: 95% of its time"]
        );
        assert_eq!(
            summary.flows(4, Shown::PerSecond)[..2],
            [
                "where the bytes go: 6.00 MiB/s in 40 messages/s, 6.00 MiB/s between hosts",
                "  rank 3 to other jobs: 4.00 KiB/s in 1 message/s"
            ]
        );
    }
}
