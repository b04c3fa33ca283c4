#include "engine/plan/family.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "engine/plan/cache.h"
#include "engine/plan/fit.h"
#include "ir/bounds.h"
#include "ir/build.h"
#include "tensor/graph/loop.h"

enum {
  LOWEST_BAND = 8,       // below it, all sizes share one
  NEAR_OFFSET = 1 << 24, // up to it, an offset leaves room for 32-bit indices
  RECENT_SIZES = 8,      // that are counted; one that comes more seldom is never hot
  FEW_SHAPES = 3,        // that are compiled as they are, besides the first
  FEWEST_HOT_RUNS = 3,
  MOST_HOT_RUNS = 64,
};
// Of arithmetic, for each kernel. A tenth of its time is about that of compiling the kernel.
static const double HOT_WORK = 1e8;

// A plan for some bounds on a family's Variables and unknowns.
typedef struct {
  Resource resource;
  Plan *plan; // NULL if these bounds will not do, or have been met only once
  bool is_refused;
  UOp *variables;   // a SINK of what stands for each of those
  ptrdiff_t *slots; // for each node of the outline, or -1
  size_t *root_slots;
  double work; // over its count of kernels
} Variant;

typedef struct {
  uint64_t hash;
  unsigned runs;
} Recent;

struct Family {
  Resource resource;
  int64_t serial;
  UOp *graph;     // its first member
  UOp *variables; // a SINK of its Variables, of which those in shapes come first
  size_t shape_variable_count;
  PlanSlot *inputs;
  size_t input_count;
  int64_t *samples; // the numbers of the members that no earlier fit explained
  size_t sample_count;
  NumberFit fit;               // without formulas if it has one sample
  unsigned shapes_taken;       // as they are, for being the first in their bands
  Recent recent[RECENT_SIZES]; // latest first
};

static Cache families, variants;

void forget_families(void) {
  cache_clear(&families);
  cache_clear(&variants);
}

static void destroy_family(Resource *resource) {
  Family *family = (Family *)resource;
  release(family->graph);
  release(family->variables);
  free(family->inputs);
  free(family->samples);
  free(family->fit.formulas);
}

static void destroy_variant(Resource *resource) {
  Variant *variant = (Variant *)resource;
  release(variant->plan);
  release(variant->variables);
  free(variant->slots);
  free(variant->root_slots);
}

static bool can_narrow(const UOp *variable) {
  return dtype_is_signed(variable->dtype) && variable->arg.kind == ARG_TUPLE;
}

static Family *new_family(const Canonical *canonical, const Outline *outline) {
  static int64_t serial;
  UOpList given = canonical->variables.replacements, listed = {0};
  Map in_shapes = given.count ? variables_in_shapes(outline) : (Map){0};
  Family *family = resource_new(sizeof *family, destroy_family);
  for (int is_size = 2; is_size-- > 0;) {
    for (size_t i = 0; i < given.count; i++)
      if ((map_get(&in_shapes, given.items[i]) && can_narrow(given.items[i])) == is_size)
        LIST_PUSH(listed, given.items[i]);
    if (is_size) family->shape_variable_count = listed.count;
  }
  family->serial = ++serial;
  family->graph = retain(canonical->graph);
  family->variables = retain(uop_sink(listed.items, listed.count));
  family->input_count = canonical->inputs.count;
  family->inputs = heap_copy(input_slots(canonical), family->input_count * sizeof(PlanSlot));
  return family;
}

// Its samples are the latest `before` of an earlier family's, and this graph.
static Family *fitted_family(const Family *earlier, size_t before, const Canonical *canonical,
                             const Outline *outline) {
  Family *family = new_family(canonical, outline);
  size_t width = outline->numbers.count;
  family->samples = heap_alloc((before + 1) * width * sizeof(int64_t));
  if (before && width)
    memcpy(family->samples, earlier->samples + (earlier->sample_count - before) * width,
           before * width * sizeof(int64_t));
  for (size_t i = 0; i < width; i++)
    family->samples[before * width + i] = outline->numbers.items[i].value;
  family->sample_count = before + 1;
  NumberFit fit = {.formulas = SCRATCH(Formula, before ? width : 0)};
  if (before && fit_numbers(&fit, outline, family->samples, family->sample_count)) {
    fit.formulas = heap_copy(fit.formulas, width * sizeof(Formula));
    family->fit = fit;
  }
  return family;
}

