#include "base/processor.h"

#include <limits.h>

// What is much the same on any recent core.
#define ANY_CORE                                                                                   \
  .spare_operations = 8, .most_operands = INT_MAX, .rows_in_tiles = 24, .cache_line = 64,          \
  .first_level_ways = 8, .distant_bytes = 2048, .first_level_bytes = 24 << 10,                     \
  .cached_bytes = 128 << 10, .uncached_bytes = 2 << 20, .last_level_bytes = 8 << 20,               \
  .packed_reuse = 128, .transposed_steps = 8, .streams = 8, .long_stream = 8192,                   \
  .prefetched_bytes = 8192, .mapped_rows = 256, .launch_operations = 1 << 16,                      \
  .brief_operations = 1 << 14, .call_operations = 112, .function_operations = 24

// A core that starts two multiply-adds and two loads in each cycle, as AMD's and Intel's do. An
// instruction that scatters is slower for each lane than single stores are.
#define X86_CORE(scatter)                                                                          \
  ANY_CORE, .chains = 4, .row_registers = 6, .moving_operations = 48, .packing_operations = 12,    \
            .cycles = {.multiply_add = 0.5,                                                        \
                       .latency = 4,                                                               \
                       .load = 0.5,                                                                \
                       .streamed_byte = 1.0 / 32,                                                  \
                       .store = 1,                                                                 \
                       .unhidden_loading = 1.0 / 8,                                                \
                       .gate = 1.5,                                                                \
                       .condition = 3,                                                             \
                       .gathered_lane = 1,                                                         \
                       .scattered_lane = (scatter),                                                \
                       .distant_row = 2,                                                           \
                       .transposed_vector = 6,                                                     \
                       .sum_of_lanes = 8,                                                          \
                       .tile = 20,                                                                 \
                       .node_of_code = 2,                                                          \
                       .scattered = 1.5,                                                           \
                       .far_scattered = 2.5}

// One that starts four multiply-adds and three loads, as Apple's and Neoverse V's do. What keeps
// that busy also suits those with two. A gate is a branch, and a lane is moved through a register.
#define ARM_CORE                                                                                   \
  ANY_CORE, .chains = 8, .least_trip_bytes = 32, .branches_on_gates = true, .row_registers = 8,    \
            .moving_operations = 24, .packing_operations = 8,                                      \
            .cycles = {.multiply_add = 0.25,                                                       \
                       .latency = 4,                                                               \
                       .load = 1.0 / 3,                                                            \
                       .streamed_byte = 1.0 / 32,                                                  \
                       .store = 0.5,                                                               \
                       .unhidden_loading = 1.0 / 8,                                                \
                       .gate = 3,                                                                  \
                       .condition = 3,                                                             \
                       .gathered_lane = 0.5,                                                       \
                       .scattered_lane = 1,                                                        \
                       .distant_row = 2,                                                           \
                       .transposed_vector = 1.5,                                                   \
                       .sum_of_lanes = 3,                                                          \
                       .tile = 20,                                                                 \
                       .node_of_code = 2,                                                          \
                       .scattered = 1.5,                                                           \
                       .far_scattered = 2.5}

static const Processor cpus[] = {
    [CPU_BASELINE] = {.vector_bytes = 16, .vector_registers = 16, X86_CORE(1)},
    [CPU_NEON] = {.vector_bytes = 16, .vector_registers = 32, ARM_CORE},
    [CPU_AVX2] = {.vector_bytes = 32, .vector_registers = 16, X86_CORE(1)},
    [CPU_AVX512] = {.vector_bytes = 64, .vector_registers = 32, X86_CORE(4)},
};

const Processor *cpu_processor(CpuLevel level) { return &cpus[level]; }

// A large one. OpenCL promises room for 128 arguments, and some are variables.
const Processor gpu_processor = {.is_gpu = true,
                                 .spare_operations = 48,
                                 .most_operands = 112,
                                 .chains = 4,
                                 .warp = 32,
                                 .group_threads = 256,
                                 .fewest_threads = 1 << 10,
                                 .busy_threads = 1 << 17,
                                 .busy_groups = 128,
                                 .terms_for_group = 4096,
                                 .terms_for_tile = 512,
                                 .fewest_pieces = 8,
                                 .most_terms_for_group = 1 << 15};
