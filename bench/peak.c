// Prints the most float32 operations in a second that a number of threads can do, counting a
// multiply-add as two. Compile it with -DVECTOR_BYTES= and the options for that instruction set.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Rounds are as short as a product, whose time is also the least of many.
enum { CHAINS = 12, STEPS = 2000000, ROUNDS = 60 };

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));

// The chains hide one another's latency, and touch no memory.
static void *multiply_and_add(void *result) {
  Vector chains[CHAINS], half = *(volatile float *)result + (Vector){0}, one = half + half;
  for (int i = 0; i < CHAINS; i++) chains[i] = half * (float)i;
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll CHAINS
    for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * half + one;
  }
  for (int i = 1; i < CHAINS; i++) chains[0] += chains[i];
  *(volatile float *)result = chains[0][0];
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(int count, char **arguments) {
  int threads = count == 2 ? atoi(arguments[1]) : 0;
  if (threads < 1 || threads > 4096) return fputs("usage: peak THREADS\n", stderr), 2;
  pthread_t handles[threads];
  float results[threads];
  double most = 0;
  for (int round = 0; round < ROUNDS; round++) {
    double start = now();
    for (int i = 0; i < threads; i++) {
      results[i] = 0.5f;
      if (pthread_create(&handles[i], NULL, multiply_and_add, &results[i]))
        return fputs("cannot start a thread\n", stderr), 1;
    }
    for (int i = 0; i < threads; i++) pthread_join(handles[i], NULL);
    double rate = 2.0 * threads * STEPS * CHAINS * VECTOR_BYTES / sizeof(float) / (now() - start);
    if (rate > most) most = rate;
  }
  printf("%.0f\n", most);
}
