#include "frontend/onnx/registry.h"

#include <string.h>

static const onnx_family *const families[] = {
#define ONNX_FAMILY(name) &onnx_##name##_family,
#include "frontend/onnx/operators/families.h"
#undef ONNX_FAMILY
};

static int64_t last_opset(const onnx_operator *row) {
  if (row->last_opset) return row->last_opset;
  return strchr(row->name, '.') ? 1 : ONNX_NEWEST_OPSET;
}

const onnx_operator *onnx_find_operator(const char *name, int64_t opset, bool *other_opsets) {
  *other_opsets = false;
  for (size_t f = 0; f < COUNT_OF(families); f++) {
    for (size_t i = 0; i < families[f]->count; i++) {
      const onnx_operator *row = &families[f]->operators[i];
      if (strcmp(row->name, name) != 0) continue;
      if (opset >= row->first_opset && opset <= last_opset(row)) return row;
      *other_opsets = true;
    }
  }
  return NULL;
}

int onnx_word_index(const char *words, const char *word) {
  size_t wanted = strlen(word);
  for (int index = 0; words && *words; index++) {
    size_t length = strcspn(words, " ");
    if (length == wanted && memcmp(words, word, length) == 0) return index;
    words += length + (words[length] == ' ');
  }
  return -1;
}
