#include "codegen/nest/loopify.h"

#include "ir/build.h"
#include "ir/graph.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"
#include "tensor/graph/lazy.h"

// A place at which part of the kernel is evaluated: the sources of `key` are `valid`, then an
// index for each axis.
typedef struct {
  UOp *key;
  Map values;
} Site;

typedef struct {
  UOp *node;
  Site *site, *inner; // where its sources are evaluated, once that is known
  bool has_indices;   // of a GATHER, which needs them to know that
} Task;

typedef struct {
  const Target *target;
  Map shapes, sites;
  Map memories; // of producers
  DType index_type;
  int64_t next_number;
  bool is_symbolic;
} Loopifier;

UOp *close_loops(const UOp *closer, UOp *body, UOp *const *ranges, size_t count) {
  if (!count) return body;
  UOp **sources = scratch((count + 1) * sizeof(UOp *));
  sources[0] = body;
  memcpy(sources + 1, ranges, count * sizeof(UOp *));
  return uop_new(closer->op, body->dtype, sources, count + 1, closer->arg);
}

static Box *shape_of_view(const UOp *view_node) {
  View view = tracker_view(view_node->arg.box);
  return box_new(ARG_TUPLE, view.shape, view.rank);
}

static Box *common_shape(const UOp *node, Box *a, Box *b) {
  if (a && b && a != b)
    fail(ERROR_VALUE, "Ops.%s joins the shapes %s and %s", op_name(node->op),
         sizes_string(a->items, a->count), sizes_string(b->items, b->count));
  return a ? a : b;
}

static void check_inside(const UOp *view_node, const Box *shape) {
  const Box *tracker = view_node->arg.box;
  // Where there are variables it is their values that matter, and a Tensor checks those.
  if (!tracker_is_known(tracker) || (shape && !sizes_known(shape->items, (int)shape->count)))
    return;
  if (tracker_lowest_offset(tracker) < 0 ||
      (shape &&
       tracker_real_size(tracker) > size_max(size_product(shape->items, (int)shape->count))))
    fail(ERROR_VALUE, "a VIEW reads outside the value that it is a view of");
}

// The shape that the sources after the first share.
static Box *shape_of_indices(const Loopifier *state, const UOp *node) {
  const Box *indexed = map_get(&state->shapes, node->src[0]);
  Box *shape = NULL;
  for (uint32_t i = 1; i < node->source_count; i++)
    shape = common_shape(node, shape, map_get(&state->shapes, node->src[i]));
  if (!indexed || !shape || indexed->count != node->source_count - (node->op == OP_GATHER ? 1 : 2))
    fail(ERROR_VALUE, "Ops.%s needs an index, with a shape, for each axis", op_name(node->op));
  return shape;
}

// NULL for a value that is the same everywhere.
static Box *infer_shape(Loopifier *state, UOp *node) {
  Box *shape = NULL;
  verify_node(node, ERROR_RUNTIME);
  if (dtype_lanes(node->dtype) > 1)
    fail(ERROR_VALUE, "a kernel's graph must be scalar, but has a %s", dtype_string(node->dtype));
  switch (node->op) {
  case OP_VIEW:
    state->index_type = MAX(state->index_type, tracker_index_type(node->arg.box));
    check_inside(node, node->source_count
                           ? map_get(&state->shapes, node->src[node->source_count - 1])
                           : NULL);
    return shape_of_view(node);
  case OP_IOTA: return box_new(ARG_TUPLE, &node->arg, 1);
  case OP_REDUCE_AXIS: {
    if (!(shape = map_get(&state->shapes, node->src[0])))
      fail(ERROR_VALUE, "the source of a REDUCE_AXIS has no shape");
    Size kept[MAX_RANK];
    uint32_t axes = reduced_axes(node, (int)shape->count);
    for (uint32_t axis = 0; axis < shape->count; axis++)
      kept[axis] = axes >> axis & 1 ? arg_int(1) : shape->items[axis];
    return box_new(ARG_TUPLE, kept, shape->count);
  }
  case OP_CONTIGUOUS:
    shape = map_get(&state->shapes, node->src[0]);
    if (!shape || size_is(size_product(shape->items, (int)shape->count), 0))
      fail(ERROR_VALUE, "a CONTIGUOUS in a kernel's graph needs a shape that is not empty");
    state->index_type = MAX(
        state->index_type, tracker_index_type(tracker_contiguous(shape->items, (int)shape->count)));
    return shape;
  case OP_GATHER: return shape_of_indices(state, node);
  case OP_SCATTER:
    shape_of_indices(state, node);
    // It goes an element at a time, so narrowing each index would cost more than it saved.
    for (uint32_t i = 2; i < node->source_count; i++)
      if (node->src[i]->dtype == DT_INT64) state->index_type = DT_INT64;
    return map_get(&state->shapes, node->src[0]);
  case OP_LOAD:
  case OP_STORE:
    if (node->source_count < 2 || node->src[1]->op != OP_VIEW)
      fail(ERROR_VALUE, "a kernel's LOADs and STOREs must go through a VIEW");
    break;
  case OP_SINK:
  case OP_SCAN:
  case OP_VALID:
  case OP_CONST:
  case OP_DEFINE_VAR:
  case OP_BIND:
  case OP_DEFINE_GLOBAL: break;
  default:
    if (!op_is_elementwise(node->op))
      fail(ERROR_VALUE, "Ops.%s cannot be part of a kernel's graph", op_name(node->op));
  }
  for (uint32_t i = 0; i < node->source_count; i++)
    shape = common_shape(node, shape, map_get(&state->shapes, node->src[i]));
  return shape;
}

