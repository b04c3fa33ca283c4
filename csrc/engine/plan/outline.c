#include "engine/plan/outline.h"

#include <math.h>

#include "ir/build.h"
#include "rewrite/simplify.h"
#include "tensor/graph/call.h"

static bool is_number(Size size, NumberKind kind) {
  if (!size_is_known(size)) return false;
  return kind == NUMBER_OFFSET || (size.integer != 0 && size.integer != 1);
}

// No bounds could hold a NaN.
static bool is_scalar_number(const UOp *scalar) {
  return scalar->op == OP_CONST && !dtype_is_bool(scalar->dtype) &&
         !(dtype_is_float(scalar->dtype) && isnan(uop_const_lane(scalar, 0).f));
}

static bool is_iota(const UOp *node) {
  return tensor_is_generated(node) && node->src[1]->op == OP_IOTA;
}

// A view's sizes in groups of one kind.
typedef struct {
  const Size *sizes;
  int count;
  NumberKind kind;
} Group;

enum { GROUPS = 4 };

static void groups_of(const View *view, Group groups[GROUPS]) {
  groups[0] = (Group){view->shape, view->rank, NUMBER_LENGTH};
  groups[1] = (Group){view->strides, view->rank, NUMBER_STRIDE};
  groups[2] = (Group){&view->offset, 1, NUMBER_OFFSET};
  groups[3] = (Group){view->mask, view->mask ? 2 * view->rank : 0, NUMBER_OFFSET};
}

typedef struct {
  Outline outline;
  LIST(Arg) form;
} Reader;

static void read_number(Reader *reader, Number number) {
  LIST_PUSH(reader->outline.numbers, number);
  LIST_PUSH(reader->form, NO_ARG);
}

static void read_tracker(Reader *reader, const Box *tracker) {
  LIST_PUSH(reader->form, arg_int(tracker->count));
  for (uint32_t i = 0; i < tracker->count; i++) {
    View view = tracker_view_at(tracker, i);
    Group groups[GROUPS];
    groups_of(&view, groups);
    LIST_PUSH(reader->form, arg_int(2 * view.rank + (view.mask != NULL)));
    for (const Group *group = groups; group < groups + GROUPS; group++)
      for (const Size *size = group->sizes; size < group->sizes + group->count; size++)
        if (is_number(*size, group->kind))
          read_number(reader, (Number){group->kind, DT_INT64, size->integer});
        else
          LIST_PUSH(reader->form, *size);
  }
}

static void read_leaf(Reader *reader, UOp *node, const Map *divisors) {
  LIST_PUSH(reader->form, tensor_device(node));
  if (node->op == OP_BUFFER) {
    LIST_PUSH(reader->form, arg_int((int64_t)placeholder_number(node)));
    read_number(reader, (Number){NUMBER_CAPACITY, DT_INT64, buffer_node_size(node)});
    return;
  }
  UOp *scalar = node->src[1];
  read_tracker(reader, node->arg.box);
  if (is_scalar_number(scalar))
    read_number(reader, (Number){map_get(divisors, node) ? NUMBER_DIVISOR : NUMBER_SCALAR,
                                 scalar->dtype, uop_const_lane(scalar, 0).i});
  else
    LIST_PUSH(reader->form, is_iota(node) ? arg_op(OP_IOTA) : arg_uop(scalar));
}

