#include "engine/plan/fit.h"

#include <stdlib.h>

enum { MOST_LENGTHS = 16 }; // that are tried as factors

typedef struct {
  const Outline *outline;
  const int64_t *samples;
  size_t sample_count;
  NumberFit *fit;
  Factor lengths[MOST_LENGTHS];
  size_t length_count;
} Fitter;

static int64_t sample_of(const Fitter *fitter, size_t sample, size_t number) {
  return fitter->samples[sample * fitter->outline->numbers.count + number];
}

// `unknowns` has the value of each. A product that is past 64 bits matches no number.
static Wide product_of(const Formula *formula, const int64_t *unknowns) {
  Wide product = formula->coefficient;
  for (const Factor *at = formula->factors; at < formula->factors + formula->factor_count; at++)
    if (__builtin_mul_overflow(product, (Wide)unknowns[at->unknown] + at->addend, &product))
      return (Wide)1 << 64;
  return product;
}

static Wide value_in_sample(const Fitter *fitter, const Formula *formula, size_t sample) {
  int64_t unknowns[MOST_UNKNOWNS];
  for (size_t i = 0; i < fitter->fit->unknown_count; i++)
    unknowns[i] = sample_of(fitter, sample, fitter->fit->unknowns[i]);
  return product_of(formula, unknowns);
}

static bool try_formula(Fitter *fitter, size_t number, Formula formula) {
  for (size_t sample = 0; sample < fitter->sample_count; sample++)
    if (value_in_sample(fitter, &formula, sample) != sample_of(fitter, sample, number))
      return false;
  fitter->fit->formulas[number] = formula;
  return true;
}

static bool try_multiple(Fitter *fitter, size_t number, Formula factors) {
  Wide product = value_in_sample(fitter, &factors, 0);
  factors.coefficient = product ? (int64_t)(sample_of(fitter, 0, number) / product) : 0;
  return try_formula(fitter, number, factors);
}

static bool try_products(Fitter *fitter, size_t number) {
  const Factor *all = fitter->lengths, *end = all + fitter->length_count;
  for (const Factor *a = all; a < end; a++)
    if (try_multiple(fitter, number, (Formula){1, {*a}, 1, false})) return true;
  for (const Factor *a = all; a < end; a++)
    for (const Factor *b = a; b < end; b++) {
      if (try_multiple(fitter, number, (Formula){1, {*a, *b}, 2, false})) return true;
      for (const Factor *c = b; c < end; c++)
        if (try_multiple(fitter, number, (Formula){1, {*a, *b, *c}, 3, false})) return true;
    }
  return false;
}

// A literal can only equal another, and only an offset can follow an offset.
static bool try_shifts(Fitter *fitter, size_t number) {
  const Number *numbers = fitter->outline->numbers.items, *own = &numbers[number];
  for (size_t i = 0; i < fitter->fit->unknown_count; i++) {
    const Number *other = &numbers[fitter->fit->unknowns[i]];
    if (other->dtype != own->dtype ||
        (other->kind != own->kind && (number_is_literal(*own) || other->kind != NUMBER_LENGTH)))
      continue;
    int64_t addend = number_is_literal(*own) ? 0
                                             : sample_of(fitter, 0, number) -
                                                   sample_of(fitter, 0, fitter->fit->unknowns[i]);
    if (try_formula(fitter, number, (Formula){1, {{(uint8_t)i, addend}}, 1, false})) return true;
  }
  return false;
}

static bool fit_number(Fitter *fitter, size_t number) {
  NumberFit *fit = fitter->fit;
  const Number *own = &fitter->outline->numbers.items[number];
  if (!number_is_literal(*own) && try_products(fitter, number)) return true;
  if (!try_shifts(fitter, number)) {
    if (fit->unknown_count == MOST_UNKNOWNS) return false;
    fit->formulas[number] = (Formula){1, {{(uint8_t)fit->unknown_count, 0}}, 1, false};
    fit->unknowns[fit->unknown_count++] = number;
  }
  if (own->kind == NUMBER_LENGTH && fitter->length_count < MOST_LENGTHS)
    fitter->lengths[fitter->length_count++] = fit->formulas[number].factors[0];
  return true;
}

// Lengths first, from the shortest, since the rest are made of those.
static int compare_numbers(const void *a, const void *b) {
  const Number *first = *(const Number *const *)a, *second = *(const Number *const *)b;
  if (first->kind != second->kind) return first->kind > second->kind ? -1 : 1;
  if (first->kind == NUMBER_LENGTH && first->value != second->value)
    return first->value < second->value ? -1 : 1;
  return (first > second) - (first < second);
}

bool fit_numbers(NumberFit *fit, const Outline *outline, const int64_t *samples, size_t count) {
  Fitter fitter = {outline, samples, count, fit, .length_count = 0};
  LIST(const Number *) varying = {0};
  fit->unknown_count = 0;
  for (size_t i = 0; i < outline->numbers.count; i++) {
    if (try_formula(&fitter, i, (Formula){.coefficient = samples[i]})) continue;
    if (outline->numbers.items[i].kind == NUMBER_CAPACITY)
      fit->formulas[i] = (Formula){.is_free = true};
    else
      LIST_PUSH(varying, &outline->numbers.items[i]);
  }
  if (varying.count) qsort(varying.items, varying.count, sizeof(const Number *), compare_numbers);
  for (size_t i = 0; i < varying.count; i++)
    if (!fit_number(&fitter, (size_t)(varying.items[i] - outline->numbers.items))) return false;
  return true;
}

bool fit_explains(const NumberFit *fit, const Outline *outline) {
  int64_t unknowns[MOST_UNKNOWNS];
  for (size_t i = 0; i < fit->unknown_count; i++)
    unknowns[i] = outline->numbers.items[fit->unknowns[i]].value;
  for (size_t i = 0; i < outline->numbers.count; i++)
    if (!fit->formulas[i].is_free &&
        product_of(&fit->formulas[i], unknowns) != outline->numbers.items[i].value)
      return false;
  return true;
}

Arg *fitted_numbers(const NumberFit *fit, const Outline *outline, UOp *const *unknowns) {
  Arg *numbers = SCRATCH(Arg, outline->numbers.count);
  for (size_t i = 0; i < outline->numbers.count; i++) {
    const Formula *formula = &fit->formulas[i];
    if (number_is_literal(outline->numbers.items[i])) {
      if (formula->factor_count) numbers[i] = arg_uop(unknowns[formula->factors[0].unknown]);
    } else if (!formula->is_free) {
      numbers[i] = arg_int(formula->coefficient);
      for (const Factor *at = formula->factors; at < formula->factors + formula->factor_count; at++)
        numbers[i] = size_mul(size_add(size_from_uop(unknowns[at->unknown]), arg_int(at->addend)),
                              numbers[i]);
    }
  }
  return numbers;
}
