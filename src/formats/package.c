// Opens packages, and compiles from them.
#include "formats/package.h"

#include "base/system.h"
#include "formats/package_graph.h"
#include "formats/package_options.h"
#include "frontend/builder/calls/excerpt.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/onnx/image.h"
#include "runtime/objects/graph.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(TN_PACKAGE_ALIGNMENT % ONNX_IMAGE_ALIGNMENT == 0, "a model is used in place");

static void clear_file(void *self) {
  package_file *file = self;
  free(file->allocation);
}

tn_status package_file_create(uint64_t bytes, package_file **file, uint8_t **data) {
  package_file *made = object_create(sizeof *made, clear_file, NULL);
  if (!made) return TN_ERROR_MEMORY;
  if (bytes <= SIZE_MAX - TN_PACKAGE_ALIGNMENT) made->allocation = calloc(bytes + TN_PACKAGE_ALIGNMENT, 1);
  if (!made->allocation) {
    object_release(made);
    fail(TN_ERROR_MEMORY, "the host has no memory left for a package of %" PRIu64 " bytes", bytes);
    return TN_ERROR_MEMORY;
  }
  made->data = *data = (uint8_t *)made->allocation + -(uintptr_t)made->allocation % TN_PACKAGE_ALIGNMENT;
  made->bytes = bytes;
  *file = made;
  return TN_OK;
}

// The graph may live on in pipelines, and keeps the file's bytes, but needs none after its own.
static void clear_package(void *self) {
  tn_package *package = self;
  const package_file *file = package->file;
  if (package->info.graph && !file->is_borrowed)
    memory_give_back((uint8_t *)file->data + package->graph_end, file->bytes - package->graph_end);
  object_release(package->info.graph);
  arena_free(&package->memory);
  object_release(package->file);
}

DECLARE_KIND(kernel_node)

// A built graph may hold the SPIR-V of its author's own kernels.
static tn_status refuse_kernels(const tn_graph *built) {
  const excerpt *calls = built->context;
  for (size_t i = 0; i < calls->calls.count; i++)
    if (calls->calls.items[i].kind == &kernel_node_call)
      return fail(TN_ERROR_UNSUPPORTED,
                  "layer \"%s\" is a kernel that the package brings with it, so it can be loaded only as a "
                  "trusted package. If you trust its source, give --trusted, TN_PACKAGE_TRUSTED, or "
                  "trusted=True to tenon.load",
                  calls->calls.items[i].name);
  return TN_OK;
}

static tn_status open_graph(tn_package *package, const section *stored) {
  if (package->info.graph) return fail(TN_ERROR_MODEL, "the package is damaged: it has two graphs");
  package->graph_end = stored->offset + stored->bytes;
  if (stored->kind == SECTION_BUILT) {
    TRY(graph_load_record(stored->data, stored->bytes, package->file, &package->info.graph));
    return package->info.is_trusted ? TN_OK : refuse_kernels(package->info.graph);
  }
  onnx_model *model;
  TRY(onnx_load_image(stored->data, stored->bytes, &model));
  return graph_from_onnx(model, package->file, &package->info.graph);
}

static void take_target(tn_package *package, const section *stored) {
  if (!stored->bytes || stored->data[stored->bytes - 1]) return;
  const char *strings[] = {"", "", "", ""};
  for (size_t i = 0, at = 0; i < COUNT_OF(strings) && at < stored->bytes; at += strlen(strings[i++]) + 1)
    strings[i] = (const char *)stored->data + at;
  tn_package_target_info info = {strings[0], strings[1], strings[3], strcmp(strings[2], "described") == 0,
                                 strcmp(strings[2], "tuned") == 0};
  ARRAY_PUSH(&package->memory, package->targets, (package_target){info, stored->key});
  package->info.device = info.device;
  package->info.driver = info.driver;
  package->info.is_tuned = info.is_tuned;
  package->info.target_count++;
}

static void take_cached(tn_package *package, const section *stored) {
  if (!stored->bytes) return;
  package->info.shader_count += stored->kind == SECTION_SPIRV;
  if (stored->kind == SECTION_SPIRV || stored->kind == SECTION_DRIVER)
    package->info.shader_bytes += stored->bytes;
  if (stored->kind == SECTION_WEIGHT) package->info.weight_bytes += stored->bytes;
  if (!package->info.is_trusted) return;
  blob *entry = ARENA_NEW(&package->memory, blob, 1);
  *entry = (blob){(void *)stored->data, stored->bytes};
  hash_table_set(&package->cache, stored->key, (uintptr_t)entry);
}

