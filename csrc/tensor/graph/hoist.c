#include "tensor/graph/hoist.h"

#include "tensor/graph/custom.h"
#include "tensor/graph/formula.h"

bool is_cheap_to_stack(UOp *node) {
  if (tensor_view(node).rank == MAX_RANK) return false;
  if (node->op == OP_FORMULA) return !formula_axes(node);
  if (op_is_movement(node->op)) return node->op != OP_UNFOLD;
  return op_is_marker(node->op) || op_is_elementwise(node->op) || node->op == OP_REDUCE_AXIS ||
         node->op == OP_CAT;
}

// What a node changes with. Each includes those before it.
typedef enum { WITH_NOTHING, WITH_FIXED, WITH_ROWS, WITH_TRIPS } Change;

typedef struct {
  Change change;
  int64_t read; // the size of the largest value that it is made of element by element
} Dependence;

typedef struct {
  Loop *loop;
  Lifter lifter;
  Order order;
  Dependence *dependences;
  Map copies;
  double row_size; // of all that the loop scans and stacks
} Hoisting;

static Dependence dependence_of(const Hoisting *hoisting, const UOp *node) {
  return hoisting->dependences[order_position(&hoisting->order, node)];
}

static Dependence from_sources(const Hoisting *hoisting, UOp *node) {
  Dependence own = {WITH_NOTHING, 0};
  if (tensor_is_generated(node)) return own;
  for (uint32_t i = 0; i < node->source_count; i++) {
    Dependence source = dependence_of(hoisting, node->src[i]);
    own = (Dependence){MAX(own.change, source.change), MAX(own.read, source.read)};
  }
  if (node->tensor->base == node && !op_is_elementwise(node->op)) own.read = tensor_size(node);
  if (node->op == OP_REDUCE_AXIS || node->op == OP_SCAN || node->op == OP_CALL)
    own.change = MAX(own.change, WITH_FIXED);
  // What can fail, or never end, must not be computed for a loop that makes no trip.
  bool may_not_run = hoisting->loop->guard || size_min(hoisting->loop->trips) < 1;
  if ((may_not_run && (node->op == OP_CHECK || node->op == OP_CALL)) ||
      (own.change == WITH_ROWS && !is_cheap_to_stack(node)))
    own.change = WITH_TRIPS;
  // It applies to the gradient of each trip, which need not be the same as applying to their sum.
  if (is_custom(node)) own.change = WITH_TRIPS;
  return own;
}

// A loop may be there to save memory, so a new stack must be small, or like those that it has.
static bool has_room_to_stack(const Hoisting *hoisting, UOp *node) {
  enum { MOST_ROWS = 4, SMALL_STACK = 1 << 20 };
  double size = (double)tensor_size(node);
  return size <= MOST_ROWS * hoisting->row_size ||
         size * (double)size_max(hoisting->loop->trips) <= SMALL_STACK;
}

// For all trips at once, such a product reads its fixed factor far less often.
static bool is_product_of_rows(const Hoisting *hoisting, UOp *node) {
  if (node->op != OP_REDUCE_AXIS || hoisting->loop->guard || !has_room_to_stack(hoisting, node))
    return false;
  UOp *terms = node->src[0]->tensor->base;
  if (terms->op == OP_CAST) terms = terms->src[0]->tensor->base;
  if (terms->op != OP_MUL) return false;
  Dependence first = dependence_of(hoisting, terms->src[0]),
             second = dependence_of(hoisting, terms->src[1]);
  return MIN(first.change, second.change) == WITH_FIXED &&
         (first.change == WITH_ROWS ? first : second).read < tensor_size(terms);
}

static UOp *copy_of(Hoisting *hoisting, UOp *node) {
  Loop *loop = hoisting->loop;
  Dependence own = dependence_of(hoisting, node);
  // Or the program could have a node of the body too, and cut it off by computing it.
  if (tensor_is_generated(node)) return tensor_mark(node, OP_DETACH);
  if (node->op == OP_TWIN) return map_get(&hoisting->copies, node->src[0]);
  bool is_fixed = own.change == WITH_FIXED && node->tensor->base == node &&
                  !node->tensor->constant && tensor_size(node) <= own.read;
  if (size_max(loop->trips) < 2 ||
      !(is_fixed || (own.change == WITH_ROWS && is_product_of_rows(hoisting, node))))
    return uop_remap(node, &hoisting->copies);
  LoopInputs *inputs = is_fixed ? &loop->fixed : &loop->scanned;
  LIST_PUSH(*inputs,
            (LoopInput){.inner = parameter_like(node), .outer = lifted(&hoisting->lifter, node)});
  return LIST_LAST(*inputs).inner;
}

static void add_leaves(Order *order, LoopInputs inputs) {
  for (size_t i = 0; i < inputs.count; i++) order_add_leaf(order, inputs.items[i].inner);
}

static void describe_inputs(Hoisting *hoisting, LoopInputs inputs, Change change) {
  for (LoopInput *input = inputs.items; input < inputs.items + inputs.count; input++) {
    UOp *node = input->inner;
    hoisting->dependences[order_position(&hoisting->order, node)] =
        (Dependence){change, tensor_size(node)};
    if (node->op != OP_PARAMETER) input->inner = parameter_like(node);
    map_set(&hoisting->copies, node, input->inner);
    if (change == WITH_ROWS) hoisting->row_size += (double)tensor_size(node);
  }
}

static void keep_those_read(LoopInputs *inputs, const Order *body, const UOp *guard) {
  size_t kept = 0;
  for (const LoopInput *input = inputs->items; input < inputs->items + inputs->count; input++)
    if (input->inner == guard || map_get(&body->positions, input->inner))
      inputs->items[kept++] = *input;
  inputs->count = kept;
}

static UOp *described_copy(const Hoisting *hoisting, UOp *node) {
  UOp *copy = map_get(&hoisting->copies, node);
  tensor_info(copy);
  return copy;
}

void hoist(Loop *loop) {
  Hoisting hoisting = {.loop = loop, .lifter = lifter_for(loop)};
  Order *order = &hoisting.order;
  add_leaves(order, loop->states);
  add_leaves(order, loop->scanned);
  add_leaves(order, loop->fixed);
  size_t at = order->count;
  extend_with_body(order, loop);
  hoisting.dependences = SCRATCH(Dependence, order->count);
  describe_inputs(&hoisting, loop->states, WITH_TRIPS);
  describe_inputs(&hoisting, loop->scanned, WITH_ROWS);
  describe_inputs(&hoisting, loop->fixed, WITH_FIXED);
  for (size_t i = 0; i < loop->rows.count; i++)
    hoisting.row_size += (double)tensor_size(loop->rows.items[i]);
  for (; at < order->count; at++) {
    hoisting.dependences[at] = from_sources(&hoisting, order->items[at]);
    map_set(&hoisting.copies, order->items[at], copy_of(&hoisting, order->items[at]));
  }
  for (size_t i = 0; i < loop->states.count; i++)
    loop->states.items[i].next = described_copy(&hoisting, loop->states.items[i].next);
  for (size_t i = 0; i < loop->rows.count; i++)
    loop->rows.items[i] = described_copy(&hoisting, loop->rows.items[i]);
  Order body = {0};
  extend_with_body(&body, loop);
  keep_those_read(&loop->scanned, &body, NULL);
  keep_those_read(&loop->fixed, &body, loop->guard);
}
