"""Whom a hang in NCCL blames, when, and with what advice, on simulated jobs."""

import pytest
from simulated import GROUP, REDUCE, Simulated, blamed, frames

from tracetui.collector.nccl_logs import NcclLogs
from tracetui.events import types as ev
from tracetui.events.kinds import FindingKind as Kind
from tracetui.events.kinds import Implementation, MilestoneKind, SiteKind

ADDRESS = "0000:1a:00.0"


@pytest.fixture
def job(tmp_path):
    job = Simulated(tmp_path / "job.ttrace", workers=4, device="GPU:0")
    job.site(REDUCE, 20, implementation=Implementation.NCCL)
    job.add(ev.GpuBinding(t=job.now, process=2, device="GPU:0", address=ADDRESS))
    job.steps(5)
    job.now += 1000
    return job


def reach(job, name, workers=range(4)):
    job.now += 1000
    job.add(*(ev.Milestone(t=job.now, process=n + 1, name=name) for n in workers))


def end(job, status, *workers):
    job.engine.add_spans([(n + 1, REDUCE, GROUP, job.instance, 0, job.now, job.now, job.now, status) for n in workers])


def sample(job, **reading):
    job.now += 1000
    job.add(ev.GpuSample(t=job.now, host="node", address=ADDRESS, **reading))
    job.now += 1000


def test_a_slow_set_up_is_no_stall_nor_is_its_first_collective(job):
    job.wait_in(0, 1, 2, 3, status=ev.NCCL_QUEUED)
    reach(job, MilestoneKind.NCCL_INIT)
    job.after(50)
    reach(job, MilestoneKind.NCCL_READY)
    job.after(15)
    assert job.engine.roster.findings() == []
    assert [finding.kind for finding in job.after(7)] == [Kind.NCCL_HANG]


@pytest.mark.parametrize("finished, culprits", [([], []), ([0], []), ([0, 1, 2], ["worker:3"])])
def test_a_set_up_that_never_ends_blames_who_is_left_in_it(job, finished, culprits):
    job.wait_in(0, 1, 2, 3, status=ev.NCCL_QUEUED)
    reach(job, MilestoneKind.NCCL_INIT)
    reach(job, MilestoneKind.NCCL_READY, finished)
    (finding,) = job.after(62)
    assert finding.summary.endswith("communicator set-up")
    assert blamed(finding) == culprits


@pytest.mark.parametrize("unfinished, culprits", [([2], ["worker:2"]), ([1, 2], []), ([0, 1, 2, 3], [])])
def test_only_a_gpu_that_alone_has_not_finished_is_blamed(job, unfinished, culprits):
    end(job, ev.DONE, *{0, 1, 2, 3}.difference(unfinished))
    job.wait_in(*unfinished, status=ev.NCCL_LAUNCHED)
    assert [blamed(finding) for finding in job.after(7)] == [culprits]


@pytest.mark.parametrize(
    "failed, result, culprits",
    [([1], 2, ["worker:1"]), ([0, 1, 2, 3], 2, []), ([1], 6, [])],
    ids=["one", "all", "remote"],
)
def test_a_failed_call_blames_its_gpu_only_if_that_stands_out(job, failed, result, culprits):
    for n in failed:
        job.add(ev.NcclError(t=job.now, process=n + 1, track=n + 1, group=GROUP, instance=job.instance, result=result))
    end(job, ev.FAILED, 0, 1, 2, 3)
    assert [(finding.kind, blamed(finding)) for finding in job.after(2)] == [(Kind.NCCL_ERROR, culprits)]


def test_a_death_outranks_the_nccl_errors_that_follow_it(job):
    job.add(ev.Exited(t=job.now, process=4, code=-9))
    job.now += 1000
    job.add(ev.NcclError(t=job.now, process=1, track=1, group=GROUP, instance=job.instance, result=2))
    end(job, ev.FAILED, 0, 1, 2)
    assert [(finding.kind, blamed(finding)) for finding in job.after(2)] == [(Kind.WORKER_KILLED, ["worker:3"])]