static tn_status read_package(void *context) {
  tn_package *package = context;
  const package_file *file = package->file;
  const package_contents *contents = &package->contents;
  TRY(format_read(file->data, file->bytes, &package->memory, &package->contents));
  package->info = (tn_package_info){file->data,
                                    file->bytes,
                                    contents->format,
                                    contents->version,
                                    "",
                                    "",
                                    .options = &package->options,
                                    .is_trusted = package->info.is_trusted};
  package->options.struct_size = sizeof package->options;
  package->cache.memory = &package->memory;
  bool has_options = false;
  for (size_t i = 0; i < contents->sections.count; i++) {
    const section *each = &contents->sections.items[i];
    switch (each->kind) {
    case SECTION_ONNX:
    case SECTION_BUILT: TRY(open_graph(package, each)); break;
    case SECTION_OPTIONS:
      if (has_options) return fail(TN_ERROR_MODEL, "the package is damaged: it has two sets of options");
      has_options = true;
      TRY(options_read((const char *)each->data, each->bytes, &package->memory, &package->options));
      break;
    case SECTION_TARGET: take_target(package, each); break;
    case SECTION_KEYS:
      if (package->targets.count) package->targets.items[package->targets.count - 1].keys = each;
      break;
    default: take_cached(package, each);
    }
  }
  return package->info.graph ? TN_OK : fail(TN_ERROR_MODEL, "the package is damaged: it has no graph");
}

tn_status package_open(package_file *file, uint32_t flags, tn_package **package) {
  tn_package *made = object_create(sizeof *made, clear_package, NULL);
  if (!made) {
    object_release(file);
    return TN_ERROR_MEMORY;
  }
  made->file = file;
  made->info.is_trusted = (flags & TN_PACKAGE_TRUSTED) && !(flags & TN_PACKAGE_UNTRUSTED);
  tn_status status = limits_guard(NULL, read_package, made);
  return OBJECT_FINISH(status, made, package);
}

static tn_status check_flags(uint32_t flags) {
  if (flags <= (TN_PACKAGE_UNTRUSTED | TN_PACKAGE_BORROW | TN_PACKAGE_TRUSTED)) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "%" PRIu32 " is not a set of tn_package_flag bits", flags);
}

// A file of another kind is refused by its start, since it may be very large. The caller releases `*file`.
static tn_status read_file(const readable_file *opened, package_file **file) {
  file_start start;
  TRY(file_read_start(opened, &start));
  TRY(format_check_start(start.data, start.bytes));
  TRY(limit_check(LIMIT_HOST_BYTES, opened->version.bytes, "it needs"));
  uint8_t *data = NULL;
  TRY(package_file_create(opened->version.bytes, file, &data));
  TRY(file_read_into(opened, 0, opened->version.bytes, data));
  return file_check_unwritten(opened);
}

tn_status tn_package_load(const char *path, uint32_t flags, tn_package **package) {
  CLEAR_RESULT(package);
  if (!path) return fail(TN_ERROR_ARGUMENT, "the package's path is NULL");
  TRY(check_flags(flags));
  readable_file opened;
  TRY(file_open(path, &opened));
  package_file *file = NULL;
  tn_status status = read_file(&opened, &file);
  file_close(&opened);
  if (status == TN_OK) return package_open(file, flags, package);
  object_release(file);
  return status;
}

tn_status tn_package_load_memory(const void *data, size_t bytes, uint32_t flags, tn_package **package) {
  CLEAR_RESULT(package);
  if (!data && bytes) return fail(TN_ERROR_ARGUMENT, "the package's data is NULL");
  TRY(check_flags(flags));
  bool borrows = flags & TN_PACKAGE_BORROW;
  if (borrows && (uintptr_t)data % TN_PACKAGE_ALIGNMENT)
    return fail(TN_ERROR_ARGUMENT, "borrowed memory must be aligned to %d bytes", TN_PACKAGE_ALIGNMENT);
  package_file *file = NULL;
  uint8_t *copy = NULL;
  TRY(package_file_create(borrows ? 0 : bytes, &file, &copy));
  file->bytes = bytes;
  file->is_borrowed = borrows;
  if (borrows)
    file->data = data;
  else if (bytes)
    memcpy(copy, data, bytes);
  return package_open(file, flags, package);
}

tn_status tn_package_save(const tn_package *package, const char *path) {
  TRY(object_check(package, "package"));
  if (!path) return fail(TN_ERROR_ARGUMENT, "the package's path is NULL");
  return file_write(path, package->file->data, package->file->bytes);
}

void tn_package_retain(tn_package *package) { object_retain(package); }
void tn_package_release(tn_package *package) { object_release(package); }

const tn_package_info *tn_package_get_info(const tn_package *package) {
  return object_check(package, "package") == TN_OK ? &package->info : NULL;
}

const tn_package_target_info *tn_package_target(const tn_package *package, size_t index) {
  if (!tn_package_get_info(package) || index_check(index, package->targets.count, "target") != TN_OK)
    return NULL;
  return &package->targets.items[index].info;
}
