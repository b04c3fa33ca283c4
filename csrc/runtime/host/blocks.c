// A model's weights are many blocks that are each too small for a huge page, and filling them takes
// less time than their faults do. So while such blocks pile up, they are cut from huge pages.
// Those that only replace others come from malloc(), which has their memory mapped already.
#include "runtime/host/blocks.h"

#include <stdlib.h>

#include "base/platform/pages.h"
#include "runtime/buffer.h"

enum { SMALLEST_CUT = 128 << 10, AREA_BYTES = 16 * HUGE_PAGE, MOST_AREAS = 256 };

typedef struct {
  char *start;
  size_t used, blocks;
} Area;

static Area areas[MOST_AREAS]; // the last is being cut
static size_t area_count, middling_bytes;
// Sanitizers must see each block's ends.
#ifdef __SANITIZE_ADDRESS__
static size_t most_middling_bytes = SIZE_MAX;
#else
static size_t most_middling_bytes = 4 * (size_t)HUGE_PAGE;
#endif

static void *cut_block(size_t bytes) {
  if (!area_count || areas[area_count - 1].used + bytes > AREA_BYTES) {
    char *start = area_count < MOST_AREAS ? pages_map_huge(AREA_BYTES) : NULL;
    if (!start) return NULL;
    areas[area_count++] = (Area){.start = start};
  }
  Area *area = &areas[area_count - 1];
  area->used += bytes;
  area->blocks++;
  return area->start + area->used - bytes;
}

void *block_map(size_t bytes) {
  if (bytes >= HUGE_PAGE) return pages_map_huge(bytes);
  if (bytes < SMALLEST_CUT) return aligned_alloc(HOST_ALIGNMENT, bytes);
  bool is_growth = middling_bytes + bytes > most_middling_bytes;
  void *memory = is_growth && bytes % page_bytes() == 0 ? cut_block(bytes) : NULL;
  if (!memory) memory = aligned_alloc(HOST_ALIGNMENT, bytes);
  middling_bytes += memory ? bytes : 0;
  most_middling_bytes = MAX(most_middling_bytes, middling_bytes);
  return memory;
}

// Returns false if the block was not cut from an area.
static bool return_to_area(void *memory, size_t bytes) {
  Area *area = areas, *end = areas + area_count;
  while (area < end && (uintptr_t)memory - (uintptr_t)area->start >= AREA_BYTES) area++;
  if (area == end) return false;
  if (--area->blocks) {
    pages_discard(memory, bytes);
    return true;
  }
  pages_unmap(area->start, AREA_BYTES);
  memmove(area, area + 1, (size_t)(end - area - 1) * sizeof *area);
  area_count--;
  return true;
}

void block_unmap(void *memory, size_t bytes) {
  if (bytes >= HUGE_PAGE) {
    pages_unmap(memory, bytes);
    return;
  }
  middling_bytes -= bytes >= SMALLEST_CUT ? bytes : 0;
  if (bytes < SMALLEST_CUT || !return_to_area(memory, bytes)) free(memory);
}
