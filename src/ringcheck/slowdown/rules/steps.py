"""Where the steps begin in a rank's calls, since a flight recorder marks none.

A step ends with its gradients being reduced. So the marker is the rarest kind of large reduction
that recurs at regular places, or failing that the rarest regular call. A step has several markers
if a long gap between them keeps coming back: of other calls, as FSDP's forward pass is between the
reductions of equal layers, or of time, as in 2, 60, 2, 60 ms with two equal gradient buckets. A
step begins after its longest pause, where the optimizer and the data loader run. A pipeline pauses
anywhere, and its step begins after the marker. One that reduces nothing large is marked by a send
or a receive, and its step is one run of its schedule.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ringcheck.slowdown.records import CallKind
from ringcheck.slowdown.rules.calls import Indices, JobCalls, Times
from ringcheck.slowdown.rules.clocks import POLL

#: Elements. Smaller collectives carry metrics, which need not be reduced in every step.
LARGE = 1024
_MAX_MARKERS_A_STEP = 512
#: The latest that are searched for a period, which takes quadratic time.
_MAX_TRANSFERS = 12_000
#: A gap parts two steps if it exceeds the others by this share of a step. Logging takes less.
_LONG_GAP = 0.15

#: What a kind of call has in common on all ranks: operation, group size, and size or None.
CallLabel = tuple[str, int, int | None]


class _GapCycle(NamedTuple):
    period: int
    #: Of the long gap within a period, as `_latest_periods` cuts them.
    place: int


def step_starts(job: JobCalls, rows: Sequence[int]) -> Indices:
    """The first call of each step: a row for each of `rows`, which do the same work."""
    labelled = [_by_label(job.logs[row].kinds) for row in rows]
    shared = [label for label in labelled[0] if all(label in each for each in labelled)]
    first = {label: job.of_kinds(rows[0], labelled[0][label]) for label in shared}
    if not first:
        return np.empty((len(rows), 0), np.intp)
    label = min(shared, key=lambda label: _preference(label, first[label], job.spans[rows[0]]))
    markers = [job.of_kinds(row, each[label]) for row, each in zip(rows, labelled, strict=True)]
    numbers = np.unique(job.sequence[markers[0]])
    for each in markers:
        numbers = numbers[np.isin(numbers, job.sequence[each])]
    if not numbers.size:
        return np.empty((len(rows), 0), np.intp)
    places = (np.searchsorted(job.sequence[each], numbers) for each in markers)
    common = np.array([e.take(at, mode="clip") for e, at in zip(markers, places, strict=True)])
    marked = len(job.logs[rows[0]].marked_steps)
    period = round(len(markers[0]) / marked) if marked else markers_a_step(job, common[:64])
    # Counted from the end, as the first steps have calls of their own.
    anchors = common[:, :: -max(period, 1)][:, ::-1]
    pipelined = job.is_transfer[job.spans[rows[0]]].any() and "reduce" in label[0]
    starts: Indices = anchors + 1 if pipelined else anchors - _calls_since_pause(job, anchors)
    first_call, end = np.array([(job.spans[row].start, job.spans[row].stop) for row in rows]).T
    return starts[:, ((first_call <= starts.T) & (end > starts.T)).all(axis=1)]


def recurring_marker(job: JobCalls, row: int, fewest: int) -> CallLabel | None:
    """One rank's marker, among the calls that it made regularly and at least `fewest` times."""
    found = {
        label: _preference(label, calls, job.spans[row])
        for label, kinds in _by_label(job.logs[row].kinds).items()
        if len(calls := job.of_kinds(row, kinds)) >= fewest
    }
    regular = (label for label, (irregular, *_) in found.items() if not irregular)
    return min(regular, key=found.__getitem__, default=None)


def calls_of(job: JobCalls, row: int, label: CallLabel) -> Indices:
    return job.of_kinds(row, _by_label(job.logs[row].kinds)[label])


def _by_label(kinds: Sequence[CallKind]) -> dict[CallLabel, list[int]]:
    """The kinds of each label. Where two groups share one, the older group keeps it."""
    numbers: dict[CallLabel, list[int]] = defaultdict(list)
    for number, kind in sorted(enumerate(kinds), key=lambda each: each[1].group.name.zfill(9)):
        for size in (kind.size, None):
            same = numbers[kind.operation, len(kind.group.ranks), size]
            if not same or kinds[same[0]].group == kind.group:
                same.append(number)
    return numbers


