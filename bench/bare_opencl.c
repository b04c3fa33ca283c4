// The least that a program must do to launch a small kernel, with no library above OpenCL.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static cl_command_queue queue;
static cl_kernel kernel;
static cl_mem buffers[2];

// Returns the first error.
int prepare(void) {
  const char *source = "__kernel void add(__global int *out, __global const int *in) {"
                       "  out[get_global_id(0)] = in[get_global_id(0)] + 1; }";
  cl_platform_id platform;
  cl_device_id device;
  cl_int status = clGetPlatformIDs(1, &platform, NULL);
  if (status || (status = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)))
    return status;
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  queue = clCreateCommandQueue(context, device, 0, NULL);
  for (int i = 0; i < 2; i++)
    buffers[i] = clCreateBuffer(context, CL_MEM_READ_WRITE, 1024 * sizeof(int), NULL, NULL);
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  clBuildProgram(program, 1, &device, "", NULL, NULL);
  kernel = clCreateKernel(program, "add", &status);
  return status;
}

int launch_and_wait(int launches) {
  size_t all = 1024, group = 256;
  cl_int status = 0;
  while (launches-- > 0 && !status) {
    for (int i = 0; i < 2; i++) clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]);
    status = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &all, &group, 0, NULL, NULL);
  }
  return status ? status : clFinish(queue);
}
