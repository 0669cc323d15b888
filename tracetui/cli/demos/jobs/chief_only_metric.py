"""Only the chief reads a metric, and TensorFlow blames a shape."""

import os
import random
import time
from collections.abc import Iterator

os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="-1")
import tensorflow as tf

WORKERS = 2
strategy = tf.distribute.MultiWorkerMirroredStrategy()
worker = strategy.cluster_resolver.task_id
with strategy.scope():
    weights = tf.Variable(tf.zeros((256, 256)), name="weights")
    examples_seen = tf.Variable(
        0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
    )


def read_batches() -> Iterator[tf.Tensor]:
    while True:
        time.sleep(random.uniform(0.04, 0.1))  # Stands in for reading from disk.
        yield tf.random.normal((2048, 256))


def replica_step(x: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ weights - x))
    weights.assign_sub(tf.distribute.get_replica_context().all_reduce("MEAN", tape.gradient(loss, weights)))
    examples_seen.assign_add(2048.0)
    return loss


@tf.function
def train_step(batch: tf.Tensor) -> tf.Tensor:
    return strategy.reduce("MEAN", strategy.run(replica_step, args=(batch,)), axis=None)


dataset = tf.data.Dataset.from_generator(read_batches, output_signature=tf.TensorSpec((2048, 256)))
batches = strategy.distribute_datasets_from_function(lambda _: dataset.repeat())
for step, batch in zip(range(200), batches):
    loss = train_step(batch)
    if step % 20 == 0:
        print(f"step {step}: loss {loss:.3f}", flush=True)
    if step == 55 and worker == 0:
        print(f"{examples_seen.numpy():.0f} examples seen", flush=True)
