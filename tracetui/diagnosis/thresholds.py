"""The numbers that the rules decide by, each with its reason. Times are in microseconds."""

from typing import NamedTuple

from tracetui.events.types import SECOND


class Bar(NamedTuple):
    """A cause must cost this share of the time and the margin beyond it, so a costlier one is told sooner."""

    share: float
    margin: int


# How long a wait may last
STALL_FLOOR = 5 * SECOND  # garbage collection and slow batches take less
USUAL_FACTOR = 2  # times the longest seen: a checkpoint or an evaluation varies about that much
BEFORE_LEARNING = 20 * SECOND  # nothing has repeated yet, and first steps allocate and autotune
WHILE_PREPARING = 300 * SECOND  # a large model takes minutes to import, trace or compile
NCCL_SET_UP = 60 * SECOND  # it probes the topology and meets every host, which can take tens of seconds
IDLE_IMPORT = 60 * SECOND  # an import from a shared file system uses little CPU
CLOSING_INPUT = 70 * SECOND  # freeing a tf.data iterator may wait for its autotuner, which sleeps up to a minute
TIME_TO_EXIT = 60 * SECOND  # exit handlers free iterators too, and flush summaries
RESTARTING = 60 * SECOND  # peers take this long to notice a death, and to follow a worker that was restarted
DORMANT = 300 * SECOND  # network clients time out sooner, so a thread that has not woken in this long is stuck
WARM_UP_STEPS = 2  # a function that makes variables is traced twice

# How sure the order of two events is
SETTLED = SECOND  # events reach us a little apart; after this long, what is missing is really missing
HELD_UP = SECOND // 2  # a call that has lasted less may be about to return
OVERLAP = SECOND // 2  # an exit is noticed this late, so a shorter overlap may be a restart
AFTER_SERVER_ENDED = SECOND // 5  # launchers end their servers as the last step finishes

# What follows from what
SAME_INCIDENT = 30 * SECOND  # TensorFlow takes up to three heartbeat timeouts to spread an error
SURVIVED = 3 * SECOND  # steps that were under way at a death have finished by then
STEP_IN_FLIGHT = 3 * SECOND  # a busy host may see a step end this long after its GPU has failed
GRACEFUL_END = 60 * SECOND  # a job that still trains this long after a signal has handled it
JUST_BEFORE_STEPS = 2  # a flag that a handler sets is looked at when the step under way has ended
FEW_SIGNALS = 3  # a signal that has come more often is a timer, and no request to stop
RESTART_NOTICED = 15 * SECOND  # peers that die with a worker do so within its 10 s heartbeat timeout
QUEUE_DRAINS = 120 * SECOND  # a job that trained on for longer after a thread died was not being fed by it
RECENT_STACKS = 30 * SECOND  # older ones say nothing of where a process died

# Stacks
STACKS_WAIT = 700_000  # a new finding is held back this long, so that it can say what the stacks show
STACKS_INTERVAL = 256 * SECOND  # it grows fourfold up to this, so that a hang of days fills no disk
STACKS_EXPIRE = 2 * STACKS_INTERVAL  # newer ones were due, so nobody has been watching that process
RUNNING_THREAD = 50  # per cent of a core; with this much, a wait that it was caught in is not what takes its time
IDLE_THREAD = 10  # per cent of a core; a thread that polls takes less
MOST_NATIVE_STACKS = 2  # processes at a time, since py-spy loads TensorFlow's symbols for each
NATIVE_FRAMES = 4  # in a verdict; the Stacks view has the rest

# Updates
PROMPT_UPDATES = 8  # a finding's evidence settles in fewer; more are spaced ever wider, since it only wavers

