// The reference device. It runs a linear program node by node with the arithmetic of ir/alu.c, and
// checks every access. The threads of a work group take turns from one barrier to the next.
#include <stdlib.h>

#include "codegen/lower/linearize.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "runtime/program.h"

enum { MAX_GROUP_THREADS = 1024, POLL_INTERVAL = 1 << 16 };
static const size_t NOWHERE = SIZE_MAX;

typedef struct {
  const UOp *node;
  size_t place;   // of its first lane among a thread's registers
  size_t *inputs; // the places of its sources; for an access, of the offset, gate and value
  size_t target;  // the other end of a block, or the slot of a variable or of memory
} Instruction;

typedef struct {
  Binary binary;
  Instruction *instructions;
  size_t *inputs, count, registers;
} Bytecode;

static void destroy_bytecode(Resource *resource) {
  Bytecode *code = (Bytecode *)resource;
  free(code->binary.image);
  free(code->instructions);
  free(code->inputs);
}

static size_t place_of(const Map *places, const UOp *node) {
  return node ? (size_t)map_get_index(places, node) : NOWHERE;
}

static void decode_access(Instruction *instruction, const Map *places, const Signature *signature) {
  const UOp *node = instruction->node, *index = node->src[0];
  instruction->inputs[0] = place_of(places, index->src[1]);
  instruction->inputs[1] = place_of(places, index_gate(index));
  instruction->inputs[2] =
      node->op == OP_STORE ? place_of(places, node->src[1]) : instruction->place;
  instruction->target = (size_t)map_get_index(&signature->slots, index->src[0]);
}

static Bytecode *decode(const UOp *listing) {
  Bytecode *code = resource_new(sizeof *code, destroy_bytecode);
  Signature signature = signature_of(listing->src, listing->source_count);
  size_t inputs = 0;
  for (size_t at = 0; at < listing->source_count; at++)
    inputs += MAX(listing->src[at]->source_count, 3);
  code->instructions = heap_alloc(listing->source_count * sizeof(Instruction));
  size_t *next_inputs = code->inputs = heap_alloc(inputs * sizeof(size_t));
  Map places = {0}, openers = {0};
  for (; code->count < listing->source_count; code->count++) {
    const UOp *node = listing->src[code->count];
    Instruction *instruction = &code->instructions[code->count];
    *instruction = (Instruction){
        node, node->op == OP_ASSIGN ? place_of(&places, node->src[0]) : code->registers,
        next_inputs, 0};
    next_inputs += MAX(node->source_count, 3);
    code->registers += dtype_lanes(node->dtype);
    map_set_index(&places, node, instruction->place);
    for (uint32_t i = 0; i < node->source_count; i++)
      instruction->inputs[i] = place_of(&places, node->src[i]);
    if (node->op == OP_LOAD || node->op == OP_STORE)
      decode_access(instruction, &places, &signature);
    if (node->op == OP_DEFINE_VAR)
      instruction->target = (size_t)map_get_index(&signature.slots, node);
    if (node->op == OP_RANGE || node->op == OP_IF) map_set_index(&openers, node, code->count);
    if (node->op != OP_ENDRANGE && node->op != OP_ENDIF) continue;
    instruction->target = (size_t)map_get_index(&openers, node->src[0]);
    code->instructions[instruction->target].target = code->count;
  }
  return code;
}

static void build(Program *const *programs, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!programs[i]->listing)
      fail(ERROR_COMPILE, "INTERP runs uops, not source text: give the ProgramSpec its uops");
    Bytecode *code = decode(programs[i]->listing);
    code->binary.image = heap_string(program_source(programs[i]));
    code->binary.image_bytes = strlen(code->binary.image);
    programs[i]->binary = retain(code);
  }
}

typedef struct {
  const Program *program;
  const Launch *launch;
  char *shared;
  int group[3];
  size_t iterations;
} Machine;

typedef struct {
  Scalar *registers;
  size_t next;
  int local[3];
} Thread;

