"""Exported C is built with -Wall -Werror, and run from a small program."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import optional
import pytest

import uopc
from uopc import Tensor, TinyJit, Variable, dtypes, nn
from uopc.engine.jit import JitError
from uopc.func import Func, Param, RDom, Var

ROOT = Path(__file__).parents[2]
OK, BAD_ARGUMENT, BAD_WEIGHTS, BAD_WORKSPACE, BAD_SIZE, BAD_INDEX, BAD_VALUE = range(7)
NATIVE = ("gcc", "-march=native") if sys.platform == "linux" else ("clang",)
random = np.random.default_rng(0)

# Each buffer ends where its memory does. The arguments are the weights, the workspace's shortfall,
# the sizes, and a file for each tensor. The tasks run backwards, on three workers in turn.
MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include "net.h"
static size_t bytes_of(const char *path) { struct stat s; return stat(path, &s) ? 0 : s.st_size; }
static void *fenced(size_t bytes) {
  size_t room = (bytes + 65535) / 65536 * 65536;
  char *start = mmap(0, room + 65536, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start + room, 65536, 0);
  return memset(start + room - bytes, 0x55, bytes);
}
static void *contents(const char *path) {
  void *memory = fenced(bytes_of(path));
  FILE *file = fopen(path, "rb");
  return fread(memory, 1, bytes_of(path), file) == bytes_of(path) ? memory : 0;
}
static void backwards(void *pool, uopc_task task, void *context, int64_t count) {
  while (count--) task(context, count, count %% *(int *)pool);
}
int main(int count, char **words) {
  int workers = 3, error;
  net_weights weights;
  if ((error = net_load(&weights, contents(words[1]), bytes_of(words[1])))) return error;
  size_t room = net_WORKSPACE_BYTES(workers) - atoi(words[2]);
  void *t[64] = {0};
  for (int i = 3; i < count; i++) t[i] = bytes_of(words[i]) ? contents(words[i]) : 0;
  error = net_run(&weights, fenced(room), room, &(uopc_parallel){backwards, &workers, 3} %s %s);
  for (int i = 3; i < count; i++)
    if (t[i]) { size_t n = bytes_of(words[i]); fwrite(t[i], 1, n, fopen(words[i], "r+b")); }
  int64_t shape[32] = {0};
  if (net_shape(0, shape %s) == UOPC_OK) printf("%%d", (int)shape[0]);
  return error;
}
"""


class Program:
    def __init__(self, files, compiler=NATIVE):
        self.files, self.folder = files, files.source.parent
        run = files.header.read_text().partition("int net_run(")[2]
        sizes, tensors = (
            len(re.findall(r"int64_t size\d", run)),
            len(re.findall(r"\*(in|out)\d", run)),
        )
        numbers = "".join(f", atoll(words[{3 + i}])" for i in range(sizes))
        pointers = "".join(f", t[{3 + sizes + i}]" for i in range(tensors))
        (self.folder / "main.c").write_text(MAIN % (numbers, pointers, numbers))
        self.emulator = [optional.program("qemu-aarch64")] if "aarch64" in str(compiler) else []
        flags = ["-O2", "-Wall", "-Wextra", "-Werror", "main.c", "net.c", "-lm"]
        flags += ["-static"] if self.emulator else []
        subprocess.run(
            [optional.program(compiler[0]), *compiler[1:], *flags], cwd=self.folder, check=True
        )

    def code(self, inputs, outputs, sizes=(), shortfall=0):
        """Runs it, and fills the outputs."""
        paths = [self.folder / f"tensor{i}" for i in range(len(inputs) + len(outputs))]
        for path, array in zip(paths, [*inputs, *outputs], strict=True):
            path.write_bytes(array.tobytes())
        words = [
            *self.emulator,
            self.folder / "a.out",
            self.files.weights,
            shortfall,
            *sizes,
            *paths,
        ]
        done = subprocess.run([*map(str, words)], stdout=subprocess.PIPE, timeout=100)
        for path, array in zip(paths[len(inputs) :], outputs, strict=True):
            array[...] = np.fromfile(path, array.dtype).reshape(array.shape)
        if not done.returncode and outputs[0].ndim:
            assert int(done.stdout) == len(outputs[0])
        return done.returncode

    def check(self, inputs, expected, sizes=(), tolerance=1e-4):
        expected = [np.asarray(x) for x in expected]
        outputs = [np.full_like(x, 77) for x in expected]
        assert self.code(inputs, outputs, sizes) == OK
        for output, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(output, wanted, rtol=tolerance, atol=tolerance)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