// What no longer varies is forgotten once there is too much to explain.
static Family *next_family(const Family *earlier, const Canonical *canonical,
                           const Outline *outline) {
  size_t before = earlier ? MIN(earlier->sample_count, MOST_SAMPLES - 1) : 0;
  Family *family = fitted_family(earlier, before, canonical, outline);
  if (!family->fit.formulas && before > 1) family = fitted_family(earlier, 1, canonical, outline);
  return family->fit.formulas || !before ? family : fitted_family(NULL, 0, canonical, outline);
}

static bool is_member(const Family *family, const Canonical *canonical, const Outline *outline) {
  return family->fit.formulas ? fit_explains(&family->fit, outline)
                              : family->graph == canonical->graph;
}

static Family *family_for(const Canonical *canonical, const Outline *outline, int effort) {
  Arg key_items = TUPLE(arg_box(outline->form), arg_int((int64_t)canonical->inputs.count));
  UOpList variables = canonical->variables.replacements;
  CacheKey key = {uop_new(OP_NOOP, DT_VOID, variables.items, variables.count, key_items), NULL,
                  effort};
  Family *family = cache_get(&families, key);
  if (family && is_member(family, canonical, outline)) return family;
  family = next_family(family, canonical, outline);
  cache_put(&families, key, family, outline->order.count + outline->numbers.count);
  return family;
}

Family *family_of_variables(const Canonical *canonical) {
  if (!canonical->variables.replacements.count) return NULL;
  CacheKey key = {canonical->graph, NULL, 0};
  Family *family = cache_get(&families, key);
  if (!family) {
    Outline outline = outline_of_graph(canonical->graph);
    cache_put(&families, key, family = new_family(canonical, &outline), outline.order.count);
  }
  return family->shape_variable_count ? family : NULL;
}

// Settings

typedef enum { AS_CONSTANTS, IN_BANDS, UP_TO_BANDS, AS_DECLARED } Narrowing;

// The Variables that are in shapes, and then the unknowns.
typedef struct {
  UOp *variable; // NULL for an unknown
  Number number;
} Setting;

typedef struct {
  Family *family;
  const Outline *outline; // NULL until it is needed, if the graph is the family's first
  const RunOptions *options;
  LIST(Setting) settings;
} Request;

static bool is_narrowed(NumberKind kind) { return kind != NUMBER_SCALAR && kind != NUMBER_OFFSET; }

static Interval band_of(Wide value) {
  Wide size = wide_abs(value),
       high = MAX((Wide)1 << ceil_log2((uint64_t)MAX(size, 1)), LOWEST_BAND);
  Wide low = high == LOWEST_BAND ? 0 : high / 2 + 1;
  return value < 0 ? (Interval){-high, -low} : (Interval){low, high};
}

// Those of a literal that is to be a variable are {0, 1}, whatever its dtype.
static Interval bounds_of(Setting setting, Narrowing narrowing) {
  Wide value = setting.number.value;
  NumberKind kind = setting.number.kind;
  if (narrowing == AS_CONSTANTS && is_narrowed(kind)) return (Interval){value, value};
  if (number_is_literal(setting.number)) return (Interval){0, 1};
  Wide far = wide_abs(value) <= NEAR_OFFSET ? NEAR_OFFSET : INT64_MAX / 4;
  if (kind == NUMBER_OFFSET) return (Interval){value < 0 ? -far : 0, far};
  Interval band = band_of(value);
  if (!setting.variable) return value > 0 ? (Interval){MAX(band.low, 2), band.high} : band;
  Interval declared = uop_interval(setting.variable);
  return (Interval){narrowing >= UP_TO_BANDS ? declared.low : MAX(band.low, declared.low),
                    narrowing == AS_DECLARED ? declared.high : MIN(band.high, declared.high)};
}

// Not every device takes arguments of under 32 bits.
static DType argument_type(DType t) {
  return dtype_bytes(t) >= 4 ? t : dtype_is_float(t) ? DT_FLOAT32 : DT_INT32;
}

