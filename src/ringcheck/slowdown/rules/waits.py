"""How long each rank waited for the others, in each step.

With durations, the member whose collective was shortest arrived last, and what the others' lasted
beyond that is waiting. No clocks are compared. In a trace, a call does not count while other
kernels run beside it. With enqueue times alone the job is replayed on one clock: a collective or a
transfer ends when the last of its ranks reaches it, and a rank reaches a call only after its
earlier ones have ended.

Either way, waits in all of a rank's groups add up. A rank that is late in one group because it
waited in another has waited as long as the rest, and only the straggler waits for nobody.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ringcheck.slowdown.records import NoAnswerError
from ringcheck.slowdown.rules import advice, clocks
from ringcheck.slowdown.rules.calls import Flags, Indices, JobCalls, Times
from ringcheck.slowdown.rules.steps import LARGE, step_starts

#: A wait travels one group or one pipeline stage further in each round of the replay.
_MAX_ROUNDS = 32
#: A call shows a step's whole lag if it has this share of the longest.
_WHOLE_LAG = 0.75


@dataclass(frozen=True)
class StepWaits:
    """Matrices with a row a rank and a column a step."""

    stage: Indices
    #: The step's first call.
    first_call: Indices
    length: Times
    waiting: Times
    #: The time in collectives after the last rank had arrived; NaN if unknown. With enqueue times
    #: alone it is the slowest of the step, and includes work that the GPU had yet to do.
    moving: Times
    #: A recorder does not show which calls block. This is `waiting` if all of them do.
    waiting_if_blocking: Times
    #: With enqueue times alone: the least `moving` among the calls that show the rank's whole lag.
    backlog: Times
    #: How far a steady delay may be off; infinite if the clocks could not be compared.
    clock_error: float = 0.0

    @property
    def steps(self) -> int:
        return int(self.length.shape[1])

    @cached_property
    def pace(self) -> Times:
        """Each step's length."""
        return np.median(self.length, axis=0)

    @property
    def step(self) -> float:
        """The mean step. A CPU that runs ahead makes a few seem short, so at least the median."""
        return float(max(self.pace.mean(), np.median(self.pace)))

    @property
    def if_blocking(self) -> "StepWaits":
        return replace(self, waiting=self.waiting_if_blocking)

    def only(self, steps: Indices | slice) -> "StepWaits":
        names = ("first_call", "length", "waiting", "moving", "waiting_if_blocking", "backlog")
        return replace(self, **{name: getattr(self, name)[:, steps] for name in names})


def step_waits(job: JobCalls, hosts: Sequence[str | None]) -> StepWaits:
    stages = [np.flatnonzero(job.stage == stage) for stage in np.unique(job.stage)]
    starts = [step_starts(job, rows.tolist()) for rows in stages]
    edges = np.empty((len(job.ranks), min(each.shape[1] for each in starts)), np.intp)
    if edges.shape[1] < 2:
        raise NoAnswerError(advice.TOO_SHORT, advice.RECORD_LONGER)
    for rows, each in zip(stages, starts, strict=True):
        edges[rows] = each[:, -edges.shape[1] :]

    def by_step(values: Times, how: np.ufunc = np.add) -> Times:
        return how.reduceat(values, edges.ravel()).reshape(edges.shape)[:, :-1]

    error, backlog = 0.0, np.full(edges[:, 1:].shape, np.nan)
    if job.traced:
        # Calls overlap in other ways on each rank, so only the sums compare.
        exposed = np.concatenate([log.exposed or log.duration for log in job.logs])
        waiting = blocking = by_step(exposed) - by_step(_least(job, exposed)).min(axis=0)
        moving = by_step(_least(job, job.duration))
    elif job.timed:
        moves = np.nan_to_num(_least(job, job.duration))
        waits = np.nan_to_num(job.duration - moves)
        blocking, moving = by_step(waits), by_step(moves)
        # The backward pass runs on while a bucket waits, so one lag shows in many of them.
        buckets = _gradient_buckets(job)
        waiting = by_step(waits * ~buckets) + by_step(waits * buckets, np.maximum)
    else:
        if (transfers := job.transfers()) is None:
            why = "The sends and receives have no durations, and too much is lost to pair them."
            raise NoAnswerError(why, advice.ENABLE_TIMING)
        offsets, error = clocks.estimate(job, hosts, transfers)
        waits, lags, moves = _from_replay(job, offsets[job.row], transfers)
        # A CPU that does not block carries one lag through many collectives, so it counts once.
        waiting = by_step(waits * job.is_transfer) + by_step(lags, np.maximum)
        blocking, moving = by_step(waits), by_step(moves, np.fmax)
        shows_lag = lags >= _WHOLE_LAG * _most_of_step(lags, edges)
        backlog = by_step(np.where(shows_lag, moves, np.nan), np.fmin)
    length = np.empty(waiting.shape)
    for rows in stages:
        length[rows] = _step_lengths(job, edges[rows]).clip(1)
    found = StepWaits(job.stage, edges[:, :-1], length, waiting, moving, blocking, backlog, error)
    whole = np.flatnonzero(~by_step(_unmatched(job)).any(axis=0))
    return _on_one_scale(found, stages).only(whole)


