#include "ir/uop.h"

#include "ir/bounds.h"
#include "ir/verify.h"

void uop_stop_using_sources(UOp *node) {
  TensorInfo *info = node->tensor;
  for (uint32_t i = 0; info->is_reader && i < node->source_count; i++) {
    node->src[i]->tensor->uses--;
    node->src[i]->tensor->base->tensor->user_count -= info->is_user;
  }
  info->is_reader = info->is_user = false;
}

static void destroy_uop(Object *object, Object **dead) {
  UOp *node = (UOp *)object;
  if (node->tensor) uop_stop_using_sources(node);
  for (uint32_t i = 0; i < node->source_count; i++) object_drop(node->src[i], dead);
  object_drop(arg_object(node->arg), dead);
  TensorInfo *tensor = node->tensor;
  if (!tensor) return;
  if (tensor->result) tensor->result->tensor->uses--;
  if (tensor->storage) ((Storage *)tensor->storage)->uses--;
  object_drop(tensor->tracker, dead);
  object_drop(tensor->device, dead);
  object_drop(tensor->constant, dead);
  object_drop(tensor->result, dead);
  object_drop(tensor->origin, dead);
  object_drop(tensor->storage, dead);
  part_free(tensor, sizeof *tensor);
}

void uop_init(void) {
  arg_init();
  object_set_destructor(CLASS_UOP, destroy_uop);
}

static bool has_sources(const UOp *node, UOp *const *sources) {
  for (uint32_t i = 0; i < node->source_count; i++)
    if (node->src[i] != sources[i]) return false;
  return true;
}

static inline uint64_t hash_of(Op op, DType dtype, UOp *const *sources, size_t count, Arg arg) {
  uint64_t hash = arg_hash(arg) * 0xff51afd7ed558ccdu + ((uint64_t)dtype << 8 | op);
  for (size_t i = 0; i < count; i++) hash = (hash << 23 | hash >> 41) * 5 + sources[i]->object.hash;
  return hash_mix(hash, count);
}

static uint32_t user_bit(uint64_t hash) { return (uint32_t)1 << (hash >> 59); }

static UOp *make_node(Op op, DType dtype, UOp *const *sources, size_t count, Arg arg,
                      uint64_t hash) {
  if (count > UINT32_MAX) fail(ERROR_VALUE, "a node cannot have %zu sources", count);
  UOp *node = (UOp *)object_alloc(CLASS_UOP, sizeof(UOp) + count * sizeof(UOp *));
  node->written_op = op;
  bool is_placeholder = op == OP_PLACEHOLDER || (op == OP_RANGE && has_axis_type(arg));
  node->settled =
      (is_placeholder ? HAS_PLACEHOLDER : 0) | (dtype_as_stored(dtype) != dtype ? HAS_FP8 : 0);
  node->user_bits = 0;
  node->dtype = dtype;
  node->source_count = (uint32_t)count;
  node->arg = arg;
  node->tensor = NULL;
  retain(arg_object(arg));
  for (size_t i = 0; i < count; i++) {
    node->src[i] = retain(sources[i]);
    sources[i]->user_bits |= user_bit(hash);
    node->settled |= sources[i]->settled & (HAS_PLACEHOLDER | HAS_FP8);
  }
  node->op = type_error(node) ? OP_ILL_TYPED : op;
  bounds_compute(node);
  object_intern(&node->object, hash);
  return node;
}

UOp *uop_new(Op op, DType dtype, UOp *const *sources, size_t count, Arg arg) {
  uint64_t hash = hash_of(op, dtype, sources, count, arg);
  // In a large graph each step along a bucket misses the cache, and the sources are at hand.
  uint32_t may_exist = user_bit(hash);
  for (size_t i = 0; i < count; i++) may_exist &= sources[i]->user_bits;
  for (Object *object = may_exist ? object_bucket(hash) : NULL; object; object = object->next) {
    UOp *node = (UOp *)object;
    if (object->hash == hash && object->class_index == CLASS_UOP && node->written_op == op &&
        node->dtype == dtype && node->source_count == count && arg_same(node->arg, arg) &&
        has_sources(node, sources))
      return hold(node);
  }
  return make_node(op, dtype, sources, count, arg, hash);
}

UOp *uop_unique(Op op, DType dtype, UOp *const *sources, size_t count, Arg arg) {
  return make_node(op, dtype, sources, count, arg, hash_of(op, dtype, sources, count, arg));
}

UOp *uop_with_sources(UOp *node, UOp *const *sources) {
  if (has_sources(node, sources)) return node;
  return uop_new(node->written_op, node->dtype, sources, node->source_count, node->arg);
}

const char *uop_name(const UOp *node) {
  bool is_named =
      node->op == OP_DEFINE_VAR || node->op == OP_SPECIAL || node->op == OP_DEFINE_LOCAL;
  return is_named && node->arg.kind == ARG_TUPLE ? arg_chars(arg_item(node->arg, 0)) : "";
}
