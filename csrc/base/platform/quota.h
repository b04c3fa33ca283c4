// The share of processor time that a container gives this process.
#pragma once

// In processors: the least quota of its control group and of those above it, in either version of
// cgroups, when the core was loaded. Infinite if there is none, or it cannot be read.
double quota_processors(void);
