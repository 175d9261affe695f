#include "base/common/signature.h"

#include <string.h>
#include <strings.h>

#define AT(offset, bytes) {(offset), (bytes), sizeof(bytes) - 1}
#define FROM_LFS "Fetch the file itself with \"git lfs pull\""
#define FROM_PAGE "Download the raw file, not its page"
#define FROM_TORCH "Export it with torch.onnx.export"
#define NO_MODEL "Give the model's file"
#define AS_IMAGE "Save it as PNG or JPEG"
#define AS_FLOATS "Save it as a TIFF file of floats"
#define AS_FRAMES "Run a clip with \"tenon video\", or save its frames as images"
#define AS_ARRAY "Save each tensor with numpy.save"
#define AS_SAMPLES "Save its samples with numpy.save"
#define ARCHIVE(name) {name " archive", "Unpack it first", "Unpack it first"}
#define READABLE(name, format) {name " image", NO_MODEL, .image = (format)}
#define BITMAP(header_bytes) {AT(0, "BM"), READABLE("a BMP", IMAGE_BMP), AT(14, header_bytes "\0\0\0")}
#define PICKLE "a Python pickle or a PyTorch checkpoint", FROM_TORCH, AS_ARRAY

typedef struct mark {
  size_t offset;
  const char *bytes;
  size_t length;
} mark;

static const struct {
  mark first;
  file_kind kind;
  mark second; // where the first is too common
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
    {AT(0, "ftrt"), {"a TensorRT engine", "Use the .onnx file that it was made from"}},
    {AT(0, "7767517"), {"an ncnn model", "Use the .onnx file that it was made from"}},
    {AT(0, "\x1f\x8b"), ARCHIVE("a gzip")},
    {AT(0, "BZh"), ARCHIVE("a bzip2"), AT(4, "1AY&SY")},
    {AT(0, "\3757zXZ"), ARCHIVE("an xz")},
    {AT(0, "\x28\xB5\x2F\xFD"), ARCHIVE("a Zstandard")},
    {AT(0, "7z\xBC\xAF"), ARCHIVE("a 7-Zip")},
    {AT(0, "Rar!"), ARCHIVE("a RAR")},
    {AT(0, NPY_MAGIC), {"a NumPy array", NO_MODEL}},
    {AT(0, "\x89PNG"), READABLE("a PNG", IMAGE_PNG)},
    {AT(0, "\xFF\xD8\xFF"), READABLE("a JPEG", IMAGE_JPEG)},
    {AT(0, "RIFF"), READABLE("a WebP", IMAGE_WEBP), AT(8, "WEBP")},
    {AT(0, "GIF8"), READABLE("a GIF", IMAGE_GIF)},
    BITMAP("\x0C"),
    BITMAP("\x28"),
    BITMAP("\x34"),
    BITMAP("\x38"),
    BITMAP("\x40"),
    BITMAP("\x6C"),
    BITMAP("\x7C"),
    {AT(0, "II*\0"), READABLE("a TIFF", IMAGE_TIFF)},
    {AT(0, "MM\0*"), READABLE("a TIFF", IMAGE_TIFF)},
    {AT(0, "II+\0"), READABLE("a TIFF", IMAGE_TIFF)},
    {AT(0, "MM\0+"), READABLE("a TIFF", IMAGE_TIFF)},
    {AT(4, "ftyphei"), {"a HEIC image", NULL, AS_IMAGE}},
    {AT(4, "ftypavi"), {"an AVIF image", NULL, AS_IMAGE}},
    {AT(4, "ftypM4A"), {"an MPEG-4 sound", NULL, AS_SAMPLES}},
    {AT(4, "ftyp"), {"a video or a HEIF image", NULL, AS_IMAGE}},
    {AT(4, "JXL "), {"a JPEG XL image", NULL, AS_IMAGE}},
    {AT(0, "\xFF\x0A"), {"a JPEG XL image", NO_MODEL, AS_IMAGE}},
    {AT(4, "jP  "), {"a JPEG 2000 image", NULL, AS_IMAGE}},
    {AT(0, "\xFF\x4F\xFF\x51"), {"a JPEG 2000 image", NO_MODEL, AS_IMAGE}},
    {AT(0, "v/1\1"), READABLE("an OpenEXR", IMAGE_EXR)},
    {AT(0, "#?RADIANCE"), {"a Radiance image", NO_MODEL, AS_FLOATS}},
    {AT(0, "P4\n"), {"a Netpbm image", NO_MODEL, AS_IMAGE}},
    {AT(0, "P5\n"), {"a Netpbm image", NO_MODEL, AS_IMAGE}},
    {AT(0, "P6\n"), {"a Netpbm image", NO_MODEL, AS_IMAGE}},
    {AT(0, "8BPS"), {"a Photoshop image", NO_MODEL, AS_IMAGE}},
    {AT(0, "qoif"), {"a QOI image", NO_MODEL, AS_IMAGE}},
    {AT(0, "DDS "), {"a DDS texture", NO_MODEL, AS_IMAGE}},
    {AT(0, "\xABKTX"), {"a KTX texture", NO_MODEL, AS_IMAGE}},
    {AT(0, "\0\0\1\0"), {"an icon", NULL, AS_IMAGE}},
    {AT(0, "%PDF"), {"a PDF document", NO_MODEL, AS_IMAGE}},
    {AT(0, "\x1A\x45\xDF\xA3"), {"a Matroska or WebM video", NO_MODEL, AS_FRAMES}},
    {AT(0, "RIFF"), {"an AVI video", NO_MODEL, AS_FRAMES}, AT(8, "AVI ")},
    {AT(0, "YUV4MPEG2"), {"a Y4M video", NO_MODEL, AS_FRAMES}},
    {AT(0, "RIFF"), {"a WAV sound", NO_MODEL, AS_SAMPLES}, AT(8, "WAVE")},
    {AT(0, "fLaC"), {"a FLAC sound", NO_MODEL, AS_SAMPLES}},
    {AT(0, "OggS"), {"an Ogg sound", NO_MODEL, AS_SAMPLES}},
    {AT(0, "ID3"), {"an MP3 sound", NO_MODEL, AS_SAMPLES}},
    {AT(0, "MATLAB"), {"a MATLAB file", "Export the model to ONNX", AS_ARRAY}},
    {AT(0, "PAR1"), {"a Parquet table", NO_MODEL, AS_ARRAY}},
    {AT(128, "DICM"), {"a DICOM image", NULL, AS_SAMPLES}},
    {AT(257, "ustar"), {"a tar archive", NULL, "Unpack it first"}},
};

