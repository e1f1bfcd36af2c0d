# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2317
# The cases of spawning, which run on node1 of three hosts. See ./run.
source "$(dirname "$0")/common.sh"

case_spawn_fills_the_free_slots() {
    passes mpirun -n 1 -H node1:2,node2:2,node3:2 ./spawn placed
    same "$(pi_placement)" 'node1:0 node2:1,2 node3:3'
    passes mpirun -n 2 -H node2,node3 ./spawn placed node1,localhost:2
    same "$(pi_placement)" 'node1:0,3 node2:1,2'
    passes mpirun -n 1 -H node1,node2,node3 ./workers 5
}

# /mnt is each host's own, so only the root can read this file.
case_spawn_follows_a_hostfile_on_the_roots_host() {
    printf 'node3:3\r\nlocalhost\r\n' | ssh node2 'cat >/mnt/workers'
    passes mpirun -n 1 -H node2 ./spawn placed hostfile=/mnt/workers
    same "$(pi_placement)" 'node3:0,1,2,3'
    passes mpirun -n 1 -H node2 ./spawn placed PMIX_ADD_HOST=node3:3
    same "$(pi_placement)" 'node2:3 node3:0,1,2'
    find_hydra
    passes "$hydra" -iface eth0 -n 1 -hosts node2 ./spawn placed localhost
    same "$(pi_placement)" 'node2:0,1,2,3'
}

case_spawn_across_hosts() {
    timeout 60 mpirun -n 2 -H node1,node2,node3 ./spawn family
    timeout 60 mpirun -n 2 -H node2,node3:8 ./spawn failures
}

case_spawn_on_other_hosts_with_no_launcher() {
    passes ./spawn placed node2:3,node3
    same "$(pi_placement)" 'node2:0,1,2 node3:3'
}

case_spawn_stages_the_children() {
    cp workers /mnt
    passes mpirun -stage -n 1 -H node1,node2,node3 /mnt/workers 2
}

case_spawn_ends_with_either_side() {
    start mpirun -n 1 -H node1,node2 ./spawn children_abort
    ends 20000 7 'rank 0 of spawn 1 on node2 called MPI_Abort'
    start ./spawn children_abort
    ends 20000 58 'MPI_Barrier'
    start mpirun -n 1 -H node1,node2,node3 ./spawn parent_dies
    ends 20000 5 'exited with status 5'
}

case_spawn_under_hydra() {
    find_hydra
    passes "$hydra" -iface eth0 -n 1 -hosts node1:2,node2:2,node3:2 ./spawn placed node2:3,node3
    same "$(pi_placement)" 'node2:0,1,2 node3:3'
    passes "$hydra" -iface eth0 -n 1 -hosts node1,node2,node3 ./workers
    timeout 60 "$hydra" -iface eth0 -n 2 -hosts node1,node2 ./spawn family
}

case_spawn_300_times_with_flat_resources() {
    ulimit -n 256
    passes ./spawn rounds 300
    passes mpirun -n 2 ./spawn rounds 300
}

case_names_reach_across_hosts() {
    mkdir names-dir
    DUNLIN_NAMES_DIR=$WORK/names-dir timeout 60 mpirun -H node1,node2,node3 ./names
}

run_cases "$@"
