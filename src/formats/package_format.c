#include "formats/package_format.h"

#include "base/number.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <tenon/package.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define SECTION_BINDS 1U
// The checksum is of the blocks' checksums, so that threads can share the work.
#define BLOCK_BYTES ((size_t)1 << 20)
#define BLOCKS_PER_THREAD 16
#define MOST_THREADS 8

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Packages are little-endian, and are used in place"
#endif

typedef struct file_header {
  char magic[8];
  uint32_t format, section_count;
  uint64_t bytes;
  char version[40];
} file_header;

typedef struct table_row {
  char kind[8];
  uint64_t flags, offset, bytes;
  hash128 key;
} table_row;

_Static_assert(sizeof(file_header) == 64 && sizeof(table_row) == 48, "the format has no padding");

static const char kind_names[SECTION_KIND_COUNT][8] = {"onnx",  "built",  "options", "target", "keys",
                                                       "spirv", "driver", "weight",  "timing"};

typedef struct summing {
  const uint8_t *data;
  size_t bytes;
  uint64_t *sums;
} summing;

static void sum_blocks(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  const summing *job = context;
  for (int64_t block = begin; block < end; block++) {
    size_t start = (size_t)block * BLOCK_BYTES;
    job->sums[block] = XXH3_64bits(job->data + start, min_i64(BLOCK_BYTES, job->bytes - start));
  }
}

static uint64_t checksum(const uint8_t *data, size_t bytes, arena *memory) {
  int64_t blocks = divide_up(bytes, BLOCK_BYTES);
  summing job = {data, bytes, ARENA_NEW(memory, uint64_t, blocks)};
  thread_pool *threads = NULL; // without them it only takes longer
  int wanted = (int)min_i64(blocks / BLOCKS_PER_THREAD, MOST_THREADS);
  if (wanted > 1) (void)thread_pool_create(wanted, &threads);
  parallel_for(threads, blocks, 1, sum_blocks, &job);
  thread_pool_destroy(threads);
  return XXH3_64bits(job.sums, blocks * sizeof *job.sums);
}

bool format_is_package(const void *data, size_t bytes) {
  return bytes >= sizeof TN_PACKAGE_MAGIC - 1 &&
         memcmp(data, TN_PACKAGE_MAGIC, sizeof TN_PACKAGE_MAGIC - 1) == 0;
}

tn_status format_check_start(const void *data, size_t bytes) {
  if (format_is_package(data, bytes)) return TN_OK;
  return fail(TN_ERROR_MODEL, "this is not a Tenon package. Make one with \"tenon compile\".");
}

static tn_status damaged(const char *how) {
  return fail(TN_ERROR_MODEL, "the package is damaged: %s. Copy it again, or compile it again.", how);
}

// A field from the file, safe to show.
static const char *field_text(arena *memory, const char *field, size_t room) {
  char *shown = arena_format(memory, "%.*s", (int)room, field);
  for (char *at = shown; *at; at++)
    if (*at < ' ' || *at > '~') *at = '?';
  return shown;
}

static tn_status check_file(const uint8_t *file, size_t bytes, arena *memory, file_header *header) {
  TRY(format_check_start(file, bytes));
  uint64_t sum;
  if (bytes < sizeof *header + sizeof sum) return damaged("it is cut off");
  memcpy(header, file, sizeof *header);
  if (header->format > PACKAGE_FORMAT)
    return fail(TN_ERROR_UNSUPPORTED,
                "the package has format %" PRIu32 ", from Tenon %s, which is newer than Tenon %s can read. "
                "Update Tenon, or compile the model again.",
                header->format, field_text(memory, header->version, sizeof header->version), tn_version());
  if (header->bytes != bytes)
    return damaged(arena_format(memory, "it has %zu bytes, and should have %" PRIu64, bytes, header->bytes));
  size_t body = bytes - sizeof sum;
  memcpy(&sum, file + body, sizeof sum);
  if (sum != checksum(file, body, memory)) return damaged("its checksum is wrong");
  if (!header->format || header->section_count > (body - sizeof *header) / sizeof(table_row))
    return damaged("its header is wrong");
  return TN_OK;
}

tn_status format_read(const uint8_t *file, size_t bytes, arena *memory, package_contents *contents) {
  file_header header = {0};
  TRY(check_file(file, bytes, memory, &header));
  *contents = (package_contents){header.format, field_text(memory, header.version, sizeof header.version)};
  size_t body = bytes - sizeof(uint64_t), end = sizeof header + header.section_count * sizeof(table_row);
  for (size_t i = 0; i < header.section_count; i++) {
    table_row row;
    memcpy(&row, file + sizeof header + i * sizeof row, sizeof row);
    if (row.offset % TN_PACKAGE_ALIGNMENT || row.offset < end || row.offset > body ||
        row.bytes > body - row.offset)
      return damaged("a section is out of place");
    end = row.offset + row.bytes;
    section found = {0, row.key, file + row.offset, row.bytes, row.offset};
    while (found.kind < SECTION_KIND_COUNT && memcmp(row.kind, kind_names[found.kind], sizeof row.kind) != 0)
      found.kind++;
    if (found.kind < SECTION_KIND_COUNT)
      ARRAY_PUSH(memory, contents->sections, found);
    else if (row.flags & SECTION_BINDS)
      return fail(TN_ERROR_UNSUPPORTED,
                  "the package has a section \"%s\", from Tenon %s, which is newer than Tenon %s can read. "
                  "Update Tenon, or compile the model again.",
                  field_text(memory, row.kind, sizeof row.kind), contents->version, tn_version());
  }
  return TN_OK;
}

uint64_t format_lay_out(package_contents *contents) {
  uint64_t end = sizeof(file_header) + contents->sections.count * sizeof(table_row);
  for (size_t i = 0; i < contents->sections.count; i++) {
    section *each = &contents->sections.items[i];
    each->offset = round_up(end, TN_PACKAGE_ALIGNMENT);
    end = each->offset + each->bytes;
  }
  return end + sizeof(uint64_t);
}

void format_seal(const package_contents *contents, uint8_t *file, size_t bytes, arena *memory) {
  file_header header = {.format = PACKAGE_FORMAT, (uint32_t)contents->sections.count, bytes};
  memcpy(header.magic, TN_PACKAGE_MAGIC, sizeof header.magic);
  snprintf(header.version, sizeof header.version, "%s", tn_version());
  memcpy(file, &header, sizeof header);
  for (size_t i = 0; i < contents->sections.count; i++) {
    const section *each = &contents->sections.items[i];
    table_row row = {
        .flags = each->kind < SECTION_TARGET ? SECTION_BINDS : 0, each->offset, each->bytes, each->key};
    memcpy(row.kind, kind_names[each->kind], sizeof row.kind);
    memcpy(file + sizeof header + i * sizeof row, &row, sizeof row);
  }
  uint64_t sum = checksum(file, bytes - sizeof sum, memory);
  memcpy(file + bytes - sizeof sum, &sum, sizeof sum);
}
