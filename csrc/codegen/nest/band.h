// Kernels that run together, a few rows at a time, so that what passes between them stays in the
// cache and never exists whole: a softmax, a norm, or attention and its scores.
//
// A band's graph is a SINK of its stages' graphs, in order. The output of each but the last is
// private: it is scratch memory, whatever its parameter's number.
#pragma once

#include "codegen/nest/survey.h"

enum { MAX_STAGES = 8 };

typedef struct {
  Survey survey;
  const size_t *slots; // the memory that each parameter stands for; NULL if that is its number
} BandStage;

// Every stage's output is cut into the same number of equal rows. A work group takes `chunk` of
// them, or as many as are left before a multiple of `period`.
typedef struct {
  int64_t rows, period, chunk;
  double private_bytes; // of a chunk
} BandShape;

static inline int64_t band_groups(BandShape shape) {
  return shape.rows / shape.period * (int64_t)ceil_div(shape.period, shape.chunk);
}

// The output loop that rows are counted along, and how many of them one pass of it covers.
typedef struct {
  size_t axis;
  int64_t period, iterations_per_row;
} RowLoop;

// band_shape.c
// Returns false if the kernel can be in no band.
bool band_stage(UOp *ast, const Target *target, BandStage *stage);
UOp *stage_output(const BandStage *stage);
// Its period is 0 if the stage cannot be cut into so many rows.
RowLoop row_loop(const BandStage *stage, int64_t rows);
// Returns false if a row reads another's private values, or the band would be slower.
bool band_shape(const BandStage *stages, size_t count, BandShape *shape);

// band.c
static inline bool is_band(const UOp *ast) {
  return ast->op == OP_SINK && ast->source_count > 1 && ast->src[0]->op == OP_SINK;
}

typedef struct {
  UOpList nodes;
  const char *name;
  double operations;
} LinearKernel;

LinearKernel band_linearize(UOp *band, const Target *target);
