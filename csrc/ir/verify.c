#include "ir/verify.h"

#define REQUIRE(condition, message)                                                                \
  do {                                                                                             \
    if (!(condition)) return message;                                                              \
  } while (0)

static bool is_scalar_in(DType t, unsigned scalars) {
  return t < DT_SCALAR_COUNT && dtype_in(t, scalars);
}

static bool is_pointer(DType t) {
  return dtype_space(t) && dtype_scalar(t) != DT_VOID &&
         t == dtype_pointer(dtype_scalar(t), dtype_space(t));
}

static bool is_count(Arg arg) { return arg.kind == ARG_INT && arg.integer >= 0; }

static bool is_size(Arg arg) {
  return is_count(arg) || (arg.kind == ARG_UOP && is_scalar_in(arg.uop->dtype, SCALARS_INT));
}

static bool is_named(Arg arg, uint32_t count) {
  return arg_is_tuple(arg, count) && arg_item(arg, 0).kind == ARG_STRING;
}

static bool is_reduction(Arg arg) {
  return arg.kind == ARG_OP && (arg.bits == OP_ADD || arg.bits == OP_MUL || arg.bits == OP_MAX);
}

static bool is_literal(DType t, Arg arg) {
  return arg_is_number(arg) && (arg.kind != ARG_FLOAT || dtype_is_float(t));
}

static bool is_gate_for(const UOp *gate, DType value) {
  return gate->dtype == DT_BOOL || gate->dtype == dtype_like(value, DT_BOOL);
}

static bool sources_have(const UOp *node, uint32_t first, DType dtype) {
  for (uint32_t i = first; i < node->source_count; i++)
    if (node->src[i]->dtype != dtype) return false;
  return true;
}

static bool is_effect(const UOp *node) {
  return node->op == OP_STORE || node->op == OP_END || node->op == OP_SINK ||
         node->op == OP_BARRIER;
}

// A loop of one trip simplifies to a constant, which may stay in its place.
static const char *check_loops(const UOp *node) {
  for (uint32_t i = 1; i < node->source_count; i++)
    REQUIRE(node->src[i]->op == OP_RANGE || node->src[i]->op == OP_CONST,
            "the sources after the first must be RANGEs");
  REQUIRE(node->src[0]->dtype == node->dtype, "it must have the dtype of its first source");
  return NULL;
}

static const char *check_vconst(const UOp *node) {
  REQUIRE(arg_is_tuple(node->arg, dtype_lanes(node->dtype)),
          "arg must be a tuple with a value for each lane");
  for (uint32_t i = 0; i < node->arg.box->count; i++)
    REQUIRE(is_literal(node->dtype, arg_item(node->arg, i)), "each value must suit the dtype");
  return NULL;
}

static const char *check_variable(const UOp *node) {
  if (node->arg.kind == ARG_NONE) return NULL;
  REQUIRE(is_named(node->arg, 3), "arg must be (name, min, max) or None");
  for (uint32_t i = 1; i < 3; i++) {
    Arg limit = arg_item(node->arg, i);
    REQUIRE(arg_is_number(limit) || (is_size(limit) && dtype_is_int(node->dtype)),
            "min and max must be numbers");
  }
  return NULL;
}

static const char *check_index(const UOp *node) {
  REQUIRE(is_pointer(node->dtype) && node->src[0]->dtype == node->dtype,
          "it must have the dtype of its first source, a pointer to scalars");
  REQUIRE(node->src[0]->op == OP_DEFINE_GLOBAL || node->src[0]->op == OP_DEFINE_LOCAL,
          "the pointer must be a DEFINE_GLOBAL or a DEFINE_LOCAL");
  REQUIRE(dtype_is_int(node->src[1]->dtype), "the offset must be an integer");
  REQUIRE(node->source_count == 2 || dtype_is_bool(node->src[2]->dtype), "the gate must be a bool");
  return NULL;
}

static bool is_view_access(const UOp *node) {
  return node->source_count > 1 && node->src[1]->op == OP_VIEW && node->src[1]->source_count == 0;
}

