# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2016,SC2317
# Pauses, signals and the job's names, on node1 of three hosts. See ./run.
source "$(dirname "$0")/common.sh"

mpicc "$(dirname "$0")/../c/job_names.c" -o job_names

family() { echo "$1" && for child in $(pgrep -P "$1"); do family "$child"; done; }

# The agent on node2 relays for node3.
start_waiting() {
    rm -f go
    start mpirun -H node1,node2,node3 --fanout 1 --link-timeout 3 sh -c 'echo up; until [ -e go ]; do sleep 0.1; done'
    within 20000 started 3
}

# The job's processes on a host, with the sshd that started them. This rig shows all hosts' processes.
processes_on() {
    local process
    for process in $(pgrep -f '^sshd: .*@|^mpirun|--dunlin-agent'); do
        [[ $(nsenter -t "$process" -u hostname) != "$1" ]] || family "$process"
    done
}

case_any_host_may_be_paused() {
    local host paused
    start_waiting
    for host in node1 node2 node3; do
        mapfile -t paused < <(processes_on "$host")
        ((${#paused[@]} >= 3))
        kill -STOP "${paused[@]}" 2>/dev/null || true
        sleep 6
        kill -CONT "${paused[@]}" 2>/dev/null || true
    done
    touch go
    wait "$job"
}

case_a_paused_host_that_is_cut_off_is_lost() {
    local paused status=0
    start_waiting
    mapfile -t paused < <(processes_on node3)
    kill -STOP "${paused[@]}" 2>/dev/null || true
    sleep 5
    ip link set to-node3 down
    ends 15000 1 'lost host node3: no answer' || status=1
    kill -CONT "${paused[@]}" 2>/dev/null || true
    within 15000 nothing_is_left || status=1
    ip link set to-node3 up
    within 10000 ssh -n node3 true
    return "$status"
}

# As from `timeout` or PBS, the signal reaches ssh too.
case_ranks_save_after_a_signal_to_the_whole_group() {
    start setsid mpirun -H node1,node2,node3 sh -c 'trap "sleep 3; echo saved; exit" TERM; echo up; sleep 9999 & wait'
    within 20000 started 3
    kill -TERM -- "-$job"
    ends 10000 143 'signal 15'
    same "$(grep -c '^saved' "$out")" 3
}

case_a_jobs_names_need_no_shared_folder() {
    DUNLIN_NAMES_DIR=/mnt passes mpirun -H node2,node3,node1 --fanout 1 ./job_names alone
}

case_two_jobs_of_hydra_keep_their_names_apart() {
    find_hydra
    export DUNLIN_NAMES_DIR=$WORK
    timeout 60 "$hydra" -iface eth0 -hosts node1,node2 -n 2 ./job_names first second &
    passes "$hydra" -iface eth0 -hosts node1,node2 -n 2 ./job_names second first
    wait $!
}

run_cases "$@"
