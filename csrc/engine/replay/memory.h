// Recordings that read and write the caller's own memory on the host, with no Tensors between.
// A GPU gets copies.
#pragma once

#include "engine/replay/replay.h"

typedef struct {
  void *memory;
  int64_t size; // at least 1
  DType dtype;
} Stretch;

// The function gets a vector for each stretch. It must capture no tensor and draw no numbers, and
// each result must have elements and be stored in order, as tensor_snapshot()'s is.
Replay *record_on_memory(const Recordable *recordable, Device *device, const Stretch *arguments,
                         size_t count);

// A result goes where `places` says. For NULL there, it is in the host buffer that is returned,
// which nothing else uses. Unless `updated` is -1, the first result is an update of that argument,
// and its place is that argument's.
//
// No place may overlap another argument, unless each element is computed from that in its own place
// alone. A check fails before anything is written.
Buffer **replay_on_memory(Replay *replay, Device *device, const Stretch *arguments,
                          void *const *places, ptrdiff_t updated);
