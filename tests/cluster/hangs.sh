# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2317
# The cases on hangs, which run on node1 of three hosts. See ./run.
source "$(dirname "$0")/common.sh"

# The agent on node2 relays for node3.
hosts=(--fanout 1 -H 'node1:2,node2:2,node3:2')

case_deadlock_across_hosts() {
    start mpirun "${hosts[@]}" ./hangs ring
    ends 30000 125 '^  ranks 0-5: MPI_Recv from rank r\+1, tag 7'
    says 'cycle of 6 ranks'
    start mpirun "${hosts[@]}" ./hangs missing_member
    ends 30000 125 'ranks 0-1,3-5 call MPI_Allreduce; rank 2 has not called it'
    says '^  rank 2 on node2: MPI_Recv from rank 0'
}

case_snapshot_across_hosts() {
    start mpirun "${hosts[@]}" ./hangs mixed
    within 20000 started 6
    kill -URG "$job"
    within 20000 grep -q '^  ranks 3-5: MPI_Recv from rank 0, tag 4' "$out"
    says '^  rank 0 on node1: outside MPI'
    says '^  rank 2 on node2: stopped'
    kill -TERM "$job"
    ends 5000 143 'signal 15'
}

case_top_and_profile_across_hosts() {
    start mpirun "${hosts[@]}" --profile ./counters late 2000
    within 20000 grep -q '^started' "$out"
    mpirun --top "$job" | grep '^  ranks 1-5 for rank 0: '
    kill -TERM "$job"
    ends 5000 143 '^  *rank 0 to rank 5: '
}

# Both ranks are blocked, and the launcher's links work, while the network drops the one message.
case_a_message_that_is_held_up_is_no_deadlock() {
    local bytes direction
    for bytes in 8 1000000; do
        rm -f held
        start mpirun -H node1,node2 -x DUNLIN_TCP_PORTS=50000-50001 ./hangs held_up "$bytes"
        within 20000 started 2
        for direction in sport dport; do ip rule add ipproto tcp "$direction" 50000-50001 blackhole; done
        touch held
        sleep 4
        kill -URG "$job"
        sleep 5
        for direction in sport dport; do ip rule delete ipproto tcp "$direction" 50000-50001 blackhole; done
        ends 30000 0 '^  rank 0 on node1: MPI_Recv from rank 1'
        says '^  rank 1 on node2: MPI_Recv from rank 0'
    done
}

run_cases "$@"
