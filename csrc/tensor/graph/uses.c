#include "tensor/graph/uses.h"

UOp *use_node(UOp *node) {
  if (node) node->tensor->uses++;
  return retain(node);
}

void stop_using_node(UOp *node) {
  if (node) node->tensor->uses--;
  release(node);
}

static void end_node_claim(void *node) { stop_using_node(node); }

UOp *claim_node(UOp *node) {
  defer(end_node_claim, use_node(node));
  return node;
}

void use_storage(Storage *storage) {
  storage->uses++;
  retain(storage);
}

void stop_using_storage(Storage *storage) {
  storage->uses--;
  release(storage);
}

static void end_storage_claim(void *storage) { stop_using_storage(storage); }

void claim_storage(Storage *storage) {
  use_storage(storage);
  defer(end_storage_claim, storage);
}

void tensor_set_storage(UOp *buffer, Storage *storage) {
  use_storage(storage);
  buffer->tensor->storage = &storage->resource;
}

void tensor_set_result(UOp *base, UOp *buffer) {
  UOp *earlier = base->tensor->result;
  base->tensor->result = use_node(buffer);
  stop_using_node(earlier);
}
