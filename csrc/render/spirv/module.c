// The parts of a module: types, constants, variables, structured blocks and functions.
#include "render/spirv/module.h"

#include <math.h>

bool spirv_is_declared(const Spirv *spirv, const char *name) {
  return map_get_index(&spirv->declared, arg_string(name).box) >= 0;
}

static bool is_first_mention(Spirv *spirv, const char *name) {
  MapEntry *entry = map_insert(&spirv->declared, arg_string(name).box);
  return !entry->position++;
}

const char *spirv_declare(Spirv *spirv, const char *name, const char *definition) {
  if (is_first_mention(spirv, name))
    c_expand(&spirv->globals, "$0 = Op$1\n", STRINGS(name, definition));
  return name;
}

void spirv_need(Spirv *spirv, const char *capability) {
  if (is_first_mention(spirv, capability))
    c_expand(&spirv->capabilities, "OpCapability $0\n", &capability);
}

static const char *scalar_type(Spirv *spirv, char kind, int bits) {
  const char *name = FORMAT(kind == 'f' ? "%f$0" : "%u$0", c_number(bits));
  if (bits != 32) spirv_need(spirv, FORMAT(kind == 'f' ? "Float$0" : "Int$0", name + 2));
  return spirv_declare(spirv, name,
                       FORMAT(kind == 'f' ? "TypeFloat $0" : "TypeInt $0 0", name + 2));
}

static const char *vector_type(Spirv *spirv, const char *type, int lanes) {
  if (lanes == 1) return type;
  return spirv_declare(spirv, FORMAT("$0x$1", type, c_number(lanes)),
                       FORMAT("TypeVector $0 $1", type, c_number(lanes)));
}

const char *spirv_type(Spirv *spirv, DType t) {
  const char **type = &spirv->types[dtype_scalar(t)];
  if (!*type)
    *type = dtype_is_bool(t) ? spirv_declare(spirv, "%bool", "TypeBool")
                             : scalar_type(spirv, dtype_scalar(t) >= DT_FLOAT32 ? 'f' : 'u',
                                           MAX(dtype_bits(t), 32));
  return vector_type(spirv, *type, dtype_lanes(t));
}

const char *spirv_half_type(Spirv *spirv, int lanes) {
  return vector_type(spirv, scalar_type(spirv, 'f', 16), lanes);
}

const char *spirv_memory_type(Spirv *spirv, DType t) {
  int bits = dtype_bits(t);
  if (bits >= 32) return spirv_type(spirv, t);
  if (!(spirv->renderer->features & (bits == 8 ? SPIRV_8_BIT_MEMORY : SPIRV_16_BIT_MEMORY)))
    fail(ERROR_TYPE, "the device cannot keep %d-bit values in memory", bits);
  spirv_need(spirv, bits == 8 ? "StorageBuffer8BitAccess" : "StorageBuffer16BitAccess");
  return vector_type(spirv, scalar_type(spirv, 'u', bits), dtype_lanes(t));
}

const char *spirv_pointer_type(Spirv *spirv, const char *storage, const char *type) {
  return spirv_declare(spirv, FORMAT("%$0_$1", storage, type + 1),
                       FORMAT("TypePointer $0 $1", storage, type));
}

const char *spirv_constant(Spirv *spirv, DType t, Scalar value) {
  const char *type = spirv_type(spirv, t);
  if (t == DT_BOOL)
    return value.u ? spirv_declare(spirv, "%true", "ConstantTrue %bool")
                   : spirv_declare(spirv, "%false", "ConstantFalse %bool");
  uint64_t bits = dtype_is_float(t) ? scalar_to_bits(t, value) : value.u;
  const char *low = c_number((uint32_t)bits),
             *name = FORMAT("$0_$1", type, dtype_bytes(t) == 8 ? c_number(bits) : low);
  // "!" gives a word as it is, which is the only way to write every float.
  return spirv_declare(spirv, name,
                       FORMAT(dtype_bytes(t) == 8 ? "Constant $0 !$1 !$2"
                              : t == DT_FLOAT32   ? "Constant $0 !$1"
                                                  : "Constant $0 $1",
                              type, low, c_number(bits >> 32)));
}

