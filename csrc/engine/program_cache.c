#include "engine/realize.h"

enum { SETS = 512, WAYS = 8 };

typedef struct {
  ProgramKey key;
  Program *program;
} Entry;

static Entry entries[SETS][WAYS]; // most recently used first

static Entry *set_for(ProgramKey key) { return entries[key.ast->object.hash % SETS]; }

static void move_to_front(Entry *set, size_t way, Entry entry) {
  memmove(set + 1, set, way * sizeof(Entry));
  set[0] = entry;
}

// Called once the entry is out of the table, because releasing can run host code.
static void release_entry(Entry entry) {
  release(entry.program);
  release(entry.key.ast);
}

Program *program_cache_get(ProgramKey key) {
  Entry *set = set_for(key);
  for (size_t way = 0; way < WAYS; way++) {
    ProgramKey held = set[way].key;
    if (held.ast != key.ast || held.backend != key.backend ||
        held.skips_optimizing != key.skips_optimizing)
      continue;
    move_to_front(set, way, set[way]);
    return hold(set[0].program);
  }
  return NULL;
}

void program_cache_put(ProgramKey key, Program *program) {
  Entry *set = set_for(key), oldest = set[WAYS - 1];
  retain(key.ast);
  move_to_front(set, WAYS - 1, (Entry){key, retain(program)});
  release_entry(oldest);
}

void program_cache_clear(void) {
  for (size_t set = 0; set < SETS; set++) {
    for (size_t way = 0; way < WAYS; way++) {
      Entry entry = entries[set][way];
      entries[set][way] = (Entry){0};
      release_entry(entry);
    }
  }
}
