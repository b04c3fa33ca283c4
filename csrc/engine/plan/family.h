// Graphs that differ only in their numbers, and the few plans that serve them all.
//
// A number that has been seen to vary becomes an unknown, which kernels take as an argument, as
// they do a Variable. Those that are sizes are narrowed to a band, from one power of two to the
// next, so that schedules and memory suit the value. There is a plan for each band, and one with
// constants for sizes that keep coming.
#pragma once

#include "engine/plan/plan.h"

typedef struct Family Family; // a Resource

typedef struct {
  Plan *plan;
  Map values;               // of its variables
  Map slots;                // from choose_plan(): as plan_slots() gives, for the canonical nodes
  const size_t *root_slots; // from family_plan(): for each source of the graph
  unsigned runs_until_hot;  // after which constant sizes would repay compiling; 0 if it has those
} ChosenPlan;

// Compiling lets other threads run.
ChosenPlan choose_plan(const Canonical *canonical, const RunOptions *options);

// For a graph that will run again with other values for its Variables, but no other change. NULL if
// none is in a shape, so that one plan will do.
Family *family_of_variables(const Canonical *canonical);
ChosenPlan family_plan(Family *family, const Map *values, const RunOptions *options);

void forget_families(void);
