#include "codegen/signature.h"

#include "ir/bounds.h"
#include "ir/build.h"
#include "rewrite/linear.h"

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
  *place = (Parameter){.node = node};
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

static bool takes_all_values(const UOp *node) {
  if (node->op == OP_SPECIAL) return size_is_known(arg_item(node->arg, 1));
  return node->op == OP_RANGE && node->src[0]->op == OP_CONST && node->src[1]->op == OP_CONST;
}

// Whether the offset is certain to reach its upper bound: it adds up counters, each only once.
static bool reaches_its_bound(const UOp *offset, Map *counted, int *budget) {
  if (--*budget < 0) return false;
  if (offset->op == OP_CONST) return true;
  bool is_scaled = (offset->op == OP_MUL || offset->op == OP_SHL) && offset->src[1]->op == OP_CONST;
  if (is_scaled || offset->op == OP_ADD || offset->op == OP_SUB)
    return bounds_prove_no_wrap(offset) && reaches_its_bound(offset->src[0], counted, budget) &&
           reaches_its_bound(offset->src[1], counted, budget);
  if (!takes_all_values(offset) || map_get(counted, offset)) return false;
  map_set(counted, offset, counted);
  return true;
}

static void note_access(Signature *signature, const UOp *access, bool is_certain) {
  const UOp *index = access->src[0], *offset = index->src[1];
  if (index->src[0]->op != OP_DEFINE_GLOBAL) return;
  Parameter *buffer = &signature->buffers.items[map_get_index(&signature->slots, index->src[0])];
  buffer->is_written |= access->op == OP_STORE;
  Wide end =
      uop_max(offset) + dtype_lanes((access->op == OP_STORE ? access->src[1] : access)->dtype);
  if (is_certain && !index_gate(index) && end > buffer->least_size &&
      reaches_its_bound(offset, &(Map){0}, &(int){4 * MAX_TERMS}))
    buffer->least_size = (int64_t)MIN(end, INT64_MAX);
}

Signature signature_of(UOp *const *nodes, size_t count) {
  Signature signature = {0};
  Map seen = {0};
  for (int i = 0; i < 3; i++) signature.global_size[i] = signature.local_size[i] = arg_int(1);
  for (size_t at = 0; at < count; at++) {
    if (nodes[at]->op == OP_DEFINE_GLOBAL) add_buffer(&signature, nodes[at]);
    if (nodes[at]->op == OP_DEFINE_LOCAL) add_local(&signature, nodes[at]);
    if (nodes[at]->op == OP_SPECIAL) add_special(&signature, &seen, nodes[at]);
    add_variable(&signature, &seen, nodes[at]);
  }
  uops_sort(signature.variables.items, signature.variables.count);
  for (size_t i = 0; i < signature.variables.count; i++)
    map_set_index(&signature.slots, signature.variables.items[i], i);
  for (size_t i = 0; i < signature.buffers.count; i++)
    map_set_index(&signature.slots, signature.buffers.items[i].node, i);
  for (size_t at = 0, doubts = 0; at < count; at++) {
    const UOp *node = nodes[at];
    if (node->op == OP_IF || (node->op == OP_RANGE && !range_is_entered(node))) doubts++;
    if (node->op == OP_ENDIF || (node->op == OP_ENDRANGE && !range_is_entered(node->src[0])))
      doubts--;
    if (node->op == OP_LOAD || node->op == OP_STORE) note_access(&signature, node, !doubts);
  }
  return signature;
}