def _most_of_step(values: Times, edges: Indices) -> Times:
    """For each call, the largest value in its step."""
    starts = np.unique(np.append(0, edges))
    return np.repeat(np.maximum.reduceat(values, starts), np.diff(starts, append=len(values)))


def _step_lengths(job: JobCalls, edges: Indices) -> Times:
    """By the CPU, unless it runs steps ahead. Then by the GPU, smoothed over a few polls."""
    by_cpu, by_gpu = np.diff(job.issued[edges]), np.diff(job.noticed[edges])
    backlog = np.nan_to_num(job.noticed[edges] - job.issued[edges])
    if np.quantile(backlog, 0.75) < max(clocks.RUN_AHEAD, 1.5 * by_cpu.mean()):
        return by_cpu
    by_gpu = np.where(np.isfinite(by_gpu), by_gpu, by_cpu).mean(axis=0)
    window = np.ones(min(len(by_gpu), math.ceil(2 * clocks.POLL / max(by_gpu.mean(), 1.0))))
    counts = np.convolve(np.ones(len(by_gpu)), window, "same")
    return np.broadcast_to(np.convolve(by_gpu, window, "same") / counts, by_cpu.shape)


def _gradient_buckets(job: JobCalls) -> Flags:
    """DDP's reductions. Where a job has other groups, a wait may pass through, so none counts."""
    kinds = (kind for log in job.logs for kind in log.kinds)
    alone = len({kind.group for kind in kinds if kind.size >= LARGE or kind.is_transfer}) == 1
    return job.where(lambda k: alone and k.flat and k.size >= LARGE and k.operation == "all_reduce")


def _least(job: JobCalls, times: Times) -> Times:
    """For each call, the time of its quickest member, or that of a quick transfer."""
    least = np.zeros(len(times))
    for calls in job.collectives:
        least[calls] = np.fmin.reduce(times[calls], axis=0)
    if (transfers := job.is_transfer & np.isfinite(times)).any():
        least[transfers] = np.minimum(times[transfers], np.quantile(times[transfers], 0.1))
    return least


def _from_replay(
    job: JobCalls, offsets: Times, transfers: Sequence[Indices]
) -> tuple[Times, Times, Times]:
    """For each call: the wait if it blocks, the CPU's lead over the last arrival, and `moving`."""
    issued = job.issued - offsets
    reached, ended = issued.copy(), issued.copy()
    for _ in range(_MAX_ROUNDS):
        before = ended.copy()
        for calls in (*job.collectives, *transfers):
            ended[calls] = reached[calls].max(axis=0)
        if np.array_equal(before, ended):
            break
        for span in job.spans:
            reached[span] = np.maximum(issued[span], _latest_before(ended[span]))
    lags = np.where(job.is_transfer, 0, ended - issued)
    for span in job.spans if transfers else ():
        received = _latest_before(np.where(job.is_transfer[span], ended[span], -np.inf))
        lags[span] = np.minimum(lags[span], ended[span] - received)
    return (ended - reached).clip(0), lags.clip(0), job.noticed - offsets - ended


def _latest_before(times: Times) -> Times:
    latest: Times = np.append(-np.inf, np.maximum.accumulate(times)[:-1])
    return latest


def _unmatched(job: JobCalls) -> Times:
    """1 for each collective that is not in every member's log."""
    unmatched: Times = (~job.is_transfer & (np.diff(job.sequence, append=-1) != 0)).astype(float)
    for calls in job.collectives:
        unmatched[calls] = 0
    return unmatched


def _on_one_scale(waits: StepWaits, stages: Sequence[Indices]) -> StepWaits:
    """A stage may have taken two steps for one, or half of one."""
    lengths = [float(np.median(waits.length[rows])) for rows in stages]
    scale = np.ones((len(waits.stage), 1))
    for rows, length in zip(stages, lengths, strict=True):
        scale[rows] = max(1, round(max(lengths) / length))
    names = ("length", "waiting", "moving", "waiting_if_blocking")
    return replace(waits, **{name: getattr(waits, name) * scale for name in names})
