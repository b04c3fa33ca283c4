// The beam starts as the default schedule. Each round tries the neighbours of its new members and
// keeps the fastest, until a round gains nothing.
#include "engine/search/search.h"

#include <math.h>
#include <stdlib.h>

#include "base/platform/clock.h"
#include "engine/search/trial.h"
#include "ir/print.h"
#include "runtime/disk_cache.h"

enum { MOST_ROUNDS = 8, MOST_NODES = 20000, REMATCHES = 5 };
// Of the time to beat: under the first is a gain and not noise, and over the second is no contest.
static const double GAIN = 0.97, HOPELESS = 2;
static const double REPORT_SECONDS = 0.1;

typedef struct {
  OptList opts;
  double seconds;
  bool is_explored;
} Contender;

typedef struct {
  const Job *job;
  const RunOptions *options;
  const Kernel *plain; // under the default schedule
  Trial trial;
  LIST(Contender) beam; // fastest first
  Map seen;             // by a node that stands for the transforms
  SearchProgress progress;
  double next_report;
} Search;

static const Target *target_of(const Job *job) {
  return &backend_renderer(job->device->backend)->target;
}

static Kernel *scheduled(const Job *job, OptList opts) {
  Kernel *kernel = kernel_new(job->ast, target_of(job));
  for (size_t i = 0; i < opts.count; i++) kernel_apply(kernel, opts.items[i]);
  return kernel;
}

// NULL if it is too long to be worth building.
static Program *built(const Job *job, const Kernel *kernel, size_t most_nodes) {
  UOpList nodes = kernel_linearize(kernel);
  if (!nodes.count || nodes.count > most_nodes) return NULL;
  const Backend *backend = job->device->backend;
  Program *program = program_new(backend, kernel_name(kernel), NULL, nodes.items, nodes.count);
  program_note_sizes(program, job->ast);
  backend->build(&program, 1);
  return program;
}

typedef struct {
  const Search *search;
  Contender candidate;
} Attempt;

static void attempt(void *data) {
  Attempt *attempt = data;
  const Search *search = attempt->search;
  Program *program =
      built(search->job, scheduled(search->job, attempt->candidate.opts), MOST_NODES);
  if (program && trial_passes(&search->trial, program))
    attempt->candidate.seconds =
        trial_seconds(&search->trial, program, HOPELESS * search->beam.items[0].seconds);
}

static bool is_first_sight(Search *search, OptList opts) {
  Text text = {0};
  for (const Opt *opt = opts.items; opt < opts.items + opts.count; opt++)
    text_printf(&text, "%d %lld %lld %lld,", opt->kind, (long long)opt->axis,
                (long long)opt->amount, (long long)opt->stage);
  UOp *key = uop_new(OP_NOOP, DT_VOID, NULL, 0, arg_string(text_string(&text)));
  if (map_get(&search->seen, key)) return false;
  map_set(&search->seen, key, key);
  return true;
}

static void report(Search *search, double best_seconds) {
  search->progress.best_seconds = best_seconds;
  if (!search->progress.is_done && clock_seconds() < search->next_report) return;
  search->next_report = clock_seconds() + REPORT_SECONDS;
  search->options->report(&search->progress);
}

// A schedule that the device refuses, for whatever reason, is just not a candidate.
static void try_schedule(Search *search, OptList opts) {
  if (!is_first_sight(search, opts)) return;
  host.poll();
  Attempt result = {search, {opts, INFINITY, false}};
  ErrorKind error = scope_run(attempt, &result);
  if (error == ERROR_HOST) fail(error, "%s", error_message());
  if (isinf(result.candidate.seconds)) return;
  LIST_PUSH(search->beam, result.candidate);
  for (Contender *at = &LIST_LAST(search->beam);
       at > search->beam.items && at[-1].seconds > at->seconds; at--) {
    *at = at[-1];
    at[-1] = result.candidate;
  }
  search->beam.count = MIN(search->beam.count, (size_t)search->options->effort);
  search->progress.tried++;
  report(search, search->beam.items[0].seconds);
}

