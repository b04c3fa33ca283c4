import pytest
from properties import CHECKS, check_against_numpy, check_staging

from uopc import Tensor


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_random_cases(check, device):
    for seed in range(80 if device in ("CPU", "INTERP") else 12):
        try:
            check(seed, device)
        except RuntimeError as error:
            # Its schedules may give one thread more trips than lavapipe allows.
            if check is not check_staging or "lavapipe stops" not in str(error):
                raise


def test_a_wrong_answer_is_found_and_shrunk(monkeypatch):
    right = Tensor.cumsum
    monkeypatch.setattr(Tensor, "cumsum", lambda x, axis: right(x, axis) + 1)
    with pytest.raises(AssertionError, match="cumsum") as fault:
        for seed in range(1000):
            check_against_numpy(seed, "CPU")
    assert str(fault.value).count(" = ") <= 2
