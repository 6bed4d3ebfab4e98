"""Compiles each cython_ext/NAME.pyx into mpips._kernels.NAME."""

import os
import re
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCES = Path("cython_ext")
CHECK_BOUNDS = os.environ.get("MPIPS_CHECK_BOUNDS") == "1"


def headers_of(source: Path) -> set[Path]:
    """Return the project's headers that ``source`` includes, directly or not."""
    named = {SOURCES / name for name in re.findall(r'"(\w+\.h)"', source.read_text())}
    direct = {header for header in named if header.exists()}
    return direct.union(*map(headers_of, direct))


extensions = [
    Extension(
        f"mpips._kernels.{source.stem}",
        [str(source)],
        include_dirs=[str(SOURCES)],
        depends=sorted(map(str, headers_of(source))),
        define_macros=[("_GNU_SOURCE", "1")],
        # Without fused multiply-adds every CPU and every clone computes the same bits.
        extra_compile_args=["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno"],
    )
    for source in sorted(SOURCES.glob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build",
        include_path=[str(SOURCES)],
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECK_BOUNDS,
            "initializedcheck": CHECK_BOUNDS,
            "wraparound": False,
            "cdivision": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
