"""Python imports this at start-up, because tracetui puts this folder first on PYTHONPATH."""

import os
import sys

_HERE = os.path.dirname(__file__)


def _arm_probes() -> None:
    # Loaded by path: the package's parent folder holds libraries that the job must not see.
    package = type(sys)("tracetui_probes")
    package.__path__ = [os.path.dirname(_HERE)]
    sys.modules.setdefault("tracetui_probes", package)
    from tracetui_probes import import_hook

    import_hook.arm()


def _run_next_sitecustomize() -> None:
    this_module = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ModuleNotFoundError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


sys.path[:] = [entry for entry in sys.path if entry != _HERE]
try:
    _arm_probes()
except Exception as error:
    if sys.stderr is not None:  # print would use stdout
        print(f"tracetui: this process is not traced: {error!r}", file=sys.stderr)
_run_next_sitecustomize()
