"""Where a late rank spends the difference: what takes longer on it than on the typical rank."""

import os
from collections.abc import Mapping, Sequence
from statistics import median_low

from ringcheck.core.phrases import clipped
from ringcheck.slowdown.activity import Activity
from ringcheck.slowdown.records import RankRecord, TimeSpent
from ringcheck.slowdown.result import Hotspot
from ringcheck.slowdown.rules import advice
from ringcheck.slowdown.rules.from_samples import PlaceShares, shares
from ringcheck.slowdown.rules.wording import duration
from ringcheck.workers.sampling import LOADER

#: Something explains the delay if it accounts for this much of it.
_EXPLAINS = 0.4
#: Ranks enough to tell what is typical.
_MAX_PEERS = 15
_NOTHING = TimeSpent(0, 0.0)


def _hotspot(activity: Activity, text: str) -> Hotspot:
    return Hotspot(activity, text, advice.FOR_ACTIVITY[activity])


def in_samples(late: RankRecord, peers: Sequence[RankRecord], share: float) -> Hotspot | None:
    """`share` is the delay as a share of the time."""
    ranks = shares([late, *peers[:_MAX_PEERS]])
    if late.rank not in ranks or len(ranks) < 2:
        return None
    own, others = ranks[late.rank], [each for rank, each in ranks.items() if rank != late.rank]
    place, there, elsewhere = PlaceShares(ranks).oddest(own) or (None, 0.0, 0.0)
    line = ""
    if place and there - elsewhere >= _EXPLAINS * share:
        line = (
            f"{os.path.basename(place.file)}:{place.line} in {place.function} "
            f"({there:.0%} of its samples; {elsewhere:.0%} on the other ranks)"
        )
    for activity, field in ((Activity.COLLECTING, "collecting"), (Activity.STARVED, "starved")):
        mine = getattr(own.samples, field)
        usual = median_low(getattr(each.samples, field) for each in others)
        if mine - usual >= max(_EXPLAINS * share, usual):
            return _hotspot(activity, line or f"{mine:.0%} of its time; {usual:.0%} on the others")
    if place and line:
        stack = own.stack_at[place]
        if any(LOADER in frame.file for frame in stack.frames):
            return _hotspot(Activity.LOADING, line)
        return _hotspot(
            Activity.COLLECTING if "gc.collect(" in stack.source else Activity.CODE, line
        )
    if late.calls and late.calls.backend == "nccl" and own.waiting >= share:
        text = f"its CPU is not busier than the others', and waits {own.waiting:.0%} of the time"
        return Hotspot(Activity.KERNELS, text, f"{advice.SLOW_GPU} {advice.TRACE_KERNELS}")
    return None


def in_traces(late: RankRecord, peers: Sequence[RankRecord], delay: float) -> Hotspot:
    """`delay` is the rank's, over the whole trace."""
    usual = {
        key: median_low(each.profile.get(key, _NOTHING) for each in peers[:_MAX_PEERS])
        for key in late.profile
    }
    extra = {key: spent.time - usual[key].time for key, spent in late.profile.items()}
    enough = _EXPLAINS * delay

    def totals(record: RankRecord, activity: Activity) -> float:
        return sum(spent.time for (kind, _), spent in record.profile.items() if kind is activity)

    for activity in (Activity.LOADING, Activity.COLLECTING, Activity.KERNELS):
        mine = totals(late, activity)
        theirs = median_low(totals(each, activity) for each in peers[:_MAX_PEERS])
        if mine - theirs >= enough:
            text = f"{duration(mine)} in its trace; {duration(theirs)} on the other ranks"
            if activity is Activity.KERNELS:
                return _kernels(late.profile, usual, text)
            return _hotspot(activity, text)
    # Functions nest, so the innermost that explains the delay is the one with the least time.
    named = [key for key in extra if key[0] is not Activity.KERNELS and extra[key] >= enough]
    if not named:
        text = "between the traced operators, as when it collects garbage, sleeps or lacks a core"
        return Hotspot(Activity.CODE, text, advice.WITH_STACK)
    most = max(extra[key] for key in named)
    key = min((k for k in named if extra[k] >= 0.8 * most), key=lambda k: late.profile[k].time)
    times = f"{duration(late.profile[key].time)} in its trace; {duration(usual[key].time)}"
    return _hotspot(key[0], f"{clipped(key[1], 100)} ({times} on the other ranks)")


def _kernels(
    own: Mapping[tuple[Activity, str], TimeSpent],
    usual: Mapping[tuple[Activity, str], TimeSpent],
    times: str,
) -> Hotspot:
    """The same kernels taking longer suggest hardware, and more or larger ones suggest data."""
    slower, more = 0.0, {}
    for key, spent in own.items():
        if key[0] is Activity.KERNELS:
            same = min(1.0, usual[key].calls / spent.calls)
            more[key[1]] = spent.time * (1 - same)
            slower += spent.time * same - usual[key].time
    if slower > sum(more.values()):
        return Hotspot(Activity.KERNELS, f"the same kernels take longer ({times})", advice.SLOW_GPU)
    name = clipped(max(more, key=more.__getitem__).partition("\n")[0], 80)
    return _hotspot(Activity.KERNELS, f"it runs more or larger kernels, chiefly {name} ({times})")
