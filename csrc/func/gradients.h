// Gradients through a pipeline. Its Funcs are said again in tensor ops, which have gradients
// already. Only what those need of that second form is ever computed.
#pragma once

#include "func/pipeline.h"

// `inputs` has a tensor for each member that is an input, and `stored` has one without gradients
// for each that has a kernel. Gives the output's, with gradients. Fails if there can be none.
UOp *with_gradients(Pipeline *pipeline, UOp *const *inputs, UOp *const *stored, Arg device);
