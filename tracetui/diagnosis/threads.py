"""What one thread is doing: by the kernel's account first, then by its frames, and by its line of source last."""

import re
from itertools import takewhile

from tracetui.diagnosis import thresholds
from tracetui.events import types as ev
from tracetui.events.kinds import OccupationKind as Kind
from tracetui.events.kinds import WaitKind

MAIN_THREAD = "MainThread"
_EXIT_HANDLERS = (("/threading.py", "_shutdown"), ("/multiprocessing/util.py", "_exit_function"))
# By kind: the files of the innermost library frames, and the user's line where there are none.
_SIGNS = {
    Kind.DEBUGGER: (r"/[pb]db\.py$", r"\b(breakpoint|set_trace)\("),
    Kind.QUEUE: (r"/(queue|multiprocessing/queues)\.py$", r"\.(get|put)\(\)"),
    Kind.LOCK: (
        r"/(threading|synchronize|futures/_base)\.py$",
        r"(?i)\.(acquire|wait)\(|^with .*(lock|mutex|semaphore)",
    ),
    Kind.SLEEP: (r"^$", r"\bsleep\("),
    Kind.CHILD: (r"/(subprocess|popen_\w+)\.py$", r"\bos\.(system|wait\w*)\("),
    Kind.IO: (
        r"/(socket|ssl|selectors|shutil|file_io|connection|pathlib|client)\.py$",
        r"\b(open|input|select|flock|lockf)\(|\.(read\w*|recv\w*|write|accept|connect|send\w*)\(",
    ),
}
_TELLING_DEPTH = 3
# By the kernel's wait: what it is if no sign says more, and the signs that may.
_MEANINGS = {
    WaitKind.THREAD: (None, (Kind.DEBUGGER, Kind.QUEUE, Kind.LOCK)),
    WaitKind.SLEEP: (Kind.SLEEP, (Kind.CHILD,)),
    WaitKind.CHILD: (Kind.CHILD, ()),
    WaitKind.DESCRIPTOR: (Kind.IO, (Kind.DEBUGGER, Kind.QUEUE, Kind.CHILD)),
    WaitKind.OPENING: (Kind.IO, ()),
    WaitKind.POLL: (Kind.IO, (Kind.DEBUGGER, Kind.QUEUE, Kind.CHILD)),
}
_OPS = re.compile(r"/ops/gen_\w+_ops\.py$")
_EXECUTING = re.compile(rf"/(eager/execute|eager/context|client/session)\.py$|{_OPS.pattern}")
_FETCHES_RESULT = ("_numpy", "numpy")
_ISSUES_COLLECTIVE = re.compile(r"/(gen_collective_ops|distribute/cross_device_(ops|utils))\.py$")
_RUNS_COLLECTIVE = re.compile(r"^tensorflow::(Ring[A-Z]\w+|\w+Broadcaster|NcclReducer|NcclGatherer)::")
_RUNS_OP = re.compile(r"^tensorflow::.*::(Do)?Compute$")
_MAKES_INPUT = re.compile(r"^tensorflow::data::.*::GetNext")
_FETCHES_INPUT = re.compile(r"^tensorflow::data::IteratorGetNext\w*Op::")
_TENSORFLOWS_THREAD = "tf_"
_IN_EVERY_WAIT = re.compile(r"^(0x|_*(absl|std|nsync|pybind11|gnu_cxx)::|Absl|gpr_)|::DatasetBaseIterator::")
INTERPRETER = re.compile(r"/(lib)?python[\d.]*t?(\.so[\d.]*)?$")
NO_THREAD = ev.Thread(0, "", ())
C_LIBRARY = re.compile(r"/lib(c|pthread)[.-][^/]*$")


def is_native(frame: ev.Frame) -> bool:
    return not frame.user and not frame.file.endswith((".py", ">"))


def python_frames(thread: ev.Thread) -> ev.Frames:
    return tuple(frame for frame in thread.frames if not is_native(frame))


def runs_own_code(thread: ev.Thread) -> bool:
    return any(frame.user for frame in thread.frames)


def own_line(thread: ev.Thread) -> str:
    """The text of the user's innermost frame."""
    return next((frame.text for frame in thread.frames if frame.user), "")


def below_own_code(thread: ev.Thread) -> ev.Frames:
    """The Python frames that the user's innermost one has called."""
    return tuple(takewhile(lambda frame: not frame.user, python_frames(thread)))


def telling_native_frames(frames: ev.Frames) -> ev.Frames:
    """The innermost few, without those that every wait has."""
    native = takewhile(lambda frame: is_native(frame) and not INTERPRETER.search(frame.file), frames)
    telling = (frame for frame in native if not (_IN_EVERY_WAIT.search(frame.function) or C_LIBRARY.search(frame.file)))
    return tuple(telling)[: thresholds.NATIVE_FRAMES]


def _is_inside(thread: ev.Thread, function: re.Pattern[str]) -> bool:
    return any(function.search(frame.function) for frame in takewhile(is_native, thread.frames))


