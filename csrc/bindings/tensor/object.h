// Tensor objects: names for values that can change.
//
// Graphs are immutable, so assigning gives a tensor another node, and what was built from the old
// one keeps its meaning whenever it is computed. A view remembers its root and how it reads that,
// and makes its node again after the root has been assigned.
#pragma once

#include "bindings/core.h"

typedef enum { GRAD_UNSET, GRAD_REFUSED, GRAD_REQUIRED } GradRequest;

typedef struct Tensor Tensor;
struct Tensor {
  PyObject_HEAD
  UOp *node;   // NULL for a view that is out of date
  UOp *former; // what gradients knew it by before it moved to memory of its own, or NULL
  Tensor *root;
  Box *layout; // of a view: one unmasked view of its root's elements in row-major order
  Tensor *first_view, *next_view, **link_to_this; // borrowed: each view owns its root
  PyObject *grad, *weak_references;
  PyObject *owner;      // the number in its TRACK nodes, once it has required gradients
  Resource *birthplace; // stands for the TinyJit recording that made it, if any
  GradRequest grad_request;
  bool is_read_only, is_detached; // of a view
  bool is_sharer;       // of a root: its memory was given to, or came from, another library
  bool has_unread_grad; // of a stand-in in a recording
};

// Checks the type. During a recording, it gives the stand-in of any tensor from outside.
Tensor *tensor_of(PyObject *object);
static inline bool is_tensor(PyObject *object) { return PyObject_TypeCheck(object, &TensorType); }
static inline Tensor *root_of(Tensor *tensor) { return tensor->root ? tensor->root : tensor; }
// Borrowed from the tensor, so it must be held before anything else can run.
UOp *peek_node(Tensor *tensor);
static inline UOp *node_of(Tensor *tensor) { return hold(peek_node(tensor)); }
// What an op sees: the node, without its gradient under no_grad.
UOp *operand_of(Tensor *tensor);

// These return a new reference.
PyObject *new_tensor(PyTypeObject *type, UOp *node);
// Reads `source` through `layout`. `node` has that value, or is NULL to be made when it is needed.
Tensor *new_view(Tensor *source, Box *layout, UOp *node);
PyObject *moved_tensor(Tensor *source, Op op, Arg arg);
// Of the last two axes, which have one length.
PyObject *diagonal_view(Tensor *source);

// Makes the value's checks now, so that a tensor never trades its own value for one that fails.
void check_before_update(UOp *value);
// Gives a root another value, and goes on tracking it if it requires gradients.
void set_value(Tensor *root, UOp *node);
// Broadcasts and casts the value. Writes through a view.
void assign_value(Tensor *tensor, UOp *value);
// Makes a view a tensor of its own.
void sever(Tensor *tensor);
// The same, if nothing could tell the difference because only this view refers to its root.
static inline void sever_if_alone(Tensor *tensor) {
  if (tensor->root && Py_REFCNT(tensor->root) == 1) sever(tensor);
}
void forget_views(Tensor *root);
// Whether a root can be given another node of the same value. Gradients find their targets by node.
bool can_swap_node(const Tensor *root);

// Computes the tensors. During a recording, it only keeps them from being fused into their readers.
void realize_tensors(Tensor *const *tensors, size_t count);

void tensor_dealloc(PyObject *self);
int tensor_traverse(PyObject *self, visitproc visit, void *arg);
int tensor_clear(PyObject *self);

// operators.c
extern PyNumberMethods tensor_operators;
extern PyMethodDef operator_methods[];
PyObject *compare_tensors(PyObject *self, PyObject *other, int op);
// A Tensor, an array or an expression of variables as a node, or a number as itself.
Arg required_operand(PyObject *value, Tensor *like);
// The result of an op on `like`, which gets a node of its own.
PyObject *derived(Tensor *like, UOp *node);

// creation.c
extern PyMethodDef creation_methods[];
// Fails unless the node is an expression of variables and constants.
UOp *scalar_tensor(Arg device, UOp *expression);

// autograd.c
void set_grad_request(Tensor *tensor, GradRequest request);
void set_grad(Tensor *tensor, PyObject *grad); // NULL for none
void forget_owner(Tensor *tensor);
extern PyGetSetDef autograd_properties[];
extern PyMethodDef autograd_methods[];

// sharing.c: tensors with one value may have one buffer, but only until another library gets it.
// The buffer that the tensor's elements lie in, or NULL.
Buffer *stored_buffer(UOp *node);
// Of a computed root: whether anything besides its views may have or read the same memory.
bool has_other_users(const Tensor *root);
// Of a computed root, whose memory another library is about to get.
void prepare_to_share(Tensor *root);
// Of a computed root: leaves memory that another tensor shares with another library.
void leave_shared_memory(Tensor *root);
// Copies its value to memory that nothing else has.
void give_own_memory(Tensor *root);
// After an update or a copy, so that later writes by another library do not show in it.
void compute_if_reads_shared(Tensor *tensor);

// arrays.c
UOp *allocated_tensor(const Device *device, DType dtype, Arg shape);
UOp *tensor_from_array(PyObject *array, const Device *device);
PyObject *tensor_to_array(Tensor *tensor);
// These two share memory where they can, and otherwise copy. bfloat16 comes out as uint16, and
// goes in as that if `is_bfloat16`. The second gives None where it would copy and may not.
UOp *tensor_over_array(PyObject *array, const Device *device, bool is_bfloat16);
PyObject *array_over_tensor(Tensor *tensor, bool may_copy);
extern PyBufferProcs tensor_buffer_procs;

// random.c: one uint64 that depends only on the seed and on how many were drawn before it.
Buffer *draw_key(Device *device);
uint64_t draw_count(void);
void skip_draws(int64_t count);