static Site *site_at(Loopifier *state, UOp *valid, UOp *const *indices, size_t rank) {
  UOp *parts[MAX_RANK + 1] = {valid};
  memcpy(parts + 1, indices, rank * sizeof(UOp *));
  UOp *key = uop_sink(parts, rank + 1);
  Site *site = map_get(&state->sites, key);
  if (!site) {
    site = SCRATCH(Site, 1);
    site->key = key;
    map_set(&state->sites, key, site);
  }
  return site;
}

static UOp *new_loop(Loopifier *state, Size length) {
  UOp *zero = uop_int(state->index_type, 0);
  return size_is(length, 1)
             ? zero
             : uop_range(zero, tidy(size_to_uop(length, state->index_type)), state->next_number++);
}

static Position position_at(const Loopifier *state, const UOp *view_node, const Site *site) {
  return tracker_index(view_node->arg.box, site->key->src + 1, state->index_type);
}

static UOp *both(UOp *a, UOp *b) {
  return uop_equals(a, true) ? b : uop_equals(b, true) ? a : tidy(uop_and(a, b));
}

bool depends_on_load(UOp *value) {
  Order order = toposort(value);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_LOAD) return true;
  return false;
}

// Later passes reason about comparisons of counters. Data is left to one that is unsigned.
static UOp *is_inside(UOp *index, UOp *length) {
  if (uop_min(index) >= 0 || uop_min(length) < 0 || !depends_on_load(index))
    return uop_and(uop_at_most(int_like(index, 0), index), uop_less(index, length));
  DType bits = dtype_integer(index->dtype, dtype_bytes(index->dtype), false);
  return uop_less(uop_cast(index, bits), uop_cast(length, bits));
}

// The indices are the values at `site` of the node's last sources.
static Site *indexed_site(Loopifier *state, const UOp *node, const Site *site) {
  const Box *shape = map_get(&state->shapes, node->src[0]);
  UOp *indices[MAX_RANK], *valid = site->key->src[0];
  for (uint32_t axis = 0; axis < shape->count; axis++) {
    UOp *index = map_get(&site->values, node->src[node->source_count - shape->count + axis]);
    DType t =
        dtype_bytes(index->dtype) < 4 || index->dtype == DT_INT32 ? state->index_type : DT_INT64;
    index = tidy(cast_by_terms(tidy(index), t));
    valid = both(valid, tidy(is_inside(index, size_to_uop(shape->items[axis], t))));
    indices[axis] = tidy(uop_cast(index, state->index_type));
  }
  return site_at(state, valid, indices, shape->count);
}

// Whether a view only permutes, repeats, adds and drops axes, which needs no arithmetic.
static bool match_axes(const Box *tracker, const Box *shape, const Site *site, UOp **indices) {
  View view = tracker_view(tracker),
       plain = view_of(view_contiguous(shape->items, (int)shape->count));
  if (tracker->count > 1 || view.mask || !size_is(view.offset, 0)) return false;
  int unmatched = 0;
  for (int axis = 0; axis < view.rank; axis++) unmatched += !size_is(view.strides[axis], 0);
  for (int inner = 0; inner < plain.rank; inner++) {
    int axis = 0;
    if (size_is(plain.shape[inner], 1)) continue;
    while (axis < view.rank && !(arg_same(view.strides[axis], plain.strides[inner]) &&
                                 arg_same(view.shape[axis], plain.shape[inner])))
      axis++;
    if (axis == view.rank) return false;
    indices[inner] = site->key->src[1 + axis];
    unmatched--;
  }
  return !unmatched;
}

