"""Which frames are the user's, and what the framework frames between them are doing."""

from __future__ import annotations

import re
from functools import lru_cache

GENERATED = "__autograph_generated_file"

_LIBRARIES = (
    "tensorflow|tensorflow_estimator|keras|tf_keras|absl|numpy|wrapt|optree|h5py|grpc|google|six.py|"
    "ray|IPython|ipykernel|ipykernel_launcher.py|tornado|traitlets|_pytest|pluggy|urllib3|requests"
)
_FRAMEWORK = re.compile(
    rf"-packages/(?:{_LIBRARIES})(?:/|$)|/tracetui_probes/|^<frozen |/lib(?:64)?/python3\.\d+t?/(?!(?:site|"
    rf"dist)-packages/)"
)

# The collectives that users don't know they wrote: (file, functions or None for all, purpose).
_PURPOSES = (
    (r"/checkpoint/checkpoint(_management)?\.py", ("save", "write"), "saving a checkpoint"),
    (r"/saved_model/save\.py|keras/(src/)?saving/", None, "saving the model"),
    (r"keras/.*(trainer|training)\.py", ("evaluate", "test_on_batch"), "evaluating"),
    (r"keras/.*(trainer|training)\.py", ("predict", "predict_on_batch"), "predicting"),
    (r"keras/.*/batch_normalization\.py", None, "synchronised batch norm"),
    (r"keras/(src/)?metrics/|keras/.*metrics_utils\.py", ("result", "decorated"), "reading a metric"),
    (r"keras/.*optimizer", None, "applying gradients"),
    (r"/distribute/values\.py", ("_get_cross_replica",), "reading a variable"),
    (r"/collective_all_reduce_strategy\.py", ("initial_value_fn",), "creating a variable"),
    (r"/distribute/input_lib\.py", ("_calculate_replicas_with_values",), "fetching a distributed batch"),
)


@lru_cache(maxsize=4096)
def is_user_file(path: str) -> bool:
    return not _FRAMEWORK.search(path)


@lru_cache(maxsize=4096)
def purposes_in(path: str) -> dict[str | None, str]:
    """Function name, or None for any function, to purpose."""
    if is_user_file(path):
        return {}
    return {
        function: purpose
        for pattern, functions, purpose in _PURPOSES
        if re.search(pattern, path)
        for function in functions or [None]
    }


def purpose_of(path: str, function: str) -> str:
    purposes = purposes_in(path)
    return purposes.get(function) or purposes.get(None, "")
