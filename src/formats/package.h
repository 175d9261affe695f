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

typedef struct package_target {
  tn_package_target_info info;
  hash128 key;
  const section *keys; // of its cache entries; NULL means all that the package has
} package_target;

struct tn_package {
  object base;
  package_file *file;
  arena memory;
  package_contents contents;
  tn_package_info info;
  tn_compile_desc options;
  ARRAY(package_target) targets;
  hash_table cache; // of blobs; empty unless it is trusted
  size_t graph_end; // in the file
};

// Aligned and zeroed, for the caller to fill through `data`.
tn_status package_file_create(uint64_t bytes, package_file **file, uint8_t **data);
// Takes the caller's reference to `file`.
tn_status package_open(package_file *file, uint32_t flags, tn_package **package);
// Equal where a package's tuning results hold.
hash128 package_target_key(const tn_device *device);
bool package_has_descriptions(const tn_package *package);
// Unless the options have their own.
void package_add_widenings(const tn_package *package, tn_compile_desc *options);
// Lets the device's compiles find the package's cache, until disk_cache_recall.
cache_loan *package_lend(const tn_package *package, tn_device *device);
