#include "package_mutator.h"
#include "formats/package_encoding.h"
#include "formats/package_format.h"
#include "frontend/builder/train/calls.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/package.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { HEADER_BYTES = 64, SIZE_AT = 16, GROWTH = 64, LONGEST_DATA = 344 };

// An input is shorter than a block of the checksum.
uint8_t *package_repaired(const uint8_t *data, size_t size) {
  void *memory = NULL;
  if (posix_memalign(&memory, TN_PACKAGE_ALIGNMENT, size)) abort();
  uint8_t *copy = memcpy(memory, data, size);
  if (size < HEADER_BYTES + sizeof(uint64_t)) return copy;
  memcpy(copy + SIZE_AT, &(uint64_t){size}, sizeof(uint64_t));
  uint64_t sum = XXH3_64bits(copy, size - sizeof sum);
  sum = XXH3_64bits(&sum, sizeof sum);
  memcpy(copy + size - sizeof sum, &sum, sizeof sum);
  return copy;
}

// A count decides what follows it, so it is changed only together with that.
typedef enum role { COUNT, NUMBER, VALUE, TEXT, KIND, DATA } role;

typedef struct token {
  role role;
  int64_t number;
  const uint8_t *data;
  size_t bytes;
} token;

typedef struct mutation {
  uint8_t *file, *result;
  size_t size, most;
  uint64_t state;
  arena memory;
  unpacker in;
  ARRAY(token) tokens;
  size_t call_count_at, outputs_at;
  bool has_fields; // as format 2 has
} mutation;

static size_t below(mutation *m, size_t count) {
  m->state = m->state * 6364136223846793005U + 1442695040888963407U;
  return (size_t)(m->state >> 33) % count;
}

static int64_t other_number(mutation *m, int64_t old) {
  int64_t small = (int64_t)below(m, 20) - 4, step = (int64_t)below(m, 3) - 1;
  int64_t power = (int64_t)(((uint64_t)1 << below(m, 64)) + (uint64_t)step);
  const int64_t numbers[] = {small,     small / 3,
                             small / 3, (int64_t)((uint64_t)old + (uint64_t)step),
                             power,     (int64_t)(0 - (uint64_t)power)};
  return numbers[below(m, COUNT_OF(numbers))];
}

static token take(mutation *m, role kind) {
  token t = {kind};
  if (kind >= TEXT)
    t.data = unpack_bytes(&m->in, &t.bytes);
  else
    t.number = kind == COUNT ? (int64_t)unpack_count(&m->in) : unpack_int(&m->in);
  ARRAY_PUSH(&m->memory, m->tokens, t);
  return t;
}

static void take_many(mutation *m, role kind, int64_t count) {
  for (; count > 0 && !m->in.has_failed; count--) take(m, kind);
}

static void take_port(mutation *m) {
  take(m, TEXT);
  take(m, NUMBER);
  int64_t rank = take(m, NUMBER).number;
  m->tokens.items[m->tokens.count - 1].role = COUNT;
  take_many(m, NUMBER, rank);
  take_many(m, TEXT, rank);
}

static void take_field(mutation *m) {
  take(m, TEXT);
  int64_t kind = take(m, COUNT).number, count = take(m, COUNT).number;
  if (kind == TN_ATTRIBUTE_STRING || kind == TN_ATTRIBUTE_STRINGS) {
    take_many(m, TEXT, count);
    return;
  }
  if (kind == TN_ATTRIBUTE_TENSOR) {
    take(m, NUMBER);
    take_many(m, NUMBER, take(m, COUNT).number);
  }
  take(m, DATA);
}

static void take_one_call(mutation *m) {
  token kind = take(m, KIND);
  take_many(m, TEXT, 2);
  take_many(m, VALUE, take(m, COUNT).number);
  take_many(m, NUMBER, 2);
  token data = take(m, m->has_fields ? COUNT : DATA);
  for (int64_t left = data.number; left && !m->in.has_failed; left--) take_field(m);
  if (kind.bytes != sizeof "model" || memcmp(kind.data, "model", kind.bytes) != 0) return;
  take(m, DATA);
  take_many(m, TEXT, take(m, COUNT).number);
}

