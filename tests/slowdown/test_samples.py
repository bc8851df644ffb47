"""The verdict from sampled stacks, alone and beside the calls."""

import random
from dataclasses import replace

import pytest
from support.slow_jobs import SimulatedJob, late

from ringcheck.diagnosis.stacks.snapshot import StackFrame, ThreadStack
from ringcheck.slowdown.records import RankRecord, StackSamples
from ringcheck.slowdown.rules.judge import judge
from ringcheck.slowdown.sources.dumps import timed_dump

TORCH = "/venv/lib/python3.11/site-packages/torch"


def stack(line, source, *inner):
    return ThreadStack((*inner, StackFrame("/job/train.py", line, "main")), source)


WORK, LOAD, WAIT, SAVE, UNKNOWN_WAIT, GPU = range(6)
STACKS = [
    stack(20, "loss = model(batch)"),
    stack(
        9, "fetch(index).numpy()", StackFrame(f"{TORCH}/utils/data/dataloader.py", 7, "__next__")
    ),
    stack(
        30, "work.wait()", StackFrame(f"{TORCH}/distributed/distributed_c10d.py", 5, "all_reduce")
    ),
    stack(40, "save(model)"),
    stack(50, "if loss > limit:"),
    stack(60, "loss.item()"),
]


def records(step, ranks=4, steps=200, job=None, **times):
    """`step(rank, number)` lists a step's places, each of which is sampled half of the time."""
    rng, found = random.Random(0), []
    for rank in range(ranks):
        order = [at for number in range(steps) for at in step(rank, number) if rng.random() < 0.5]
        samples = StackSamples(STACKS, order, **{name: at(rank) for name, at in times.items()})
        calls = job and timed_dump(job.dump(rank), False).calls
        found.append(RankRecord(rank, "", f"node{rank}", None, ranks, calls, samples))
    return found


def slow_loader(wait):
    return lambda rank, number: [WORK] * 9 + [LOAD if rank == 1 else wait, wait]


@pytest.mark.parametrize("wait", [WAIT, GPU, UNKNOWN_WAIT])
def test_a_tenth_of_a_step_is_found_with_its_line(wait):
    step = slow_loader(wait) if wait != UNKNOWN_WAIT else lambda *at: [*slow_loader(wait)(*at), GPU]
    found = judge(records(step))
    assert (found.pattern, found.culprit_ranks, found.culprit_hosts) == ("rank", (1,), ("node1",))
    assert found.lost_percent == pytest.approx(9, abs=3)
    assert found.where.startswith("data loading: train.py:9 in main (")


def test_under_a_trainer_the_line_is_the_library_s():
    library = "/venv/lib/python3.11/site-packages/trainer/loop.py"
    stacks = [stack(5, "", StackFrame(library, line, "fit")) for line in (70, 80)] + [STACKS[WAIT]]
    found = records(lambda rank, _: [0] * 8 + [1 if rank == 1 else 2] * 2 + [2])
    found = [replace(each, samples=replace(each.samples, stacks=stacks)) for each in found]
    assert judge(found).where.startswith("Python code: loop.py:80 in fit")


def test_a_checkpoint_accuses_nobody():
    def step(rank, number):
        return [SAVE if rank == 0 else WAIT] * 900 if number == 70 else [WORK] * 9 + [WAIT]

    assert judge(records(step)).pattern == "balanced"


def test_a_start_up_that_passes_for_a_pause_on_all_ranks_but_one_accuses_nobody():
    def step(rank, number):
        long_wait = rank == 2 and number in (20, 40)
        return [SAVE] * 300 * (number == 0) + [WORK] * 4 + [WAIT] * (150 if long_wait else 12)

    assert judge(records(step, steps=60)).pattern == "balanced"


@pytest.mark.parametrize("waited", [(0, 1, 2, 3, 20, 37, 38, 39), (0, 1)])
def test_a_late_rank_that_seldom_waits_is_not_taken_to_pause(waited):
    def step(rank, number):
        waits = rank != 1 or number in waited
        return [WORK] * 4 + [LOAD if rank == 1 else WAIT] * 5 + [WAIT] * 5 * waits

    found = judge(records(step, ranks=2, steps=40))
    assert (found.culprit_ranks, found.hotspot.activity) == ((1,), "data loading")


@pytest.mark.parametrize(
    "found",
    [
        records(lambda rank, _: [SAVE if rank == 0 else WAIT] * 5),
        records(slow_loader(WAIT), steps=8),
        records(slow_loader(WAIT))[1:],
        records(lambda rank, _: [[LOAD, SAVE][rank]] * 9 + [WAIT], ranks=2),
    ],
    ids=["one long wait", "too short", "a rank is missing", "different code"],
)
def test_unknown(found):
    assert (judge(found).pattern, judge(found).culprit_ranks) == ("unknown", None)


@pytest.mark.parametrize(
    ("field", "activity"), [("collecting", "garbage collection"), ("starved", "a starved CPU")]
)
def test_causes_that_have_no_line_of_their_own(field, activity):
    def step(rank, _):
        return [WORK] * 6 + [WORK if rank == 1 else WAIT] * 3 + [WAIT]

    found = judge(records(step, **{field: lambda rank: 0.3 * (rank == 1)}))
    assert (found.culprit_ranks, found.hotspot.activity) == ((1,), activity)


def test_stacks_decide_where_clocks_cannot_but_never_against_durations():
    found = judge(records(slow_loader(WAIT), job=SimulatedJob(backend="gloo", delay=late(1))))
    assert (found.culprit_ranks, found.ranks[1].delay_us > 0) == ((1,), True)
    assert judge(records(slow_loader(GPU), job=SimulatedJob())).pattern == "balanced"


def test_a_late_rank_whose_cpu_only_waits_has_a_slow_gpu():
    found = judge(records(lambda *_: [WORK, GPU, GPU], job=SimulatedJob(delay=late(3))))
    assert (found.culprit_ranks, found.hotspot.activity) == ((3,), "GPU kernels")
