#include "formats/npz.h"
#include "formats/npy.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <stdlib.h>
#include <string.h>
#include <zip.h>

// Deflate can shrink nothing by more than this.
enum { MOST_GROWTH = 1032 };

static _Noreturn void damaged(const file_bytes *file, const char *cause) {
  quit(EXIT_BAD_INPUT, "%s: this zip archive is damaged: %s", file->path, cause);
}

static void close_archive(void *archive) { zip_discard(archive); }

// It is guarded until end_archive.
static zip_t *begin_archive(const file_bytes *file) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t *source = zip_source_buffer_create(file->data, file->size, 0, &error);
  zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
  if (!archive) {
    zip_source_free(source);
    if (zip_error_code_zip(&error) == ZIP_ER_MEMORY) out_of_memory();
    const char *cause = text_of("it is cut off, or its directory is wrong (%s)", zip_error_strerror(&error));
    zip_error_fini(&error);
    damaged(file, cause);
  }
  guard(close_archive, archive);
  return archive;
}

static void end_archive(zip_t *archive) {
  unguard();
  zip_discard(archive);
}

static zip_stat_t describe(const file_bytes *file, zip_t *archive, uint64_t place) {
  zip_stat_t entry;
  if (zip_stat_index(archive, place, ZIP_FL_ENC_RAW, &entry) != 0 || !entry.name)
    damaged(file, zip_strerror(archive));
  if (entry.encryption_method != ZIP_EM_NONE)
    quit(EXIT_BAD_INPUT, "%s is an encrypted zip archive. Unpack it first.", file->path);
  return entry;
}

static bool ends_with(const char *text, const char *end) {
  return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

npz_index npz_list(const file_bytes *file) {
  zip_t *archive = begin_archive(file);
  size_t count = (size_t)zip_get_num_entries(archive, 0);
  npz_index index = {keep(count, sizeof *index.members)};
  for (size_t i = 0; i < count; i++) {
    const char *name = describe(file, archive, i).name;
    if (ends_with(name, "/data.pkl"))
      quit(EXIT_BAD_INPUT, "%s is a PyTorch file. Save each tensor with numpy.save.", file->path);
    if (ends_with(name, ".npy"))
      index.members[index.count++] =
          (npz_member){text_of("%.*s", (int)(strlen(name) - strlen(".npy")), name), i};
  }
  end_archive(archive);
  if (!index.count)
    quit(EXIT_BAD_INPUT, "%s is a zip archive with no .npy file. Unpack it first.", file->path);
  return index;
}

const npz_member *npz_find(npz_index index, const char *name) {
  for (size_t i = 0; i < index.count; i++)
    if (strcmp(index.members[i].name, name) == 0) return &index.members[i];
  return NULL;
}

// Returns libzip's number for the error. Only a read at the end compares the checksum.
static int unpack(zip_t *archive, uint64_t place, const file_bytes *to) {
  zip_file_t *packed = zip_fopen_index(archive, place, 0);
  if (!packed) return zip_error_code_zip(zip_get_error(archive));
  bool is_whole =
      zip_fread(packed, to->data, to->size) == (zip_int64_t)to->size && zip_fread(packed, &(char){0}, 1) == 0;
  int error = zip_fclose(packed);
  return error || is_whole ? error : ZIP_ER_CRC;
}

array npz_read(const file_bytes *file, const npz_member *member) {
  zip_t *archive = begin_archive(file);
  zip_stat_t entry = describe(file, archive, member->place);
  bool is_stored = entry.comp_method == ZIP_CM_STORE;
  if (!is_stored && entry.comp_method != ZIP_CM_DEFLATE)
    quit(EXIT_BAD_INPUT, "%s is compressed in a way that NumPy does not use. Unpack it first.", file->path);
  if (entry.comp_size > file->size ||
      (is_stored ? entry.size != entry.comp_size : entry.size / MOST_GROWTH > entry.comp_size))
    damaged(file, text_of("\"%s\" has a size that it can't have", member->name));
  require_within("host_bytes", entry.size, file->path);
  file_bytes npy = {text_of("%s, array \"%s\"", file->path, member->name), allocate(entry.size + 1, 1),
                    entry.size};
  int error = unpack(archive, member->place, &npy);
  end_archive(archive);
  guard(free, npy.data);
  if (error == ZIP_ER_MEMORY) out_of_memory();
  if (error == ZIP_ER_EOF || error == ZIP_ER_INVAL) damaged(file, "a part of it lies past its end");
  if (error || !starts_with(&npy, NPY_MAGIC))
    damaged(file, text_of("\"%s\" is not as it was written", member->name));
  array values = npy_read(&npy);
  unguard();
  free(npy.data);
  return values;
}
