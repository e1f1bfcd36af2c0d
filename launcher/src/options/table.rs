//! The options of `mpirun`. The parser, `--help`, the manual page and the shells' completion all read this table.

use super::{Parser, Request, initial_errhandler, keeps_going, parse_events, parse_timeout};
use crate::help::Entry;
use crate::hosts::parse_count;
use crate::link::Stream;
use crate::output::{Pattern, RANK_TAG, STREAM_TAG};

pub struct Row {
    pub entry: Entry,
    pub action: Action,
}

pub enum Action {
    /// It stands for these words; see [`Site::apply`](super::Site::apply).
    Means(&'static str),
    Run(fn(&mut Parser) -> Result<(), String>),
    /// It asks for what happens anyway.
    Moot,
    /// It only tunes another launcher, and is named in a notice.
    Ignored,
    /// The entry's text says what to do instead.
    Refused,
}
use Action::{Ignored, Means, Moot, Refused, Run};

const fn row(names: &'static str, value: &'static str, text: &'static str, action: Action) -> Row {
    Row { entry: Entry { names, value, text }, action }
}

pub fn find(name: &str) -> Option<&'static Row> {
    SECTIONS.iter().flat_map(|(_, rows)| *rows).find(|row| row.entry.names().any(|known| known == name))
}

