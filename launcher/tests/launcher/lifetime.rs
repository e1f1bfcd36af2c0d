//! What is given time to finish: ranks that have had a signal, what ranks leave running, and paused jobs.

use std::thread::{scope, sleep};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};

use crate::rig::{Rig, eventually, finish, run, send};

const HOSTS: [&str; 2] = ["-n 2", "-H a,b --fanout 1"];
/// It notes its agent, and takes longer to save than a failure would allow.
const SAVER: &str =
    "trap 'trap \"echo twice >>saved\" TERM INT HUP; sleep 2; echo >>saved; exit 1' TERM INT HUP
    echo $PPID >>up; while :; do sleep 0.05; done 2>/dev/null";
const DEAF: &str = "trap '' TERM; echo $$ >>up; exec sleep 600";

/// Runs `check` for one host and for several, side by side.
fn on_all_hosts(check: impl Fn(&Rig, &str) + Sync) {
    scope(|scope| HOSTS.iter().for_each(|hosts| _ = scope.spawn(|| check(&Rig::new(), hosts))));
}

#[test]
fn ranks_get_to_save_wherever_the_signal_goes() {
    let check = |target: &str, signal: Signal| {
        on_all_hosts(|rig, hosts| {
            let mut job = rig.command("env");
            job.arg("--default-signal").arg(crate::rig::MPIRUN).args(hosts.split(' '));
            let job = job.args(["sh", "-c", SAVER]).spawn().unwrap();
            let agents = rig.await_lines("up", 2);
            let group = format!("-{}", job.id());
            let targets = match target {
                "head" => vec![job.id().to_string()],
                "agent" => vec![agents[1].clone()],
                _ => [vec![job.id().to_string(), group], agents].concat(),
            };
            targets.iter().for_each(|target| send(target, signal));
            assert_eq!(finish(job).status, Some(128 + signal as i32));
            assert_eq!(rig.read("saved"), "\n\n", "{target} {signal} {hosts}");
            rig.assert_nothing_left();
        });
    };
    scope(|scope| {
        scope.spawn(|| check("head", Signal::SIGINT));
        scope.spawn(|| check("agent", Signal::SIGTERM));
        scope.spawn(|| check("all", Signal::SIGTERM));
        scope.spawn(|| check("all", Signal::SIGHUP));
    });
}

#[test]
fn neither_a_dead_wrapper_nor_a_dead_peer_nor_a_lost_reader_cuts_the_grace_short() {
    on_all_hosts(|rig, hosts| {
        rig.write("saver", SAVER.replace("sleep 2", "echo saving; sleep 2"));
        let script = "[ $rank = 0 ] || { echo $$ >>up; exec sleep 600; }; sh saver; :";
        let mut job = rig.job(hosts, script).spawn().unwrap();
        rig.await_lines("up", 2);
        drop(job.stdout.take());
        send(job.id(), Signal::SIGTERM);
        assert_eq!((finish(job).status, &*rig.read("saved")), (Some(143), "\n"));
    });
}

#[test]
fn a_filter_is_spared_the_signal_and_ends_with_its_input() {
    on_all_hosts(|rig, hosts| {
        rig.write("saver", SAVER.replace("echo >>saved", "echo state"));
        let job = rig.job(hosts, "sh saver | tac >out$rank").spawn().unwrap();
        rig.await_lines("up", 2);
        let is_tac =
            |process| std::fs::read(format!("/proc/{process}/comm")).is_ok_and(|name| name == b"tac\n");
        eventually("the filters", || rig.processes().into_iter().filter(|&it| is_tac(it)).count() == 2);
        send(job.id(), Signal::SIGTERM);
        assert_eq!(finish(job).status, Some(143));
        assert_eq!([rig.read("out0"), rig.read("out1")], ["state\n"; 2]);
    });
}

#[test]
fn the_grace_ends_with_its_time_a_second_signal_or_a_crash() {
    for (grace, phrase) in [(1, "still running after 1 s"), (600, "second signal"), (600, "SIGKILL")] {
        on_all_hosts(|rig, hosts| {
            let job = rig.job(&format!("{hosts} --grace {grace}"), DEAF).spawn().unwrap();
            let ranks = rig.await_lines("up", 2);
            send(job.id(), Signal::SIGTERM);
            if grace > 1 {
                sleep(Duration::from_secs(if phrase == "SIGKILL" { 2 } else { 5 }));
                if phrase == "SIGKILL" {
                    send(&ranks[0], Signal::SIGKILL)
                } else {
                    send(job.id(), Signal::SIGTERM)
                }
            }
            let outcome = finish(job);
            assert!(outcome.status == Some(143) && outcome.stderr.contains(phrase), "{outcome:?}");
            rig.assert_nothing_left();
        });
    }
}

