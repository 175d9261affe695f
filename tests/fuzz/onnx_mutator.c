#include "onnx_mutator.h"

#include "base/common/onnx_fields.h"
#include "base/number.h"
#include "base/type.h"
#include "frontend/onnx/program.h"
#include "onnx_tree.h"

#include <math.h>
#include <string.h>

enum { MOST_TENSOR_BYTES = 1024 };

typedef struct edit {
  arena memory;
  uint64_t random;
  wire_span given, other;
  field *model;
  uint8_t *result;
  size_t room, written;
} edit;

static size_t below(edit *e, size_t count) {
  e->random = e->random * 6364136223846793005U + 1442695040888963407U;
  return (size_t)(e->random >> 33) % count;
}

#define ANY_OF(e, items) (items)[below((e), COUNT_OF(items))]

static field *any_in(edit *e, field *message, field_role role) {
  field_list list = tree_list(&e->memory, message, role);
  return list.count ? list.items[below(e, list.count)] : NULL;
}

static wire_span span_of(const char *string, size_t length) {
  return (wire_span){(const uint8_t *)string, length};
}

static bool same_bytes(wire_span a, wire_span b) {
  return a.bytes == b.bytes && (!a.bytes || memcmp(a.data, b.data, a.bytes) == 0);
}

static int64_t new_integer(edit *e, int64_t old) {
  static const int64_t edges[] = {INT64_MAX, INT64_MIN, INT64_MIN + 1, INT32_MAX, INT32_MIN, UINT32_MAX};
  switch (below(e, 8)) {
  case 0: return ANY_OF(e, edges);
  case 1: return ((int64_t)1 << below(e, 63)) + (int64_t)below(e, 3) - 1;
  case 2: return ((int64_t)1 << below(e, 32)) + (int64_t)below(e, 3) - 1;
  case 3: return (int64_t)1 << below(e, 13);
  case 4: return (int64_t)((uint64_t)old + below(e, 5) - 2);
  case 5: return below(e, 2) ? (int64_t)(0 - (uint64_t)old) : -(int64_t)below(e, 5);
  default: return (int64_t)below(e, below(e, 2) ? 3 : 20);
  }
}

static double new_float(edit *e) {
  static const double edges[] = {0, -0.0, 1, -1, 0.5, 2, 1e-5, 1e-40, 3e38, -1e9, INFINITY, -INFINITY, NAN};
  return below(e, 2) ? ANY_OF(e, edges) : (double)new_integer(e, 1) / (below(e, 2) ? 1 : 7);
}

// NULL if the tensor has no elements of a type that Tenon holds.
static const onnx_element_info *element_of(const field *tensor) {
  const field *type = tree_child(tensor, TENSOR_TYPE);
  const onnx_element_info *info = onnx_element_describe(type ? type->integer : 0);
  return info->type && tree_child(tensor, TENSOR_RAW_DATA) ? info : NULL;
}

// Repeats or cuts a tensor's elements to fit its shape, and converts them if they were of another type.
static void refit(edit *e, field *tensor, const onnx_element_info *was) {
  const onnx_element_info *is = tensor->role == IS_TENSOR ? element_of(tensor) : NULL;
  int64_t count = 1;
  for (const field *size = tensor->first; is && size; size = size->next)
    if (size->role == IS_SIZE && (size->integer < 0 || !checked_mul(count, size->integer, &count))) return;
  if (!is || count > MOST_TENSOR_BYTES * 8 / is->bits) return;
  wire_span *data = &tree_child(tensor, TENSOR_RAW_DATA)->bytes;
  size_t bytes = (size_t)divide_up(count * is->bits, 8);
  uint8_t *made = arena_alloc(&e->memory, bytes, 1);
  if (was && !was->widened && !is->widened && data->bytes * 8 == (size_t)(count * was->bits))
    type_convert(is->type, made, was->type, arena_copy(&e->memory, data->data, data->bytes), (size_t)count);
  else
    for (size_t i = 0; i < bytes && data->bytes; i++) made[i] = data->data[i % data->bytes];
  *data = (wire_span){made, bytes};
}

