"""One of four replicas blocks inside the step, before the all-reduce."""

import os
import threading
import time
from collections.abc import Iterator

os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="-1")
import tensorflow as tf

WORKERS = 1
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
tf.config.threading.set_inter_op_parallelism_threads(8)
strategy = tf.distribute.MirroredStrategy([f"CPU:{i}" for i in range(4)])
with strategy.scope():
    weights = tf.Variable(tf.zeros((256, 256)), name="weights")
cache_refilled = threading.Event()


def read_batches() -> Iterator[tf.Tensor]:
    while True:
        time.sleep(0.07)  # Stands in for reading from disk.
        yield tf.random.normal((4096, 256))


def look_up(rows: object, replica: int, step: int) -> object:
    if replica == 2 and step == 55:
        cache_refilled.wait()
    return rows


@tf.function
def train_step(batch: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    def replica_step(rows: tf.Tensor) -> tf.Tensor:
        context = tf.distribute.get_replica_context()
        x = tf.numpy_function(look_up, [rows, context.replica_id_in_sync_group, step], tf.float32, stateful=False)
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(x @ weights - x))
        weights.assign_sub(context.all_reduce("MEAN", tape.gradient(loss, weights)))
        return loss

    return strategy.reduce("MEAN", strategy.run(replica_step, args=(batch,)), axis=None)


dataset = tf.data.Dataset.from_generator(read_batches, output_signature=tf.TensorSpec((4096, 256)))
for step, batch in enumerate(strategy.experimental_distribute_dataset(dataset.repeat())):
    loss = train_step(batch, tf.constant(step))
    if step % 20 == 0:
        print(f"step {step}: loss {loss:.3f}", flush=True)
