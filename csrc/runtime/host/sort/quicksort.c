// Each partition moves a span's keys to the other of two arrays, and a network sorts short spans.
#include "runtime/host/sort/quicksort.h"

#include "base/scope.h"
#include "runtime/host/pool.h"

enum {
  MOST_SHARED_SPANS = 256,
  SPANS_PER_THREAD = 8, // so that the threads finish close together
  MOST_WAITING = 64,    // since each is at least as long as all that come after it
};

typedef struct {
  int64_t start, count;
  int64_t low, high; // no key is outside these
  int guesses;       // pivots left to take from the keys, before halving the bounds takes over
  bool is_in_spare;
} Span;

static int64_t median(int64_t a, int64_t b, int64_t c) { return MAX(MIN(a, b), MIN(MAX(a, b), c)); }

// It is above the lower bound, so both sides get narrower bounds.
static int64_t pivot_of(const char *keys, const Span *span, int bytes) {
  if (span->guesses <= 0)
    return span->high - (int64_t)(((uint64_t)span->high - (uint64_t)span->low) / 2);
  int64_t medians[3], step = span->count / 9;
  for (int64_t i = 0, at = step / 2; i < 3; i++, at += 3 * step)
    medians[i] = median(key_at(keys, at, bytes), key_at(keys, at + step, bytes),
                        key_at(keys, at + 2 * step, bytes));
  return MAX(median(medians[0], medians[1], medians[2]), span->low + 1);
}

// Returns false if it has finished the span instead.
static bool divide(const Sorting *sorting, Span span, Span halves[2]) {
  const SortSteps *steps = sorting->steps;
  if (!span.count || span.start >= sorting->end || span.start + span.count <= sorting->first)
    return false;
  int bytes = steps->key_bytes;
  char *home = sorting->keys + span.start * bytes, *spare = sorting->spare + span.start * bytes;
  const char *keys = span.is_in_spare ? spare : home;
  if (span.low == span.high) {
    if (span.is_in_spare) memcpy(home, spare, (size_t)span.count * bytes);
    return false;
  }
  if (span.count <= steps->few) {
    steps->sort_few(keys, home, span.count);
    return false;
  }
  int64_t pivot = pivot_of(keys, &span, bytes);
  int64_t lower = steps->partition(keys, span.is_in_spare ? home : spare, span.count, pivot);
  halves[0] = (Span){span.start, lower, span.low, pivot - 1, span.guesses - 1, !span.is_in_spare};
  halves[1] = (Span){span.start + lower, span.count - lower, pivot,
                     span.high,          span.guesses - 1,   !span.is_in_spare};
  return true;
}

static void sort_span(const Sorting *sorting, Span span) {
  Span waiting[MOST_WAITING], halves[2];
  for (int count = 0;;) {
    if (divide(sorting, span, halves)) {
      int shorter = halves[1].count < halves[0].count;
      waiting[count++] = halves[!shorter];
      span = halves[shorter];
    } else if (count) {
      span = waiting[--count];
    } else {
      return;
    }
  }
}

// Spans that threads take at once. Each leaves two for the next round, which may be empty.
typedef struct {
  const Sorting *sorting;
  int64_t share; // a span up to this long is finished by the thread that has it
  Span spans[MOST_SHARED_SPANS], halves[2 * MOST_SHARED_SPANS];
} Round;

static void advance_span(void *context, int64_t index, int worker) {
  (void)worker;
  Round *round = context;
  Span span = round->spans[index], *halves = &round->halves[2 * index];
  halves[0].count = halves[1].count = 0;
  if (span.count <= round->share)
    sort_span(round->sorting, span);
  else
    divide(round->sorting, span, halves);
}

static void sort_in_rounds(const Sorting *sorting, Span whole, int threads) {
  Round round;
  round.sorting = sorting;
  round.share = whole.count / MIN(SPANS_PER_THREAD * threads, MOST_SHARED_SPANS / 2);
  round.spans[0] = whole;
  for (int count = 1; count;) {
    pool_run(advance_span, &round, count, MIN(threads, count));
    int made = 2 * count;
    count = 0;
    for (const Span *half = round.halves; half < round.halves + made; half++)
      if (half->count) round.spans[count++] = *half;
  }
}

void quicksort(const Sorting *sorting, int threads) {
  if (sorting->count <= sorting->steps->few) {
    sorting->steps->sort_few(sorting->keys, sorting->keys, sorting->count);
    return;
  }
  int64_t largest = largest_key(sorting->steps->key_bytes);
  Span whole = {0,    sorting->count, ~largest, largest, 2 * (64 - __builtin_clzll(sorting->count)),
                false};
  if (threads > 1)
    sort_in_rounds(sorting, whole, threads);
  else
    sort_span(sorting, whole);
}
