// Clips, as the command's Y4M files and its FFmpeg module both read and write them. These calls run on
// threads of their own, so they never quit: they return false, with a fault.
#pragma once

#include "base/common/platform.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef struct ratio {
  int numerator, denominator; // 0 and 0 if it is not known
} ratio;

// As ITU-T H.273 numbers them.
typedef enum clip_matrix {
  MATRIX_GBR = 0, // the planes are green, blue and red
  MATRIX_BT709 = 1,
  MATRIX_UNKNOWN = 2,
  MATRIX_FCC = 4,
  MATRIX_BT470 = 5,
  MATRIX_BT601 = 6,
  MATRIX_SMPTE240 = 7,
  MATRIX_BT2020 = 9,
} clip_matrix;

// Where a sample of chroma lies among the pixels that share it, along one side.
typedef enum chroma_site { SITE_FIRST, SITE_MIDDLE, SITE_LAST } chroma_site;

typedef struct clip_format {
  int width, height, bits;
  bool has_chroma, is_full_range;
  int shift_x, shift_y; // 1 << shift pixels share their chroma
  chroma_site site_x, site_y;
  clip_matrix matrix;
  ratio rate, pixel_shape;
  ratio tick;          // in seconds
  int64_t frame_count; // may be an estimate; 0 if it is not known
} clip_format;

// Its planes follow each other, with no gaps. A sample of over 8 bits is a uint16.
typedef struct clip_frame {
  uint8_t *data;
  int64_t time, duration; // in ticks
} clip_frame;

typedef struct clip_fault {
  bool is_of_system;  // and not of the input
  char message[1024]; // empty if there is no fault
} clip_fault;

typedef struct clip_reader clip_reader;
struct clip_reader {
  clip_format format;
  size_t other_streams;
  bool (*read)(clip_reader *reader, clip_frame *frame, clip_fault *fault); // false at the end too
  void (*close)(clip_reader *reader);
};

typedef struct clip_writer clip_writer;
struct clip_writer {
  const char *codec;
  size_t dropped_streams;
  bool (*write)(clip_writer *writer, const clip_frame *frame, clip_fault *fault);
  bool (*finish)(clip_writer *writer, clip_fault *fault);
  void (*close)(clip_writer *writer);
};

typedef struct clip_target {
  const char *path;
  FILE *stream; // the caller closes it
  clip_format format;
  const char *codec;   // as --codec gives it; may be NULL
  clip_reader *source; // if the module made it, its tags are copied, and its other streams as it reads them
} clip_target;

// Both return NULL after a fault.
typedef struct clip_module {
  clip_reader *(*open_reader)(const char *path, int64_t most_pixels, clip_fault *fault);
  clip_writer *(*open_writer)(const clip_target *target, clip_fault *fault);
} clip_module;

// The module's one symbol. Its number changes with anything above.
#define CLIP_MODULE tenon_clip_module_1
#define CLIP_MODULE_NAME "tenon_clip_module_1"

static inline int plane_width(const clip_format *format, int plane) {
  return plane ? ((format->width - 1) >> format->shift_x) + 1 : format->width;
}

static inline int plane_height(const clip_format *format, int plane) {
  return plane ? ((format->height - 1) >> format->shift_y) + 1 : format->height;
}

static inline size_t sample_bytes(const clip_format *format) { return format->bits > 8 ? 2 : 1; }

static inline size_t plane_bytes(const clip_format *format, int plane) {
  if (plane && !format->has_chroma) return 0;
  return (size_t)plane_width(format, plane) * (size_t)plane_height(format, plane) * sample_bytes(format);
}

static inline size_t frame_bytes(const clip_format *format) {
  return plane_bytes(format, 0) + 2 * plane_bytes(format, 1);
}

static inline PRINTF_LIKE(3, 4) bool clip_fail(clip_fault *fault, bool is_of_system, const char *format,
                                               ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fault->message, sizeof fault->message, format, arguments);
  va_end(arguments);
  fault->is_of_system = is_of_system;
  return false;
}
