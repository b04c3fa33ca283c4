#include "func/source.h"

#include <stdlib.h>

#include "func/update.h"
#include "ir/build.h"
#include "ir/verify.h"
#include "rewrite/matcher.h"
#include "tensor/graph/promote.h"
#include "tensor/shape/view.h"

Source *(*source_of_foreign)(void *value);
static int64_t last_serial;

const char *source_title(const Source *source) {
  return format_string("the %s '%.100s'",
                       source->domain  ? "RDom"
                       : source->sizes ? "input"
                                       : "Func",
                       source_name(source));
}

Box *source_var_names(const Source *func) {
  Arg names[MAX_VARS];
  for (uint32_t i = 0; i < func->vars->source_count; i++) names[i] = func->vars->src[i]->arg;
  return box_new(ARG_TUPLE, names, func->vars->source_count);
}

bool is_var(const UOp *node) {
  return node->op == OP_RANGE && node->dtype == DT_INT32 && node->arg.kind == ARG_STRING &&
         (uop_equals(node->src[0], 0) ||
          (uop_equals(node->src[0], INT32_MIN) && uop_equals(node->src[1], INT32_MAX)));
}

UOp *var_extent(const UOp *var) { return uop_equals(var->src[0], 0) ? var->src[1] : NULL; }

// Operators ask this of each new node, so the answers are kept in the nodes.
static bool is_inside(const UOp *node) {
  return is_var(node) || node->op == OP_READ || node->settled & KNOWN_INSIDE_FUNC;
}

static bool is_answered(const UOp *node) {
  return is_inside(node) || node->settled & KNOWN_OUTSIDE_FUNCS;
}

bool belongs_to_func(UOp *root) {
  if (is_answered(root)) return is_inside(root);
  Order order = {0};
  order_extend(&order, root, is_answered);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    if (is_answered(node)) continue;
    bool belongs = false;
    for (uint32_t i = 0; i < node->source_count; i++) belongs |= is_inside(node->src[i]);
    node->settled |= belongs ? KNOWN_INSIDE_FUNC : KNOWN_OUTSIDE_FUNCS;
  }
  return is_inside(root);
}

static void check_read(const UOp *read) {
  const Source *source = source_read_by(read);
  if (!source) fail(ERROR_TYPE, "a READ must be of a Func or of an input");
  if (!source->serial) fail(ERROR_VALUE, "%s is read before it is defined", source_title(source));
  if (!reads_size(read) && (int)read->source_count != source->rank)
    fail(ERROR_INDEX, "%s has %d axes, but is read with %u indices", source_title(source),
         source->rank, read->source_count);
  if (reads_size(read) ? !source->sizes || arg_item(read->arg, 1).integer >= source->rank
                       : read->dtype != source->dtype)
    fail(ERROR_TYPE, "a READ does not suit %s", source_title(source));
}

static void check_extent(UOp *extent, Arg name) {
  Order order = toposort(extent);
  for (size_t at = 0; at < order.count; at++) {
    const UOp *node = order.items[at];
    verify_node(node, ERROR_TYPE);
    if (!op_is_elementwise(node->op) && node->op != OP_CONST &&
        !(node->op == OP_READ && reads_size(node) && !domain_of(node)))
      fail(ERROR_VALUE,
           "the extent of '%.100s' can depend only on the sizes of inputs and on int32 Params of "
           "rank 0",
           arg_chars(name));
  }
}

UOp *var_new(Arg name, UOp *extent) {
  if (!extent)
    return uop_new(OP_RANGE, DT_INT32,
                   SOURCES(uop_int(DT_INT32, INT32_MIN), uop_int(DT_INT32, INT32_MAX)), name);
  if (extent->dtype != DT_INT32)
    fail(ERROR_TYPE, "the extent of '%.100s' must be an int32, not %s", arg_chars(name),
         dtype_string(extent->dtype));
  check_extent(extent, name);
  return uop_new(OP_RANGE, DT_INT32, SOURCES(uop_int(DT_INT32, 0), extent), name);
}

UOp *read_element(Arg handle, UOpList indices) {
  const Source *source = source_of_foreign(arg_foreign_value(handle));
  if (!source->serial) fail(ERROR_VALUE, "%s is read before it is defined", source_title(source));
  for (size_t i = 0; i < indices.count; i++)
    if (!dtype_is_int(indices.items[i]->dtype) || dtype_lanes(indices.items[i]->dtype) > 1)
      fail(ERROR_INDEX, "the indices of %s must be integers, not %s", source_title(source),
           dtype_string(indices.items[i]->dtype));
  UOp *read = uop_new(OP_READ, source->dtype, indices.items, indices.count, TUPLE(handle, NO_ARG));
  check_read(read);
  return read;
}