def _preference(label: CallLabel, calls: Indices, span: slice) -> tuple[bool, bool, bool, int]:
    """The best marker sorts first."""
    operation, _, size = label
    repeats = np.sort(np.unique(np.diff(calls), return_counts=True)[1])[-3:]
    regular = repeats[repeats > 1].sum() >= max(2, 0.7 * (len(calls) - 1))
    throughout = calls[-1] - calls[0] >= (span.stop - span.start) / 2
    large = size is not None and size >= LARGE
    return not (regular and throughout), not large, "reduce" not in operation, len(calls)


def markers_a_step(job: JobCalls, markers: Indices) -> int:
    """`markers` has a row for each of some ranks that do the same work."""
    row = int(job.row[markers[0, 0]])
    if job.is_transfer[markers[0, 0]] and (period := _markers_a_schedule(job, row, markers[0])) > 1:
        return period
    log, first = job.logs[row], job.spans[row].start
    is_bulk = np.array([k.is_transfer or not 0 < k.size < LARGE for k in log.kinds])[log.kind]
    if cycle := _cycle(np.diff(np.cumsum(is_bulk)[markers[0] - first]).astype(float)):
        return cycle.period
    # A straggler's own pause is not part of the step's shape: the others pause a call later.
    if not (cycle := _cycle(np.diff(job.issued[markers]).min(axis=0))):
        return 1
    return 1 if _is_even_on_gpu(job, markers, cycle) else cycle.period


def _markers_a_schedule(job: JobCalls, row: int, markers: Indices) -> int:
    """A pipeline's sends and receives repeat exactly, once it has started. 0 if they do not."""
    span = job.spans[row]
    transfers = np.flatnonzero(job.is_transfer[span])
    kinds = np.asarray(job.logs[row].kind)[transfers[len(transfers) // 4 :][-_MAX_TRANSFERS:]]
    for period in range(1, len(kinds) // 3 + 1):
        if np.array_equal(kinds[period:], kinds[:-period]):
            places = np.searchsorted(transfers, markers - span.start)
            return int((places > places[-1] - period).sum())
    return 0


def _cycle(gaps: Times) -> _GapCycle | None:
    """The shortest period at which a long gap comes back, such as 3 in 2, 2, 60, 2, 2, 60."""
    for period in range(2, min(_MAX_MARKERS_A_STEP, len(gaps) // 3) + 1):
        recent = _latest_periods(gaps, period)
        usual = np.sort(recent, axis=0)[len(recent) // 4]
        place, short = int(usual.argmax()), np.sort(np.median(recent, axis=0))[(period - 1) // 2]
        excess = usual[place] - short
        if excess > short / 2 and excess >= _LONG_GAP * np.median(recent.sum(axis=1)):
            return _GapCycle(period, place)
    return None


def _latest_periods(gaps: Times, period: int) -> Times:
    return gaps[-period * min(16, len(gaps) // period) :].reshape(-1, period)


def _is_even_on_gpu(job: JobCalls, markers: Indices, cycle: _GapCycle) -> bool:
    """Whether only the CPU pauses, as when it runs ten steps ahead and then waits for the loss."""
    gaps = _latest_periods(np.diff(job.noticed[markers]).mean(axis=0), cycle.period)
    gaps = gaps[np.isfinite(gaps).all(axis=1)]
    if not gaps.size or (means := gaps.mean(axis=0)).sum() < 3 * POLL:
        return False
    return bool(means[cycle.place] - np.median(means) < _LONG_GAP * means.sum())


def _calls_since_pause(job: JobCalls, anchors: Indices) -> int:
    """How many calls lie between a step's longest pause and its anchor."""
    if anchors.shape[1] < 2:
        return 0
    length = max(1, int(np.median(np.diff(anchors[0]))))
    recent = anchors[:64, 1:][:, -32:]
    calls = (recent[..., None] - np.arange(length)).clip(1)
    pauses = job.issued[calls] - job.issued[calls - 1]
    return int(np.median(pauses, axis=1).mean(axis=0).argmax())
