import pytest
from properties import CHECKS


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_random_cases(check, device):
    for seed in range(12 if device == "CLANG" else 80):
        check(seed, device)
