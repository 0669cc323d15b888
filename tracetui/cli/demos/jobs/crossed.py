"""Two reductions cross, and the job finishes with wrong numbers."""

import os
import time
from collections.abc import Iterator

os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="-1")
import tensorflow as tf

WORKERS = 2
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weights = tf.Variable(tf.zeros((256, 256)), name="weights")


def read_batches() -> Iterator[tf.Tensor]:
    while True:
        time.sleep(0.07)  # Stands in for reading from disk.
        yield tf.random.normal((2048, 256))


@tf.function
def train_step(x: tf.Tensor) -> None:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(x @ weights - x))
    weights.assign_sub(tf.distribute.get_replica_context().all_reduce("MEAN", tape.gradient(loss, weights)))


def correct() -> tf.Tensor:
    return strategy.reduce("SUM", strategy.run(lambda: tf.constant(90.0)), axis=None)


def seen() -> tf.Tensor:
    return strategy.reduce("SUM", strategy.run(lambda: tf.constant(100.0)), axis=None)


metrics = [correct, seen] if strategy.cluster_resolver.task_id == 0 else [seen, correct]
dataset = tf.data.Dataset.from_generator(read_batches, output_signature=tf.TensorSpec((2048, 256)))
batches = strategy.distribute_datasets_from_function(lambda _: dataset.repeat())
for step, batch in zip(range(1, 111), batches):
    strategy.run(train_step, args=(batch,))
    if step % 55 == 0:
        totals = {metric.__name__: metric() for metric in metrics}
        print(f"step {step}: accuracy {totals['correct'] / totals['seen']:.0%} (really 90%)", flush=True)
    elif step % 20 == 0:
        print(f"step {step}", flush=True)