#[test]
fn a_warning_that_reaches_the_head_and_the_agents_is_delivered_once() {
    on_all_hosts(|rig, hosts| {
        let script =
            "trap 'echo got' USR1 USR2 XCPU; echo $PPID >>up; until [ -e go ]; do sleep 0.05 & wait; done";
        let job = rig.job(hosts, script).spawn().unwrap();
        let agents = rig.await_lines("up", 2);
        for signal in [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGXCPU] {
            agents.iter().for_each(|agent| send(agent, signal));
            send(format!("-{}", job.id()), signal);
            sleep(Duration::from_millis(500));
        }
        rig.write("go", "");
        assert_eq!(finish(job).stdout, "got\n".repeat(6));
    });
}

#[test]
fn a_report_is_written_after_another_rank_has_finalized_and_failed() {
    for report in ["pmi finalize; sleep 4; echo report", "sleep 4; echo report; pmi finalize"] {
        on_all_hosts(|rig, hosts| {
            let outcome = rig
                .run(hosts, &format!("init; if [ $rank = 0 ]; then {report}; else pmi finalize; exit 4; fi"));
            outcome.assert_failed(4, &["rank 1", "status 4"]);
            assert_eq!(outcome.stdout, "report\n");
        });
    }
}

#[test]
fn a_filter_that_holds_the_output_is_awaited_beyond_the_grace() {
    on_all_hosts(|rig, hosts| {
        let outcome = rig.run(&format!("{hosts} --grace 1"), "{ sleep 5; echo whole; } &");
        assert_eq!((outcome.status, &*outcome.stdout), (Some(0), "whole\nwhole\n"));
        assert!(
            outcome.stderr.contains("waiting until their output is closed, because of sh ("),
            "{outcome:?}"
        );
    });
}

#[test]
fn other_processes_get_the_grace_and_are_named_when_killed() {
    on_all_hosts(|rig, hosts| {
        let script = "exec >/dev/null 2>&1; { sleep 1; echo >>saved; } & [ $rank = 0 ] || sleep 600 &";
        let outcome = rig.run(&format!("{hosts} --grace 2"), script);
        outcome.assert_failed(0, &["killed what the ranks left running"]);
        assert_eq!(rig.read("saved"), "\n\n");
        rig.assert_nothing_left();
    });
}

#[test]
fn detached_processes_outlive_only_a_job_that_succeeds() {
    on_all_hosts(|rig, hosts| {
        let detach = "[ $rank = 1 ] && { setsid sleep 600 & nohup sleep 600 & } >/dev/null 2>&1";
        rig.run(hosts, &format!("{detach} || {{ sleep 1; exit 3; }}"));
        rig.assert_nothing_left();
        rig.run(hosts, &format!("{detach} || :")).lines();
        sleep(Duration::from_millis(200));
        assert_eq!(rig.processes().len(), 2);
        rig.processes().into_iter().for_each(|process| send(process, Signal::SIGKILL));
    });
}

#[test]
fn a_detached_holder_of_the_output_does_not_lift_the_limit_for_others() {
    on_all_hosts(|rig, hosts| {
        let script = "[ $rank = 0 ] || { setsid sleep 600 & tail -f /dev/null >/dev/null 2>&1 & }";
        let mut outcome = rig.run(&format!("{hosts} --grace 2"), script);
        let killed = outcome.take_killed();
        assert!(
            outcome.status == Some(0) && killed.contains("tail (") && !killed.contains("sleep ("),
            "{killed}"
        );
        eventually("only the server to be left", || rig.processes().len() == 1);
        send(rig.processes()[0], Signal::SIGKILL);
    });
}

#[test]
fn a_process_whose_child_holds_the_output_is_awaited_beyond_the_grace() {
    let script = "{ { sleep 3; echo whole; } & exec >/dev/null 2>&1; wait; } &";
    assert_eq!(Rig::new().run("-n 1 --grace 1", script).stdout, "whole\n");
}

