"""Strategies, servers, the cluster coordinator and DTensor's clients."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from tracetui_probes import spans
from tracetui_probes.connection import collector, limitation
from tracetui_probes.hooks import interludes
from tracetui_probes.hooks.replicas import enter_closure, replica_devices
from tracetui_probes.kinds import Role, SiteKind
from tracetui_probes.masking import MASK
from tracetui_probes.patching import After, find, patch
from tracetui_probes.spare_lines import spare_lines
from tracetui_probes.thread_state import origin

PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy")
"""Those that gRPC reads."""


def _declare_task(job: str, index: int, cluster: Any, role: Role, leader: bool = True) -> None:
    addresses = {
        f"{name}:{number}": cluster.task_address(name, number)
        for name in cluster.jobs
        for number in cluster.task_indices(name)
    }
    spare_lines.in_cluster = True
    proxies = {name: os.environ[name] for name in PROXY_VARIABLES if os.environ.get(name)}
    collector.declare(
        "Task",
        name=f"{job}:{index}",
        cluster=addresses,
        role=role,
        leader=leader,
        frames=origin().frames,
        proxies={name: re.sub(r"^(\w+://)?.*@", rf"\1{MASK}@", value) for name, value in proxies.items()},
    )


def _cluster_of(resolver: Any) -> Any:
    return find("training.server_lib").ClusterSpec(resolver.cluster_spec())


def _before_multi_worker(extended: Any, cluster_resolver: Any) -> After:
    _declare_task(cluster_resolver.task_type, cluster_resolver.task_id, _cluster_of(cluster_resolver), Role.MEMBER)
    return spans.enter_here(SiteKind.STARTUP)


def _before_parameter_server(strategy: Any, cluster_resolver: Any, *args: Any, **kwargs: Any) -> After:
    job, index = cluster_resolver.task_type or "chief", cluster_resolver.task_id or 0
    _declare_task(job, index, _cluster_of(cluster_resolver), Role.COORDINATOR)
    return spans.enter_here(SiteKind.STARTUP)


def _before_server(server: Any, *args: Any, **kwargs: Any) -> After:
    def after(result: object, error: BaseException | None) -> None:
        definition = getattr(server, "_server_def", None)
        if definition is not None:
            cluster = find("training.server_lib").ClusterSpec(definition.cluster)
            leader = bool(definition.default_session_config.experimental.collective_group_leader)
            _declare_task(definition.job_name, definition.task_index, cluster, Role.SERVER, leader)

    return after


def _note_absent_devices(strategy: Any) -> None:
    # Listing devices would start the runtime, so only a list that it has already made is read.
    listed = getattr(find("eager.context").context(), "_context_devices", None) or ()
    present = set(map(spans.short_device, listed))
    if present and (absent := [device for device in replica_devices(strategy) if device not in present]):
        spans.place_on_cpu(absent)
        names = ", ".join(absent)
        limitation(f"the strategy names {names}, which TensorFlow has not found, so that work runs on CPU:0")


def _before_strategy(strategy: Any, extended: Any) -> After | None:
    name = type(strategy).__name__.replace("CollectiveAllReduce", "MultiWorkerMirrored")
    if "Default" in name:
        return None
    interludes.hook_keras()
    if "TPU" in name:
        limitation("TPU programs log no collectives, so only function calls and stacks are traced")
        return None

    def after(result: object, error: BaseException | None) -> None:
        coordinated = "ParameterServerStrategyV2" in name
        if not coordinated:
            _note_absent_devices(strategy)
        devices = () if coordinated else replica_devices(strategy)
        first = getattr(extended, "_id_in_cluster", 0) * len(devices)
        replicas = {device: first + n for n, device in enumerate(devices)}
        reducer = type(getattr(extended, "_cross_device_ops", None)).__name__
        collector.declare(
            "Strategy",
            name=name,
            replicas=replicas,
            reduces_to_one_device=reducer == "ReductionToOneDevice",
            frames=origin().frames,
        )

    return after


def _before_coordinator_wait(*args: Any, **kwargs: Any) -> After:
    return spans.enter_here(SiteKind.COORDINATOR)


def _before_closure(worker: Any, closure: Any) -> After | None:
    if "Resource" in type(closure).__name__:  # builds a per-worker dataset
        return None
    return enter_closure(f"worker:{worker.worker_index}")


def _before_dtensor_cluster(job_name: str, dtensor_jobs: list[str], client_id: int, *args: Any, **kwargs: Any) -> After:
    cluster = find("training.server_lib").ClusterSpec({job_name: list(dtensor_jobs)})
    _declare_task(job_name, client_id, cluster, Role.MEMBER)
    return spans.enter_here(SiteKind.STARTUP)


def _before_dtensor_device(*args: Any, **kwargs: Any) -> None:
    limitation("DTensor's steps are not counted, and its collectives have only the line of the call that runs them")


def install() -> None:
    patch("distribute.distribute_lib:StrategyBase", "__init__", _before_strategy)
    multi_worker = "distribute.collective_all_reduce_strategy:CollectiveAllReduceExtended"
    patch(multi_worker, "_initialize_multi_worker", _before_multi_worker)
    patch("distribute.parameter_server_strategy_v2:ParameterServerStrategyV2", "__init__", _before_parameter_server)
    patch("training.server_lib:Server", "__init__", _before_server)
    coordinator = "distribute.coordinator.cluster_coordinator"
    for name in ("schedule", "join", "fetch"):
        patch(f"{coordinator}:ClusterCoordinator", name, _before_coordinator_wait)
    patch("distribute.coordinator.values:RemoteValueImpl", "_wait_and_maybe_error", _before_coordinator_wait)
    patch(f"{coordinator}:Worker", "_process_closure", _before_closure)
    if accelerators := sys.modules.get("tensorflow.dtensor.python.accelerator_util"):
        patch(accelerators, "initialize_multi_client_cluster", _before_dtensor_cluster)
    if devices := sys.modules.get("tensorflow.dtensor.python.dtensor_device"):
        patch(devices.DTensorDevice, "__init__", _before_dtensor_device)