static UOp *constant_of(Setting setting, DType t) {
  return number_is_literal(setting.number) ? uop_scalar(t, (Scalar){.i = setting.number.value})
                                           : uop_int(t, setting.number.value);
}

// No Variable that a user names can be the same node, so none can be given its value.
static UOp *stand_in_of(Setting setting, Interval bounds, size_t place) {
  DType own = setting.number.dtype;
  if (!setting.variable && !number_is_literal(setting.number) &&
      dtype_holds(DT_INT32, bounds.low, bounds.high))
    own = DT_INT32;
  if (bounds.low == bounds.high) return constant_of(setting, own);
  Arg name = arg_string(
      format_string("#%s%zu", number_is_literal(setting.number) ? "number" : "size", place));
  if (!number_is_literal(setting.number))
    return uop_variable(own, name, arg_wide(bounds.low), arg_wide(bounds.high));
  if (dtype_is_float(own))
    return uop_variable(argument_type(own), name, arg_float(-INFINITY), arg_float(INFINITY));
  return uop_variable(argument_type(own), name, arg_wide(dtype_min(own)), arg_wide(dtype_max(own)));
}

// Variants

static const Outline *outline_for(Request *request) {
  if (request->outline) return request->outline;
  Outline *outline = scratch(sizeof *outline);
  *outline = outline_of_graph(request->family->graph);
  return request->outline = outline;
}

static Arg *own_numbers(const Outline *outline) {
  Arg *numbers = SCRATCH(Arg, outline->numbers.count);
  for (size_t i = 0; i < outline->numbers.count; i++)
    if (!number_is_literal(outline->numbers.items[i]))
      numbers[i] = arg_int(outline->numbers.items[i].value);
  return numbers;
}

typedef struct {
  Request *request;
  Narrowing narrowing;
  Variant *variant;
} Making;

static void note_slots(Variant *variant, const Plan *plan, const Outline *outline, UOp **copies) {
  Map slots = plan_slots(plan);
  const UOp *sink = copies[outline->order.count - 1];
  variant->slots = heap_alloc(outline->order.count * sizeof(ptrdiff_t));
  for (size_t at = 0; at < outline->order.count; at++)
    variant->slots[at] = map_get_index(&slots, copies[at]);
  variant->root_slots = heap_alloc(sink->source_count * sizeof(size_t));
  for (uint32_t i = 0; i < sink->source_count; i++)
    variant->root_slots[i] = (size_t)map_get_index(&slots, sink->src[i]);
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
    if (step->job.program)
      variant->work += MAX(step->job.program->operations, 0) / (double)plan->step_count;
}

// Callers count on a slot for each.
static bool merges_roots(const Outline *outline, UOp **copies) {
  const UOp *graph = outline->order.items[outline->order.count - 1];
  Map originals = {0};
  for (uint32_t i = 0; i < graph->source_count; i++) {
    const UOp *copy = copies[order_position(&outline->order, graph->src[i])],
              *first = map_get(&originals, copy);
    if (first && first != graph->src[i]) return true;
    map_set(&originals, copy, graph->src[i]);
  }
  return false;
}

static void make_plan(void *data) {
  const Making *making = data;
  const Request *request = making->request;
  const Family *family = request->family;
  const Outline *outline = request->outline;
  size_t count = request->settings.count;
  UOp **stand_ins = SCRATCH(UOp *, count), **unknowns = SCRATCH(UOp *, count);
  Map replacements = {0};
  for (size_t i = 0; i < count; i++) {
    Setting setting = request->settings.items[i];
    stand_ins[i] = stand_in_of(setting, bounds_of(setting, making->narrowing), i);
    unknowns[i] = number_is_literal(setting.number) ? uop_cast(stand_ins[i], setting.number.dtype)
                                                    : stand_ins[i];
    if (setting.variable) map_set(&replacements, setting.variable, stand_ins[i]);
  }
  Arg *numbers = family->fit.formulas ? fitted_numbers(&family->fit, outline,
                                                       unknowns + family->shape_variable_count)
                                      : own_numbers(outline);
  UOp **copies = fill_outline(outline, numbers, &replacements);
  if (!copies || merges_roots(outline, copies)) return;
  PlanSlot *inputs = SCRATCH(PlanSlot, family->input_count);
  for (size_t i = 0; i < family->input_count; i++) inputs[i] = family->inputs[i];
  for (UOp **copy = copies; copy < copies + outline->order.count; copy++)
    if ((*copy)->op == OP_BUFFER) inputs[placeholder_number(*copy)].size = buffer_node_size(*copy);
  Plan *plan = plan_of_graph(copies[outline->order.count - 1], inputs, family->input_count,
                             request->options);
  note_slots(making->variant, plan, outline, copies);
  making->variant->variables = retain(uop_sink(stand_ins, count));
  making->variant->plan = retain(plan);
}

