#!/bin/sh
# Rebuild both libraries after a change to the C files. On Debian: gcc, and gcc-aarch64-linux-gnu or gcc-x86-64-linux-gnu.
# They link to nothing, so they take libc and Python from the process, in whatever version it has.
set -e
cd "$(dirname "$0")"
export LC_ALL=C
sources=$(cat ./*.c ./*.h | sha256sum | cut -c1-64)
build() {
    machine=$1
    shift
    "$machine-linux-gnu-gcc" -O2 -Wall -Wextra -Werror -shared -fPIC -nostdlib -fvisibility=hidden \
        -fno-stack-protector -U_FORTIFY_SOURCE -Wl,-z,now,-z,noexecstack,--build-id="0x$sources" \
        "$@" ./*.c -o "$machine.so"
    chmod -x "$machine.so"
}
build x86_64
build aarch64 -mno-outline-atomics
