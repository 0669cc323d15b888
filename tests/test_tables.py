"""The table of collectives."""

from simulated import REDUCE, Simulated

from tracetui.events import types as ev
from tracetui.recording.reader import Recording
from tracetui.views import tables
from tracetui.views.moment import Moment

ALIKE = 777


def only_row(job):
    recording = Recording(job.finish())
    table, _ = tables.collectives(Moment(recording, recording.end))
    [row] = table.rows
    return {column.title: cell.text for column, cell in zip(table.columns, row)}


def test_sites_that_look_alike_add_up_if_they_are_different_collectives(tmp_path):
    job = Simulated(tmp_path / "run.ttrace")
    job.site(ALIKE, 20)
    job.steps(10)
    job.steps(6, sites={0: ALIKE, 1: ALIKE})
    assert only_row(job)["count"] == "16"


def test_each_hosts_site_of_one_collective_counts_once(tmp_path):
    job = Simulated(tmp_path / "run.ttrace")
    job.site(ALIKE, 20)
    job.steps(10, sites={0: REDUCE, 1: ALIKE})
    assert only_row(job)["count"] == "10"


def test_a_worker_that_was_restarted_is_still_usually_last(tmp_path):
    job = Simulated(tmp_path / "run.ttrace")
    job.steps(10, late={1: 50_000})
    job.add(ev.Exited(t=job.now, process=2, code=-9))
    job.join(1, process=3)
    job.local = [0, 2]  # by track, less one
    job.steps(10, late={2: 50_000})
    assert only_row(job)["usually last"] == "worker:1 100%"
