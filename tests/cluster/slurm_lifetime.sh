# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2016,SC2317
# Slurm's signals, its delays and its names, beside a one-node Slurm. See ./run.
source "$(dirname "$0")/common.sh"

mpicc "$(dirname "$0")/../c/job_names.c" -o job_names

# Each rank counts its signals, and takes 3 s to save after SIGTERM.
printf '%s\n' 'trap "echo warned" USR1' 'trap "echo told; left=30" TERM' 'echo "up $SLURM_JOB_ID"; left=-1' \
    'while ((left--)); do read -rt 0.1 <>/dev/fd/9; done 9< <(:)' 'echo saved' >saver

counted() { (($(grep -c "^$1" "$out") == $2)); }

case_each_of_slurms_signals_comes_once_and_ranks_get_to_save() {
    local id
    start salloc --quiet --overcommit --ntasks 2 mpirun bash saver
    within 20000 started 2
    id=$(awk '/^up/ { print $2; exit }' "$out")
    scancel --signal USR1 "$id"
    within 5000 counted warned 2
    sleep 2
    scancel --signal TERM "$id"
    ends 15000 143 'signal 15'
    counted warned 2 && counted told 2 && counted saved 2
}

case_srun_may_take_its_time() {
    mkdir -p slow
    printf '%s\n' '#!/bin/sh' "sleep 12; exec $(command -v srun) \"\$@\"" >slow/srun
    chmod +x slow/srun
    PATH=$WORK/slow:$PATH passes salloc --quiet --ntasks 1 mpirun --link-timeout 2 echo ok
    says 'waiting for srun'
}

case_two_steps_keep_their_names_apart() {
    export DUNLIN_NAMES_DIR=$WORK
    local step='srun --mpi=pmi2 --overlap --overcommit -n 2 ./job_names'
    passes salloc --quiet --ntasks 1 sh -c "$step one two & $step two one && wait \$!"
}

run_cases "$@"
