"""Installed on its own, without TensorFlow, tracetui traces a job in another environment."""

import shutil
import subprocess
import sys

import pytest
from harness import ROOT, counts, report, thorough, write_script

pytestmark = [pytest.mark.tensorflow, pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")]


@pytest.mark.parametrize("source", ["wheel", thorough("folder")])
def test_an_install_without_tensorflow(jobs, source):
    def uv(*words):
        subprocess.run(["uv", "--quiet", *words], cwd=jobs.folder, check=True)

    # A copy of the working tree, without what git ignores, so that a file left out of the package is missed.
    tree = jobs.folder / "tree"
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tree / name)
    package = tree
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", "dist", tree)
        package = next((jobs.folder / "dist").glob("*.whl"))
    uv("venv", "--python", sys.executable, "tool")
    uv("pip", "install", "--python", "tool/bin/python", "--constraints", ROOT / "constraints.txt", package)
    installed = {path.name for path in (jobs.folder / "tool/lib").glob("*/site-packages/*")}
    assert installed.isdisjoint({"tensorflow", "probes"})

    write_script(jobs.folder, "from setups import *\nall_reduce_step(two_replicas())()")
    run = jobs.start(["tool/bin/tracetui", "run", "--record", "run.ttrace", "--", sys.executable, "train.py"])
    assert run.finish() == 0, run.stderr
    assert counts(report(jobs.folder / "run.ttrace")) == [(1, 1)] * 2
    assert "stuck-input" in subprocess.check_output([jobs.folder / "tool/bin/tracetui", "demo", "--list"], text=True)
