"""Builds the C core. Everything else about the package is in pyproject.toml."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = [
    "-std=c11",
    *([] if "-O" in os.environ.get("CFLAGS", "") else ["-O2"]),
    "-Wall",
    "-Wextra",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    # Folding must round a product before adding to it, whatever the host can fuse.
    "-ffp-contract=off",
]


class ParallelBuild(build_ext):
    """Compiles the files of the one extension side by side."""

    def run(self) -> None:
        if self.editable_mode:  # make keeps the objects, and knows which are out of date
            subprocess.run(["make", f"-j{os.cpu_count()}", f"PYTHON={sys.executable}"], check=True)
        else:
            super().run()

    def build_extension(self, ext: Extension) -> None:
        ext.define_macros.append(("UOPC_VERSION", f'"{self.distribution.get_version()}"'))
        compile_files = self.compiler.compile

        def compile_each(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda path: compile_files([path], **options)[0], sources))

        self.compiler.compile = compile_each
        super().build_extension(ext)


def core_files(*suffixes: str) -> list[str]:
    return sorted(str(path) for path in Path("csrc").rglob("*") if path.suffix in suffixes)


core = Extension(
    "uopc._core",
    sources=core_files(".c"),
    depends=core_files(".h", ".def", ".rules"),
    include_dirs=["csrc"],
    define_macros=[("_GNU_SOURCE", "1")],
    libraries=["m", "dl", "pthread"],
    extra_compile_args=[*FLAGS, "-isystem", numpy.get_include()],
)

setup(ext_modules=[core], cmdclass={"build_ext": ParallelBuild})
