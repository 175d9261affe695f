// Reading files whole, and writing them whole or not at all. A failure ends the process.
#pragma once

#include "base/common/paths.h"
#include "support/support.h"

typedef struct file_bytes {
  const char *path;
  uint8_t *data; // followed by a zero byte; the caller frees it
  size_t size;
} file_bytes;

// Reads pipes too.
file_bytes read_file(const char *path);
bool starts_with(const file_bytes *file, const char *magic);
// False for anything but a plain file, since a pipe can be read only once. The magic has up to 16 bytes.
bool file_starts_with(const char *path, const char *magic);
bool path_exists(const char *path);
bool is_folder(const char *path);
// Makes the missing parents too.
void make_folder(const char *path);
// The same for the folder that a file is to be in.
void make_folder_of(const char *path);
void remove_file(const char *path);

// No draft replaces a file that the command reads, by any of its names. read_file protects each that it is
// given, and this is for those that are read later, or by the library. All three take NULL.
void protect_file(const char *path);
// The path by which the file was protected; NULL if it is not.
const char *protected_as(const char *path);
// As a draft does, for refusing before the long part of a command.
void refuse_if_protected(const char *path);

// A file that is written under another name. If the process quits first, it is removed.
FILE *draft_open(const char *path);
// Ends the latest draft.
void draft_close(void);
// Gives every draft its real name. All of them are closed.
void drafts_publish(void);
// With no wait until the disk has the names, so a power cut may leave the old files. For many small ones.
void drafts_publish_quickly(void);
void drafts_discard(void);
// Only takes their names away, for a process that is about to end. A signal handler may call it, and so may a
// thread while others write.
void drafts_unlink(void);
