"""The public names and keywords of tinygrad's tensors and types, and why some are left out."""

import inspect

import optional
import pytest

import uopc

tinygrad = optional.package("tinygrad")

LEFT_OUT = {
    "alu ufix usum uprod random_bits invalids as_param call callify": "Steps of its own graph",
    "schedule_linear linear_with_vars": "Its schedule; ours is schedule()",
    "image_conv2d image_dot": "They need image dtypes; conv2d() and dot() give their values",
    "keccak hash": "hashlib has hashes",
    "decode_hevc_frame": "It drives a GPU's video decoder",
    "fp8e4m3 fp8e4m3fnuz fp8e5m2 fp8e5m2fnuz fp8s fp8_ocp fp8_fnuz": "No 8-bit floats",
    "weakint weakfloat weaks": "A tensor's dtype does not depend on its use",
    "new priority const": "Types are fixed, and compare with <; dtypes.as_const() converts",
    "realize(do_update_stats)": "Every kernel is counted",
}


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    names = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return names - {"self"}, any(p.kind is p.VAR_KEYWORD for p in parameters)


def public(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def excused():
    return {name for names in LEFT_OUT for name in names.split()}


@pytest.mark.parametrize("path", ["Tensor", "dtypes", "dtypes.float32"])
def test_names(path):
    theirs, ours = (eval(path, vars(package)) for package in (tinygrad, uopc))
    assert {name for name in public(theirs) if not hasattr(ours, name)} - excused() == set()


def test_keywords():
    lacking = set()
    for name in public(tinygrad.Tensor) & public(uopc.Tensor):
        if inspect.isroutine(method := getattr(tinygrad.Tensor, name)):
            ours, takes_any = keywords(getattr(uopc.Tensor, name))
            if not takes_any:
                lacking |= {f"{name}({keyword})" for keyword in keywords(method)[0] - ours}
    assert lacking - excused() == set()
