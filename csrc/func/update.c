#include "func/update.h"

#include "ir/alu.h"
#include "ir/build.h"

enum { DOMAIN_CONDITION, DOMAIN_VARS, DOMAIN_INDICES };

static UOp *domain_part(const Source *domain, int part) { return domain->domain->src[part]; }

// The same extent, which says where the coordinate ends. So no Var of a user's is a domain's.
static UOp *with_end(UOp *extent, UOp *start) {
  UOp *end = UOP(OP_ADD, DT_INT64, UOP(OP_CAST, DT_INT64, start), UOP(OP_CAST, DT_INT64, extent));
  UOp *fits = UOP(OP_CMPLT, DT_BOOL, end, uop_int(DT_INT64, (int64_t)INT32_MAX + 2));
  return UOP(OP_WHERE, DT_INT32, fits, extent, extent);
}

UOp *domain_end(const UOp *var) {
  const UOp *extent = var_extent(var);
  bool has_end = extent->op == OP_WHERE && extent->src[1] == extent->src[2] &&
                 extent->src[0]->op == OP_CMPLT &&
                 uop_equals(extent->src[0]->src[1], (int64_t)INT32_MAX + 2);
  return has_end ? extent->src[0]->src[0] : NULL;
}

void domain_define(Source *domain, UOpList vars, UOpList starts) {
  if (domain->domain || (int)vars.count != domain->rank || starts.count != vars.count)
    fail(ERROR_VALUE, "a domain needs a Var and a start for each axis, once");
  UOp **indices = SCRATCH(UOp *, vars.count), **own = SCRATCH(UOp *, vars.count);
  for (size_t i = 0; i < vars.count; i++) {
    if (!is_var(vars.items[i]) || !var_extent(vars.items[i]))
      fail(ERROR_VALUE, "each axis of a domain needs an extent");
    var_new(vars.items[i]->arg, starts.items[i]); // a start obeys the rules for an extent
    if (uop_min(starts.items[i]) + uop_min(var_extent(vars.items[i])) - 1 > INT32_MAX)
      fail(ERROR_OVERFLOW, "'%.100s' goes past the range of int32", arg_chars(vars.items[i]->arg));
    own[i] = var_new(vars.items[i]->arg, with_end(var_extent(vars.items[i]), starts.items[i]));
    indices[i] = uop_equals(starts.items[i], 0) ? own[i] : uop_add(own[i], starts.items[i]);
  }
  domain->domain = retain(
      uop_sink(SOURCES(uop_bool(true), uop_sink(own, vars.count), uop_sink(indices, vars.count))));
}

Source *domain_of(const UOp *node) {
  bool is_size = node->op == OP_READ && arg_is_tuple(node->arg, 2) && reads_size(node) &&
                 arg_item(node->arg, 0).kind == ARG_FOREIGN;
  Source *source = is_size ? source_read_by(node) : NULL;
  return source && source->domain && arg_item(node->arg, 1).bits < (uint64_t)source->rank ? source
                                                                                          : NULL;
}

static UOp *coordinate_part(const UOp *coordinate, int part) {
  return domain_part(domain_of(coordinate), part)->src[arg_item(coordinate->arg, 1).integer];
}

UOp *domain_var(UOp *node) { return domain_of(node) ? coordinate_part(node, DOMAIN_VARS) : node; }

static UOp *with_indices_of(UOp *original, UOp *copy, void *domain) {
  return domain_of(original) == domain ? coordinate_part(original, DOMAIN_INDICES) : copy;
}

static bool has_var_named(UOp *root, Arg name) {
  Order order = toposort(root);
  for (size_t at = 0; at < order.count; at++)
    if (is_var(order.items[at]) && arg_same(order.items[at]->arg, name)) return true;
  return false;
}

typedef struct {
  Source *domain;
  bool is_axis; // its Vars will be loops of an update, whose names no reduction can have
} Binding;

// Domains can share a name, and a reduction must not capture the coordinates of one around it.
static UOp *renamed_apart(UOp *original, UOp *copy, void *context) {
  const Binding *binding = context;
  if (original->op != OP_REDUCE ||
      (!binding->is_axis && graph_map(copy, with_indices_of, binding->domain) == copy))
    return copy;
  for (uint32_t i = 1; i < copy->source_count; i++) {
    UOp *var = copy->src[i];
    Arg name = var->arg;
    if (!has_var_named(domain_part(binding->domain, DOMAIN_VARS), name)) continue;
    while (has_var_named(copy, name)) name = arg_string(format_string("%s'", arg_chars(name)));
    Map renaming = {0};
    map_set(&renaming, var, var_new(name, var_extent(var)));
    copy = graph_substitute(copy, &renaming);
  }
  return copy;
}

static UOp *with_indices(UOp *value, Binding binding) {
  return graph_map(graph_map(value, renamed_apart, &binding), with_indices_of, binding.domain);
}

