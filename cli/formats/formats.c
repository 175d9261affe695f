#include "formats/formats.h"

#include <string.h>
#include <strings.h>

#define SIGNATURE(offset, bytes) offset, bytes, sizeof(bytes) - 1
#define AS_IMAGE "Save it as PNG or JPEG"
#define AS_ARRAY "Save each tensor with numpy.save"

static const struct {
  size_t offset;
  const char *bytes;
  size_t length;
  const char *what, *advice;
} formats[] = {
    {SIGNATURE(8, "WEBP"), "a WebP image", AS_IMAGE},
    {SIGNATURE(0, "GIF8"), "a GIF image", AS_IMAGE},
    {SIGNATURE(0, "BM"), "a BMP image", AS_IMAGE},
    {SIGNATURE(0, "II*\0"), "a TIFF image", AS_IMAGE},
    {SIGNATURE(0, "MM\0*"), "a TIFF image", AS_IMAGE},
    {SIGNATURE(4, "ftyphei"), "a HEIC image", AS_IMAGE},
    {SIGNATURE(4, "ftypavi"), "an AVIF image", AS_IMAGE},
    {SIGNATURE(4, "ftyp"), "a video or a HEIF image", AS_IMAGE},
    {SIGNATURE(0, "\x80\x02"), "a Python pickle or a PyTorch file", AS_ARRAY},
    {SIGNATURE(0, "\x80\x03"), "a Python pickle", AS_ARRAY},
    {SIGNATURE(0, "\x80\x04"), "a Python pickle", AS_ARRAY},
    {SIGNATURE(0, "\x80\x05"), "a Python pickle", AS_ARRAY},
    {SIGNATURE(4, "\0\0\0\0{\""), "a safetensors file", AS_ARRAY},
    {SIGNATURE(0, "\x89HDF"), "an HDF5 file", AS_ARRAY},
    {SIGNATURE(0, "\x1f\x8b"), "a gzip archive", "Unpack it first"},
};

// A vocabulary may start with "<s>", so a bracket alone does not make a file a page.
static bool is_page(const file_bytes *file) {
  const char *text = (const char *)file->data;
  text += strspn(text, " \t\r\n\xEF\xBB\xBF");
  return strncasecmp(text, "<!doctype html", strlen("<!doctype html")) == 0 ||
         strncasecmp(text, "<html", strlen("<html")) == 0;
}

void refuse_stand_in(const file_bytes *file) {
  if (starts_with(file, "version https://git-lfs"))
    quit(EXIT_BAD_INPUT, "%s is a Git LFS pointer. Fetch the file itself with \"git lfs pull\".", file->path);
  if (is_page(file))
    quit(EXIT_BAD_INPUT, "%s is an HTML page, as a failed download leaves. Fetch the file itself.",
         file->path);
}

void refuse_other_format(const file_bytes *file) {
  for (size_t i = 0; i < COUNT_OF(formats); i++)
    if (file->size >= formats[i].offset + formats[i].length &&
        memcmp(file->data + formats[i].offset, formats[i].bytes, formats[i].length) == 0)
      quit(EXIT_BAD_INPUT, "%s is %s. %s.", file->path, formats[i].what, formats[i].advice);
}
