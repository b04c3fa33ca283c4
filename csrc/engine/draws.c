#include "engine/draws.h"

#include "engine/replay/recording.h"
#include "ir/build.h"

static Draws draws;

// The key is data and not a constant, so that every draw of a shape runs the same kernel.
Buffer *draw_key(Device *device) {
  UOp *key = uop_fold(
      uop_binary(OP_THREEFRY, uop_int(DT_UINT64, draws.count), uop_int(DT_UINT64, draws.seed)));
  uint64_t bits = (uint64_t)uop_min(key);
  Buffer *buffer = buffer_new(device, 1, DT_UINT64);
  draws.count++;
  buffer_allocate(buffer);
  buffer_copy_in(buffer, &bits, sizeof bits);
  return buffer;
}

void undo_draws(uint64_t count) { draws.count -= count; }

Draws get_draws(void) {
  refuse_in_recording("read the random state");
  return draws;
}

void set_draws(Draws state) {
  refuse_in_recording("set the random seed");
  draws = state;
}

UOp *tensor_random_key(Device *device) {
  UOp *key = tensor_move(node_of_buffer(draw_key(device), 1), OP_RESHAPE, arg_tuple(NULL, 0));
  if (recorder) note_draw(key);
  return key;
}
