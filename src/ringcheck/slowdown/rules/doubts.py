"""What could make the calls' times mislead: clocks, a CPU that runs ahead, and unseen waits."""

import math
from collections.abc import Sequence

import numpy as np

from ringcheck.core import phrases
from ringcheck.slowdown.records import NoAnswerError
from ringcheck.slowdown.result import Pattern
from ringcheck.slowdown.rules import advice, wording
from ringcheck.slowdown.rules.calls import JobCalls
from ringcheck.slowdown.rules.clocks import POLL, RUN_AHEAD
from ringcheck.slowdown.rules.patterns import RANK_SHARE, ROTATING_SHARE, LostTime, lost_time
from ringcheck.slowdown.rules.waits import StepWaits

_BY_CLOCK = "Gloo records only when each collective began, so a late rank looks like a fast clock."


def beyond_doubt(job: JobCalls, whole: StepWaits, waits: StepWaits, lost: LostTime) -> list[int]:
    """The late rows whose delay nothing else can explain. `waits` is the end of `whole`."""
    late: list[int] = lost.late.tolist()
    if job.timed:
        return late
    # A rank that seems late only while its calls are taken not to block is a victim.
    blocking = lost_time(waits.if_blocking).late.tolist()
    late = [row for row in late if row in blocking]
    unsure = not late and (blocking or lost.late.size)
    if unsure and job.backend == "gloo" and math.isfinite(waits.clock_error):
        raise NoAnswerError(
            "Some ranks are a little late at many collectives, and Gloo does not record whether "
            "the others waited for them.",
            advice.TRACE,
        )
    if math.isinf(waits.clock_error):
        delays = lost_time(whole).delays
        return [row for row in late if _lengthens_steps(delays[row], whole)]
    error = _delay_error(job, waits) + _hidden_by_backlog(job, waits, late)
    return [row for row in late if lost.steady[row] > error + RANK_SHARE * waits.step / 2]


def check(
    job: JobCalls,
    waits: StepWaits,
    lost: LostTime,
    pattern: Pattern,
    rows: Sequence[int],
    missing: Sequence[int],
) -> None:
    """Raise NoAnswerError unless the evidence bears `pattern` out."""
    if missing and not (pattern is Pattern.RANK and _waits_for_nobody(job, waits, lost, rows)):
        why = f"Nothing is known of {phrases.ranks(missing)}, for which the others may be waiting."
        raise NoAnswerError(why, advice.EVERY_RANK)
    _check_one_rank(job, lost, pattern, waits.step)
    if job.timed:
        return
    step = waits.step
    shows_anyway = pattern is Pattern.RANK or (
        pattern is Pattern.ROTATING
        and lost.to_rotation - _hidden_by_backlog(job, waits, ()) >= ROTATING_SHARE * step
    )
    if not shows_anyway and (ahead := _run_ahead(job, waits)):
        why = f"The CPUs run {wording.duration(ahead)} ahead of the GPUs, which hides who is late."
        raise NoAnswerError(why, advice.ENABLE_TIMING)
    if pattern is Pattern.NETWORK and job.backend == "nccl":
        why = "The collectives end later than they did, for a slow GPU or for the network."
        raise NoAnswerError(why, advice.ENABLE_TIMING)
    if math.isinf(waits.clock_error) and pattern is not Pattern.RANK:
        if pattern is not Pattern.ROTATING or lost.to_rotation < 2 * ROTATING_SHARE * step:
            if job.backend == "gloo":
                raise NoAnswerError(_BY_CLOCK, f"{advice.SAME_CLOCK} {advice.TRACE}")
            raise NoAnswerError(
                "Too few collectives ended to compare clocks.", advice.ENABLE_TIMING
            )
    elif pattern is Pattern.BALANCED and _may_be_late(lost, waits.clock_error, step):
        error = wording.duration(waits.clock_error)
        why = f"A rank may be late, or only waiting, or its clock may be off, by up to {error}."
        raise NoAnswerError(why, advice.TRACE if job.backend == "gloo" else advice.ENABLE_TIMING)
    elif pattern is Pattern.STAGE and lost.to_stage < _delay_error(job, waits):
        error = wording.duration(waits.clock_error)
        why = f"A stage may be too heavy, or its clocks may be off, by up to {error}."
        raise NoAnswerError(why, advice.ENABLE_TIMING)
    _check_unseen_transfers(job, pattern, rows)


