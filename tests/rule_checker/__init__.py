"""Holds every rule to what its table promises. docs/rules.rst says how.

check.py       what is tried on each rule
instances.py   nodes made to match a pattern
expressions.py random operands for them
evaluate.py    what a graph computes, in NumPy
prove.py       the same for z3
numbers.py     the values of each dtype
"""

from .check import Broken, NeverFires, Subject, builtin_subjects, check_rule

__all__ = ["Broken", "NeverFires", "Subject", "builtin_subjects", "check_rule"]
