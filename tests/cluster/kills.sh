# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2317
# A thousand jobs in which ranks are killed at random moments, on node1 of three hosts. See ./run.
source "$(dirname "$0")/common.sh"
mpicc -O1 "$(dirname "$0")/../c/kills.c" -o kills
ulimit -d $((4 << 20))

# The survivors all print one line, which gives their number. A kill may come just after MPI_Finalize, with status 137.
judge() {
    local status=0
    wait "$job" || status=$?
    if [[ $status != 0 && $status != 137 ]] || grep -q failed "$out" ||
        ! grep '^ok' "$out" | uniq -c | awk '$1 == $7 { is_whole = 1 } END { exit !is_whole || NR != 1 }'; then
        echo "seed $1 ended with status $status" && return 1
    fi
    within 15000 nothing_is_left
    same "$(ls -A /dev/shm)" ''
}

# jobs_of FIRST_SEED COUNT OPTION...
jobs_of() {
    local seed
    for ((seed = $1; seed < $1 + $2; seed++)); do
        start timeout -k 2 60 mpirun --keep-going "${@:3}" -n $((5 + seed % 8)) ./kills "$seed"
        judge "$seed"
    done
}

case_kills_over_shared_memory() { jobs_of 0 450; }

case_kills_over_tcp() { DUNLIN_TRANSPORT=tcp jobs_of 1000 350; }

case_kills_across_hosts() { jobs_of 2000 170 -H node1:4,node2:4,node3:4 --map-by node; }

# Rank 0 is on the host that is cut off in a third of them.
case_kills_and_a_host_that_is_cut_off() {
    local seed hosts=(node3:3 node1:3 node2:3 node3:3 node1:3) list
    for ((seed = 3000; seed < 3030; seed++)); do
        list=${hosts[*]:seed % 3:3}
        start timeout -k 2 60 mpirun --keep-going --link-timeout 2 -H "${list// /,}" ./kills "$seed" node3
        within 20000 grep -q '^up' "$out"
        sleep "0.0$((seed % 10))"
        ip link set to-node3 down
        judge "$seed"
        ip link set to-node3 up
        within 10000 ssh -n node3 true
    done
}

run_cases "$@"
