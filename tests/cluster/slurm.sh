# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2016,SC2317
# The cases that run beside a one-node Slurm. See ./run.
source "$(dirname "$0")/common.sh"

allocate=(salloc --quiet --overcommit --ntasks 4)

case_srun_starts_programs_directly() {
    passes srun --mpi=pmi2 --overcommit -n 4 ./pi
    same "$(pi_placement)" 'localhost:0,1,2,3'
    passes srun --mpi=pmi2 --overcommit -n 10 ./scatter_sum
    passes srun --mpi=pmi2 --overcommit -n 105 ./all_pairs
    passes srun --mpi=pmi2 --overcommit -n 4 ./service_threads
}

case_srun_without_pmi_is_refused() {
    start srun --mpi=none --overcommit -n 2 ./pi
    within 10000 job_is_over
    if wait "$job" || grep -q '^rank . of' "$out"; then return 1; fi
    says pmi2
}

case_agents_start_through_srun() {
    passes "${allocate[@]}" mpirun ./pi
    same "$(pi_placement)" 'localhost:0,1,2,3'
    passes "${allocate[@]}" mpirun --stage -n 10 ./scatter_sum
    "${allocate[@]}" mpirun -n 1 sh -c 'echo "step $SLURM_STEP_ID with $DUNLIN_HOST_CORES CPUs"' >"$out"
    says '^step 0 with [1-9]'
}

case_srun_carries_any_bytes() {
    head -c 5000000 /dev/urandom >input
    same "$("${allocate[@]}" mpirun cat <input | cksum)" "$(cksum <input)"
}

case_batch_script() {
    timeout 60 sbatch --quiet --wait --overcommit --ntasks 3 --output "$out" --wrap 'mpirun ./pi'
    same "$(pi_placement)" 'localhost:0,1,2'
}

case_rank_killed_under_srun() {
    start "${allocate[@]}" mpirun sh -c 'setsid sleep 9999 & echo "up $PMI_RANK $$"; sleep 9999'
    within 10000 started 4
    kill -KILL "$(grep '^up 2 ' "$out" | cut -d ' ' -f 3)"
    ends 2000 137 'rank 2 on localhost was killed by signal 9'
}

run_cases "$@"
