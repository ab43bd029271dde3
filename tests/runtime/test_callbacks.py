"""Progress, cancelling, and what a run shows."""

import io
import re
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import Recorder, foam, labels_of, shards_of

import bigseg
from bigseg import Callback, Cancelled
from bigseg.cost import Cost
from bigseg.runtime import display

IMAGE, METHOD = foam((16, 64, 64)), bigseg.Mars(h=5, sigma=0.5)


@pytest.fixture(autouse=True)
def _many_tiles():
    with shards_of(2**10):
        yield


def test_a_callback_hears_the_plan_every_stage_and_the_findings():
    labels = labels_of(IMAGE, METHOD, callback=(run := Recorder()))
    [start] = run.starts
    assert [event.stage for event in run.stages] == start.plan.stages
    assert all(event.done == event.total and not event.reused for event in run.stages)
    fractions = [event.fraction for event in run.progress]
    assert fractions == sorted(fractions)
    assert fractions[0] == 0 and fractions[-1] == pytest.approx(1)
    assert f"Found {labels.max()} object(s)." in [message.text for message in run.messages]


def test_the_bar_is_not_full_while_a_stage_runs_that_is_far_longer_than_planned():
    class Surprising(bigseg.Method):
        name = "surprising"

        def segment(self, run, stack):
            seconds = run.decide(lambda: 100, assume=0)
            run.map("long", lambda index: {}, range(10), cost=Cost(host_seconds=seconds))
            return METHOD.segment(run, stack)

    labels_of(IMAGE, Surprising(), callback=(run := Recorder()))
    for event in run.progress:
        if event.stage == "long":
            assert event.fraction == pytest.approx(event.done / event.total, abs=0.01)


def test_a_function_is_a_callback_and_is_called_in_the_callers_thread():
    threads = set()
    labels_of(IMAGE, METHOD, callback=lambda event: threads.add(threading.current_thread()))
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("wrong", ["print", Callback])
def test_what_is_no_callback_is_refused(wrong):
    with pytest.raises(bigseg.BigsegError, match=r"instance of bigseg\.Callback"):
        labels_of(IMAGE, METHOD, callback=wrong)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancel", "raise"])
def test_a_cancelled_job_keeps_its_finished_work(how):
    class Impatient(Callback):
        def on_progress(self, event):
            if event.stage == "resolve" and event.done:
                if how == "raise":
                    raise Cancelled
                self.cancel()

    with pytest.raises(Cancelled):
        bigseg.segment(IMAGE, METHOD, "out.zarr", callback=Impatient())
    assert not Path("out.zarr").exists()
    labels = bigseg.segment(IMAGE, METHOD, "out.zarr", callback=(run := Recorder()))
    assert run.tally["flood"] == (64, 64)
    assert run.tally["resolve"][1] > 0
    assert np.array_equal(labels, labels_of(IMAGE, METHOD))


def test_only_a_verbose_run_prints_its_stages(capsys):
    labels_of(IMAGE, METHOD, verbose=True)
    assert re.search(r"\nflood +64/64 tasks, [\d.]+ Mvoxel/s", capsys.readouterr().err)
    labels_of(IMAGE, METHOD)
    assert "tasks" not in capsys.readouterr().err


def test_a_log_gets_a_plain_line_now_and_then(capsys, monkeypatch):
    monkeypatch.setattr(display, "_SECONDS_BETWEEN_LINES", 0)
    labels_of(IMAGE, METHOD)
    printed = capsys.readouterr().err
    assert re.search(r": \d+%.* \(flood: 64 of 64\)\n", printed)
    assert not re.search("[\r\x1b]", printed)


def test_a_terminal_gets_one_bar_which_goes_away(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(display, "_SECONDS_BETWEEN_REDRAWS", 0)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    labels_of(IMAGE, METHOD)
    assert sys.stderr is terminal
    shown, hide_cursor, show_cursor, erase_line = terminal.getvalue(), "\x1b[?25l", "\x1b[?25h", "\x1b[2K"
    assert shown.count(hide_cursor) == shown.count(show_cursor) == 1
    assert "(write: 64 of 64)" in shown and "Found" in shown
    assert shown.endswith(erase_line)


def test_a_batch_log_says_how_much_time_is_left(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(display, "time", clock)
    shown = display.Display(shows_progress=True, shows_stages=False)
    clock.monotonic = lambda: 60
    shown.on_progress(bigseg.Progress("segment mars", 0.25, "flood", 10, 32, 0, "tasks", 0, 60))
    assert capsys.readouterr().err == "segment mars: 25%, 0:03:00 left (flood: 10 of 32)\n"
