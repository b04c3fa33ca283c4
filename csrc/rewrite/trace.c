#include "rewrite/trace.h"

#include <stdlib.h>

size_t traces_running;
static _Thread_local Trace *innermost;

static void destroy_trace(Resource *resource) {
  Trace *trace = (Trace *)resource;
  for (size_t i = 0; i < trace->step_count; i++) {
    release(trace->steps[i].before);
    release(trace->steps[i].after);
  }
  for (size_t i = 0; i < trace->total_count; i++) release(trace->totals[i].rule);
  free(trace->steps);
  free(trace->totals);
}

Trace *trace_new(void) { return resource_new(sizeof(Trace), destroy_trace); }

void trace_start(Trace *trace) {
  if (trace->is_running) fail(ERROR_RUNTIME, "this trace is already running");
  trace->is_running = true;
  trace->outer = innermost;
  innermost = retain(trace);
  traces_running++;
}

void trace_stop(Trace *trace) {
  Trace **link = &innermost;
  while (*link && *link != trace) link = &(*link)->outer;
  if (!*link) fail(ERROR_RUNTIME, "this trace is not running in this thread");
  *link = trace->outer;
  trace->is_running = false;
  traces_running--;
  release(trace);
}

static void *make_room(void *items, size_t count, size_t *capacity, size_t item_bytes) {
  if (count < *capacity) return items;
  void *grown = heap_alloc((count * 2 + 64) * item_bytes);
  if (count) memcpy(grown, items, count * item_bytes);
  free(items);
  *capacity = count * 2 + 64;
  return grown;
}

// The rule remembers where it was last found, which is right unless traces overlap.
static RuleTotals *totals_for(Trace *trace, Rule *rule) {
  size_t slot = rule->trace_slot;
  if (slot < trace->total_count && trace->totals[slot].rule == rule) return &trace->totals[slot];
  for (slot = 0; slot < trace->total_count && trace->totals[slot].rule != rule;) slot++;
  if (slot == trace->total_count) {
    trace->totals = make_room(trace->totals, slot, &trace->total_capacity, sizeof(RuleTotals));
    trace->totals[trace->total_count++] = (RuleTotals){.rule = retain(rule)};
  }
  rule->trace_slot = slot;
  return &trace->totals[slot];
}

void trace_attempt(Rule *rule, UOp *before, UOp *after, double seconds) {
  for (Trace *trace = innermost; trace; trace = trace->outer) {
    RuleTotals *totals = totals_for(trace, rule);
    totals->attempts++;
    totals->seconds += seconds;
    if (!after) continue;
    trace->steps =
        make_room(trace->steps, trace->step_count, &trace->step_capacity, sizeof(TraceStep));
    trace->steps[trace->step_count++] = (TraceStep){rule, retain(before), retain(after)};
    totals->firings++;
  }
}
