#include "tensor/shape/variables.h"

#include "ir/build.h"

static UOp *replaced(UOp *original, UOp *copy, void *context) {
  Rebinder *rebinder = context;
  if (original->op != OP_BIND && original->op != OP_DEFINE_VAR) return copy;
  UOp *replacement = map_get(&rebinder->done, original);
  if (!replacement && original->op == OP_DEFINE_VAR) return copy;
  if (replacement) return replacement;
  replacement = rebinder->replace(rebinder, original);
  map_set(&rebinder->done, original, replacement);
  LIST_PUSH(rebinder->binds, original);
  LIST_PUSH(rebinder->replacements, replacement);
  return replacement;
}

UOp *rebind(Rebinder *rebinder, UOp *expression) {
  if (!expression->source_count && expression->op != OP_DEFINE_VAR) return expression;
  UOp *known = map_get(&rebinder->done, expression);
  if (!known)
    map_set(&rebinder->done, expression, known = graph_map(expression, replaced, rebinder));
  return known;
}

Box *rebind_tracker(Rebinder *rebinder, Box *tracker) {
  if (tracker_is_known(tracker)) return tracker;
  Box *known = map_get(&rebinder->done, tracker);
  if (known) return known;
  known = tracker_map(tracker, replaced, rebinder);
  map_set(&rebinder->done, tracker, known);
  return known;
}

UOp *free_variable(Rebinder *rebinder, UOp *bind) {
  UOp *variable = bind->src[0];
  for (size_t i = 0; i < rebinder->binds.count; i++)
    if (rebinder->binds.items[i]->src[0] == variable && variable->arg.kind == ARG_TUPLE)
      return uop_variable(
          variable->dtype,
          arg_string(format_string("%s#%zu", uop_name(variable), rebinder->binds.count)),
          arg_item(variable->arg, 1), arg_item(variable->arg, 2));
  return variable;
}

Rebinder rebinder_of_variables(const Map *replacements) {
  Rebinder rebinder = {.replace = free_variable};
  for (size_t i = 0; i < replacements->capacity; i++)
    if (replacements->entries[i].key)
      map_set(&rebinder.done, replacements->entries[i].key, replacements->entries[i].value);
  return rebinder;
}
