"""Run by test_webgpu.py, on an adapter with no optional feature and the default limits."""

import json
import re
import subprocess

import numpy as np
import optional
import pytest
import samples

from uopc import Device, Tensor, TinyJit, dtypes, nn
from uopc.engine.realize import get_kernel
from uopc.ops import Ops

VALUES = np.random.default_rng(0).standard_normal((70, 300)).astype(np.float32)

PROGRAMS = {
    "indexing": lambda x: x[x[:9].argmax(axis=1) % 70, 3:9],
    "arange": lambda x: Tensor.arange(0.5, 99, 0.25, device=x.device),
    "random": lambda x: Tensor.randn(999, device=x.device) + Tensor.randint(999, device=x.device),
    "sort": lambda x: x[0, :40].sort()[1],
    "count": lambda x: (x > 0).cumsum(axis=1).cast(dtypes.int64) * 2**40,
    "much local memory": lambda x: (x.flatten()[:5003] * 99).int().cumsum(0),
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


def every_op(dtype):
    x, y = (Tensor.empty(64, dtype=dtype, device="WEBGPU") for _ in range(2))
    terms = [x.maximum(y), x * y, x < y, x != y, *map(x.cast, TYPES)]
    if dtype != "bool":
        terms += [x // y, x % y, -y]
    if "int" in dtype:
        terms += [x << y, x >> y, x >> 70, x.clz(), x ^ y]
    if "float" in dtype:
        terms += [x.sin().sqrt() / y, x * np.inf]
    return sum((term.cast(dtype) for term in terms), x)


TYPES = "bool int8 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32".split()
PAGE = """<script type="module">
  const found = [];
  try {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    for (const code of SOURCES) {
      const info = await device.createShaderModule({code}).getCompilationInfo();
      found.push(...info.messages.map(x => code.split("\\n")[x.lineNum - 1] + x.message));
    }
  } finally {
    console.log(`FOUND${JSON.stringify(found)}END`);
    window.close();
  }
</script>"""


def test_a_browsers_compiler_takes_the_source(tmp_path):
    """It is stricter than wgpu's, about uniformity above all, and has none of its extensions."""
    results = [samples.prepared(x, "WEBGPU")[0] for x in samples.CASES if x != "misaligned"]
    results += [*map(every_op, TYPES), PROGRAMS["many operands"](Tensor(0, "WEBGPU"))]
    kernels = [item.ast for x in results for item in x.schedule() if item.ast.op is Ops.SINK]
    sources = [get_kernel(Device["WEBGPU"].renderer, ast).to_program().src for ast in kernels]
    page = tmp_path / "page.html"
    page.write_text(PAGE.replace("SOURCES", json.dumps([*sources, "alias wrong = u64;"])))
    flags = "--headless --no-sandbox --disable-background-networking --enable-logging=stderr"
    flags += " --enable-unsafe-webgpu --use-webgpu-adapter=swiftshader"
    command = [optional.program("chromium"), *flags.split(), f"--user-data-dir={tmp_path}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", page.as_uri()]
    log = subprocess.run(command, capture_output=True, text=True, timeout=120).stderr
    (only,) = json.loads(re.search("FOUND(.*)END", log)[1])
    assert only.startswith("alias wrong")
