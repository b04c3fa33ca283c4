// All that the cost models believe about a kind of processor. No figure here can change a result,
// beyond the order of a sum. A new kind is a new row in processor.c.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/platform/cpu.h"

// What the parts of a matrix product's inner loop take.
typedef struct {
  double multiply_add, latency; // between the starts of two, and from one's start to its result
  double load, streamed_byte;   // the least for a load, and for each byte from the second level
  double store;                 // of a vector that is packed
  double unhidden_loading;      // the share of the loads' time that arithmetic does not hide
  double gate, condition;       // to mask a load, and to work out its mask anew
  double gathered_lane, scattered_lane, transposed_vector, sum_of_lanes;
  double distant_row;        // to wait for a line from beyond the second level, or to pack it
  double tile, node_of_code; // to start and store a tile, and to compile a node of it
  // Times as long, for a panel that is spread over the second-level cache, and beyond it.
  double scattered, far_scattered;
} Cycles;

typedef struct {
  bool is_gpu;
  int spare_operations; // simple ones for each element, which are cheaper to repeat than to store
  int most_operands;    // buffers of one kernel
  int chains;           // independent sums or loads that hide one another's latency
  union {
    struct { // of a CPU
      int vector_bytes, vector_registers;
      int least_trip_bytes;   // beside which counting the trips of a loop costs little, or 0
      bool branches_on_gates; // having no masked loads, it tests each lane
      int row_registers;      // that a tile has for the addresses of its rows
      int rows_in_tiles;      // a multiple of the usual heights of tiles
      int cache_line, first_level_ways;
      int distant_bytes;     // a stride that is not prefetched, and whose multiples share few sets
      int first_level_bytes; // that a loop can count on keeping there
      int cached_bytes;      // of a whole value that is still in a cache for the next kernel
      int uncached_bytes;    // of one that comes from memory
      int last_level_bytes;  // that a thread's packed operand can take of the cache that all share
      int packed_reuse;      // multiply-adds for each value, beside which packing it costs little
      int transposed_steps;  // of a sum, that are best read together and turned in registers
      int streams;           // distant runs of memory that are best read at once
      int long_stream;       // elements from which such a run is as fast as one alone
      int prefetched_bytes;  // that arrive from memory while one line is awaited, and some more
      int mapped_rows;       // distant rows whose pages all stay mapped
      int launch_operations; // that are worth waking a thread for
      int brief_operations;  // that take less time than getting the host's lock back may
      int call_operations;   // scalar ones that take as long as calling a small kernel does
      int function_operations; // likewise for a transcendental function
      int moving_operations;   // multiply-adds that take as long as moving one element does
      int packing_operations;  // likewise, within the cache
      Cycles cycles;
    };
    struct {                    // of a GPU
      int warp, group_threads;  // the latter is the best size for a work group
      int fewest_threads;       // a smaller launch takes the same time
      int busy_threads;         // enough to hide the latency of memory
      int busy_groups;          // enough to occupy every core
      int terms_for_group;      // of a reduction, that are worth a work group
      int terms_for_tile;       // of a product, that repay starting a tile and storing it
      int fewest_pieces;        // of a reduction, that repay a second launch to add them up
      int most_terms_for_group; // of a row that one group is to read several times
    };
  };
} Processor;

const Processor *cpu_processor(CpuLevel level);
extern const Processor gpu_processor;
