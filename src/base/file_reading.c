// The part of reading files that is the same on every system.
#include "base/file.h"
#include "base/jobs.h"
#include "base/number.h"
#include "base/system.h"

#include <string.h>

#define BLOCK_BYTES ((size_t)2 << 20)
#define BLOCKS_PER_THREAD 2
#define MOST_THREADS 8
#define ALIGNMENT 64

static tn_status changed(void) {
  return fail(TN_ERROR_FILE, "it was written while it was being read. Load it again when it is complete");
}

tn_status file_check_unwritten(const readable_file *file) {
  file_version now;
  TRY(file_get_version(file, &now));
  return memcmp(&now, &file->version, sizeof now) == 0 ? TN_OK : changed();
}

tn_status file_check_version(const char *path, file_version version) {
  readable_file file;
  TRY(file_open(path, &file));
  bool is_same = memcmp(&file.version, &version, sizeof version) == 0;
  file_close(&file);
  return is_same ? TN_OK : changed();
}

typedef struct range {
  const readable_file *file;
  uint64_t offset;
  size_t bytes;
  uint8_t *into;
} range;

static tn_status read_block(void *context, size_t index, int worker) {
  (void)worker;
  const range *r = context;
  size_t at = index * BLOCK_BYTES, end = at + (size_t)min_i64(BLOCK_BYTES, (int64_t)(r->bytes - at));
  for (size_t done; at < end; at += done) {
    TRY(file_read_some(r->file, r->offset + at, end - at, r->into + at, &done));
    if (!done) return changed();
  }
  return TN_OK;
}

tn_status file_read_into(const readable_file *file, uint64_t offset, size_t bytes, void *into) {
  range whole = {file, offset, bytes, into};
  if (bytes <= BLOCK_BYTES) return read_block(&whole, 0, 0);
  memory_expect_filling(into, bytes);
  int64_t blocks = divide_up((int64_t)bytes, BLOCK_BYTES);
  thread_pool *threads = NULL; // without them it only takes longer
  int wanted = (int)min_i64(blocks / BLOCKS_PER_THREAD, MOST_THREADS);
  if (wanted > 1) (void)thread_pool_create(wanted, &threads);
  tn_status status = jobs_run(threads, (size_t)blocks, read_block, &whole);
  thread_pool_destroy(threads);
  return status;
}

tn_status file_read(const readable_file *file, uint64_t offset, size_t bytes, arena *memory,
                    byte_span *part) {
  uint8_t *into = arena_alloc(memory, bytes + ALIGNMENT, 1);
  into += -(uintptr_t)into % ALIGNMENT;
  *part = (byte_span){into, bytes};
  return file_read_into(file, offset, bytes, into);
}

tn_status file_read_start(const readable_file *file, file_start *start) {
  start->bytes = (size_t)min_i64(sizeof start->data, (int64_t)file->version.bytes);
  return file_read_into(file, 0, start->bytes, start->data);
}
