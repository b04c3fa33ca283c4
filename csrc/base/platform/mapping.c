// A preserved mapping has a read lease on its file. The system holds a writer back and signals the
// watcher, a thread that copies the file and gives the lease up.
#include "base/platform/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/platform/pages.h"
#include "base/platform/thread.h"

// The signal goes to the watcher alone, so no handler sees it. By default it does nothing.
enum { LEASE_SIGNAL = SIGURG, PIECE_BYTES = 32 * HUGE_PAGE, NO_LEASE = -1 };

struct Mapping {
  char *start;
  size_t bytes;
  bool is_copy;
  int lease, lease_for_child; // descriptors; the second only during a fork
  struct stat status;         // as the lease began
  Mapping *next;              // of those that have a lease
};

#ifdef __APPLE__
bool mapping_preserve(Mapping *mapping, int file) {
  (void)mapping, (void)file;
  return false;
}

static void end_lease(Mapping *mapping) { (void)mapping; }
bool mapping_is_copy(const Mapping *mapping) { return mapping->is_copy; }
void mapping_release(Mapping *mapping) { madvise(mapping->start, mapping->bytes, MADV_DONTNEED); }
#else
#include <sys/syscall.h>

static Lock lock = LOCK_FREE; // for these, and for what changes in a Mapping
static Condition watcher_started = CONDITION_IDLE;
static bool is_watcher_made;
static pid_t watcher; // 0 until it runs
static Mapping *leased;
static size_t lease_count;

typedef struct {
  char text[32];
} Link;

static Link link_to(int file) {
  Link link;
  snprintf(link.text, sizeof link.text, "/proc/self/fd/%d", file);
  return link;
}

static bool signal_watcher_for(int lease) {
  return fcntl(lease, F_SETSIG, LEASE_SIGNAL) == 0 &&
         fcntl(lease, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, watcher}) == 0;
}

// Opens the file anew. A lease lasts as long as anything refers to its open file, and one that a
// child's mapping kept after this process ended would have nobody to give it up.
static int take_lease(int file) {
  int lease = open(link_to(file).text, O_RDONLY | O_CLOEXEC);
  if (lease < 0) return NO_LEASE;
  if (signal_watcher_for(lease) && fcntl(lease, F_SETLEASE, F_RDLCK) == 0) return lease;
  close(lease);
  return NO_LEASE;
}

// False if the system had already taken it away.
static bool give_up_lease(const Mapping *mapping) {
  return fcntl(mapping->lease, F_SETLEASE, F_UNLCK) == 0;
}

static void forget_lease(Mapping *mapping) {
  Mapping **place = &leased;
  while (*place != mapping) place = &(*place)->next;
  *place = mapping->next;
  lease_count--;
  close(mapping->lease);
  mapping->lease = NO_LEASE;
}

static bool read_all(int file, char *target, size_t bytes, size_t offset) {
  for (size_t done = 0; done < bytes;) {
    ssize_t count = pread(file, target + done, bytes - done, (off_t)(offset + done));
    if (count > 0)
      done += (size_t)count;
    else if (count == 0 || errno != EINTR)
      return false;
  }
  return true;
}

// Other threads may be reading the piece: mremap() replaces it in one step.
static bool copy_piece(const Mapping *mapping, size_t offset, size_t bytes) {
  size_t span = bytes + -bytes % page_bytes();
  char *copy = pages_map_huge(span);
  if (!copy) return false;
  bool is_moved =
      read_all(mapping->lease, copy, bytes, offset) && mprotect(copy, span, PROT_READ) == 0 &&
      mremap(copy, span, span, MREMAP_MAYMOVE | MREMAP_FIXED, mapping->start + offset) !=
          MAP_FAILED;
  if (!is_moved) pages_unmap(copy, span);
  return is_moved;
}

static bool has_changed(const Mapping *mapping) {
  struct stat now;
  const struct stat *then = &mapping->status;
  return fstat(mapping->lease, &now) != 0 || now.st_size != then->st_size ||
         now.st_mtim.tv_sec != then->st_mtim.tv_sec || now.st_mtim.tv_nsec != then->st_mtim.tv_nsec;
}

// There is no caller to fail to, and wrong values would be worse than a fault.
static void make_unreadable(const Mapping *mapping) {
  char path[PATH_MAX] = "";
  bool is_named = readlink(link_to(mapping->lease).text, path, sizeof path - 1) > 0;
  dprintf(STDERR_FILENO,
          "uopc: %s is being overwritten and could not be copied first. The tensors that were "
          "loaded from it are lost, and reading one will end the process.\n",
          is_named ? path : "a file");
  mprotect(mapping->start, mapping->bytes, PROT_NONE);
}

// In pieces, so that the file's pages and their copies are not all in the process at once.
static void replace_by_copy(Mapping *mapping) {
  bool is_whole = true;
  for (size_t offset = 0; is_whole && offset < mapping->bytes; offset += PIECE_BYTES) {
    size_t left = mapping->bytes - offset;
    is_whole = copy_piece(mapping, offset, left < PIECE_BYTES ? left : PIECE_BYTES);
  }
  if (!is_whole) make_unreadable(mapping);
  if (!give_up_lease(mapping) && is_whole && has_changed(mapping)) make_unreadable(mapping);
  mapping->is_copy = true;
  forget_lease(mapping);
}