@pytest.fixture
def net(tmp_path):
    return tmp_path / "net"


def test_resnet(net):
    model, images = (
        runpy.run_path(str(ROOT / "docs/examples/resnet.py"))["ResNet18"](),
        floats(1, 3, 32, 32),
    )
    Program(uopc.export(model, images, path=net)).check([images], [model(Tensor(images))])


@pytest.mark.parametrize(
    "compiler",
    [
        NATIVE,
        ("gcc",),
        ("clang", "-march=native"),
        ("aarch64-linux-gnu-gcc",),
        ("clang", "--target=aarch64-linux-gnu"),
        ("aarch64-linux-gnu-gcc", "-march=armv8.2-a+dotprod"),
    ],
    ids=" ".join,
)
def test_compilers(net, compiler):
    layer, table = nn.Linear(19, 21), Tensor(floats(50, 19))

    def function(x, indices, pixels, mask):
        y = layer(x + table[indices]).softmax()
        return (
            y,
            y.argmax(1),
            (x * 9).floor().half(),
            mask.where(x, 2),
            (pixels // 3 + 1, pixels > 9, pixels.short() * 5),
        )

    inputs = [
        floats(7, 19),
        random.integers(0, 50, 7, np.int32),
        random.integers(0, 255, 77, np.uint8),
        floats(7, 19) > 0,
    ]
    *first, rest = function(*map(Tensor, inputs))
    Program(uopc.export(function, *inputs, path=net), compiler).check(inputs, [*first, *rest])


@pytest.mark.parametrize("compiler", [NATIVE, ("gcc",), ("clang", "-march=native")], ids=" ".join)
def test_strided_reads_stay_inside_their_input(net, compiler):
    def function(*rows):
        return [
            view + 1
            for row in rows
            for step in (-1, 2, -3, 4, 7)
            for view in (row[::step], row.pad((5, 9))[::step])
        ]

    inputs = [random.integers(0, 100, 509).astype(t) for t in (np.uint8, np.float32, np.int64)]
    program = Program(uopc.export(function, *inputs, path=net), compiler)
    program.check(inputs, function(*map(Tensor, inputs)), tolerance=0)


def test_sizes_and_errors(net):
    table, n = floats(10, 5), Variable("n", 1, 40).bind(6)
    weights = Tensor(table)

    def function(indices):
        return weights[indices] * 2, weights[indices].mean(0), indices[3]

    files = uopc.export(function, Tensor.zeros(n, dtype=dtypes.int32), path=net)
    program = Program(files)
    for count in 4, 17, 40:
        indices = random.integers(0, 10, count, np.int32)
        expected = [table[indices] * 2, table[indices].mean(0), np.array(indices[3])]
        program.check([indices], expected, [count])
    for count in -1, 0, 3, 41, 2**32 + 5:
        assert program.code([indices], expected, [count]) == BAD_SIZE
    assert program.code([indices + 10], expected, [40]) == BAD_INDEX
    assert program.code([indices], expected, [40], shortfall=1) == BAD_WORKSPACE
    assert program.code([indices[:0]], expected, [40]) == BAD_ARGUMENT
    good = files.weights.read_bytes()
    for bad in good[:-64], good + bytes(64), good[:70] + bytes([good[70] ^ 1]) + good[71:]:
        files.weights.write_bytes(bad)
        assert program.code([indices], expected, [40]) == BAD_WEIGHTS


def test_loops_sorting_and_shared_results(net):
    def function(x, same):
        last, rows = uopc.scan(lambda state, row: ((state + row).tanh(), state * 2), x[0], x)
        grown = uopc.while_loop(lambda v: v.sum() < 500, lambda v: v * 2, x[1].abs())
        pieces = Tensor.cat(*((x + i).realize() for i in range(70)), dim=1)
        return last, last, rows, grown, x.T, same, x[0].sort()[0], pieces, Tensor.full((2,), 3)

    example, inputs = Tensor(floats(5, 4)), [floats(5, 4), floats(5, 4)]
    files = uopc.export(TinyJit(function), example, example, path=net)
    Program(files).check(inputs, function(*map(Tensor, inputs)))


def blur_pipeline():
    x, y, xi, yi = map(Var, ["x", "y", "xi", "yi"])
    image, rows, blur = Param(dtypes.int32, 2, "image"), Func("rows"), Func("blur")
    rows[y, x] = image[y, x] + image[y, x + 1] + image.clamped(y, x + 2)
    blur[y, x] = (rows[y, x] + rows[y + 1, x] + rows[y + 2, x]) // 9
    blur.tile(x, y, xi, yi, 32, 8).vectorize(xi, 8).parallel(y)
    return image, rows.compute_root().vectorize(x, 8), blur, x


def test_pipeline(net):
    image, _, blur, _ = blur_pipeline()
    picture = random.integers(0, 255, (32, 51), np.int32)
    image.set(picture)  # which exporting leaves as it is
    files = uopc.export(blur, picture * 0, shape=(30, 50), path=net)
    Program(files).check([picture], [blur.realize((30, 50))], tolerance=0)


@pytest.mark.parametrize("is_fused", [False, True])
def test_pipeline_with_sizes_as_arguments(net, is_fused):
    image, rows, blur, x = blur_pipeline()
    if is_fused:
        rows.compute_at(blur, x)
    h, w = (Variable(name, 1, 200).bind(9) for name in "hw")
    out = Variable("out", 1, 198).bind(5)
    example = Tensor.zeros(h, w, dtype=dtypes.int32)
    program = Program(uopc.export(blur, example, shape=(out, w - 1), path=net))
    if is_fused:  # so nothing is stored, not even a copy of the input
        assert "net_WORKSPACE_BYTES(workers) ((size_t)64 +" in program.files.header.read_text()
    for height, width, wanted in (3, 2, 1), (41, 67, 30), (200, 200, 198):
        picture = random.integers(0, 255, (height, width), np.int32)
        image.set(picture)
        expected = blur.realize((wanted, width - 1)).numpy()
        program.check([picture], [expected], [height, width, wanted], tolerance=0)
    for sizes in (100, 200, 99), (2, 9, 1), (9, 1, 1), (201, 9, 1):
        assert program.code([picture], [expected], sizes) == BAD_SIZE


@pytest.mark.parametrize("example", ["unsharp_mask", "laplacian_pyramid", "bilateral_grid"])
def test_example_pipelines_with_sizes_as_arguments(net, example, monkeypatch):
    monkeypatch.syspath_prepend(folder := ROOT / "docs/examples/pipelines")
    image = Param(dtypes.float32, 3, "image")
    func = runpy.run_path(str(folder / f"{example}.py"))["pipeline"](image, by_hand=False)
    shape = 3, Variable("h", 2, 100).bind(9), Variable("w", 2, 100).bind(9)
    program = Program(uopc.export(func, Tensor.zeros(shape), shape=shape[-func.ndim :], path=net))
    for sizes in (2, 3), (37, 70):
        image.set(picture := random.random((3, *sizes), np.float32))
        program.check([picture], [func.realize(picture.shape[-func.ndim :])], sizes)


def test_short_axes_that_vary_are_not_compiled_in(net):
    image, (y, x, c) = Param(dtypes.int32, 3, "image"), map(Var, "yxc")
    rows, blur = Func("rows"), Func("blur")
    rows[y, x, c] = sum(image.clamped(y, x + d, c) for d in range(5))
    blur[y, x, c] = sum(rows[y + d, x, c] for d in range(5))
    shape = 200, 200, Variable("colours", 1, 4).bind(4)
    example = Tensor.zeros(shape, dtype=dtypes.int32)
    program = Program(uopc.export(blur, example, shape=shape, path=net))
    for colours in 1, 3, 4:
        image.set(picture := random.integers(0, 255, (200, 200, colours), np.int32))
        program.check([picture], [blur.realize(picture.shape)], [colours], tolerance=0)


def test_update_steps_with_sizes_as_arguments(net):
    values, x = Param(dtypes.uint8, 1, "values"), Var("x")
    counts, total, r = Func("counts"), Func("total"), RDom([(0, values.shape[0])])
    counts[x] = 0
    counts[values[r].cast(dtypes.int32)] += 1
    total[x] = counts[values.clamped(x).cast(dtypes.int32)]
    total[r] += total[(r - 1).maximum(0)] % 7
    n = Variable("n", 1, 1 << 20).bind(9)
    program = Program(uopc.export(total, Tensor.zeros(n, dtype=dtypes.uint8), shape=[n], path=net))
    for count in 1, 1000, 300_001:
        values.set(given := random.integers(0, 256, count, np.uint8))
        program.check([given], [total.realize(count)], [count], tolerance=0)


def test_onnx_from_the_command_line(net):
    onnx = optional.package("onnx")
    from uopc.onnx import InferenceSession

    make, model = onnx.helper, net.with_suffix(".onnx")
    weights = {"w": floats(16, 3, 3, 3), "v": floats(16 * 36, 64) / 30}
    graph = make.make_graph(
        [
            make.make_node("Conv", ["*/ x", "w"], ["c"]),
            make.make_node("Flatten", ["c"], ["f"]),
            make.make_node("Gemm", ["f", "v"], ["int"]),
        ],
        "g",
        [make.make_tensor_value_info("*/ x", 1, ["batch", 3, 8, 8])],
        [make.make_tensor_value_info("int", 1, ["batch", 64])],
        [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    onnx.save(make.make_model(graph), model)
    with pytest.raises(ValueError, match="'batch'"):
        uopc.export(model, path=net)
    files = uopc.export(model, floats(2, 3, 8, 8), path=net)
    assert "net_OUT0_COUNT 128" in files.header.read_text()
    subprocess.run(
        [sys.executable, "-m", "uopc", "export", model, "batch=1:4"], cwd=net.parent, check=True
    )
    program, session = Program(files), InferenceSession(model)
    for images in floats(1, 3, 8, 8), floats(3, 3, 8, 8):
        program.check([images], session.run(None, {"*/ x": images}), [len(images)])


def test_names_stay_names_and_exports_link_together(tmp_path):
    names = ["int", "*/ oops /*", "a\n#error", "t", "é\0\\", "$0 %s", "a-b", "a_b"]
    for i, name in enumerate(names[:3] + ['1é"', "uopc"]):
        inputs = {key: Tensor.ones(Variable(key.strip("é\0"), 1, 4).bind(2)) for key in names}
        uopc.export(
            lambda d: {k: v + 1 for k, v in d.items()}, inputs, path=tmp_path / f"m{i}", name=name
        )
    includes = "".join(f'#include "m{i}.h"\n' for i in range(5))
    (tmp_path / "main.c").write_text(includes + "int main(void) { return int_load(0, 0, 0); }\n")
    sources = ["main.c", *(f"m{i}.c" for i in range(5))]
    subprocess.run(
        ["gcc", "-std=c11", "-Wall", "-Werror", "-c", *sources], cwd=tmp_path, check=True
    )
    subprocess.run(["gcc", *tmp_path.glob("*.o"), "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == BAD_ARGUMENT
    symbols = subprocess.check_output(["nm", tmp_path / "m0.o"], text=True)
    assert not re.findall(r" [bBdDC] ", symbols)
    assert set(re.findall(r" U (\w+)", symbols)) <= {"memcpy", "memmove", "__stack_chk_fail"}


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * x.sum().item(), "read the value"),
        (lambda x: x + Tensor.rand(3, 3), "random numbers"),
        (lambda x: x.assign(x + 1), "assign"),
        (lambda x: x.svd()[1], "routine 'svd'"),
    ],
)
def test_refusals_name_the_cause(net, function, cause):
    with pytest.raises(JitError, match=f"exported code cannot .*{cause}"):
        uopc.export(function, floats(3, 3), path=net)
    assert not os.listdir(net.parent)


def test_a_refusal_says_where(net):
    def function(x):
        return x[x > 0]

    with pytest.raises(JitError) as caught:
        uopc.export(function, floats(3), path=net)
    assert "function" in [entry.name for entry in caught.traceback]


def test_a_failed_write_keeps_the_old_files(net, monkeypatch):
    files = uopc.export(lambda x: x + 1, floats(3), path=net)
    before, replace = [path.read_bytes() for path in files], os.replace

    def failing(source, destination):
        if Path(source).name == "new2":
            raise OSError("no space")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(OSError, match="no space"):
        uopc.export(lambda x: x * Tensor([1, 2]), floats(2), path=net)
    assert [path.read_bytes() for path in files] == before and len(os.listdir(net.parent)) == 3
