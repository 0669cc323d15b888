"""The spool and the native library, without TensorFlow."""

import hashlib
import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracetui_probes import native
from tracetui_probes.spool import Spool, SpoolReader, memory_file

FOLDER = Path(native.__file__).parent


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_each_library_is_built_from_the_sources_and_needs_no_particular_glibc(machine):
    sources = b"".join(path.read_bytes() for pattern in ("*.c", "*.h") for path in sorted(FOLDER.glob(pattern)))
    built = (FOLDER / f"{machine}.so").read_bytes()
    assert hashlib.sha256(sources).digest() in built, f"run {FOLDER / 'build.sh'}"
    assert b"GLIBC_" not in built


@given(st.lists(st.integers(0, 7000) | st.none(), max_size=60))
def test_every_line_is_read_whole_and_in_order_or_counted_as_lost(sizes_and_reads):
    files = [memory_file("spool") for _ in range(3)]
    for file in files:
        os.ftruncate(file, os.sysconf("SC_PAGESIZE"))
    with closing(Spool(files)) as writer, closing(Spool(files)) as mapped:
        native.library.tracetui_use_spool(writer.lines.address, writer.declarations.address)
        reader, written, read = SpoolReader(mapped), [b"declared\n"], []
        native.library.tracetui_declare(written[0], len(written[0]))
        for size in [*sizes_and_reads, 0, None]:
            if size is not None:
                written.append(b"%d %b\n" % (len(written), b"x" * size))
                native.library.tracetui_write(written[-1], len(written[-1]))
            elif (data := reader.take()) is not None:
                read += data.splitlines(keepends=True)
            else:
                declared, *newest = reader.skip().splitlines(keepends=True)
                assert declared == written[0]
                read += newest
        native.integer("tracetui_connected").value = False
        assert read == [line for line in written if line in read]
        assert (len(read) + reader.lost, read[-1]) == (len(written), written[-1])
    for file in files:
        os.close(file)
