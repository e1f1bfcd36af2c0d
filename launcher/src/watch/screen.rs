//! Lays out one world's samples for `--top`. What matters most comes first, since a terminal cuts off the rest.

use std::cmp::Reverse;

use dunlin_pmi::Ranges;

use super::summary::{Shown, Summary, bytes, share, table, total};
use crate::hang;
use crate::job::{HostId, Job, WorldId};
use crate::link::{Sample, Sighting};

/// In a larger job, half of these go to the ranks that wait least, and half to those that wait most.
const ROWS_MAX: usize = 64;

/// `absent` says what is known of the ranks of a host that has no samples.
pub fn screen<'a>(
    job: &Job,
    samples: impl Iterator<Item = &'a Sample>,
    absent: impl Fn(HostId) -> &'static Sighting,
) -> String {
    let (mut by_rank, mut summary) = (vec![None; job.placement.len()], Summary::default());
    for sample in samples {
        if let Some(place) = by_rank.get_mut(sample.rank.number as usize) {
            *place = Some(sample);
            summary.add(sample.rank, &sample.traffic, Shown::PerSecond);
        }
    }
    let sighting = |(sample, &host): (&Option<&'a Sample>, _)| sample.map_or(absent(host), |it| &it.sighting);
    let sightings = Vec::from_iter(by_rank.iter().zip(&job.placement).map(sighting));
    let waited = total(by_rank.iter().flatten().map(|sample| sample.traffic.waited));
    let plural = |count| if count == 1 { "" } else { "s" };
    let (ranks, hosts) = (by_rank.len(), job.hosts.len());
    let title = format!(
        "{}{ranks} rank{} on {hosts} host{}, waiting {:.0}% of the time",
        if job.world == WorldId::FIRST { String::new() } else { format!("spawn {}: ", job.world.number) },
        plural(ranks),
        plural(hosts),
        share(waited, total(summary.times.values().copied())),
    );
    let mut waits = summary.waits();
    waits.extend(hang::hints(&sightings).into_iter().map(|hint| format!("  {hint}")));
    let parts = [
        vec![title],
        waits,
        summary.flows(job.size(), Shown::PerSecond),
        rank_table(job, &by_rank, &sightings),
    ];
    parts.join(&String::new()).join("\n") + "\n"
}

fn rank_table(job: &Job, samples: &[Option<&Sample>], sightings: &[&Sighting]) -> Vec<String> {
    let mut ranks = Vec::from_iter(0..samples.len());
    let left_out = ranks.len().saturating_sub(ROWS_MAX);
    if left_out > 0 {
        // A rank that has ended is of the least interest.
        let waiting =
            |rank: usize| samples[rank].map(|it| share(it.traffic.waited, it.traffic.nanoseconds) as u32);
        ranks.sort_by_key(|&rank| (Reverse(*sightings[rank] != Sighting::Ended), waiting(rank)));
        let living = ranks.iter().filter(|&&rank| *sightings[rank] != Sighting::Ended).count();
        ranks.drain(ROWS_MAX / 2..ROWS_MAX / 2 + living.saturating_sub(ROWS_MAX));
        ranks.truncate(ROWS_MAX);
    }
    let rows = ranks.into_iter().map(|rank| {
        let [cpu, waiting, sent, received, messages, unmatched, queued] =
            samples[rank].map(numbers).unwrap_or_default();
        let (host, doing) =
            (job.host(job.placement[rank]).to_string(), doing(samples[rank], sightings[rank]));
        [rank.to_string(), host, cpu, waiting, sent, received, messages, unmatched, queued, doing]
    });
    let heads = ["RANK", "HOST", "CPU", "WAIT", "SENT/s", "RECV/s", "MSG/s", "UNMATCHED", "QUEUED", "NOW"];
    let mut lines = table(heads, rows.collect(), &[1, 9]);
    lines.extend(
        (left_out > 0).then(|| format!("and {left_out} more; these are the ranks that wait least and most")),
    );
    lines
}

fn numbers(Sample { traffic, cpu_time, unmatched_messages, queued_sends, .. }: &Sample) -> [String; 7] {
    let rate = |count| Shown::PerSecond.amount(count, traffic);
    let percent = |time| format!("{:.0}%", share(time, traffic.nanoseconds));
    [
        percent(*cpu_time),
        percent(traffic.waited),
        bytes(rate(total(traffic.bytes_sent))),
        bytes(rate(traffic.bytes_received)),
        rate(traffic.messages_sent).to_string(),
        unmatched_messages.to_string(),
        queued_sends.to_string(),
    ]
}

fn doing(sample: Option<&Sample>, sighting: &Sighting) -> String {
    match (sighting, sample.and_then(|sample| sample.blocked.clone())) {
        (Sighting::Silent, None) => "not blocked in MPI".into(),
        (Sighting::Silent, Some((call, awaited))) if awaited.is_empty() => call,
        (Sighting::Silent, Some((call, mut awaited))) => {
            awaited.sort_unstable();
            awaited.dedup();
            format!(
                "{call}, waiting for rank{} {}",
                if awaited.len() == 1 { "" } else { "s" },
                Ranges(&awaited)
            )
        }
        _ => hang::headline(sighting),
    }
}
