import itertools

import pytest
import torch


@pytest.fixture
def saved(tmp_path):
    """Saves with torch, under a name that gives nothing away."""
    numbers = itertools.count()

    def save(content, **options):
        torch.save(content, path := tmp_path / f"file{next(numbers)}", **options)
        return path

    return save
