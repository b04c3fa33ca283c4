"""Run by test_webgpu.py, on an adapter with no optional feature and the standard's default limits."""

import numpy as np
import pytest

from uopc import Device, Tensor, TinyJit, dtypes, nn

VALUES = np.random.default_rng(0).standard_normal((70, 300)).astype(np.float32)

PROGRAMS = {
    "indexing": lambda x: x[x[:9].argmax(axis=1) % 70, 3:9],
    "arange": lambda x: Tensor.arange(0.5, 99, 0.25, device=x.device),
    "random": lambda x: Tensor.randn(999, device=x.device) + Tensor.randint(999, device=x.device),
    "sort": lambda x: x[0, :40].sort()[1],
    "count": lambda x: (x > 0).cumsum(axis=1).cast(dtypes.int64) * 2**40,
    "product": lambda x: (x @ x.T).softmax(),
    "half": lambda x: (x.half() * 3).sum(axis=0, dtype=dtypes.float32),
    "many operands": lambda x: sum(Tensor(row, x.device) for row in VALUES),
    "many groups": lambda x: Tensor.arange(2**24 + 5, device=x.device).contiguous()[-9:],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    def result(device):
        Tensor.manual_seed(0)
        return PROGRAMS[name](Tensor(VALUES, device)).numpy()

    np.testing.assert_allclose(result("WEBGPU"), result("CPU"), 1e-4, 1e-4, strict=True)


def test_training(monkeypatch):
    def losses(device):
        monkeypatch.setattr(Device, "DEFAULT", device)
        Tensor.manual_seed(0)
        first, second = nn.Linear(300, 16), nn.Linear(16, 4)
        optimizer = nn.optim.Adam(nn.state.get_parameters([first, second]), 0.01)
        x, labels = Tensor(VALUES), Tensor(VALUES[:, :4].argmax(axis=1))

        @TinyJit
        def step():
            optimizer.zero_grad()
            loss = second(first(x).relu()).sparse_categorical_crossentropy(labels).backward()
            optimizer.step()
            return loss

        with Tensor.train():
            return [step().item() for _ in range(8)]

    found = losses("WEBGPU")
    assert found[-1] < found[0] / 2
    np.testing.assert_allclose(found, losses("CPU"), 1e-3)


def test_what_is_lacking_is_named():
    with pytest.raises(TypeError, match="cannot compute with"):
        (Tensor(np.ones(3), "WEBGPU") + 1).realize()
    large = [Tensor.empty(17 << 20, device="WEBGPU") for _ in range(8)]
    with pytest.raises(MemoryError, match="the adapter has 8 bindings of 134217728 bytes"):
        sum(large).realize()
    assert (Tensor([1], "WEBGPU") + 1).item() == 2
