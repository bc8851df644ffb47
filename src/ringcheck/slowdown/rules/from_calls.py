"""The verdict from the times of collectives, whether dumps, traces or `watch` recorded them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ringcheck.core import phrases
from ringcheck.core.enums import Confidence
from ringcheck.slowdown.records import NoAnswerError, RankRecord
from ringcheck.slowdown.result import DelayHistory, Onset, Pattern, RankTiming, StragglerResult
from ringcheck.slowdown.rules import advice, doubts, wording
from ringcheck.slowdown.rules.calls import JobCalls, Times
from ringcheck.slowdown.rules.history import PaceChange, pace_change, steady_steps
from ringcheck.slowdown.rules.patterns import (
    RANK_SHARE,
    ROTATING_SHARE,
    STAGE_SHARE,
    LostTime,
    lost_time,
)
from ringcheck.slowdown.rules.waits import StepWaits, step_waits

MIN_STEPS = 3
#: With fewer steps the confidence is not high.
_MANY_STEPS = 8
_HISTORY_COLUMNS = 48


def steady_waits(records: Sequence[RankRecord]) -> tuple[JobCalls, StepWaits]:
    """The calls of `records`, which are in order of rank, and the waits of the steady steps."""
    job = JobCalls({each.rank: each.calls for each in records if each.calls})
    marked = [set(log.marked_steps) for log in job.logs if log.marked_steps]
    if marked and len(set.intersection(*marked)) < MIN_STEPS:
        raise NoAnswerError(advice.TOO_SHORT, advice.RECORD_LONGER)
    waits = step_waits(job, [each.clock or each.host for each in records])
    if waits.steps:
        doubts.check_one_job(job, waits)
    from_start = all(log.from_start for log in job.logs)
    longest = np.maximum(waits.length, waits.waiting * job.timed).max(axis=0)
    waits = waits.only(steady_steps(waits.pace, longest, from_start))
    if waits.steps < MIN_STEPS - bool(marked):  # A trace's last step has no end to measure to.
        raise NoAnswerError(advice.TOO_SHORT, advice.RECORD_LONGER)
    return job, waits


def _slowdown(waits: StepWaits) -> PaceChange | None:
    """Where the steps grew longer, or else where the delay of a late rank or stage began."""
    change = pace_change(waits.pace)
    if not change and (began := pace_change(waits.step + (delay := _culprits_delay(waits)))):
        before, after = np.split(waits.pace, [began.step])
        grew = delay[began.step :].mean() > 3 * delay[: began.step].mean()
        change = PaceChange(began.step, before.mean(), after.mean()) if grew else None
    return change if change and change.after > change.before else None


def _culprits_delay(waits: StepWaits) -> Times:
    """In each step: that of the late ranks, or else of the heaviest stage, or else zero."""
    lost, delay = lost_time(waits), np.zeros(waits.steps)
    if lost.late.size:
        delay = lost.delays[lost.late].max(axis=0)
    elif lost.to_stage >= STAGE_SHARE * waits.step:
        delay = waits.waiting.mean(axis=0) - waits.waiting[lost.heavy].mean(axis=0)
    return delay.clip(0)


class CallVerdict:
    """Judges the steps since the job last slowed down, or all of them."""

    def __init__(self, records: Sequence[RankRecord], missing: Sequence[int]) -> None:
        self._hosts, self._missing = [each.host for each in records], missing
        self._job, self._all = steady_waits(records)
        self._change = _slowdown(self._all)
        self._waits = self._all.only(slice(self._change.step if self._change else 0, None))
        self._step = self._waits.step
        self._lost = self._lost_time()
        self.basis = "durations" if self._job.timed else "enqueue times"
        self.basis += " in the traces" if self._job.traced else " in the flight recorders"

    def result(self) -> StragglerResult:
        unknown = StragglerResult(
            Pattern.UNKNOWN,
            "",
            steps=self._waits.steps,
            step_us=round(self._step, 1),
            ranks=self._timings(),
            history=self._history(),
        )
        try:
            pattern, rows, lost = self._pattern()
            doubts.check(self._job, self._waits, self._lost, pattern, rows, self._missing)
        except NoAnswerError as error:
            notes = tuple(self._slowdown_notes())
            return replace(unknown, summary=str(error), advice=(error.advice,), notes=notes)
        found = replace(
            unknown,
            pattern=pattern,
            culprit_ranks=tuple(self._job.ranks[row] for row in rows),
            lost_percent=round(100 * min(1.0, lost / self._step), 1),
            confidence=self._confidence(pattern),
            since=None if pattern is Pattern.BALANCED else self._onset(pattern, lost),
            notes=(*self._slowdown_notes(), *self._other_losses(pattern), *self._caveats(pattern)),
        )
        if pattern is Pattern.BALANCED and self._is_blind_to_gpus:
            summary = wording.balanced_by_enqueues(found)
            return replace(found, summary=summary, advice=(advice.ENABLE_TIMING,))
        return replace(found, summary=wording.summary(found))

    def clears(self, rank: int) -> bool:
        """Whether the calls show that a rank is not late, whatever the clocks."""
        delay = (
            self._lost.steady[self._job.ranks.index(rank)] if rank in self._job.ranks else np.inf
        )
        return bool(delay + self._waits.clock_error < RANK_SHARE * self._step / 2)

    def _lost_time(self) -> LostTime:
        """A delay that builds up during the backward pass shows only in part in each bucket."""
        lost, waits = lost_time(self._waits), self._waits
        overlap = self._job.timed and not np.array_equal(waits.waiting, waits.waiting_if_blocking)
        if overlap and not lost.late.size:
            partly = lost_time(waits, RANK_SHARE / 2)
            if partly.late.size and np.isin(partly.late, lost_time(waits.if_blocking).late).all():
                return partly
        return lost

    def _pattern(self) -> tuple[Pattern, list[int], float]:
        """The pattern, the rows at fault, and the time lost in each step."""
        lost = self._lost
        late = doubts.beyond_doubt(self._job, self._all, self._waits, lost)
        losses = [
            (lost.to_stage * lost.is_too_heavy, Pattern.STAGE),
            (
                lost.to_rotation * (lost.to_rotation >= ROTATING_SHARE * self._step),
                Pattern.ROTATING,
            ),
        ]
        most, pattern = max(losses)
        # A rank is the easiest to mend, so it is named unless another loss dwarfs it.
        if late and lost.to_ranks >= max(most / 4, RANK_SHARE * self._step / 2):
            return Pattern.RANK, late, lost.to_ranks
        if (slower := self._slower_collectives()) > most:
            return Pattern.NETWORK, [], slower
        if most:
            return pattern, lost.heavy.tolist() if pattern is Pattern.STAGE else [], most
        return Pattern.BALANCED, [], 0.0

    def _slower_collectives(self) -> float:
        """The growth of the step, if it lies in the collectives after all have arrived."""
        if not self._change:
            return 0.0
        growth = self._change.after - self._change.before
        moving = np.median(self._all.moving, axis=0)
        before, after = (each[np.isfinite(each)] for each in np.split(moving, [self._change.step]))
        if before.size and after.size and after.mean() - before.mean() >= growth / 2:
            return growth if growth >= RANK_SHARE * self._step else 0.0
        return 0.0

    def _confidence(self, pattern: Pattern) -> Confidence:
        if (
            self._missing
            or self._waits.steps < _MANY_STEPS / 2
            or math.isinf(self._waits.clock_error)
            or (pattern is Pattern.BALANCED and self._is_blind_to_gpus)
        ):
            return Confidence.LOW
        sure = self._job.timed and self._waits.steps >= _MANY_STEPS
        return Confidence.HIGH if sure else Confidence.MEDIUM

    def _onset(self, pattern: Pattern, lost: float) -> Onset:
        """When the job slowed down, unless it lost most of that time before, too."""
        change, waits = self._change, self._waits
        if change and change.after - change.before < lost / 2:
            change, waits = None, self._all
        call = waits.first_call[0, 0]
        number = None if self._job.traced else int(self._job.sequence[call])
        return Onset(number, self._job.issued[call] / 1e6, change and round(change.before, 1))

    def _slowdown_notes(self) -> list[str]:
        if not self._change:
            return []
        before, after = map(wording.duration, self._change[1:])
        steps = phrases.count(self._waits.steps, "step")
        return [f"Steps slowed from {before} to {after}; the {steps} since then were judged."]

    def _other_losses(self, pattern: Pattern) -> list[str]:
        lost, notes = self._lost, []
        if pattern is not Pattern.STAGE and lost.is_too_heavy:
            share = lost.to_stage / self._step
            ranks = phrases.ranks(self._job.ranks[row] for row in lost.heavy)
            notes.append(
                f"The pipeline stage of {ranks} is also too heavy, by {share:.0%} of a step."
            )
        share = lost.to_rotation / self._step
        if pattern is not Pattern.ROTATING and share >= ROTATING_SHARE:
            notes.append(f"Delays that move from rank to rank take another {share:.0%} of a step.")
        return notes

    def _caveats(self, pattern: Pattern) -> list[str]:
        notes, error = [], self._waits.clock_error
        if RANK_SHARE * self._step < error < math.inf:
            notes.append(f"The ranks' clocks were compared to within {wording.duration(error)}.")
        if self._is_blind_to_gpus and pattern in (Pattern.STAGE, Pattern.ROTATING):
            notes.append(f"Enqueue times can hide a slow GPU. {advice.ENABLE_TIMING}")
        timed_rank = self._job.timed and pattern is Pattern.RANK
        if timed_rank and lost_time(self._waits.if_blocking).to_ranks > 2 * self._lost.to_ranks:
            notes.append(advice.BUCKETS_OVERLAP)
        return notes

    @property
    def _is_blind_to_gpus(self) -> bool:
        return not self._job.timed and self._job.backend == "nccl"

    def _timings(self) -> tuple[RankTiming, ...]:
        lost, waits = self._lost, self._waits
        last = np.zeros(len(self._hosts))
        for stage in np.unique(waits.stage):
            rows = np.flatnonzero(waits.stage == stage)
            latest = lost.delays[rows] == lost.delays[rows].max(axis=0)
            last[rows] = (latest / latest.sum(axis=0)).mean(axis=1)
        delay = (lost.steady + lost.stage_excess.clip(0)).clip(0)
        waiting = (waits.waiting.mean(axis=1) / self._step).clip(0, 1)
        columns = (each.round(1).tolist() for each in (100 * last, delay, 100 * waiting))
        return tuple(map(RankTiming, self._job.ranks, self._hosts, *columns))

    def _history(self) -> DelayHistory:
        waits = self._all
        # Against the rank that waits most, so that a whole stage shows.
        by_stage = waits.waiting.max(axis=0) - waits.waiting
        delays = by_stage if waits.stage.any() else lost_time(waits).delays
        edges = np.unique(np.linspace(0, waits.steps, _HISTORY_COLUMNS + 1).astype(int))[:-1]
        shares = np.add.reduceat(delays, edges, axis=1) / np.add.reduceat(waits.pace, edges)
        return DelayHistory(float(waits.pace.sum()) / 1e6, shares.clip(0, 1).round(3).tolist())
