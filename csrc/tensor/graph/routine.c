#include "tensor/graph/routine.h"

#include "ir/build.h"

static Arg tuple_of_flags(const bool *flags, size_t count, bool otherwise) {
  Arg *items = SCRATCH(Arg, count);
  for (size_t i = 0; i < count; i++) items[i] = arg_bool(flags ? flags[i] : otherwise);
  return arg_tuple(items, count);
}

static UOp *blank_like(UOp *tensor) {
  return tensor_literal(tensor_device(tensor), uop_int(tensor->dtype, 0), tensor_shape(tensor));
}

UOp **tensor_routine(const char *name, Arg numbers, UOp *const *tensors, size_t output_count,
                     size_t count) {
  UOp **sources = SCRATCH(UOp *, count), **results = SCRATCH(UOp *, output_count);
  for (size_t i = 0; i < count; i++) {
    if (!tensor_size(tensors[i]))
      fail(ERROR_VALUE, "%s cannot have the shape %s", name, tensor_shape_string(tensors[i]));
    sources[i] = i < output_count ? blank_like(tensors[i]) : tensor_contiguous(tensors[i]);
  }
  UOp *routine =
      uop_new(OP_ROUTINE, DT_VOID, NULL, 0,
              TUPLE(arg_string(name), numbers, tuple_of_flags(NULL, output_count, true)));
  for (size_t i = 0; i < output_count; i++) {
    results[i] = uop_new(OP_CALL, sources[i]->dtype, sources, count,
                         TUPLE(arg_uop(routine), tuple_of_flags(NULL, output_count, false),
                               arg_tuple(NULL, 0), arg_int((int64_t)i)));
    tensor_info(results[i]);
  }
  return results;
}

UOp *routine_to_run(UOp *call, const bool *is_read) {
  UOp **views = SCRATCH(UOp *, call->source_count);
  for (uint32_t i = 0; i < call->source_count; i++)
    views[i] = uop_new(OP_VIEW, DT_VOID, NULL, 0, arg_box(plain_tracker(call->src[i])));
  Arg arg = call_kernel(call)->arg;
  return uop_new(OP_ROUTINE, DT_VOID, views, call->source_count,
                 TUPLE(arg_item(arg, ROUTINE_NAME), arg_item(arg, ROUTINE_NUMBERS),
                       tuple_of_flags(is_read, call_output_count(call), true)));
}
