"""Reads the assembly that the CPU device prints."""

import re


def innermost_loops(listing):
    """The instructions of each loop that has no other inside it, one to a line."""
    lines = {int(at, 16): text for at, text in re.findall(r"^ *(\w+): +(.*)", listing, re.M)}
    jumps = [(at, re.fullmatch(r"(j\w+|b\.\w+) 0x(\w+)", text)) for at, text in lines.items()]
    spans = [(int(jump[2], 16), at) for at, jump in jumps if jump and int(jump[2], 16) <= at]
    return [
        "\n".join(text for at, text in lines.items() if top <= at <= end)
        for top, end in spans
        if not any(top <= inner < end for _, inner in spans)
    ]
