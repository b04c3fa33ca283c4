// Steps that change some elements of a Func after its definition, and the domains that they run
// over.
//
// Each step is a Source. The host's Func always holds the last, which reads the one before it. Its
// value is a SINK of pairs: a READ of an element, and what that becomes. All are stored at once.
//
// A domain is an input that is never set. Its coordinates are READs of its sizes, by which an
// expression knows the whole domain, until a step or a reduction replaces them with Vars.
#pragma once

#include "func/source.h"

// Each index is a Var plus where it starts, innermost first.
void domain_define(Source *domain, UOpList vars, UOpList starts);
void domain_restrict(Source *domain, UOp *condition);
// NULL unless the node is a coordinate of a domain.
Source *domain_of(const UOp *node);
// The Var that counts a coordinate. Any other node is returned as it is.
UOp *domain_var(UOp *node);
// Of a Var that has an extent: one past the last coordinate that it counts, as an int64. NULL
// unless it is a domain's.
UOp *domain_end(const UOp *var);
// For reduce_over(), when `vars` are coordinates. Replaces them, and returns the value to reduce.
UOp *over_domain(Op op, UOp *value, UOpList *vars);

// Moves what the Func holds to the blank source `earlier`, and gives it a step that reads that.
void source_update(Source *func, Arg earlier, UOpList pairs);
// Of an update that commutes: the element becomes `op` of itself and `term`, where `condition`
// holds.
typedef struct {
  Op op;
  UOp *term, *condition;
} Fold;
Fold fold_of(const UOp *pairs);
// 0 is the definition. NULL if there is no such step.
Source *source_step(Source *func, int64_t number);
static inline const Source *source_definition(const Source *step) {
  while (step->previous) step = step->previous;
  return step;
}