static const char *check_address(const UOp *node, DType value) {
  const UOp *address = node->src[0];
  REQUIRE(dtype_is_value(value) && is_pointer(address->dtype) &&
              dtype_scalar(address->dtype) == dtype_scalar(value),
          "the value must have the type that the pointer points to");
  if (is_view_access(node))
    return address->op == OP_DEFINE_GLOBAL ? NULL : "a VIEW must be of a DEFINE_GLOBAL";
  REQUIRE(address->op == OP_INDEX, "the address must be a well-typed INDEX");
  int offsets = dtype_lanes(address->src[1]->dtype);
  REQUIRE(offsets == 1 || offsets == dtype_lanes(value),
          "there must be one offset, or one for each lane");
  REQUIRE(address->source_count == 2 || is_gate_for(address->src[2], value),
          "there must be one gate, or one for each lane");
  return NULL;
}

static const char *check_load(const UOp *node) {
  if (is_view_access(node))
    REQUIRE(node->source_count == 2, "nothing may follow the VIEW");
  else if (node->source_count == 2)
    REQUIRE(node->src[1]->op == OP_BARRIER || node->src[1]->op == OP_IF,
            "the second source must be a BARRIER or an IF");
  else if (node->source_count == 3)
    REQUIRE(node->src[1]->dtype == node->dtype && is_gate_for(node->src[2], node->dtype),
            "it needs a fallback of its own dtype, then a bool gate");
  return check_address(node, node->dtype);
}

static const char *check_store(const UOp *node) {
  REQUIRE(node->dtype == DT_VOID, "its dtype must be void");
  if (is_view_access(node))
    return node->source_count == 3 ? check_address(node, node->src[2]->dtype)
                                   : "a value must follow the VIEW";
  DType value = node->src[1]->dtype;
  REQUIRE(node->source_count == 2 || node->src[2]->op == OP_IF || is_gate_for(node->src[2], value),
          "the third source must be a bool gate or an IF");
  return check_address(node, value);
}

static const char *check_gep(const UOp *node) {
  DType vector = node->src[0]->dtype;
  REQUIRE(arg_is_tuple(node->arg, dtype_lanes(node->dtype)),
          "arg must be a tuple with an entry for each lane");
  REQUIRE(vector == dtype_like(vector, node->dtype), "it must have the scalar type of its source");
  for (uint32_t i = 0; i < node->arg.box->count; i++)
    REQUIRE(is_count(arg_item(node->arg, i)) &&
                arg_item(node->arg, i).integer < dtype_lanes(vector),
            "a chosen lane does not exist");
  return NULL;
}

static const char *check_view(const UOp *node) {
  REQUIRE(node->arg.kind == ARG_TRACKER, "arg must be a ShapeTracker");
  if (node->source_count == 0) return NULL;
  REQUIRE(node->source_count == 1 || node->src[0]->op == OP_BUFFER,
          "the first of two sources must be a BUFFER");
  REQUIRE(dtype_base(node->src[node->source_count - 1]->dtype) == node->dtype,
          "it must have the dtype of its value");
  return NULL;
}

static const char *check_reduce_axis(const UOp *node) {
  REQUIRE(arg_is_tuple(node->arg, 2) && is_reduction(arg_item(node->arg, 0)) &&
              arg_item(node->arg, 1).kind == ARG_TUPLE,
          "arg must be (ADD, MUL or MAX, axes)");
  const Box *axes = arg_item(node->arg, 1).box;
  for (uint32_t i = 0; i < axes->count; i++)
    REQUIRE(is_count(axes->items[i]), "axes must be counted from 0");
  return sources_have(node, 0, node->dtype) ? NULL : "it must have the dtype of its source";
}

static const char *check_indexed(const UOp *node, uint32_t values) {
  for (uint32_t i = 0; i < node->source_count; i++)
    REQUIRE(i < values ? node->src[i]->dtype == node->dtype
                       : is_scalar_in(node->src[i]->dtype, SCALARS_INT),
            "it needs values of its own dtype, then an integer index for each axis");
  REQUIRE(values == 1 ||
              (arg_is_tuple(node->arg, 2) && arg_item(node->arg, 1).kind == ARG_BOOL &&
               (arg_item(node->arg, 0).kind == ARG_NONE || is_reduction(arg_item(node->arg, 0)))),
          "arg must be (None, ADD, MUL or MAX, whether all targets differ)");
  return NULL;
}

static const char *check_read(const UOp *node) {
  REQUIRE(arg_is_tuple(node->arg, 2) && arg_item(node->arg, 0).kind == ARG_FOREIGN,
          "arg must be (a Func or a Param, None or an axis)");
  Arg axis = arg_item(node->arg, 1);
  REQUIRE(axis.kind == ARG_NONE ||
              (is_count(axis) && !node->source_count && node->dtype == DT_INT32),
          "the size of an axis must be an int32 with no sources");
  for (uint32_t i = 0; i < node->source_count; i++)
    REQUIRE(is_scalar_in(node->src[i]->dtype, SCALARS_INT), "its indices must be integers");
  return NULL;
}

