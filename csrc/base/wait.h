// A condition variable for the host's lock, which both functions need to be held.
//
//   while (!is_ready) host_wait();         is_ready = true;
//                                          host_wake_waiters();
#pragma once

// Gives up the lock until another thread calls host_wake_waiters(), or for less. Fails if the host
// is interrupted.
void host_wait(void);
// Costs next to nothing while no thread waits.
void host_wake_waiters(void);
