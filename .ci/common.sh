# shellcheck shell=bash disable=SC2034 # The steps use these variables.
# What .ci/run and .ci/full share. Both start from a fresh Debian 12 machine that has Rust and micromamba, as root.
# A step is a function named step_NAME, and installs what it needs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# A rig that is missing then fails, and is not skipped.
export CI=true
# Nothing is built twice here, and nobody debugs it.
export CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=0

tools=$PWD/target/ci-tools
prefix=$PWD/target/ci-prefix

# needs PACKAGE...: installs Debian's packages.
needs() {
    [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) != installed ]] || return 0
    [[ -n ${has_updated:-} ]] || apt-get update -qq
    has_updated=true
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

# with_install SCRIPT [ARG...]: runs a script whose first argument is an installed Dunlin.
with_install() {
    [[ -n ${is_installed:-} ]] || make -s install PREFIX="$prefix"
    is_installed=true
    "$1" "$prefix" "${@:2}"
}

# run_steps 'STEP...' [CHOSEN...]: runs the chosen steps, or all.
run_steps() {
    local all name
    read -ra all <<<"$1"
    shift
    for name in "$@"; do
        [[ " ${all[*]} " == *" $name "* ]] || { echo "there is no step $name; the steps are: ${all[*]}" >&2 && exit 2; }
    done
    (($#)) || set -- "${all[@]}"
    needs binutils g++ make pkg-config iproute2 procps
    for name in "$@"; do
        printf '\n== %s (after %d s)\n' "$name" "$SECONDS"
        "step_$name"
    done
    printf '\n== done (after %d s)\n' "$SECONDS"
}
