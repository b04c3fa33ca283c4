// A record of the rules that one thread tried, and of those that fired.
#pragma once

#include "rewrite/matcher.h"

typedef struct {
  Rule *rule;
  UOp *before, *after;
} TraceStep;

typedef struct {
  Rule *rule;
  size_t attempts, firings;
  double seconds; // includes any rewriting that the rule does itself
} RuleTotals;

typedef struct Trace {
  Resource resource;
  struct Trace *outer;
  bool is_running;
  size_t step_count, step_capacity, total_count, total_capacity;
  TraceStep *steps;
  RuleTotals *totals;
} Trace;

// In all threads. While it is 0, matching pays for nothing but reading it.
extern size_t traces_running;

Trace *trace_new(void);
// Traces nest, and an outer one also records what happens inside an inner one.
void trace_start(Trace *trace);
void trace_stop(Trace *trace);
void trace_attempt(Rule *rule, UOp *before, UOp *after, double seconds);
