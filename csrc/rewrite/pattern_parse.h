// The pattern language of the built-in rule tables. docs/rules.rst describes it.
#pragma once

#include "rewrite/pattern.h"

// The names that a built-in pattern can capture, in the order of their slots.
#define CAPTURE_NAMES "xyzabcdgh"

void pattern_parse(const char *text, Pattern **slot);
