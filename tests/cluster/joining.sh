# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2317
# Jobs that join each other, on node1 and across three hosts. See ./run.
source "$(dirname "$0")/common.sh"

export DUNLIN_NAMES_DIR=$WORK

# The example's clients look for their server for only 5 s, which a busy machine can spend on logging in.
published="until compgen -G '$WORK/dunlin-names-*/*.name' >/dev/null; do sleep 0.05; done;"

# together COMMAND...: each is a line for the shell. All run at once, and all must succeed.
together() {
    local command pids=()
    : >"$out"
    for command; do
        timeout -k 2 "${LIMIT:-120}" bash -c "$command" >>"$out" 2>&1 </dev/null &
        pids+=($!)
    done
    for command; do
        wait -n || { echo "failed: $*" && kill "${pids[@]}" 2>/dev/null; wait; return 1; }
    done
}

# on HOST COMMAND...: the line that runs COMMAND there, with no launcher.
on() { echo "ssh -n $1 'cd $WORK && DUNLIN_NAMES_DIR=$WORK DUNLIN_VERBOSE=${DUNLIN_VERBOSE:-0} ${*:2}'"; }

# lobby SERVER CLIENT...: the example, with each of these before one of its processes.
lobby() {
    local clients=$(($# - 1)) commands=("$1 ./lobby server room $(($# - 1))") before
    for before in "${@:2}"; do commands+=("$before ./lobby client room $clients"); done
    together "${commands[@]}"
    says "^ok: $clients clients in one communicator"
}

# crowd BEFORE: a lobby with 32 clients at once.
crowd() {
    local all=()
    while ((${#all[@]} < 33)); do all+=("$1"); done
    lobby "${all[@]}"
}

# pair CASE COUNT SERVER CLIENT: a case of joining.c, with these before its two jobs.
pair() { together "$3 ./joining $1 server $2" "$4 ./joining $1 client $2"; }

case_lobby_with_no_launcher() {
    DUNLIN_VERBOSE=1 lobby '' 'sleep 0.1;' 'sleep 0.2;' 'sleep 0.3;' 'sleep 0.4;' 'sleep 0.5;'
    says 'joined a group of 5: shared memory reaches 5, TCP 0'
    lobby 'sleep 0.5;' '' '' '' '' ''
    crowd 'ulimit -n 256;'
    crowd 'ulimit -n 256; DUNLIN_TRANSPORT=tcp'
    # Too few descriptors for shared memory with all of them.
    DUNLIN_VERBOSE=1 crowd 'ulimit -n 128;'
    says 'shared memory reaches 0, TCP 1'
}

case_lobby_under_launchers() {
    crowd 'mpirun -n 1'
}

case_lobby_across_hosts() {
    local commands=() host
    export DUNLIN_VERBOSE=1
    for host in node{1,2,3}{,,,}; do commands+=("$published $(on "$host" ./lobby client room 12)"); done
    together "$(on node2 ./lobby server room 12)" "${commands[@]}"
    says '^ok: 12 clients'
    says 'joined a group of 12: shared memory reaches [34], TCP [89],'
    lobby 'mpirun -H node3' "$published mpirun -H node"{1,2,3,1,2}
}

case_thousands_of_rounds_stay_flat() {
    pair rounds 2000 '' ''
    pair rounds 2000 '' 'mpirun -H node2'
    pair rounds 300 'mpirun -H node1:2,node2' 'mpirun -H node2,node3'
    pair visitors 300 '' ''
    pair visitors 300 'mpirun -H node2' ''
}

case_jobs_of_several_hosts_meet_and_part() {
    local server='mpirun -H node1:2,node2' client='mpirun -H node2,node3:2' name
    pair again 100 "$server" "$client"
    pair threads 20 "$server" "DUNLIN_TCP_DRIVER=epoll $client"
    for name in freed_sends goodbye; do pair "$name" 1 "$server" "$client"; done
    together "$server ./joining three server 3" "$client ./joining three client 3" \
        "$(on node3 ./joining three client 3)"
}

case_a_server_outlives_its_clients() {
    pair deaths 100 'mpirun -H node2,node3' ''
    pair deaths 12 'mpirun -n 2' ''
    pair admitted_dies 1 'mpirun -n 2' ''
    pair admitted_dies 1 'mpirun -H node2' ''
    pair unnoticed 1 'mpirun -H node2,node3' ''
}

case_silent_callers_keep_nobody_out() {
    DUNLIN_IFACE=lo mpirun --timeout 30 -n 2 ./joining halves '' 90
}

case_a_stale_port_fails_soon() {
    local port
    port=$(mpirun -H node3 ./joining stale)
    mpirun --timeout 30 -H node1,node2 ./joining stale "$port"
    ip link set to-node3 down
    trap 'ip link set to-node3 up' EXIT
    ./joining stale "$port"
}

run_cases "$@"