static bool take_record(mutation *m) {
  m->has_fields = take(m, COUNT).number > 1;
  for (int64_t left = take(m, COUNT).number; left && !m->in.has_failed; left--) {
    take_port(m);
    take(m, NUMBER);
    take(m, DATA);
  }
  int64_t inputs = take(m, COUNT).number;
  for (int64_t left = inputs + take(m, COUNT).number; left && !m->in.has_failed; left--) take_port(m);
  m->call_count_at = m->tokens.count;
  for (int64_t left = take(m, COUNT).number; left && !m->in.has_failed; left--) take_one_call(m);
  m->outputs_at = m->tokens.count;
  take_many(m, VALUE, take(m, COUNT).number);
  return !m->in.has_failed;
}

// Puts `count` tokens in place of those from `at` to `end`.
static void replace(mutation *m, size_t at, size_t end, const token *tokens, size_t count) {
  size_t later = m->tokens.count - end;
  token *copies = arena_copy(&m->memory, tokens, count * sizeof *copies);
  for (size_t i = 0; i < count; i++) ARRAY_PUSH(&m->memory, m->tokens, copies[i]);
  memmove(m->tokens.items + at + count, m->tokens.items + end, later * sizeof *copies);
  memcpy(m->tokens.items + at, copies, count * sizeof *copies);
  m->tokens.count -= end - at;
  if (at <= m->outputs_at) m->outputs_at += count - (end - at);
}

static uint8_t *grow(mutation *m, const uint8_t **data, size_t bytes, size_t room) {
  uint8_t *copy = arena_alloc(&m->memory, bytes + room, 1);
  if (bytes) memcpy(copy, *data, bytes);
  *data = copy;
  return copy;
}

// In format 1 most of a call's data is unused sizes, so words near the start, or after one that is set, are
// likelier.
static void change_data(mutation *m, token *t) {
  uint8_t *copy = grow(m, &t->data, t->bytes, GROWTH);
  size_t words = t->bytes / sizeof(int64_t), at = words ? below(m, words) : 0;
  if (t->role == TEXT || !words || !below(m, 4)) {
    t->bytes = LLVMFuzzerMutate(copy, t->bytes, t->bytes + GROWTH);
    return;
  }
  int64_t *numbers = (int64_t *)copy;
  for (int tries = 0; tries < 6 && at > 7 && !numbers[at] && !numbers[at - 1]; tries++) at = below(m, words);
  numbers[at] = other_number(m, numbers[at]);
}

static token text_token(role kind, const char *chars) {
  return (token){kind, 0, (const uint8_t *)chars, strlen(chars) + 1};
}

// Some of the kind's fields of integers, in place of the tokens from `at` to `end`. A file leaves out those
// at 0.
static void invent_fields(mutation *m, const call_kind *kind, size_t at, size_t end) {
  replace(m, at, end, &(token){COUNT}, 1);
  char name[32], type[8];
  int used = 0;
  for (const char *rest = kind->fields; rest && sscanf(rest, " %31[^:]:%7s%n", name, type, &used) == 2;
       rest += used) {
    if (!strchr("ia", type[0]) || !below(m, 3)) continue;
    bool is_list = strcmp(type, "int") != 0;
    size_t count = is_list ? below(m, 5) : 1;
    int64_t *numbers = ARENA_NEW(&m->memory, int64_t, count);
    for (size_t i = 0; i < count; i++) numbers[i] = other_number(m, 1);
    const token field[] = {text_token(TEXT, arena_string(&m->memory, name)),
                           {COUNT, is_list ? TN_ATTRIBUTE_INTS : TN_ATTRIBUTE_INT},
                           {COUNT, (int64_t)count},
                           {DATA, 0, (const uint8_t *)numbers, count * sizeof *numbers}};
    replace(m, at + 1, at + 1, field, COUNT_OF(field));
    m->tokens.items[at].number++;
  }
}

DECLARE_KIND(preprocess)
DECLARE_KIND(kernel_node)

