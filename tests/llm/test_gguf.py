"""GGUF files, which the gguf package writes and is the oracle for."""

import struct
import tracemalloc

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value
from language_models import write_gguf
from numpy.testing import assert_array_equal

from uopc import GlobalCounters, Tensor
from uopc.llm.formats import FORMATS
from uopc.llm.gguf import ggml_data_to_tensor, gguf_load

PLAIN = {"I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8", "F64": "f8"}
ROWS = np.arange(64, dtype=np.float32).reshape(2, 32)


def random_blocks(kind, *shape):
    size = gguf.GGML_QUANT_SIZES[kind][1]
    return np.random.default_rng(kind).integers(0, 256, (*shape[:-1], shape[-1] * size), np.uint8)


def bits(array):
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), np.nan, array)
    return array.view(f"u{array.itemsize}")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", [Type(n) for n in FORMATS], ids=lambda kind: kind.name)
def test_each_format_has_the_oracles_bits(kind, tmp_path, device):
    data = random_blocks(kind, 2, 3, 7)
    is_plain = kind.name in PLAIN
    expected = data.view(PLAIN[kind.name]) if is_plain else gguf.quants.dequantize(data, kind)
    loaded = gguf_load(write_gguf(tmp_path / "a.gguf", tensors={"w": (data, kind)}))[1]["w"]
    direct = ggml_data_to_tensor(Tensor(np.append(data, data)), expected.size, kind.value)
    length = gguf.GGML_QUANT_SIZES[kind][0]
    assert loaded.shape == expected.shape and direct.shape == (
        (42, length) if length > 1 else (42,)
    )
    for tensor in loaded, direct.reshape(loaded.shape):
        assert_array_equal(bits((tensor if is_plain else tensor.float()).numpy()), bits(expected))


@pytest.fixture
def sample(tmp_path):
    metadata = {"words": ["a", "", "日本\0語"], "nested": [[1, 2], [3]], "general.alignment": 64}
    tensors = {"plain": ROWS, "blocks": (random_blocks(Type.Q4_0, 2, 1), Type.Q4_0), "last": ROWS}
    return write_gguf(tmp_path / "a.gguf", metadata, tensors)


@pytest.mark.parametrize("version", [2, 3])
def test_metadata_of_each_type(version, tmp_path):
    values = {f"UINT{n}": 2**n - 1 for n in (8, 16, 32, 64)}
    values |= {f"INT{n}": -(2 ** (n - 1)) for n in (8, 16, 32, 64)}
    values |= {"FLOAT32": 1.5, "FLOAT64": 0.1, "BOOL": True, "STRING": "né\0e"}
    metadata = {name: (value, Value[name]) for name, value in values.items()}
    metadata |= {
        f"{name}s": ([value] * 3, Value.ARRAY, Value[name]) for name, value in values.items()
    }
    path = write_gguf(tmp_path / "a.gguf", metadata)
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + path.read_bytes()[8:])
    expected = {
        "general.architecture": "llama",
        **values,
        **{f"{n}s": [v] * 3 for n, v in values.items()},
    }
    assert repr(gguf_load(path)) == repr((expected, {}))


def test_a_path_a_name_and_bytes_give_the_same(sample):
    for source in sample, str(sample), Tensor(sample), Tensor(sample.read_bytes()):
        metadata, tensors = gguf_load(source)
        assert metadata["words"] == ["a", "", "日本\0語"] and metadata["nested"] == [[1, 2], [3]]
        assert_array_equal(tensors["last"].numpy(), ROWS)


def test_nothing_is_copied_or_computed(tmp_path):
    data = gguf.quants.quantize(np.ones((2048, 2048), np.float32), Type.Q8_0)
    path = write_gguf(tmp_path / "a.gguf", tensors={"q": (data, Type.Q8_0), "f": np.ones(1 << 20)})
    before = GlobalCounters.mem_used, GlobalCounters.kernel_count
    tracemalloc.start()
    tensors = gguf_load(path)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert GlobalCounters.kernel_count == before[1]
    assert peak + GlobalCounters.mem_used - before[0] < 1 << 20
    assert tensors["f"].sum().item() == 1 << 20


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_splits(small_first_shard, tmp_path):
    tensors = {f"t{n}": ROWS + n for n in range(5)}
    write_gguf(
        tmp_path / "m.gguf",
        {"a": 1},
        tensors,
        split_max_tensors=2,
        small_first_shard=small_first_shard,
    )
    paths = sorted(tmp_path.iterdir())
    for path in paths:
        metadata, loaded = gguf_load(path)
        assert metadata["a"] == 1
        assert {n: t.tolist() for n, t in loaded.items()} == {
            n: t.tolist() for n, t in tensors.items()
        }
    with pytest.raises(ValueError, match="a tensor is one of . splits"):
        gguf_load(Tensor(paths[0]))
    paths[1].write_bytes(paths[1].read_bytes().replace(b"t0", b"t4").replace(b"t2", b"t4"))
    with pytest.raises(ValueError, match="lack or repeat tensors"):
        gguf_load(paths[0])
    paths[1].write_bytes(paths[2].read_bytes())
    with pytest.raises(ValueError, match="is not split 2 of"):
        gguf_load(paths[0])
    paths[1].unlink()
    with pytest.raises(FileNotFoundError, match=f"{paths[1].name} is missing"):
        gguf_load(paths[0])
    with pytest.raises(ValueError, match="path that ends like"):
        gguf_load(paths[0].rename(tmp_path / "renamed.gguf"))


