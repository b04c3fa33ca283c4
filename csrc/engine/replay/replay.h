// Recording what one call of a function does to tensors, and doing that again to others.
//
// A replay reads the present values of its arguments and of the tensors that the function captured,
// and repeats its assignments, its changes to grads and its draws, all as one plan. Everything else
// that steered the function is frozen, so the caller must know that it is still the same.
#pragma once

#include "engine/replay/arguments.h"
#include "engine/values.h"

// A counted Object. It keeps no tensor alive.
typedef struct Replay Replay;

typedef struct {
  // Gets a stand-in for each tensor argument. A result may be NULL, and is then NULL in every
  // replay. It must free each tensor that it keeps, since a stand-in is of no use afterwards.
  TensorList (*function)(Tensor *const *arguments, void *data);
  void *data;
  // For each tensor argument, or NULL for none: the function captures it too, and gets it as it is.
  const bool *is_captured;
} Recordable;

// Calls the function, during which nothing is computed and no tensor from outside changes, and then
// compiles. Fails with ERROR_JIT and the reason if the call cannot be replayed.
Replay *record(const Recordable *recordable, const ReplayArguments *arguments);

// Returns the function's results, computed. Fails with ERROR_JIT if the recording does not suit
// these arguments, or the captured tensors as they now are.
Tensor **replay_call(Replay *replay, const ReplayArguments *arguments);

// The two halves of that, for a caller that has several recordings and has compared their keys.
typedef enum {
  FIT_EXACT,
  FIT_OTHER, // the captured tensors are not as they were
  FIT_STALE, // one of them no longer exists
  // From here on, only a plain call gives the right result, or the right error.
  FIT_OTHER_NAME,
  FIT_VARIABLE,
} Fit;

// Why only a plain call will do, or this recording will not.
const char *misfit_reason(Fit fit);
// An exact fit gives the inputs: the tensors that the replay reads or changes, and some NULLs.
Fit replay_fit(const Replay *replay, const ReplayArguments *arguments, TensorList *inputs);
// If it fails without setting `has_begun`, as it does when a check fails, it has changed nothing.
Tensor **replay_run(Replay *replay, const ReplayArguments *arguments, Tensor *const *inputs,
                    bool *has_begun);

// NULL if there is nothing to compute.
const Plan *replay_plan(const Replay *replay);

// Before what a replay could not repeat, such as "read the value of a tensor". During a recording,
// this fails, and so does the recording even if the function carries on.
void refuse_in_recording(const char *action);
