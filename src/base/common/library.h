// Shared libraries that are loaded as the program runs.
#pragma once

// Returns NULL where the library or the symbol is missing.
void *library_open(const char *name);
void *library_symbol(void *library, const char *name);
// Why this thread's last library_open failed.
const char *library_error(void);
