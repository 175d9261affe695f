#include "digits.h"

#include <png.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { DARKEST = 16, ZOOM = 2, CELL = (SIDE + 1) * ZOOM };

static _Noreturn void quit(const char *path, const char *problem) {
  fprintf(stderr, "train: %s: %s\n", path, problem);
  exit(EXIT_FAILURE);
}

static bool parse_digit(const char *line, digit *d) {
  for (int i = 0; i <= PIXELS; i++) {
    char *end;
    long number = strtol(line, &end, 10);
    if (end == line || number < 0 || (i < PIXELS ? number > DARKEST || *end != ',' : number >= CLASSES))
      return false;
    if (i < PIXELS) d->pixels[i] = (float)number / DARKEST;
    d->label = (int32_t)number;
    line = end + 1;
  }
  return true;
}

int read_digits(const char *path, digit digits[MOST_DIGITS]) {
  gzFile file = gzopen(path, "rb");
  if (!file) quit(path, "can't open it");
  char line[512];
  int count = 0;
  while (count < MOST_DIGITS && gzgets(file, line, sizeof line))
    if (!parse_digit(line, &digits[count++])) quit(path, "a line is not 64 pixels from 0 to 16 and a digit");
  gzclose(file);
  return count;
}

static void draw_digit(uint8_t *corner, size_t pitch, const digit *d) {
  for (size_t y = 0; y < (size_t)SIDE * ZOOM; y++)
    for (size_t x = 0; x < (size_t)SIDE * ZOOM; x++) {
      uint8_t *pixel = corner + y * pitch + x * 3;
      memset(pixel, (int)(255 * (1 - d->pixels[y / ZOOM * SIDE + x / ZOOM])), 3);
      if (d->guess != d->label) pixel[0] = 255;
    }
}

void draw_guesses(const char *path, const digit *digits, int count) {
  size_t lengths[CLASSES] = {0}, longest = 1;
  for (int i = 0; i < count; i++)
    if (++lengths[digits[i].guess] > longest) longest++;
  png_image image = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)(longest * CELL),
                     .height = CLASSES * CELL,
                     .format = PNG_FORMAT_RGB};
  size_t pitch = 3 * (size_t)image.width;
  uint8_t *pixels = malloc(pitch * image.height);
  if (!pixels) quit(path, "no memory is left");
  memset(pixels, 255, pitch * image.height);
  for (int i = 0; i < count; i++) {
    size_t row = (size_t)digits[i].guess;
    draw_digit(pixels + row * CELL * pitch + --lengths[row] * CELL * 3, pitch, &digits[i]);
  }
  if (!png_image_write_to_file(&image, path, 0, pixels, 0, NULL)) quit(path, image.message);
  free(pixels);
}
