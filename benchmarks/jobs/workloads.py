"""A training job that runs a block of steps whenever the benchmark asks: workloads.py NAME SOCKET [profile]."""

import os
import shutil
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Client

NAME, ADDRESS, *PROFILE = sys.argv[1:]
os.environ["TF_USE_LEGACY_KERAS"] = "1" if NAME == "tf-keras" else "0"
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402


def make_strategy(replicas=2):
    if "TF_CONFIG" in os.environ:
        return tf.distribute.MultiWorkerMirroredStrategy()
    if tf.config.list_physical_devices("GPU"):
        return tf.distribute.MirroredStrategy()
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * replicas)
    return tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(replicas)])


def repeat(step):
    def block(steps):
        for _ in range(steps):
            step()

    return block


def training(layers, width, batch, replicas=2, packed=True, compiled=True):
    strategy = make_strategy(replicas)
    with strategy.scope():
        weights = [tf.Variable(tf.eye(width), aggregation=tf.VariableAggregation.NONE) for _ in range(layers)]

    def replica_step():
        with tf.GradientTape() as tape:
            x = tf.random.uniform((batch, width))
            for weight in weights:
                x = tf.tanh(x @ weight)
            loss = tf.reduce_mean(x)
        gradients, reduce = tape.gradient(loss, weights), tf.distribute.get_replica_context().all_reduce
        summed = reduce("SUM", gradients) if packed else [reduce("SUM", gradient) for gradient in gradients]
        for weight, gradient in zip(weights, summed):
            weight.assign_sub(1e-6 * gradient)

    def step():
        strategy.run(replica_step)

    return repeat(tf.function(step) if compiled else step)


def chained(all_reduces=100):
    """Each needs the one before, as in a model with synchronised batch norm."""
    strategy = make_strategy()
    with strategy.scope():
        weight = tf.Variable(tf.ones(4), aggregation=tf.VariableAggregation.NONE)

    def replica_step():
        x = weight
        for _ in range(all_reduces):
            x = tf.distribute.get_replica_context().all_reduce("SUM", x / strategy.num_replicas_in_sync)
        weight.assign(x)

    return repeat(tf.function(lambda: strategy.run(replica_step)))


def keras_fit():
    """One `fit` that waits between batches for the next block, since starting one takes an erratic time."""
    with make_strategy().scope():
        dense = tf.keras.layers.Dense
        model = tf.keras.Sequential([tf.keras.Input((256,)), dense(512, "relu"), dense(512, "relu"), dense(1)])
        model.compile("sgd", "mse")
    data = tf.data.Dataset.from_tensors((np.ones((256, 256), "float32"), np.ones((256, 1), "float32")))
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    may_begin, has_ended = threading.Semaphore(0), threading.Semaphore(0)
    gate = tf.keras.callbacks.LambdaCallback()
    gate.on_train_batch_begin = lambda batch, logs=None: may_begin.acquire()
    gate.on_train_batch_end = lambda batch, logs=None: has_ended.release()
    arguments = {"x": data.repeat().with_options(options), "steps_per_epoch": 10**9, "verbose": 0, "callbacks": [gate]}
    threading.Thread(target=model.fit, kwargs=arguments, daemon=True).start()

    def block(steps):
        may_begin.release(steps)
        for _ in range(steps):
            has_ended.acquire()

    return block


def small_functions():
    make_strategy()
    functions, one = [tf.function(lambda x, n=n: x + n) for n in range(50)], tf.ones(1)
    return lambda steps: [functions[n % 50](one) for n in range(steps)]


WORKLOADS = {
    "tiny": lambda: training(1, 4, 1),
    "packed": lambda: training(8, 256, 448),
    "chained": chained,
    "chained-gpus": chained,
    "eager": lambda: training(2, 64, 16, compiled=False),
    "8-replicas": lambda: training(1, 4, 1, replicas=8),
    "300-variables": lambda: training(300, 4, 1, packed=False),
    "keras-3": keras_fit,
    "tf-keras": keras_fit,
    "small-functions": small_functions,
}


def timed(work):
    """With the profiler's `stop`, which is where it converts and writes what it has gathered."""
    folder, began = tempfile.mkdtemp(), time.perf_counter()
    if PROFILE:
        tf.profiler.experimental.start(folder)
    work()
    if PROFILE:
        tf.profiler.experimental.stop()
    took = time.perf_counter() - began
    shutil.rmtree(folder)
    return took


with Client(ADDRESS) as benchmark:
    benchmark.send(os.getpid())
    benchmark.recv()
    began = time.perf_counter()
    run_block = WORKLOADS[NAME]()
    run_block(2)
    benchmark.send(time.perf_counter() - began)
    while request := benchmark.recv():
        if isinstance(request, int):
            benchmark.send(timed(lambda: run_block(request)))
            continue
        import switching

        is_a_reading = request == "own threads"
        benchmark.send(
            switching.own_threads_seconds() if is_a_reading else switching.take_turns(run_block, *request[1:])
        )
