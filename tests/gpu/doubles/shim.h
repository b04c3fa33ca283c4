// Lets CUDA C, HIP, Metal and translated PTX compile for the host. Each thread of a work group is a
// fiber, and runs from one barrier to the next before the following one starts.
#include <stdlib.h>
#include <ucontext.h>

#include "kernel.h"

namespace shim {

template <size_t...> struct Numbers {};

static Index group, thread;
static unsigned thread_number;
static ucontext_t scheduler, fibers[1024];
static int stopped_at[1024]; // the line of a barrier, or 0 at the end
static const unsigned long long *arguments;
static void (*body)();

static void wait_at(int line) {
  stopped_at[thread_number] = line;
  swapcontext(&fibers[thread_number], &scheduler);
}

// Threads meet here as they do at a barrier, so all of them must come.
static unsigned shuffle(unsigned word, unsigned lane, unsigned width, int line) {
  static unsigned words[1024];
  if (lane >= width) __builtin_trap();
  words[thread_number] = word;
  wait_at(-line);
  word = words[thread_number - thread_number % width + lane];
  wait_at(-line);
  return word;
}

static unsigned shuffle_xor(unsigned word, unsigned mask, int line) {
  return shuffle(word, thread_number % 32 ^ mask, 32, line);
}

template <class T> T exchange(T *place, T value) {
  T before = *place;
  *place = value;
  return before;
}
template <class T> T add(T *place, T value) { return exchange(place, *place + value); }
template <class T> T max(T *place, T value) {
  return exchange(place, *place < value ? value : *place);
}
template <class T> T min(T *place, T value) {
  return exchange(place, *place < value ? *place : value);
}

static void select_thread(unsigned number, Index size) {
  thread_number = number;
  thread = {number % size.x, number / size.x % size.y, number / size.x / size.y};
}

static bool run_fibers(Index size, unsigned count) {
  enum { STACK_BYTES = 256 << 10 };
  static char *stacks = (char *)malloc(1024 * STACK_BYTES);
  for (unsigned i = 0; i < count; i++) {
    getcontext(&fibers[i]);
    fibers[i].uc_stack = {stacks + i * STACK_BYTES, 0, STACK_BYTES};
    fibers[i].uc_link = &scheduler;
    makecontext(&fibers[i], body, 0);
  }
  do {
    for (unsigned i = 0; i < count; i++) {
      select_thread(i, size);
      stopped_at[i] = 0;
      swapcontext(&scheduler, &fibers[i]);
      if (stopped_at[i] != stopped_at[0]) return false;
    }
  } while (stopped_at[0]);
  return true;
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), Numbers<I...>) {
  kernel((Parameters)arguments[I]...);
}

template <class... Parameters> constexpr size_t arity(void (*)(Parameters...)) {
  return sizeof...(Parameters);
}

template <auto kernel, bool waits>
bool launch(Index groups, Index size, const unsigned long long *given) {
  arguments = given;
  body = [] { call(kernel, Numbers<__integer_pack(arity(kernel))...>()); };
  unsigned count = size.x * size.y * size.z;
  for (group.z = 0; group.z < groups.z; group.z++)
    for (group.y = 0; group.y < groups.y; group.y++)
      for (group.x = 0; group.x < groups.x; group.x++) {
        if (waits && !run_fibers(size, count)) return false;
        for (unsigned i = 0; !waits && i < count; i++) select_thread(i, size), body();
      }
  return true;
}

} // namespace shim

#define EXPORT(name, waits)                                                                        \
  extern "C" const HostedKernel hosted_##name = {shim::arity(name), shim::launch<name, waits>};

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

namespace shim {
static int dot(bool is_first_signed, int a, int b, unsigned total) {
  for (int i = 0; i < 4; i++)
    total += (is_first_signed ? ((signed char *)&a)[i] : ((unsigned char *)&a)[i]) *
             ((signed char *)&b)[i];
  return total;
}
} // namespace shim

#ifdef SHIM_CUDA
#define blockIdx shim::group
#define threadIdx shim::thread
#define __syncthreads() shim::wait_at(__LINE__)
#define __shfl_xor_sync(members, word, mask) shim::shuffle_xor(word, mask, __LINE__)
#define atomicAdd shim::add
#define atomicMax shim::max
#define atomicMin shim::min
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
static char shared[1]; // what 32-bit addresses count from
#define __cvta_generic_to_shared(p) ((size_t)(p) - (size_t)shared)
#define __cvta_generic_to_global(p) (size_t)(p)
#define __popcll __builtin_popcountll
#define __ffsll __builtin_ffsll
static int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
extern "C" float fmaf(float, float, float), sqrtf(float), fmodf(float, float);
extern "C" double fma(double, double, double), sqrt(double), fmod(double, double);
#endif

#ifdef SHIM_HIP
#define __asm__(...)
#define __builtin_amdgcn_workgroup_id_x() shim::group.x
#define __builtin_amdgcn_workgroup_id_y() shim::group.y
#define __builtin_amdgcn_workgroup_id_z() shim::group.z
#define __builtin_amdgcn_workitem_id_x() shim::thread.x
#define __builtin_amdgcn_workitem_id_y() shim::thread.y
#define __builtin_amdgcn_workitem_id_z() shim::thread.z
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_s_barrier() shim::wait_at(__LINE__)
#define __builtin_amdgcn_mbcnt_lo(mask, base)                                                      \
  (base + (shim::thread_number & 32 ? 32 : shim::thread_number % 32))
#define __builtin_amdgcn_mbcnt_hi(mask, base)                                                      \
  (base + (shim::thread_number & 32 ? shim::thread_number % 32 : 0))
#define __builtin_amdgcn_ds_bpermute(address, word) shim::shuffle(word, (address) / 4, 64, __LINE__)
#define __builtin_amdgcn_sdot4(a, b, c, clamps) shim::dot(true, a, b, c)
#define __atomic_fetch_max(place, value, order) shim::max(place, value)
#define __atomic_fetch_min(place, value, order) shim::min(place, value)
#define __ocml_sqrt_f32 sqrtf
#define __ocml_fmod_f32 fmodf
#define __ocml_sqrt_f64 sqrt
#define __ocml_fmod_f64 fmod
#endif
