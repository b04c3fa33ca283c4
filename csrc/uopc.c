#include "uopc.h"

static void *no_lock_to_give_up(void) { return NULL; }
static void ignore(void *unused) { (void)unused; }
static void never_interrupt(void) {}

static const char *describe_anything(void *unused) {
  (void)unused;
  return "<foreign>";
}

static void lack_routine(const RoutineCall *call) {
  fail(ERROR_RUNTIME, "there is no routine %s: set host.run_routine", call->name);
}

void uopc_start(void) {
  host = (Host){.unlock = no_lock_to_give_up,
                .relock = ignore,
                .poll = never_interrupt,
                .release_foreign = ignore,
                .describe_foreign = describe_anything,
                .run_routine = lack_routine};
  uop_init();
}

ErrorKind uopc_run(void (*body)(void *), void *data) {
  FloatMode mode = float_mode_swap(STANDARD_FLOAT_MODE);
  ErrorKind error = scope_run(body, data);
  float_mode_swap(&mode);
  return error;
}
