// The most recently used things that were made from graphs. Zero-initialised is empty.
#pragma once

#include "runtime/device.h"

typedef struct {
  UOp *graph;
  const Backend *backend; // may be NULL
  int effort;
} CacheKey;

typedef struct {
  CacheKey key;
  void *resource;
  size_t nodes;
} CacheEntry;

enum { CACHE_SETS = 512, CACHE_WAYS = 8, CACHE_MOST_NODES = 1 << 20 };

typedef struct {
  // Reading a page that has never been written would cost a fault, and writing it then another.
  bool is_set_used[CACHE_SETS];
  CacheEntry entries[CACHE_SETS][CACHE_WAYS]; // most recently used first
  size_t nodes;
} Cache;

void *cache_get(Cache *cache, CacheKey key);
// `nodes` is about how many the entry keeps alive. The cache is emptied when it keeps too many.
void cache_put(Cache *cache, CacheKey key, void *resource, size_t nodes);
void cache_clear(Cache *cache);
