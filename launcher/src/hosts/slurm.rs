//! The hosts of a Slurm allocation, from the compressed lists in its environment.

use super::{Host, Slots, excerpt, parse_count};

const NODES_MAX: usize = 1 << 17;

/// The allocation that this process is in, if any.
pub fn allocation() -> Option<Result<Vec<Slots>, String>> {
    let first =
        |names: [&'static str; 2]| names.into_iter().find_map(|name| Some((name, std::env::var(name).ok()?)));
    std::env::var_os("SLURM_JOB_ID")?;
    let (nodes_name, nodes) = first(["SLURM_JOB_NODELIST", "SLURM_NODELIST"])?;
    let (counts_name, counts) = first(["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"])?;
    Some(parse(&nodes, &counts).map_err(|cause| format!("{nodes_name} and {counts_name}: {cause}")))
}

/// Pairs a node list such as `n[01-04,7]` with counts such as `2(x3),1`.
pub fn parse(nodes: &str, counts: &str) -> Result<Vec<Slots>, String> {
    let (names, counts) = (expand_nodes(nodes)?, expand_counts(counts)?);
    if names.len() != counts.len() {
        return Err(format!("there are {} nodes but {} counts", names.len(), counts.len()));
    }
    names
        .iter()
        .zip(counts)
        .map(|(name, count)| Ok(Slots { host: Host::parse(name)?, count, limit: None }))
        .collect()
}

fn too_many() -> String {
    format!("there are more than {NODES_MAX} nodes")
}

fn expand_nodes(list: &str) -> Result<Vec<String>, String> {
    let (mut names, mut in_brackets) = (Vec::new(), false);
    let patterns = list.trim().split(|c| {
        in_brackets = c == '[' || in_brackets && c != ']';
        c == ',' && !in_brackets
    });
    for pattern in patterns {
        names.extend(expand_pattern(pattern)?);
        if names.len() > NODES_MAX {
            return Err(too_many());
        }
    }
    Ok(names)
}

/// Expands `rack[1-2]n[01-04]`, the last brackets changing fastest.
fn expand_pattern(mut pattern: &str) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    loop {
        let (text, rest) = pattern.split_once('[').map_or((pattern, None), |(text, rest)| (text, Some(rest)));
        if names[0].len() + text.len() > 255 {
            return Err("a node name is longer than 255 characters".into());
        }
        names.iter_mut().for_each(|name| name.push_str(text));
        let Some(rest) = rest else { return Ok(names) };
        let (ranges, rest) = rest.split_once(']').ok_or("a `[` is not closed")?;
        let numbers = expand_ranges(ranges)?;
        if names.len().saturating_mul(numbers.len()) > NODES_MAX {
            return Err(too_many());
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{number}")))
            .collect();
        pattern = rest;
    }
}

fn expand_ranges(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = match (first.parse::<u64>(), last.parse::<u64>()) {
            (Ok(low), Ok(high)) if low <= high && first.len() <= 20 => (low, high),
            _ => return Err(format!("{} is not a number or a rising range", excerpt(range))),
        };
        if high - low >= (NODES_MAX - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

fn expand_counts(list: &str) -> Result<Vec<u32>, String> {
    let mut counts = Vec::new();
    for item in list.trim().split(',') {
        let (count, times) =
            item.strip_suffix(')').and_then(|item| item.split_once("(x")).unwrap_or((item, "1"));
        counts.extend(std::iter::repeat_n(parse_count(count)?, parse_count(times)? as usize));
        if counts.len() > NODES_MAX {
            return Err(too_many());
        }
    }
    Ok(counts)
}