// Signals merge, so each lease is asked.
static void copy_what_writers_wait_for(void) {
  for (Mapping *mapping = leased, *next; mapping; mapping = next) {
    next = mapping->next;
    if (fcntl(mapping->lease, F_GETLEASE) != F_RDLCK) replace_by_copy(mapping);
  }
}

static void *watch(__attribute__((unused)) void *data) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, LEASE_SIGNAL);
  lock_take(&lock);
  watcher = (pid_t)syscall(SYS_gettid);
  condition_wake_all(&watcher_started);
  for (;;) {
    lock_give(&lock);
    sigwaitinfo(&signals, NULL);
    lock_take(&lock);
    copy_what_writers_wait_for();
  }
  return NULL;
}

static bool start_watcher(void) {
  is_watcher_made = is_watcher_made || thread_start(watch, NULL);
  while (is_watcher_made && !watcher) condition_wait(&watcher_started, &lock);
  return is_watcher_made;
}

// A child needs leases of its own, and from before the fork, or a writer could slip in between.
static void before_fork(void) {
  lock_take(&lock);
  for (Mapping *mapping = leased, *next; mapping; mapping = next) {
    next = mapping->next;
    mapping->lease_for_child = take_lease(mapping->lease);
    bool is_intact = fcntl(mapping->lease, F_GETLEASE) == F_RDLCK;
    if (is_intact && mapping->lease_for_child != NO_LEASE) continue;
    if (mapping->lease_for_child != NO_LEASE) close(mapping->lease_for_child);
    replace_by_copy(mapping);
  }
}

static void resume_parent(void) {
  for (Mapping *mapping = leased; mapping; mapping = mapping->next) close(mapping->lease_for_child);
  lock_give(&lock);
}

static void resume_child(void) {
  watcher_started = (Condition)CONDITION_IDLE;
  watcher = 0;
  is_watcher_made = false;
  for (Mapping *mapping = leased; mapping; mapping = mapping->next) {
    close(mapping->lease);
    mapping->lease = mapping->lease_for_child;
  }
  bool is_watched = leased && start_watcher();
  for (Mapping *mapping = leased, *next; mapping; mapping = next) {
    next = mapping->next;
    if (!is_watched || !signal_watcher_for(mapping->lease)) replace_by_copy(mapping);
  }
  copy_what_writers_wait_for(); // until now, the parent got the signals
  lock_give(&lock);
}

static void follow_forks(void) { pthread_atfork(before_fork, resume_parent, resume_child); }

static void take_lock(void) {
  static Once once = ONCE_PENDING;
  run_once(&once, follow_forks);
  lock_take(&lock);
}

static void end_lease(Mapping *mapping) {
  take_lock();
  if (mapping->lease != NO_LEASE) {
    give_up_lease(mapping);
    forget_lease(mapping);
  }
  lock_give(&lock);
}

static bool can_spare_descriptor(void) {
  struct rlimit limit;
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && lease_count < limit.rlim_cur / 4;
}

static bool begin_lease(Mapping *mapping, int file) {
  int lease = take_lease(file);
  if (lease == NO_LEASE) return false;
  if (fstat(lease, &mapping->status) != 0 || (size_t)mapping->status.st_size < mapping->bytes) {
    close(lease);
    return false;
  }
  mapping->lease = lease;
  mapping->next = leased;
  leased = mapping;
  lease_count++;
  return true;
}

bool mapping_preserve(Mapping *mapping, int file) {
  take_lock();
  bool is_preserved = mapping->is_copy || mapping->lease != NO_LEASE ||
                      (can_spare_descriptor() && start_watcher() && begin_lease(mapping, file));
  lock_give(&lock);
  return is_preserved;
}

bool mapping_is_copy(const Mapping *mapping) {
  take_lock();
  bool is_copy = mapping->is_copy;
  lock_give(&lock);
  return is_copy;
}

void mapping_release(Mapping *mapping) {
  take_lock();
  if (!mapping->is_copy) pages_discard(mapping->start, mapping->bytes);
  lock_give(&lock);
}
#endif

Mapping *mapping_open(int file, size_t bytes) {
  char *start = mmap(NULL, bytes, PROT_READ, MAP_SHARED, file, 0);
  if (start == MAP_FAILED) return NULL;
  Mapping *mapping = malloc(sizeof *mapping);
  if (mapping)
    *mapping = (Mapping){.start = start, .bytes = bytes, .lease = NO_LEASE};
  else
    munmap(start, bytes);
  return mapping;
}

void mapping_close(Mapping *mapping) {
  end_lease(mapping);
  munmap(mapping->start, mapping->bytes);
  free(mapping);
}

const void *mapping_start(const Mapping *mapping) { return mapping->start; }
