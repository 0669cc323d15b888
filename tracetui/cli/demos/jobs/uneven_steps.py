"""One worker runs out of data early and waits for the checkpoint."""

import os
import tempfile
import time
from collections.abc import Iterator

os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="-1")
import tensorflow as tf

WORKERS = 3
strategy = tf.distribute.MultiWorkerMirroredStrategy()
worker = strategy.cluster_resolver.task_id
with strategy.scope():
    weights = tf.Variable(tf.zeros((256, 256)), name="weights")


def read_batches() -> Iterator[tf.Tensor]:
    while True:
        time.sleep(0.07)  # Stands in for reading from disk.
        yield tf.random.normal((2048, 256))


def replica_step(x: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ weights - x))
    weights.assign_sub(tf.distribute.get_replica_context().all_reduce("MEAN", tape.gradient(loss, weights)))
    return loss


@tf.function
def train_step(batch: tf.Tensor) -> tf.Tensor:
    return strategy.reduce("MEAN", strategy.run(replica_step, args=(batch,)), axis=None)


dataset = tf.data.Dataset.from_generator(read_batches, output_signature=tf.TensorSpec((2048, 256)))
batches = iter(strategy.distribute_datasets_from_function(lambda _: dataset.repeat()))
for step in range(55 if worker == 2 else 80):  # Worker 2 has a shorter shard.
    loss = train_step(next(batches))
    if step % 20 == 0:
        print(f"step {step}: loss {loss:.3f}", flush=True)

path = os.path.join(tempfile.gettempdir(), f"final-{os.getppid()}")
if worker == 0:
    tf.train.Checkpoint(weights=weights).write(path)
while not os.path.exists(f"{path}.index"):
    time.sleep(0.2)
