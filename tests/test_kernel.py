"""On a real Linux 6.1 with Yama and cgroups, which Debian's user-mode-linux boots as a process."""

import os
import shlex
import shutil
import sys

import pytest
from harness import STAND_IN, report, tracetui, write_script

from tracetui.recording.blocks import BlockKind
from tracetui.recording.reader import Recording

pytestmark = pytest.mark.skipif(not shutil.which("linux.uml") or os.getuid(), reason="needs user-mode-linux, and root")

INIT = """#!/bin/sh
export PATH=/usr/sbin:/usr/bin:/sbin:/bin PYTHONPATH={path} PYTHON={python} TMPDIR=/dev/shm OPENBLAS_NUM_THREADS=1
mount -t proc proc /proc; mount -t sysfs sys /sys; mkdir -p /dev/shm; mount -t tmpfs tmp /dev/shm
cd {folder}
trace() {{ name=$1; shift; $AS "$PYTHON" -m tracetui run --headless --record $name.ttrace -- "$@"; }}
sh_in() {{ group=$1; shift; (read self _ </proc/self/stat; echo $self >$group/cgroup.procs; "$@"); }}
{{
{script}
}} </dev/null >log 2>&1
sync; echo o >/proc/sysrq-trigger; sleep 60
"""
EATS_MEMORY = """
    import os, sys, time, tensorflow
    open("/proc/self/oom_score_adj", "w").write("1000")
    while not os.path.getsize(sys.argv[1]):
        time.sleep(0.05)
    held = []
    while True:
        held.append(b"x" * (8 << 20))
        time.sleep(0.1)
"""
ASKS_FOR_STACKS = """
    import os, socket, sys, threading, time
    if len(sys.argv) > 2:
        import ctypes, tensorflow
        ctypes.CDLL(None).prctl(0x59616D61, 0, 0, 0, 0)  # nobody may trace it
        for _ in range(int(sys.argv[2])):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
    else:
        import ctypes
        ctypes.CDLL("./libtensorflow_framework.so")
    collector = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    collector.connect(os.environ["TRACETUI_FOLDER"] + "/probes")
    def has_stacks():
        stored = open(sys.argv[1], "rb").read()
        return stored.count(b"\\xf7TTB\\x03") >= 2  # on a crowded host, one may fail
    while not has_stacks():
        collector.send(b"stacks"); time.sleep(1)
"""


def boot(jobs, script):
    """The guest's root is this machine's, and it has no network."""
    values = {"path": STAND_IN["PYTHONPATH"], "python": sys.executable, "folder": jobs.folder}
    init = jobs.folder / "init"
    init.write_text(INIT.format(script=script, **{name: shlex.quote(str(value)) for name, value in values.items()}))
    init.chmod(0o700)
    options = ["mem=600M", "root=/dev/root", "rootfstype=hostfs", "rw", "con=null", "con0=null,fd:1", "umid=guest"]
    guest = jobs.start(["linux.uml", *options, f"init={init}", f"uml_dir={jobs.folder}"], "guest")
    guest.finish()
    print((jobs.folder / "log").read_text())


def standing(path):
    return [(f["kind"], f["summary"]) for f in report(path)["findings"] if f["severity"] != "note"]


OUT_OF_MEMORY = [("out-of-memory", "worker:0 was killed by SIGKILL (by the out-of-memory killer)")]


def test_an_out_of_memory_kill_under_cgroup_1_as_a_container_mounts_it(jobs):
    write_script(jobs.folder, EATS_MEMORY)
    boot(
        jobs,
        """
        mkdir /dev/shm/all; mount -t cgroup -o memory none /dev/shm/all; mkdir /dev/shm/all/pod
        mount --bind /dev/shm/all/pod /sys/fs/cgroup; umount /dev/shm/all
        echo 200M >/sys/fs/cgroup/memory.limit_in_bytes
        sh_in /sys/fs/cgroup trace run sh -c '"$PYTHON" train.py run.ttrace; exit $?'
        """,
    )
    assert standing(jobs.folder / "run.ttrace") == OUT_OF_MEMORY


def test_out_of_memory_kills_under_cgroup_2_of_the_job_and_of_its_whole_group(jobs):
    write_script(jobs.folder, EATS_MEMORY)
    boot(
        jobs,
        """
        top=/sys/fs/cgroup; mount -t cgroup2 none $top; echo +memory >$top/cgroup.subtree_control
        mkdir -p $top/job/step; echo 200M >$top/job/memory.max
        sh_in $top/job/step trace alone "$PYTHON" train.py alone.ttrace
        echo 1 >$top/job/memory.oom.group
        sh_in $top/job/step trace together "$PYTHON" train.py together.ttrace
        """,
    )
    assert standing(jobs.folder / "alone.ttrace") == OUT_OF_MEMORY
    facts = report(jobs.folder / "together.ttrace")
    (memory,) = facts["memory"].values()
    assert (facts["state"], memory["kills_all"], memory["limit"]) == ("cut short", True, 200 << 20)
    assert memory["used"] > 100 << 20
    assert "out-of-memory kill there ends" in " ".join(
        tracetui("report", jobs.folder / "together.ttrace").stdout.split()
    )


def test_under_yama_and_hidepid_stacks_are_taken_and_a_job_is_found_and_ended(jobs):
    """A root with no right to trace stands for a user."""
    write_script(jobs.folder, ASKS_FOR_STACKS)
    boot(
        jobs,
        """
        cp $(ldd /bin/sh | awk '/libc.so/ {print $3}' | sed s/libc.so.6/libdl.so.2/) libtensorflow_framework.so
        echo 1 >/proc/sys/kernel/yama/ptrace_scope; mount -o remount,hidepid=1,gid=999 /proc
        AS="setpriv --bounding-set -sys_ptrace"
        trace unprobed "$PYTHON" -I train.py unprobed.ttrace
        trace threads sh -c '"$PYTHON" train.py threads.ttrace 120; exit $?'
        $AS "$PYTHON" -c 'import time; time.sleep(600)' &
        $AS "$PYTHON" -m tracetui dump $! 2>dump
        trace stopped "$PYTHON" -c 'if True:
            import os, subprocess
            from tracetui.job.control import LocalControl, running_jobs
            child = subprocess.Popen(["sleep", "600"])
            open("child", "w").write(str(child.pid))
            LocalControl(running_jobs()[0].folder).stop()
            child.wait()'
        test -e /proc/$(cat child) || touch ended
        """,
    )
    for name, method in (("unprobed", "py-spy"), ("threads", "in-process")):
        recording = Recording(jobs.folder / f"{name}.ttrace")
        sample = next(taken for taken in recording.events_before(BlockKind.STACKS, recording.end) if taken.threads)
        (main,) = (thread for thread in sample.threads if thread.name == "MainThread")
        assert (sample.method, os.path.basename(main.frames[-1].file)) == (method, "train.py")
    assert "sudo" in (jobs.folder / "dump").read_text()
    assert (jobs.folder / "ended").exists()
