#include "tensor/kernels/live_loop.h"

static bool *live_parameters(UOp *loop, const bool *is_read) {
  LoopLayout layout = loop_layout(loop);
  bool *is_live = memcpy(SCRATCH(bool, layout.end), is_read, layout.scanned);
  if (layout.guard >= 0) is_live[layout.guard] = true;
  Order order = {0};
  for (size_t i = 0; i < layout.scanned; i++)
    if (is_live[i]) order_extend(&order, loop->src[0]->src[i], tensor_is_generated);
  for (size_t at = 0; at < order.count; at++) {
    if (order.items[at]->op != OP_BUFFER) continue;
    size_t number = placeholder_number(order.items[at]);
    if (number >= layout.end) fail(ERROR_VALUE, "a LOOP's body reads what is not its parameter");
    is_live[number] = true;
    if (number < layout.stacks)
      order_extend(&order, loop->src[0]->src[number], tensor_is_generated);
  }
  return is_live;
}

LiveCall live_loop(UOp *loop, const bool *is_read) {
  LoopLayout layout = loop_layout(loop);
  const bool *is_live = live_parameters(loop, is_read);
  LiveCall live = {0};
  UOpList results = {0}, views = {0};
  Map renumbered = {0};
  int64_t states = 0, scanned = 0, guard = -1;
  for (uint32_t i = 0; i < layout.end; i++) {
    if (!is_live[i]) continue;
    UOp *view = loop->src[1]->src[i];
    if ((ptrdiff_t)i == layout.guard) guard = (int64_t)views.count;
    states += i < layout.stacks;
    scanned += i >= layout.scanned && i < layout.fixed;
    map_set(&renumbered, view->src[0], placeholder_renumbered(view->src[0], views.count));
    LIST_PUSH(views, view);
    LIST_PUSH(live.parameters, i);
    if (i < layout.scanned) LIST_PUSH(results, loop->src[0]->src[i]);
  }
  UOp *kept =
      uop_new(OP_LOOP, DT_VOID,
              SOURCES(uop_sink(results.items, results.count), uop_sink(views.items, views.count)),
              TUPLE(arg_int(states), arg_int(scanned), arg_int(guard), arg_bool(layout.is_reversed),
                    arg_bool(layout.has_checks)));
  live.kernel = graph_substitute(kept, &renumbered);
  return live;
}
