#include "codegen/lower/signature.h"

#include "ir/build.h"

static const int64_t MAX_SCRATCH_BYTES = (int64_t)1 << 32;

LaunchAxis launch_axis_of(const UOp *special) {
  const char *name = uop_name(special);
  if (strlen(name) != 5 || (name[0] != 'g' && name[0] != 'l') || strncmp(name + 1, "idx", 3) != 0 ||
      name[4] < '0' || name[4] > '2')
    fail(ERROR_VALUE, "a SPECIAL must be named gidx0 to gidx2 or lidx0 to lidx2, not '%s'", name);
  return (LaunchAxis){name[0] == 'l', name[4] - '0'};
}

static void add_buffer(Signature *signature, UOp *node) {
  LIST_PUSH(signature->buffers, (Parameter){0});
  Parameter *place = &LIST_LAST(signature->buffers);
  for (; place > signature->buffers.items && place[-1].node->arg.integer >= node->arg.integer;
       place--) {
    if (place[-1].node->arg.integer == node->arg.integer)
      fail(ERROR_VALUE, "parameter %lld has two dtypes", (long long)node->arg.integer);
    *place = place[-1];
  }
  *place = (Parameter){.node = node,
                       .held = dtype_scalar((node->source_count ? node->src[0] : node)->dtype),
                       .safe_size = INT64_MAX};
}

static void add_variable(Signature *signature, Map *seen, UOp *node) {
  if (node->op != OP_DEFINE_VAR || map_get(seen, node)) return;
  if (dtype_lanes(node->dtype) > 1) fail(ERROR_VALUE, "a kernel's variable cannot be a vector");
  map_set(seen, node, node);
  LIST_PUSH(signature->variables, node);
}

static void add_special(Signature *signature, Map *seen, UOp *node) {
  LaunchAxis axis = launch_axis_of(node);
  Size *size = &(axis.is_local ? signature->local_size : signature->global_size)[axis.dimension],
       extent = arg_item(node->arg, 1);
  if (!size_is(*size, 1) && !arg_same(*size, extent))
    fail(ERROR_VALUE, "%s has two extents", uop_name(node));
  *size = extent;
  signature->has_specials = true;
  Order order = size_is_known(extent) ? (Order){0} : toposort(extent.uop);
  for (size_t at = 0; at < order.count; at++) add_variable(signature, seen, order.items[at]);
}

static void add_local(Signature *signature, const UOp *node) {
  Wide bytes = (Wide)arg_item(node->arg, 1).integer * dtype_bytes(node->dtype);
  if (signature->scratch_bytes + bytes > MAX_SCRATCH_BYTES)
    fail(ERROR_VALUE, "a kernel can have at most 4 GiB of local memory");
  map_set_index(&signature->slots, node, (size_t)signature->scratch_bytes);
  signature->scratch_bytes += (int64_t)ceil_div(bytes, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT;
}

Signature signature_of(UOp *const *nodes, size_t count) {
  Signature signature = {0};
  Map seen = {0};
  for (int i = 0; i < 3; i++) signature.global_size[i] = signature.local_size[i] = arg_int(1);
  for (size_t at = 0; at < count; at++) {
    if (nodes[at]->op == OP_DEFINE_GLOBAL) add_buffer(&signature, nodes[at]);
    if (nodes[at]->op == OP_DEFINE_LOCAL) add_local(&signature, nodes[at]);
    if (nodes[at]->op == OP_SPECIAL) add_special(&signature, &seen, nodes[at]);
    signature.has_shuffles |= nodes[at]->op == OP_SHUFFLE;
    add_variable(&signature, &seen, nodes[at]);
  }
  uops_sort(signature.variables.items, signature.variables.count);
  for (size_t i = 0; i < signature.variables.count; i++)
    map_set_index(&signature.slots, signature.variables.items[i], i);
  for (size_t i = 0; i < signature.buffers.count; i++)
    map_set_index(&signature.slots, signature.buffers.items[i].node, i);
  for (size_t at = 0; at < count; at++) {
    const UOp *memory = nodes[at]->op == OP_STORE ? nodes[at]->src[0]->src[0] : NULL;
    if (memory && memory->op == OP_DEFINE_GLOBAL)
      signature.buffers.items[map_get_index(&signature.slots, memory)].is_written = true;
  }
  return signature;
}