def is_running(thread: ev.Thread) -> bool:
    """One that has only just woken is not."""
    cpu = thread.cpu or 0
    return cpu >= thresholds.RUNNING_THREAD or (thread.state == "R" and cpu >= thresholds.IDLE_THREAD)


def waits_for_file(thread: ev.Thread) -> bool:
    """Or for a pipe or a connection."""
    in_call = thread.wait in (WaitKind.DESCRIPTOR, WaitKind.OPENING, WaitKind.POLL)
    return (in_call or thread.state == "D") and not is_running(thread)


def is_executing(thread: ev.Thread) -> bool:
    """It has handed an op or a function to TensorFlow, or awaits its result."""
    below = below_own_code(thread)
    if not below:
        return False
    fetches_result = below[0].function in _FETCHES_RESULT and below[0].file.endswith("/framework/ops.py")
    return fetches_result or bool(_EXECUTING.search(below[0].file))


def serves(thread: ev.Thread) -> bool:
    """It waits in `Server.join`, while TensorFlow's threads run what a coordinator sends."""
    return any(frame.file.endswith("/server_lib.py") and frame.function == "join" for frame in below_own_code(thread))


def executes_function(thread: ev.Thread) -> bool:
    """Unlike a single op, a function is run by the threads of the inter-op pool."""
    return is_executing(thread) and any(frame.function == "call_function" for frame in below_own_code(thread))


def runs_op_itself(thread: ev.Thread) -> bool:
    """It calls a single op, which TensorFlow runs on the calling thread."""
    is_op = any(_OPS.search(frame.file) for frame in below_own_code(thread)[:2])
    return is_op and is_executing(thread)


def is_called_back(thread: ev.Thread) -> bool:
    """It runs a py_function, a numpy_function or a dataset's generator."""
    return any(frame.file.endswith("script_ops.py") for frame in thread.frames)


def is_in_collective(thread: ev.Thread) -> bool:
    issues = any(_ISSUES_COLLECTIVE.search(frame.file) for frame in below_own_code(thread))
    return (issues and not is_running(thread)) or _is_inside(thread, _RUNS_COLLECTIVE)


def runs_op(thread: ev.Thread) -> bool:
    return _is_inside(thread, _RUNS_OP)


def fetches_input(thread: ev.Thread) -> bool:
    return _is_inside(thread, _FETCHES_INPUT)


def may_make_input(thread: ev.Thread) -> bool:
    return _is_inside(thread, _MAKES_INPUT) or not any(map(is_native, thread.frames))


def runs_op_of_step(thread: ev.Thread) -> bool:
    return runs_op(thread) and not may_make_input(thread)


def works_for_tensorflow(thread: ev.Thread) -> bool:
    """For one without Python frames. A worker has a hundred of those, nearly all idle."""
    if runs_op(thread) or _is_inside(thread, _MAKES_INPUT) or _is_inside(thread, _RUNS_COLLECTIVE):
        return True
    is_silent = not thread.frames and thread.name.startswith(_TENSORFLOWS_THREAD)
    return is_silent and (waits_for_file(thread) or is_running(thread))


def lacks_native_frames(stacks: ev.Stacks) -> bool:
    """Whether one of the user's threads was in native code that only a pause would show."""
    return stacks.method == "py-spy" and any(
        (thread.native or is_executing(thread)) and not any(map(is_native, thread.frames))
        for thread in filter(runs_own_code, stacks.threads)
    )


def _signs(thread: ev.Thread) -> list[Kind]:
    if below := below_own_code(thread)[:_TELLING_DEPTH]:
        return [kind for kind, (file, _) in _SIGNS.items() if any(re.search(file, frame.file) for frame in below)]
    return [kind for kind, (_, line) in _SIGNS.items() if re.search(line, own_line(thread))]


def blocker_of(thread: ev.Thread, process_is_busy: bool) -> Kind | None:
    """None if it runs, or waits inside TensorFlow or other native code."""
    if is_running(thread) or is_in_collective(thread):
        return None
    if is_executing(thread):  # its sleeps and sockets are its own business
        is_own = thread.waits_on.startswith(("socket:", "the connection", "anon_inode:", "/dev/nvidia"))
        return Kind.IO if waits_for_file(thread) and thread.waits_on and not is_own else None
    signs = _signs(thread)
    if thread.wait in _MEANINGS:
        otherwise, possible = _MEANINGS[thread.wait]
        return next((kind for kind in signs if kind in possible), otherwise)
    if thread.state == "D":
        return Kind.IO
    # Reading and writing may just as well be work.
    return next((kind for kind in signs if kind != Kind.IO or not process_is_busy), None)


def joins_at_exit(thread: ev.Thread) -> bool:
    """The script has ended, and Python waits for its threads or children."""
    outermost = python_frames(thread)[-1:] if thread.name == MAIN_THREAD else ()
    return any(
        frame.file.endswith(file) and frame.function == name for frame in outermost for file, name in _EXIT_HANDLERS
    )
