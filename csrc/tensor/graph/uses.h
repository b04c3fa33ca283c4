// Who can still read a value, and who can still read some memory.
//
// Each user says so itself, and says when it stops. What is stored and what is updated in place
// is decided from this alone: a reference only keeps an object's own bytes from being freed.
#pragma once

#include "ir/uop.h"

// The tensors that have the node, the nodes that read it or are stored in it, the claims on it,
// and the host if that has an object for it.
static inline uint32_t node_uses(const UOp *node) {
  return node->tensor->uses + (node->object.wrapper != NULL);
}
// Each of these also retains or releases the node, which may be NULL.
UOp *use_node(UOp *node);
void stop_using_node(UOp *node);
// A use until the scope ends, so that the node keeps its value whatever other code runs meanwhile.
UOp *claim_node(UOp *node);

// The BUFFERs that name the memory, the claims on it, and the host if that has an object for it.
static inline uint32_t storage_uses(const Storage *storage) {
  return storage->uses + (storage->resource.object.wrapper != NULL);
}
void use_storage(Storage *storage);
void stop_using_storage(Storage *storage);
void claim_storage(Storage *storage);

// Of a BUFFER that has none yet.
void tensor_set_storage(UOp *buffer, Storage *storage);
// Names the BUFFER that holds, or is to hold, the value of a base. It may be NULL.
void tensor_set_result(UOp *base, UOp *buffer);
