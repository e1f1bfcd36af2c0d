# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2016,SC2317
# The cases that run beside a Slurm whose two nodes have two mock GPUs each. See ./run.
source "$(dirname "$0")/common.sh"

# seen COMMAND...: how many GPUs the ranks of each node see, in rising order.
seen() {
    timeout 60 "$@" >"$out" 2>&1
    sort -u "$out" | awk '{ print split($2, gpus, ",") }' | sort | xargs
}

show=(mpirun sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES')

case_ranks_see_all_gpus_of_their_node() {
    same "$(seen salloc --quiet --nodes 1 --ntasks 2 --gpus-per-task 1 "${show[@]}")" 2
    same "$(seen salloc --quiet --nodes 2 --ntasks 3 --gpus-per-task 1 "${show[@]}")" '1 2'
    same "$(seen salloc --quiet --nodes 2 --ntasks 2 --gpus 3 "${show[@]}")" '1 2'
    same "$(seen salloc --quiet --nodes 2 --ntasks 4 --gres gpu:mock:1 "${show[@]}")" '1 1'
    same "$(seen salloc --quiet --nodes 2 --ntasks 4 --ntasks-per-gpu 1 "${show[@]}")" '2 2'
    same "$(seen salloc --quiet --nodes 2 --ntasks 4 --gpus-per-node 2 --gpu-bind single:1 "${show[@]}")" '2 2'
    same "$(seen salloc --quiet --nodes 2 --ntasks 2 "${show[@]}")" '0 0'
}

case_gpus_in_a_batch_script() {
    printf '%s\n' '#!/bin/bash' "${show[*]@Q}" >script
    timeout 60 sbatch --quiet --wait --nodes 2 --ntasks 3 --gpus-per-task 1 --output printed script
    same "$(seen cat printed)" '1 2'
}

run_cases "$@"