@pytest.mark.parametrize("kind", [k for k in Type if k not in FORMATS], ids=lambda kind: kind.name)
def test_an_unsupported_quantisation_is_named(kind, tmp_path):
    path = write_gguf(tmp_path / "a.gguf", tensors={"w": (random_blocks(kind, 1, 1), kind)})
    # A later release of the package may know more of them.
    with pytest.raises(
        ValueError, match=f"w is {kind.name if kind <= 41 else ''}.*supported.*Q4_K"
    ):
        gguf_load(path)


def header(tensors, entries, rest=b"", version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, entries) + rest + bytes(512)


def text(value):
    return struct.pack("<Q", len(value)) + value


def place(name, kind, offset, *shape):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


DAMAGED = {
    "it is empty": b"",
    "not GGUF": b"PK\3\4" + bytes(100),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "version 1": header(0, 0, version=1),
    f"claims {2**60} tensors": header(2**60, 0),
    f"claims {2**40} entries": header(0, 2**40),
    f"claims {2**63} items": header(0, 1, text(b"k") + struct.pack("<IIQ", 9, 8, 2**63)),
    "claims 99 axes": header(1, 0, place(b"w", 0, 0, *[1] * 99)),
    "a string has no end": header(0, 1, struct.pack("<Q", 2**64 - 1)),
    "has '' twice": header(2**24, 2**24),
    "unknown type 13": header(0, 1, text(b"k") + struct.pack("<I", 13)),
    "w is of the unknown type 999": header(1, 0, place(b"w", 999, 0, 32)),
    "not whole blocks of Q4_0": header(1, 0, place(b"w", 2, 0, 33)),
    "truncated: w needs": header(1, 0, place(b"w", 0, 0, 2**63, 2**63)),
    "b overlaps": header(2, 0, place(b"a", 0, 0, 16) + place(b"b", 0, 32, 16)),
    "alignment of 0": header(0, 1, text(b"general.alignment") + struct.pack("<II", 4, 0)),
    "nested too deeply": header(0, 1, text(b"k") + b"\x09\0\0\0" + struct.pack("<IQ", 9, 1) * 9999),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_the_cause_is_named(cause, tmp_path):
    (path := tmp_path / "bad.gguf").write_bytes(DAMAGED[cause])
    with pytest.raises(ValueError, match=f"bad.gguf as GGUF: .*{cause}"):
        gguf_load(path)


def test_a_big_endian_file_is_refused(tmp_path):
    with pytest.raises(ValueError, match="big-endian"):
        gguf_load(write_gguf(tmp_path / "a.gguf", endianess=gguf.GGUFEndian.BIG))


def test_data_that_does_not_suit_is_refused():
    data = Tensor(bytes(34))
    for arguments, cause in [
        ((data, 64, 8), "need 68 bytes"),
        ((data, -1, 0), "-1 values"),
        ((data, 16, 8), "whole blocks"),
        ((data, 256, 10), "Q2_K"),
        ((data.int(), 32, 8), "uint8"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ggml_data_to_tensor(*arguments)


def test_every_truncation_is_noticed(sample):
    data = sample.read_bytes()
    for length in range(4, len(data)):
        with pytest.raises(ValueError, match="it is truncated: "):
            gguf_load(Tensor(data[:length]))


def test_a_damaged_header_gives_tensors_or_a_value_error(sample):
    random, data, refused = np.random.default_rng(0), np.fromfile(sample, np.uint8), 0
    for _ in range(2000):
        damaged = data.copy()
        for at in random.integers(0, 400, random.integers(1, 4)):
            damaged[at] = random.choice([0, 1, 2, 8, 9, 255, random.integers(256)])
        try:
            tensors = gguf_load(Tensor(damaged))[1]
        except ValueError as error:
            assert str(error).startswith("cannot read the tensor as GGUF")
            refused += 1
        else:
            assert all(t.float().numpy().shape == t.shape for t in tensors.values())
    assert 1000 < refused < 2000
