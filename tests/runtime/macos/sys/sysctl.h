int sysctlbyname(const char *name, void *value, size_t *bytes, void *new, size_t new_bytes);
