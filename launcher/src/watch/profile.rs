//! Adds up the records of one world's ranks, for `--profile`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::reading::add;
use super::summary::{Shown, Summary, duration, share, table, total};
use crate::link::Record;

/// The quicker calls share one more line.
const CALLS_MAX: usize = 20;

#[derive(Default)]
pub struct Profile {
    size: u32,
    summary: Summary,
    /// The time in calls, by rank.
    in_calls: BTreeMap<u32, u64>,
    /// By name: how many there were, and their times.
    calls: BTreeMap<String, (u64, Spread)>,
    /// In the order of the ranks' table.
    counters: Vec<(String, Spread)>,
}

#[derive(Clone, Copy, Default)]
struct Spread {
    sum: u64,
    /// With the lowest rank that has it.
    highest: Option<(u64, Reverse<u32>)>,
}

impl Spread {
    fn add(&mut self, amount: u64, highest: u64, rank: u32) {
        add(&mut self.sum, amount);
        self.highest = self.highest.max(Some((highest, Reverse(rank))));
    }

    fn highest(self) -> (u64, String) {
        self.highest.map(|(amount, Reverse(rank))| (amount, rank.to_string())).unwrap_or_default()
    }
}

impl Profile {
    /// `size` is that of the rank's world.
    pub fn add(&mut self, record: Record, size: u32) {
        let rank = record.rank.number;
        self.size = size;
        self.summary.add(record.rank, &record.traffic, Shown::Totals);
        add(self.in_calls.entry(rank).or_default(), total(record.calls.iter().map(|call| call.total)));
        for call in record.calls {
            let (count, times) = self.calls.entry(call.name).or_default();
            add(count, call.count);
            times.add(call.total, call.longest, rank);
        }
        for (name, value) in record.counters {
            let place = self.counters.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
                self.counters.push((name, Spread::default()));
                self.counters.len() - 1
            });
            self.counters[place].1.add(value, value, rank);
        }
    }

    /// A title, and the lines below it.
    pub fn text(&self) -> (String, Vec<String>) {
        let (times, ranks) = (&self.summary.times, self.summary.times.len() as u64);
        if ranks == 0 {
            return ("profile".into(), vec!["no rank has joined the job with this version of Dunlin".into()]);
        }
        let of_all = if ranks == self.size.into() { String::new() } else { format!(" of the {}", self.size) };
        let title = format!("profile of {ranks}{of_all} rank{}", if self.size == 1 { "" } else { "s" });
        let all = total(times.values().copied());
        let mut shares =
            Vec::from_iter(self.in_calls.iter().map(|(rank, &time)| (share(time, times[rank]), rank)));
        shares.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [least, most] =
            [shares[0], shares[shares.len() - 1]].map(|(share, rank)| format!("rank {rank} ({share:.0}%)"));
        let range = if ranks > 1 { format!(": least on {least}, most on {most}") } else { String::new() };
        let in_calls = share(total(self.in_calls.values().copied()), all);
        let first = format!(
            "a rank ran for {} on average, {in_calls:.0}% of it in MPI{range}",
            duration(all / ranks)
        );
        let flows = self.summary.flows(self.size, Shown::Totals);
        let parts = [vec![first], self.call_table(all), self.summary.waits(), flows, self.counter_table()];
        (title, parts.join(&String::new()))
    }

    fn call_table(&self, all: u64) -> Vec<String> {
        let mut calls = Vec::from_iter(self.calls.iter().map(|(name, &call)| (name.clone(), call)));
        calls.sort_by_key(|(_, (_, times))| Reverse(times.sum));
        if calls.len() > CALLS_MAX + 1 {
            let rest = Vec::from_iter(calls.drain(CALLS_MAX..).map(|(_, call)| call));
            let sum = total(rest.iter().map(|(_, times)| times.sum));
            let times = Spread { sum, highest: rest.iter().filter_map(|(_, times)| times.highest).max() };
            calls.push((
                format!("{} others", rest.len()),
                (total(rest.iter().map(|&(count, _)| count)), times),
            ));
        }
        let rows = calls.into_iter().map(|(name, (count, times))| {
            let ((longest, rank), mean) = (times.highest(), duration(times.sum / count.max(1)));
            let share = format!("{:.1}%", share(times.sum, all));
            [name, count.to_string(), duration(times.sum), share, mean, duration(longest), rank]
        });
        table(["call", "count", "time", "share", "mean", "longest", "on rank"], rows.collect(), &[0])
    }

    fn counter_table(&self) -> Vec<String> {
        let rows = self.counters.iter().filter(|(_, values)| values.sum > 0).map(|(name, values)| {
            let (highest, rank) = values.highest();
            [name.clone(), values.sum.to_string(), highest.to_string(), rank]
        });
        table(["counter", "sum", "highest", "on rank"], rows.collect(), &[0])
    }
}