static CacheKey key_for(const Request *request, Narrowing narrowing) {
  size_t count = request->settings.count;
  Arg *items = scratch((2 * count + 1) * sizeof(Arg));
  for (size_t i = 0; i < count; i++) {
    Interval bounds = bounds_of(request->settings.items[i], narrowing);
    items[2 * i] = arg_int((int64_t)bounds.low);
    items[2 * i + 1] = arg_int((int64_t)bounds.high);
  }
  items[2 * count] = arg_int(request->family->serial);
  return (CacheKey){uop_new(OP_NOOP, DT_VOID, NULL, 0, arg_tuple(items, 2 * count + 1)), NULL,
                    request->options->effort};
}

// A graph can be well formed for its numbers and yet not for all that lie in their bands. Those
// bounds are refused, unless they are the ones that the user declared.
static Variant *made_variant(Request *request, Narrowing narrowing, CacheKey key) {
  Making making = {request, narrowing, resource_new(sizeof(Variant), destroy_variant)};
  size_t nodes = outline_for(request)->order.count;
  ErrorKind error = scope_run(make_plan, &making);
  if (error && (error != ERROR_VALUE || narrowing == AS_DECLARED))
    fail(error, "%s", error_message());
  making.variant->is_refused = !making.variant->plan;
  cache_put(&variants, key, making.variant,
            making.variant->plan ? making.variant->plan->node_count : nodes);
  return making.variant;
}

static Variant *variant_for(Request *request, Narrowing narrowing) {
  CacheKey key = key_for(request, narrowing);
  Variant *variant = cache_get(&variants, key);
  return variant && (variant->plan || variant->is_refused) ? variant
                                                           : made_variant(request, narrowing, key);
}

// Counts this run among the recent ones with the same sizes.
static unsigned count_run(Family *family, uint64_t hash) {
  size_t at = 0;
  while (at < RECENT_SIZES - 1 && family->recent[at].hash != hash) at++;
  Recent found = family->recent[at].hash == hash ? family->recent[at] : (Recent){hash, 0};
  memmove(family->recent + 1, family->recent, at * sizeof(Recent));
  family->recent[0] = (Recent){hash, MIN(found.runs + 1, MOST_HOT_RUNS)};
  return family->recent[0].runs;
}

static unsigned runs_until_hot(const Variant *banded) {
  return (unsigned)MAX(MIN(ceil(HOT_WORK / MAX(banded->work, 1)), MOST_HOT_RUNS), FEWEST_HOT_RUNS);
}

// Most programs have only a few shapes, so the first few are taken as they are, unless two share a
// band.
static bool wants_constants(Request *request, CacheKey constants) {
  CacheKey key = key_for(request, IN_BANDS);
  if (key.graph == constants.graph) return false;
  Variant *banded = cache_get(&variants, key);
  if (banded)
    return count_run(request->family, constants.graph->object.hash) >= runs_until_hot(banded);
  if (request->family->shape_variable_count || request->family->shapes_taken == FEW_SHAPES)
    return false;
  request->family->shapes_taken++;
  cache_put(&variants, key, resource_new(sizeof(Variant), destroy_variant), 1);
  return true;
}

