from rich.console import Console

from benchmarks.synthetic import frame, library_frame
from tracetui.events import types as ev
from tracetui.views.stack_tree import stack_lines

MAIN = frame(11, "<module>")
WAITING = library_frame("tensorflow/execute.py", "quick_execute"), library_frame("tensorflow/context.py", "call"), MAIN
STARVED = frame(3, "batches"), MAIN


def stacks(*threads, problem=""):
    return ev.Stacks(
        t=1, threads=[ev.Thread(n, "MainThread", frames) for n, frames in enumerate(threads)], problem=problem
    )


def printed(samples, culprits=()):
    console = Console(width=100, color_system=None)
    with console.capture() as capture:
        console.print(*stack_lines(samples, culprits, 100), sep="\n")
    return capture.get().splitlines()


def test_what_is_shared_is_written_once_and_the_odd_one_out_comes_first():
    samples = [(f"worker:{n}", stacks(STARVED if n == 2 else WAITING)) for n in range(3)]
    assert printed(samples) == [
        "worker:0, worker:1 and worker:2  MainThread",
        "train.py:11 in <module>  loss = train_step(batch)",
        "├─ worker:2  MainThread",
        "│  train.py:3 in batches  yield ready.get()",
        "└─ worker:0 and worker:1  MainThread",
        "   ⋯ 2 frames in tensorflow, ending in quick_execute (execute.py:100)",
    ]


def test_a_culprit_comes_first_even_in_the_majority():
    samples = [(f"worker:{n}", stacks(STARVED if n == 2 else WAITING)) for n in range(3)]
    assert printed(samples, {"worker:0", "worker:1"})[2].startswith("├─ worker:0 and worker:1 ◀")


def test_hosts_that_keep_the_script_in_other_folders_merge():
    moved = ev.Frame("/elsewhere/train.py", MAIN.line, MAIN.function, MAIN.text)
    assert printed([("a", stacks((MAIN,))), ("b", stacks((moved,)))])[0].startswith("a and b")


def test_a_stack_that_ends_where_others_go_on_is_not_lost():
    assert printed([("a", stacks((MAIN,))), ("b", stacks(STARVED))])[2:4] == [
        "├─ a  MainThread",
        "│  at the line above",
    ]


def test_threads_without_the_users_code_are_counted_unless_they_are_all_there_is():
    idle = (library_frame("threading.py", "wait"),)
    assert printed([("a", stacks(STARVED, idle, idle))])[-1] == "Not shown: 2 threads with none of your code."
    assert "ending in wait" in printed([("ps:0", stacks(idle))])[1]


def test_native_frames_that_say_something_are_shown_with_the_file_that_is_waited_on():
    names = "absl::Mutex::Block", "tensorflow::ReadFileOp::Compute"
    in_op = tuple(ev.Frame("/lib/libtensorflow_cc.so.2", 0, name, user=False) for name in names)
    sample = stacks(STARVED)
    sample.threads.append(ev.Thread(7, "tf_Compute", in_op, waits_in="pread", waits_on="/data/7"))
    assert printed([("a", sample)])[-3:] == [
        "a  tf_Compute",
        "native: ReadFileOp::Compute",
        "waits in pread on /data/7",
    ]


def test_problems_are_told_once_and_names_stay_text():
    denied = stacks(problem="ptrace is [bold]denied\x1b[2J")
    assert printed([("[a]", denied), ("b", denied)]) == ["! [a] and b: ptrace is [bold]denied\\x1b[2J"]
