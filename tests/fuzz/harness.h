// What a harness gives and gets. fuzz_NAME.c is a harness, and seeds_NAME.py makes its first inputs.
#pragma once

#include <tenon/types.h>

// Each harness defines this. It frees all that it allocates, and gets a few seconds of processor time.
void fuzz_one(const uint8_t *data, size_t size);

// A property that holds for every input.
#define HOLDS(condition) ((condition) ? (void)0 : fuzz_broken(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_broken(const char *property, const char *file, int line);

// Whether the call succeeded. A failure must have left a message of its own.
#define SUCCEEDS(call) (fuzz_forget_error(), fuzz_succeeded(call))
void fuzz_forget_error(void);
bool fuzz_succeeded(tn_status status);

// The path of a file that holds these bytes until the next call.
const char *fuzz_file(const void *data, size_t size);
// Reads every byte, for the sanitizer to see.
void fuzz_touch(const void *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