// Weights may start with any byte, and a vocabulary with "<s>", so only a whole word makes a file a page.
static bool starts_with_tag(const uint8_t *data, size_t bytes, const char *tag) {
  size_t at = 0;
  while (at < bytes && data[at] && strchr(" \t\r\n\xEF\xBB\xBF", data[at])) at++;
  return bytes - at >= strlen(tag) && strncasecmp((const char *)data + at, tag, strlen(tag)) == 0;
}

static bool has_mark(const uint8_t *data, size_t bytes, mark m) {
  return !m.length || (bytes >= m.offset + m.length && memcmp(data + m.offset, m.bytes, m.length) == 0);
}

file_kind file_kind_of(const uint8_t *data, size_t bytes) {
  for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++)
    if (has_mark(data, bytes, signatures[i].first) && has_mark(data, bytes, signatures[i].second))
      return signatures[i].kind;
  if (starts_with_tag(data, bytes, "<!doctype html") || starts_with_tag(data, bytes, "<html"))
    return (file_kind){"an HTML page", FROM_PAGE, FROM_PAGE, true};
  if (starts_with_tag(data, bytes, "<?xml") || starts_with_tag(data, bytes, "<svg"))
    return (file_kind){"an XML file, such as an SVG image or an OpenVINO model", "Give a .onnx file",
                       AS_IMAGE};
  return (file_kind){0};
}
