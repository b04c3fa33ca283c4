// Functions of a module that are written as graphs.
#include "ir/build.h"
#include "render/spirv/module.h"

const char *spirv_call(Spirv *spirv, const char *name, RoutineBody *build, DType t,
                       const char *const *arguments, int count) {
  name = FORMAT("%$0_$1", name, scalar_infos[t].name);
  MapEntry *number = map_insert(&spirv->routine_numbers, arg_string(name).box);
  if (!number->position) {
    LIST_PUSH(spirv->routines, new_routine(name, build, t, count));
    number->position = spirv->routines.count;
  }
  const Routine *routine = &spirv->routines.items[number->position - 1];
  spirv_count_trips(spirv, routine->trips);
  Text listed = {0};
  for (int i = 0; i < count; i++) c_expand(&listed, " $0", &arguments[i]);
  return DEFINE(spirv, routine->result->dtype, "FunctionCall $0$1", name, text_string(&listed));
}

static const char *emit_node(Spirv *spirv, const UOp *node, const Map *names) {
  const char *x[3] = {0};
  for (uint32_t i = 0; i < node->source_count; i++) x[i] = map_get(names, node->src[i]);
  switch (node->op) {
  case OP_CONST: return spirv_constant(spirv, node->dtype, uop_const_lane(node, 0));
  case OP_DEFINE_VAR: return map_get(names, node);
  case OP_DEFINE_ACC: return spirv_variable(spirv, node->dtype, x[0]);
  case OP_ASSIGN: spirv_assign(spirv, node->dtype, x[0], x[1]); return x[0];
  case OP_RANGE: return spirv_open_loop(spirv, node->dtype, x[0], x[1], 0);
  case OP_ENDRANGE: spirv_close_block(spirv); return NULL;
  default: return spirv_compute(&spirv->emitter, node, x);
  }
}

static void define_routine(Spirv *spirv, const Routine *routine) {
  const char *result = spirv_type(spirv, routine->result->dtype),
             *parameter = spirv_type(spirv, routine->parameters[0]->dtype);
  Map names = {0};
  Text types = {0}, parameters = {0};
  for (int i = 0; i < routine->parameter_count; i++) {
    const char *name = FORMAT("$0_$1", routine->name, c_number(i));
    map_set(&names, routine->parameters[i], (void *)name);
    c_expand(&types, " $0", &parameter);
    c_expand(&parameters, "$0 = OpFunctionParameter $1\n", STRINGS(name, parameter));
  }
  for (size_t at = 0; at < routine->program.count; at++) {
    const UOp *node = routine->program.items[at];
    map_set(&names, node, (void *)emit_node(spirv, node, &names));
  }
  EMIT(spirv, "OpReturnValue $0", (const char *)map_get(&names, routine->result));
  const char *type = spirv_declare(
      spirv, FORMAT("$0_of_$1_$2", result, c_number(routine->parameter_count), parameter + 1),
      FORMAT("TypeFunction $0$1", result, text_string(&types)));
  spirv_end_function(spirv, FORMAT("$0 = OpFunction $1 None $2\n$3", routine->name, result, type,
                                   text_string(&parameters)));
}

void spirv_define_routines(Spirv *spirv) {
  spirv->is_in_routine = true;
  for (size_t i = 0; i < spirv->routines.count; i++)
    define_routine(spirv, &spirv->routines.items[i]);
}
