// Where each value of a plan lies, given what the caller keeps and what it gives up.
//
// Memory comes in homes. Each result has one, which may be that of an input that was given up. An
// intermediate takes over from an operand that it can overwrite, or else lies in the arena or in
// the home of a result that is not yet written. Only the host's memory can be addressed at an
// offset, so on a GPU a home holds one value at a time, and several homes stand in for the arena.
#pragma once

#include "engine/plan/plan.h"

// What becomes of a slot. For an input it may also be the number of the one result that may have
// its memory, and then only as updates of its value: nothing else is ever written there.
typedef int32_t Fate;
enum {
  FATE_USUAL = 0,     // an input is only read, and an output is an intermediate
  FATE_GIVEN_UP = -1, // an input that any later value may overwrite
  FATE_RESULT = -2,
  FATE_PROVIDED = -3, // a result whose memory is the caller's, and is used for nothing else
};

typedef struct {
  Device *device;
  size_t bytes;
  ptrdiff_t donor, result; // the slots whose memory it is at the start and at the end, or -1
} Home;

typedef struct {
  size_t home, offset;
} Place;

typedef struct MemoryPlan {
  Resource resource;
  Fate *fates;
  Place *places; // for each slot that is not an input
  Home *homes;
  size_t home_count;
  ptrdiff_t arena; // which home it is, or -1
  bool has_donors;
} MemoryPlan;

// Kept with the plan.
MemoryPlan *memory_plan_for(Plan *plan, const Fate *fates);