static bool is_node(Arg arg, Op op) { return arg.kind == ARG_UOP && arg.uop->op == op; }

static const char *check_call(const UOp *node) {
  const char *message = "arg must be (a KERNEL, which outputs it updates, values, which output)";
  REQUIRE(arg_is_tuple(node->arg, 4) || arg_is_tuple(node->arg, 5), message);
  Arg kernel = arg_item(node->arg, 0);
  bool is_loop = is_node(kernel, OP_LOOP);
  bool is_plain = is_node(kernel, OP_KERNEL) || is_node(kernel, OP_ROUTINE);
  REQUIRE(is_loop || (is_plain && arg_is_tuple(node->arg, 4)), message);
  Arg updates = arg_item(node->arg, 1), values = arg_item(node->arg, 2);
  Arg output = arg_item(node->arg, 3);
  REQUIRE(updates.kind == ARG_TUPLE && updates.box->count <= node->source_count &&
              values.kind == ARG_TUPLE && values.box->count % 2 == 0 && is_count(output) &&
              output.integer < updates.box->count,
          message);
  bool is_func = is_node(kernel, OP_KERNEL) && kernel.uop->arg.kind != ARG_NONE;
  for (uint32_t i = 0; i < values.box->count; i += 2) {
    Arg variable = arg_item(values, i), value = arg_item(values, i + 1);
    REQUIRE(is_node(variable, OP_DEFINE_VAR) && value.kind == ARG_UOP &&
                value.uop->dtype == variable.uop->dtype &&
                ((is_loop && !i) || is_func || is_node(value, OP_CONST) ||
                 is_node(value, OP_BIND) || is_node(value, OP_DEFINE_VAR)),
            "each variable must be followed by its value");
  }
  REQUIRE(!is_loop || (kernel.uop->src[0]->source_count == updates.box->count &&
                       kernel.uop->src[1]->source_count == node->source_count),
          "it must have its LOOP's outputs and parameters");
  REQUIRE(node->src[output.integer]->dtype == node->dtype && dtype_is_value(node->dtype),
          "it must have the dtype of its output's source");
  return NULL;
}

static const char *check_loop(const UOp *node) {
  const UOp *results = node->src[0], *parameters = node->src[1];
  REQUIRE(results->op == OP_SINK && parameters->op == OP_SINK,
          "it needs a SINK of results and one of parameters");
  const char *message = "arg must be (states, scanned inputs, guard, is reversed, has checks)";
  REQUIRE(arg_is_tuple(node->arg, 5), message);
  Arg states = arg_item(node->arg, 0), scanned = arg_item(node->arg, 1),
      guard = arg_item(node->arg, 2);
  REQUIRE(is_count(states) && states.integer <= results->source_count && is_count(scanned) &&
              scanned.integer <= (int64_t)parameters->source_count - results->source_count &&
              guard.kind == ARG_INT && guard.integer >= -1 &&
              guard.integer < parameters->source_count,
          message);
  for (uint32_t i = 0; i < parameters->source_count; i++) {
    const UOp *view = parameters->src[i];
    REQUIRE(view->op == OP_VIEW && view->source_count == 1 && view->src[0]->op == OP_BUFFER,
            "each parameter must be a VIEW of a BUFFER");
  }
  return NULL;
}

static const char *check_routine(const UOp *node) {
  const char *message = "arg must be (a name, integers, whether each output is wanted)";
  REQUIRE(arg_is_tuple(node->arg, 3), message);
  Arg numbers = arg_item(node->arg, 1), wanted = arg_item(node->arg, 2);
  REQUIRE(arg_item(node->arg, 0).kind == ARG_STRING && numbers.kind == ARG_TUPLE &&
              wanted.kind == ARG_TUPLE &&
              (!node->source_count || wanted.box->count <= node->source_count),
          message);
  for (uint32_t i = 0; i < numbers.box->count; i++)
    REQUIRE(arg_item(numbers, i).kind == ARG_INT, message);
  for (uint32_t i = 0; i < node->source_count; i++)
    REQUIRE(node->src[i]->op == OP_VIEW && node->src[i]->arg.kind == ARG_TRACKER,
            "its sources must be VIEWs");
  return NULL;
}

