import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that LDSNET_DATA names."""
    folder = os.environ.get("LDSNET_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("LDSNET_DATA does not name a folder of data sets")
    return Path(folder).resolve()


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
