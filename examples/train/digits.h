// Reads the digits, and draws them. Nothing here knows of Tenon.
//
// The data is "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak (1998), from the UCI
// Machine Learning Repository, as scikit-learn ships it in sklearn/datasets/data/digits.csv.gz.
#pragma once

#include <stdint.h>

enum { SIDE = 8, PIXELS = SIDE * SIDE, CLASSES = 10, MOST_DIGITS = 8192 };

typedef struct digit {
  float pixels[PIXELS]; // from 0 to 1
  int32_t label, guess;
} digit;

// Each line has 64 pixels from 0 to 16 and a label, with commas between. The file may be compressed. Returns
// the count. Both of these quit if they fail.
int read_digits(const char *path, digit digits[MOST_DIGITS]);
// A PNG with a row for each guess, in which a wrong guess is red.
void draw_guesses(const char *path, const digit *digits, int count);
