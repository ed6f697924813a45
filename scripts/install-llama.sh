#!/usr/bin/env bash
# Installs llama-cpp-python with only the parts of llama.cpp that colony loads, and shows the build's progress.
# Usage: install-llama.sh PIP [PIP'S OPTIONS...]. CMAKE_ARGS adds to the build's options.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
pip=$1 log=$root/build/llama.log
shift
mkdir -p "$root/build"

export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}
export CMAKE_ARGS="-DLLAVA_BUILD=OFF '-DCMAKE_PROJECT_llama.cpp_INCLUDE=$root/scripts/llama.cmake' ${CMAKE_ARGS:-}"

show_progress() {
    local line step='^ *(\[ *[0-9]+(/[0-9]+|%)\])' shown=
    while IFS= read -r line; do
        if [[ $line =~ $step ]]; then
            printf '\rCompiling llama.cpp %s' "${BASH_REMATCH[1]}"
            shown=1
        fi
    done
    [ -z "$shown" ] || echo
}

wanted=$(grep '^llama-cpp-python==' "$root/requirements.lock")
if ! "$pip" install --disable-pip-version-check --verbose --no-deps "$@" "$wanted" 2>&1 | tee "$log" | show_progress; then
    tail -n 30 "$log" >&2
    echo "llama.cpp did not build. It needs a C++ compiler; the whole log is $log" >&2
    exit 1
fi
