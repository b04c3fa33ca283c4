// A plain call that is watched, to learn whether another like it could be replayed.
//
// It could if it left all the Python state that it reached as it was, and did nothing else that a
// replay cannot. Another call from that state then takes the same course, so it is safe to record.
#pragma once

#include "bindings/jit/walk.h"

// In this thread.
bool is_watching(void);
bool watches_variables(void);
// Tells the watched call that it reads or sets a Param.
void note_input(const Source *input, Tensor *holder, bool is_read);

// The scope owns all three. There is either a guard or an obstacle.
typedef struct {
  PyObject *result, *obstacle;
  StateGuard *guard;
} Watched;

Watched watch(const JitCall *call);
