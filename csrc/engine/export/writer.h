// What the parts of an export share. All of it is in scratch memory.
#pragma once

#include "engine/export/export.h"
#include "engine/plan/plan.h"
#include "render/c/printer.h"

enum { EXPORT_ALIGNMENT = 64 };

static inline size_t export_aligned(size_t bytes) {
  return (bytes + EXPORT_ALIGNMENT - 1) / EXPORT_ALIGNMENT * EXPORT_ALIGNMENT;
}

// An argument or a result of the exported function.
typedef struct {
  const char *name; // an identifier
  UOp *node;        // a tensor, or the BIND of a size
} Port;
typedef LIST(Port) Ports;

typedef struct {
  const char *prefix;
  Ports sizes, inputs, outputs;
  UOp *condition; // that the sizes must satisfy, or NULL
  RunOptions options;
  CPrinter numbers; // what follows from the sizes, which is computed before any step
  CPrinter steps;
  Text kernels, weights;
  Map launchers; // by ast
  size_t arena_bytes, scratch_bytes;
} Writer;

// A value in memory, as C expressions.
typedef struct {
  const char *address, *bytes;
} Operand;

// numbers.c
CPrinter number_printer(void);
// Prints all that is not yet printed of an integer expression, and gives its name. A BIND that
// has been given no name stands for its value.
const char *print_number(CPrinter *printer, UOp *node);
const char *print_size(CPrinter *printer, Size size);
// A printer in which the sizes have their names, and have been checked.
CPrinter checked_sizes(const Writer *writer);

// kernels.c: a function that launches the job's kernel, given its buffers by parameter number and
// the values of these variables.
typedef struct {
  const char *name;
  UOpList variables;
} Launcher;
const Launcher *launcher_for(Writer *writer, const Job *job);

// steps.c: computes the roots of a graph into `results`. `values` has an expression of the sizes
// for each of its variables. The arena is free from `start` on.
void write_graph(Writer *writer, const Canonical *canonical, const Map *values,
                 const Operand *inputs, const Operand *results, size_t start);
const char *write_bytes_of(Writer *writer, const Box *tracker, DType t, const Map *values);

// files.c
void start_weights(Writer *writer);
Operand add_weight(Writer *writer, const Buffer *buffer);
ExportedFiles finish_files(Writer *writer);
