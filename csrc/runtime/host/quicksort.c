// Partitions are made in place, and a network sorts the short spans that they leave.
#include "runtime/host/quicksort.h"

#include "base/scope.h"
#include "base/wide.h"
#include "runtime/host/pool.h"

enum {
  MOST_SHARED_SPANS = 256,
  SPANS_PER_THREAD = 4, // so that the threads finish close together
  MOST_WAITING = 64,    // since each is at least as long as all that come after it
};

typedef struct {
  int64_t start, count;
  int64_t low, high; // no key is outside these
  int guesses;       // pivots left to take from the keys, before halving the bounds takes over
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
  if (span.count < 2 || span.low == span.high || span.start >= sorting->end ||
      span.start + span.count <= sorting->first)
    return false;
  char *keys = sorting->keys + span.start * steps->key_bytes;
  if (span.count <= steps->few) {
    steps->sort_few(keys, keys, span.count);
    return false;
  }
  int64_t pivot = pivot_of(keys, &span, steps->key_bytes),
          lower = steps->partition(keys, span.count, pivot);
  halves[0] = (Span){span.start, lower, span.low, pivot - 1, span.guesses - 1};
  halves[1] = (Span){span.start + lower, span.count - lower, pivot, span.high, span.guesses - 1};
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

// Spans that threads take at once.
typedef struct {
  const Sorting *sorting;
  int64_t share; // a span up to this long is for one thread to finish
  Span spans[MOST_SHARED_SPANS];
  int count, first_long;
} Shares;

static void finish_span(void *context, int64_t index, int worker) {
  (void)worker;
  const Shares *shares = context;
  sort_span(shares->sorting, shares->spans[index]);
}

// Its second half goes to a place of its own after all the spans.
static void halve_span(void *context, int64_t index, int worker) {
  (void)worker;
  Shares *shares = context;
  Span *span = &shares->spans[shares->first_long + index], halves[2] = {0};
  divide(shares->sorting, *span, halves);
  *span = halves[0];
  shares->spans[shares->count + index] = halves[1];
}

// Drops the empty spans, puts the long ones last, and returns their number.
static int find_long_spans(Shares *shares) {
  int count = shares->count;
  shares->count = shares->first_long = 0;
  for (int i = 0; i < count; i++) {
    Span span = shares->spans[i];
    if (!span.count) continue;
    int place = span.count > shares->share ? shares->count : shares->first_long++;
    shares->spans[shares->count++] = shares->spans[place];
    shares->spans[place] = span;
  }
  return shares->count - shares->first_long;
}

static void sort_together(const Sorting *sorting, Span whole, int threads) {
  Shares shares = {sorting, whole.count / (SPANS_PER_THREAD * (int64_t)threads), {whole}, 1, 0};
  for (int count; (count = find_long_spans(&shares)) && shares.count + count <= MOST_SHARED_SPANS;
       shares.count += count)
    pool_run(halve_span, &shares, count, MIN(threads, count));
  pool_run(finish_span, &shares, shares.count, threads);
}

void quicksort(const Sorting *sorting, int threads) {
  int64_t largest = largest_key(sorting->steps->key_bytes);
  Span whole = {0, sorting->count, ~largest, largest, 2 * ceil_log2(sorting->count)};
  if (threads > 1)
    sort_together(sorting, whole, threads);
  else
    sort_span(sorting, whole);
}