static const char *check_buffer(const UOp *node) {
  const char *message = "it must be a pointer with arg (serial, (device, size, dtype))";
  REQUIRE(is_pointer(node->dtype) && arg_is_tuple(node->arg, 2), message);
  Arg details = arg_item(node->arg, 1);
  REQUIRE(is_named(details, 3) && is_count(arg_item(details, 1)) &&
              arg_same(arg_item(details, 2), arg_dtype(dtype_base(node->dtype))),
          message);
  return NULL;
}

// The rules of nodes whose dtype is void or a pointer, or may be.
static const char *check_structure(const UOp *node, TypeRule rule) {
  UOp *const *src = node->src;
  switch (rule) {
  case TYPE_ANY: return NULL;
  case TYPE_DEFINE_GLOBAL:
    REQUIRE(!node->source_count || (src[0]->op == OP_CONST &&
                                    (src[0]->dtype == DT_INT8 || src[0]->dtype == DT_UINT8) &&
                                    dtype_scalar(node->dtype) == DT_INT32),
            "only a pointer to int32 can have a source, which must be a constant byte");
    return is_pointer(node->dtype) && dtype_space(node->dtype) == SPACE_GLOBAL
               ? NULL
               : "it must be a global pointer to scalars";
  case TYPE_DEFINE_LOCAL:
    REQUIRE(is_pointer(node->dtype) && dtype_space(node->dtype) == SPACE_LOCAL,
            "it must be a local pointer to scalars");
    return is_named(node->arg, 2) && is_count(arg_item(node->arg, 1))
               ? NULL
               : "arg must be (name, length)";
  case TYPE_INDEX: return check_index(node);
  case TYPE_STORE: return check_store(node);
  case TYPE_VIEW: return check_view(node);
  case TYPE_BUFFER: return check_buffer(node);
  case TYPE_MOVEMENT:
    return node->arg.kind == ARG_TUPLE && dtype_base(src[0]->dtype) == node->dtype
               ? NULL
               : "it needs a tuple as arg and the dtype of its source";
  default: break;
  }
  REQUIRE(node->dtype == DT_VOID, "its dtype must be void");
  switch (rule) {
  case TYPE_END:
    return is_effect(src[0]) ? check_loops(node) : "its first source must store something";
  case TYPE_IF:
    return src[0]->dtype == DT_BOOL && (node->source_count == 1 || src[1]->op == OP_BARRIER)
               ? NULL
               : "it needs a scalar bool gate, then at most a BARRIER";
  case TYPE_CLOSER:
    REQUIRE(node->source_count == 1 || src[1]->dtype == DT_BOOL, "its gate must be a scalar bool");
    return src[0]->op == (node->written_op == OP_ENDIF ? OP_IF : OP_RANGE)
               ? NULL
               : "its source must be the node that it closes";
  case TYPE_LOOP: return check_loop(node);
  case TYPE_ROUTINE: return check_routine(node);
  case TYPE_KERNEL:
    REQUIRE(node->arg.kind == ARG_NONE ||
                (node->arg.kind == ARG_TUPLE && node->arg.box->count >= 5 &&
                 arg_item(node->arg, 0).kind == ARG_STRING),
            "arg must be None or the schedule of a Func");
    return is_effect(src[0]) ? NULL : "its source must store something";
  case TYPE_BARRIER:
    for (uint32_t i = 0; i < node->source_count; i++)
      REQUIRE(is_effect(src[i]), "its sources must be STOREs");
    return NULL;
  default: return NULL;
  }
}