void domain_restrict(Source *domain, UOp *condition) {
  if (!domain->domain) fail(ERROR_TYPE, "%s is not a domain", source_title(domain));
  if (condition->dtype != DT_BOOL)
    fail(ERROR_TYPE, "the condition of %s must be a bool, not %s", source_title(domain),
         dtype_string(condition->dtype));
  UOp *old = domain->domain;
  condition =
      gate_and(old->src[DOMAIN_CONDITION], with_indices(condition, (Binding){domain, true}));
  domain->domain = retain(uop_with_source(old, DOMAIN_CONDITION, condition));
  release(old);
}

static UOp *only_if(UOp *condition, UOp *value, UOp *otherwise) {
  return condition == uop_bool(true) ? value : uop_where(condition, value, otherwise);
}

UOp *over_domain(Op op, UOp *value, UOpList *vars) {
  Source *domain = domain_of(vars->items[0]);
  for (size_t i = 0; i < vars->count; i++)
    if (domain_of(vars->items[i]) != domain || (int)vars->count != domain->rank)
      fail(ERROR_VALUE, "a reduction over %s must be over all of its axes, and no others",
           source_title(domain));
  UOpList counted = {0};
  for (size_t i = vars->count; i-- > 0;) LIST_PUSH(counted, domain_var(vars->items[i]));
  *vars = counted;
  return only_if(domain_part(domain, DOMAIN_CONDITION),
                 with_indices(value, (Binding){domain, false}),
                 uop_scalar(value->dtype, alu_identity(op, value->dtype)));
}

// ---- Steps ----

static bool reads_element_of(const UOp *node, const Source *func) {
  return node->op == OP_READ && !reads_size(node) && source_read_by(node) == func;
}

static Source *domain_in(const Source *func, UOp *value) {
  Source *found = NULL;
  Order order = toposort(value);
  for (size_t at = 0; at < order.count; at++) {
    Source *domain = domain_of(order.items[at]);
    if (domain && found && domain != found)
      fail(ERROR_VALUE, "an update of %s can have only one domain, but has '%.100s' and '%.100s'",
           source_title(func), source_name(found), source_name(domain));
    if (domain) found = domain;
  }
  return found;
}

// The index that every read and write of the Func has along the axis, or NULL if they differ.
static UOp *common_index(const Source *func, const Order *order, int axis) {
  UOp *index = NULL;
  for (UOp **node = order->items; node < order->items + order->count; node++) {
    if (!reads_element_of(*node, func)) continue;
    if (index && index != (*node)->src[axis]) return NULL;
    index = (*node)->src[axis];
  }
  return index;
}

static bool is_among(const UOpList *vars, const UOp *var) {
  for (size_t i = 0; i < vars->count; i++)
    if (vars->items[i] == var) return true;
  return false;
}

// A Var that stands alone as an index runs over all of that axis, in any order.
static UOpList pure_vars(const Source *func, const UOp *target, const Order *order,
                         const UOpList *counted) {
  UOpList vars = {0};
  for (int axis = 0; axis < func->rank; axis++) {
    UOp *var = target->src[axis];
    if (!is_var(var) || is_among(counted, var) || is_among(&vars, var)) continue;
    if (!common_index(func, order, axis))
      fail(
          ERROR_VALUE,
          "an update of %s has '%.100s' as axis %d, so it must read the Func with just that there: "
          "to go in order, use an RDom",
          source_title(func), arg_chars(var->arg), axis);
    if (var_extent(var) && var != source_definition(func)->vars->src[axis])
      fail(ERROR_VALUE,
           "an update of %s runs '%.100s' over all of axis %d: to go over a part, use an RDom",
           source_title(func), arg_chars(var->arg), axis);
    LIST_PUSH(vars, var);
  }
  return vars;
}

// What the index shifts, negates or scales, but only once: two factors could wrap round to 0.
static UOp *undone(const UOp *index, const Order *order, const uint64_t *sets, bool *is_scaled) {
  if (index->op == OP_NEG) return index->src[0];
  for (int i = 0; i < 2; i++) {
    if (index->op == OP_ADD && !sets[order_position(order, index->src[i])]) return index->src[!i];
    if (index->op == OP_MUL && uop_equals(index->src[i], -1)) return index->src[!i];
    if (index->op != OP_MUL || *is_scaled || index->src[i]->op != OP_CONST) continue;
    *is_scaled = true;
    return uop_equals(index->src[i], 0) ? NULL : index->src[!i];
  }
  return NULL;
}

// Iterations cannot meet if some axis is always indexed by a multiple of the Var plus a fixed
// number. An index that could wrap round is refused with its bounds.
static bool is_independent(const Source *func, const Order *order, const uint64_t *sets,
                           const UOp *var) {
  for (int axis = 0; axis < func->rank; axis++) {
    UOp *index = common_index(func, order, axis);
    bool is_scaled = false;
    while (index && index != var && index->dtype == DT_INT32)
      index = undone(index, order, sets, &is_scaled);
    if (index == var) return true;
  }
  return false;
}

