#include "engine/draws.h"

#include "engine/replay/recording.h"
#include "ir/build.h"

static uint64_t current_seed, draws;

// The key is data and not a constant, so that every draw of a shape runs the same kernel.
Buffer *draw_key(Device *device) {
  UOp *key = uop_fold(
      uop_binary(OP_THREEFRY, uop_int(DT_UINT64, draws), uop_int(DT_UINT64, current_seed)));
  uint64_t bits = (uint64_t)uop_min(key);
  Buffer *buffer = buffer_new(device, 1, DT_UINT64);
  draws++;
  buffer_allocate(buffer);
  buffer_copy_in(buffer, &bits, sizeof bits);
  return buffer;
}

void undo_draws(uint64_t count) { draws -= count; }

void seed_draws(uint64_t seed) {
  refuse_in_recording("set the random seed");
  current_seed = seed;
  draws = 0;
}

UOp *tensor_random_key(Device *device) {
  UOp *key = tensor_move(node_of_buffer(draw_key(device), 1), OP_RESHAPE, arg_tuple(NULL, 0));
  if (recorder) note_draw(key);
  return key;
}
