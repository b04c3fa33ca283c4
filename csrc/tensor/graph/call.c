#include "tensor/graph/call.h"

#include "ir/build.h"
#include "ir/verify.h"
#include "tensor/graph/placeholders.h"

Arg call_rebound(Arg arg, Rebinder *rebinder) {
  const Box *values = arg_item(arg, CALL_VALUES).box;
  Arg *rebound = SCRATCH(Arg, values->count);
  for (uint32_t i = 0; i < values->count; i++)
    rebound[i] = i % 2 ? arg_uop(rebind(rebinder, values->items[i].uop)) : values->items[i];
  return TUPLE(arg_item(arg, CALL_KERNEL), arg_item(arg, CALL_UPDATES),
               arg_tuple(rebound, values->count), arg_item(arg, CALL_OUTPUT));
}

UOp *call_sibling(UOp *call, uint32_t output) {
  Arg items[CALL_TRACED + 1];
  memcpy(items, call->arg.box->items, call->arg.box->count * sizeof(Arg));
  items[CALL_OUTPUT] = arg_int(output);
  return uop_new(OP_CALL, call->src[output]->dtype, call->src, call->source_count,
                 arg_tuple(items, call->arg.box->count));
}

static UOp *parameter(DType dtype, int64_t number) {
  return uop_new(OP_DEFINE_GLOBAL, dtype, NULL, 0, arg_int(number));
}

static UOp *renumbered(UOp *original, UOp *copy, void *places) {
  if (original->op != OP_DEFINE_GLOBAL) return copy;
  return parameter(copy->dtype, map_get_index(places, parameter(DT_VOID, copy->arg.integer)));
}

UOp *with_parameters_in_order(UOp *kernel, const int64_t *numbers, size_t count) {
  size_t in_place = 0;
  while (in_place < count && numbers[in_place] == (int64_t)in_place) in_place++;
  if (in_place == count) return kernel;
  Map places = {0};
  for (size_t i = 0; i < count; i++) map_set_index(&places, parameter(DT_VOID, numbers[i]), i);
  return graph_map(kernel, renumbered, &places);
}

typedef enum { UNUSED, READ, WRITTEN } Access;

static Access *accesses_of(UOp *sink, UOp *const *tensors, size_t count) {
  Access *accesses = SCRATCH(Access, count);
  Order order = toposort(sink);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    verify_node(node, ERROR_TYPE);
    if (node->op == OP_STORE && node->src[0]->op != OP_INDEX)
      fail(ERROR_VALUE, "a custom kernel must store through an INDEX");
    UOp *pointer = node->op == OP_STORE ? node->src[0]->src[0] : node;
    if (pointer->op != OP_DEFINE_GLOBAL) continue;
    size_t number = pointer->arg.kind == ARG_INT ? (size_t)pointer->arg.integer : count;
    if (number >= count || dtype_base(pointer->dtype) != tensors[number]->dtype)
      fail(ERROR_VALUE, "a custom kernel can use only the pointers that it was given");
    accesses[number] = MAX(accesses[number], node == pointer ? READ : WRITTEN);
  }
  return accesses;
}

// An empty tensor has no memory for a pointer to point to.
static UOp *in_memory(UOp *tensor) {
  if (tensor_size(tensor)) return tensor_contiguous(tensor);
  return tensor_contiguous(
      tensor_literal(tensor_device(tensor), uop_int(tensor->dtype, 0), TUPLE(arg_int(1))));
}

UOp **tensor_call_hand_built(UOp *sink, UOp *const *tensors, size_t count) {
  if (sink->op != OP_SINK)
    fail(ERROR_TYPE, "a custom kernel must be a SINK, not Ops.%s", op_name(sink->written_op));
  sink = without_placeholders(sink);
  const Access *accesses = accesses_of(sink, tensors, count);
  LIST(int64_t) numbers = {0};
  LIST(Arg) updates = {0}, values = {0};
  UOpList sources = {0};
  for (Access access = WRITTEN; access != UNUSED; access--)
    for (size_t i = 0; i < count; i++) {
      if (accesses[i] != access) continue;
      LIST_PUSH(numbers, (int64_t)i);
      LIST_PUSH(sources, in_memory(tensors[i]));
      if (access == WRITTEN) LIST_PUSH(updates, arg_bool(true));
    }
  if (!updates.count) fail(ERROR_VALUE, "the custom kernel stores to none of its tensors");

  Rebinder variables = {.replace = free_variable};
  UOp *body = with_parameters_in_order(rebind(&variables, sink), numbers.items, numbers.count);
  for (size_t i = 0; i < variables.binds.count; i++) {
    LIST_PUSH(values, arg_uop(variables.replacements.items[i]));
    LIST_PUSH(values, arg_uop(variables.binds.items[i]));
  }
  UOp **results = memcpy(SCRATCH(UOp *, count), tensors, count * sizeof(UOp *));
  for (size_t output = 0; output < updates.count; output++) {
    UOp **result = &results[numbers.items[output]];
    if (!tensor_size(*result)) continue;
    *result = uop_new(OP_CALL, (*result)->dtype, sources.items, sources.count,
                      TUPLE(arg_uop(UOP(OP_KERNEL, DT_VOID, body)),
                            arg_tuple(updates.items, updates.count),
                            arg_tuple(values.items, values.count), arg_int((int64_t)output)));
    tensor_info(*result);
  }
  return results;
}