static void access_memory(const Machine *machine, const Instruction *instruction,
                          Scalar *registers) {
  const UOp *node = instruction->node, *index = node->src[0], *memory = index->src[0];
  bool is_store = node->op == OP_STORE, is_global = memory->op == OP_DEFINE_GLOBAL;
  DType t = (is_store ? node->src[1] : node)->dtype, offset_type = index->src[1]->dtype;
  char *start = is_global ? machine->launch->buffers[instruction->target]
                          : machine->shared + instruction->target;
  int64_t size = is_global
                     ? machine->launch->sizes[instruction->target] / elements_per_offset(memory)
                     : arg_item(memory->arg, 1).integer;
  for (int lane = 0; lane < dtype_lanes(t); lane++) {
    Scalar *value = &registers[instruction->inputs[2] + lane];
    if (index_gate(index) &&
        !registers[instruction->inputs[1] + lane % dtype_lanes(index_gate(index)->dtype)].u) {
      if (!is_store) value->u = 0;
      continue;
    }
    const Scalar *offsets = &registers[instruction->inputs[0]];
    Wide offset = dtype_lanes(offset_type) > 1 ? scalar_exact(offset_type, offsets[lane])
                                               : scalar_exact(offset_type, *offsets) + lane;
    if (offset < 0 || offset >= size)
      fail(ERROR_INDEX, "%s %s element %lld of %s, which has %lld", machine->program->name,
           is_store ? "writes" : "reads", (long long)offset,
           is_global ? format_string("buffer %lld", (long long)memory->arg.integer)
                     : uop_name(memory),
           (long long)size);
    char *element = start + offset * dtype_bytes(t);
    uint64_t bits = 0;
    if (!is_store || is_atomic(node)) memcpy(&bits, element, dtype_bytes(t));
    if (!is_store) {
      *value = scalar_from_bits(t, bits);
      continue;
    }
    Scalar both[3] = {scalar_from_bits(t, bits), *value};
    bits = scalar_to_bits(t, is_atomic(node) ? elementwise_exec((Op)node->arg.bits, t, t, both)
                                             : *value);
    memcpy(element, &bits, dtype_bytes(t));
  }
}

static Scalar lane_value(const Machine *machine, const Thread *thread,
                         const Instruction *instruction, int lane) {
  const UOp *node = instruction->node;
  const Scalar *registers = thread->registers;
  switch (node->op) {
  case OP_CONST:
  case OP_VCONST: return uop_const_lane(node, lane);
  case OP_DEFINE_VAR: return machine->launch->values[instruction->target];
  case OP_SPECIAL: {
    LaunchAxis axis = launch_axis_of(node);
    return scalar_wrap(node->dtype,
                       (axis.is_local ? thread->local : machine->group)[axis.dimension]);
  }
  case OP_DEFINE_ACC: return registers[instruction->inputs[0] + lane];
  case OP_ASSIGN: return registers[instruction->inputs[1] + lane];
  case OP_VECTORIZE: return registers[instruction->inputs[lane]];
  case OP_GEP: return registers[instruction->inputs[0] + arg_item(node->arg, lane).integer];
  default: {
    Scalar operands[3] = {0};
    for (uint32_t i = 0; i < node->source_count; i++)
      operands[i] = registers[instruction->inputs[i] + lane];
    return elementwise_exec(node->op, node->dtype, node->src[node->source_count - 1]->dtype,
                            operands);
  }
  }
}

// Lets other threads of the host run, and a signal end the kernel.
static void count_iteration(Machine *machine) {
  if (++machine->iterations % POLL_INTERVAL) return;
  host.relock(host.unlock());
  if (!machine->launch->must_finish) host.poll();
}

static bool is_before_end(const Instruction *range, const Scalar *registers) {
  DType t = range->node->dtype;
  return scalar_exact(t, registers[range->place]) < scalar_exact(t, registers[range->inputs[1]]);
}

// Runs until just after a barrier or an op of a whole warp, or to the end.
static void run_thread(Machine *machine, const Bytecode *code, Thread *thread) {
  Scalar *registers = thread->registers;
  while (thread->next < code->count) {
    const Instruction *instruction = &code->instructions[thread->next++];
    switch (instruction->node->op) {
    case OP_SHUFFLE:
    case OP_WMMA:
    case OP_BARRIER: return;
    case OP_NOOP:
    case OP_DEFINE_GLOBAL:
    case OP_DEFINE_LOCAL:
    case OP_INDEX:
    case OP_ENDIF: break;
    case OP_LOAD:
    case OP_STORE:
      access_memory(machine, instruction, registers);
      if (loads_fragments(instruction->node)) return;
      break;
    case OP_IF:
      if (!registers[instruction->inputs[0]].u) thread->next = instruction->target + 1;
      break;
    case OP_RANGE:
      registers[instruction->place] = registers[instruction->inputs[0]];
      if (!is_before_end(instruction, registers)) thread->next = instruction->target + 1;
      break;
    case OP_ENDRANGE:
      registers[instruction->inputs[0]].u++;
      if (is_before_end(&code->instructions[instruction->target], registers) &&
          (!loop_gate(instruction->node) || registers[instruction->inputs[1]].u))
        thread->next = instruction->target + 1;
      count_iteration(machine);
      break;
    default:
      for (int lane = 0; lane < dtype_lanes(instruction->node->dtype); lane++)
        registers[instruction->place + lane] = lane_value(machine, thread, instruction, lane);
    }
  }
  thread->next = NOWHERE;
}

