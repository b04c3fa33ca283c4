#include "base/map.h"

static void resize(Map *map, size_t capacity) {
  Map grown = {SCRATCH(MapEntry, capacity), map->count, capacity};
  for (size_t i = 0; i < map->capacity; i++)
    if (map->entries[i].key) *map_probe(&grown, map->entries[i].key) = map->entries[i];
  map_discard(map);
  *map = grown;
}

void map_grow(Map *map) {
  resize(map, map->capacity < 2048 ? MAX(map->capacity * 4, 32) : map->capacity * 2);
}

void map_reserve(Map *map, size_t count) {
  size_t capacity = 32;
  while (capacity < count * 2) capacity *= 2;
  if (capacity > map->capacity) resize(map, capacity);
}

void map_clear(Map *map) {
  if (map->count) memset(map->entries, 0, map->capacity * sizeof(MapEntry));
  map->count = 0;
}

void map_discard(Map *map) {
  scratch_discard(map->entries, map->capacity * sizeof(MapEntry));
  *map = (Map){0};
}
