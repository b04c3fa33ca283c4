// A plain call that is watched, to learn whether another like it could be replayed.
//
// It could if it left all the Python state that it reached as it was, and did nothing else that a
// replay cannot. Another call from that state then takes the same course, so it is safe to record.
#pragma once

#include "bindings/jit/walk.h"

// In this thread.
bool is_watching(void);
bool watches_variables(void);

// The scope owns all three. There is either a guard or an obstacle.
typedef struct {
  PyObject *result, *obstacle;
  StateGuard *guard;
} Watched;

Watched watch(const JitCall *call);
