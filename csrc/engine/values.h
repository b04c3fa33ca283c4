// Computing Tensors, and what must be computed as one changes.
#pragma once

#include "engine/realize.h"
#include "tensor/object/object.h"

// What the engine asks of the program that embeds the core. Either may be NULL.
typedef struct {
  RunOptions (*options)(void); // for this thread
  // Told of each thing that a replay could not repeat, whether or not a recording is under way.
  void (*note_unreplayable)(const char *action);
} EngineHooks;
extern EngineHooks engine_hooks;
RunOptions current_options(void);

// Computes the tensors. During a recording, it only keeps them from being fused into their readers.
void realize_tensors(Tensor *const *tensors, size_t count);

// An update shows through every view of the tensor, and never in what was computed from it before.
// The value is broadcast and cast. Its checks are made first, so a tensor never trades its own
// value for one that fails. The elements are overwritten in place once nothing needs the old ones.
void assign_tensor(Tensor *tensor, Tensor *source);
// The same for a node, which is left to be computed even if it reads shared memory.
void assign_value(Tensor *tensor, UOp *value);
// Takes the source's shape, dtype and device too. A view becomes a tensor of its own.
void replace_tensor(Tensor *tensor, Tensor *source);

// The same value, which later writes by another library do not change. A clone also has row-major
// memory of its own, and settling gives the tensor itself if it reads no shared memory.
Tensor *copy_tensor(Tensor *source);
Tensor *clone_tensor(Tensor *source);
Tensor *settle_tensor(Tensor *source);

// Adds the tensor's gradient to the grad of each leaf. `gradient` is that of the tensor itself, and
// may be NULL if it is one number.
void backward(Tensor *tensor, Tensor *gradient);
