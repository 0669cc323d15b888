"""The key, and finding a cluster's own hub, on one host."""

import base64
import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import STRONG_KEY, free_ports, tf_config, tracetui

from tracetui.hub import discovery
from tracetui.job import hub_key


@pytest.fixture
def key_file(tmp_path, monkeypatch):
    monkeypatch.delenv("TRACETUI_KEY", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return tmp_path / "tracetui/key"


def test_hosts_that_race_for_a_key_all_get_one_private_one(key_file):
    with ThreadPoolExecutor(16) as pool:
        keys = set(pool.map(lambda _: hub_key.find_or_make_key(), range(64)))
    assert keys == {hub_key.find_key()}
    assert (list(key_file.parent.iterdir()), key_file.stat().st_mode & 0o777) == ([key_file], 0o600)


@pytest.mark.parametrize("saved", ["{}", "{}\n", "\ufeff{}\r\n", "  {} \n\n"])
def test_a_key_file_as_people_save_it(key_file, saved):
    key_file.parent.mkdir()
    key_file.write_bytes(saved.format(STRONG_KEY).encode())
    assert hub_key.find_key() == STRONG_KEY.encode()
    assert key_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "key",
    [
        "k",
        "hunter2",
        "a" * 64,
        "password" * 8,
        "0123456789abcdef" * 4,
        "my-secret-key-for-the-training-hub",
        "ab12" * 9,
    ],
)
def test_a_key_that_a_person_made_up_is_guessable(key):
    assert hub_key.is_guessable(key.encode())


def test_random_keys_are_not():
    for secret in (random.Random(seed).randbytes(16) for seed in range(2000)):
        assert not hub_key.is_guessable(secret.hex().encode())
        assert not hub_key.is_guessable(base64.urlsafe_b64encode(secret + secret[::-1]))


def test_a_guessable_key_costs_the_hub_and_not_the_job(tmp_path):
    address, weak = f"127.0.0.1:{free_ports(1)[0]}", {"TRACETUI_KEY": "secret"}
    hub = tracetui("hub", "--listen", address, cwd=tmp_path, env=weak)
    run = tracetui("run", "--hub", address, "--", "echo", "ran", cwd=tmp_path, env=weak)
    assert (hub.returncode, run.returncode, run.stdout) == (2, 0, "ran\n")
    assert all("could be guessed" in done.stderr and "openssl rand" in done.stderr for done in (hub, run))


def test_sparse_specs_find_one_hub():
    servers = {"ps:0": "127.0.0.1:2222", "ps:1": "127.0.0.1:2223"}
    specs = {task: servers | {task: f"127.0.0.1:{3000 + n}"} for n, task in enumerate(["chief:0", "worker:7"])}
    assert len({discovery.locate_hub(spec, [task]) for task, spec in specs.items()}) == 1


def test_a_cluster_under_one_run_makes_no_key_and_no_hub(jobs):
    waits = [sys.executable, "-c", "import time; time.sleep(600)"]
    run = jobs.run(waits, "--workers", 2, env={"XDG_CONFIG_HOME": jobs.folder})
    run.wait_on(lambda r: len(r.roster.layout.workers) == 2 and r.end - r.begin > 2_000_000)
    assert run.collector().net_connections("inet") == []
    assert not (jobs.folder / "tracetui").exists() and list(jobs.folder.glob("*.ttrace")) == [run.path]


def test_runs_of_one_cluster_start_a_hub_and_start_it_again_if_it_is_killed(jobs):
    workers = [f"127.0.0.1:{port}" for port in free_ports(2)]
    variables = [{"XDG_CONFIG_HOME": jobs.folder, "TF_CONFIG": tf_config(workers, n)} for n in range(2)]
    runs = [jobs.run(["sleep", 600], name=f"task-{n}", env=variables[n]) for n in range(2)]
    assert all(run.wait(lambda: "joined the hub" in run.stderr) for run in runs)
    (hub,) = [process for process in runs[0].processes() if "--one-job" in process.cmdline()]
    hub.kill()

    def has_both():
        done = [tracetui("report", "--json", path) for path in jobs.folder.glob("task-0-hub-*.ttrace")]
        return any(one.stdout and len(json.loads(one.stdout)["workers"]) == 2 for one in done)

    runs[0].wait(has_both)
