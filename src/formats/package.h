// What lies behind tn_package.
#pragma once

#include "base/file.h"
#include "formats/package_format.h"
#include "runtime/objects/device.h"

#include <tenon/package.h>

// The bytes of a package, which its graph keeps alive.
typedef struct package_file {
  object base;
  const uint8_t *data;
  size_t bytes;
  void *allocation;
  bool is_borrowed;
} package_file;

// Aligned and zeroed, for the caller to fill through `data`.
tn_status package_file_create(uint64_t bytes, package_file **file, uint8_t **data);
// Takes the caller's reference to `file`.
tn_status package_open(package_file *file, uint32_t flags, tn_package **package);
// Equal where a package's tuning results hold.
hash128 package_target_key(const tn_device *device);
