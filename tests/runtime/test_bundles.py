"""How tasks are bundled for the executor."""

from collections import Counter
from types import SimpleNamespace

import pytest

from bigseg.cost import Cost
from bigseg.io.locations import folder_at
from bigseg.runtime import bundles
from bigseg.runtime.plan import Step
from bigseg.runtime.stage import Stage


def stage_of(tasks, seconds_each):
    step = Step("stage", tasks, Cost(host_seconds=tasks * seconds_each))
    return Stage(step, folder_at("scratch/stage"), abs, None, None, None, print)


@pytest.mark.parametrize(("tasks", "seconds"), [(160_000, 0.26), (160_000, 0.001), (1500, 0.001)])
def test_a_thousand_threads_get_few_bundles_which_shrink_toward_the_end(tasks, seconds):
    made = bundles.Bundler([stage_of(tasks, seconds)], 1000, ()).take(tasks)
    assert [index for bundle in made for _, index in bundle.tasks] == list(range(tasks))
    assert len(made) < 1000 + max(400 * tasks * seconds / 1000, tasks / 64)
    assert max(bundle.seconds for bundle in made[-1000:]) < 0.6


@pytest.fixture
def work_through(monkeypatch):
    """Does 2,000 tasks that are planned at a second each, on a clock that only they advance."""

    def work_through(seconds_of, is_new=lambda index: True, failed=()):
        seen = SimpleNamespace(now=0, tasks=Counter(), bundle_seconds=[], computed=0, reused=0)

        def compute(index, *stage):
            seen.now += seconds_of(index)
            seen.tasks[index] += 1
            return is_new(index)

        monkeypatch.setattr(bundles, "_compute", compute)
        monkeypatch.setattr(bundles, "monotonic", lambda: seen.now)
        bundler = bundles.Bundler([stage_of(2000, 1)], 1, failed)
        while window := bundler.take(4):
            for bundle in window:
                start = seen.now
                tally = bundler.note(bundle, bundle())
                seen.bundle_seconds.append(seen.now - start)
                seen.computed += tally.computed
                seen.reused += tally.reused
        return seen

    return work_through


def test_empty_space_takes_few_bundles_and_a_specimen_in_it_is_still_shared_out(work_through):
    specimen = range(1000, 1100)
    seen = work_through(lambda index: 1 if index in specimen else 0.002)
    assert seen.tasks == Counter(range(2000))
    assert (seen.computed, seen.reused) == (2000, 0)
    assert len(seen.bundle_seconds) < 2 * len(specimen) + 100
    assert max(seen.bundle_seconds) < 1.3


def test_tasks_that_an_earlier_run_has_done_take_few_bundles(work_through):
    seen = work_through(lambda index: 0.001 if index < 1900 else 1, is_new=lambda index: index >= 1900)
    assert seen.tasks == Counter(range(2000))
    assert (seen.computed, seen.reused) == (100, 1900)
    assert len(seen.bundle_seconds) < 150


def test_tasks_that_are_handed_back_are_dropped_once_their_job_has_failed(work_through):
    failed = set()

    def seconds_of(index):
        if index == 1000:
            failed.add(str(stage_of(1, 1).job))
        return 1 if index >= 1000 else 0.002

    # Each bundle that was already with the executor does one task.
    assert sum(index >= 1000 for index in work_through(seconds_of, failed=failed).tasks) <= 4
