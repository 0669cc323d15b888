"""A gather on four GPUs is the first use of NCCL, and hangs."""

import ctypes
import os

GPUS = 4
# The simulation: peer-to-peer links carry nothing. A real driver has no such function, so the script would end here.
ctypes.CDLL("libcuda.so.1").fakegpu_fault(b"p2p")
os.environ.update(TF_CPP_MIN_LOG_LEVEL="2", TF_ENABLE_ONEDNN_OPTS="0")
import tensorflow as tf  # noqa: E402

strategy = tf.distribute.MirroredStrategy([f"GPU:{i}" for i in range(GPUS)])
batch = next(iter(strategy.experimental_distribute_dataset(tf.data.Dataset.range(256).batch(32))))
labels = strategy.run(tf.function(lambda x: x + 1), args=(batch,))
small_labels = strategy.run(tf.function(lambda x: tf.cast(x, tf.int32)), args=(batch,))

strategy.reduce("SUM", labels, axis=None)
print("the reduce works", flush=True)
strategy.gather(small_labels, axis=0)
print("the int32 gather works", flush=True)
strategy.gather(labels, axis=0)
print("the int64 gather works", flush=True)
