#include "formats/npz.h"
#include "formats/npy.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

// The records of a zip file, as PKWARE's APPNOTE lays them out.
enum { END_MARK = 0x06054b50, END_BYTES = 22, END_COUNT = 10, END_DIRECTORY = 16 };
enum {
  LOCATOR_MARK = 0x07064b50,
  LOCATOR_BYTES = 20,
  LOCATOR_END = 8,
  END64_COUNT = 32,
  END64_DIRECTORY = 48
};
enum { ENTRY_MARK = 0x02014b50, ENTRY_BYTES = 46, ENTRY_FLAGS = 8, ENTRY_METHOD = 10, ENTRY_CHECKSUM = 16 };
enum { ENTRY_STORED = 20, ENTRY_SIZE = 24, ENTRY_LENGTHS = 28, ENTRY_OFFSET = 42 };
enum { LOCAL_BYTES = 30, LOCAL_LENGTHS = 26, ZIP64_EXTRA = 1, ENCRYPTED = 1, STORED = 0 };
// Deflate can shrink nothing by more than this.
enum { MOST_GROWTH = 1032 };

static _Noreturn void damaged(const file_bytes *file, const char *cause) {
  quit(EXIT_BAD_INPUT, "%s: this zip archive is damaged: %s", file->path, cause);
}

static const uint8_t *bytes_at(const file_bytes *file, uint64_t at, uint64_t bytes) {
  if (at > file->size || bytes > file->size - at) damaged(file, "a part of it lies past its end");
  return file->data + at;
}

static uint64_t number_at(const file_bytes *file, uint64_t at, size_t bytes) {
  const uint8_t *digits = bytes_at(file, at, bytes);
  uint64_t number = 0;
  while (bytes--) number = number << 8 | digits[bytes];
  return number;
}

// Returns where the entries start.
static uint64_t find_directory(const file_bytes *file, uint64_t *count) {
  size_t end = file->size;
  while (end >= END_BYTES && number_at(file, end - END_BYTES, 4) != END_MARK) end--;
  if (end < END_BYTES) damaged(file, "it is cut off");
  end -= END_BYTES;
  if (end < LOCATOR_BYTES || number_at(file, end - LOCATOR_BYTES, 4) != LOCATOR_MARK) {
    *count = number_at(file, end + END_COUNT, 2);
    return number_at(file, end + END_DIRECTORY, 4);
  }
  uint64_t end64 = number_at(file, end - LOCATOR_BYTES + LOCATOR_END, 8);
  bytes_at(file, end64, END64_DIRECTORY);
  *count = number_at(file, end64 + END64_COUNT, 8);
  return number_at(file, end64 + END64_DIRECTORY, 8);
}

// A number that does not fit 32 bits is among the extras.
static void widen(const file_bytes *file, uint64_t at, uint64_t end, npz_member *member) {
  while (at < end && number_at(file, at, 2) != ZIP64_EXTRA) at += 4 + number_at(file, at + 2, 2);
  uint64_t *numbers[] = {&member->bytes, &member->stored_bytes, &member->offset}, next = at + 4;
  for (size_t i = 0; at < end && i < COUNT_OF(numbers); i++) {
    if (*numbers[i] != UINT32_MAX) continue;
    *numbers[i] = number_at(file, next, 8);
    next += 8;
  }
}

// Moves `at` to the next entry.
static npz_member read_entry(const file_bytes *file, uint64_t *at) {
  uint64_t entry = *at;
  if (number_at(file, entry, 4) != ENTRY_MARK) damaged(file, "its directory is not where it should be");
  if (number_at(file, entry + ENTRY_FLAGS, 2) & ENCRYPTED)
    quit(EXIT_BAD_INPUT, "%s is an encrypted zip archive. Unpack it first.", file->path);
  uint64_t length = number_at(file, entry + ENTRY_LENGTHS, 2), extras = entry + ENTRY_BYTES + length;
  uint64_t comment = extras + number_at(file, entry + ENTRY_LENGTHS + 2, 2);
  npz_member member = {text_of("%.*s", (int)length, bytes_at(file, entry + ENTRY_BYTES, length)),
                       number_at(file, entry + ENTRY_OFFSET, 4),
                       number_at(file, entry + ENTRY_STORED, 4),
                       number_at(file, entry + ENTRY_SIZE, 4),
                       (uint32_t)number_at(file, entry + ENTRY_CHECKSUM, 4),
                       (uint32_t)number_at(file, entry + ENTRY_METHOD, 2)};
  widen(file, extras, comment, &member);
  *at = comment + number_at(file, entry + ENTRY_LENGTHS + 4, 2);
  return member;
}