// Changing every equal one keeps the operands in step.
static void change_alike(edit *e, field *chosen, int64_t value) {
  field_list all = tree_list(&e->memory, e->model, chosen->role);
  bool everywhere = below(e, 4);
  int64_t old = chosen->integer;
  for (size_t i = 0; i < all.count; i++) {
    field *each = all.items[i];
    if (everywhere ? each->integer != old : each != chosen) continue;
    const onnx_element_info *was = element_of(each->parent);
    each->integer = value;
    refit(e, each->parent, was);
  }
}

static void change_size(edit *e, field *size) { change_alike(e, size, new_integer(e, size->integer)); }

static void change_type(edit *e, field *type) {
  change_alike(e, type, (int64_t)below(e, below(e, 4) ? ONNX_BFLOAT16 + 1 : ONNX_ELEMENT_COUNT + 1));
}

static void change_integer(edit *e, field *number) { number->integer = new_integer(e, number->integer); }

static void change_version(edit *e, field *opset) {
  opset->integer = (int64_t)below(e, ONNX_NEWEST_OPSET + 2);
}

static void change_float(edit *e, field *number) {
  float value = (float)new_float(e);
  number->bytes = (wire_span){arena_copy(&e->memory, &value, sizeof value), sizeof value};
}

static void change_element(edit *e, field *data) {
  const onnx_element_info *info = element_of(data->parent);
  tn_type type = info && !info->widened ? info->type : TN_TYPE_U8;
  size_t size = tn_type_size(type);
  if (data->bytes.bytes < size) return;
  uint8_t *made = arena_copy(&e->memory, data->bytes.data, data->bytes.bytes);
  uint8_t *element = made + below(e, data->bytes.bytes / size) * size;
  if (type_is_float(type))
    type_convert(type, element, TN_TYPE_F64, &(double){new_float(e)}, 1);
  else
    type_convert(type, element, TN_TYPE_I64, &(int64_t){new_integer(e, type_read_int(type, element, 0))}, 1);
  data->bytes.data = made;
}

// Near the letters of an equation. Words come from other models.
static void change_string(edit *e, field *string) {
  static const char letters[] = {'a', 'b', 'i', 'j', 'k', 'Z', ',', '.'};
  size_t length = string->bytes.bytes, at = below(e, length + 1), removed = at < length && below(e, 2);
  uint8_t *made = arena_alloc(&e->memory, length + 1, 1);
  for (size_t i = 0; i < length; i++) made[i + (i >= at && !removed)] = string->bytes.data[i];
  made[at] = (uint8_t)ANY_OF(e, letters);
  string->bytes = (wire_span){made, length + 1 - removed};
}

static void rewire(edit *e, field *use) {
  const field *source = below(e, 8) ? any_in(e, e->model, IS_DEFINED_NAME) : NULL;
  use->bytes = source ? source->bytes : span_of("", 0);
}

static void add_input(edit *e, field *node) {
  rewire(e, tree_add(&e->memory, node, NODE_INPUT, WIRE_WITH_LENGTH));
}

static void show_value(edit *e, field *graph) {
  field *name = any_in(e, graph, IS_DEFINED_NAME);
  if (!name) return;
  if (name->parent->role == IS_NODE && below(e, 3) == 0) {
    name = tree_add_bytes(&e->memory, name->parent, NODE_OUTPUT, span_of(&"0123456789"[below(e, 9)], 2));
  }
  tree_add_bytes(&e->memory, tree_add(&e->memory, graph, GRAPH_OUTPUT, WIRE_WITH_LENGTH), PORT_NAME,
                 name->bytes);
}

static const onnx_family *const families[] = {
#define ONNX_FAMILY(name) &onnx_##name##_family,
#include "frontend/onnx/operators/families.h"
#undef ONNX_FAMILY
};

static const char *without_domain(const onnx_operator *row) {
  return strchr(row->name, '.') ? strrchr(row->name, '.') + 1 : row->name;
}

