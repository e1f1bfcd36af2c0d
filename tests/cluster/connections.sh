# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2317
# Connections outlast pauses but not a silent host, and listen no more widely than they must. See ./run.
source "$(dirname "$0")/common.sh"

export DUNLIN_TCP_SILENCE=3

case_ranks_may_stop_at_their_first_contact() {
    DUNLIN_TRANSPORT=tcp start mpirun -H node1:3,node2:3 ./connections stops
    within 20000 started 4
    sleep 5
    # Every node's processes show here, under other numbers than they know themselves by.
    local pid
    for pid in $(pgrep -f '^\./connections stops'); do kill -CONT "$pid"; done
    ends 20000 0 '^up'
}

case_a_spawn_on_one_host_stays_off_the_network() {
    local launcher
    for launcher in 'mpirun -n 1' env 'env DUNLIN_TRANSPORT=tcp mpirun -H node1:2,node2 -n 1'; do
        # shellcheck disable=SC2086
        timeout 30 $launcher ./connections spawns >"$out"
        says '^listens 127\.'
        same "$(grep -v '^listens 127\.' "$out")" ''
    done
    timeout 30 mpirun -n 1 ./connections spawns node2 >"$out"
    says '^listens 198\.18\.0\.2:'
}

case_a_caller_outwaits_a_busy_port_but_not_its_silent_host() {
    start mpirun -H node2,node3 ./connections queues
    within 20000 started 2
    sleep 5
    ! job_is_over || return
    # mpirun still hears both hosts.
    bridge link set dev to-node2 isolated on
    bridge link set dev to-node3 isolated on
    trap 'bridge link set dev to-node2 isolated off; bridge link set dev to-node3 isolated off' EXIT
    within 10000 job_is_over
    says 'MPI_Comm_connect: the port is closed or cannot be reached'
}

run_cases "$@"
