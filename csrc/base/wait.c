#include "base/wait.h"

#include "base/platform/thread.h"
#include "base/scope.h"

static const double POLL_SECONDS = 0.05; // the host only hears of an interrupt by being asked

static Lock lock = LOCK_FREE;
static Condition woken = CONDITION_IDLE;
static unsigned waiters, wakings; // `wakings` changes under both locks, so either allows a read

static void forget_waiters(void) {
  lock = (Lock)LOCK_FREE;
  woken = (Condition)CONDITION_IDLE;
  waiters = 0;
}

static void watch_for_forks(void) { after_fork_in_child(forget_waiters); }

void host_wait(void) {
  static Once once = ONCE_PENDING;
  run_once(&once, watch_for_forks);
  unsigned seen = wakings;
  waiters++;
  void *token = host.unlock();
  lock_take(&lock);
  if (wakings == seen) condition_wait_at_most(&woken, &lock, POLL_SECONDS);
  lock_give(&lock);
  host.relock(token);
  waiters--;
  host.poll();
}

void host_wake_waiters(void) {
  if (!waiters) return;
  lock_take(&lock);
  wakings++;
  condition_wake_all(&woken);
  lock_give(&lock);
}
