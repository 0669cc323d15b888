"""Two replicas train until told to finish. They have the fault that the file `fault` names, and else its remedy."""

import itertools
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from setups import two_replicas

strategy = two_replicas()
with strategy.scope():
    weights = tf.Variable(tf.ones(4), aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)
fault = ""


class SlowToSave(tf.train.experimental.PythonState):
    def serialize(self):
        time.sleep(0.15)
        return ""

    def deserialize(self, string_value):
        pass


def compute():
    time.sleep({"slowdown": 0.3, "small-collectives": 0}.get(fault, 0.04))  # slowdown
    return np.float32(1)


def lag():
    time.sleep(0.15 if fault == "straggler" else 0)  # straggler
    return np.float32(1)


def decode(record):
    time.sleep(0.15 if fault == "slow-input" else 0)  # slow-input
    return record


def log():
    time.sleep(0.15)  # slow-python


def loss_of(x, layers):
    x = x * weights
    if tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group) == 1:
        x = x * tf.numpy_function(lag, [], tf.float32)
    for _ in range(layers):
        x = tf.tanh(x)
    return tf.reduce_sum(x)


def replica_step(x, layers=1, parts=1):
    with tf.GradientTape() as tape:
        loss = loss_of(x, layers)
    gradient = tape.gradient(loss, weights)
    for _ in range(parts):
        gradient = tf.distribute.get_replica_context().all_reduce("MEAN", gradient)  # small-collectives
    weights.assign_sub(0.01 * gradient)


@tf.function
def train(x, parts=1, number=0):
    strategy.run(replica_step, args=(x * tf.numpy_function(compute, [], tf.float32), 1, parts))


@tf.function
def evaluate(x):
    return strategy.run(loss_of, args=(x * tf.numpy_function(compute, [], tf.float32), 1))


checkpoint = tf.train.Checkpoint(weights=weights, state=SlowToSave())
records = tf.data.Dataset.from_tensors(tf.ones(4)).repeat()
batches = iter(records.map(lambda record: tf.ensure_shape(tf.numpy_function(decode, [record], tf.float32), [4])))
for step in itertools.count():
    fault = Path("fault").read_text()
    if fault == "finish":
        break
    batch = next(batches)
    if fault == "eager-steps":
        strategy.run(replica_step, args=(batch, 300))  # eager-steps
    else:
        parts, number = 40 if fault == "small-collectives" else 1, step if fault == "retracing" else 0
        train(batch, parts, number)  # retracing
    if fault == "slow-python":
        log()
    elif fault == "frequent-saving":
        checkpoint.write("checkpoint")  # frequent-saving
    elif fault == "frequent-evaluating":
        for _ in range(4):
            evaluate(batch)  # frequent-evaluating