Outline outline_of_graph(UOp *graph) {
  Reader reader = {0};
  const Order *order = &reader.outline.order;
  Map divisors = {0};
  for (uint32_t i = 0; i < graph->source_count; i++) tensor_info(graph->src[i]);
  order_extend(&reader.outline.order, graph, tensor_is_generated);
  for (UOp **node = order->items; node < order->items + order->count; node++)
    if (((*node)->op == OP_IDIV || (*node)->op == OP_MOD) && dtype_is_int((*node)->dtype))
      map_set(&divisors, (*node)->src[1]->tensor->base, *node);
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    LIST_PUSH(reader.form,
              arg_int((int64_t)node->source_count << 40 | (int64_t)node->dtype << 8 | node->op));
    if (node->op == OP_BUFFER || tensor_is_generated(node)) {
      read_leaf(&reader, node, &divisors);
      continue;
    }
    for (uint32_t i = 0; i < node->source_count; i++)
      LIST_PUSH(reader.form, arg_int((int64_t)order_position(order, node->src[i])));
    if (node->op == OP_VIEW)
      read_tracker(&reader, node->arg.box);
    else
      LIST_PUSH(reader.form, node->arg);
  }
  reader.outline.form = box_new(ARG_TUPLE, reader.form.items, reader.form.count);
  return reader.outline;
}

Map variables_in_shapes(const Outline *outline) {
  Order lengths = {0};
  for (size_t at = 0; at < outline->order.count; at++) {
    const UOp *node = outline->order.items[at];
    View view = node->op == OP_VIEW ? tracker_view(node->arg.box) : (View){0};
    for (int axis = 0; axis < view.rank; axis++)
      if (!size_is_known(view.shape[axis])) order_extend(&lengths, view.shape[axis].uop, NULL);
  }
  return lengths.positions;
}

typedef struct {
  const Arg *next; // of the numbers
  const Map *variables;
  Rebinder rebinder;
  Map sizes; // that have been rewritten
} Filler;

static bool is_size_arithmetic(const UOp *node) {
  return dtype_is_signed(node->dtype) &&
         (node->op == OP_ADD || node->op == OP_MUL || node->op == OP_MAX || node->op == OP_IDIV ||
          node->op == OP_MOD);
}

// Wide bounds made some of the arithmetic 64 bits wide, which narrow ones need not.
static UOp *recomputed(UOp *original, UOp *copy, void *variables) {
  UOp *replacement = map_get(variables, original);
  if (replacement) return replacement;
  if (original->op == OP_CAST && original->dtype == DT_INT64 && original->src[0]->dtype == DT_INT32)
    return copy->src[0];
  if (is_size_arithmetic(original)) {
    Size size = size_apply(original->op, node_as_size(copy->src[0]), node_as_size(copy->src[1]));
    return size_is_known(size) ? uop_int(DT_INT64, size.integer) : size.uop;
  }
  for (uint32_t i = 0; i < original->source_count; i++)
    copy = uop_with_source(copy, i, uop_cast(copy->src[i], original->src[i]->dtype));
  return copy;
}

static Size filled_size(Filler *filler, Size size, NumberKind kind) {
  if (is_number(size, kind)) return *filler->next++;
  if (size_is_known(size) || !filler->variables->count) return size;
  UOp *known = map_get(&filler->sizes, size.uop);
  if (!known) {
    known = tidy(graph_map(size.uop, recomputed, (void *)filler->variables));
    map_set(&filler->sizes, size.uop, known);
  }
  return node_as_size(known);
}

static Box *filled_tracker(Filler *filler, const Box *tracker) {
  Arg *views = SCRATCH(Arg, tracker->count);
  for (uint32_t i = 0; i < tracker->count; i++) {
    View view = tracker_view_at(tracker, i);
    Draft draft = {.rank = view.rank};
    Group groups[GROUPS];
    Size *filled[GROUPS] = {draft.shape, draft.strides, &draft.offset, draft.mask};
    groups_of(&view, groups);
    for (int g = 0; g < GROUPS; g++)
      for (int k = 0; k < groups[g].count; k++)
        filled[g][k] = filled_size(filler, groups[g].sizes[k], groups[g].kind);
    for (int axis = 0; !view.mask && axis < view.rank; axis++) {
      draft.mask[2 * axis] = arg_int(0);
      draft.mask[2 * axis + 1] = draft.shape[axis];
    }
    views[i] = arg_box(draft_finish(&draft));
  }
  return box_new(ARG_TRACKER, views, tracker->count);
}

