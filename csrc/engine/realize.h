// Compiling and running schedules.
#pragma once

#include "runtime/program.h"
#include "tensor/schedule.h"

typedef struct {
  bool skips_optimizing;
  void (*observe)(Program *program, double seconds, bool is_new); // after each kernel; may be NULL
} RunOptions;

typedef struct {
  UOp *ast;
  Buffer **buffers; // by parameter number; the first one's device runs it
  size_t buffer_count;
  Program *program;
  bool is_new;
} Job;

// Gives each job its program, building all that are not cached in one call for each back end.
void jobs_compile(Job *jobs, size_t count, const RunOptions *options);
// Allocates the job's outputs, and runs it.
void job_run(const Job *job, const Map *values, const RunOptions *options);

Job job_of(ScheduleItem item);
// Computes the base of each tensor. Other results are freed as soon as nothing needs them.
void realize(UOp *const *tensors, size_t count, const RunOptions *options);

// program_cache.c: the most recently used programs, by what they were compiled from.
typedef struct {
  UOp *ast;
  const Backend *backend;
  bool skips_optimizing;
} ProgramKey;

Program *program_cache_get(ProgramKey key);
void program_cache_put(ProgramKey key, Program *program);
void program_cache_clear(void);
