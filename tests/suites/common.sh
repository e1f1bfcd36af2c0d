# shellcheck shell=bash disable=SC2034 # The suites use these variables.
# What the suites share. Each takes an install prefix, and ends with the line `N passed, N failed`.
set -euo pipefail

if [[ ! -x ${1:-}/bin/mpicc ]]; then
    echo "usage: $0 PREFIX, where PREFIX is a folder that \`make install\` has filled" >&2
    exit 2
fi
prefix=$(realpath "$1")
repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
data=$repository/tests/suites/data
cache=${XDG_CACHE_HOME:-$HOME/.cache}/dunlin-suites
scratch=$(realpath "$(mktemp -d)")
passed=0 failed=0
mkdir -p "$cache"
unset LD_LIBRARY_PATH

# A suite that stops early, as on a failed download, counts as one more failure.
finish() {
    (($? == 0)) || failed=$((failed + 1))
    rm -rf "$scratch"
    echo "$passed passed, $failed failed"
    exit $((failed > 0 || passed == 0))
}
trap finish EXIT

# limit SECONDS COMMAND...
limit() { timeout --verbose --foreground -k 5 "$@" </dev/null; }

# quietly COMMAND...: shows the output only on failure. The first command to fail in a function ends it.
quietly() {
    (
        set -e
        "$@"
    ) &>"$scratch/log" &
    wait $! || { tail -n 40 "$scratch/log" >&2 && return 1; }
}

# check CLAIM COMMAND...
check() {
    quietly "${@:2}" &
    if wait $!; then
        passed=$((passed + 1)) && echo "ok: $1"
    else
        failed=$((failed + 1)) && echo "FAILED: $1"
    fi
}

# prints LINE COMMAND...: the command succeeds within a minute, and one line of its output starts with LINE.
prints() {
    limit 60 "${@:2}" | tee "$scratch/output"
    grep -q "^$1" "$scratch/output" || { echo "no line starts with: $1" && return 1; }
}

# fails STATUS TEXT COMMAND...
fails() {
    local status=0
    limit 60 "${@:3}" &>"$scratch/output" || status=$?
    cat "$scratch/output"
    ((status == $1)) && grep -q "$2" "$scratch/output"
}

# build_folder NAME TEXT...: where to cache a build. It holds for any install with the same mpi.h, and the same TEXT.
build_folder() {
    echo "$cache/$1-$(cat "$prefix/include/mpi.h" - <<<"${*:2}" | sha256sum | cut -c 1-12)"
}
