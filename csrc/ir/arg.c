#include "ir/arg.h"

#include <math.h>

static void destroy_box(Object *object, Object **dead) {
  Box *box = (Box *)object;
  if (box->kind == ARG_FOREIGN) host.release_foreign(box->items[0].object);
  if (box->kind >= ARG_TUPLE)
    for (uint32_t i = 0; i < box->count; i++) object_drop(arg_object(box->items[i]), dead);
}

void arg_init(void) { object_set_destructor(CLASS_BOX, destroy_box); }

static Box *as_box(Object *object, uint64_t hash, ArgKind kind, size_t count) {
  Box *box = (Box *)object;
  return object->hash == hash && object->class_index == CLASS_BOX && box->kind == kind &&
                 box->count == count
             ? box
             : NULL;
}

static Box *alloc_box(ArgKind kind, size_t count, size_t bytes) {
  if (count > UINT32_MAX) fail(ERROR_VALUE, "an argument of length %zu is too long", count);
  Box *box = (Box *)object_alloc(CLASS_BOX, sizeof(Box) + bytes);
  box->kind = kind;
  box->count = (uint32_t)count;
  return box;
}

static inline uint64_t hash_of(ArgKind kind, const Arg *items, size_t count) {
  uint64_t hash = kind;
  // Views are long, and each movement makes one, so their items are mixed only once, together.
  if (kind == ARG_VIEW) {
    for (size_t i = 0; i < count; i++) hash = (hash << 23 | hash >> 41) * 5 + arg_hash(items[i]);
    return hash_mix(hash, count);
  }
  for (size_t i = 0; i < count; i++) hash = hash_mix(hash, arg_hash(items[i]));
  return hash;
}

static Box *make_box(ArgKind kind, const Arg *items, size_t count, uint64_t hash) {
  Box *box = alloc_box(kind, count, count * sizeof(Arg));
  for (size_t i = 0; i < count; i++) {
    box->items[i] = items[i];
    retain(arg_object(items[i]));
  }
  object_intern(&box->object, hash);
  return box;
}

Box *box_unique(ArgKind kind, const Arg *items, size_t count) {
  return make_box(kind, items, count, hash_of(kind, items, count));
}

Box *box_new(ArgKind kind, const Arg *items, size_t count) {
  uint64_t hash = hash_of(kind, items, count);
  for (Object *object = object_bucket(hash); object; object = object->next) {
    Box *box = as_box(object, hash, kind, count);
    if (!box) continue;
    size_t same = 0;
    while (same < count && arg_same(box->items[same], items[same])) same++;
    if (same == count) return hold(box);
  }
  return make_box(kind, items, count, hash);
}

Arg arg_bytes(const char *chars, size_t length) {
  uint64_t hash = hash_bytes(ARG_STRING, chars, length);
  for (Object *object = object_bucket(hash); object; object = object->next) {
    Box *box = as_box(object, hash, ARG_STRING, length);
    if (box && memcmp(box->items, chars, length) == 0) return arg_box(hold(box));
  }
  Box *box = alloc_box(ARG_STRING, length, length + 1);
  char *copy = memcpy(box->items, chars, length);
  copy[length] = '\0';
  object_intern(&box->object, hash);
  return arg_box(box);
}

Arg arg_foreign(void *value, uint64_t hash, bool (*equal)(void *, void *), void (*keep)(void *)) {
  hash = hash_mix(ARG_FOREIGN, hash);
  // Comparing can change the table, so the candidates are taken out first.
  LIST(Box *) candidates = {0};
  for (Object *object = object_bucket(hash); object; object = object->next)
    if (as_box(object, hash, ARG_FOREIGN, 1)) LIST_PUSH(candidates, hold(object));
  for (size_t i = 0; i < candidates.count; i++)
    if (equal(candidates.items[i]->items[0].object, value)) return arg_box(candidates.items[i]);
  Box *box = alloc_box(ARG_FOREIGN, 1, sizeof(Arg));
  box->items[0] = (Arg){ARG_NONE, .object = value};
  keep(value);
  object_intern(&box->object, hash);
  return arg_box(box);
}

static bool real_equals(double real, Wide exact) {
  return fabs(real) <= 0x1p64 && real == trunc(real) && (Wide)real == exact;
}

// Recursion is bounded by the limit on how deeply tuples nest.
bool arg_equal_in_value(Arg a, Arg b) {
  if (arg_is_number(a) && arg_is_number(b)) {
    if (a.kind == ARG_FLOAT)
      return b.kind == ARG_FLOAT ? a.real == b.real : real_equals(a.real, arg_exact(b));
    return b.kind == ARG_FLOAT ? real_equals(b.real, arg_exact(a)) : arg_exact(a) == arg_exact(b);
  }
  if (arg_same(a, b)) return true;
  if (a.kind != ARG_TUPLE || !arg_is_tuple(b, a.box->count)) return false;
  for (uint32_t i = 0; i < a.box->count; i++)
    if (!arg_equal_in_value(arg_item(a, i), arg_item(b, i))) return false;
  return true;
}