static bool reads_producer(const UOp *node) {
  return node->op == OP_VIEW && node->src[node->source_count - 1]->op == OP_CONTIGUOUS;
}

static Site *inner_site(Loopifier *state, UOp *node, Site *site) {
  if ((node->op != OP_REDUCE_AXIS && node->op != OP_VIEW) || reads_producer(node)) return site;
  const Box *shape = map_get(&state->shapes, node->src[node->source_count - 1]);
  UOp *indices[MAX_RANK], *valid = site->key->src[0];
  if (!shape) return site;
  if (node->op == OP_VIEW) {
    for (uint32_t axis = 0; axis < shape->count; axis++)
      indices[axis] = uop_int(state->index_type, 0);
    if (match_axes(node->arg.box, shape, site, indices))
      return site_at(state, valid, indices, shape->count);
    Position position = position_at(state, node, site);
    position.valid = valid = both(valid, position.valid);
    unflatten(position, shape->items, (int)shape->count, indices);
  } else {
    uint32_t axes = reduced_axes(node, (int)shape->count);
    for (uint32_t axis = 0; axis < shape->count; axis++)
      indices[axis] =
          axes >> axis & 1 ? new_loop(state, shape->items[axis]) : site->key->src[1 + axis];
  }
  return site_at(state, valid, indices, shape->count);
}

static UOp *address_at(const Loopifier *state, const UOp *access, const Site *site) {
  bool is_produced = reads_producer(access);
  Position position = position_at(state, is_produced ? access : access->src[1], site);
  UOp *memory = is_produced ? map_get(&state->memories, access->src[access->source_count - 1])
                            : access->src[0];
  UOp *gate = both(site->key->src[0], position.valid);
  return uop_index(memory, position.offset, uop_equals(gate, true) ? NULL : gate);
}

static UOp *reduction(const UOp *node, UOp *value, const Site *outer, const Site *inner) {
  UOp *sources[MAX_RANK + 1] = {value};
  size_t count = 1;
  for (uint32_t i = 1; i < inner->key->source_count; i++)
    if (inner->key->src[i] != outer->key->src[i] && inner->key->src[i]->op == OP_RANGE)
      sources[count++] = inner->key->src[i];
  return count == 1 ? value
                    : uop_new(OP_REDUCE, node->dtype, sources, count, arg_item(node->arg, 0));
}

// The sources of a node that are values, and so are evaluated before it.
static uint32_t first_value(const UOp *node) {
  if (reads_producer(node)) return node->source_count;
  if (node->op == OP_STORE || node->op == OP_VIEW || node->op == OP_REDUCE_AXIS)
    return node->source_count - 1;
  if (node->op == OP_GATHER) return 1;
  return op_is_elementwise(node->op) || node->op == OP_SINK ? 0 : node->source_count;
}

static UOp *evaluate(const Loopifier *state, Task task) {
  UOp *node = task.node;
  UOp *value = first_value(node) < node->source_count
                   ? map_get(&task.inner->values, node->src[node->source_count - 1])
                   : NULL;
  switch (reads_producer(node) ? OP_LOAD : node->op) {
  case OP_CONTIGUOUS: fail(ERROR_VALUE, "a CONTIGUOUS in a kernel's graph must be under a VIEW");
  case OP_LOAD: return UOP(OP_LOAD, node->dtype, address_at(state, node, task.site));
  case OP_STORE: return UOP(OP_STORE, DT_VOID, address_at(state, node, task.site), value);
  case OP_VALID: return position_at(state, node->src[0], task.site).valid;
  case OP_IOTA: return uop_cast(task.site->key->src[1], node->dtype);
  case OP_BIND: return node->src[0];
  case OP_REDUCE_AXIS: return reduction(node, value, task.site, task.inner);
  case OP_SCAN:
  case OP_SCATTER:
    fail(ERROR_VALUE, "Ops.%s must be all that its kernel stores", op_name(node->op));
  case OP_GATHER:
    value = map_get(&task.inner->values, node->src[0]);
    return uop_where(task.inner->key->src[0], value, int_like(value, 0));
  case OP_VIEW:
    if (!tracker_has_mask(node->arg.box)) return value;
    return uop_where(position_at(state, node, task.site).valid, value, int_like(node, 0));
  default: return uop_remap(node, &task.site->values);
  }
}

