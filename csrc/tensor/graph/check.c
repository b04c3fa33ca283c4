#include "tensor/graph/check.h"

#include "ir/graph.h"
#include "ir/print.h"
#include "tensor/graph/body.h"

UOp *tensor_checked(UOp *value, UOp *witness, ErrorKind error, const char *message) {
  UOp *check = uop_new(OP_CHECK, witness->dtype, &witness, 1,
                       TUPLE(arg_string(message), arg_bool(error == ERROR_INDEX)));
  UOp *after = UOP(OP_AFTER, value->dtype, check, value);
  tensor_info(after);
  return after;
}

static Arg element_of(DType t, const void *contents, int64_t index) {
  return scalar_to_arg(t, scalar_load(t, contents, index));
}

void check_witness(const UOp *check, const void *contents) {
  if (arg_equal_in_value(element_of(check->dtype, contents, 0), arg_int(0))) return;
  const char *rest = arg_chars(arg_item(check->arg, 0));
  int64_t shown = tensor_size(check->src[0]);
  for (const char *gap = rest; shown && (gap = strstr(gap, "{}")); gap += 2) shown--;
  Text message = {0};
  for (; shown < tensor_size(check->src[0]); shown++) {
    const char *gap = strstr(rest, "{}");
    text_append(&message, rest, (size_t)(gap - rest));
    Arg value = element_of(check->dtype, contents, shown);
    if (value.kind == ARG_FLOAT)
      text_printf(&message, "%.9g", value.real);
    else
      print_arg(&message, value);
    rest = gap + 2;
  }
  fail(arg_item(check->arg, 1).bits ? ERROR_INDEX : ERROR_VALUE, "%s%s", text_string(&message),
       rest);
}

bool tensor_can_fail(const UOp *node) {
  return node->op == OP_CHECK ||
         (tensor_is_loop(node) && loop_layout(call_kernel(node)).has_checks);
}

static bool waits_for_nothing(const UOp *node) { return !node->tensor->base->tensor->has_checks; }

UOpList pending_checks(UOp *node) {
  UOpList checks = {0};
  if (waits_for_nothing(node) || body_trace) return checks;
  Order order = {0};
  order_extend(&order, node, waits_for_nothing);
  for (size_t at = 0; at < order.count; at++) {
    UOp *check = order.items[at];
    if (!tensor_can_fail(check) || waits_for_nothing(check)) continue;
    if (tensor_is_loop(check)) {
      check = loop_of_checks(check);
      check->tensor->is_exposed = true; // so that it is not cut, and the next call finds it
    }
    if (!waits_for_nothing(check)) LIST_PUSH(checks, check);
  }
  // So that the next tensor over the same graph need not walk it again.
  for (size_t at = 0; !checks.count && at < order.count; at++)
    order.items[at]->tensor->has_checks = false;
  return checks;
}
