"""Collective ops that are used directly, and not through a strategy."""

from __future__ import annotations

from typing import Any

from tracetui_probes import spans
from tracetui_probes.hooks import functions, nccl_log
from tracetui_probes.hooks.describing import dimensions, dtype_of, shape_of, written
from tracetui_probes.kinds import Implementation, SiteKind, collective_kind
from tracetui_probes.patching import After, find, observed
from tracetui_probes.silent import gradients
from tracetui_probes.thread_state import origin, state


def _constant(value: Any) -> Any:
    utilities = find("framework.tensor_util")
    return utilities.constant_value(value) if utilities.is_tf_type(value) else value


def _may_start_nccl(hint: str) -> bool:
    """Several workers start it for the broadcast of their first variable."""
    context = find("eager.context").context()
    wanted = hint.lower() == Implementation.NCCL or context._collective_use_nccl_communication
    return bool(wanted) and any("GPU" in device for device in context._context_devices or ())


def _raw_site(op_name: str, arguments: dict[str, Any]) -> bytes:
    """Describe a collective op that no launcher made, if its keys are constants."""
    arguments = {name: value.decode() if isinstance(value, bytes) else value for name, value in arguments.items()}
    kind = collective_kind(op_name)
    keys = [_constant(arguments.get(name)) for name in ("group_size", "group_key", "instance_key")]
    if kind is SiteKind.COLLECTIVE or any(key is None for key in keys):
        return b""
    size, group, instance = map(int, keys)
    if _may_start_nccl(str(arguments.get("communication_hint"))):
        nccl_log.before_first_use()
    tensor = arguments.get("input")
    if kind != SiteKind.BROADCAST:
        gradients.note_exchange(tensor)
    if tensor is None:
        dtype = find("framework.dtypes").as_dtype(arguments["T"]).name
        shape = dimensions(_constant(arguments["shape"]))
    else:
        dtype, shape = dtype_of(tensor), shape_of(tensor)
    merge = {"Add": "SUM", "Mul": "PROD"}.get(arguments.get("merge_op", ""), arguments.get("merge_op", "")).upper()
    site = spans.site(
        kind,
        written(origin()),
        op="MEAN" if arguments.get("final_op") == "Div" else merge,
        dtype=dtype,
        shapes=(shape,),
        wire=shape,
        axis=0 if kind == SiteKind.ALL_GATHER else None,
        size=size,
        implementation=str(arguments.get("communication_hint") or "auto").lower(),
        traced=not functions.eager(),
    )
    return spans.format_key("", group, b"%d" % instance, site)


def _before_raw_eager(context: Any, op_name: str, name: Any, *rest: Any) -> After | None:
    inputs = next((index for index, value in enumerate(rest) if isinstance(value, str)), len(rest))
    return _launch_raw(op_name, rest[:inputs], rest[inputs:])


def _before_raw_fallback(op_name: bytes, outputs: int, inputs: Any, attrs: Any, **kwargs: Any) -> After | None:
    """The slow path, for arguments that need converting."""
    return _launch_raw(op_name.decode(), inputs, attrs or ())


def _launch_raw(op_name: str, inputs: Any, attributes: Any) -> After | None:
    if state.launching:
        return None
    names = ["group_size", "group_key", "instance_key", "shape"]
    if "Recv" not in op_name:
        names.insert(0, "input")
    arguments = {**dict(zip(names, inputs)), **dict(zip(attributes[::2], attributes[1::2]))}
    state.keys += b"%b", _raw_site(op_name, arguments)
    return spans.enter_here(SiteKind.LAUNCH)


def _before_raw_graph(op_name: str, **arguments: Any) -> After | None:
    key = b"" if state.launching else _raw_site(op_name, arguments)
    if not key:
        return None

    def after(result: Any, error: BaseException | None) -> None:
        if result:
            device = spans.short_device(result[2].device).encode() or b"*"
            spans.plan(key.replace(b"*", device), lasting=True)

    return after


class _ObservedModule:
    """A module with one function observed, for use by the generated collective ops alone."""

    def __init__(self, module: Any, name: str, before: Any) -> None:
        self._module = module
        setattr(self, name, observed(getattr(module, name), before, "raw collective ops"))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def install() -> None:
    generated = find("ops.gen_collective_ops")
    generated.pywrap_tfe = _ObservedModule(generated.pywrap_tfe, "TFE_Py_FastPathExecute", _before_raw_eager)
    generated._execute = _ObservedModule(generated._execute, "execute", _before_raw_fallback)
    generated._op_def_library = _ObservedModule(generated._op_def_library, "_apply_op_helper", _before_raw_graph)