// The node's row, and perhaps its family.
static const onnx_operator *row_of(const field *node, const onnx_family **family) {
  const field *kind = tree_child(node, NODE_KIND);
  for (size_t f = 0; kind && f < COUNT_OF(families); f++) {
    for (size_t i = families[f]->count; i-- > 0;) {
      const char *name = without_domain(&families[f]->operators[i]);
      if (!same_bytes(kind->bytes, span_of(name, strlen(name)))) continue;
      if (family) *family = families[f];
      return &families[f]->operators[i];
    }
  }
  return NULL;
}

static void change_operator(edit *e, field *kind) {
  const onnx_family *family = ANY_OF(e, families);
  if (below(e, 3)) row_of(kind->parent, &family);
  const onnx_operator *row = &family->operators[below(e, family->count)];
  kind->bytes = span_of(without_domain(row), strlen(without_domain(row)));
  for (field *each = kind->parent->first; each; each = each->next) {
    const field *name = each->role == IS_ATTRIBUTE ? tree_child(each, ATTRIBUTE_NAME) : NULL;
    const char *word = name ? arena_format(&e->memory, "%.*s", (int)name->bytes.bytes, name->bytes.data) : "";
    if (each->number == NODE_DOMAIN || (name && onnx_word_index(row->attributes, word) < 0))
      tree_remove(each);
  }
  size_t domain = (size_t)(without_domain(row) - row->name);
  if (domain) tree_add_bytes(&e->memory, kind->parent, NODE_DOMAIN, span_of(row->name, domain - 1));
}

static void add_attribute(edit *e, field *node) {
  static const attribute_type types[] = {ATTRIBUTE_INT, ATTRIBUTE_INT, ATTRIBUTE_FLOAT, ATTRIBUTE_INTS};
  const onnx_operator *row = row_of(node, NULL);
  if (!row || !row->attributes) return;
  const char *name = row->attributes + below(e, strlen(row->attributes));
  while (name > row->attributes && name[-1] != ' ') name--;
  field *made = tree_add(&e->memory, node, NODE_ATTRIBUTE, WIRE_WITH_LENGTH);
  tree_add_bytes(&e->memory, made, ATTRIBUTE_NAME, span_of(name, strcspn(name, " ")));
  attribute_type type = ANY_OF(e, types);
  tree_add_integer(&e->memory, made, ATTRIBUTE_TYPE_FIELD, type);
  if (type == ATTRIBUTE_FLOAT)
    change_float(e, tree_add(&e->memory, made, ATTRIBUTE_FLOAT_FIELD, WIRE_FIXED_32));
  if (type == ATTRIBUTE_INT) tree_add_integer(&e->memory, made, ATTRIBUTE_INT_FIELD, new_integer(e, 1));
  for (size_t count = type == ATTRIBUTE_INTS ? 1 + below(e, 4) : 0; count > 0; count--)
    tree_add_integer(&e->memory, made, ATTRIBUTE_INTS_FIELD, below(e, 2) ? 2 : new_integer(e, 1));
}

// Makes a constant of an input.
static void fix_input(edit *e, field *input) {
  const field *name = tree_child(input, PORT_NAME), *type = any_in(e, input, IS_ELEMENT_TYPE);
  if (!name || !type) return;
  field *tensor = tree_add(&e->memory, input->parent, GRAPH_INITIALIZER, WIRE_WITH_LENGTH);
  field_list sizes = tree_list(&e->memory, input, IS_SIZE);
  for (size_t i = 0; i < sizes.count; i++)
    tree_add_integer(&e->memory, tensor, TENSOR_DIMS, sizes.items[i]->integer);
  tree_add_integer(&e->memory, tensor, TENSOR_TYPE, type->integer);
  tree_add_bytes(&e->memory, tensor, TENSOR_NAME, name->bytes);
  field *data = tree_add_bytes(&e->memory, tensor, TENSOR_RAW_DATA, span_of("", 0));
  refit(e, tensor, NULL);
  for (int i = 0; i < 3; i++) change_element(e, data);
  tree_remove(input);
}

static void remove_field(edit *e, field *unwanted) {
  tree_remove(unwanted);
  refit(e, unwanted->parent, NULL);
}

