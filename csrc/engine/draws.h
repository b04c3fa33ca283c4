// The stream of keys behind random tensors. A key is one uint64 that depends only on the seed and
// on how many were drawn before it.
#pragma once

#include "engine/realize.h"

typedef struct {
  uint64_t seed, count;
} Draws;

// Neither can be replayed.
Draws get_draws(void);
void set_draws(Draws state);
// The next key, as a tensor's node with no axes. Each replay of a recording draws it anew.
UOp *tensor_random_key(Device *device);

// For replays.
Buffer *draw_key(Device *device);
void undo_draws(uint64_t count);
