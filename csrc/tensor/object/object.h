// Tensors: names for values that can change.
//
// Graphs are immutable, so assigning gives a Tensor another node, and what was built from the old
// one keeps its meaning whenever it is computed. A view remembers its root and how it reads that,
// and makes its node again after the root has been assigned.
//
// A Tensor lasts while it has an owner. The scope owns each one that a function returns, and a
// Tensor owns its grad. A root without owners lives on unseen for as long as it has views.
#pragma once

#include "tensor/graph/lazy.h"
#include "tensor/object/recorder.h"

typedef enum { GRAD_UNSET, GRAD_REFUSED, GRAD_REQUIRED } GradRequest;

struct Tensor {
  Resource resource; // a reference is weak: it keeps this struct, so tensor_exists() can be asked
  uint32_t owners;
  GradRequest grad_request;
  uint64_t serial;     // no other Tensor ever has it
  uint64_t birthplace; // the serial of the recorder that it was made under, or 0
  uint64_t body;       // likewise of the trace of a loop's body
  UOp *node;           // NULL for a view that is out of date
  UOp *former;         // what gradients knew it by before it moved to memory of its own, or NULL
  Tensor *root;
  Box *layout; // of a view: one unmasked view of its root's elements in row-major order
  Tensor *first_view, *next_view, **link_to_this;
  Tensor *next_listed, **link_in_list; // of those with a history, or of the others; or NULL
  Tensor *grad;
  void *grad_wrapper;             // the host's object for `grad`, released along with it; or NULL
  int64_t leaf_number;            // in its TRACK nodes, once it has required gradients; or 0
  bool is_read_only, is_detached; // of a view
  bool is_forgotten;              // of a view: it has no node, and neither has any after it
  bool is_sharer;        // of a root: its memory was given to, or came from, another library
  bool is_file;          // of a root: its memory maps a file, which only the host program writes
  bool has_copied_views; // of a root: some may read a copy of their part, by tensor_part_of()
  bool may_have_history; // which list it is in
  bool has_unread_grad;  // of a stand-in
};

typedef LIST(Tensor *) TensorList;

// What tensors ask of the program that embeds the core. Either may be NULL.
typedef struct {
  bool (*is_no_grad)(void);       // whether results are to carry no gradients, in this thread
  void (*note_origin)(UOp *node); // told of each value that a Tensor is given
} TensorHooks;
extern TensorHooks tensor_hooks;
static inline bool is_no_grad(void) { return tensor_hooks.is_no_grad && tensor_hooks.is_no_grad(); }

// Owning

Tensor *make_tensor(UOp *node);
// For the result of an op on `operand`, which has a node of its own even if the op did nothing.
Tensor *derive_tensor(Tensor *operand, UOp *node);

// Each keep needs one free. Both take NULL, and neither needs a scope.
static inline Tensor *keep_tensor(Tensor *tensor) {
  if (tensor) tensor->owners++;
  return tensor;
}
void free_tensor(Tensor *tensor);
// Keeps it until the scope ends.
Tensor *hold_tensor(Tensor *tensor);
static inline bool tensor_exists(const Tensor *tensor) {
  return tensor->owners || tensor->first_view;
}

// Reading

// The value that it has now, which stays good until the scope ends.
UOp *node_of(Tensor *tensor);
// What an op sees: the same, without its gradient under no_grad.
UOp *operand_of(Tensor *tensor);
// Only for its shape, dtype and device, so a recording does not count the tensor as read.
UOp *outline_of(Tensor *tensor);

// Views

// By a movement op. As in NumPy, padding copies, and so does a reshape that strides cannot express.
Tensor *move_tensor(Tensor *source, Op op, Arg arg);
// What an index takes of the next axis: `count` elements from `first` on, `step` apart.
typedef struct {
  enum { PICK_ALL, PICK_SLICE, PICK_ONE, PICK_NEW_AXIS } kind; // the third drops the axis
  int64_t first, count, step;
} Pick;
// There is a pick for each axis, in order, and those for new axes are among them.
Tensor *picked_view(Tensor *source, const Pick *picks, size_t count);
// Of the last two axes, which have one length.
Tensor *diagonal_view(Tensor *source);
// No gradient flows through it.
Tensor *detached_view(Tensor *source);

// The rest is for the core. It acts on the very tensor that it is given, even under a recorder.

// The tensor itself, unless it is from outside the recording that is under way in this thread.
Tensor *made_stand_in(Tensor *tensor);
static inline Tensor *stand_in_for(Tensor *tensor) {
  const Recorder *active = recorder;
  return active && tensor->birthplace != active->serial ? made_stand_in(tensor) : tensor;
}

static inline Tensor *root_of(Tensor *tensor) { return tensor->root ? tensor->root : tensor; }
// Borrowed from the tensor, so it must be claimed before anything else can run.
UOp *peek_node(Tensor *tensor);
static inline UOp *without_gradient(UOp *node) {
  return node->tensor->is_tracked ? tensor_mark(node, OP_DETACH) : node;
}
// Fails if a body is being traced that the tensor is from outside of.
void check_may_change(Tensor *tensor, const char *action);
// Gives a root another value, and goes on tracking it if it requires gradients.
void set_value(Tensor *root, UOp *node);
// Whether a root can be given another node of the same value. Gradients find their targets by node.
bool can_swap_node(const Tensor *root);
void store_grad(Tensor *tensor, Tensor *grad);

// Lets go of the graph behind a computed root that has no owner, and only detached views.
void drop_unseen_history(Tensor *root);
// Those of all Tensors, borrowed, but for stand-ins and what a loop's body made.
UOpList nodes_with_history(void);
// All that have a node, borrowed, with the same exceptions.
TensorList live_tensors(void);

// Reads `source` through `layout`. `node` has that value, or is NULL to be made when it is needed.
Tensor *make_view(Tensor *source, Box *layout, UOp *node);
void forget_views(Tensor *root);
// Makes a view a tensor of its own.
void sever(Tensor *tensor);
// The same, if nothing could tell the difference because its root has no owner and no other view.
static inline void sever_if_alone(Tensor *tensor) {
  const Tensor *root = tensor->root;
  if (root && !root->owners && !root->first_view->next_view) sever(tensor);
}
