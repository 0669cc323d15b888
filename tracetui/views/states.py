"""How each state of a replica is named and drawn. Glyphs differ, so that colour is never needed."""

from typing import NamedTuple

from tracetui.model.timeline import State


class Look(NamedTuple):
    """A state's name, glyph and colour, and its line in the help."""

    name: str
    glyph: str
    colour: str
    meaning: str


LOOKS = {
    State.COMPUTE: Look("compute", "▇", "green", "in a function, until it reaches a collective"),
    State.WAIT: Look("wait", "░", "yellow", "in a collective, until the last member arrives"),
    State.TRANSFER: Look("transfer", "═", "magenta", "from the last arrival until the collective is done"),
    State.INPUT: Look("input", "┄", "cyan", "waiting for a batch"),
    State.TRACING: Look("tracing", "▞", "blue", "tracing a tf.function"),
    State.INFERRED: Look("inferred", "▒", "green", "in a step with no collective, where no replica is seen on its own"),
    State.PYTHON: Look("python", "·", "bright_black", "outside TensorFlow's functions"),
    State.STARTUP: Look("start-up", "»", "bright_black", "importing TensorFlow, or joining the cluster"),
    State.UNKNOWN: Look("unknown", "?", "bright_black", "in a collective, on a GPU that cannot be asked how far it is"),
    State.SAVING: Look("saving", "▼", "blue", "writing a checkpoint or a model"),
    State.EVALUATING: Look("evaluating", "▤", "blue", "in steps that learn nothing, such as validation"),
    State.TEARDOWN: Look("teardown", "«", "bright_black", "freeing a dataset's iterator, or exiting"),
    State.THINNED: Look("thinned", "≈", "green", "in a call that went as usual, whose collectives are only counted"),
}
