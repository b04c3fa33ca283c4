#include "engine/replay/arguments.h"

enum { FEW_TENSORS = 8 };

Traits traits_of(Tensor *tensor) {
  UOp *node = peek_node(tensor);
  return (Traits){plain_tracker(node), node->tensor->device,
                  node->dtype << 8 | root_of(tensor)->is_file << 4 | tensor->grad_request << 2 |
                      node->tensor->is_tracked << 1 | tensor->is_read_only};
}

ptrdiff_t argument_position(const ReplayArguments *arguments, const Tensor *tensor) {
  for (size_t i = 0; i < MIN(arguments->tensors.count, FEW_TENSORS); i++)
    if (arguments->tensors.items[i] == tensor) return (ptrdiff_t)i;
  return map_get_index(&arguments->later_tensors, tensor);
}

static Rebinder *variables_of(ReplayArguments *arguments) {
  arguments->variables.replace = free_variable;
  return &arguments->variables;
}

void add_tensor_argument(ReplayArguments *arguments, Tensor *tensor) {
  sever_if_alone(tensor);
  Traits traits = traits_of(tensor);
  ptrdiff_t position = argument_position(arguments, tensor);
  if (position < 0) position = (ptrdiff_t)arguments->tensors.count;
  if (position >= FEW_TENSORS) map_set_index(&arguments->later_tensors, tensor, (size_t)position);
  LIST_PUSH(arguments->tensors, tensor);
  LIST_PUSH(arguments->key, arg_box(hold(rebind_tracker(variables_of(arguments), traits.tracker))));
  LIST_PUSH(arguments->key, arg_box(traits.device));
  LIST_PUSH(arguments->key, arg_int(position * (1 << 16) + traits.flags));
}

void add_value_argument(ReplayArguments *arguments, Arg value) {
  if (value.kind == ARG_UOP) value = arg_uop(rebind(variables_of(arguments), value.uop));
  LIST_PUSH(arguments->key, value);
}

Box *key_of(const ReplayArguments *arguments) {
  return box_new(ARG_TUPLE, arguments->key.items, arguments->key.count);
}

bool has_key(const ReplayArguments *arguments, const Box *key) {
  bool is_same = key->count == arguments->key.count;
  for (size_t i = 0; is_same && i < key->count; i++)
    is_same = arg_same(key->items[i], arguments->key.items[i]);
  return is_same;
}
