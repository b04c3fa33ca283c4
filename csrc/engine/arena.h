// The host memory in which plans keep their intermediates.
//
// All replays share one arena, which belongs to the one that needs the most. Any run may borrow it
// while no other has.
#pragma once

#include "runtime/buffer.h"

typedef struct Arena Arena; // a Resource

// An allocated buffer of at least so many bytes, which the caller has until its scope ends. Unless
// `owned` is NULL, an arena that has to be made is kept there for the next time.
Buffer *arena_borrow(Device *device, size_t bytes, Arena **owned);
// The caller may keep it for good instead.
void arena_keep(const Buffer *buffer);