const char *spirv_global(Spirv *spirv, const char *name, const char *storage, const char *type) {
  c_expand(&spirv->interface, " $0", &name);
  return spirv_declare(spirv, name,
                       FORMAT("Variable $0 $1", spirv_pointer_type(spirv, storage, type), storage));
}

void spirv_line(Spirv *spirv, const char *pattern, const char *const *arguments) {
  c_expand(&spirv->body, pattern, arguments);
  text_char(&spirv->body, '\n');
}

const char *spirv_define(Spirv *spirv, const char *type, const char *pattern,
                         const char *const *arguments) {
  const char *name = FORMAT("%v$0", c_number(spirv->next_id++));
  size_t opcode = strcspn(pattern, " ");
  c_expand(&spirv->body, "$0 = Op", &name);
  text_append(&spirv->body, pattern, opcode);
  c_expand(&spirv->body, " $0", &type);
  spirv_line(spirv, pattern + opcode, arguments);
  return name;
}

const char *spirv_exact(Spirv *spirv, const char *value) {
  c_expand(&spirv->decorations, "OpDecorate $0 NoContraction\n", &value);
  return value;
}

#define VARIABLE_PREFIX "%variable"

const char *spirv_value(Spirv *spirv, DType t, const char *name) {
  bool is_variable = strncmp(name, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) == 0;
  return is_variable ? DEFINE(spirv, dtype_scalar(t), "Load $0", name) : name;
}

void spirv_assign(Spirv *spirv, DType t, const char *variable, const char *value) {
  EMIT(spirv, "OpStore $0 $1", variable, spirv_value(spirv, t, value));
}

const char *spirv_variable(Spirv *spirv, DType t, const char *value) {
  const char *name = FORMAT(VARIABLE_PREFIX "$0", c_number(spirv->next_id++));
  c_expand(&spirv->variables, "$0 = OpVariable $1 Function\n",
           STRINGS(name, spirv_pointer_type(spirv, "Function", spirv_type(spirv, t))));
  spirv_assign(spirv, t, name, value);
  return name;
}

static double repeats(const Spirv *spirv) {
  return spirv->blocks.count ? LIST_LAST(spirv->blocks).repeats : 1;
}

void spirv_count_trips(Spirv *spirv, double trips) { spirv->trips += repeats(spirv) * trips; }

const char *spirv_open_loop(Spirv *spirv, DType t, const char *start, const char *end,
                            double trips) {
  OpenBlock loop = {c_number(spirv->next_id++), spirv_variable(spirv, t, start), t,
                    fmin(repeats(spirv) * trips, LOOP_CAP)};
  spirv_count_trips(spirv, trips);
  LIST_PUSH(spirv->blocks, loop);
  end = spirv_value(spirv, t, end);
  EMIT(spirv, "OpBranch %loop$0\n%loop$0 = OpLabel", loop.number);
  const char *counter = spirv_value(spirv, t, loop.counter);
  EMIT(spirv,
       "OpLoopMerge %end$0 %next$0 None\nOpBranchConditional $1 %body$0 %end$0\n%body$0 = OpLabel",
       loop.number,
       DEFINE(spirv, DT_BOOL, dtype_is_signed(t) ? "SLessThan $0 $1" : "ULessThan $0 $1", counter,
              end));
  return counter;
}

void spirv_open_if(Spirv *spirv, const char *condition) {
  OpenBlock branch = {.number = c_number(spirv->next_id++), .repeats = repeats(spirv)};
  LIST_PUSH(spirv->blocks, branch);
  EMIT(spirv,
       "OpSelectionMerge %end$0 None\nOpBranchConditional $1 %then$0 %end$0\n%then$0 = OpLabel",
       branch.number, spirv_value(spirv, DT_BOOL, condition));
}

