"""Which ranks hold the others up, from how long each waited in each step.

A rank's delay is how much less it waits than the typical rank of its pipeline stage. The time that
the job loses splits in three: steady delays of single ranks, the imbalance between stages, and
what is left, which falls on another rank in each step. For example, four ranks that wait 40, 40, 0
and 40 ms in every 100 ms step lose 40% to rank 2. If the 0 moves about, they lose it to `rotating`.
"""

import math
from dataclasses import dataclass

import numpy as np

from ringcheck.slowdown.rules.calls import Flags, Indices, Times
from ringcheck.slowdown.rules.history import runs
from ringcheck.slowdown.rules.waits import StepWaits

#: The least share of a step that each pattern must cost to be reported.
RANK_SHARE, STAGE_SHARE, ROTATING_SHARE = 0.05, 0.06, 0.10
#: The first stage also takes in the data, and so has been 10% heavy in an even split.
_FIRST_STAGE_SHARE = 0.12
#: Members leave a long collective in the same order each time, and often this far apart.
_LEAVING = 8e3
#: Fewer late steps in a row may be one passing disturbance.
_BURST = 5


@dataclass(frozen=True)
class LostTime:
    """Times are means over the steps. Ranks are given by their rows."""

    #: Each rank's delay in each step, against the typical rank of its stage.
    delays: Times
    #: Each rank's steady delay, and by how much its stage exceeds the mean stage.
    steady: Times
    stage_excess: Times
    #: The ranks whose steady delay is large and no accident, and what they cost.
    late: Indices
    to_ranks: float
    #: The ranks of the heaviest stages, and what an even split would win.
    heavy: Indices
    to_stage: float
    is_too_heavy: bool
    to_rotation: float


def lost_time(waits: StepWaits, rank_share: float = RANK_SHARE) -> LostTime:
    stage, pace = waits.stage, waits.pace
    work = -np.minimum(waits.waiting, waits.length.max())
    delays, against = np.empty_like(work), np.empty_like(work)
    load = np.empty(len(work))
    stages = [np.flatnonzero(stage == number) for number in np.unique(stage)]
    for rows in stages:
        typical = rows[np.argsort(work[rows].mean(axis=1))[(len(rows) - 1) // 2]]
        delays[rows] = work[rows] - _lower_median(work[rows])
        against[rows] = work[rows] - work[typical]
        load[rows] = work[typical].mean()
    steady = against.mean(axis=1)
    least = max(rank_share * waits.step, _leaving(waits, steady))
    no_accident = _consistent(against) | _recurrent(delays, pace)
    for rows in stages:
        no_accident[rows] |= _always_last(delays[rows], least)
    late = (steady >= least) & no_accident
    for rows in (rows for rows in stages if len(rows) == 2):
        late[rows] &= not _take_turns(work[rows[0]] - work[rows[1]], least)
    late &= steady >= steady[late].max(initial=0) / 2
    mended = np.where(late[:, None], np.minimum(delays, 0), _net(delays) if late.any() else delays)
    # A late rank of a light stage first uses up the time that it would have waited anyway.
    slack = (load.max() - load)[:, None]
    to_ranks = ((delays - slack).max(axis=0) - (mended - slack).max(axis=0)).mean()
    excess = load - np.mean([load[rows[0]] for rows in stages])
    heavy = np.flatnonzero(excess > excess.max() / 2)
    # Small offsets are the job's habit. A large one that may be chance counts as rotation.
    habit = np.where(late, 0, np.minimum(steady, np.where(_consistent(against), np.inf, least)))
    unsteady = (mended - habit[:, None] - slack).max(axis=0).mean()
    too_heavy = bool(
        (excess >= np.where(stage, STAGE_SHARE, _FIRST_STAGE_SHARE) * waits.step).any()
    )
    return LostTime(
        delays=delays,
        steady=steady,
        stage_excess=excess,
        late=np.flatnonzero(late),
        to_ranks=to_ranks,
        heavy=heavy,
        to_stage=excess.max(),
        is_too_heavy=too_heavy,
        to_rotation=unsteady,
    )


def _leaving(waits: StepWaits, steady: Times) -> float:
    """How late a rank may be only because the members of a long collective leave it in turn.

    Where the turns are long, as on a shared GPU, some ranks are about as early.
    """
    moving = waits.moving[np.isfinite(waits.moving)]
    apart = max(_LEAVING, -2 * float(np.quantile(steady, 0.1)))
    return min(apart, float(np.median(moving)) / 3) if moving.size else 0.0


def _net(delays: Times) -> Times:
    """A late rank's partner may wait just before a step's edge, and so seem late just after it."""
    carried = np.minimum(-delays[:, :-1], delays[:, 1:]).clip(0)
    net = delays.copy()
    net[:, :-1] += carried
    net[:, 1:] -= carried
    return net


def _lower_median(values: Times) -> Times:
    """Half of the ranks may be slow, as when the job has two hosts."""
    return np.sort(values, axis=0)[(len(values) - 1) // 2]  # type: ignore[no-any-return]


def _consistent(against: Times) -> Flags:
    """A t-test of each rank's delay, stricter with more ranks to choose from and fewer steps."""
    ranks, steps = against.shape
    low, high = np.quantile(against, [0.05, 0.95], axis=1, keepdims=True)
    tamed = against.clip(low, high)
    needed = math.sqrt(2 * math.log(200 * ranks)) * (1 + 4 / (steps - 1))
    error = tamed.std(axis=1, ddof=1) / math.sqrt(steps)
    return tamed.mean(axis=1) > needed * error  # type: ignore[no-any-return]


def _always_last(delays: Times, least: float) -> Flags:
    """A sign test among a stage's ranks, for a few steps that are too uneven for a t-test."""
    ranks, steps = delays.shape
    if steps < _BURST or (steps - 1) * math.log(ranks) < math.log(1000):
        return np.zeros(ranks, bool)
    last: Flags = ((delays >= least) & (delays == delays.max(axis=0))).all(axis=1)
    return last


def _take_turns(lead: Times, least: float) -> bool:
    """Whether each of two ranks is as late at times, in a split that a coin might give."""
    large = lead[np.abs(lead) >= max(least, 0.7 * float(np.median(np.abs(lead))))]
    fewer = int(min((large > 0).sum(), (large < 0).sum()))
    if not fewer or len(large) > 60:
        return False
    return bool(
        2 * sum(math.comb(len(large), n) for n in range(fewer + 1)) > 0.01 * 2 ** len(large)
    )


def _recurrent(delays: Times, pace: Times) -> Flags:
    """Whether the long delays, though few, keep falling on one rank, as garbage collections do."""
    long = delays >= np.quantile(pace, 0.3) / 2
    events = int(long.any(axis=0).sum())
    found = np.zeros(len(delays), bool)
    for row in np.flatnonzero(long.sum(axis=1) >= max(3, 0.8 * events)):
        own, chance = int(long[row].sum()), 1 / len(delays)
        odds = len(delays) * math.comb(events, own) * chance**own if events < 100 else 0
        found[row] = len(runs(long[row])) >= 3 and odds <= (0.07 if own == events else 0.01)
    return found
