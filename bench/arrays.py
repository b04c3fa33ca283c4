"""A round size and two that no vector width divides, beside NumPy and tinygrad, in float32.

Each time is from the Python expression to its result in memory, with warm caches.
"""

from __future__ import annotations

from report import command_line, report
from workloads import elementwise, matmul, sum_of_squares

LENGTHS = 10_000_000, 9_999_991, 10_000_019
PRODUCTS = (1024, 1024, 1024), (1021, 1021, 1021), (1031, 1009, 1025)

WORKLOADS = [
    # tinygrad's sums of a prime number of terms are off by more than a thousandth.
    workload.beside("NumPy", "tinygrad")._replace(peers_leeway=500)
    for workload in (
        *map(elementwise, LENGTHS),
        *map(sum_of_squares, LENGTHS),
        *(matmul(*lengths) for lengths in PRODUCTS),
    )
]

if __name__ == "__main__":
    report(WORKLOADS, command_line(__doc__).parse_args())
