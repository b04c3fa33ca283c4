// Explaining how the numbers of graphs with one form differ, by as few unknowns as will do.
//
// A fit is only a guess at what the next such graph will be, and each is compared with it in full.
// What it gains is that a stride is known to be a product of lengths, as a schedule needs.
#pragma once

#include "engine/plan/outline.h"

enum { MOST_UNKNOWNS = 12, MOST_FACTORS = 3, MOST_SAMPLES = 2 * MOST_UNKNOWNS };

typedef struct {
  uint8_t unknown;
  int64_t addend;
} Factor;

// `coefficient` times the factors. A capacity that varies is free, and may be anything.
typedef struct {
  int64_t coefficient;
  Factor factors[MOST_FACTORS];
  uint8_t factor_count;
  bool is_free;
} Formula;

typedef struct {
  Formula *formulas;                             // for each number
  size_t unknowns[MOST_UNKNOWNS], unknown_count; // the number that gives each its value
} NumberFit;

// `samples` has the values of `outline`'s numbers for some graphs, one after another. Fills in
// `fit->formulas`, or returns false if there would be too many unknowns.
bool fit_numbers(NumberFit *fit, const Outline *outline, const int64_t *samples, size_t count);
bool fit_explains(const NumberFit *fit, const Outline *outline);
// The numbers for fill_outline(), given an expression for each unknown.
Arg *fitted_numbers(const NumberFit *fit, const Outline *outline, UOp *const *unknowns);
