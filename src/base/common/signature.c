#include "base/common/signature.h"

#include <string.h>
#include <strings.h>

#define AT(offset, bytes) (offset), (bytes), sizeof(bytes) - 1
#define FROM_LFS "Fetch the file itself with \"git lfs pull\""
#define FROM_PAGE "Download the raw file, not its page"
#define FROM_TORCH "Export it with torch.onnx.export"
#define NO_MODEL "Give the model's file"
#define AS_IMAGE "Save it as PNG or JPEG"
#define AS_ARRAY "Save each tensor with numpy.save"
#define PICKLE "a Python pickle or a PyTorch checkpoint", FROM_TORCH, AS_ARRAY

static const struct {
  size_t offset;
  const char *bytes;
  size_t length;
  file_kind kind;
} signatures[] = {
    {AT(0, "version https://git-lfs"), {"a Git LFS pointer", FROM_LFS, FROM_LFS, true}},
    {AT(0, ZIP_MAGIC),
     {"a zip archive or a PyTorch checkpoint", "Unpack it, or export it with torch.onnx.export"}},
    {AT(0, "\x80\x02"), {PICKLE}},
    {AT(0, "\x80\x03"), {PICKLE}},
    {AT(0, "\x80\x04"), {PICKLE}},
    {AT(0, "\x80\x05"), {PICKLE}},
    {AT(4, "\0\0\0\0{\""),
     {"a safetensors file", "It has weights but no graph. Export the model to ONNX", AS_ARRAY}},
    {AT(0, "GGUF"), {"a GGUF file", "Export the model to ONNX"}},
    {AT(4, "TFL3"), {"a TensorFlow Lite model", "Convert it to ONNX"}},
    {AT(4, "ORTM"), {"a model in ONNX Runtime's own format", "Use the .onnx file that it was made from"}},
    {AT(0, "\x89HDF"), {"an HDF5 or Keras file", "Convert it to ONNX", AS_ARRAY}},
    {AT(0, "\x1f\x8b"), {"a gzip archive", "Unpack it first", "Unpack it first"}},
    {AT(0, NPY_MAGIC), {"a NumPy array", NO_MODEL}},
    {AT(0, PNG_MAGIC), {"a PNG image", NO_MODEL}},
    {AT(0, JPEG_MAGIC), {"a JPEG image", NO_MODEL}},
    {AT(8, "WEBP"), {"a WebP image", NULL, AS_IMAGE}},
    {AT(0, "GIF8"), {"a GIF image", NULL, AS_IMAGE}},
    {AT(0, "BM"), {"a BMP image", NULL, AS_IMAGE}},
    {AT(0, "II*\0"), {"a TIFF image", NULL, AS_IMAGE}},
    {AT(0, "MM\0*"), {"a TIFF image", NULL, AS_IMAGE}},
    {AT(4, "ftyphei"), {"a HEIC image", NULL, AS_IMAGE}},
    {AT(4, "ftypavi"), {"an AVIF image", NULL, AS_IMAGE}},
    {AT(4, "ftyp"), {"a video or a HEIF image", NULL, AS_IMAGE}},
};

// Weights may start with any byte, and a vocabulary with "<s>", so only a whole word makes a file a page.
static bool starts_with_tag(const uint8_t *data, size_t bytes, const char *tag) {
  size_t at = 0;
  while (at < bytes && data[at] && strchr(" \t\r\n\xEF\xBB\xBF", data[at])) at++;
  return bytes - at >= strlen(tag) && strncasecmp((const char *)data + at, tag, strlen(tag)) == 0;
}

file_kind file_kind_of(const uint8_t *data, size_t bytes) {
  for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++)
    if (bytes >= signatures[i].offset + signatures[i].length &&
        memcmp(data + signatures[i].offset, signatures[i].bytes, signatures[i].length) == 0)
      return signatures[i].kind;
  if (starts_with_tag(data, bytes, "<!doctype html") || starts_with_tag(data, bytes, "<html"))
    return (file_kind){"an HTML page", FROM_PAGE, FROM_PAGE, true};
  return (file_kind){0};
}
