void sys_icache_invalidate(void *start, size_t bytes);
