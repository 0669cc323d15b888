"""One worker meets a NaN and skips an all-reduce, so both wait for ever."""

import os
import time

os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="-1")
import tensorflow as tf

WORKERS = 2
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weights = tf.Variable(tf.zeros((256, 256)), name="weights")


@tf.function
def train_step(batch: tf.Tensor) -> None:
    gradient = strategy.run(lambda x: tf.transpose(x) @ (x @ weights - x), args=(batch,))
    if tf.reduce_all(tf.math.is_finite(gradient)):
        weights.assign_sub(1e-5 * strategy.reduce("MEAN", gradient, axis=None))


for step in range(200):
    time.sleep(0.05)  # Stands in for reading from disk.
    corrupt = strategy.cluster_resolver.task_id == 1 and step == 55
    train_step(tf.random.normal((2048, 256), mean=float("nan") if corrupt else 0.0))
    if step % 20 == 0:
        print(f"step {step}", flush=True)