static void repeat_field(edit *e, field *original) {
  for (size_t count = below(e, 4) ? 1 : below(e, 14); count > 0; count--) {
    field *copy = tree_add_copy(&e->memory, original->parent, original);
    field *size = copy->role == IS_DIMENSION ? tree_child(copy, 1) : copy->role == IS_SIZE ? copy : NULL;
    if (size && count > 1) size->integer = 1;
  }
  refit(e, original->parent, NULL);
}

static void change_choices(edit *e, field *graph) {
  (void)graph;
  field *choices = tree_child(e->model, MODEL_CHOICES);
  if (!choices) choices = tree_add_integer(&e->memory, e->model, MODEL_CHOICES, 0);
  choices->integer ^= (int64_t)(below(e, 2) ? (size_t)1 << below(e, 16) : below(e, 1 << 16));
}

// A change that is listed twice is twice as likely.
static const struct {
  field_role role;
  void (*apply)(edit *e, field *chosen);
} changes[] = {
    {IS_SIZE, change_size},        {IS_SIZE, change_size},         {IS_SIZE, change_size},
    {IS_SIZE, change_size},        {IS_ELEMENT_TYPE, change_type}, {IS_ELEMENT_TYPE, change_type},
    {IS_INTEGER, change_integer},  {IS_INTEGER, change_integer},   {IS_INTEGER, change_integer},
    {IS_ELEMENTS, change_element}, {IS_ELEMENTS, change_element},  {IS_ELEMENTS, change_element},
    {IS_FLOAT, change_float},      {IS_STRING, change_string},     {IS_VERSION, change_version},
    {IS_USED_NAME, rewire},        {IS_USED_NAME, rewire},         {IS_OPERATOR, change_operator},
    {IS_NODE, add_attribute},      {IS_NODE, add_attribute},       {IS_NODE, add_input},
    {IS_GRAPH, show_value},        {IS_INPUT, fix_input},          {IS_GRAPH, change_choices},
    {IS_GRAPH, change_choices},    {IS_OTHER, remove_field},       {IS_OTHER, repeat_field},
    {IS_DIMENSION, remove_field},  {IS_DIMENSION, repeat_field},   {IS_ATTRIBUTE, remove_field},
};

static bool is_read(const field *definer, const field_list *uses) {
  for (const field *name = definer->first; name; name = name->next)
    for (size_t i = 0; name->role == IS_DEFINED_NAME && i < uses->count; i++)
      if (same_bytes(name->bytes, uses->items[i]->bytes)) return true;
  return false;
}

// Without this, models fill up with parts that nothing reads, and most changes have no effect.
static void prune(edit *e) {
  const field *main = tree_child(e->model, MODEL_GRAPH);
  for (bool has_changed = main != NULL; has_changed;) {
    has_changed = false;
    field_list uses = tree_list(&e->memory, e->model, IS_USED_NAME);
    for (field *each = main->first; each; each = each->next) {
      bool defines = each->role == IS_NODE || each->role == IS_INPUT || each->role == IS_TENSOR;
      if (!defines || is_read(each, &uses)) continue;
      tree_remove(each);
      has_changed = true;
    }
  }
}

static tn_status write_result(edit *e) {
  if (below(e, 16)) prune(e);
  wire_span made = tree_write(&e->memory, e->model);
  e->written = made.bytes <= e->room ? made.bytes : 0;
  if (e->written) memcpy(e->result, made.data, made.bytes);
  return TN_OK;
}

static tn_status mutate(void *context) {
  edit *e = context;
  e->model = tree_read(&e->memory, e->given);
  for (size_t wanted = 1 + below(e, 5) / 4, tries = 0; wanted && tries < 8; tries++) {
    size_t change = below(e, COUNT_OF(changes));
    field *chosen = any_in(e, e->model, changes[change].role);
    if (chosen) changes[change].apply(e, chosen);
    wanted -= chosen != NULL;
  }
  return write_result(e);
}