#[rustfmt::skip]
pub static SECTIONS: &[(&str, &[Row])] = &[
    ("Ranks and hosts", &[
        row("n np c", "N", "start N ranks (default: one for each slot)",
            Run(|it| it.count().map(|ranks| it.segment.ranks = Some(ranks)))),
        row("hostfile machinefile f machine", "FILE", "hosts, one on a line: `a`, `a:4` or `a slots=4`",
            Run(Parser::name_hostfile)),
        row("host H", "HOSTS", "this program's hosts, as in `a,b:4,user@c`", Run(Parser::name_hosts)),
        row("hosts", "HOSTS", "the same for all programs", Means("hosts")),
        row("hosts-group", "RANGES", "hosts as in `n[01-04,7]`", Means("hosts-group")),
        row("default-hostfile", "FILE", "hosts for a job that gets none from elsewhere", Means("default-hostfile")),
        row("rmk", "user|slurm|pbs|lsf|sge|ll|cobalt", "take hosts only from this batch system, or from none",
            Means("rmk")),
        row("app configfile", "FILE", "read programs and their options from FILE, one on a line",
            Run(|it| it.value().map(|path| it.files.push((path.into(), it.spelt.clone()))))),
    ]),
    ("Placement", &[
        row("map-by", "slot|node|hwthread|core|l1cache|l2cache|l3cache|numa|package|seq|ppr:N:PART",
            "fill each host in turn, deal ranks round the hosts or round these parts of each, follow the \
             hostfile line by line, or put N ranks in each PART; add `:pe=N` for N cores each, or `:span`, \
             `:hwtcpus`, `:oversubscribe`, `:nooversubscribe`, `:nolocal` or `:pe-list=CORES`", Means("map-by")),
        row("rank-by", "slot|node|fill|span|l3cache|numa|package",
            "number the ranks host after host, round the hosts, in the order of their cores, round the mapped \
             parts of all hosts, or round these parts of each", Means("rank-by")),
        row("N ppn npernode perhost grr", "N", "put N consecutive ranks on each host", Means("N")),
        row("pernode rr", "", "the same as `-N 1`", Means("N 1")),
        row("npersocket", "N", "the same as `-map-by ppr:N:package`", Means("map-by ppr:{}:package")),
        row("ppr", "N:PART", "the same as `-map-by ppr:N:PART`", Means("map-by ppr:{}")),
        row("byslot", "", "the same as `-map-by slot`", Means("map-by slot")),
        row("bynode loadbalance", "", "the same as `-map-by node`", Means("map-by node")),
        row("bycore", "", "the same as `-map-by core`", Means("map-by core")),
        row("bysocket", "", "the same as `-map-by package`", Means("map-by package")),
        row("rankfile rf", "FILE", "place and bind each rank by a line such as `rank 0=a slot=0:2-3`",
            Means("rankfile")),
        row("oversubscribe", "", "let ranks share the cores of `:pe=N`", Means("map-by :oversubscribe")),
        row("nooversubscribe", "", "fail rather than put more ranks on a host than it has slots",
            Means("map-by :nooversubscribe")),
        row("nolocal skip-launch-node", "", "put no rank on this host", Means("map-by :nolocal")),
    ]),
    ("Binding", &[
        row("bind-to", "none|hwthread|core|l1cache|l2cache|l3cache|numa|package|rr|user:CPUS",
            "bind each rank to one of these, or with `:N` to N of them (default: none); `user:0+2,4-7` lists \
             each rank's CPUs", Means("bind-to")),
        row("bind-to-core", "", "the same as `-bind-to core`", Means("bind-to core")),
        row("bind-to-socket", "", "the same as `-bind-to package`", Means("bind-to package")),
        row("bind-to-none", "", "the same as `-bind-to none`", Means("bind-to none")),
        row("cpus-per-rank cpus-per-proc", "N", "give each rank N cores of its own", Means("map-by :pe={}")),
        row("cpu-set cpu-list slot-list", "CORES", "keep the job to these cores of each host, as in `0,2-3`",
            Means("cpu-set")),
        row("use-hwthread-cpus", "", "count hardware threads, not cores, in those and in rankfiles",
            Means("map-by :hwtcpus")),
        row("binding", "KEY=VALUE;...", "Intel MPI's `pin`, `cell`, `map`, `domain` and `order`",
            Run(Parser::pin)),
    ]),
    ("What the ranks get", &[
        row("x", "NAME[=VALUE]", "set a variable, or pass on its value here", Run(Parser::export)),
        row("genv", "NAME VALUE", "set a variable for all programs",
            Run(|it| it.assignment().map(|variable| it.options.environment.push(variable)))),
        row("env", "NAME VALUE", "set a variable for this program",
            Run(|it| it.assignment().map(|variable| it.segment.environment.push(variable)))),
        row("genvall", "", "send the whole environment to other hosts (the default)", Run(Parser::send_all)),
        row("genvnone", "", "send only Dunlin's settings", Run(Parser::send_none)),
        row("genvlist", "NAMES", "send only those and these variables", Run(Parser::send_listed)),
        row("genvexcl", "NAMES", "send all but these variables", Run(Parser::send_others)),
        row("envall", "", "`-genvall` for this program", Run(Parser::send_all)),
        row("envnone", "", "`-genvnone` for this program", Run(Parser::send_none)),
        row("envlist", "NAMES", "`-genvlist` for this program", Run(Parser::send_listed)),
        row("envexcl", "NAMES", "`-genvexcl` for this program", Run(Parser::send_others)),
        row("wdir wd gwdir", "DIR", "run in DIR (default: the current directory)",
            Run(|it| it.value().map(|path| it.segment.directory = Some(path.into())))),
        row("path gpath", "DIR", "look for the program in DIR before `PATH`",
            Run(|it| it.value().map(|list| it.segment.folders.extend(std::env::split_paths(&list))))),
        row("iface", "INTERFACES", "use these network interfaces or subnets between hosts",
            Run(|it| it.text().map(|list| it.options.use_interfaces(list)))),
        row("usize", "N", "set `MPI_UNIVERSE_SIZE` (default: the number of slots)",
            Run(|it| it.count().map(|size| it.options.universe_size = Some(size)))),
        row("initial-errhandler", "mpi_errors_are_fatal|mpi_errors_abort|mpi_errors_return",
            "the error handler that the ranks start with",
            Run(|it| initial_errhandler(&it.text()?).map(|variable| it.options.environment.push(variable)))),
        row("own-mpi", "", "leave a program that was built for another MPI on that MPI (default: one for MPICH, \
             Intel MPI or Cray runs on Dunlin)", Run(|it| turn_on(&mut it.options.keeps_own_mpi))),
    ]),
    ("Input and output", &[
        row("stdin", "RANKS|all|none", "give the input to these ranks (default: 0)", Run(Parser::name_readers)),
        row("s", "RANKS|all|none", "the same; with no such value, `-stage`", Run(Parser::name_readers_or_stage)),
        row("l prepend-rank", "", "put `[3] ` before each line",
            Run(|it| Pattern::parse(RANK_TAG).map(|tag| it.options.output.tag = tag))),
        row("tag-output", "", "put `[1,3]<stdout>:` before each line",
            Run(|it| Pattern::parse(STREAM_TAG).map(|tag| it.options.output.tag = tag))),
        row("prepend-pattern", "PATTERN", "put this before each line, with `%r` for the rank and `%h` for its host",
            Run(|it| Pattern::parse(it.value()?).map(|tag| it.options.output.tag = tag))),
        row("timestamp-output prepend-timestamp", "", "put the date and the time before each line",
            Run(|it| it.options.output.direct("timestamp".as_ref()))),
        row("merge-stderr-to-stdout", "", "join each rank's standard error to its standard output",
            Run(|it| it.options.output.direct("merge".as_ref()))),
        row("output-filename", "FILE", "copy rank 3's output to FILE.1.3.out and .err; `:nocopy` moves it",
            Run(|it| it.value().and_then(|path| it.options.output.keep(&path, false)))),
        row("output-directory", "DIR", "the same with DIR/1/rank.3/stdout and stderr",
            Run(|it| it.value().and_then(|path| it.options.output.keep(&path, true)))),
        row("outfile-pattern outfile", "FILE", "write standard output to FILE, which may have `%r` and `%h`",
            Run(|it| it.value().and_then(|path| it.options.output.redirect(Stream::Stdout, &path)))),
        row("errfile-pattern errfile", "FILE", "the same for standard error",
            Run(|it| it.value().and_then(|path| it.options.output.redirect(Stream::Stderr, &path)))),
        row("output", "tag|tag-detailed|rank|timestamp|merge-stderr-to-stdout|dir=DIR|file=FILE",
            "several of the above, with commas between them",
            Run(|it| it.value().and_then(|list| it.options.output.direct(&list)))),
    ]),
    ("Deaths", &[
        row("keep-going disable-auto-cleanup enable-recovery", "", "let the other ranks run on when one dies or a host \
            is lost (default: a death ends the job)", Run(|it| turn_on(it.options.keeps_going.get_or_insert_default()))),
        row("with-ft", "ulfm|mpi|no", "the same, unless it is `no`",
            Run(|it| keeps_going(&it.text()?).map(|on| it.options.keeps_going = Some(on)))),
    ]),
    ("Time", &[
        row("timeout", "SECONDS", "end the job after this long, with status 124, and show what each rank is \
             doing (`kill -URG` shows it at any time)",
            Run(|it| parse_timeout(&it.text()?).map(|time| it.options.timeout = time))),
        row("grace", "SECONDS", "how long ranks get to finish after a signal such as SIGTERM, and what they \
             leave running after they end (default: 30)",
            Run(|it| parse_timeout(&it.text()?)
                .map(|time| it.options.grace = time.map_or(0, |time| time.as_secs_f64().ceil() as u32)))),
    ]),
    ("Reaching other hosts", &[
        row("stage preload-binary", "", "send mpirun, the program and Dunlin's libraries along",
            Run(|it| turn_on(&mut it.options.stage))),
        row("rsh launcher-exec bootstrap-exec", "COMMAND", "use this remote shell (default: ssh)", Means("rsh")),
        row("bootstrap-exec-args", "WORDS", "give it these arguments", Means("launcher-args")),
        row("launcher bootstrap", "ssh|rsh|slurm|sge|lsf",
            "start hosts with this (default: the batch system's, or ssh)", Means("launcher")),
        row("prefix", "DIR", "Dunlin is in DIR on the other hosts (default: as here)",
            Run(|it| it.value().map(|path| it.options.prefix = Some(path.into())))),
        row("fanout branch-count", "N", "start at most N hosts from any one (default: 32)", Means("fanout")),
        row("link-timeout", "SECONDS", "give up on a host that is cut off this long (default: 25)",
            Run(|it| parse_count(&it.text()?).map(|seconds| it.options.link_timeout = seconds.max(2)))),
        row("mca gmca omca prtemca pmixmca", "KEY VALUE", "Open MPI's keys for hosts, mapping, the network and the shell",
            Run(|it| it.text().and_then(|key| it.value().map(|value| it.options.set_key(&key, value))))),
    ]),
    ("Where time and bytes go", &[
        row("top", "[PID]", "watch the job of the mpirun with this process id (default: your only one on this host)",
            Run(Parser::ask_for_top)),
        row("profile", "", "at the end, print the time in each call, who waited for whom, and the traffic",
            Run(|it| turn_on(&mut it.options.profile))),
        row("timeline", "FILE", "write each call and message to FILE, which Perfetto opens",
            Run(|it| it.value().map(|path| it.options.timeline = Some(path.into())))),
        row("timeline-events", "N", "keep each rank's latest N events (default: 262144, or fewer beyond 8 ranks)",
            Run(|it| parse_events(&it.text()?).map(|events| it.options.timeline_events = Some(events)))),
    ]),
    ("Reports", &[
        row("dry-run do-not-launch", "", "print the placement and start nothing",
            Run(|it| turn_on(&mut it.options.dry_run))),
        row("display-map display-devel-map print-rank-map", "", "print the placement, then run",
            Run(|it| turn_on(&mut it.options.show_placement))),
        row("display-allocation", "", "print the hosts and their slots, then run",
            Run(|it| turn_on(&mut it.options.show_hosts))),
        row("report-bindings", "", "say which CPUs each rank is bound to", Means("bind-to :report")),
        row("display", "map|allocation|bindings", "several of these three, with commas between them",
            Run(Parser::display)),
        row("info", "", "say what this install has, and what this machine allows", Run(|it| it.ask(Request::Info))),
        row("print-env", "", "print the shell's lines by which a program for MPICH runs on Dunlin without mpirun",
            Run(|it| it.ask(Request::Environment))),
        row("write-manuals", "DIR", "put the manual pages and the shells' completions under DIR, such as \
             ~/.local/share", Run(|it| it.value().and_then(|folder| it.ask(Request::Manuals(folder.into()))))),
        row("help h", "", "print the options", Run(|it| it.ask(Request::Help))),
        row("version V", "", "print the version", Run(|it| it.ask(Request::Version))),
    ]),
    ("Other launchers' options that change nothing", &[
        row("allow-run-as-root q quiet noprefix novm noconf disable-x ordered-output report-state-on-timeout \
             disable-hostname-propagation", "", "accepted", Moot),
        row("demux topolib", "NAME", "accepted", Moot),
        row("v verbose print-all-exitcodes get-stack-traces show-progress", "", "ignored, with a notice", Ignored),
        row("localhost", "NAME", "ignored, with a notice", Ignored),
    ]),
    ("Other launchers' options that are refused", &[
        row("membind", "POLICY", "put `numactl` before the program", Refused),
        row("rankmap", "LIST", "use `-rankfile`", Refused),
        row("gpus-per-proc", "N", "pick a GPU by `MPI_LOCALRANKID` in a script", Refused),
        row("xterm gtool", "RANKS", "put the tool before the program", Refused),
        row("enable-x", "", "use `-rsh 'ssh -X'`", Refused),
        row("tune am", "FILE", "name a file of keys with `-mca mca_base_param_files`", Refused),
    ]),
];

fn turn_on(switch: &mut bool) -> Result<(), String> {
    *switch = true;
    Ok(())
}
