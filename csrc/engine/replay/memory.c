#include "engine/replay/memory.h"

#include "engine/contents.h"
#include "engine/plan/plan_run.h"
#include "engine/replay/recording.h"
#include "engine/sharing.h"

static size_t bytes_of(Stretch stretch) {
  return (size_t)stretch.size * dtype_bytes(stretch.dtype);
}

static void owns_nothing(Resource *lender) { (void)lender; }

Replay *record_on_memory(const Recordable *recordable, Device *device, const Stretch *arguments,
                         size_t count) {
  ReplayArguments given = {0};
  Resource *lender = resource_new(sizeof *lender, owns_nothing);
  for (const Stretch *at = arguments; at < arguments + count; at++) {
    Arg shape = TUPLE(arg_int(at->size));
    add_tensor_argument(
        &given,
        device_is_host(device)
            ? borrow_tensor(device, at->dtype, shape, (int64_t[]){1}, at->memory, lender, true)
            : load_tensor(device, at->dtype, shape, at->memory, bytes_of(*at)));
  }
  Replay *replay = record(recordable, &given);
  if (replay->input_count != count || replay->has_effects || !replay->plan)
    fail(ERROR_JIT, "the function does more than compute results from its arguments");
  return replay;
}

// It has no lender, so that a plan may update it, and a reference that nothing gives up.
static Buffer *standing_for(Device *device, Stretch stretch) {
  Buffer *buffer = scratch(sizeof *buffer);
  *buffer = (Buffer){.device = device, stretch.dtype, stretch.size, stretch.memory};
  return retain(buffer);
}

static Buffer *argument_buffer(Device *device, Stretch stretch) {
  if (device_is_host(device)) {
    Buffer *buffer = standing_for(device, stretch);
    buffer->storage.is_filled = true;
    return buffer;
  }
  Buffer *copy = buffer_new(device, stretch.size, stretch.dtype);
  buffer_allocate(copy);
  buffer_copy_in(copy, stretch.memory, bytes_of(stretch));
  return copy;
}

static Buffer *host_copy(const Buffer *buffer) {
  Buffer *copy = buffer_new(device_named(arg_string("INTERP")), buffer->size, buffer->dtype);
  buffer_allocate(copy);
  buffer_copy_out(buffer, copy->memory, buffer_bytes(buffer));
  return copy;
}

Buffer **replay_on_memory(Replay *replay, Device *device, const Stretch *arguments,
                          void *const *places, ptrdiff_t updated) {
  RunOptions options = current_options();
  ChosenPlan *chosen = scratch(sizeof *chosen);
  choose_replayed_plan(chosen, replay, NULL, &options);
  PlanRun *run = plan_run_new(chosen->plan, &chosen->values);
  size_t count = replay->product_count;
  const size_t *slots = chosen->root_slots;
  for (size_t i = 0; i < replay->feed_count; i++) {
    Feed feed = replay->feeds[i];
    run->slots[i] = feed.constant ? feed.constant : argument_buffer(device, arguments[feed.input]);
    if (!feed.constant && (ptrdiff_t)feed.input == updated) run->fates[i] = (Fate)slots[0];
  }
  for (size_t i = 0; i < count; i++) {
    bool is_provided = places[i] && updated < 0 && device_is_host(device);
    Stretch place = {places[i], replay->products[i].size, chosen->plan->slots[slots[i]].dtype};
    run->fates[slots[i]] = is_provided ? FATE_PROVIDED : FATE_RESULT;
    run->slots[slots[i]] = is_provided ? standing_for(device, place) : NULL;
  }
  plan_run(run, &options);
  Buffer **results = SCRATCH(Buffer *, count);
  for (size_t i = 0; i < count; i++) {
    Buffer *found = run->slots[slots[i]];
    bool is_own = buffer_is_on_host(found) && position_of(slots, count, slots[i]) == i;
    if (!places[i])
      results[i] = is_own ? found : host_copy(found);
    else if (found->memory != places[i])
      buffer_copy_out(found, places[i], buffer_bytes(found));
  }
  return results;
}