static UOp *evaluate_all(Loopifier *state, UOp *root, Site *site) {
  LIST(Task) tasks = {0};
  LIST_PUSH(tasks, (Task){root, site, NULL, false});
  while (tasks.count) {
    Task task = LIST_LAST(tasks);
    if (map_get(&task.site->values, task.node)) {
      tasks.count--;
    } else if (task.node->op == OP_GATHER && task.inner && !task.has_indices) {
      LIST_LAST(tasks).has_indices = true;
      Site *inner = LIST_LAST(tasks).inner = indexed_site(state, task.node, task.site);
      LIST_PUSH(tasks, (Task){task.node->src[0], inner, NULL, false});
    } else if (task.inner) {
      map_set(&task.site->values, task.node, evaluate(state, task));
    } else {
      if (task.node->op == OP_VIEW &&
          (!task.node->source_count ||
           !dtype_is_value(task.node->src[task.node->source_count - 1]->dtype)))
        fail(ERROR_VALUE, "a VIEW that is used as a value must have one");
      Site *inner = LIST_LAST(tasks).inner = inner_site(state, task.node, task.site);
      for (uint32_t i = task.node->source_count; i-- > first_value(task.node);)
        LIST_PUSH(tasks, (Task){task.node->src[i], inner, NULL, false});
    }
  }
  return map_get(&site->values, root);
}

static UOp *ordered_by(UOp *address, UOp *range) {
  if (range->op != OP_RANGE) return address;
  return uop_with_source(address, 1, uop_add(address->src[1], uop_unary(OP_ORDERED, range)));
}

static UOp *scan_store(Loopifier *state, UOp *store, Site *site) {
  UOp *scan = store->src[2], *value = evaluate_all(state, scan->src[0], site);
  UOp *step = site->key->src[1 + __builtin_ctz(reduced_axes(scan, site->key->source_count - 1))];
  UOp *address = address_at(state, store, site);
  if (step->op != OP_RANGE || uop_max(step->src[1]) <= 1)
    return UOP(OP_STORE, DT_VOID, address, value);
  return UOP(OP_STORE, DT_VOID, ordered_by(address, step), uop_with_source(scan, 0, value));
}

// A scan has one loop, however its terms would have cut that. It is the last.
static UOp *with_whole_scan_loop(UOp *nest, UOp *range) {
  Order order = toposort(nest);
  UOp **ordered = order.items;
  while (ordered < &LIST_LAST(order) && (*ordered)->op != OP_ORDERED) ordered++;
  if ((*ordered)->op != OP_ORDERED || (*ordered)->src[0] == range) return nest;
  Order parts = toposort(*ordered);
  Map changes = {0};
  UOp *rest = range;
  for (uint32_t i = nest->source_count; map_get(&parts.positions, nest->src[--i]) && i;) {
    UOp *part = nest->src[i];
    change_loop(&changes, part, uop_binary(OP_MOD, rest, part->src[1]),
                rest == range ? range : NULL, NULL);
    rest = uop_binary(OP_IDIV, rest, part->src[1]);
  }
  return tidy(with_changed_loops(nest, &changes));
}

// Iterations of a loop cannot meet at one element if that loop is one of the indices.
static UOp *scatter_store(Loopifier *state, UOp *store, Site *site) {
  UOp *scatter = store->src[2];
  if (scatter->src[0] != UOP(OP_LOAD, scatter->dtype, store->src[0], store->src[1]))
    fail(ERROR_VALUE, "a SCATTER must be stored where its first source is loaded from");
  for (uint32_t i = 1; i < scatter->source_count; i++) evaluate_all(state, scatter->src[i], site);
  const Site *target = indexed_site(state, scatter, site);
  UOp *address = address_at(state, store, target), *value = map_get(&site->values, scatter->src[1]);
  for (uint32_t i = 1; !arg_item(scatter->arg, 1).bits && i < site->key->source_count; i++) {
    bool is_index = false;
    for (uint32_t k = 1; k < target->key->source_count; k++)
      is_index |= target->key->src[k] == site->key->src[i];
    if (!is_index) address = ordered_by(address, site->key->src[i]);
  }
  Arg op = arg_item(scatter->arg, 0);
  if (op.kind == ARG_OP)
    value = uop_binary((Op)op.bits, UOP(OP_LOAD, value->dtype, address), value);
  return UOP(OP_STORE, DT_VOID, address, value);
}

static UOp *without_binding(UOp *original, UOp *copy, void *context) {
  (void)context;
  return original->op == OP_BIND ? copy->src[0] : copy;
}

