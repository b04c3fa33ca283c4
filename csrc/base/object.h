// Reference-counted objects, and the table that interns the immutable ones.
//
// Functions that return an object lend it: the current scope or an argument keeps it alive. Call
// retain() only to keep one for longer. The host's lock guards all of this.
#pragma once

#include "base/scope.h"

typedef struct Object Object;

// Gives up what a dying object owns. References go through object_drop(), which queues the newly
// dead instead of recursing, because chains can be millions long.
typedef void (*Destructor)(Object *object, Object **dead);

typedef enum { CLASS_UOP, CLASS_BOX, CLASS_RESOURCE } ObjectClass;

struct Object {
  uint32_t references;
  uint8_t class_index, size_class;
  uint64_t hash; // of the contents, so the same in every process; interned objects only
  Object *next;
  void *wrapper; // borrowed: the host's wrapper owns the object and clears this as it dies
};

// An object with an identity of its own, such as a buffer or a compiled program.
typedef struct Resource {
  Object object;
  void (*destroy)(struct Resource *self);
} Resource;

void object_set_destructor(ObjectClass class_index, Destructor destructor);

// Uninitialised past the header, with one reference that the caller must pass to object_intern().
Object *object_alloc(ObjectClass class_index, size_t bytes);
void object_intern(Object *object, uint64_t hash);
// The chain, linked by `next`, that holds every interned object with this hash.
Object *object_bucket(uint64_t hash);
size_t object_interned_count(void);

// Zeroed and held by the scope. `destroy` must accept a partly built resource.
void *resource_new(size_t bytes, void (*destroy)(Resource *));

// Zeroed memory for a part of an object, which is quicker than the heap's if it is small.
void *part_alloc(size_t bytes);
void part_free(void *part, size_t bytes);

void object_destroy(Object *object);
void object_drop(void *object, Object **dead);

static inline void *retain(void *object) {
  if (object) ((Object *)object)->references++;
  return object;
}

static inline void release(void *object) {
  if (object && --((Object *)object)->references == 0) object_destroy(object);
}

// Keeps an object alive until the scope ends.
static inline void *hold(void *object) {
  scope_adopt(retain(object));
  return object;
}
