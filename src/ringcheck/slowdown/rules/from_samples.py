"""The verdict from sampled stacks, which need neither a recorder nor a common clock.

Ranks run the same code, so a straggler stands out in one of two ways: fewer of its samples wait in
a collective or for the GPU, or it spends time at a line where the others do not. A rank whose GPU
is slow waits for it just as the others wait for that rank, so samples cannot show it.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from statistics import median_low

from ringcheck.core import phrases
from ringcheck.core.enums import Confidence
from ringcheck.diagnosis.stacks import calls
from ringcheck.diagnosis.stacks.snapshot import StackFrame, ThreadStack
from ringcheck.slowdown.records import NoAnswerError, RankRecord, StackSamples
from ringcheck.slowdown.result import Pattern, RankTiming, StragglerResult
from ringcheck.slowdown.rules import advice, wording
from ringcheck.slowdown.rules.patterns import RANK_SHARE
from ringcheck.workers.sampling import LOADER

MIN_SAMPLES = 100
_SIGMAS = 4.5
#: A job is taken to be stepping once a rank has begun to wait this often.
_MIN_WAITS = 5
#: Copies to the GPU, and printing a tensor, wait for it too.
_ALSO_WAITS = re.compile(r"\.(to|cuda|numpy)\(|\bfloat\(")
_TRANSFERS = calls.TRANSFERS - {calls.HANDLE}
_TORCH_OR_PYTHON = re.compile(r"/torch/|/lib/python[0-9.]+/(?!(site|dist)-packages/)|^<")
_SHOWS_TENSOR = re.compile(r"/torch/_tensor(_str)?\.py$")
#: No pause on one rank is more than this many times the longest stretch on the typical rank.
_PAUSE_RATIO = 4

#: A rank's samples, cut wherever it begins or ceases to wait.
Stretches = Sequence[Sequence[int]]


class SampleShares:
    """One rank's samples as shares of its time, without a checkpoint or an evaluation."""

    def __init__(
        self, samples: StackSamples, waits: Sequence[bool], stretches: Stretches, max_pause: float
    ) -> None:
        """`waits` says of each stack whether it waits. `max_pause` is a number of samples."""
        self._waits, self._stretches, self._max_pause = waits, stretches, max_pause
        counts = Counter(number for each in stretches for number in each)
        self.samples, self.count = samples, counts.total()
        self.times_waited = sum(waits[each[0]] for each in stretches)
        self.waiting = sum(n for number, n in counts.items() if waits[number]) / self.count
        self.in_transfers = any(calls.waits_in(samples.stacks[n]) in _TRANSFERS for n in counts)
        #: The time at each line, waits aside, and its commonest stack.
        self.at: Counter[StackFrame] = Counter()
        self.stack_at: dict[StackFrame, ThreadStack] = {}
        for number, count in counts.most_common():
            stack = samples.stacks[number]
            for place in () if waits[number] else _places(stack):
                self.at[place] += count / self.count  # type: ignore[assignment]
                self.stack_at.setdefault(place, stack)

    def without_longest_work(self) -> "SampleShares":
        """Unless that stretch is too long to be a pause."""
        work = (each for each in self._stretches if not self._waits[each[0]])
        longest = max((each for each in work if len(each) <= self._max_pause), key=len, default=())
        rest = [each for each in self._stretches if each is not longest]
        return SampleShares(self.samples, self._waits, rest, self._max_pause) if rest else self


def _places(stack: ThreadStack) -> list[StackFrame]:
    """The job's own line, and a library's: under a trainer the job's own is just `fit()`."""
    outside_torch = [frame for frame in stack.frames if not _TORCH_OR_PYTHON.search(frame.file)]
    return list(dict.fromkeys((*calls.own_frames(stack)[:1], *outside_torch[:1])))


def _waits(stack: ThreadStack) -> bool:
    """A data set's own `.numpy()` or `.wait()` is work, whatever it looks like."""
    return not any(LOADER in frame.file for frame in stack.frames) and bool(
        calls.waits_in(stack)
        or calls.waits_for_device(stack)
        or _ALSO_WAITS.search(stack.source)
        or (stack.frames and _SHOWS_TENSOR.search(stack.frames[0].file))
    )


def _stretches(samples: StackSamples, waits: Sequence[bool]) -> Stretches:
    return [list(each) for _, each in groupby(samples.order, waits.__getitem__)]


def _without_pauses(stretches: Stretches, max_pause: float) -> Stretches:
    """Leave out up to two stretches that dwarf the rest."""
    lengths = sorted(map(len, stretches))
    usual = 3 * lengths[-3] if len(lengths) >= 2 * _MIN_WAITS else math.inf
    return [each for each in stretches if not usual < len(each) <= max_pause]


