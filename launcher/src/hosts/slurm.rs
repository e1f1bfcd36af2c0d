//! The hosts of a Slurm allocation, from the compressed lists in its environment, and their devices.

use std::process::{Command, Stdio};

use super::{Host, Slots, excerpt, parse_count};

const NODES_MAX: usize = 1 << 17;
const NO_DEVICES: &str = "--gres=none";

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

/// Reads a node list, and gives each node one slot.
pub fn parse_nodes(nodes: &str) -> Result<Vec<Slots>, String> {
    expand_nodes(nodes)?
        .iter()
        .map(|name| Ok(Slots { host: Host::parse(name)?, count: 1, limit: None }))
        .collect()
}

/// For each node, the options of `srun` that ask for all of the job's devices there. Empty if the job has none.
pub fn devices() -> Result<Vec<(String, String)>, String> {
    let Ok(job) = std::env::var("SLURM_JOB_ID") else { return Ok(Vec::new()) };
    let asked =
        Command::new("scontrol").args(["--details", "show", "job", &job]).stdin(Stdio::null()).output();
    let cause = match asked {
        Ok(output) if output.status.success() => {
            return parse_devices(&job, &String::from_utf8_lossy(&output.stdout));
        }
        Ok(output) => excerpt(String::from_utf8_lossy(&output.stderr).trim()),
        Err(error) => error.to_string(),
    };
    // A step inherits any other kind of request unharmed.
    let is_shared_out =
        ["SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET", "SLURM_NTASKS_PER_GPU"];
    match is_shared_out.iter().any(|name| std::env::var_os(name).is_some()) {
        true => Err(format!("cannot learn from scontrol which GPUs the job has on each node: {cause}")),
        false => Ok(Vec::new()),
    }
}

/// Reads lines such as `Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:a100:2(IDX:0,3),nic(CNT:1)`.
fn parse_devices(job: &str, description: &str) -> Result<Vec<(String, String)>, String> {
    let (mut devices, mut is_ours) = (Vec::new(), false);
    for line in description.lines() {
        let field = |key| line.split_whitespace().find_map(|word| word.strip_prefix(key));
        // The id of a job array also brings up its other tasks.
        if line.starts_with("JobId=") {
            is_ours = field("JobId=") == Some(job);
        }
        if is_ours && line.trim_start().starts_with("Nodes=") {
            let counted = |entry: &str| match entry.split_once('(') {
                Some((name, detail)) => name.to_owned() + detail.strip_prefix("CNT").unwrap_or_default(),
                None => entry.to_owned(),
            };
            let request =
                step_request(&String::from_iter(field("GRES=").unwrap_or_default().split(')').map(counted)));
            let nodes = expand_nodes(field("Nodes=").unwrap_or_default())?;
            devices.extend(nodes.into_iter().map(|node| (node, request.clone())));
        }
    }
    Ok(if devices.iter().all(|(_, request)| request == NO_DEVICES) { Vec::new() } else { devices })
}

/// Slurm refuses a `--gres` above what the job's poorest node has, so GPUs are asked for with `--gpus`.
fn step_request(devices: &str) -> String {
    let devices = devices.split(',').filter(|device| !device.is_empty());
    let (gpus, others): (Vec<_>, Vec<_>) = devices.partition(|device| device.starts_with("gpu:"));
    let gpus: u64 =
        gpus.iter().filter_map(|gpu| gpu.rsplit(':').next()?.parse::<u32>().ok().map(u64::from)).sum();
    match (gpus, others.join(",").as_str()) {
        (0, "") => NO_DEVICES.into(),
        (0, others) => format!("--gres={others}"),
        (gpus, "") => format!("--gpus={gpus}"),
        (gpus, others) => format!("--gpus={gpus} --gres={others}"),
    }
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

#[test]
fn each_node_has_its_own_devices() {
    let description = "JobId=8 ArrayJobId=7\n  Nodes=z CPU_IDs=0 Mem=0 GRES=gpu:9(IDX:0-8)\n\n\
        JobId=7 JobName=x\n NumNodes=4\n  Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES=gpu:a100:2(IDX:0,3),nic(CNT:1)\n\
        Nodes=n3 CPU_IDs=0-1 Mem=0 GRES=gpu:1(IDX:0)\n  Nodes=n4 CPU_IDs=0 Mem=0 GRES=\n";
    let found = Vec::from_iter(
        parse_devices("7", description).unwrap().iter().map(|(node, gres)| format!("{node}={gres}")),
    );
    assert_eq!(
        found,
        ["n1=--gpus=2 --gres=nic:1", "n2=--gpus=2 --gres=nic:1", "n3=--gpus=1", "n4=--gres=none"]
    );
    assert_eq!(parse_devices("7", "JobId=7\n Nodes=n1 CPU_IDs=0 Mem=0 GRES=\n"), Ok(Vec::new()));
}
