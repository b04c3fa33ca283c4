// Gradients that the program states itself.
//
// A rule is a traced body from the gradients of some values to those of some arguments. It is the
// arg of a marker, FORMULA(values..., arguments..., what else the body reads...), and each result
// is FORMULA(one of the values, that marker). So the rule is applied once, to whole gradients.
#pragma once

#include "tensor/graph/loop.h"

typedef struct {
  size_t value_count;
  UOpList parameters; // the gradient of each value, and then what else the body reads
  UOpList results;    // the gradient of each argument
} CustomRule;

// Gives the gradient of each argument, or NULL, from `given`, which has that of each value.
typedef UOp **TraceRule(UOp *const *given, void *data);
// The same float values, whose gradients reach the arguments only by the rule, and anything else
// that they were computed from as usual. Each argument is an ALIAS that nothing older has read.
UOp **tensor_with_custom_rule(UOpList values, UOpList arguments, TraceRule *trace, void *data);

bool is_custom(const UOp *node);
bool is_custom_output(const UOp *node);
// Fails unless the marker is well formed.
CustomRule custom_rule_of(UOp *marker);
UOp *custom_marker(CustomRule rule, UOp *const *sources);
UOp *custom_output(UOp *marker, size_t number);
size_t custom_output_number(UOp *output);

// The gradient of each of the marker's sources, or NULL, given that of each value, or NULL.
UOp **custom_gradients(UOp *marker, UOp *const *given);
