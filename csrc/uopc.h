// uopc as a C library. This header is all that a program needs, and all that the Python bindings
// use. tests/library/train.c is a whole program. To build one, compile it with every .c file of
// this folder but those in bindings/:
//
//   cc -std=c11 -D_GNU_SOURCE -fno-strict-aliasing -ffp-contract=off -Icsrc
//      -DUOPC_VERSION='"..."' ... -lm -ldl -lpthread
//
// The version is that of pyproject.toml, and keeps apart what versions cache on disk.
//
// Calls and errors
//
//   Call uopc_start() once, and everything else inside uopc_run(). No function returns an error:
//   it calls fail(), which ends the innermost run at once, and leaks nothing.
//
//     if (uopc_run(body, &data)) puts(error_message());
//
// Ownership
//
//   What a function returns lasts until the run ends, and so does scratch memory, such as a LIST's.
//   Runs nest, so give each step of a long loop its own. For longer, keep_tensor() a Tensor and
//   later free_tensor() it; use_node() and stop_using_node() a value; retain() and release()
//   anything else. A value that nothing uses is never stored, and its memory may be overwritten.
//
// Building a graph
//
//   A node (UOp) is an immutable value, and the tensor_*() functions make one from others. A Tensor
//   is a name for a value that can change, as in Python. Nothing is computed yet.
//
//     Device *cpu = device_named(arg_string("CPU"));
//     Tensor *w = load_tensor(cpu, DT_FLOAT32, TUPLE(arg_int(3)), weights, sizeof weights);
//     set_grad_request(w, GRAD_REQUIRED);
//     UOp *squares = tensor_binary(OP_MUL, arg_uop(operand_of(w)), arg_uop(operand_of(w)));
//     Tensor *loss = make_tensor(tensor_reduce(squares, OP_ADD, 1 << 0));
//
// Taking a gradient, which is more graph
//
//     Tensor *slope = gradients_of(loss, NULL, &w, 1)[0];
//     backward(loss, NULL); // or this, which adds it to grad_of(w)
//
// Running, which compiles whatever is not cached
//
//     realize_tensors((Tensor *[]){loss, slope}, 2);
//     read_tensor(slope, numbers, sizeof numbers);
//     assign_tensor(w, slope); // shows in every view of w, and in nothing computed from it before
//
// Recording a function, and replaying it
//
//     TensorList step(Tensor *const *arguments, void *model);
//
//     ReplayArguments arguments = {0};
//     add_tensor_argument(&arguments, batch);
//     Replay *replay = retain(record(&(Recordable){step, model, NULL}, &arguments));
//     Tensor **results = replay_call(replay, &arguments); // or any others of the same shapes
//
// Threads
//
//   One lock, which is the program's, guards all objects. A program with several threads takes it
//   around each run, and sets `host.unlock` and `host.relock` so that slow work can give it up.
#pragma once

#include "base/hash.h"
#include "base/scope.h"

// Leaves `host` with functions that do nothing, or fail, which the program may then replace.
void uopc_start(void);
// Runs body(data) in a scope and in IEEE 754's default float mode.
ErrorKind uopc_run(void (*body)(void *), void *data);

// Nodes: ops, dtypes, shapes and variables
#include "ir/build.h"

// Values: elementwise ops; movements, reductions, scans, gathers and scatters; checks on data;
// functions with stated derivatives
#include "tensor/graph/cat.h"
#include "tensor/graph/check.h"
#include "tensor/graph/convolution.h"
#include "tensor/graph/dot.h"
#include "tensor/graph/formula.h"
#include "tensor/graph/lazy.h"
#include "tensor/graph/moments.h"
#include "tensor/graph/promote.h"
#include "tensor/graph/resample.h"
#include "tensor/graph/windows.h"

// Loops and branches
#include "tensor/graph/body.h"
#include "tensor/graph/checkpoint.h"
#include "tensor/graph/custom.h"
#include "tensor/graph/lift.h"

// Tensors: owning them, their views and their gradients
#include "tensor/object/autograd.h"
#include "tensor/object/holder.h"
#include "tensor/object/object.h"

// Computing and updating them, copying or sharing their elements, and random keys
#include "engine/contents.h"
#include "engine/draws.h"
#include "engine/history.h"
#include "engine/sharing.h"
#include "engine/values.h"
#include "runtime/loans.h"

// Files as memory that tensors can borrow
#include "base/platform/mapping.h"

// Recording, replay, and export as C
#include "engine/export/export.h"
#include "engine/replay/memory.h"
#include "engine/replay/replay.h"

// Kernels that are scheduled by hand
#include "engine/funcs.h"
#include "func/calls.h"
#include "func/loops.h"
#include "func/numbers.h"
#include "func/update.h"
#include "tensor/graph/call.h"

// Functions on the host as steps of a plan
#include "runtime/routine.h"
#include "tensor/graph/routine.h"
#include "tensor/graph/slots.h"

// The compiler's stages one by one, for tools that look at them or add rules
#include "codegen/lower/linearize.h"
#include "codegen/lower/lower.h"
#include "codegen/math/expand.h"
#include "codegen/nest/kernel.h"
#include "engine/listing.h"
#include "ir/alu.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "render/renderer.h"
#include "rewrite/linear.h"
#include "rewrite/pattern_parse.h"
#include "rewrite/simplify.h"
#include "rewrite/trace.h"
#include "runtime/device.h"
#include "runtime/disk_cache.h"
#include "runtime/team.h"

// For a host that the core calls back: text, time, and a thread's float mode and stack
#include "base/platform/clock.h"
#include "base/platform/float_mode.h"
#include "base/platform/thread.h"
#include "base/text.h"