static void multiply_tiles(const Instruction *instruction, Thread *warp) {
  for (int thread = 0; thread < WARP_THREADS; thread++) {
    for (int lane = 0; lane < 4; lane++) {
      int row = thread / 4 + (lane & 2) * 4, column = thread % 4 * 2 + (lane & 1);
      Scalar *registers = warp[thread].registers;
      double sum = registers[instruction->inputs[2] + lane].f;
      for (int k = 0; k < 16; k++) {
        const Scalar *a = warp[row % 8 * 4 + k % 8 / 2].registers + instruction->inputs[0],
                     *b = warp[column * 4 + k % 8 / 2].registers + instruction->inputs[1];
        sum += a[k % 2 + row / 8 * 2 + k / 8 * 4].f * b[k % 2 + k / 8 * 2].f;
      }
      registers[instruction->place + lane] = scalar_round(DT_FLOAT32, sum);
    }
  }
}

static void share_fragments(const Instruction *instruction, Thread *warp) {
  Scalar read[WARP_THREADS][8];
  for (int thread = 0; thread < WARP_THREADS; thread++)
    memcpy(read[thread], warp[thread].registers + instruction->place, sizeof read[thread]);
  for (int thread = 0; thread < WARP_THREADS; thread++) {
    for (int lane = 0; lane < 8; lane++) {
      int first = lane / 2 * 8, row = thread / 4, column = thread % 4 * 2 + (lane & 1);
      warp[thread].registers[instruction->place + lane] =
          arg_item(instruction->node->arg, 1).integer ? read[first + column][row]
                                                      : read[first + row][column];
    }
  }
}

static void shuffle(const Machine *machine, const Instruction *instruction, Thread *threads,
                    size_t count) {
  for (size_t i = 0; i < count; i++) {
    size_t other = i ^ (size_t)instruction->node->arg.integer;
    if (other >= count)
      fail(ERROR_VALUE, "%s has an Ops.SHUFFLE from outside its work group",
           machine->program->name);
    memcpy(threads[i].registers + instruction->place,
           threads[other].registers + instruction->inputs[0],
           dtype_lanes(instruction->node->dtype) * sizeof(Scalar));
  }
}

static void run_group(Machine *machine, const Bytecode *code, Thread *threads, size_t count) {
  // A read of shared memory that nothing wrote then shows as NaN or -1.
  memset(machine->shared, 0xff, (size_t)machine->program->scratch_bytes);
  for (size_t i = 0; i < count; i++) threads[i].next = 0;
  while (count && threads[0].next != NOWHERE) {
    for (size_t i = 0; i < count; i++) {
      run_thread(machine, code, &threads[i]);
      if (threads[i].next != threads[0].next)
        fail(ERROR_RUNTIME, "the threads of %s do not all reach the same barrier",
             machine->program->name);
    }
    const Instruction *last =
        threads[0].next == NOWHERE ? NULL : &code->instructions[threads[0].next - 1];
    if (!last || last->node->op == OP_BARRIER) continue;
    if (last->node->op == OP_SHUFFLE) {
      shuffle(machine, last, threads, count);
      continue;
    }
    if (count % WARP_THREADS)
      fail(ERROR_VALUE, "%s has an Ops.%s, which needs whole warps of %d threads",
           machine->program->name, op_name(last->node->op), WARP_THREADS);
    for (size_t i = 0; i < count; i += WARP_THREADS)
      (last->node->op == OP_LOAD ? share_fragments : multiply_tiles)(last, &threads[i]);
  }
  count_iteration(machine);
}

static void launch_program(const Program *program, const Launch *launch) {
  const Bytecode *code = (const Bytecode *)program->binary;
  const int *local = launch->local_size, *global = launch->global_size;
  if ((Wide)local[0] * local[1] * local[2] > MAX_GROUP_THREADS)
    fail(ERROR_VALUE, "a work group can have at most %d threads", MAX_GROUP_THREADS);
  int count = local[0] * local[1] * local[2];
  Machine machine = {
      .program = program, .launch = launch, .shared = scratch((size_t)program->scratch_bytes)};
  Thread *threads = SCRATCH(Thread, count);
  for (int i = 0; i < count; i++)
    threads[i] = (Thread){SCRATCH(Scalar, code->registers),
                          0,
                          {i % local[0], i / local[0] % local[1], i / local[0] / local[1]}};
  int *group = machine.group;
  for (group[0] = 0; group[0] < global[0]; group[0]++)
    for (group[1] = 0; group[1] < global[1]; group[1]++)
      for (group[2] = 0; group[2] < global[2]; group[2]++)
        run_group(&machine, code, threads, count);
}

static const char *describe(const Backend *self) {
  (void)self;
  return "the reference interpreter, with bounds checks";
}

const Backend interp_backend = {describe,       NULL, listing_renderer, &host_allocator, build,
                                launch_program, false};
