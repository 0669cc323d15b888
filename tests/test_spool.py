"""The spool, and the relay of messages from it, without TensorFlow."""

import os
import resource
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from unittest import mock

from harness import PATIENCE_S, wait_until, write_script
from hypothesis import given
from hypothesis import strategies as st

from tracetui.collector.processes.last_messages import LastMessages, wait_for_last_messages
from tracetui.collector.spool.reader import SpoolReader
from tracetui_probes import protocol
from tracetui_probes.libc import libc
from tracetui_probes.messages import MessageFilter
from tracetui_probes.relay import Relay
from tracetui_probes.spool import MOST_FILES, Spool, Stream, create_files

VERBOSE = b"I0000 00:00:1799060587.651045 7 collective_ops.cc:1] " + b"x" * 200 + b"\n"


def warning(number):
    return b"W0000 00:00:1799060587.651045 7 other.cc:1] warning %d\nruns on %b\n" % (number, b"x" * 200)


@contextmanager
def small_spool():
    """The smallest that `ulimit -f` can make it. Yields the job's side, the collector's, and a way to write."""
    with ExitStack() as stack:
        with mock.patch.object(resource, "getrlimit", return_value=(os.sysconf("SC_PAGESIZE"),) * 2):
            files = create_files(stack)
        ours, theirs = (stack.enter_context(closing(Spool(files))) for _ in range(2))
        stream = Stream()
        stream.attach(ours.lines)
        stack.callback(stream.detach)
        yield ours, theirs, lambda line: libc.fputs(line, stream.pointer)


def read_all(reader):
    data = b""
    while (taken := reader.take()) != b"":
        data += reader.skip() if taken is None else taken
    return data.splitlines(keepends=True)


@given(st.lists(st.integers(0, 10_000) | st.none(), max_size=200))
def test_every_line_is_read_whole_and_in_order_or_a_loss_is_counted(sizes_and_reads):
    with small_spool() as (ours, theirs, write):
        reader, written, read = SpoolReader(theirs), [], []
        for size in [*sizes_and_reads, 0, None]:
            if size is None:
                read += read_all(reader)
            else:
                written.append(b"%d %b\n" % (len(written), b"x" * size))
                write(written[-1])
                ours.advance()
        assert read == [line for line in written if line in read]
        assert (read[-1], reader.lost > 0) == (written[-1], read != written)


def test_lines_are_freed_once_both_the_collector_and_the_relay_have_read_them():
    with small_spool() as (ours, theirs, write):
        reader, relay = SpoolReader(theirs), Relay(ours, MessageFilter(0, ["collective_ops"]), 2, lambda: 0)
        write(VERBOSE * 100)
        read_all(reader)
        assert ours.lines.read(0) == VERBOSE * 100
        relay.flush()
        read_all(reader)
        assert ours.lines.read(0).startswith(bytes(4096))


def test_a_writer_that_nobody_moves_back_stops_at_its_end_and_that_is_a_loss():
    with small_spool() as (ours, theirs, write):
        reader = SpoolReader(theirs)
        while not ours.lines.is_full:
            assert not reader.lost
            write(VERBOSE)
            read_all(reader)
        ours.advance()
        write(b"again\n")
        assert (read_all(reader)[-1].endswith(b"again\n"), reader.lost) == (True, 1)


def test_messages_wait_for_an_unread_pipe_while_the_spool_goes_round():
    unread, pipe = os.pipe()
    with small_spool() as (ours, _, write), open(unread, "rb") as reader:
        relay = Relay(ours, MessageFilter(0, ["collective_ops"]), pipe, lambda: 0)
        for number in range(2000):
            write(warning(number) + VERBOSE)
            ours.advance()
            relay.poll()
        exiting = threading.Thread(target=lambda: (relay.finish(), os.close(pipe)))
        exiting.start()
        assert reader.read() == b"".join(map(warning, range(2000)))
        exiting.join()


def test_a_flush_gives_up_on_a_stuck_pipe_between_two_messages_and_loses_none():
    unread, pipe = os.pipe()
    with small_spool() as (ours, _, write), open(unread, "rb", buffering=0) as reader:
        relay, written = Relay(ours, MessageFilter(0, []), pipe, lambda: 0), b"".join(map(warning, range(280)))
        write(written)
        with mock.patch("tracetui_probes.relay.PATIENCE_S", 0.2):
            relay.finish()
        relayed = ours.header.relayed
        assert written[relayed:].startswith(b"W0000")
        shown = b""
        while len(shown) < len(written):
            shown += reader.read(len(written))
        wait_until(lambda: ours.header.relayed == len(written))
        os.close(pipe)
        assert shown == written


def test_the_collector_prints_just_what_was_not_relayed_and_keeps_no_pipe_open():
    unread, pipe = os.pipe()
    with small_spool() as (ours, theirs, write), open(unread, "rb", buffering=0) as reader:
        relay = Relay(ours, MessageFilter(0, ["collective_ops"]), pipe, lambda: 0)
        write(warning(1))
        relay.flush()
        write(VERBOSE + warning(2))
        printing, idle = (LastMessages(os.getpid(), theirs, "") for _ in range(2))
        printing.follow_stderr()
        idle.follow_stderr()
        printing.print()
        wait_for_last_messages()
        os.close(pipe)
        os.set_blocking(unread, False)
        assert reader.read() == warning(1) + warning(2)
        wait_until(lambda: reader.read() == b"")


def test_a_request_reaches_its_handler_whose_thread_may_write(tmp_path):
    source = """
        import sys, threading
        from tracetui_probes.connection import collector
        done = threading.Event()
        collector.on_request(b"X", lambda payload: (collector.write(payload[::-1] + b"\\n"), done.set()))
        collector.open(sys.argv[1])
        done.wait()
    """
    payload = b"0123456789abcdef" * 64
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        protocol.at_socket(str(tmp_path), listener.bind)
        listener.listen()
        listener.settimeout(PATIENCE_S)
        job = subprocess.Popen([sys.executable, write_script(tmp_path, source), tmp_path])
        with job, listener.accept()[0] as connection:
            descriptors = socket.recv_fds(connection, 1 << 16, 1 + MOST_FILES)[1]
            connection.send(b"X" + payload)
            assert job.wait(PATIENCE_S) == 0
    with closing(Spool(descriptors[1:])) as spool:
        assert spool.lines.read(0) == payload[::-1] + b"\n"
    for descriptor in descriptors:
        os.close(descriptor)


def test_moving_the_writer_back_while_it_writes_loses_nothing():
    with small_spool() as (ours, theirs, write):
        reader, written, read = SpoolReader(theirs), [], []
        position = type(ours.lines).end.fget

        def write_at_every_look(ring):
            end = position(ring)
            written.append(b"line %d %b\n" % (len(written), b"x" * 200))
            write(written[-1])
            return end

        for _ in range(2000):  # several times round the ring
            with mock.patch.object(type(ours.lines), "end", property(write_at_every_look)):
                ours.lines.advance()
            read += read_all(reader)
        assert read == written