static bool ends_with(const char *text, const char *end) {
  return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

npz_index npz_list(const file_bytes *file) {
  uint64_t count, at = find_directory(file, &count);
  if (count > file->size / ENTRY_BYTES) damaged(file, "it lists more files than it has room for");
  npz_index index = {keep(count, sizeof *index.members)};
  for (uint64_t i = 0; i < count; i++) {
    npz_member member = read_entry(file, &at);
    if (ends_with(member.name, "/data.pkl"))
      quit(EXIT_BAD_INPUT, "%s is a PyTorch file. Save each tensor with numpy.save.", file->path);
    if (!ends_with(member.name, ".npy")) continue;
    member.name = text_of("%.*s", (int)(strlen(member.name) - strlen(".npy")), member.name);
    index.members[index.count++] = member;
  }
  if (!index.count)
    quit(EXIT_BAD_INPUT, "%s is a zip archive with no .npy file. Unpack it first.", file->path);
  return index;
}

const npz_member *npz_find(npz_index index, const char *name) {
  for (size_t i = 0; i < index.count; i++)
    if (strcmp(index.members[i].name, name) == 0) return &index.members[i];
  return NULL;
}

// zlib counts in 32 bits.
static uInt portion(uint64_t left) { return left < UINT32_MAX ? (uInt)left : UINT32_MAX; }

static bool inflate_all(const uint8_t *from, uint64_t stored_bytes, const file_bytes *to) {
  z_stream stream = {.next_in = (Bytef *)from, .next_out = to->data};
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK) {
    stream.avail_in = portion(stored_bytes - (uint64_t)(stream.next_in - from));
    stream.avail_out = portion(to->size - (size_t)(stream.next_out - to->data));
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status == Z_MEM_ERROR) quit(EXIT_SYSTEM, "the host has no memory left");
  return status == Z_STREAM_END && stream.next_out == to->data + to->size;
}

array npz_read(const file_bytes *file, const npz_member *member) {
  bytes_at(file, member->offset, LOCAL_BYTES);
  uint64_t lengths = member->offset + LOCAL_LENGTHS;
  uint64_t start =
      member->offset + LOCAL_BYTES + number_at(file, lengths, 2) + number_at(file, lengths + 2, 2);
  const uint8_t *stored = bytes_at(file, start, member->stored_bytes);
  if (member->method != STORED && member->method != Z_DEFLATED)
    quit(EXIT_BAD_INPUT, "%s is compressed in a way that NumPy does not use. Unpack it first.", file->path);
  if (member->method == STORED ? member->bytes != member->stored_bytes
                               : member->bytes / MOST_GROWTH > member->stored_bytes)
    damaged(file, text_of("\"%s\" has a size that it can't have", member->name));
  require_within("host_bytes", member->bytes, file->path);
  file_bytes npy = {text_of("%s, array \"%s\"", file->path, member->name), allocate(member->bytes + 1, 1),
                    member->bytes};
  guard(free, npy.data);
  if (member->method == STORED) memcpy(npy.data, stored, npy.size);
  bool is_whole = member->method == STORED || inflate_all(stored, member->stored_bytes, &npy);
  if (!is_whole || crc32_z(0, npy.data, npy.size) != member->checksum || !starts_with(&npy, NPY_MAGIC))
    damaged(file, text_of("\"%s\" is not as it was written", member->name));
  array values = npy_read(&npy);
  unguard();
  free(npy.data);
  return values;
}