UOp *read_size(Arg handle, int64_t axis) {
  UOp *read = uop_new(OP_READ, DT_INT32, NULL, 0, TUPLE(handle, arg_int(axis)));
  verify_node(read, ERROR_TYPE);
  check_read(read);
  return read;
}

static void check_reduced(UOp *const *vars, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!is_var(vars[i]) || !var_extent(vars[i]))
      fail(ERROR_VALUE, "a reduction must be over Vars that have an extent");
    for (size_t k = 0; k < i; k++)
      if (arg_same(vars[k]->arg, vars[i]->arg))
        fail(ERROR_VALUE, "a reduction has '%.100s' twice", arg_chars(vars[i]->arg));
  }
}

UOp *reduce_over(Op op, UOp *value, UOpList vars) {
  if (!vars.count || vars.count > MAX_VARS)
    fail(ERROR_VALUE, "a reduction must be over from 1 to %d Vars", MAX_VARS);
  if (op == OP_ADD && value->dtype == DT_BOOL) value = uop_cast(value, default_int());
  if (domain_of(vars.items[0])) value = over_domain(op, value, &vars);
  check_reduced(vars.items, vars.count);
  UOp *sources[MAX_VARS + 1] = {value};
  memcpy(sources + 1, vars.items, vars.count * sizeof(UOp *));
  return uop_new(OP_REDUCE, value->dtype, sources, vars.count + 1, arg_op(op));
}

static uint64_t var_bit(const UOp *vars, const UOp *var) {
  for (uint32_t i = 0; i < vars->source_count; i++)
    if (vars->src[i] == var) return (uint64_t)1 << i;
  return 0;
}

uint64_t *free_vars(const Order *order, const UOp *vars) {
  uint64_t *sets = SCRATCH(uint64_t, order->count);
  for (size_t at = 0; at < order->count; at++) {
    const UOp *node = order->items[at];
    if (node->op == OP_RANGE) sets[at] = var_bit(vars, node);
    for (uint32_t i = 0; i < node->source_count; i++) {
      uint64_t set = sets[order_position(order, node->src[i])];
      sets[at] = node->op == OP_REDUCE && i ? sets[at] & ~set : sets[at] | set;
    }
  }
  return sets;
}

static void check_node(const Source *func, const UOp *node) {
  verify_node(node, ERROR_TYPE);
  if (node->op == OP_READ) check_read(node);
  if (domain_of(node))
    fail(ERROR_VALUE, "%s uses %s, which only an update or a reduction can run over",
         source_title(func), source_title(domain_of(node)));
  if (node->op == OP_REDUCE) check_reduced(node->src + 1, node->source_count - 1);
  if (is_var(node) && var_extent(node)) check_extent(var_extent(node), node->arg);
  if (node->op == OP_DEFINE_VAR)
    fail(ERROR_VALUE, "the Variable '%.100s' in %s has no value: use a Param of rank 0",
         uop_name(node), source_title(func));
  bool is_known = op_is_elementwise(node->op) || node->op == OP_CONST || node->op == OP_READ ||
                  node->op == OP_REDUCE || is_var(node);
  if (!is_known || dtype_lanes(node->dtype) > 1)
    fail(ERROR_TYPE, "an Ops.%s of %s cannot be part of %s", op_name(node->op),
         dtype_string(node->dtype), source_title(func));
}

// Schedules go by name, so only reduced Vars may share one.
static void add_var(const Source *func, UOpList *vars, size_t rank, UOp *var, bool is_reduced) {
  for (size_t i = 0; i < vars->count; i++) {
    if (i < rank && arg_same(vars->items[i]->arg, var->arg) &&
        (is_reduced || vars->items[i] != var || vars->count < rank))
      fail(ERROR_VALUE, "'%.100s' is an axis of %s, so no other loop can have that name",
           arg_chars(var->arg), source_title(func));
    if (vars->items[i] == var) return;
  }
  if (vars->count == MAX_VARS)
    fail(ERROR_VALUE, "%s can have at most %d Vars", source_title(func), MAX_VARS);
  LIST_PUSH(*vars, var);
}

static UOp *vars_of(const Source *func, UOpList axes, const Order *order) {
  UOpList vars = {0};
  for (size_t i = 0; i < axes.count; i++) {
    if (!is_var(axes.items[i]))
      fail(ERROR_TYPE, "axis %zu of %s must be a Var", i, source_title(func));
    add_var(func, &vars, axes.count, axes.items[i], false);
  }
  for (size_t at = order->count; at-- > 0;) {
    UOp *node = order->items[at];
    for (uint32_t i = 1; node->op == OP_REDUCE && i < node->source_count; i++)
      add_var(func, &vars, axes.count, node->src[i], true);
    if (node->op == OP_RANGE) add_var(func, &vars, axes.count, node, false);
  }
  return uop_sink(vars.items, vars.count);
}

