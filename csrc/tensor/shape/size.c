#include "tensor/shape/size.h"

#include "ir/alu.h"
#include "ir/build.h"
#include "ir/graph.h"
#include "rewrite/simplify.h"

static Size checked(Wide value) {
  if (value != (int64_t)value)
    fail(ERROR_OVERFLOW, "a size, stride or offset does not fit in 64 bits");
  return arg_int((int64_t)value);
}

Size size_from_uop(UOp *node) {
  node = rewrite(node, &sym);
  return node->op == OP_CONST ? checked(uop_min(node)) : arg_uop(node);
}

Size size_from_arg(Arg value) {
  if (value.kind == ARG_INT || value.kind == ARG_LARGE_INT) return checked(arg_exact(value));
  if (value.kind != ARG_UOP || !dtype_is_signed(value.uop->dtype) ||
      dtype_lanes(value.uop->dtype) > 1)
    fail(ERROR_TYPE, "sizes must be integers of at most 64 bits, or UOps of a signed integer type");
  return size_from_uop(value.uop);
}

UOp *size_to_uop(Size a, DType t) {
  return size_is_known(a) ? uop_int(t, a.integer) : uop_cast(a.uop, t);
}

static UOp *bound_value(UOp *original, UOp *copy, void *context) {
  (void)context;
  return original->op == OP_BIND ? copy->src[1] : copy;
}

UOp *uop_as_bound(UOp *node) { return rewrite(graph_map(node, bound_value, NULL), &sym); }
Size size_as_bound(Size a) { return size_is_known(a) ? a : size_from_uop(uop_as_bound(a.uop)); }

static DType type_of(Size a) {
  if (!size_is_known(a)) return a.uop->dtype == DT_INT64 ? DT_INT64 : DT_INT32;
  return a.integer == (int32_t)a.integer ? DT_INT32 : DT_INT64;
}

Size size_apply(Op op, Size a, Size b) {
  if (size_is_known(a) && size_is_known(b))
    return checked(alu_exact(op, DT_INT64, (Wide[3]){a.integer, b.integer}));
  DType t = MAX(type_of(a), type_of(b));
  Wide left = MAX(wide_abs(size_min(a)), wide_abs(size_max(a))),
       right = MAX(wide_abs(size_min(b)), wide_abs(size_max(b)));
  if ((op == OP_MUL && left * right > INT32_MAX) || (op == OP_ADD && left + right > INT32_MAX))
    t = DT_INT64;
  return size_from_uop(uop_binary(op, size_to_uop(a, t), size_to_uop(b, t)));
}

bool size_less(Size a, Size b, bool otherwise) {
  if (size_is_known(a) && size_is_known(b)) return a.integer < b.integer;
  DType t = MAX(type_of(a), type_of(b));
  return resolve(uop_less(size_to_uop(a, t), size_to_uop(b, t)), otherwise);
}

Size size_smaller(Size a, Size b) {
  if (!size_less(b, a, true)) return a;
  if (!size_less(a, b, true)) return b;
  return size_sub(a, size_apply(OP_MAX, size_sub(a, b), arg_int(0)));
}

Size size_ceil_div(Size a, int64_t divisor) {
  if (size_is_known(a)) return checked(ceil_div(a.integer, divisor));
  return size_apply(OP_IDIV, size_add(a, arg_int(divisor - 1)), arg_int(divisor));
}

Size size_product(const Size *sizes, int count) {
  for (int i = 0; i < count; i++)
    if (size_is(sizes[i], 0)) return sizes[i];
  Size product = count ? sizes[0] : arg_int(1);
  for (int i = 1; i < count; i++) product = size_mul(product, sizes[i]);
  return product;
}

bool sizes_same(const Size *a, const Size *b, int count) {
  for (int i = 0; i < count; i++)
    if (!arg_same(a[i], b[i])) return false;
  return true;
}

bool sizes_known(const Size *sizes, int count) {
  for (int i = 0; i < count; i++)
    if (!size_is_known(sizes[i])) return false;
  return true;
}
