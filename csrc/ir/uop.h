// Graph nodes: immutable and interned, so equal fields give the same pointer. The one exception,
// tensor_cut(), is never visible to the host.
#pragma once

#include "ir/scalar.h"

// The part of a runtime buffer that scheduling needs to see.
typedef struct {
  Resource resource;
  uint32_t uses; // see tensor/graph/uses.h
  bool is_filled;
} Storage;

// What a node of a tensor graph has besides its fields. It owns all but `base`.
typedef struct {
  Box *tracker; // how the node reads `base`; its last view has the node's shape
  UOp *base;    // the node below all movement ops and markers
  Box *device;
  UOp *constant;        // the CONST that fills it, if that is known
  UOp *result;          // the BUFFER that holds, or is to hold, this node's value
  Box *origin;          // the (file, line) that made it; only noted while kernels are observed
  Resource *storage;    // of a BUFFER
  uint64_t lost_reader; // the hash of the last node that was cut off from this one
  uint64_t serial;      // greater than those of its sources
  uint64_t body;        // the serial of the trace of a loop's body that made it, or 0
  uint32_t uses;        // see tensor/graph/uses.h
  uint32_t user_count;  // of a base: the host's tensors that have it, and the nodes that read it
  bool is_reader;       // it counts among the uses of its sources
  bool is_user;         // it counts among the users of its sources' bases
  bool is_tracked;      // it depends on a tensor that requires gradients
  bool is_exposed;      // the host has seen it or a node above it, so it must never change
  bool has_sums;        // of a base: computing it may take a reduction that is order-dependent
  bool has_checks;      // of a base: it may depend on a CHECK that has not been made
  bool reads_shared;    // of a base: it may depend on memory that another library can write to
  bool reads_parameter; // of a base: it has a value only on a trip of a loop
  bool is_boundary;     // it is not to be fused into its readers
  bool is_outdated;     // of a base: a Tensor has had it, and been given another value
  bool was_idle;        // it was last seen to live only for lazy values' sake (engine/history.h)
  bool has_failed;      // computing it for that reason did
} TensorInfo;

// What is known of a whole graph. The bits from the last on are for the built-in matchers.
// HAS_PLACEHOLDER also counts a RANGE with an axis type: see tensor/graph/placeholders.h.
enum {
  KNOWN_INSIDE_FUNC = 1,
  KNOWN_OUTSIDE_FUNCS = 2,
  HAS_PLACEHOLDER = 4,
  HAS_FP8 = 8,
  FIRST_MATCHER_BIT = 16
};

struct UOp {
  Object object;
  // A node that breaks its type rule has OP_ILL_TYPED as `op`. Code that tests `op` can therefore
  // trust the sources and the argument, and only code that copies nodes reads `written_op`.
  uint8_t op, written_op;
  uint16_t settled; // a matcher's bit says that it leaves this whole graph alone
  DType dtype;
  uint32_t source_count;
  uint32_t user_bits; // one bit, picked by its hash, for each node that has had this as a source
  Arg arg;
  Scalar low, high; // inclusive bounds over all lanes
  TensorInfo *tensor;
  UOp *src[];
};

typedef LIST(UOp *) UOpList;

UOp *uop_new(Op op, DType dtype, UOp *const *sources, size_t count, Arg arg);
#define SOURCES(...) (UOp *[]){__VA_ARGS__}, sizeof((UOp *[]){__VA_ARGS__}) / sizeof(UOp *)
#define UOP(op, dtype, ...) uop_new(op, dtype, SOURCES(__VA_ARGS__), NO_ARG)
// For an argument with a new serial number: a search would find nothing, and miss the cache.
UOp *uop_unique(Op op, DType dtype, UOp *const *sources, size_t count, Arg arg);

// The node with as many other sources.
UOp *uop_with_sources(UOp *node, UOp *const *sources);

// Of a tensor node that is about to lose its sources.
void uop_stop_using_sources(UOp *node);

// Bounds of an integer or bool node. For a CONST both are its value, wrapped to its type.
static inline Wide uop_min(const UOp *node) { return scalar_exact(node->dtype, node->low); }
static inline Wide uop_max(const UOp *node) { return scalar_exact(node->dtype, node->high); }

static inline bool uop_is_const(const UOp *node) {
  return node->op == OP_CONST || node->op == OP_VCONST;
}
// Whether the node is the integer or bool CONST `value`.
static inline bool uop_equals(const UOp *node, Wide value) {
  return node->op == OP_CONST && dtype_is_exact(node->dtype) && uop_min(node) == value;
}
// One lane of a CONST or VCONST.
static inline Scalar uop_const_lane(const UOp *node, int lane) {
  return scalar_from_arg(node->dtype, node->op == OP_CONST ? node->arg : arg_item(node->arg, lane));
}
// Of the arg of a RANGE.
static inline bool has_axis_type(Arg arg) {
  return arg_is_tuple(arg, 2) && arg_item(arg, 1).kind == ARG_FOREIGN;
}
// Of a named DEFINE_VAR, a SPECIAL or a DEFINE_LOCAL; otherwise empty.
const char *uop_name(const UOp *node);

void uop_init(void);
