"""Real jobs of `benchmarks/slow_job.py`, up to 40 steps each. Those on NCCL shared one GPU."""

import random
from array import array
from dataclasses import replace

import pytest
from support import DATA

import ringcheck
from ringcheck.core.inputs import walk
from ringcheck.slowdown.rules.judge import judge
from ringcheck.slowdown.sources.reader import TimingReader


def capture(name):
    return DATA / "stragglers" / f"{name}.tar.xz"


@pytest.mark.parametrize(
    ("name", "pattern", "ranks", "step_ms"),
    [
        # Equal layers, whose reductions only the forward pass parts into steps.
        ("fsdp2-dumps", "rank", (1,), 210),
        # Slow loaders without durations, and CPUs that run far ahead within each step.
        ("fsdp2-ahead-dumps", "rank", (2, 3), 334),
        # A pipeline that reduces nothing, whose last stage grows heavy half-way.
        ("pipeline-alone-dumps", "stage", (3,), 150),
        ("tensor-dumps", "rank", (4,), 455),
        # Garbage collections, for which the rank's partner waits across the edge of a step.
        ("tensor-gloo-dumps", "rank", (1,), 286),
        # Two equal buckets a step.
        ("ddp-dumps", "balanced", (), 144),
        # A slow GPU without durations, and CPUs that wait only in every tenth step.
        ("ddp-ahead-dumps", "unknown", None, 105),
        ("fsdp1-traces", "rank", (1,), 144),
        # The kernels of two groups overlap, in another way on the odd ranks.
        ("hsdp-traces", "balanced", (), 250),
        # Gloo names no groups, so calls that do not end together are matched.
        ("hsdp-gloo-traces", "rank", (2,), 205),
        # Four stages, whose batched sends and receives have nameless kernels.
        ("pipeline-traces", "balanced", (), 140),
        # The same on Gloo, whose sends last while the middle stages compute.
        ("pipeline-gloo-traces", "balanced", (), 138),
    ],
)
def test_the_pattern_and_the_step(name, pattern, ranks, step_ms):
    found = ringcheck.stragglers(capture(name))
    assert (found.pattern, found.culprit_ranks) == (pattern, ranks)
    assert found.step_us == pytest.approx(step_ms * 1e3, rel=0.08)


def test_ranks_that_leave_each_collective_far_apart_are_not_late():
    """A healthy job, on a GPU that it shared with three others."""
    assert ringcheck.stragglers(capture("ddp-crowded-dumps"), same_clock=True).pattern == "balanced"


def test_a_delay_is_dated_even_where_noise_hides_the_change_of_pace():
    found = ringcheck.stragglers(capture("tensor-dumps"))
    assert (found.steps, found.since.earlier_step_us < found.step_us) == (19, True)


def records(name):
    reader = TimingReader()
    for stream in walk([capture(name)], reader.skip):
        reader.read(stream)
    return reader.sources()[0]


def test_a_traced_pipeline_has_its_peers():
    peers = {each.rank: each.calls.peers for each in records("pipeline-traces")}
    assert [peers[rank] for rank in (0, 1, 4, 6)] == [{1}, {0, 2}, {5}, {5, 7}]


def test_a_pipeline_whose_schedule_is_broken_accuses_no_innocent_stage():
    """Its stages then take micro-batches for steps, each in its own way."""

    def with_one_odd_call(record):
        calls, middle = record.calls, len(record.calls.kind) // 2
        kinds = [*calls.kinds, calls.kinds[calls.kind[middle]]._replace(flat=True)]
        calls.kind[middle] = len(calls.kinds)
        return replace(record, calls=replace(calls, kinds=kinds))

    found = judge([with_one_odd_call(each) for each in records("pipeline-alone-dumps")])
    assert set(found.culprit_ranks or ()) <= {3}, found.summary


def test_no_clock_makes_a_healthy_pipeline_accuse_anyone():
    def shifted(record, by):
        moved = {
            column: array("d", (time + by for time in getattr(record.calls, column)))
            for column in ("issued", "noticed")
        }
        return replace(record, calls=replace(record.calls, **moved))

    rng, plain = random.Random(0), records("pipeline-dumps")
    for most in (20e3, 20e3, 20e3, 5e6, 5e6):
        found = judge([shifted(each, rng.uniform(-most, most)) for each in plain])
        assert not found.culprit_ranks
