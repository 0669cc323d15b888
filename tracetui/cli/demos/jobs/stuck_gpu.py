"""One of four GPUs sticks in a kernel, and the others wait."""

import ctypes
import itertools
import os

GPUS = 4
# The simulation: every kernel takes 10 ms. A real driver has no such function, so the script would end here.
simulate = ctypes.CDLL("libcuda.so.1").fakegpu_fault
simulate(b"kernel:-1:10")
os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="0")
import tensorflow as tf  # noqa: E402

strategy = tf.distribute.MirroredStrategy([f"GPU:{i}" for i in range(GPUS)])
with strategy.scope():
    weights = tf.Variable(tf.zeros((256, 256)), name="weights")


@tf.function
def train_step(batch: tf.Tensor) -> tf.Tensor:
    def replica_step(rows: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(rows @ weights - rows))
        weights.assign_sub(tf.distribute.get_replica_context().all_reduce("MEAN", tape.gradient(loss, weights)))
        return loss

    return strategy.run(replica_step, args=(batch,))


batches = iter(strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(tf.ones((64, 256))).repeat()))
for step in itertools.count():
    if step == 55:
        simulate(b"kernel:-1:10, kernel:2")  # GPU 2's next kernel never ends
    losses = train_step(next(batches))
    strategy.reduce("MEAN", losses, axis=None).numpy()
    if step % 20 == 0:
        print(f"step {step}", flush=True)