# When a cause of slow steps is told
COSTLY = Bar(0.15, SECOND)  # a tuned job loses less to any one cause, also on a busy host
GPU_STRAGGLER = Bar(0.1, SECOND)  # equal GPUs differ by a few per cent
CPU_STRAGGLER = Bar(0.2, 2 * SECOND)  # the kernel favours one process for seconds at a time
SLOWDOWNS = (Bar(0.5, 2 * SECOND), Bar(0.15, 30 * SECOND))  # a shared host halves a job's speed for a while
COSTLY_WINDOWS = 3  # a step lies in one window, so this is no single pause or pair of them
SHARE_OF_RUN = 0.01  # the margin grows with the run, so that short stretches do not fill the report
ALWAYS_WORTH_TELLING = 300 * SECOND  # it stops growing here
STILL_COSTLY = 0.08  # well below any bar, so that a note does not come and go
OVER_AFTER = 10 * SECOND  # a cause that has been away for less may be back in a moment
OVER_AFTER_GAPS = 2  # times its longest absence so far, for one that comes now and then
OWN_OVERHEAD = 5000  # a step; this much of the user's own Python is a log line
FRAMEWORK_OVERHEAD = 12_000  # a step; Keras and a distributed iterator take up to this on a busy host
STRAGGLER_DELAY = 2000  # a step; less is the scheduling of threads
BEYOND_CHANCE = 2  # times as long as a straggler itself waits; the last to arrive varies when nobody is slow
SLOWER = 1.25  # times the earlier step; less is drift
USUAL_STEPS = 10  # fewer do not show what a step usually takes
MANY_COLLECTIVES = 20  # a step; packed gradients, metrics and the batch size take fewer
SMALL_COLLECTIVE = 256 << 10  # bytes; below this, latency takes longer than the data
GRAPH_SAVES = 0.85  # of the time that eager steps spend outside long ops; a graph has to run the short ones too

# Whom and which lines it blames
CULPRIT = 0.5  # of what the worst loses
PYTHON_IN_INPUT = 0.25  # of the wait; with less, the pipeline's native part is the slow one
PYTHON_IN_STEP = 0.25  # of a call; with less, a callback only happens to run meanwhile
HOT_LINES = 3  # a slow loop spreads over a few
NEARLY_AS_HOT = 0.25  # of the hottest line; less may be one stray sample
SAMPLES_WAIT = 4 * SECOND  # a new note is held back this long for its line: two bursts, and their way to a hub

# How often its cost is recorded anew
COST_GROWTH = 0.2  # of its age, so that a week's run has few versions
COST_INTERVAL = 600 * SECOND  # at most, so that a cause that gets worse late in a run shows
COST_NEWS = 0.2  # of that interval, if its culprits or lines have changed

# Other notes
RETRACES = 5  # where TensorFlow itself warns
CALLS_WITHOUT_RUN = 50  # building a model and its input makes fewer calls from one line
TIME_TO_PREPARE = 60 * SECOND  # a script may call functions before its first strategy.run
GPU_SAMPLES = 3  # one second apart; a single one may catch a passing state
SPINNING_GPU = 95  # per cent: a kernel that waits for a peer shows as full use
IDLE_LINK = 4 << 20  # bytes a second that a GPU's links carry when it moves nothing

# Memory that keeps growing
LEAK_SIZE = 256 << 20  # allocators and Python's own caches creep by less
LEAK_LASTS = 60 * SECOND  # most buffers are full by then
LEAK_URGENT = 120 * SECOND  # with so little time left, it cannot wait to be sure
LEAK_HORIZON = 7 * 86400 * SECOND  # a limit that is further off is no reason to act yet
LEAK_PAUSES = 3  # times its longest pause so far: the last two readings may not count yet
LEAK_SLACK = 4  # once it is said, size and horizon may be this far off, since a shorter stretch may be the steady one
LEAK_RETRACES = 20  # fewer graphs do not explain that much

# Silent faults
ROUNDING = 1e-3  # of a variable's norm; unlike hardware rounds float32 apart by less in millions of steps
HALF_ROUNDING = 0.1  # likewise for 16 bits, where one rounding is up to 0.4%
READINGS_APART = 2  # in a row; a job may copy the chief's weights to the others after its first step
LOCAL_STEPS = 1000  # jobs that train apart on purpose average their weights more often than this,
LOCAL_TIME = 300 * SECOND  # or than this
SAME_BATCHES = 3  # distinct ones; fewer may be constant data, or chance in a tiny dataset
STEPS_ALONE = 3  # fewer may only build the model
TIME_ALONE = 60 * SECOND  # workers that have joined their cluster may warm up by themselves

# Limits on the work of one diagnosis, and on the size of a finding
MOST_PARTIES = 64
MOST_PENDING = 200  # the oldest collectives hold the cause
MOST_PARTINGS = 3  # the latest differences between the workers' histories
MOST_SIDES = 6  # of one disagreement
FRAMES_PER_FILE = 3  # for one party, so that a library's depth hides no line of the script
LINES_PER_FILE = 8  # for a whole finding: more is a stack dump, and no verdict
