// Letting go of the graphs behind Tensors, where those keep memory alive for nothing.
//
// A value that is never read, such as a running average, keeps all that it was made from, and so
// does one that is detached. Computing it and cutting it off frees that. This is done only to nodes
// through which no gradient could be asked for, so a program can tell it only by its kernels.
#pragma once

#include "engine/values.h"

// For wherever a program gets new memory. It looks at the graphs only once memory has grown by
// enough to pay for that. A value that cannot be computed is left to fail when it is read.
void trim_histories(void);