void spirv_close_block(Spirv *spirv) {
  OpenBlock block = spirv->blocks.items[--spirv->blocks.count];
  if (block.counter) {
    DType t = block.counter_type;
    EMIT(spirv, "OpBranch %next$0\n%next$0 = OpLabel", block.number);
    spirv_assign(spirv, t, block.counter,
                 DEFINE(spirv, t, "IAdd $0 $1", spirv_value(spirv, t, block.counter),
                        spirv_number(spirv, t, 1)));
  }
  EMIT(spirv, "OpBranch %$0$1\n%end$1 = OpLabel", block.counter ? "loop" : "end", block.number);
}

void spirv_end_function(Spirv *spirv, const char *head) {
  c_expand(&spirv->functions, "\n$0%start$1 = OpLabel\n$2$3OpFunctionEnd\n",
           STRINGS(head, c_number(spirv->next_id++), text_string(&spirv->variables),
                   text_string(&spirv->body)));
  spirv->variables.length = spirv->body.length = 0;
}

static void declare_group_size(Spirv *spirv) {
  for (int axis = 0; axis < 3; axis++) {
    const char *name = FORMAT("%threads$0", c_number(axis));
    Size size = spirv->signature->local_size[axis];
    spirv_declare(spirv, name,
                  FORMAT("SpecConstant $0 $1", spirv_type(spirv, DT_UINT32),
                         c_number(size_is_known(size) ? MIN(MAX(size.integer, 1), INT32_MAX) : 1)));
    c_expand(&spirv->decorations, "OpDecorate $0 SpecId $1\n", STRINGS(name, c_number(axis)));
  }
  spirv_declare(spirv, "%threads",
                FORMAT("SpecConstantComposite $0 %threads0 %threads1 %threads2",
                       spirv_type(spirv, dtype_vector(DT_UINT32, 3))));
  text_put(&spirv->decorations, "OpDecorate %threads BuiltIn WorkgroupSize\n");
}

// Without these a driver may assume that there are no NaNs, and round as it pleases.
static const char *float_controls(Spirv *spirv) {
  Text modes = {0};
  for (int size = 0; size < 3; size++) {
    const char *bits = c_number(16 << size);
    unsigned features = spirv->renderer->features >> size;
    const char *names[] = {
        spirv_is_declared(spirv, FORMAT("%f$0", bits)) ? "SignedZeroInfNanPreserve" : NULL,
        features & SPIRV_ROUNDS_TO_EVEN ? "RoundingModeRTE" : NULL,
        features & SPIRV_KEEPS_SUBNORMALS ? "DenormPreserve" : NULL};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
      if (!names[i]) continue;
      spirv_need(spirv, names[i]);
      c_expand(&modes, "OpExecutionMode %kernel $0 $1\n", STRINGS(names[i], bits));
    }
  }
  return text_string(&modes);
}

const char *spirv_source(Spirv *spirv, const char *name, const char *notes) {
  spirv_declare(spirv, "%void", "TypeVoid");
  spirv_declare(spirv, "%kernel_type", "TypeFunction %void");
  spirv_line(spirv, "OpReturn", NULL);
  spirv_end_function(spirv, "%kernel = OpFunction %void None %kernel_type\n");
  spirv_define_routines(spirv);
  declare_group_size(spirv);
  const char *modes = float_controls(spirv);
  Text out = {0};
  text_put(&out, "; ");
  text_identifier(&out, name);
  c_expand(&out,
           "\nOpCapability Shader\nOpCapability PhysicalStorageBufferAddresses\n$0"
           "%glsl = OpExtInstImport \"GLSL.std.450\"\n"
           "OpMemoryModel PhysicalStorageBuffer64 GLSL450\n"
           "OpEntryPoint GLCompute %kernel \"" C_KERNEL_NAME "\"$1\n$2$3$4$5$6",
           STRINGS(text_string(&spirv->capabilities), text_string(&spirv->interface), modes, notes,
                   text_string(&spirv->decorations), text_string(&spirv->globals),
                   text_string(&spirv->functions)));
  return text_string(&out);
}