def test_a_completed_skip_explains_a_much_later_hang(job):
    end(job, ev.SKIPPED, 1)
    end(job, ev.DONE, 0, 2, 3)
    job.instance += 1
    job.steps(100, compute=ev.SECOND)
    end(job, ev.DONE, 1)
    job.wait_in(0, 2, 3, status=ev.NCCL_LAUNCHED)
    job.wait_in(1, ahead=1, status=ev.NCCL_LAUNCHED)
    (finding,) = job.after(7)
    assert (finding.kind, finding.severity, blamed(finding)) == (Kind.SKIPPED_COLLECTIVE, "deadlock", ["worker:1"])
    assert "after 5 steps" in finding.summary


@pytest.mark.parametrize(
    "before, after, is_blamed, says",
    [
        ({}, {"xids": [79], "xid_count": 1}, True, "reported Xid 79."),
        ({"xids": [79], "xid_count": 1}, {"xids": [79], "xid_count": 1}, False, "Xid 79 earlier"),
        ({"xids": [48] * 8, "xid_count": 8}, {"xids": [48] * 8, "xid_count": 9}, True, "reported Xid 48."),
        ({}, {"xids": [31], "xid_count": 1}, False, "a program's error"),
        ({"ecc_errors": 2}, {"ecc_errors": 3}, True, "3 uncorrected ECC errors."),
        ({"ecc_errors": 2}, {"ecc_errors": 2}, False, "ECC errors from earlier"),
        ({"fault": "not answering"}, {"fault": "not answering"}, False, "is not answering"),
    ],
)
def test_only_a_new_hardware_error_makes_a_gpu_the_culprit(job, before, after, is_blamed, says):
    sample(job, ecc_errors=0)
    sample(job, **before)
    job.step()
    job.wait_in(0, 1, 2, 3, status=ev.NCCL_LAUNCHED)
    sample(job, **after)
    (finding,) = job.after(7)
    assert (finding.kind, blamed(finding)) == ((Kind.GPU_FAULT, ["worker:1"]) if is_blamed else (Kind.NCCL_HANG, []))
    assert says in " ".join(finding.evidence)


def test_polling_buys_a_first_compiled_call_no_patience_and_the_absent_are_blamed(job):
    job.site(8, 21, implementation=Implementation.XLA)
    job.add(ev.Site(t=job.now, id=9, kind=SiteKind.CALL, frames=frames(31), devices=("GPU:0",), copies=(8,)))
    job.add(*(ev.Vitals(t=job.now, process=n, busy=True, starved=True) for n in (1, 2, 3)))
    job.engine.model.set_open(0, [(n, 9, 0, 1, ev.STEP, job.now, job.now, 0, ev.OPEN) for n in (1, 2, 3)])
    (finding,) = job.after(7)
    assert (finding.kind, blamed(finding)) == (Kind.XLA_HANG, ["worker:3"])
    assert "train.py:21" in finding.summary


def test_nccls_log_gives_links_and_warnings_and_cannot_fill_the_disk(job, tmp_path):
    job.add(ev.Milestone(t=job.now, process=1, name=MilestoneKind.NCCL_LOGS, detail="nccl.log"))
    logs = NcclLogs(tmp_path)
    with open(tmp_path / "nccl.log", "wb", buffering=0) as file:
        for text in (
            b"node:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] v",
            b"ia NET/Socket/0\n" + b"node:1:1 [0] net.cc:1 NCCL WARN again\n" * 50_000,
            b"node:1:1 [0] net.cc:1 NCCL WARN the link is down\n",
        ):
            file.write(text)
            for _ in range(2):
                job.add(*logs.read(job.engine.roster, job.now))
    assert (tmp_path / "nccl.log").stat().st_size == 0
    job.wait_in(0, 1, 2, 3, status=ev.NCCL_LAUNCHED)
    (finding,) = job.after(7)
    assert "the network, so peer-to-peer is not the cause" in finding.advice
    assert "NCCL warned on worker:0: the link is down" in finding.evidence
