"""Seeded random checks. Each takes a seed and a device, and raises if it finds a fault.

test_properties.py runs a few seeds of each; `python -m properties` in tests/ runs them for longer.
"""

from .byte_products import check_byte_products
from .contractions import check_contractions, check_staging
from .control import check_control_flow
from .convolutions import check_convolutions, check_transposes
from .differential import check_against_numpy
from .families import check_families
from .funcs import check_compute_at, check_default_schedules, check_funcs
from .graphs import check_graphs, check_index_arithmetic
from .growth import check_growth
from .outputs import check_outputs
from .programs import check_schedules, check_tensor_program
from .rows import check_placements, check_rows
from .symbolic_views import check_symbolic_views
from .updates import check_replays, check_updates
from .variables import check_variable_schedules, check_variables
from .views import check_views

CHECKS = [
    check_graphs,
    check_index_arithmetic,
    check_views,
    check_symbolic_views,
    check_tensor_program,
    check_schedules,
    check_against_numpy,
    check_contractions,
    check_staging,
    check_byte_products,
    check_convolutions,
    check_transposes,
    check_rows,
    check_placements,
    check_outputs,
    check_families,
    check_variables,
    check_variable_schedules,
    check_updates,
    check_replays,
    check_control_flow,
    check_funcs,
    check_compute_at,
    check_default_schedules,
    check_growth,
]


def suits(check, device):
    """The interpreter joins no kernels, and would take long over so many rows."""
    return check not in (check_rows, check_placements, check_outputs) or device != "INTERP"
