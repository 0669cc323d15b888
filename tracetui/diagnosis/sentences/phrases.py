"""The fixed words for each occupation. The UI shows them too, so this imports no diagnosis."""

from typing import NamedTuple

from tracetui.events.kinds import OccupationKind as Kind
from tracetui.events.types import Frame


class Phrase(NamedTuple):
    """Reads as `is <verb> <detail>`. The verb serves alone where there is no room for more."""

    verb: str
    detail: str
    advice: str


_CHECK_STORAGE = "Check the storage that it writes to."
_UNFINISHED_OP = "One of that function's ops has not finished. The Stacks view has the threads that run them."
_MAYBE_A_COLLECTIVE = "If that line holds a collective, it is waiting for a member that is elsewhere."
PHRASES = {
    Kind.IDLE: Phrase("idle", "for an unknown reason", "Look at its stacks."),
    Kind.STOPPED: Phrase(
        "stopped",
        "(SIGSTOP, Ctrl-Z or a debugger)",
        "Resume it with `kill -CONT {pid}` on {host}, or detach the debugger.",
    ),
    Kind.FORKED_CHILD: Phrase(
        "waiting",
        "for a forked child",
        "TensorFlow's threads do not survive a fork. Start children with multiprocessing.get_context('spawn'), "
        "or keep TensorFlow out of them.",
    ),
    Kind.CLOSING_INPUT: Phrase(
        "freeing", "a tf.data iterator", "That waits for the pipeline's threads, so one of them is blocked."
    ),
    Kind.INPUT: Phrase("waiting", "for its input pipeline", "Check what feeds it on {host}."),
    Kind.IMPORTING: Phrase("importing", "TensorFlow", "A slow shared file system is the usual cause."),
    Kind.TRACING: Phrase(
        "tracing",
        "a tf.function",
        "Move slow Python out of the function, or give it an input_signature if it retraces.",
    ),
    Kind.SAVING_CHECKPOINT: Phrase("saving", "a checkpoint", _CHECK_STORAGE),
    Kind.SAVING_MODEL: Phrase("saving", "the model", _CHECK_STORAGE),
    Kind.DEBUGGER: Phrase("paused", "at a debugger's prompt", "Continue it, or remove the breakpoint."),
    Kind.QUEUE: Phrase(
        "blocked", "on a queue", "Check the thread or process at the queue's other end: it has died or is blocked too."
    ),
    Kind.LOCK: Phrase(
        "blocked",
        "on a lock or event",
        "Find what should release it; the Stacks view shows the process's other threads.",
    ),
    Kind.SLEEP: Phrase(
        "sleeping",
        "or polling",
        "Check what it polls for. If that comes from a worker that is waiting for this one, it never will.",
    ),
    Kind.CHILD: Phrase(
        "waiting", "for a child process", "Find out why the child does not finish, and give it a timeout."
    ),
    Kind.IO: Phrase(
        "blocked", "in I/O", "Check the file system, pipe or server behind that call, and give it a timeout."
    ),
    Kind.FIRST_CALL: Phrase("compiling", "or running a function for the first time", _UNFINISHED_OP),
    Kind.IN_STEP: Phrase("inside", "its step", _UNFINISHED_OP),
    Kind.RUNNING_OP: Phrase("running", "an op or function", _MAYBE_A_COLLECTIVE),
    Kind.IN_TENSORFLOW: Phrase("waiting", "inside TensorFlow", _MAYBE_A_COLLECTIVE),
    Kind.STARVED: Phrase("starved", "of CPU", "Check the load on {host}, and the job's CPU quota and priority."),
    Kind.COMPUTING: Phrase("busy", "computing outside TensorFlow", "If that work is meant, the stall ends with it."),
    Kind.NATIVE_INPUT: Phrase(
        "waiting",
        "for its input pipeline",
        "No Python is running in it: tf.data itself gives no batch. Check the files or the service that it reads on "
        "{host}.",
    ),
    Kind.STARVED_POOL: Phrase(
        "waiting",
        "for a tf.function that a py_function or generator has called",
        "No thread is running that function, so the inter-op thread pool is most likely starved: each such callback "
        "holds one of its threads, and the function needs another. Call plain Python there (the tf.function's "
        ".python_function), or move the call out of the callback.",
    ),
    Kind.EXITING: Phrase("exiting", "", "Its script has ended. Close what it has open before the last line."),
    Kind.IN_COLLECTIVE: Phrase("waiting", "in a collective", "It needs a member that is elsewhere."),
    Kind.NATIVE_WAIT: Phrase(
        "waiting", "in native code, for another thread", "Find what that thread does; the Stacks view shows the others."
    ),
}


def native_name(frame: Frame) -> str:
    return frame.function.removeprefix("tensorflow::")
