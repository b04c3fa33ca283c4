// What one call of a function did to tensors, in a form that can be done again to others.
//
// A replay numbers its tensors: first the inputs, which exist before the call, then the products.
#pragma once

#include "bindings/jit/state.h"

typedef enum { INPUT_ARGUMENT, INPUT_CAPTURED, INPUT_GRAD, INPUT_DRAW } InputKind;

typedef struct {
  InputKind kind;
  size_t index;        // of an argument among the leaves, or of the input whose grad this is
  PyObject *reference; // weak, to a captured tensor
  Traits traits;       // zero for a grad that is None
  int64_t size;
  bool is_read;
  ptrdiff_t new_value, new_grad; // a product and an output, or -1 where the call leaves them be
} Input;

// A value that the call computes.
typedef struct {
  UOp *empty; // the value itself if it has no elements
  Box *tracker;
  PyTypeObject *type; // of its tensor, if it is an output
  size_t slot;
  bool is_tracked;
} Product;

// A leaf of the result, or a new grad: a tensor, a view of one, or a constant.
typedef struct {
  PyObject *constant;
  size_t tensor;
  Box *layout;
  bool is_read_only, is_detached;
} Output;

// Where a slot of the plan gets its buffer.
typedef struct {
  Buffer *constant;
  size_t input;
} Feed;

typedef enum { REPLAY_UNRECORDED, REPLAY_READY, REPLAY_IMPOSSIBLE } ReplayStage;

// `objects` and `kept` own all that the other fields refer to.
typedef struct Replay {
  Resource resource;
  Box *key;
  StateGuard *state;
  ReplayStage stage;
  PyObject *obstacle; // why it is impossible
  PyObject *objects;
  Object **kept;
  size_t kept_count;
  PyObject *witnesses; // weak references to the views that were captured
  Input *inputs;
  Product *products;
  Output *outputs; // the result's leaves come first
  size_t input_count, product_count, output_count;
  Box *form;
  bool has_effects;
  Resource *arena;
  Plan *plan; // NULL if there is nothing to compute
  Feed *feeds;
  Box *binds;     // the call's, as they were recorded
  Box *variables; // of the plan, each followed by its BIND
  UOp *guard;     // what the variables must satisfy, or NULL
} Replay;

Replay *replay_new(const JitCall *call, StateGuard *state);
void *replay_keep(Replay *replay, void *object);
PyObject *replay_keep_python(Replay *replay, PyObject *object);

typedef enum {
  FIT_EXACT,
  FIT_OTHER, // the captured tensors are not as they were
  FIT_STALE, // one of them no longer exists
  FIT_PLAIN, // only a plain call gives the right result, or the right error
} Fit;

// Finds the inputs, and leaves NULL for a draw and for a grad that is None.
Fit replay_fit(const Replay *replay, const JitCall *call, Tensor **inputs);
// Returns a new reference to the result.
PyObject *replay_run(const Replay *replay, const JitCall *call, Tensor *const *inputs);

// A buffer with each tensor's elements in order, or NULL for one that is NULL or empty.
Buffer **contiguous_buffers(Tensor *const *tensors, const int64_t *sizes, size_t count);
// The buffer that has the tensor's elements in order, if nothing else can read it; otherwise NULL.
Buffer *buffer_to_overwrite(Tensor *tensor, int64_t size);
