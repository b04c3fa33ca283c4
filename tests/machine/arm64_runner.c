// Runs AArch64 kernels for processors.py, which says what a request holds. It ends if a kernel
// touches memory that was not asked for, or changes a register that its caller keeps.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef struct {
  uint64_t regions;
  char *code, *buffers, *values, *scratch, *first_group, *last_group;
} Request;

typedef struct {
  char *start;
  uint64_t bytes, is_code;
} Region;

// Returns 0 if those registers are as they were.
uint64_t call_kernel(char *buffers, char *values, char *scratch, char *group, char *code);
#define KEPT "18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29"
#define KEPT_VECTORS "8, 9, 10, 11, 12, 13, 14, 15"
__asm__("call_kernel: str x30, [sp, -16]!\n"
        ".irp r, " KEPT "\n str x\\r, [sp, -16]!\n mov x\\r, \\r\n.endr\n"
        ".irp r, " KEPT_VECTORS "\n str d\\r, [sp, -16]!\n fmov d\\r, x19\n.endr\n"
        "blr x4\n mov x0, 0\n"
        ".irp r, 15, 14, 13, 12, 11, 10, 9, 8\n"
        "  fmov x1, d\\r\n sub x1, x1, 19\n orr x0, x0, x1\n ldr d\\r, [sp], 16\n.endr\n"
        ".irp r, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18\n"
        "  sub x1, x\\r, \\r\n orr x0, x0, x1\n ldr x\\r, [sp], 16\n.endr\n"
        "ldr x30, [sp], 16\n ret");

static void place(Region *region) {
  if (!fread(region, sizeof *region, 1, stdin)) abort();
  if (!region->bytes) return;
  if (mmap(region->start, region->bytes, PROT_READ | PROT_WRITE | (region->is_code ? PROT_EXEC : 0),
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != region->start ||
      !fread(region->start, region->bytes, 1, stdin))
    abort();
  if (region->is_code) __builtin___clear_cache(region->start, region->start + region->bytes);
}

int main(void) {
  for (Request request; fread(&request, sizeof request, 1, stdin);) {
    Region *regions = calloc(request.regions, sizeof *regions);
    for (uint64_t i = 0; i < request.regions; i++) place(&regions[i]);
    for (char *group = request.first_group; group < request.last_group; group += 12)
      if (call_kernel(request.buffers, request.values, request.scratch, group, request.code))
        abort();
    for (Region *region = regions; region < regions + request.regions; region++) {
      fwrite(region->start, 1, region->bytes, stdout);
      munmap(region->start, region->bytes);
    }
    fflush(stdout);
    free(regions);
  }
  return 0;
}