def shares(records: Sequence[RankRecord]) -> dict[int, SampleShares]:
    sampled = {each.rank: each.samples for each in records if each.samples and each.samples.order}
    waits = {rank: list(map(_waits, samples.stacks)) for rank, samples in sampled.items()}
    stretches = {rank: _stretches(samples, waits[rank]) for rank, samples in sampled.items()}
    # A pause stops every rank. A late rank seldom waits, so it too has long stretches of work, but
    # the others take their steps meanwhile.
    longest = [max(map(len, stretches[rank])) / len(sampled[rank].order) for rank in sampled]
    pause_share, found = _PAUSE_RATIO * median_low(longest or [1.0]), {}
    for rank, samples in sampled.items():
        max_pause = pause_share * len(samples.order)
        steady = _without_pauses(stretches[rank], max_pause)
        found[rank] = SampleShares(samples, waits[rank], steady, max_pause)
    return found


class PlaceShares:
    """The typical rank's share of time at each line."""

    def __init__(self, ranks: Mapping[int, SampleShares]) -> None:
        self._ranks = ranks
        self._typical: dict[StackFrame, float] = {}

    def oddest(self, rank: SampleShares) -> tuple[StackFrame, float, float] | None:
        """The line at which a rank most exceeds the typical one, with the shares of both."""
        places = [(place, own, self._at(place)) for place, own in rank.at.items()]
        return max(places, key=lambda each: each[1] - 2 * each[2], default=None)

    def _at(self, place: StackFrame) -> float:
        if place not in self._typical:
            self._typical[place] = median_low(each.at[place] for each in self._ranks.values())
        return self._typical[place]


def _is_clear(own: float, typical: float, samples: int) -> bool:
    """Whether one share exceeds another by enough to matter, and by more than chance."""
    mean = (own + typical) / 2
    return own - typical >= max(RANK_SHARE, _SIGMAS * math.sqrt(2 * mean * (1 - mean) / samples))


def result(records: Sequence[RankRecord], missing: Sequence[int]) -> StragglerResult:
    ranks = shares(records)
    if missing:
        why = f"Nothing is known of {phrases.ranks(missing)}, for which the others may be waiting."
        raise NoAnswerError(why, advice.EVERY_RANK)
    if min(each.count for each in ranks.values()) < MIN_SAMPLES:
        raise NoAnswerError(advice.TOO_SHORT, advice.RECORD_LONGER)
    if max(each.times_waited for each in ranks.values()) < _MIN_WAITS:
        why = "The ranks were seen to wait for one another too seldom to be taking steps."
        raise NoAnswerError(why, advice.RECORD_LONGER)
    late = _late(ranks)
    if len(late) > len(ranks) / 2:
        raise NoAnswerError("The ranks run different code, so their stacks differ.", advice.TRACE)
    timings = tuple(
        RankTiming(each.rank, each.host, waiting_percent=round(100 * ranks[each.rank].waiting, 1))
        for each in records
    )
    if not late:
        return StragglerResult(
            Pattern.BALANCED,
            "No rank spends its time differently from the others.",
            culprit_ranks=(),
            lost_percent=0.0,
            ranks=timings,
            notes=(advice.SAMPLES_ALONE,),
        )
    pipelined = any(each.in_transfers for each in ranks.values())
    pattern = Pattern.STAGE if pipelined and len(late) > 1 else Pattern.RANK
    hosts = dict.fromkeys(each.host for each in records if each.rank in late and each.host)
    lost = max(late.values())
    return StragglerResult(
        pattern,
        f"{wording.who(list(late), list(hosts))} {'works' if len(late) == 1 else 'work'} while the "
        f"others wait: {lost:.0%} of the time.",
        Confidence.LOW if pipelined else Confidence.MEDIUM,
        tuple(late),
        round(100 * lost, 1),
        ranks=timings,
        notes=("Stacks cannot tell a slow rank from a heavy pipeline stage.",) * pipelined,
    )


def _late(ranks: Mapping[int, SampleShares]) -> dict[int, float]:
    """The late ranks, with the share of the time by which each is late."""
    typical, places = median_low(1 - each.waiting for each in ranks.values()), PlaceShares(ranks)

    def delay(each: SampleShares) -> float:
        _, there, others = places.oddest(each) or (None, 0.0, 0.0)
        working = 1 - each.waiting
        if _is_clear(working, typical, each.count):
            return working - typical
        alone = _is_clear(there, others, each.count) and others < there / 4
        return there - others if alone and working > typical - RANK_SHARE / 2 else 0.0

    # A start-up that is long on all ranks may pass for a pause on only some of them.
    late = {
        rank: share
        for rank, each in ranks.items()
        if (share := delay(each)) and delay(each.without_longest_work())
    }
    return {rank: share for rank, share in late.items() if share >= max(late.values()) / 2}