static void change_call(mutation *m, size_t at) {
#define ROW(name) &name##_call,
  static const call_kind *const kinds[] = {BUILDER_KINDS(ROW) TRAINING_KINDS(ROW) ROW(preprocess)
                                               ROW(kernel_node)};
  size_t end = at + 1;
  while (end < m->outputs_at && m->tokens.items[end].role != KIND) end++;
  if (below(m, 2)) {
    size_t place = below(m, 2) ? end : m->outputs_at;
    replace(m, place, place, m->tokens.items + at, end - at);
    m->tokens.items[m->call_count_at].number++;
    m->tokens.items[m->tokens.count - 1].number += (int64_t)below(m, 2);
    return;
  }
  const call_kind *kind = kinds[below(m, COUNT_OF(kinds))];
  m->tokens.items[at] = text_token(KIND, kind->name);
  // Three texts, the operands and two counts come before the fields.
  size_t fields_at = at + 6 + (size_t)m->tokens.items[at + 3].number;
  if (m->has_fields) {
    if (fields_at > at && fields_at < end) invent_fields(m, kind, fields_at, end);
    return;
  }
  token *data = &m->tokens.items[end - 1];
  if (data->bytes >= LONGEST_DATA || below(m, 2)) return;
  grow(m, &data->data, data->bytes, LONGEST_DATA);
  data->bytes = LONGEST_DATA;
}

static void change_token(mutation *m) {
  size_t at = below(m, m->tokens.count);
  for (int tries = 0; tries < 4 && (m->tokens.items[at].role == TEXT || m->tokens.items[at].role == COUNT);
       tries++)
    at = below(m, m->tokens.count);
  token *t = &m->tokens.items[at];
  if (t->role == KIND) {
    change_call(m, at);
  } else if (t->role >= TEXT) {
    change_data(m, t);
  } else if (t->role != VALUE) {
    t->number = other_number(m, t->number);
  } else if (t[-1].role == COUNT && !below(m, 4)) {
    t[-1].number++;
    replace(m, at, at, t, 1);
  } else {
    t->number = (int64_t)below(m, (size_t)(t->number & 0xff) + 3);
  }
}

static bool change_record(mutation *m, section *s) {
  m->in = (unpacker){s->data, s->bytes};
  if (!take_record(m)) return false;
  for (size_t left = 1 + below(m, 2); left; left--) change_token(m);
  packer out = {&m->memory};
  for (const token *t = m->tokens.items; t < m->tokens.items + m->tokens.count; t++) {
    if (t->role >= TEXT)
      pack_bytes(&out, t->data, t->bytes);
    else
      pack_int(&out, t->number);
  }
  s->data = out.data;
  s->bytes = out.bytes;
  return true;
}

static tn_status change_section(void *context) {
  mutation *m = context;
  package_contents contents;
  TRY(format_read(m->file, m->size, &m->memory, &contents));
  if (!contents.sections.count) return TN_ERROR_MODEL;
  section *s = &contents.sections.items[below(m, 5) ? 0 : below(m, contents.sections.count)];
  if (s->kind != SECTION_BUILT || !change_record(m, s))
    s->bytes = LLVMFuzzerMutate(grow(m, &s->data, s->bytes, GROWTH), s->bytes,
                                s->bytes + (s->kind == SECTION_ONNX && s->bytes ? 0 : GROWTH));
  m->size = format_lay_out(&contents);
  if (m->size > m->most) return TN_ERROR_MODEL;
  m->result = arena_alloc(&m->memory, m->size, 1);
  for (s = contents.sections.items; s < contents.sections.items + contents.sections.count; s++)
    memcpy(m->result + s->offset, s->data, s->bytes);
  format_seal(&contents, m->result, m->size, &m->memory);
  return TN_OK;
}

size_t package_mutate(uint8_t *data, size_t size, size_t most, uint64_t seed) {
  mutation m = {package_repaired(data, size), NULL, size, most, seed};
  bool is_changed = below(&m, 10) && arena_guard(change_section, &m) == TN_OK;
  if (is_changed) memcpy(data, m.result, m.size);
  arena_free(&m.memory);
  free(m.file);
  return is_changed ? m.size : 0;
}
