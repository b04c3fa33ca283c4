// The default schedule of a matrix product or a convolution on a GPU.
#pragma once

#include "codegen/nest/kernel.h"

// Returns false, with nothing changed, if the kernel is not one that tiles suit.
bool schedule_gpu_product(Kernel *kernel);
