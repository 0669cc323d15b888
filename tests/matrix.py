"""Run test_versions.py and test_differential.py with each supported TensorFlow: `uv run tests/matrix.py [NAME...]`."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NUMPY = "numpy<2.5"
"""TensorFlow up to 2.22 fails to import with the newest NumPy."""
UV_INSTALL = ["uv", "pip", "install", "-q", "--no-compile-bytecode"]
MATRIX = {
    "2.14": ("3.9", "tensorflow==2.14.*", "numpy<2"),
    "2.14-py3.10": ("3.10", "tensorflow==2.14.*", "numpy<2"),
    "2.15": ("3.11", "tensorflow==2.15.*"),
    "2.16": ("3.11", "tensorflow==2.16.*"),
    "2.19": ("3.12", "tensorflow==2.19.*"),
    "2.20": ("3.12", "tensorflow==2.20.*"),
    "2.21": ("3.12", "tensorflow==2.21.*"),
    "newest": ("3.14", "tensorflow"),
    "cpu": ("3.11", "tensorflow-cpu"),
}


def make_python(folder, version):
    """A conda environment where micromamba is at hand; otherwise uv finds or fetches that Python."""
    if shutil.which("micromamba"):
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", f"python={version}"], check=True
        )
    else:
        subprocess.run(["uv", "venv", "-q", "--python", version, folder], check=True)
    return folder / "bin/python"


def install(name, folder):
    version, *packages = MATRIX[name]
    python = make_python(folder, version)
    subprocess.run([*UV_INSTALL, "--python", python, *packages, NUMPY], check=True)
    # One import compiles the half of the modules that is used. If it fails, so will the tests, which say why.
    subprocess.run([python, "-E", "-c", "import tensorflow"], capture_output=True)
    return python


def passes(name, python):
    version, package, *_ = MATRIX[name]
    print(f"--- {package} on Python {version}", flush=True)
    files = [Path(__file__).with_name(name) for name in ("test_versions.py", "test_differential.py")]
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "tensorflow", *files]
    return subprocess.run(tests, env=os.environ | {"JOB_PYTHON": str(python)}).returncode == 0


def failures(names):
    """The next environment is installed while one is tested."""
    with tempfile.TemporaryDirectory() as top, ThreadPoolExecutor(1) as installer:
        pythons = installer.map(lambda name: install(name, Path(top, name)), names, buffersize=1)
        for name, python in zip(names, pythons):
            if not passes(name, python):
                yield name
            shutil.rmtree(Path(top, name))


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - MATRIX.keys():
        sys.exit(f"unknown: {', '.join(unknown)}. The names are {', '.join(MATRIX)}")
    failed = list(failures([name for name in MATRIX if name in sys.argv[1:]] or list(MATRIX)))
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