static void rename_all(edit *e, field *graph, wire_span from, wire_span to) {
  field_list uses = tree_list(&e->memory, graph, IS_USED_NAME);
  for (size_t i = 0; i < uses.count; i++)
    if (same_bytes(uses.items[i]->bytes, from)) uses.items[i]->bytes = to;
}

static void set_names_apart(edit *e, field *graph) {
  field_list all = tree_list(&e->memory, graph, IS_OTHER);
  char mark = (char)('A' + below(e, 26));
  for (size_t i = 0; i < all.count; i++) {
    wire_span *name = &all.items[i]->bytes;
    if ((all.items[i]->role != IS_DEFINED_NAME && all.items[i]->role != IS_USED_NAME) || !name->bytes)
      continue;
    const char *marked = arena_format(&e->memory, "%.*s%c", (int)name->bytes, name->data, mark);
    *name = span_of(marked, strlen(marked));
  }
}

// The guest's first input becomes a value of the host, and its first output may stand in for that value.
static void graft(edit *e, field *host, field *guest) {
  field *joint = any_in(e, host, IS_USED_NAME), *input = tree_child(guest, GRAPH_INPUT);
  field *from = tree_child(input, PORT_NAME),
        *result = tree_child(tree_child(guest, GRAPH_OUTPUT), PORT_NAME);
  if (!joint || !from || !result) return;
  set_names_apart(e, guest);
  rename_all(e, guest, from->bytes, joint->bytes);
  tree_remove(input);
  bool is_spliced = host->parent != e->model || below(e, 3);
  if (is_spliced) joint->bytes = result->bytes;
  for (const field *each = guest->first; each; each = each->next) {
    if (each->role == IS_INPUT)
      tree_add_copy(&e->memory, tree_child(e->model, MODEL_GRAPH), each);
    else if (each->role != IS_OTHER && (each->role != IS_OUTPUT || !is_spliced))
      tree_add_copy(&e->memory, host, each);
  }
}

static void join_opsets(edit *e, field *other) {
  field *mine = tree_child(tree_child(e->model, MODEL_OPSET), OPSET_VERSION);
  const field *first = tree_child(other, MODEL_OPSET), *theirs = tree_child(first, OPSET_VERSION);
  if (mine && theirs) mine->integer = max_i64(mine->integer, theirs->integer);
  if (tree_list(&e->memory, e->model, IS_OPSET).count > 1) return;
  for (const field *each = other->first; each; each = each->next)
    if (each != first && (each->role == IS_OPSET || each->role == IS_FUNCTION))
      tree_add_copy(&e->memory, e->model, each);
}

static tn_status cross(void *context) {
  static const field_role taken[] = {IS_STRING, IS_ATTRIBUTE, IS_TYPE, IS_SHAPE, IS_FLOAT};
  edit *e = context;
  e->model = tree_read(&e->memory, e->given);
  field *other = tree_read(&e->memory, e->other), *guest = tree_child(other, MODEL_GRAPH);
  field *main = tree_child(e->model, MODEL_GRAPH);
  if (!guest || guest->role != IS_GRAPH || !main || main->role != IS_GRAPH) return TN_OK;
  field_role role = ANY_OF(e, taken);
  field *mine = any_in(e, e->model, role), *theirs = any_in(e, other, role);
  if (mine && theirs && below(e, 3) == 0) {
    tree_add_copy(&e->memory, mine->parent, theirs)->number = mine->number;
    tree_remove(mine);
  } else {
    graft(e, any_in(e, e->model, IS_GRAPH), guest);
    join_opsets(e, other);
  }
  return write_result(e);
}

static size_t run_edit(tn_status (*work)(void *context), edit e) {
  (void)arena_guard(work, &e);
  arena_free(&e.memory);
  return e.written;
}

size_t mutate_model(wire_span model, unsigned seed, uint8_t *result, size_t room) {
  return run_edit(mutate, (edit){.random = seed, .given = model, .result = result, .room = room});
}

size_t cross_models(wire_span model, wire_span other, unsigned seed, uint8_t *result, size_t room) {
  return run_edit(cross,
                  (edit){.random = seed, .given = model, .other = other, .result = result, .room = room});
}
