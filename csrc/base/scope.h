// Scopes: error handling and temporary ownership for one call into the core.
//
// Every entry into the core runs inside scope_run(). Until it ends, the scope owns all scratch
// memory, every object given to hold() and every deferred clean-up. That lets fail() jump straight
// out without leaking, so no caller checks for errors or counts references to temporaries.
// Scopes nest, and each thread has its own.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef enum {
  ERROR_NONE,
  ERROR_HOST, // a callback failed, and the host language holds its exception
  ERROR_MEMORY,
  ERROR_VALUE,
  ERROR_TYPE,
  ERROR_INDEX,
  ERROR_OVERFLOW,
  ERROR_ASSERTION,
  ERROR_RECURSION,
  ERROR_RUNTIME,
  ERROR_COMPILE,
  ERROR_KERNEL_OPT,
  ERROR_JIT,
  ERROR_KIND_COUNT
} ErrorKind;

// Runs body(data) and releases what it held. After a failure, error_message() names the cause.
ErrorKind scope_run(void (*body)(void *), void *data);
// The same inside another scope, which fails if this one does.
void scope_nest(void (*body)(void *), void *data);
// The same without the host's lock. The body may read what never changes in the objects that the
// caller holds, but must not make, retain or release any.
void scope_nest_unlocked(void (*body)(void *), void *data);
const char *error_message(void);
_Noreturn void fail(ErrorKind kind, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Calls cleanup(data) when the scope ends, or at once if that cannot be recorded.
void defer(void (*cleanup)(void *), void *data);

// Takes over one reference to an Object until the scope ends.
struct Object;
void scope_adopt(struct Object *object);
// References are numbered as they are adopted. Long work can give up a span of its own early, and
// those after it move down.
size_t scope_adopted_count(void);
void scope_release(size_t first, size_t end);

// Memory that lasts until the scope ends. Resizing or discarding needs the size it was made with.
void *scratch(size_t bytes);
void *scratch_zeroed(size_t bytes);
void *scratch_grow(void *block, size_t bytes, size_t new_bytes);
void *scratch_shrink(void *block, size_t bytes, size_t new_bytes);
void scratch_discard(void *block, size_t bytes);
#define SCRATCH(type, count) ((type *)scratch_zeroed(sizeof(type) * (size_t)(count)))
// The same until the end of the enclosing block, and quicker if there are only a few.
#define LOCAL_ARRAY(type, count) ((count) <= 4 ? (type[4]){0} : SCRATCH(type, count))

// Zeroed memory that outlives the scope, for free(). The core's one source of heap memory.
void *heap_alloc(size_t bytes);
void *heap_copy(const void *items, size_t bytes); // NULL if there are none
char *heap_string(const char *text);

// So that tests can reach every failure: unless this is 0, it counts down to one that is refused.
// Back ends allocate without the host's lock.
extern atomic_size_t allocations_until_failure;
static inline bool allocation_fails(void) {
  size_t left = atomic_load_explicit(&allocations_until_failure, memory_order_relaxed);
  while (left && !atomic_compare_exchange_weak(&allocations_until_failure, &left, left - 1))
    continue;
  return left == 1;
}

// Appends to an array for free(), which starts as NULL and has room up to the next power of two.
#define HEAP_PUSH(items, count, item)                                                              \
  ((items) = heap_make_room(items, count, sizeof(__typeof__(*(items)))),                           \
   (items)[(count)++] = (item))
void *heap_make_room(void *items, size_t count, size_t item_bytes);

// A growable array in scratch memory. Zero-initialised is empty.
#define LIST(type)                                                                                 \
  struct {                                                                                         \
    type *items;                                                                                   \
    size_t count, capacity;                                                                        \
  }
#define LIST_PUSH(list, ...)                                                                       \
  ((list).count == (list).capacity                                                                 \
       ? (void)((list).items =                                                                     \
                    list_grow((list).items, &(list).capacity, sizeof(__typeof__(*(list).items))))  \
       : (void)0,                                                                                  \
   (list).items[(list).count] = (__VA_ARGS__), (void)(list).count++)
#define LIST_LAST(list) ((list).items[(list).count - 1])
void *list_grow(void *items, size_t *capacity, size_t item_bytes);

// What the core asks of the program that embeds it.
struct RoutineCall;
typedef struct {
  void *(*unlock)(void); // give up the lock that guards all objects, before slow work
  void (*relock)(void *token);
  void (*poll)(void); // may fail(), to interrupt long work
  void (*release_foreign)(void *value);
  const char *(*describe_foreign)(void *value);        // in scratch memory
  void (*run_routine)(const struct RoutineCall *call); // one that the core lacks, such as LAPACK's
  // Where its packages are installed, counted from 0; NULL after the last. In scratch memory.
  const char *(*package_folder)(size_t index);
} Host;
extern Host host;