static UOp *nest_of(Loopifier *state, UOp *ast, const Box *shape) {
  UOp *store = ast->src[0], *value = store->src[store->source_count - 1];
  Op kind = ast->source_count == 1 ? value->op : OP_NOOP;
  if (kind == OP_SCATTER) shape = shape_of_indices(state, value);
  UOp *indices[MAX_RANK], *loops[MAX_RANK + 1];
  size_t count = 1;
  int scanned = kind == OP_SCAN ? __builtin_ctz(reduced_axes(value, (int)shape->count)) : -1;
  for (int axis = 0; axis < (int)shape->count; axis++) {
    indices[axis] = new_loop(state, shape->items[axis]);
    if (indices[axis]->op == OP_RANGE && axis != scanned) loops[count++] = indices[axis];
  }
  if (scanned >= 0 && indices[scanned]->op == OP_RANGE) loops[count++] = indices[scanned];
  Site *site = site_at(state, uop_bool(true), indices, shape->count);
  UOp *stores = kind == OP_SCAN      ? uop_sink(SOURCES(scan_store(state, store, site)))
                : kind == OP_SCATTER ? uop_sink(SOURCES(scatter_store(state, store, site)))
                                     : evaluate_all(state, ast, site);
  loops[0] = uop_sink(stores->src, stores->source_count);
  UOp *nest = uop_new(OP_END, DT_VOID, loops, count, NO_ARG);
  if (state->is_symbolic) nest = graph_map(nest, without_binding, NULL);
  nest = tidy(nest);
  UOp *shaped = reshape_loops(nest, &state->next_number, state->target);
  return kind == OP_SCAN ? with_whole_scan_loop(shaped, nest->src[nest->source_count - 1]) : shaped;
}

static UOp *producer_nest(Loopifier *state, UOp *producer, int64_t number) {
  const Box *shape = map_get(&state->shapes, producer);
  UOp *memory = uop_new(OP_DEFINE_GLOBAL, dtype_pointer(producer->dtype, SPACE_GLOBAL), NULL, 0,
                        arg_int(number)),
      *view = uop_new(OP_VIEW, DT_VOID, NULL, 0,
                      arg_box(tracker_contiguous(shape->items, (int)shape->count)));
  map_set(&state->memories, producer, memory);
  if (producer->src[0]->op == OP_SCAN || producer->src[0]->op == OP_SCATTER)
    fail(ERROR_VALUE, "Ops.%s must be all that its kernel stores", op_name(producer->src[0]->op));
  return nest_of(state, uop_sink(SOURCES(UOP(OP_STORE, DT_VOID, memory, view, producer->src[0]))),
                 shape);
}

UOpList loopify(UOp *ast, const Target *target) {
  bool is_kernel = ast->op == OP_SINK && ast->source_count;
  for (uint32_t i = 0; is_kernel && i < ast->source_count; i++)
    is_kernel = ast->src[i]->written_op == OP_STORE;
  if (!is_kernel) fail(ERROR_VALUE, "a kernel's graph must be a SINK of STOREs");
  Loopifier state = {.target = target, .index_type = DT_INT32};
  Order order = toposort(ast);
  UOpList nests = {0};
  int64_t last_parameter = 0;
  Map outputs = {0};
  UOpList own = {0};
  for (UOp **store = ast->src; store < ast->src + ast->source_count; store++) {
    if (store > ast->src && stores_producer(*store))
      map_set(&outputs, (*store)->src[2], (*store)->src[0]);
    else
      LIST_PUSH(own, *store);
  }
  if (outputs.count) LIST_LAST(order) = ast = uop_sink(own.items, own.count);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    Box *shape = infer_shape(&state, node);
    if (shape) map_set(&state.shapes, node, shape);
    for (uint32_t i = 0; node->op == OP_VIEW && i < node->arg.box->count; i++)
      state.is_symbolic |= !view_is_known(view_of(arg_item(node->arg, i).box));
    if (node->op == OP_DEFINE_GLOBAL) last_parameter = MAX(last_parameter, node->arg.integer);
    if (node->op == OP_CONTIGUOUS) LIST_PUSH(nests, node);
  }
  if (nests.count && last_parameter > INT32_MAX)
    fail(ERROR_VALUE, "a kernel with a CONTIGUOUS must number its parameters below 2**31");
  for (size_t i = 0; i < nests.count; i++) {
    const UOp *output = map_get(&outputs, nests.items[i]);
    nests.items[i] =
        producer_nest(&state, nests.items[i], output ? output->arg.integer : ++last_parameter);
  }
  LIST_PUSH(nests, nest_of(&state, ast, map_get(&state.shapes, ast)));
  return nests;
}
