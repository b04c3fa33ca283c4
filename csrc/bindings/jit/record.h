// What a TinyJit knows of one key and state, and the Python side of its recording.
#pragma once

#include "bindings/jit/state.h"

// With neither a replay nor an obstacle, the call has only been watched.
typedef struct {
  Resource resource;
  Box *key;
  StateGuard *state;
  Replay *replay;
  PyObject *obstacle; // why there can be no replay
  Box *form;          // of the result
  PyObject *leaves;   // of the result, in a list: each constant, and the class of each tensor
} Case;

extern _Thread_local bool records_variables; // of the latest recording

Case *case_new(const JitCall *call, StateGuard *state);

// Calls the function, which changes nothing, and gives the case a replay or an obstacle. It gets
// neither if the function raises. Only a call that a watched one has shown to leave Python's state
// alone may be recorded.
void record_case(Case *known, const JitCall *call);
// Returns a new reference to the result.
PyObject *replay_case(const Case *known, const JitCall *call, TensorList inputs, bool *has_begun);
