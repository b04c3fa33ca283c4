#include "tensor/graph/custom.h"

#include "tensor/graph/arithmetic.h"
#include "tensor/graph/body.h"
#include "tensor/graph/formula.h"
#include "tensor/graph/lift.h"
#include "tensor/graph/region.h"

enum { VALUE_COUNT = 2, PARAMETERS, RESULTS, ITEM_COUNT }; // of the arg, after a formula's own

bool is_custom(const UOp *node) { return node->op == OP_FORMULA && formula_is(node, "custom"); }
bool is_custom_output(const UOp *node) {
  return node->op == OP_FORMULA && formula_is(node, "custom output") && node->source_count == 2;
}

static UOpList listed(UOp *marker, uint32_t item) {
  Arg sink = arg_is_tuple(marker->arg, ITEM_COUNT) ? arg_item(marker->arg, item) : NO_ARG;
  if (sink.kind != ARG_UOP) fail(ERROR_VALUE, "a rule needs its parameters and results as SINKs");
  for (uint32_t i = 0; i < sink.uop->source_count; i++) tensor_info(sink.uop->src[i]);
  return (UOpList){sink.uop->src, sink.uop->source_count, sink.uop->source_count};
}

CustomRule custom_rule_of(UOp *marker) {
  CustomRule rule = {.parameters = listed(marker, PARAMETERS), .results = listed(marker, RESULTS)};
  rule.value_count = (size_t)arg_item(marker->arg, VALUE_COUNT).integer;
  if (rule.value_count > rule.parameters.count ||
      rule.parameters.count + rule.results.count != marker->source_count)
    fail(ERROR_VALUE, "a rule needs a source for each of its parameters and results");
  return rule;
}

UOp *custom_marker(CustomRule rule, UOp *const *sources) {
  Arg arg = TUPLE(arg_string("custom"), arg_int(0), arg_int((int64_t)rule.value_count),
                  arg_uop(uop_sink(rule.parameters.items, rule.parameters.count)),
                  arg_uop(uop_sink(rule.results.items, rule.results.count)));
  return uop_new(OP_FORMULA, sources[0]->dtype, sources, rule.parameters.count + rule.results.count,
                 arg);
}

UOp *custom_output(UOp *marker, size_t number) {
  return formula_marker("custom output", 0, marker->src[number], &marker, 1);
}

size_t custom_output_number(UOp *output) {
  const UOp *marker = output->src[1];
  for (uint32_t i = 0; is_custom(marker) && i < marker->source_count; i++)
    if (marker->src[i] == output->src[0]) return i;
  fail(ERROR_VALUE, "a rule's result must be one of its values");
}

UOp **custom_gradients(UOp *marker, UOp *const *given) {
  CustomRule rule = custom_rule_of(marker);
  Lifter lifter = {0};
  for (size_t i = 0; i < rule.parameters.count; i++) {
    UOp *outer = i >= rule.value_count ? marker->src[i + rule.results.count]
                 : given[i]            ? given[i]
                                       : number(marker->src[i], 0);
    lifter_add(&lifter, rule.parameters.items[i], outer, false);
  }
  UOp **parts = SCRATCH(UOp *, marker->source_count);
  for (size_t i = 0; i < rule.results.count; i++)
    parts[rule.value_count + i] = lifted(&lifter, rule.results.items[i]);
  return parts;
}

typedef struct {
  UOpList arguments, sources;
  TraceRule *trace;
  void *data;
} Tracing;

// A rule may use its own function, whose rule is then traced inside it, and so on.
enum { HIGHEST_ORDER = 3 };
static _Thread_local int rules_under_way;
static void end_rule(void *before) { rules_under_way = *(int *)before; }

static void trace_rule(Loop *body, void *data) {
  Tracing *tracing = data;
  UOpList given = {0};
  for (size_t i = 0; i < body->scanned.count; i++) LIST_PUSH(given, body->scanned.items[i].inner);
  int *before = SCRATCH(int, 1);
  *before = rules_under_way++;
  defer(end_rule, before);
  UOp **gradients = tracing->trace(given.items, tracing->data);
  end_rule(before);
  for (size_t i = 0; i < tracing->arguments.count; i++) {
    UOp *argument = tracing->arguments.items[i], *gradient = gradients[i];
    if (!gradient || !dtype_is_float(argument->dtype)) continue;
    if (!tensors_alike_in_shape(gradient, argument))
      fail(ERROR_VALUE, "a custom gradient of shape %s does not suit its argument of shape %s",
           tensor_shape_string(gradient), tensor_shape_string(argument));
    gradient = tensor_convert(gradient, OP_CAST, argument->dtype);
    LIST_PUSH(body->rows, tensor_copy_to(gradient, tensor_device(argument)));
    LIST_PUSH(tracing->sources, argument);
  }
}

static UOpList apart_from(UOpList values, UOpList arguments) {
  Region region = {0};
  Map copies = {0};
  for (UOp **argument = arguments.items; argument < arguments.items + arguments.count; argument++) {
    region_add_input(&region, *argument);
    map_set(&copies, *argument, tensor_mark(*argument, OP_DETACH));
  }
  UOpList apart = {0};
  for (size_t i = 0; i < values.count; i++)
    LIST_PUSH(apart, tensor_mark(region_copy(&region, values.items[i], &copies), OP_ALIAS));
  return apart;
}

static UOp *traced_marker(UOpList values, Tracing *tracing) {
  Loop body = {.trips = arg_int(1)};
  CustomRule rule = {.value_count = values.count};
  for (size_t i = 0; i < values.count; i++) {
    LIST_PUSH(rule.parameters, parameter_like(values.items[i]));
    LIST_PUSH(body.scanned, (LoopInput){.inner = LIST_LAST(rule.parameters)});
    LIST_PUSH(tracing->sources, values.items[i]);
  }
  trace_body(&body, trace_rule, tracing);
  for (size_t i = 0; i < body.fixed.count; i++) {
    LIST_PUSH(rule.parameters, body.fixed.items[i].inner);
    LIST_PUSH(tracing->sources, body.fixed.items[i].outer);
  }
  // A copy, since the program may have some of the traced nodes too.
  Lifter lifter = {0};
  for (size_t i = 0; i < rule.parameters.count; i++)
    lifter_add(&lifter, rule.parameters.items[i], rule.parameters.items[i], false);
  for (size_t i = 0; i < body.rows.count; i++)
    LIST_PUSH(rule.results, lifted(&lifter, body.rows.items[i]));
  return custom_marker(rule, tracing->sources.items);
}

UOp **tensor_with_custom_rule(UOpList values, UOpList arguments, TraceRule *trace, void *data) {
  if (!values.count) return NULL;
  values = apart_from(values, arguments);
  UOp *marker = rules_under_way < HIGHEST_ORDER
                    ? traced_marker(values, &(Tracing){arguments, .trace = trace, .data = data})
                    : NULL;
  for (size_t i = 0; i < values.count; i++)
    values.items[i] = formula_result(marker ? custom_output(marker, i)
                                            : formula_marker("untraced custom", 0, values.items[i],
                                                             arguments.items, arguments.count));
  return values.items;
}