static bool reads_func(UOp *root, const Source *func) {
  Order order = toposort(root);
  for (size_t at = 0; at < order.count; at++)
    if (reads_element_of(order.items[at], func)) return true;
  return false;
}

// Whether it only combines an element with terms that do not depend on the Func.
static bool commutes(const Source *func, UOp *target, UOp *value, UOp *condition) {
  bool is_fold = value->op == OP_ADD || value->op == OP_MUL || value->op == OP_MAX;
  if (!is_fold || (value->src[0] != target && value->src[1] != target)) return false;
  return !reads_func(value->src[value->src[0] == target], func) && !reads_func(condition, func) &&
         !reads_func(uop_sink(target->src, target->source_count), func);
}

Fold fold_of(const UOp *pairs) {
  const UOp *value = pairs->src[1];
  UOp *condition = value->op == OP_WHERE ? value->src[0] : uop_bool(true);
  if (value->op == OP_WHERE) value = value->src[1];
  return (Fold){value->op, value->src[value->src[0] == pairs->src[0]], condition};
}

// Which of the loops goes along the Func's rows, or -1.
static int loop_along_rows(const UOp *target, const UOpList *loops, int pure_count) {
  for (int i = 0; i < pure_count; i++)
    if (loops->items[i] == target->src[target->source_count - 1]) return i;
  return -1;
}

typedef struct {
  const Source *func;
  Arg earlier;
} Renaming;

static UOp *reading_earlier(UOp *original, UOp *copy, void *context) {
  const Renaming *renaming = context;
  if (!reads_element_of(original, renaming->func)) return copy;
  return uop_new(OP_READ, copy->dtype, copy->src, copy->source_count,
                 TUPLE(renaming->earlier, NO_ARG));
}

static void check_pairs(const Source *func, UOpList pairs) {
  if (!func->value) fail(ERROR_VALUE, "%s is updated before it is defined", source_title(func));
  if (func->is_read)
    fail(ERROR_VALUE, "%s cannot be updated, because another Func reads it already",
         source_title(func));
  for (size_t i = 0; i < MAX(pairs.count, 1); i += 2) {
    if (i + 1 >= pairs.count || !reads_element_of(pairs.items[i], func))
      fail(ERROR_TYPE, "an update needs elements of %s, each with a value", source_title(func));
    if (pairs.items[i + 1]->dtype != func->dtype)
      fail(ERROR_TYPE, "%s holds %s, so an update cannot give it %s", source_title(func),
           dtype_string(func->dtype), dtype_string(pairs.items[i + 1]->dtype));
  }
}

void source_update(Source *func, Arg earlier, UOpList pairs) {
  check_pairs(func, pairs);
  UOp *value = uop_sink(pairs.items, pairs.count), *condition = uop_bool(true);
  Source *domain = domain_in(func, value);
  UOpList counted = {0};
  if (domain) {
    condition = domain_part(domain, DOMAIN_CONDITION);
    value = with_indices(value, (Binding){domain, true});
    for (int i = domain->rank; i-- > 0;)
      LIST_PUSH(counted, domain_part(domain, DOMAIN_VARS)->src[i]);
  }
  bool is_any_order = pairs.count == 2 && commutes(func, value->src[0], value->src[1], condition);
  for (uint32_t i = 1; i < value->source_count; i += 2)
    value = uop_with_source(value, i, only_if(condition, value->src[i], value->src[i - 1]));
  Order order = toposort(value);
  UOpList loops = pure_vars(func, value->src[0], &order, &counted);
  int pure_count = (int)loops.count;
  for (size_t i = 0; i < counted.count; i++) LIST_PUSH(loops, counted.items[i]);
  UOp *vars = checked_vars(func, loops, &value);
  order = toposort(value);
  const uint64_t *sets = free_vars(&order, vars);
  LIST(Arg) ordered = {0};
  for (size_t i = 0; i < counted.count; i++)
    if (!is_independent(func, &order, sets, counted.items[i]))
      LIST_PUSH(ordered, counted.items[i]->arg);
  Box *directives = TUPLE(TUPLE(arg_string("in_order"), arg_tuple(ordered.items, ordered.count),
                                TUPLE(arg_int(is_any_order),
                                      arg_int(loop_along_rows(value->src[0], &loops, pure_count)))))
                        .box;
  value = graph_map(value, reading_earlier, &(Renaming){func, earlier});

  Source *previous = source_of_foreign(arg_foreign_value(earlier));
  source_clear(previous);
  source_forget_members(func);
  *previous = *func;
  *func = (Source){retain(previous->name), previous->dtype, previous->rank, .previous = previous,
                   .pure_count = pure_count};
  source_complete(func, vars, (int)loops.count, value, directives);
}

Source *source_step(Source *func, int64_t number) {
  int64_t last = 0;
  for (const Source *step = func; step->previous; step = step->previous) last++;
  if (number < 0 || number > last) return NULL;
  while (last-- > number) func = func->previous;
  return func;
}
