import os

import pytest
from hypothesis import HealthCheck, Phase, settings
from platformdirs import user_cache_path
from support.gpus import gpu_problem

from bigseg.runtime.gpu.cards import visible_cards

settings.register_profile(
    "quick",
    max_examples=int(os.environ.get("BIGSEG_EXAMPLES", 25)),
    derandomize=True,
    phases=[Phase.explicit, Phase.generate],  # cases grow from a seed, which cannot be shrunk
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
# Tests run side by side, and PyTorch's threads would spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Each test has a cache folder of its own, but all share the compiled code.
os.environ.setdefault("BIGSEG_CACHE", str(user_cache_path("bigseg")))


def pytest_configure(config):
    config.addinivalue_line("markers", "two_gpus: also needs a second card")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_problem():
        pytest.skip(f"no GPU: {gpu_problem()}")
    if item.get_closest_marker("two_gpus") and len(visible_cards()) < 2:
        pytest.skip("there is only one GPU")


@pytest.fixture(autouse=True)
def _private_folders(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