static void explore(Search *search) {
  double before = INFINITY;
  for (int round = 0; round < MOST_ROUNDS && search->beam.items[0].seconds < GAIN * before;
       round++) {
    before = search->beam.items[0].seconds;
    OptLists members = {0};
    for (Contender *at = search->beam.items; at < search->beam.items + search->beam.count; at++) {
      if (!at->is_explored) LIST_PUSH(members, at->opts);
      at->is_explored = true;
    }
    for (size_t m = 0; m < members.count; m++) {
      OptLists neighbours = neighbours_of(members.items[m], search->plain);
      for (size_t i = 0; i < neighbours.count; i++) try_schedule(search, neighbours.items[i]);
    }
  }
}

// The best of many noisy times flatters its schedule, so that must win again, taking turns.
static OptList winner(Search *search, const Program *plain, OptList plain_opts) {
  OptList opts = search->beam.items[0].opts;
  double seconds[2] = {INFINITY, INFINITY};
  const Program *programs[2] = {plain, built(search->job, scheduled(search->job, opts), SIZE_MAX)};
  for (int turn = 0; turn < 2 * REMATCHES; turn++) {
    double time = trial_seconds(&search->trial, programs[turn % 2], INFINITY);
    seconds[turn % 2] = MIN(seconds[turn % 2], time);
  }
  bool is_faster = seconds[1] < GAIN * seconds[0] && opts.items != plain_opts.items;
  search->progress.default_seconds = seconds[0];
  search->progress.is_done = true;
  report(search, seconds[is_faster]);
  return is_faster ? opts : plain_opts;
}

typedef struct {
  const Job *job;
  const RunOptions *options;
  Opt *found; // for free()
  size_t count;
} Request;

static void search_anew(void *data) {
  Request *request = data;
  const Job *job = request->job;
  Kernel *plain = kernel_new(job->ast, target_of(job));
  kernel_optimize(plain);
  OptList opts = {plain->applied.items, plain->applied.count, plain->applied.count};
  const Program *reference = built(job, plain, SIZE_MAX);
  if (reference && (plain->axes.count || plain->stages.count)) {
    Search search = {job, request->options, plain, trial_new(reference, job->device),
                     .progress = {.name = kernel_name(plain)}};
    search.progress.default_seconds = trial_seconds(&search.trial, reference, INFINITY);
    is_first_sight(&search, opts);
    LIST_PUSH(search.beam, (Contender){opts, search.progress.default_seconds, false});
    explore(&search);
    opts = winner(&search, reference, opts);
  }
  request->count = opts.count;
  request->found = heap_alloc(opts.count * sizeof(Opt) + 1);
  for (size_t i = 0; i < opts.count; i++) request->found[i] = opts.items[i];
}

// What was timed: the kernel, on this kind of device, by this version, with so wide a beam.
static const char *key_of(const Job *job, const RunOptions *options) {
  const Backend *backend = job->device->backend;
  Text text = {0};
  text_printf(&text, "search %s %zu %d %s\n", UOPC_VERSION, sizeof(Opt), options->effort,
              backend->describe(backend));
  print_repr(&text, job->ast);
  return digest(text_string(&text));
}

typedef struct {
  const Job *job;
  OptList opts;
} Saved;

static void check_legal(void *data) {
  const Saved *saved = data;
  for (size_t i = 0; i < saved->opts.count; i++)
    if ((unsigned)saved->opts.items[i].kind >= OPT_COUNT)
      fail(ERROR_KERNEL_OPT, "no such transform");
  scheduled(saved->job, saved->opts);
}

Kernel *searched_kernel(const Job *job, const RunOptions *options) {
  const char *key = key_of(job, options);
  Text contents = {0};
  if (disk_cache_get(key, &contents)) {
    size_t count = contents.length / sizeof(Opt);
    Saved saved = {job, {SCRATCH(Opt, count + 1), count, count}};
    if (count) memcpy(saved.opts.items, contents.chars, count * sizeof(Opt));
    if (!scope_run(check_legal, &saved)) return scheduled(job, saved.opts);
  }
  // In a scope of its own, which frees the trial's buffers.
  Request request = {.job = job, .options = options};
  scope_nest(search_anew, &request);
  defer(free, request.found);
  disk_cache_put(&key, 1, (const char *)request.found, request.count * sizeof(Opt));
  return scheduled(job, (OptList){request.found, request.count, request.count});
}