#[test]
fn after_a_failure_filters_get_to_finish_and_what_is_killed_is_named() {
    on_all_hosts(|rig, hosts| {
        // A stray process keeps the filter's input open, and rank 0 has to be killed.
        let script = "exec > >(tac | { read -r line; sleep 2; echo $line; } >out$PMI_RANK); echo state
            setsid tail -f /dev/null & trap '' TERM; echo >>up; [ $PMI_RANK = 1 ] || exec sleep 600
            until [ $(wc -l <up) = 2 ]; do sleep 0.05; done; exit 3";
        let mut outcome = run(rig.mpirun(hosts).args(["bash", "-c", script]));
        let killed = outcome.take_killed();
        assert!(killed.matches("tail (").count() == 2 && !killed.contains("bash ("), "{killed}");
        outcome.assert_failed(3, &["rank 1"]);
        assert_eq!([rig.read("out0"), rig.read("out1")], ["state\n"; 2]);
        rig.assert_nothing_left();
    });
}

#[test]
fn a_filter_that_never_ends_does_not_outlive_a_failure() {
    let rig = Rig::new();
    let mut outcome = rig.run("-n 1", ": | sleep 600 & exit 3");
    assert!(outcome.take_killed().contains("sleep ("));
    outcome.assert_failed(3, &["status 3"]);
    rig.assert_nothing_left();
}

#[test]
fn under_nohup_only_a_ranks_own_nohup_detaches() {
    let rig = Rig::new();
    let ranks = "{ nohup sleep 600 & tail -f /dev/null & } >/dev/null 2>&1";
    let killed = rig.shell(&format!("nohup $MPIRUN -n 1 --grace 2 sh -c '{ranks}'")).take_killed();
    assert!(killed.contains("tail (") && !killed.contains("sleep ("), "{killed}");
    eventually("only the detached one to be left", || rig.processes().len() == 1);
    send(rig.processes()[0], Signal::SIGKILL);
}

#[test]
fn a_pause_is_neither_silence_nor_running_time() {
    let check = |paused: &str| {
        let (rig, script) = (Rig::new(), "echo $PPID >>up; until [ -e go ]; do sleep 0.05; done");
        let limit = if paused == "agents" { 600 } else { 6 };
        let options = format!("-H a,b --fanout 1 --link-timeout 2 --timeout {limit}");
        let job = rig.job(&options, script).spawn().unwrap();
        let agents = rig.await_lines("up", 2);
        let is_paused = |process: &String| match paused {
            "agents" => agents.contains(process),
            "head" => *process == job.id().to_string(),
            _ => true,
        };
        let mut processes = rig.processes();
        processes.retain(|process| is_paused(&process.to_string()));
        processes.iter().for_each(|&process| _ = kill(process, Signal::SIGSTOP));
        sleep(Duration::from_secs(7));
        processes.iter().for_each(|&process| _ = kill(process, Signal::SIGCONT));
        rig.write("go", "");
        finish(job).lines();
    };
    scope(|scope| ["head", "agents", "all"].into_iter().for_each(|it| _ = scope.spawn(move || check(it))));
}

#[test]
fn a_host_whose_link_carries_nothing_is_lost() {
    let rig = Rig::new();
    let job = rig.job("-H a,cut --link-timeout 2", "echo >>up; exec sleep 600").spawn().unwrap();
    rig.await_lines("up", 2);
    send(&rig.await_lines("cable", 1)[0], Signal::SIGKILL);
    finish(job).assert_failed(1, &["lost host cut", "no answer for 2 s"]);
    rig.assert_nothing_left();
}

#[test]
fn a_name_is_known_on_all_hosts_until_its_publisher_ends() {
    let rig = Rig::new();
    let script = "init; look_up() { pmi lookup_name service=ocean; }
        [ $rank != 2 ] || pmi publish_name service=ocean port=here; pmi barrier_in
        look_up; echo ${reply##* }; pmi publish_name service=ocean port=there; echo ${reply##* }; pmi barrier_in
        [ $rank = 2 ] || until look_up; [ ${reply##*=} = service_not_found ]; do sleep 0.05; done; pmi finalize";
    let job = rig.job("-H a,b,c --fanout 1", script).spawn().unwrap();
    eventually("the logins", || rig.read("logins").lines().count() == 3);
    assert_eq!(finish(job).lines(), [["msg=key_already_present"; 3], ["port=here"; 3]].concat());
}
