// Changes a package by its structure, since nearly any change to its bytes alone fails the first check.
#pragma once

#include "base/arena.h"

// A copy with the right size and checksum, aligned for use in place. The caller frees it.
uint8_t *package_repaired(const uint8_t *data, size_t size);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
// The new size, or 0 if the package has to be changed as plain bytes.
size_t package_mutate(uint8_t *data, size_t size, size_t most, uint64_t seed);
// Missing where a corpus is only replayed.
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
