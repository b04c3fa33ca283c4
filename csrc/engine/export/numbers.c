// Expressions of the run-time sizes, as C.
#include "engine/export/writer.h"
#include "ir/build.h"

CPrinter number_printer(void) { return (CPrinter){.dialect = &c_dialect, .depth = 1}; }

static bool is_bind(const UOp *node) { return node->op == OP_BIND; }

static const char *expression_of(CPrinter *printer, UOp *node) {
  if (node->op == OP_BIND) node = node->src[1];
  if (node->op == OP_CONST) return c_literal(node->dtype, uop_const_lane(node, 0));
  if (!op_is_elementwise(node->op) || !dtype_is_exact(node->dtype))
    fail(ERROR_JIT, "exported code cannot compute a size with an Ops.%s of %s", op_name(node->op),
         dtype_string(node->dtype));
  const char *operands[3] = {0};
  for (uint32_t i = 0; i < node->source_count; i++) operands[i] = c_name(printer, node->src[i]);
  return c_define(printer, node->dtype, c_scalar_op(printer, node, operands));
}

const char *print_number(CPrinter *printer, UOp *node) {
  Order order = {0};
  if (!map_get(&printer->names, node)) order_extend(&order, node, is_bind);
  for (UOp **each = order.items; each < order.items + order.count; each++)
    if (!map_get(&printer->names, *each))
      map_set(&printer->names, *each, (void *)expression_of(printer, *each));
  return c_name(printer, node);
}

const char *print_size(CPrinter *printer, Size size) {
  return size_is_known(size) ? c_number(MAX(size.integer, 0))
                             : FORMAT("uopc_length($0)", print_number(printer, size.uop));
}

CPrinter checked_sizes(const Writer *writer) {
  CPrinter printer = number_printer();
  for (const Port *size = writer->sizes.items; size < writer->sizes.items + writer->sizes.count;
       size++) {
    const UOp *variable = size->node->src[0];
    LINE(&printer, "if ($0 < $1 || $0 > $2) return UOPC_BAD_SIZE;", size->name,
         c_literal(DT_INT64, (Scalar){.i = (int64_t)uop_min(variable)}),
         c_literal(DT_INT64, (Scalar){.i = (int64_t)MIN(uop_max(variable), INT64_MAX)}));
    map_set(&printer.names, size->node, (void *)c_define(&printer, variable->dtype, size->name));
  }
  if (writer->condition)
    LINE(&printer, "if (!$0) return UOPC_BAD_SIZE;", print_number(&printer, writer->condition));
  return printer;
}