static UOp *with_bound_value(UOp *original, UOp *copy, void *context) {
  (void)context;
  return original->op == OP_BIND ? original->src[1] : copy;
}

UOp *checked_vars(const Source *func, UOpList loops, UOp **value) {
  *value = graph_map(*value, with_bound_value, NULL);
  Order order = {0};
  for (size_t i = 0; i < loops.count; i++)
    if (is_var(loops.items[i])) order_extend(&order, loops.items[i], NULL);
  order_extend(&order, *value, NULL);
  size_t checked = order.count - (func->value && (*value)->op == OP_SINK);
  for (size_t at = 0; at < checked; at++) check_node(func, order.items[at]);
  UOp *vars = vars_of(func, loops, &order);
  uint64_t used = free_vars(&order, vars)[order_position(&order, *value)];
  uint64_t loose = loops.count < MAX_VARS ? used >> loops.count : 0;
  if (loose)
    fail(ERROR_VALUE, "%s uses '%.100s', which is neither one of its axes nor reduced",
         source_title(func), arg_chars(vars->src[loops.count + __builtin_ctzll(loose)]->arg));
  return vars;
}

void source_complete(Source *func, UOp *vars, int loop_count, UOp *value, Box *directives) {
  func->directives = retain(directives);
  func->value = retain(value);
  func->vars = retain(vars);
  func->loop_count = loop_count;
  func->serial = func->version = ++last_serial;
  Order order = toposort(value);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_READ) source_read_by(order.items[at])->is_read = true;
}

void source_define(Source *func, UOpList axes, UOp *value) {
  if (func->serial) fail(ERROR_VALUE, "%s is already defined", source_title(func));
  check_rank(axes.count);
  UOp *vars = checked_vars(func, axes, &value);
  func->dtype = value->dtype;
  func->rank = (int)axes.count;
  source_complete(func, vars, func->rank, value, box_new(ARG_TUPLE, NULL, 0));
}

void source_declare(Source *input, DType dtype, Box *sizes) {
  if (input->serial) fail(ERROR_VALUE, "%s is already defined", source_title(input));
  if (!dtype_is_value(dtype) || dtype_lanes(dtype) > 1)
    fail(ERROR_TYPE, "an input cannot hold %s", dtype_string(dtype));
  check_rank(sizes->count);
  for (uint32_t axis = 0; axis < sizes->count; axis++) {
    Arg size = sizes->items[axis];
    if (size.kind != ARG_NONE && (size.kind != ARG_INT || size.bits > INT32_MAX))
      fail(ERROR_VALUE, "the axes of an input must be shorter than 2**31");
  }
  input->sizes = retain(sizes);
  input->dtype = dtype;
  input->rank = (int)sizes->count;
  input->serial = input->version = ++last_serial;
}

void source_set_directives(Source *func, Box *directives) {
  release(func->directives);
  func->directives = retain(directives);
  func->version = ++last_serial;
}

static int latest_first(const void *a, const void *b) {
  int64_t first = (*(Source *const *)a)->serial, second = (*(Source *const *)b)->serial;
  return (first < second) - (first > second);
}

void source_find_members(Source *func) {
  if (func->members) return;
  if (!func->value) fail(ERROR_VALUE, "%s has no definition", source_title(func));
  LIST(Source *) found = {0};
  Map seen = {0};
  Order order = {0};
  LIST_PUSH(found, func);
  for (size_t next = 0, at = 0; next < found.count; next++) {
    if (!found.items[next]->value) continue;
    order_extend(&order, found.items[next]->value, NULL);
    order_extend(&order, found.items[next]->vars, NULL);
    for (; at < order.count; at++) {
      Source *source = order.items[at]->op == OP_READ ? source_read_by(order.items[at]) : NULL;
      if (!source || map_get(&seen, source)) continue;
      map_set(&seen, source, source);
      LIST_PUSH(found, source);
    }
  }
  qsort(found.items, found.count, sizeof(Source *), latest_first);
  size_t bytes = found.count * sizeof(Source *);
  func->members = memcpy(heap_alloc(bytes), found.items, bytes);
  func->member_count = found.count;
}

void source_forget_members(Source *func) {
  free(func->members);
  func->members = NULL;
  func->member_count = 0;
}

void source_clear(Source *source) {
  release(source->domain);
  free(source->members);
  release(source->name);
  release(source->sizes);
  release(source->directives);
  release(source->vars);
  release(source->value);
}
