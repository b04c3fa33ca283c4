// Compiling and running the items of a schedule.
#pragma once

#include "codegen/nest/kernel.h"
#include "runtime/program.h"

typedef struct {
  UOp *ast; // a SINK of views, a KERNEL, a LOOP, a ROUTINE, a COPY or an EMPTY
  Device *device;
  Program *program; // NULL unless it is a kernel, or a loop that can run as one
  bool is_new;      // it was compiled for this job, and has not run yet
  Box *origin;      // that of the tensor which it computes, or NULL
} Job;

typedef struct {
  const char *name;
  int tried;
  double default_seconds, best_seconds;
  bool is_done;
} SearchProgress;

enum { UNSCHEDULED = -1, MAX_BEAM = 1000 };

typedef struct {
  int effort; // UNSCHEDULED, 0 for default schedules, or the width of a search for better ones
  void (*report)(const SearchProgress *progress);
  // After each kernel; may be NULL.
  void (*observe)(const Job *job, const Arguments *arguments, double seconds);
} RunOptions;

// Gives each job its program, building all that are not cached in one call for each back end.
void jobs_compile(Job *jobs, size_t count, const RunOptions *options);
void forget_programs(void);
// A kernel's linear program for a target that is not its device's. It is not searched for or built.
Program *job_lowered_for(const Job *job, const Target *target, int effort);

// Allocates the job's outputs, and runs it. The arguments' buffers are by parameter number.
void job_run(Job *job, Arguments arguments, const RunOptions *options);
// The same for its program alone.
void kernel_job_run(Job *job, Arguments arguments, const RunOptions *options);

// The CONST of each variable that a CALL gives its kernel, out of those of the graph's.
Map call_values(const Box *pairs, const Map *values);

// Copies as many elements as both have, between any devices. Allocates the destination.
void transfer(Buffer *destination, const Buffer *source);
