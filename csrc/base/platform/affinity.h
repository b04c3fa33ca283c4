// The processors that the process may run on.
//
// That is the calling thread's affinity, unless an OpenMP runtime has bound the thread to one of
// its places. The runtime made those from the affinity that it found, so together they restore it.
// macOS has no affinities: there they are the performance cores, and it places threads itself.
#pragma once

#include <pthread.h>

int affinity_count(void);

// Lets a thread that the caller has started run on all of them.
void affinity_widen(pthread_t thread);

// The one that the calling thread is on, or -1.
int affinity_processor(void);
// If the calling thread is on that one, moves it to another. Its affinity ends as it was.
void affinity_leave(int processor);
// Lets any thread that waits for the caller's processor run first.
void affinity_give_way(void);
