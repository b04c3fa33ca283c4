// The inside of a replay, and of the recording that makes one.
//
// Every tensor from outside that the function touches is replaced by a stand-in, which reads the
// same memory. The stand-ins' graphs afterwards say what the call would have done. A replay numbers
// its tensors: first the inputs, which exist before the call, then the products.
#pragma once

#include "engine/replay/replay.h"

typedef enum { INPUT_ARGUMENT, INPUT_CAPTURED, INPUT_GRAD, INPUT_DRAW } InputKind;

typedef struct {
  InputKind kind;
  size_t index;     // of an argument among the tensors, or of the input whose grad this is
  Tensor *captured; // weak
  Traits traits;    // zero for a grad that is none
  UOp *packed;      // its value, if the replay unpacks that for itself; or NULL
  int64_t size;
  bool is_read, is_grad_read;
  ptrdiff_t new_value, new_grad; // a product and an output, or -1 where the call leaves them be
} Input;

// A captured view, which the replay reads through its root.
typedef struct {
  Tensor *view; // weak
  bool is_detached;
} CapturedView;

// A value that the call computes.
typedef struct {
  UOp *empty; // the value itself if it has no elements
  Box *tracker;
  int64_t size;
  size_t root; // of the graph
  bool is_tracked;
} Product;

// A result or a new grad: a tensor, a view of one, or none.
typedef struct {
  ptrdiff_t tensor; // or -1
  Box *layout;
  bool is_read_only, is_detached;
} Output;

// Where a slot of the plan gets its buffer.
typedef struct {
  Buffer *constant; // in use by the replay
  size_t input;
} Feed;

struct Replay {
  Resource resource;
  Object **kept; // owns the objects that the fields below refer to, but for the plan, the feeds and
                 // the arena
  Box *key;
  Input *inputs;
  CapturedView *views;
  Product *products;
  Output *outputs; // the results come first
  size_t kept_count, input_count, view_count, product_count, output_count, feed_count;
  bool has_effects;
  Plan *plan;     // that of the latest run
  Family *family; // if some Variable is in a shape
  // Otherwise it may share its plan with other recordings, until its sizes have proved hot.
  UOp *graph, *unknowns; // the second is a SINK of each of the plan's, followed by its CONST
  PlanSlot *input_slots;
  unsigned runs_until_hot;
  size_t *root_slots, *later_root_slots; // in the first plan, and in its own
  Box *binds;                            // the call's, as they were recorded
  Box *variables;                        // of the plan, each followed by its BIND
  UOp *condition;                        // what the variables must satisfy, or NULL
  Feed *feeds;
  Resource *arena;
};

Replay *replay_new(void);
void *replay_keep(Replay *replay, void *object);
// For one run. The rebinder gives the variables' values, and may be NULL if there are none.
void choose_replayed_plan(ChosenPlan *chosen, Replay *replay, Rebinder *rebinder,
                          const RunOptions *options);

typedef struct {
  Tensor *original, *stand_in; // NULL for a draw, and for a grad that is none
  UOp *first_node;
  Tensor *first_grad; // what reading the grad gave
} Binding;

typedef struct {
  Recorder recorder;
  Replay *replay;
  Binding *bindings;  // for each of the replay's inputs
  Tensor **stand_ins; // owned
  size_t binding_count, stand_in_count;
  Map by_original, input_numbers; // of the stand-ins; on the heap, since they outlast inner scopes
  uint64_t draws;
  const char *refused; // the first thing that a replay could not do, or NULL
} Recording;

void note_draw(UOp *key);

// As record(), which concludes by making the replay's plan. This is called in an inner scope.
typedef void Conclude(const Recording *finished, UOpList products, void *data);
Replay *record_with(const Recordable *recordable, const ReplayArguments *arguments,
                    Conclude *conclude, void *data);

// outcome.c: fills in the replay's products and outputs, and gives the node of each product.
UOpList note_outcome(Recording *finished, TensorList results);
void plan_products(const Recording *finished, UOpList products);
void use_plan(Replay *replay, Plan *plan, const Map *slots);