const char *type_error(const UOp *node) {
  const OpInfo *info = &op_infos[node->written_op];
  UOp *const *src = node->src;
  DType t = node->dtype;
  REQUIRE(node->source_count >= info->fewest_sources && node->source_count <= info->most_sources,
          "it has the wrong number of sources");
  const char *error = NULL, *unlike = "its sources must have its dtype";
  switch (info->type_rule) {
  case TYPE_ALIKE: error = sources_have(node, 0, t) ? NULL : unlike; break;
  case TYPE_CONST:
    error = is_literal(t, node->arg) ? NULL : "arg must be a number that suits the dtype";
    break;
  case TYPE_VCONST: error = check_vconst(node); break;
  case TYPE_DEFINE_VAR: error = check_variable(node); break;
  case TYPE_LOAD: error = check_load(node); break;
  case TYPE_GEP: error = check_gep(node); break;
  case TYPE_REDUCE_AXIS: error = check_reduce_axis(node); break;
  case TYPE_GATHER: error = check_indexed(node, 1); break;
  case TYPE_SCATTER: error = check_indexed(node, 2); break;
  case TYPE_READ: error = check_read(node); break;
  case TYPE_CALL: error = check_call(node); break;
  case TYPE_CHECK:
    REQUIRE(src[0]->dtype == t && is_named(node->arg, 2) && arg_item(node->arg, 1).kind == ARG_BOOL,
            "it needs a source of its own dtype, and arg (message, whether it is of an index)");
    break;
  case TYPE_OVER_LOOPS: error = check_loops(node); break;
  case TYPE_REDUCE:
    error = is_reduction(node->arg) ? check_loops(node) : "arg must be ADD, MUL or MAX";
    break;
  case TYPE_SHUFFLE:
    REQUIRE(src[0]->dtype == t && is_count(node->arg),
            "it needs a source of its own dtype, and a mask of thread numbers as arg");
    break;
  case TYPE_LIKE_FIRST: error = src[0]->dtype == t ? NULL : unlike; break;
  case TYPE_LIKE_LAST: error = sources_have(node, node->source_count - 1, t) ? NULL : unlike; break;
  case TYPE_IOTA: error = is_count(node->arg) ? NULL : "arg must be a length"; break;
  case TYPE_VALID:
    error = t == DT_BOOL && src[0]->op == OP_VIEW ? NULL : "it must be a bool of a VIEW";
    break;
  case TYPE_SPECIAL:
    REQUIRE(dtype_lanes(t) == 1 && is_named(node->arg, 2) && is_size(arg_item(node->arg, 1)),
            "it must be a scalar with arg (name, extent)");
    break;
  case TYPE_RANGE:
    REQUIRE(dtype_lanes(t) == 1 && sources_have(node, 0, t),
            "it must be a scalar with the dtype of both ends");
    break;
  case TYPE_BIND:
    REQUIRE(src[0]->op == OP_DEFINE_VAR && src[1]->op == OP_CONST && sources_have(node, 0, t),
            "it needs a variable and a CONST of its own dtype");
    break;
  case TYPE_ASSIGN:
    REQUIRE(src[0]->op == OP_DEFINE_ACC && sources_have(node, 0, t),
            "it needs a DEFINE_ACC and a value of its own dtype");
    break;
  case TYPE_SHIFT:
    REQUIRE(src[0]->dtype == t && (src[1]->dtype == t || src[1]->dtype == dtype_like(t, DT_UINT32)),
            "the value must have its dtype, and the count that or uint32");
    break;
  case TYPE_COMPARE:
    REQUIRE(dtype_is_value(src[0]->dtype) && src[0]->dtype == src[1]->dtype &&
                t == dtype_like(src[0]->dtype, DT_BOOL),
            "it must be a bool of two sources with one dtype");
    break;
  case TYPE_WHERE:
    REQUIRE(src[0]->dtype == dtype_like(t, DT_BOOL) && sources_have(node, 1, t),
            "it needs a bool condition and two branches of its own dtype");
    break;
  case TYPE_CAST:
    REQUIRE(dtype_is_value(src[0]->dtype) && dtype_lanes(src[0]->dtype) == dtype_lanes(t),
            "its source must be a value with as many lanes");
    break;
  case TYPE_BITCAST:
    REQUIRE(dtype_in(src[0]->dtype, SCALARS_NUMBER) &&
                dtype_lanes(src[0]->dtype) == dtype_lanes(t) &&
                dtype_bytes(src[0]->dtype) == dtype_bytes(t),
            "its source must be a number with as many lanes and bits");
    break;
  case TYPE_VECTORIZE:
    REQUIRE((int)node->source_count == dtype_lanes(t) && sources_have(node, 0, dtype_scalar(t)),
            "it needs a scalar of its own type for each lane");
    break;
  default: return check_structure(node, info->type_rule);
  }
  return dtype_in(t, info->scalars) ? error : "the op is not defined for this dtype";
}

void verify_node(const UOp *node, ErrorKind kind) {
  if (node->op != OP_ILL_TYPED) return;
  Text sources = {0};
  for (uint32_t i = 0; i < MIN(node->source_count, 8); i++)
    text_printf(&sources, "%s%s %s", i ? ", " : "", op_name(node->src[i]->written_op),
                dtype_string(node->src[i]->dtype));
  fail(kind, "ill-typed Ops.%s of %s with sources (%s): %s", op_name(node->written_op),
       dtype_string(node->dtype), text_string(&sources), type_error(node));
}
