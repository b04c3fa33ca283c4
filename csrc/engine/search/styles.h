// Looking for a faster schedule for a pipeline of Funcs that has none: see func/defaults.h.
#pragma once

#include "engine/plan/jobs.h"
#include "func/source.h"

// The best style that was found for these shapes, now or by an earlier process.
int searched_style(Source *func, const Box *const *shapes, Device *device,
                   const RunOptions *options);
