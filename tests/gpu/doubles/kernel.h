// What a kernel that was compiled against shim.h gives to a driver's double.
#pragma once

struct Index {
  unsigned x, y, z;
};

struct HostedKernel {
  unsigned long arity;
  // False if the threads of a group did not all reach the same barrier.
  bool (*launch)(Index groups, Index threads, const unsigned long long *arguments);
};
