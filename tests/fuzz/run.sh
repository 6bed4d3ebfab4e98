#!/bin/bash
# Usage: run.sh SECONDS [LIBFUZZER OPTION...]
# Fuzzes the readers with their kernels built under AddressSanitizer. Needs clang with its
# runtime (Debian's libclang-rt-dev), and atheris and Cython in the current Python. The corpus and
# any failing input stay in build/fuzz.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
seconds=$1
shift
command -v clang >/dev/null || { echo "fuzzing needs clang on PATH" >&2; exit 2; }

mkdir -p "$root/build/fuzz/cython_ext"
cd "$root/build/fuzz"
cp -Rpu "$root"/{mpips,setup.py} .
cp -Rpu "$root"/cython_ext/{common,readers} cython_ext
CC=clang LDSHARED="clang -shared" CFLAGS="-w -DMPIPS_WIDEST=0 -fsanitize=address,fuzzer-no-link" \
    python setup.py -q build_ext --build-lib sanitized
cp -R sanitized/mpips/_kernels mpips

runtime=$(python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so
# Python's own allocator would hide overruns of small objects from the sanitizer.
PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$PWD:$root/tests/support:${PYTHONPATH:-} \
    LD_PRELOAD="$runtime $(clang -print-file-name=libstdc++.so)" \
    python "$root/tests/fuzz/fuzz_readers.py" -max_total_time="$seconds" -max_len=600 \
    -timeout=20 "$@" corpus
