// A table from pointers to pointers, in scratch memory. Zero-initialised is empty.
// It cannot be iterated, so no output can depend on addresses.
#pragma once

#include "base/scope.h"

typedef struct {
  const void *key;
  union {
    void *value;
    size_t position; // counted from 1, so that an empty entry has none
  };
} MapEntry;

typedef struct {
  MapEntry *entries;
  size_t count, capacity;
} Map;

void map_grow(Map *map);

// Keys on one page get neighbouring slots, so a walk over a large graph stays in the cache.
static inline MapEntry *map_probe(const Map *map, const void *key) {
  uintptr_t address = (uintptr_t)key;
  size_t at = ((address >> 10) * 0x9e3779b97f4a7c15u >> 32) + (address >> 5);
  for (;; at++) {
    MapEntry *entry = &map->entries[at & (map->capacity - 1)];
    if (entry->key == key || !entry->key) return entry;
  }
}

static inline void *map_get(const Map *map, const void *key) {
  return map->count ? map_probe(map, key)->value : NULL;
}

static inline MapEntry *map_insert(Map *map, const void *key) {
  if (map->count * 8 >= map->capacity * 5) map_grow(map);
  MapEntry *entry = map_probe(map, key);
  map->count += !entry->key;
  entry->key = key;
  return entry;
}

static inline void map_set(Map *map, const void *key, void *value) {
  map_insert(map, key)->value = value;
}

// The same for positions in a list. An absent key gives -1.
static inline ptrdiff_t map_get_index(const Map *map, const void *key) {
  return map->count ? (ptrdiff_t)map_probe(map, key)->position - 1 : -1;
}

static inline void map_set_index(Map *map, const void *key, size_t index) {
  map_insert(map, key)->position = index + 1;
}

void map_reserve(Map *map, size_t count);
void map_clear(Map *map);
void map_discard(Map *map);
