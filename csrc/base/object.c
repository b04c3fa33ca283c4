#include "base/object.h"

#include <stdlib.h>

#include "base/platform/pages.h"

// Small objects live in slabs that never move. Sanitizers can only see into malloc.
#ifdef __SANITIZE_ADDRESS__
enum { SIZE_CLASSES = 1 };
#else
enum { SIZE_CLASSES = 64 };
#endif
enum { GRAIN = 8, SLAB_BYTES = 256 << 10, FIRST_BUCKETS = 4096, LARGE_TABLE = 1 << 20 };
enum { FETCHED_AHEAD = 32, WAITING = 128 };
enum { ALIGNMENT = 2 * GRAIN }; // as from malloc, for a slot whose size is a multiple of it

static void destroy_resource(Object *object, Object **dead) {
  (void)dead;
  Resource *resource = (Resource *)object;
  if (resource->destroy) resource->destroy(resource);
}

static Destructor destructors[] = {[CLASS_RESOURCE] = destroy_resource};
static Object *free_lists[SIZE_CLASSES];
static char *slab;
static size_t slab_left;

static Object *first_buckets[FIRST_BUCKETS];
static Object **buckets = first_buckets;
// New objects wait here while their buckets are fetched. Most die first, and so never miss the
// cache.
static Object *waiting[WAITING];
static size_t bucket_count = FIRST_BUCKETS, interned_count;

void object_set_destructor(ObjectClass class_index, Destructor destructor) {
  destructors[class_index] = destructor;
}

static Object *take_slot(size_t size_class) {
  Object *object = free_lists[size_class];
  if (object) {
    free_lists[size_class] = object->next;
    return object;
  }
  size_t bytes = size_class * GRAIN;
  if (slab_left < bytes + GRAIN) {
    slab = heap_alloc(SLAB_BYTES);
    slab_left = SLAB_BYTES;
  }
  size_t padding = bytes % ALIGNMENT ? 0 : slab_left % ALIGNMENT;
  object = (Object *)(slab + padding);
  slab += padding + bytes;
  slab_left -= padding + bytes;
  return object;
}

static void give_slot(Object *object, size_t size_class) {
  if (!size_class) {
    free(object);
    return;
  }
  object->next = free_lists[size_class];
  free_lists[size_class] = object;
}

// 0 for what comes from the heap.
static size_t size_class_of(size_t bytes) {
  size_t size_class = (bytes + GRAIN - 1) / GRAIN;
  return size_class < SIZE_CLASSES ? size_class : 0;
}

void *part_alloc(size_t bytes) {
  size_t size_class = size_class_of(MAX(bytes, sizeof(Object)));
  if (!size_class) return heap_alloc(bytes);
  if (allocation_fails()) fail(ERROR_MEMORY, "could not allocate %zu bytes", bytes);
  return memset(take_slot(size_class), 0, bytes);
}

void part_free(void *part, size_t bytes) {
  give_slot(part, size_class_of(MAX(bytes, sizeof(Object))));
}

Object *object_alloc(ObjectClass class_index, size_t bytes) {
  size_t size_class = size_class_of(bytes);
  Object *object = size_class ? take_slot(size_class) : heap_alloc(bytes);
  *object = (Object){.references = 1, .class_index = class_index, .size_class = size_class};
  return object;
}

void *resource_new(size_t bytes, void (*destroy)(Resource *)) {
  Resource *resource = part_alloc(bytes);
  *resource = (Resource){
      {.references = 1, .class_index = CLASS_RESOURCE, .size_class = size_class_of(bytes)},
      destroy};
  scope_adopt(&resource->object);
  return resource;
}

// Buckets are visited at random, so with small pages a large table would miss the TLB every time.
static Object **new_buckets(size_t bytes) {
  return bytes < HUGE_PAGE ? calloc(1, bytes) : pages_map_huge(bytes);
}

static void free_buckets(Object **old, size_t bytes) {
  if (bytes >= HUGE_PAGE)
    pages_unmap(old, bytes);
  else if (old != first_buckets)
    free(old);
}

// A table that cannot grow only gets longer chains, so failure here is not an error.
static void grow_table(void) {
  size_t count = bucket_count * (bucket_count < LARGE_TABLE ? 4 : 2);
  Object **grown = new_buckets(count * sizeof(Object *));
  if (!grown) return;
  // Each object is likely to miss the cache, so it waits in a queue while it is fetched.
  Object *queue[FETCHED_AHEAD];
  for (size_t i = 0, taken = 0, queued = 0; i < bucket_count || taken < queued;) {
    Object *next;
    if (i < bucket_count && queued - taken < FETCHED_AHEAD) {
      next = buckets[i++];
    } else {
      Object *object = queue[taken++ % FETCHED_AHEAD];
      next = object->next;
      object->next = grown[object->hash & (count - 1)];
      grown[object->hash & (count - 1)] = object;
    }
    if (!next) continue;
    __builtin_prefetch(&next->next);
    queue[queued++ % FETCHED_AHEAD] = next;
  }
  free_buckets(buckets, bucket_count * sizeof(Object *));
  buckets = grown;
  bucket_count = count;
}

static Object **bucket_of(uint64_t hash) { return &buckets[hash & (bucket_count - 1)]; }

static void put_in_bucket(Object *object) {
  Object **bucket = bucket_of(object->hash);
  object->next = *bucket;
  *bucket = object;
}

Object *object_bucket(uint64_t hash) {
  Object **seat = &waiting[hash % WAITING];
  if (*seat && (*seat)->hash == hash) {
    put_in_bucket(*seat);
    *seat = NULL;
  }
  return *bucket_of(hash);
}

size_t object_interned_count(void) { return interned_count; }

void object_intern(Object *object, uint64_t hash) {
  if (++interned_count > bucket_count) grow_table();
  Object **seat = &waiting[hash % WAITING];
  if (*seat) put_in_bucket(*seat);
  __builtin_prefetch(bucket_of(hash));
  object->hash = hash;
  *seat = object;
  scope_adopt(object);
}

static void queue_dead(Object *object, Object **dead) {
  if (object->class_index != CLASS_RESOURCE) {
    Object **link = &waiting[object->hash % WAITING];
    if (*link != object) link = bucket_of(object->hash);
    while (*link != object) link = &(*link)->next;
    *link = object->next; // which is NULL while it waits
    interned_count--;
  }
  object->next = *dead;
  *dead = object;
}

void object_drop(void *object, Object **dead) {
  if (object && --((Object *)object)->references == 0) queue_dead(object, dead);
}

void object_destroy(Object *object) {
  Object *dead = NULL;
  queue_dead(object, &dead);
  while (dead) {
    object = dead;
    dead = object->next;
    destructors[object->class_index](object, &dead);
    give_slot(object, object->size_class);
  }
}
