# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2317
# The cases on how ranks wait beside the rest of the machine. See ./run.
source "$(dirname "$0")/common.sh"
ip link set lo up

# Moves the case into a cgroup whose parent has a quota of one CPU.
enter_quota() {
    local limit=cpu.max
    (($(nproc) > 1)) || skip "needs two CPUs"
    home=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
    if [[ -e /sys/fs/cgroup/cpu/cpu.cfs_quota_us ]]; then
        home=/sys/fs/cgroup/cpu$(awk -F: '$2 ~ /(^|,)cpu(,|$)/ { print $3 }' /proc/self/cgroup) limit=cpu.cfs_quota_us
    fi
    group=$home/dunlin-${WORK##*.}
    mkdir -p "$group/inner" || skip "needs to make a cgroup"
    trap 'echo 0 >"$home/cgroup.procs"; within 2000 rmdir "$group/inner" "$group"' EXIT
    echo 100000 >"$group/$limit" || skip "needs the cgroup controller for CPU time"
    echo 0 >"$group/inner/cgroup.procs"
}

case_a_quota_limits_the_cores_but_not_the_binding() {
    enter_quota
    same "$(mpirun -n 1 printenv DUNLIN_HOST_CORES)" 1
    same "$(mpirun -n 2 --bind-to core grep Cpus_allowed_list /proc/self/status | sort -u | wc -l)" 2
}

case_waiters_spare_a_quota() {
    enter_quota
    passes mpirun -n 2 --bind-to core ./turns one_job
    passes mpirun -n 1 ./turns two_jobs
    find_hydra
    passes "$hydra" -n 2 -bind-to core ./turns one_job
}

case_polling_ranks_do_not_register_for_global_barriers() {
    DUNLIN_WAIT=spin passes strace -f -o calls -e trace=membarrier mpirun -n 2 ./pi
    same "$(grep -c GLOBAL calls)" 0
}

run_cases "$@"
