"""What the tests' training scripts share."""

import ctypes
import os
import time


def logical_cpus(count):
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    return [f"CPU:{index}" for index in range(count)]


def two_replicas():
    """In this process, or one in each worker."""
    import tensorflow as tf

    if "TF_CONFIG" in os.environ:
        return tf.distribute.MultiWorkerMirroredStrategy()
    return tf.distribute.MirroredStrategy(logical_cpus(2))


def all_reduce_step(strategy):
    import tensorflow as tf

    def replica_step():
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.ones(4))

    return tf.function(lambda: strategy.run(replica_step))


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)


def run_until(name, step, pause=0.01):
    """Returns the number of steps. One process only: workers would stop at different steps."""
    steps = 0
    while not os.path.exists(name):
        step()
        steps += 1
        time.sleep(pause)
    return steps


def gpu_fault(faults):
    """Replaces the faults of the stand-in GPUs, for every process on them."""
    ctypes.CDLL("libcuda.so.1").fakegpu_fault(faults.encode())
