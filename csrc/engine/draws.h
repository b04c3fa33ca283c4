// The stream of keys behind random tensors. A key is one uint64 that depends only on the seed and
// on how many were drawn before it.
#pragma once

#include "engine/realize.h"

void seed_draws(uint64_t seed);
// The next key, as a tensor's node with no axes. Each replay of a recording draws it anew.
UOp *tensor_random_key(Device *device);

// For replays.
Buffer *draw_key(Device *device);
void undo_draws(uint64_t count);
