// A kernel that is ready, or about to be made ready, to run on one kind of device.
#pragma once

#include "runtime/buffer.h"

// What a back end builds. It may extend this with fields of its own.
typedef struct {
  Resource resource;
  char *image; // the compiled form, as users can keep it and give it back
  size_t image_bytes;
} Binary;

// The sizes of a launch, which are dear to evaluate, with the values that they were found for.
typedef struct {
  bool is_known;
  int global_size[3], local_size[3];
  Scalar values[];
} LastLaunch;

struct Program {
  Resource resource;
  const Backend *backend;
  char *name, *source;
  UOp *listing; // a SINK of the linear program, which owns its nodes; NULL if only source is known
  UOp *ast;     // the graph of views that it was lowered from, or NULL
  size_t buffer_count, variable_count;
  Parameter *buffers;
  UOp **variables;
  Size global_size[3], local_size[3];
  LastLaunch *last_launch;
  int64_t scratch_bytes;
  double operations;       // negative if not known
  const char *given_image; // for the back end to use instead of compiling; borrowed while it builds
  size_t given_image_bytes;
  double compile_start, compile_seconds; // by clock_seconds(), if it was made for a schedule
  Binary *binary;
  HostKernel entry; // if the back end runs it on the host
};

// `nodes` must be a valid linear program, or NULL. `source` may be NULL if `nodes` is not.
Program *program_new(const Backend *backend, const char *name, const char *source,
                     UOp *const *nodes, size_t count);
// Rendered on first use.
const char *program_source(Program *program);

typedef struct {
  Buffer *const *buffers; // one for each parameter in order, or else indexed by parameter number
  size_t buffer_count;
  const Map *values;                    // the CONST of each variable
  const Size *global_size, *local_size; // NULL for the program's own
  bool is_timed;    // otherwise a GPU is not waited for, and the time is only that of the launch
  bool is_in_reach; // the caller knows that the buffers are large enough
  bool must_finish; // no signal may end it half done
} Arguments;

// Checks the arguments, runs the program, and returns the seconds that it took.
double program_run(const Program *program, const Arguments *arguments);
// Fails as that would for its sizes and values alone. `sizes` has each buffer's count of elements.
void program_check_launch(const Program *program, const int64_t *sizes, const Map *values);

// Fails if the variable has no value.
UOp *given_value(const UOp *variable, const Map *values);
// For graph_map(): replaces the variables that the Map `values` has, and those that are bound.
UOp *with_given_value(UOp *original, UOp *copy, void *values);
// The value of an integer expression, given a CONST for each variable in it.
Wide evaluate_size(Size size, const Map *values);

// reach.c: records, once, the graph that the program was lowered from.
void program_note_sizes(Program *program, UOp *ast);
// Fails if a launch is certain to leave its memory. `sizes` has each buffer's count of elements.
void program_check_reach(const Program *program, const int64_t *sizes, const Map *values);

// host/launch.c: runs `entry` for each work group, on the thread pool if there are several.
void host_launch(const Program *program, const Launch *launch);
