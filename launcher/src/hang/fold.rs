//! Shows what the ranks are doing, with like ranks in one entry.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::report::Report;
use super::subject;
use crate::link::Sighting;

const ENTRIES_MAX: usize = 40;
/// Fewer ranks than this are clearer with their peers spelt out.
const MIN_IN_A_PATTERN: usize = 4;

/// A peer, as the ranks of an entry have it in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Peer {
    Rank(u32),
    /// So many places on from the rank itself, round the job.
    Offset(i64),
}

/// What one rank is doing: pieces of text, with a peer between each two.
struct Doing {
    rank: u32,
    pieces: Vec<String>,
    peers: Vec<u32>,
}

impl Doing {
    fn new(rank: u32, text: &str) -> Self {
        let mut parts = text.split('{');
        let mut this =
            Self { rank, pieces: parts.next().map(str::to_owned).into_iter().collect(), peers: Vec::new() };
        for (peer, rest) in parts.filter_map(|part| part.split_once('}')) {
            this.peers.push(peer.parse().unwrap_or(u32::MAX));
            this.pieces.push(rest.to_owned());
        }
        this
    }

    /// The two ways to name each peer.
    fn names(&self, size: u32) -> impl Iterator<Item = [Peer; 2]> {
        self.peers.iter().map(move |&peer| {
            let (size, distance) = (i64::from(size), i64::from(peer) - i64::from(self.rank));
            let ahead = distance.rem_euclid(size);
            [Peer::Rank(peer), Peer::Offset(if 2 * ahead > size { ahead - size } else { ahead })]
        })
    }
}

pub fn describe(sighting: &Sighting) -> String {
    let text = match sighting {
        Sighting::Reported { line } => {
            let Report { calls, notes, .. } = Report::parse(line);
            let Some((first, others)) = calls.split_first() else { return "in MPI".into() };
            let others = others.iter().map(|call| format!("another thread: {call}"));
            return others.chain(notes).fold(first.clone(), |text, line| text + "\n" + &line);
        }
        Sighting::NotStarted => "not started yet",
        Sighting::BeforeInit => "outside MPI, before MPI_Init",
        Sighting::InInit => "MPI_Init",
        Sighting::Silent => "outside MPI, or never idle in it",
        Sighting::Stopped => "stopped by a signal or a debugger",
        Sighting::Finalized => "outside MPI, after MPI_Finalize",
        Sighting::Ended => "ended",
        Sighting::Unreached => "no answer from the host",
    };
    text.to_owned()
}

/// `sightings` are by rank, and `who` names a single rank.
pub fn lines(sightings: &[&Sighting], who: impl Fn(u32) -> String) -> Vec<String> {
    let (size, mut alike) = (sightings.len() as u32, HashMap::<_, Vec<Doing>>::new());
    for (rank, sighting) in (0..).zip(sightings) {
        let mut doing = Doing::new(rank, &describe(sighting));
        alike.entry(std::mem::take(&mut doing.pieces)).or_default().push(doing);
    }
    let mut entries: Vec<_> = alike.iter().flat_map(|(pieces, ranks)| entries(pieces, ranks, size)).collect();
    if entries.len() > ENTRIES_MAX {
        abridge(&mut entries);
    }
    entries.sort_unstable();
    let mut lines = Vec::new();
    for (ranks, text) in entries {
        let who = if let [rank] = ranks[..] { who(rank) } else { subject(&ranks) };
        let start = |index| if index == 0 { format!("{who}: ") } else { "    ".to_owned() };
        lines.extend(text.lines().enumerate().map(|(index, line)| start(index) + line));
    }
    lines
}

type Entry = (Vec<u32>, String);

/// Divides ranks that differ only in their peers. Each peer goes by the name that more of them share.
fn entries(pieces: &[String], ranks: &[Doing], size: u32) -> Vec<Entry> {
    let mut counts = HashMap::<(usize, Peer), usize>::new();
    for (place, names) in ranks.iter().flat_map(|doing| doing.names(size).enumerate()) {
        names.into_iter().for_each(|name| *counts.entry((place, name)).or_default() += 1);
    }
    let mut groups = HashMap::<Vec<Peer>, Vec<&Doing>>::new();
    for doing in ranks {
        let choose = |(place, [rank, offset]): (usize, [Peer; 2])| {
            let in_pattern = counts[&(place, offset)];
            if in_pattern >= MIN_IN_A_PATTERN && in_pattern > counts[&(place, rank)] { offset } else { rank }
        };
        groups.entry(doing.names(size).enumerate().map(choose).collect()).or_default().push(doing);
    }
    let entry = |(names, group): (Vec<Peer>, Vec<&Doing>)| {
        let mut text = pieces[0].clone();
        for ((name, peer), piece) in names.into_iter().zip(&group[0].peers).zip(&pieces[1..]) {
            text += &match name {
                Peer::Offset(0) if group.len() > 1 => format!("r{piece}"),
                Peer::Offset(offset) if group.len() > 1 => format!("r{offset:+}{piece}"),
                _ => format!("{peer}{piece}"),
            };
        }
        (group.iter().map(|doing| doing.rank).collect(), text)
    };
    groups.into_iter().map(entry).collect()
}

/// Keeps the entries of the rarest calls whole, since the odd ranks are the suspects. Of the other ranks it
/// gives only the call.
fn abridge(entries: &mut Vec<Entry>) {
    fn call(text: &str) -> String {
        text.split([' ', ',', '\n']).next().unwrap_or_default().to_owned()
    }
    let mut counts = HashMap::<String, usize>::new();
    entries.iter().for_each(|(_, text)| *counts.entry(call(text)).or_default() += 1);
    entries.sort_by_cached_key(|(ranks, text)| (counts[&call(text)], Reverse(ranks.len()), ranks[0]));
    let mut rest = BTreeMap::<String, Vec<u32>>::new();
    for (ranks, text) in entries.split_off(ENTRIES_MAX / 2) {
        let call = if rest.len() + 1 < ENTRIES_MAX / 2 || rest.contains_key(&call(&text)) {
            call(&text)
        } else {
            "other calls".into()
        };
        rest.entry(call).or_default().extend(ranks);
    }
    entries.extend(rest.into_iter().map(|(call, mut ranks)| {
        ranks.sort_unstable();
        (ranks, format!("{call}, with details that differ"))
    }));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fold(size: u32, fields: impl Fn(u32) -> String) -> Vec<String> {
        let report = |rank| Sighting::Reported { line: format!("cmd=report {}", fields(rank)) };
        let sightings: Vec<_> = (0..size).map(report).collect();
        lines(&Vec::from_iter(&sightings), |rank| format!("rank {rank}"))
    }

    #[test]
    fn a_ring_and_a_star_are_one_line_each() {
        let peer = |rank| if rank < 100 { (rank + 4095) % 4096 } else { 7 };
        assert_eq!(
            fold(4096, |rank| format!("call=MPI_Recv~from~{{{}}} note=x", peer(rank))),
            ["ranks 0-7,9-99: MPI_Recv from r-1", "    x", "ranks 8,100-4095: MPI_Recv from 7", "    x"]
        );
    }

    #[test]
    fn ranks_that_all_differ_do_not_hide_the_odd_one() {
        let lines = fold(4096, |rank| format!("call={}~tag~{rank}", if rank == 3000 { "A" } else { "B" }));
        assert_eq!(lines.len(), ENTRIES_MAX / 2 + 1);
        assert_eq!(
            lines[19..],
            ["ranks 19-2999,3001-4095: B, with details that differ", "rank 3000: A tag 3000"]
        );
    }
}