def check_one_job(job: JobCalls, waits: StepWaits) -> None:
    """A job's ranks keep one pace, so a rank that does not has a file left over from another."""
    spans, steps = waits.length.sum(axis=1), np.median(waits.length, axis=1)
    apart = np.abs(spans - np.median(spans)) > 2 * waits.step
    apart &= np.abs(steps - np.median(steps)) > RANK_SHARE * waits.step
    if apart.any():
        ranks = phrases.ranks(job.ranks[row] for row in np.flatnonzero(apart))
        why = f"The same steps took another time on {ranks}, as if the files were of two jobs."
        raise NoAnswerError(why, advice.ONE_JOB)


def _check_one_rank(job: JobCalls, lost: LostTime, pattern: Pattern, step: float) -> None:
    """One rank's delays that are too few to accuse it neither rotate nor leave the job balanced."""
    # Only each step's last rank counts, or the noise of many ranks would outweigh it.
    totals = np.bincount(lost.delays.argmax(axis=0), lost.delays.max(axis=0))
    row = int(totals.argmax())
    alone = pattern is Pattern.ROTATING and totals[row] >= 0.9 * totals.sum()
    large = pattern is Pattern.BALANCED and job.timed and lost.steady[row] >= 2 * RANK_SHARE * step
    if alone or large:
        why = f"Only rank {job.ranks[row]} was late, but in so few steps that this may be chance."
        raise NoAnswerError(why, advice.RECORD_LONGER)


def _delay_error(job: JobCalls, waits: StepWaits) -> float:
    """A clock's error can count anew at each send and receive, so a pipeline multiplies it."""
    transfers = np.cumsum(job.where(lambda kind: kind.peer is not None))
    most = np.median(np.diff(transfers[waits.first_call]), axis=1).max()
    return waits.clock_error * max(1.0, float(most))


def _may_be_late(lost: LostTime, error: float, step: float) -> bool:
    return bool((lost.steady[lost.late] > 0.6 * error + RANK_SHARE * step / 2).any())


def _check_unseen_transfers(job: JobCalls, pattern: Pattern, rows: Sequence[int]) -> None:
    """Gloo's recorder leaves out sends and receives, so a pipeline's victims seem not to wait."""
    if job.backend != "gloo" or _is_one_group(job):
        return
    linked = {0}
    for _ in job.collectives:
        for members in (set(job.row[calls[:, 0]].tolist()) for calls in job.collectives):
            linked |= members if members & linked else set()
    if len(rows) > 1 or (pattern is Pattern.BALANCED and len(linked) < len(job.ranks)):
        why = "Gloo records no sends or receives, and a rank may be late because it waited in one."
        raise NoAnswerError(why, advice.TRACE)


def _run_ahead(job: JobCalls, waits: StepWaits) -> float:
    known = waits.moving[np.isfinite(waits.moving)]
    backlog = float(np.median(known)) if known.size and job.backend == "nccl" else 0.0
    return backlog - POLL / 2 if backlog > RUN_AHEAD else 0.0


def _hidden_by_backlog(job: JobCalls, waits: StepWaits, late: Sequence[int]) -> float:
    """How much of a CPU's delay the GPUs may have spent on queued work.

    A CPU that waits for its GPU in each step starts the next with an empty queue, however far it
    then runs ahead. With several groups it may have waited for a slow partner's GPU, though.
    """
    ahead = _run_ahead(job, waits)
    backlog = np.delete(waits.backlog, list(late), axis=0)
    known = backlog[np.isfinite(backlog)]
    if not known.size or job.is_transfer.any() or not _is_one_group(job):
        return ahead
    return min(ahead, max(0.0, float(np.median(known)) - POLL / 2))


def _is_one_group(job: JobCalls) -> bool:
    return all(len(calls) == len(job.ranks) for calls in job.collectives)


def _lengthens_steps(delay: np.ndarray, waits: StepWaits) -> bool:
    """Whether the steps in which a rank is late are longer by as much, which no clock affects."""
    late = delay > delay.mean()
    if late.all() or not late.any():
        return False
    extra = delay[late].mean() - delay[~late].mean()
    return bool(
        waits.pace[late].mean() - waits.pace[~late].mean() >= 0.7 * extra >= delay.mean() / 2
    )


def _waits_for_nobody(job: JobCalls, waits: StepWaits, lost: LostTime, rows: Sequence[int]) -> bool:
    """Whether the late ranks spend too little time in collectives to wait for a missing one."""
    inside = (waits.waiting + waits.moving)[list(rows)].mean(axis=1) - POLL / 2 * (not job.timed)
    return bool((inside < lost.steady[list(rows)] / 2).all())