// What a node is given: a tracker, a capacity, or the value of a literal.
typedef struct {
  Box *tracker;
  Arg number;
  Wide reach; // of a buffer or a count: how much is read of it
  bool is_read_whole, has_symbolic_reader;
} Filling;

static Filling *fillings_of(Filler *filler, const Order *order) {
  Filling *all = SCRATCH(Filling, order->count);
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    if (node->op == OP_VIEW) all[at].tracker = filled_tracker(filler, node->arg.box);
    if (node->op == OP_BUFFER || (tensor_is_generated(node) && is_scalar_number(node->src[1])))
      all[at].number = *filler->next++;
    for (uint32_t i = 0; !tensor_is_generated(node) && i < node->source_count; i++) {
      UOp *base = node->src[i]->tensor->base;
      bool is_through_view = node->src[i]->op == OP_VIEW && node->src[i] != base;
      if (node->op == OP_DETACH || is_through_view || (base->op != OP_BUFFER && !is_iota(base)))
        continue;
      Filling *read = &all[order_position(order, base)];
      read->is_read_whole |= node->op != OP_VIEW;
      if (node->op != OP_VIEW) continue;
      read->reach = MAX(read->reach, tracker_real_size(all[at].tracker));
      read->has_symbolic_reader |=
          !tracker_is_known(all[at].tracker) || all[at].tracker != node->arg.box;
    }
  }
  return all;
}

static int64_t needed_of(const Filling *filling, Wide capacity) {
  bool is_all = filling->is_read_whole || !filling->has_symbolic_reader;
  return (int64_t)(is_all ? capacity : MIN(capacity, MAX(filling->reach, 1)));
}

static UOp *filled_buffer(UOp *node, const Filling *filling) {
  int64_t size = filling->number.kind == ARG_NONE ? (int64_t)MAX(filling->reach, 1)
                                                  : needed_of(filling, filling->number.integer);
  return placeholder_node(placeholder_number(node), buffer_node_device(node), size,
                          dtype_base(node->dtype));
}

static UOp *filled_generated(Filler *filler, UOp *node, const Filling *filling) {
  View view = tracker_view(filling->tracker);
  if (!is_iota(node)) {
    UOp *scalar = filling->number.kind == ARG_UOP ? filling->number.uop
                                                  : rebind(&filler->rebinder, node->src[1]);
    return tensor_literal(tensor_device(node), scalar, arg_tuple(view.shape, view.rank));
  }
  UOp *count =
      tensor_iota(tensor_device(node), node->dtype, needed_of(filling, size_max(view.shape[0])));
  if (size_is_known(view.shape[0])) return count;
  return uop_new(OP_VIEW, node->dtype, &count, 1, arg_box(filling->tracker));
}

UOp **fill_outline(const Outline *outline, const Arg *numbers, const Map *variables) {
  const Order *order = &outline->order;
  Filler filler = {numbers, variables, rebinder_of_variables(variables), {0}};
  const Filling *fillings = fillings_of(&filler, order);
  UOp **copies = SCRATCH(UOp *, order->count);
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at], **sources = LOCAL_ARRAY(UOp *, node->source_count);
    for (uint32_t i = 0; !tensor_is_generated(node) && i < node->source_count; i++)
      sources[i] = copies[order_position(order, node->src[i])];
    Arg arg = node->op == OP_VIEW   ? arg_box(fillings[at].tracker)
              : node->op == OP_CALL ? call_rebound(node->arg, &filler.rebinder)
                                    : node->arg;
    copies[at] = node->op == OP_BUFFER ? filled_buffer(node, &fillings[at])
                 : tensor_is_generated(node)
                     ? filled_generated(&filler, node, &fillings[at])
                     : uop_new(node->op, node->dtype, sources, node->source_count, arg);
    if (node->op == OP_SINK) continue;
    bool is_constant = tensor_info(copies[at])->constant && !node->tensor->constant;
    if (is_constant && (!tensor_size(copies[at]) || !tensor_is_implicit(node))) return NULL;
  }
  return copies;
}
