// The layout of a .tenon file, which docs/packages.md specifies. Every later release must read it.
#pragma once

#include "base/hash.h"
#include "base/thread.h"

#define PACKAGE_FORMAT 2

typedef enum section_kind {
  SECTION_ONNX,
  SECTION_BUILT,
  SECTION_OPTIONS,
  // Those from here on may be ignored.
  SECTION_TARGET,
  SECTION_KEYS,
  SECTION_SPIRV,
  SECTION_DRIVER,
  SECTION_WEIGHT,
  SECTION_TIMING,
  SECTION_KIND_COUNT
} section_kind;

typedef struct section {
  section_kind kind;
  hash128 key;
  const uint8_t *data;
  uint64_t bytes, offset;
} section;

typedef struct package_contents {
  uint32_t format;
  const char *version;
  ARRAY(section) sections; // those of known kinds
} package_contents;

bool format_is_package(const void *data, size_t bytes);
// Fails unless it is one.
tn_status format_check_start(const void *data, size_t bytes);
// Checks the whole file. Needs an arena guard.
tn_status format_read(const uint8_t *file, size_t bytes, arena *memory, package_contents *contents);

// Gives each section its offset, and returns the size of the file.
uint64_t format_lay_out(package_contents *contents);
// Adds the header, the table and the checksum to a file that is zero but for its sections' data. Needs an
// arena guard.
void format_seal(const package_contents *contents, uint8_t *file, size_t bytes, arena *memory);
