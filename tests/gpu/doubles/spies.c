// Stands before the real loader of OpenCL or Vulkan, which it is linked to, and watches its queue.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static int waiting;

static void start_batch(void) {
  if (waiting) printf("batch of %d\n", waiting);
  fflush(stdout);
  waiting = 0;
}

#ifdef SPY_CL
#include <CL/cl.h>

// Each kernel allows fewer threads than the device does.
static size_t most_threads(void) { return atoi(getenv("KERNEL_THREADS")); }

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_uint what, size_t room,
                                void *value, size_t *bytes) {
  cl_int status = REAL(clGetKernelWorkGroupInfo)(kernel, device, what, room, value, bytes);
  if (what == CL_KERNEL_WORK_GROUP_SIZE) *(size_t *)value = most_threads();
  return status;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes,
                              const size_t *offset, const size_t *all, const size_t *group,
                              cl_uint count, const cl_event *after, cl_event *event) {
  if (group[0] * group[1] * group[2] > most_threads()) return CL_INVALID_WORK_GROUP_SIZE;
  waiting++;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, all, group, count, after, event);
}

cl_int clFlush(cl_command_queue queue) { return start_batch(), REAL(clFlush)(queue); }
cl_int clFinish(cl_command_queue queue) { return start_batch(), REAL(clFinish)(queue); }
#else
#include <vulkan/vulkan_core.h>

// The device is busy whenever it is asked.
VkResult vkWaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                         uint64_t timeout) {
  return timeout ? REAL(vkWaitForFences)(device, count, fences, all, timeout) : VK_TIMEOUT;
}

// Nothing runs, so that a test can afford much work.
void vkCmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) { waiting++; }

VkResult vkQueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *batches, VkFence fence) {
  return start_batch(), REAL(vkQueueSubmit)(queue, count, batches, fence);
}
#endif
