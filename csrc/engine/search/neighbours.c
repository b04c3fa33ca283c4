#include "engine/search/search.h"

// With `removed` transforms at `at` replaced by `added`, if that is given.
static OptList edited(OptList opts, size_t at, size_t removed, const Opt *added) {
  OptList copy = {0};
  for (size_t i = 0; i <= opts.count; i++) {
    if (i == at && added) LIST_PUSH(copy, *added);
    if (i < opts.count && (i < at || i >= at + removed)) LIST_PUSH(copy, opts.items[i]);
  }
  return copy;
}

static OptList resized(OptList opts, size_t at, int64_t amount) {
  Opt opt = opts.items[at];
  opt.amount = amount;
  return edited(opts, at, 1, &opt);
}

static void add_changes(OptLists *found, OptList opts, size_t at) {
  Opt opt = opts.items[at];
  // Without lanes or threads a kernel can only be slower, and would take long to time.
  if (opt.kind == OPT_UPCAST || opt.kind == OPT_UNROLL || opt.kind == OPT_STAGE ||
      opt.kind == OPT_SWAP)
    LIST_PUSH(*found, edited(opts, at, 1, NULL));
  if (opt.kind == OPT_SWAP || !opt.amount) return;
  LIST_PUSH(*found, resized(opts, at, opt.amount * 2));
  if (opt.amount > 1) LIST_PUSH(*found, resized(opts, at, opt.amount / 2));
  for (int64_t amount = opt.amount - 1; opt.kind == OPT_UPCAST && amount <= opt.amount + 1;
       amount += 2) {
    if (amount < 2) continue;
    OptList changed = resized(opts, at, amount);
    LIST_PUSH(*found, changed);
    // A tile of another shape, with no more accumulators.
    for (size_t other = 0; other < opts.count; other++)
      if (other != at && opts.items[other].kind == OPT_UPCAST &&
          opts.items[other].stage == opt.stage)
        LIST_PUSH(*found,
                  resized(changed, other, MAX(opts.items[other].amount * opt.amount / amount, 1)));
  }
}

static bool follows_splits(Opt opt, int64_t stage) {
  return opt.stage == stage && (opt.kind == OPT_THREAD || opt.kind == OPT_STAGE);
}

static void add_additions(OptLists *found, OptList opts, const Kernel *kernel, int64_t stage) {
  size_t last_split = 0;
  while (last_split < opts.count && !follows_splits(opts.items[last_split], stage)) last_split++;
  int64_t outputs = (int64_t)kernel->output_count;
  for (int64_t axis = 0; axis < (int64_t)kernel->axes.count; axis++) {
    for (int64_t amount = 2; amount <= 4; amount *= 2) {
      Opt split = axis < outputs ? (Opt){OPT_UPCAST, axis, amount, stage}
                                 : (Opt){OPT_UNROLL, axis - outputs, amount, stage};
      LIST_PUSH(*found, edited(opts, last_split, 0, &split));
    }
    if (axis >= outputs) continue;
    LIST_PUSH(*found, edited(opts, last_split, 0, &(Opt){OPT_SWAP, axis, axis + 1, stage}));
    LIST_PUSH(*found, edited(opts, last_split, 0, &(Opt){OPT_LOCAL, axis, 4, stage}));
    LIST_PUSH(*found, edited(opts, opts.count, 0, &(Opt){OPT_STAGE, axis, 0, stage}));
  }
}

OptLists neighbours_of(OptList opts, const Kernel *kernel) {
  OptLists found = {0};
  for (size_t at = 0; at < opts.count; at++) add_changes(&found, opts, at);
  if (!kernel->stages.count) add_additions(&found, opts, kernel, 0);
  for (size_t s = 0; s < kernel->stages.count; s++)
    add_additions(&found, opts, kernel->stages.items[s].kernel, (int64_t)s + 1);
  return found;
}
