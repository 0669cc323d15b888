"""Jobs made of events, for testing the model, the rules and the hub without TensorFlow."""

from harness import failed_rules

from tracetui.analysis.engine import Engine
from tracetui.events import types as ev
from tracetui.events.types import SECOND
from tracetui.job.paths import create_private

T0 = 1_800_000_000 * SECOND
GROUP = 1 << 32 | 1
CALL, REDUCE = 1, 2


def frames(*lines, arms=()):
    return tuple(
        ev.Frame("/job/train.py", line, "step", text=f"line {line}", call=f"call {line}", arms=arms) for line in lines
    )


class Simulated:
    """One host's collector. Worker n has process and track n + 1."""

    def __init__(self, path, workers=2, local=None, start=T0, host="node", device="CPU:0", size_limit=2**40, **job):
        self.engine = Engine(create_private(path), size_limit, 0, print)
        self.path, self.now, self.size, self.host = path, start, workers, host
        self.local = range(workers) if local is None else local
        self.instance = 100
        self.rules_may_fail = False
        self._open = []
        self.cluster = {f"worker:{n}": f"node-{n}:2222" for n in range(workers)}
        self.add(ev.Job(t=start, command=["python", "train.py"], host=host, version="test", **job))
        self.add(ev.Site(t=start, id=CALL, kind="call", frames=frames(30), devices=(device,)))
        self.site(REDUCE, 20)
        for n in self.local:
            self.join(n, n + 1, device)

    def join(self, worker, process, device="CPU:0"):
        own = {"t": self.now, "process": process}
        self.add(
            ev.Process(**own, host=self.host, pid=1000 + process, traced=True),
            ev.Task(**own, name=f"worker:{worker}", cluster=self.cluster, role="member"),
            ev.Strategy(**own, name="MultiWorkerMirroredStrategy", replicas={device: worker}),
            ev.Track(**own, id=process, device=device),
        )

    def add(self, *events):
        self.engine.add(*events)

    def site(self, identity, line, arms=(), **details):
        usual = {"op": "SUM", "dtype": "float32", "shapes": ((4,),), "wire": (4,), "size": self.size, "traced": True}
        self.add(
            ev.Site(
                t=self.now,
                id=identity,
                kind="all-reduce",
                frames=frames(line, arms=arms) + frames(30),
                inner=1,
                **usual | details,
            )
        )

    def step(self, compute=10_000, late=None, sites=None):
        """`late` and `sites` are by worker."""
        late, begin = late or {}, self.now
        self.now += compute + max(late.values(), default=0) + 1000
        rows = []
        for n in self.local:
            arrival = begin + compute + late.get(n, 0)
            rows.append(
                (n + 1, (sites or {}).get(n, REDUCE), GROUP, self.instance, 0, arrival, arrival, self.now, ev.DONE)
            )
            rows.append((n + 1, CALL, 0, 1, ev.STEP, begin, 0, self.now, ev.DONE))
        self.instance += 1
        self.engine.add_spans(rows)

    def steps(self, count, **options):
        for _ in range(count):
            self.step(**options)

    def wait_in(self, *workers, site=REDUCE, ahead=0, status=ev.OPEN):
        for n in workers:
            self._open = [*self._open, (n + 1, site, GROUP, self.instance + ahead, 0, self.now, self.now, 0, status)]
        self.engine.model.set_open(0, self._open)

    def enter(self, track, site, flags=0):
        """An activity that does not end."""
        self._open = [*self._open, (track, site, 0, 1, flags, self.now, 0, 0, ev.OPEN)]
        self.engine.model.set_open(0, self._open)

    def release(self):
        self.engine.add_spans([(*row[: ev.END], self.now, ev.DONE) for row in self._open])
        self._open, self.instance = [], self.instance + 1
        self.wait_in()

    def after(self, seconds):
        """The findings that stand once this long has passed, reviewed as a collector would."""
        until = self.now + int(seconds * SECOND)
        while self.now < until:
            self.now = min(self.now + SECOND // 4, until)
            self.engine.review(self.now)
        assert self.rules_may_fail or not failed_rules(self.engine.roster)
        return self.standing()

    def standing(self):
        return [finding for finding in self.engine.roster.findings() if ev.stands(finding)]

    def notes(self):
        return [f for f in self.engine.roster.findings() if f.severity == "note" and f.cleared is None]

    def flush(self):
        self.engine.flush(self.now)

    def finish(self, code=0):
        self.add(ev.Finished(t=self.now, code=code))
        self.engine.flush(self.now, last=True)
        return self.path


def blamed(finding):
    return [party.worker for party in finding.culprits]