// NULL if the graph is better compiled as it is.
static Variant *best_variant(Request *request) {
  CacheKey constants = key_for(request, AS_CONSTANTS);
  Variant *variant = cache_get(&variants, constants);
  if (variant && variant->plan) return variant;
  bool has_only_sizes = !request->family->shape_variable_count;
  for (size_t i = 0; i < request->settings.count; i++)
    has_only_sizes &= is_narrowed(request->settings.items[i].number.kind);
  bool is_constant = !variant && wants_constants(request, constants);
  if (is_constant && has_only_sizes) return NULL;
  Narrowing last = request->family->shape_variable_count ? AS_DECLARED : IN_BANDS;
  for (Narrowing narrowing = is_constant ? AS_CONSTANTS : IN_BANDS; narrowing <= last; narrowing++)
    if ((variant = variant_for(request, narrowing))->plan) return variant;
  return NULL;
}

static Request request_for(Family *family, const Outline *outline, const Map *values,
                           const RunOptions *options) {
  Request request = {family, outline, options, {0}};
  for (size_t i = 0; i < family->shape_variable_count; i++) {
    UOp *variable = family->variables->src[i];
    int64_t value = (int64_t)uop_min(given_value(variable, values));
    LIST_PUSH(request.settings, (Setting){variable, {NUMBER_LENGTH, variable->dtype, value}});
  }
  for (size_t i = 0; outline && i < family->fit.unknown_count; i++)
    LIST_PUSH(request.settings, (Setting){NULL, outline->numbers.items[family->fit.unknowns[i]]});
  return request;
}

static ChosenPlan chosen_from(const Variant *variant, const Request *request, Map values) {
  ChosenPlan chosen = {.plan = hold(variant->plan), values, .root_slots = variant->root_slots};
  for (size_t i = 0; i < request->settings.count; i++) {
    UOp *variable = variant->variables->src[i];
    Setting setting = request->settings.items[i];
    if (variable->op != OP_DEFINE_VAR) continue;
    map_set(&chosen.values, variable, constant_of(setting, variable->dtype));
    if (is_narrowed(setting.number.kind)) chosen.runs_until_hot = runs_until_hot(variant);
  }
  return chosen;
}

// A search times each kernel on made-up numbers, and a call's kernel was made for its own.
// So was a loop's body, but that is a part of the form, and takes its count as an argument.
static bool can_have_unknowns(const Outline *outline, const RunOptions *options) {
  for (size_t at = 0; at < outline->order.count; at++)
    if (outline->order.items[at]->op == OP_CALL && !tensor_is_open_call(outline->order.items[at]))
      return false;
  return options->effort <= 0;
}

static ChosenPlan find_plan(const Canonical *canonical, const RunOptions *options) {
  Map values = canonical_values(canonical);
  Plan *plan = cached_plan(canonical->graph, options);
  if (plan && !values.count) return (ChosenPlan){plan, values, .slots = plan_slots(plan)};
  Outline outline = outline_of_graph(canonical->graph);
  Family *family = family_for(canonical, &outline, options->effort);
  if (family->fit.formulas && !can_have_unknowns(&outline, options))
    family = family_of_variables(canonical);
  Request request = family ? request_for(family, &outline, &values, options) : (Request){0};
  bool needs_variant = request.settings.count || (family && family->fit.formulas);
  const Variant *variant = needs_variant ? best_variant(&request) : NULL;
  if (!variant) {
    plan =
        plan_of_graph(canonical->graph, input_slots(canonical), canonical->inputs.count, options);
    return (ChosenPlan){plan, values, .slots = plan_slots(plan)};
  }
  ChosenPlan chosen = chosen_from(variant, &request, values);
  for (size_t at = 0; at < outline.order.count; at++)
    if (variant->slots[at] >= 0)
      map_set_index(&chosen.slots, outline.order.items[at], (size_t)variant->slots[at]);
  return chosen;
}

ChosenPlan choose_plan(const Canonical *canonical, const RunOptions *options) {
  uint64_t cuts = tensor_cut_count;
  ChosenPlan chosen = find_plan(canonical, options);
  if (options->observe && cuts == tensor_cut_count)
    plan_note_origins(chosen.plan, canonical, &chosen.slots);
  return chosen;
}

ChosenPlan family_plan(Family *family, const Map *values, const RunOptions *options) {
  Request request = request_for(family, NULL, values, options);
  const Variant *variant = best_variant(&request);
  if (!variant) fail(ERROR_VALUE, "the graph does not suit the bounds of its variables");
  return chosen_from(variant, &request, *values);
}
