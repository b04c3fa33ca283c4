// A pipeline's default schedule comes in several styles, each of which is timed whole.
#include "engine/search/styles.h"

#include <math.h>

#include "base/platform/clock.h"
#include "engine/plan/plan_run.h"
#include "engine/search/trial.h"
#include "func/calls.h"
#include "func/defaults.h"
#include "ir/print.h"
#include "runtime/disk_cache.h"

enum { STYLES_FOR_EACH_WIDTH = 4, ROUNDS = 5 };
// Of the time to beat: under the first is a gain and not noise, and over the second is no contest.
static const double GAIN = 0.97, HOPELESS = 2;

typedef struct {
  Source *func;
  const Box *const *shapes;
  Device *device;
  RunOptions options;
  int style; // the best
} Contest;

typedef struct {
  int style;
  PlanRun *run;
  double seconds;
} Entrant;

static Canonical canonical_in(const Contest *contest, int style) {
  FuncEffort effort = {&backend_renderer(contest->device->backend)->target, style, NULL};
  UOp *graph = func_graph(contest->func, contest->shapes, contest->device->name, effort,
                          SCRATCH(UOp *, contest->func->member_count));
  return canonical_of(&graph, 1);
}

// Any contents will do, since reads were checked for all that an input can hold.
static Buffer *made_up_input(Device *device, const PlanSlot *slot) {
  Buffer *buffer = buffer_new(device, slot->size, slot->dtype);
  char *contents = made_up_contents(buffer, 0);
  buffer_allocate(buffer);
  buffer_copy_in(buffer, contents, buffer_bytes(buffer));
  scratch_discard(contents, buffer_bytes(buffer));
  return buffer;
}

// `buffers` has those of the inputs and the result, by type and size, for all entrants to share.
static PlanRun *run_of(const Contest *contest, const Canonical *canonical, Map *buffers) {
  Plan *plan = plan_for(canonical, &contest->options);
  PlanRun *run = plan_run_new(plan, memset(scratch(sizeof(Map)), 0, sizeof(Map)));
  Map slots = plan_slots(plan);
  size_t result = (size_t)map_get_index(&slots, canonical->graph->src[0]);
  for (size_t i = 0; i <= plan->input_count; i++) {
    size_t at = i < plan->input_count ? i : result;
    const PlanSlot *slot = &plan->slots[at];
    UOp *key = uop_new(OP_NOOP, slot->dtype, NULL, 0,
                       TUPLE(arg_int((int64_t)i), arg_int(slot->size), arg_bool(at == result)));
    if (!map_get(buffers, key)) map_set(buffers, key, made_up_input(contest->device, slot));
    run->slots[at] = map_get(buffers, key);
  }
  run->fates[result] = FATE_PROVIDED;
  return run;
}

typedef struct {
  const Contest *contest;
  Entrant *entrant;
} Turn;

// A trial is not the user's work, so it is not counted.
static void take_turn(void *data) {
  const Turn *turn = data;
  const PlanRun *model = turn->entrant->run;
  PlanRun *run = plan_run_new(model->plan, model->values);
  memcpy(run->slots, model->slots, model->plan->slot_count * sizeof(Buffer *));
  memcpy(run->fates, model->fates, model->plan->slot_count * sizeof(Fate));
  Counters before = counters;
  double start = clock_seconds();
  plan_run(run, &turn->contest->options);
  device_synchronize(turn->contest->device);
  turn->entrant->seconds = MIN(turn->entrant->seconds, clock_seconds() - start);
  before.bytes_in_use = counters.bytes_in_use;
  counters = before;
}

static void hold_contest(void *data) {
  Contest *contest = data;
  LIST(Entrant) entrants = {0};
  Map seen = {0}, buffers = {0};
  for (int style = 0; style < MIN(STYLE_COUNT, STYLES_FOR_EACH_WIDTH * contest->options.effort);
       style++) {
    Canonical canonical = canonical_in(contest, style);
    if (map_get(&seen, canonical.graph)) continue;
    map_set(&seen, canonical.graph, contest);
    LIST_PUSH(entrants, (Entrant){style, run_of(contest, &canonical, &buffers), INFINITY});
  }
  if (entrants.count < 2) return;
  Entrant *plain = entrants.items, *best = plain;
  for (int round = 0; round < ROUNDS; round++)
    for (Entrant *entrant = plain; entrant < plain + entrants.count; entrant++) {
      if (round > 1 && entrant->seconds > HOPELESS * best->seconds) continue;
      host.poll();
      scope_nest(take_turn, &(Turn){contest, entrant});
      if (entrant->seconds < best->seconds) best = entrant;
    }
  if (best->seconds >= GAIN * plain->seconds) best = plain;
  contest->style = best->style;
  contest->options.report(
      &(SearchProgress){format_string("func_%.100s", source_name(contest->func)),
                        (int)entrants.count, plain->seconds, best->seconds, true});
}

int searched_style(Source *func, const Box *const *shapes, Device *device,
                   const RunOptions *options) {
  if (!pipeline_is_unscheduled(pipeline_new(func))) return 0;
  Contest contest = {func, shapes, device, {options->effort, options->report, NULL}, 0};
  Text text = {0}, contents = {0};
  text_printf(&text, "styles %s %d %s\n", UOPC_VERSION, options->effort,
              device->backend->describe(device->backend));
  UOp *graph = canonical_in(&contest, 0).graph;
  if (graph->src[0]->op != OP_CALL) return 0; // nothing is computed
  print_repr(&text, graph);
  const char *key = digest(text_string(&text));
  if (disk_cache_get(key, &contents) && contents.length == 1 &&
      (unsigned char)*contents.chars < STYLE_COUNT)
    return *contents.chars;
  scope_nest(hold_contest, &contest);
  disk_cache_put(&key, 1, &(char){(char)contest.style}, 1);
  return contest.style;
}
