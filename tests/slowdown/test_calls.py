"""The verdict from the times of collectives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.slow_jobs import SimulatedJob, late, rotating

from ringcheck.slowdown.records import RankRecord
from ringcheck.slowdown.rules.judge import judge
from ringcheck.slowdown.sources.dumps import timed_dump

LAYOUTS = ("ddp", "grid", "pipeline")


def verdict(without=(), keep=slice(None), clock=None, **options):
    job, records = SimulatedJob(**options), []
    for rank in set(range(job.ranks)) - set(without):
        dump = job.dump(rank)
        calls = timed_dump({**dump, "entries": dump["entries"][keep]}, False).calls
        records.append(RankRecord(rank, "", f"node{rank}", clock, job.ranks, calls))
    return judge(records)


def named(found):
    return found.pattern, found.culprit_ranks


@pytest.mark.parametrize("timing", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_rank_that_waits_for_nobody_is_named_whatever_the_clocks(layout, timing):
    by = 0.3 if layout == "pipeline" and not timing else 0.06
    found = verdict(layout=layout, ranks=6, timing=timing, skew=300, delay=late(3, by=by))
    assert (*named(found), found.culprit_hosts) == ("rank", (3,), ("node3",))
    assert found.ranks[3].last_percent > 90
    assert named(verdict(layout=layout, timing=timing, skew=300)) == ("balanced", ())


def test_the_figures():
    found = verdict(delay=late(2))
    assert found.ranks[2].delay_us == pytest.approx(30e3, rel=0.03)
    assert found.step_us == pytest.approx(117e3, rel=0.01)
    assert found.lost_percent == pytest.approx(100 * 30 / 117, abs=1)
    assert [round(each.waiting_percent) for each in found.ranks] == [26, 26, 0, 26]
    assert found.since.earlier_step_us is None


@pytest.mark.parametrize("timing", [True, False])
def test_patterns(timing):
    options = {"timing": timing, "skew": 5}
    stage = verdict(layout="pipeline", delay=late(1, 3, by=0.1 if timing else 0.8), **options)
    assert (*named(stage), stage.culprit_hosts) == ("stage", (1, 3), ())
    assert named(verdict(delay=rotating(4), **options)) == ("rotating", ())
    assert named(verdict(ranks=2, delay=rotating(2), **options)) == ("rotating", ())
    assert named(verdict(delay=late(2, 3, by=0.05), **options)) == ("rank", (2, 3))
    collects = late(1, by=0.3, when=lambda step: step % 10 == 0)
    assert named(verdict(delay=collects, **options)) == ("rank", (1,))
    network = verdict(moving=lambda step: 0.004 if step < 30 else 0.1, **options)
    # Without durations, a slow GPU would look the same.
    assert named(network) == (("network", ()) if timing else ("unknown", None))
    assert not timing or network.lost_percent == pytest.approx(52, abs=2)


def test_two_ranks_that_take_turns_by_chance_are_not_accused():
    def unlucky(rank, step):
        return 0.05 * (rank == (step == 6))

    assert named(verdict(ranks=2, steps=12, delay=unlucky)) == ("rotating", ())


def test_one_of_two_ranks_that_keeps_pausing_is_named():
    collects = late(0, by=0.2, when=lambda step: step % 3 == 0)
    assert named(verdict(ranks=2, steps=22, delay=collects)) == ("rank", (0,))


def test_a_later_stage_is_too_heavy_sooner_than_the_first():
    def found(*ranks):
        return named(verdict(layout="pipeline", delay=late(*ranks, by=0.022)))

    assert [found(1, 3), found(0, 2)] == [("stage", (1, 3)), ("balanced", ())]


def test_a_few_delays_of_one_rank_neither_rotate_nor_accuse_it():
    found = verdict(ranks=2, steps=14, delay=late(1, by=0.3, when={5, 8, 11}.__contains__))
    assert named(found) == ("unknown", None)
    assert found.summary.startswith("Only rank 1 was late")


def test_a_large_but_unsteady_delay_in_a_short_record_is_not_balanced():
    delays = (0, 0, 0.014, 0.02, 0.002, 0.016, 0.014, 0.012)
    found = verdict(steps=8, delay=lambda rank, step: delays[step] * (rank == 3))
    assert named(found) == ("unknown", None)


def test_a_rank_that_is_last_in_every_step_is_named_however_uneven_its_delay():
    delays = (0.01, 0.01, 0.01, 0.012, 0.04, 0.01, 0.035, 0.01, 0.03, 0.01)

    def found(steps=10, **options):
        return named(verdict(steps=steps, delay=lambda r, step: delays[step] * (r == 1), **options))

    assert found() == ("rank", (1,))
    assert found(ranks=2) == ("unknown", None)  # A coin might have chosen it.
    assert found(ranks=64, steps=6) == ("unknown", None)


def test_a_checkpoint_is_left_out_among_frequent_pauses():
    def delay(rank, step):
        return 9 * ((rank, step) == (0, 31)) + 0.1 * (rank == 2 and step % 4 == 0)

    found = verdict(delay=delay)
    assert (*named(found), found.step_us < 120e3) == ("rank", (2,), True)


def test_one_lag_in_many_overlapping_buckets_counts_once():
    def lost(by):
        found = verdict(layout="buckets", work=0.3, delay=late(1, by=by))
        return found.pattern, round(found.lost_percent)

    assert [lost(0.004), lost(0.035)] == [("balanced", 0), ("rank", 10)]


def test_a_late_onset_is_dated_and_not_diluted():
    found = verdict(steps=200, delay=late(0, by=0.02, when=lambda step: step >= 180))
    assert named(found) == ("rank", (0,))
    assert found.since.collective == 181
    assert found.lost_percent == pytest.approx(100 * 20 / 107, abs=1)


def test_work_that_grows_on_all_ranks_is_balanced_with_a_note():
    found = verdict(delay=late(0, 1, 2, 3, when=lambda step: step > 30))
    assert found.pattern == "balanced"
    assert "Steps slowed from" in found.notes[0]


@pytest.mark.parametrize("steps", [range(1), range(8), [40], [20, 45]], ids=str)
def test_warm_up_and_checkpoints_accuse_nobody(steps):
    assert verdict(delay=late(0, by=3, when=steps.__contains__)).pattern == "balanced"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"steps": 2}, "ten steps"),
        ({"without": [2]}, "every rank"),
        ({"without": [2], "layout": "grid"}, "every rank"),
        ({"without": [0, 1, 3]}, "every rank"),
        ({"timing": False, "run_ahead": 0.6}, "ENABLE_TIMING"),
        ({"timing": False, "layout": "pipeline", "keep": slice(5, None)}, "ENABLE_TIMING"),
        ({"backend": "gloo"}, "--same-clock"),
        ({"backend": "gloo", "layout": "pipeline", "clock": "one"}, "trace"),
    ],
    ids=str,
)
def test_what_cannot_be_told_is_unknown_and_says_what_to_record(options, advice):
    found = verdict(delay=late(2, by=0.05), **options)
    assert (*named(found), found.culprit_hosts, found.exit_code) == ("unknown", None, None, 3)
    assert advice in found.advice[0]


def test_a_cpu_that_is_late_while_the_gpus_are_idle_is_named_in_a_job_of_one_group():
    options = {"timing": False, "run_ahead": 0.6, "syncs": True, "work": 0.7}
    assert named(verdict(layout="buckets", delay=late(2, by=0.3), **options)) == ("rank", (2,))
    assert named(verdict(layout="buckets", delay=rotating(4, 0.3), **options)) == ("rotating", ())
    # One slow GPU would make both CPUs of its pair late.
    pair = verdict(layout="pairs_last", delay=late(2, 3, by=0.3), **options)
    assert named(pair) == ("unknown", None)


def test_a_rank_that_never_waits_is_named_though_another_is_missing():
    found = verdict(delay=late(2), without=[0])
    assert (*named(found), found.confidence) == ("rank", (2,), "low")


def test_gloo_needs_one_clock_or_a_delay_that_varies():
    assert named(verdict(backend="gloo", clock="one", delay=late(2))) == ("rank", (2,))
    assert named(verdict(backend="gloo", clock="one", layout="grid", delay=late(2))) == (
        "rank",
        (2,),
    )
    collects = late(2, by=0.2, when=lambda step: step % 3 == 0)
    assert named(verdict(backend="gloo", skew=5, delay=collects)) == ("rank", (2,))
    assert named(verdict(backend="gloo")) == ("balanced", ())


@given(
    layout=st.sampled_from(LAYOUTS),
    source=st.sampled_from([("nccl", True), ("nccl", False), ("gloo", False)]),
    skew=st.sampled_from([0, 0.005, 0.05, 5, 600]),
    work=st.sampled_from([0.02, 0.046, 0.096, 0.5]),
    victim=st.integers(-1, 3),
    by=st.floats(0.001, 0.3),
    without=st.sets(st.integers(0, 3), max_size=1),
    seed=st.integers(0, 1000),
)
def test_no_innocent_rank_is_ever_named(layout, source, victim, by, **options):
    backend, timing = source
    delay = late(victim, by=by) if victim >= 0 else rotating(4, by, options["seed"])
    found = verdict(layout=layout, backend=backend, timing=timing, delay=delay, steps=30, **options)
    assert set(found.culprit_ranks or ()) <= {victim}
