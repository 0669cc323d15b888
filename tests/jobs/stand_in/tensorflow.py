"""Enough of TensorFlow for the probes to connect and call this process a worker, in a thousandth of the time."""

from tracetui_probes.connection import collector

__version__ = "2.0"
collector.declare("Strategy", name="MirroredStrategy", replicas={})
