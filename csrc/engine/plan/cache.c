#include "engine/plan/cache.h"

static size_t set_of(CacheKey key) { return key.graph->object.hash % CACHE_SETS; }

static void move_to_front(CacheEntry *set, size_t way, CacheEntry entry) {
  memmove(set + 1, set, way * sizeof(CacheEntry));
  set[0] = entry;
}

// Called once the entry is out of the table, because releasing can run host code.
static void release_entry(Cache *cache, CacheEntry entry) {
  cache->nodes -= entry.nodes;
  release(entry.resource);
  release(entry.key.graph);
}

void *cache_get(Cache *cache, CacheKey key) {
  if (!cache->is_set_used[set_of(key)]) return NULL;
  CacheEntry *set = cache->entries[set_of(key)];
  for (size_t way = 0; way < CACHE_WAYS; way++) {
    CacheKey held = set[way].key;
    if (held.graph != key.graph || held.backend != key.backend || held.effort != key.effort)
      continue;
    move_to_front(set, way, set[way]);
    return hold(set[0].resource);
  }
  return NULL;
}

void cache_put(Cache *cache, CacheKey key, void *resource, size_t nodes) {
  if (cache->nodes > CACHE_MOST_NODES) cache_clear(cache);
  CacheEntry *set = cache->entries[set_of(key)];
  bool is_used = cache->is_set_used[set_of(key)];
  CacheEntry oldest = is_used ? set[CACHE_WAYS - 1] : (CacheEntry){0};
  cache->is_set_used[set_of(key)] = true;
  retain(key.graph);
  cache->nodes += nodes;
  move_to_front(set, is_used ? CACHE_WAYS - 1 : 0, (CacheEntry){key, retain(resource), nodes});
  release_entry(cache, oldest);
}

void cache_clear(Cache *cache) {
  for (size_t set = 0; set < CACHE_SETS; set++) {
    for (size_t way = 0; cache->is_set_used[set] && way < CACHE_WAYS; way++) {
      CacheEntry entry = cache->entries[set][way];
      if (!entry.resource) continue;
      cache->entries[set][way] = (CacheEntry){0};
      release_entry(cache, entry);
    }
  }
}
