// What tensors know of a recording (engine/replay/recording.h) that is under way in their thread.
#pragma once

#include "tensor/shape/size.h"

typedef struct Tensor Tensor;

typedef struct {
  uint64_t serial;
  // What acts for a tensor from outside. The second gives the tensor itself if nothing does yet.
  Tensor *(*make_stand_in)(Tensor *original);
  Tensor *(*find_stand_in)(Tensor *original);
  void (*read_grad)(Tensor *stand_in); // gives it a stand-in for its original's grad
  UOp *condition; // owned: what the variables must satisfy for a replay to be valid, or NULL
} Recorder;

extern _Thread_local Recorder *recorder; // or NULL

void note_condition(UOp *condition); // during a recording; it may be NULL
// These add to the recorder's condition, if there is a recorder.
void note_at_least(Size size, int64_t least);
void note_movement(UOp *node);
