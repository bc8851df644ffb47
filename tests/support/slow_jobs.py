"""Simulated jobs whose ranks block in their collectives, as flight-recorder dumps or traces."""

import gzip
import json
import pickle
import random
from dataclasses import dataclass, field

START = 1_760_000_000.0
POLL = 0.1


@dataclass
class SimulatedJob:
    """Times are in seconds. `delay(rank, step)` is added to a rank's work in that step."""

    ranks: int = 4
    layout: str = "ddp"
    delay: object = lambda rank, step: 0.0
    moving: object = lambda step: 0.004
    steps: int = 60
    work: float = 0.083
    backend: str = "nccl"
    timing: bool = True
    #: The most by which a rank's clock is off, and how far the GPU is behind the CPU.
    skew: float = 0.0
    run_ahead: float = 0.0
    #: Whether the CPU waits for its GPU after each step, so that the first call finds it idle.
    syncs: bool = False
    seed: int = 0
    calls: dict = field(default_factory=dict)

    def __post_init__(self):
        self._rng = random.Random(self.seed)
        self._everyone = tuple(range(self.ranks))
        self._now = [START] * self.ranks
        self._offsets = [self._rng.uniform(-self.skew, self.skew) for _ in self._everyone]
        self._phases = [self._rng.uniform(0, POLL) for _ in self._everyone]
        self._groups = {self._everyone: "0"}
        self.calls = {rank: [] for rank in self._everyone}
        for step in range(self.steps):
            self._step = step
            getattr(self, f"_{self.layout}")()

    def _compute(self, ranks, share=1.0):
        for rank in ranks:
            work = self.work * self._rng.uniform(0.99, 1.01) + self.delay(rank, self._step)
            self._now[rank] += share * work

    def _meet(self, group, names, size):
        self._groups.setdefault(group, str(len(self._groups)))
        end = max(self._now[rank] for rank in names) + self.moving(self._step)
        for rank, name in names.items():
            self.calls[rank].append((group, name, size, self._now[rank], end, self._step))
            self._now[rank] = end

    def _reduce(self, group, size):
        self._meet(group, dict.fromkeys(group, "all_reduce"), size)

    def _ddp(self):
        self._compute(self._everyone)
        self._reduce(self._everyone, 50_000)

    def _buckets(self):
        """The backward pass does not wait for its 20 buckets, which queue on their own stream."""
        self._compute(self._everyone, 1 / 3)
        for rank in self._everyone:
            self._now[rank] += self.delay(rank, self._step) * 2 / 3
        end = 0.0
        for bucket in range(20):
            self._now = [now + self.work / 30 for now in self._now]
            begins = [max(now, end) for now in self._now]
            end = max(begins) + self.moving(self._step)
            for rank, begin in enumerate(begins):
                size = 50_000 if bucket else 2000
                self.calls[rank].append(
                    (self._everyone, "all_reduce", size, begin, end, self._step)
                )
        self._now = [end] * self.ranks

    def _grid(self):
        """Tensor-parallel pairs, and data-parallel groups across them."""
        for _ in range(3):
            self._compute(self._everyone, 1 / 3)
            for first in self._everyone[::2]:
                self._reduce((first, first + 1), 4096)
        for column in (0, 1):
            self._reduce(self._everyone[column::2], 50_000)

    def _pairs_last(self):
        """A step begins with a call of all ranks, and ends with one of each pair."""
        self._compute(self._everyone)
        self._reduce(self._everyone, 50_000)
        for first in self._everyone[::2]:
            self._reduce((first, first + 1), 4096)

    def _pipeline(self):
        """Two stages: the even ranks, then the odd ones."""
        for first in self._everyone[::2]:
            for source, target in [(first, first + 1)] * 3 + [(first + 1, first)] * 3:
                self._compute([source], 1 / 3)
                names = {source: f"send {source}->{target}", target: f"recv {target}<-{source}"}
                self._meet(self._everyone, names, 4096)
                self._compute([target], 1 / 6)
        for column in (0, 1):
            self._reduce(self._everyone[column::2], 50_000)

    def dump(self, rank):
        entries, counts, offset = [], {}, self._offsets[rank]
        previous = None
        for group, name, size, begin, end, step in self.calls[rank]:
            backlog, previous = self.run_ahead * (step == previous or not self.syncs), step
            transfer, nccl = name != "all_reduce", self.backend == "nccl"
            counts[group, transfer] = counts.get((group, transfer), 0) + 1
            noticed = end + backlog + (self._phases[rank] - end) % POLL + offset
            entry = {
                "record_id": len(entries),
                "pg_id": int(self._groups[group]),
                "process_group": (self._groups[group], ""),
                "collective_seq_id": counts.get((group, False), 0),
                "p2p_seq_id": counts.get((group, True), 0),
                "is_p2p": transfer,
                "profiling_name": f"{self.backend}:{name}",
                "input_sizes": [[size]],
                "state": "completed",
                "retired": True,
                "time_created_ns": int((begin + offset) * 1e9),
                "time_discovered_completed_ns": int(noticed * 1e9) if nccl else None,
                **({"duration_ms": (end - begin) * 1e3} if nccl and self.timing else {}),
            }
            entries += [entry] if nccl or not transfer else []
        mine = {name: group for group, name in self._groups.items() if rank in group}
        config = {n: {"name": n, "desc": "", "ranks": str(list(g))} for n, g in mine.items()}
        return {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries}

    def save_dumps(self, folder, name="rank_{}"):
        folder.mkdir(parents=True, exist_ok=True)
        for rank in self._everyone:
            (folder / name.format(rank)).write_bytes(pickle.dumps(self.dump(rank), 2))
        return folder

    def trace(self, rank, spent=lambda rank: (), kernel="ncclDevKernel_AllReduce_Sum_f32"):
        """`spent(rank)` gives more events of each step: category, name, seconds and args."""

        def event(category, name, begin, seconds, args):
            ts = (begin + self._offsets[rank] - START) * 1e6
            return {
                "ph": "X",
                "cat": category,
                "name": name,
                "ts": ts,
                "dur": seconds * 1e6,
                "args": args,
            }

        events = []
        for group, name, size, begin, end, _ in self.calls[rank]:
            args = {"Collective name": name.split()[0], "In msg nelems": size}
            args |= {
                "Process Group Name": self._groups[group],
                "Process Group Ranks": str([*group]),
            }
            named = kernel.startswith("ncclDev")
            events.append(event("kernel", kernel, begin, end - begin, args if named else {}))
        for step in range(self.steps):
            events.append(event("user_annotation", f"ProfilerStep#{step}", START, 0.1, {}))
            events += (event(cat, name, START, *rest) for cat, name, *rest in spent(rank))
        info = {"backend": "nccl", "rank": rank, "world_size": self.ranks}
        return {"schemaVersion": 1, "traceEvents": events, "distributedInfo": info}

    def save_traces(self, folder, **options):
        folder.mkdir(parents=True, exist_ok=True)
        for rank in self._everyone:
            text = json.dumps(self.trace(rank, **options))
            (folder / f"worker{rank}.json.gz").write_bytes(gzip.compress(text.encode(), 1))
        return folder


def late(*ranks, by=0.03, when=lambda step: True):
    return lambda rank, step: by * (rank in ranks and when(step))


def rotating(ranks, by=0.04, seed=0):
    return lambda rank, step: by * (random.Random(f"{seed} {step}").randrange(ranks) == rank)
