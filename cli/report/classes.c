#include "report/classes.h"
#include "report/table.h"
#include "support/attempt.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static size_t class_count(const tn_shape *shape) {
  for (int axis = shape->rank - 1; axis >= 0; axis--)
    if (shape->dims[axis] != 1) return (size_t)shape->dims[axis];
  return 1;
}

static int best_first(const void *left, const void *right) {
  const ranked_class *a = left, *b = right;
  if (a->score != b->score) return a->score > b->score ? -1 : 1;
  return a->index < b->index ? -1 : 1;
}

static bool are_probabilities(const ranked_class *sorted, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; i++) sum += sorted[i].score;
  // The margin allows for half precision.
  return sorted[count - 1].score >= 0 && fabs(sum - 1) < 0.01;
}

static void set_probabilities(ranked_class *sorted, size_t count) {
  bool as_they_are = are_probabilities(sorted, count);
  double best = sorted[0].score, total = 0;
  for (size_t i = 0; i < count; i++) total += exp(sorted[i].score - best);
  for (size_t i = 0; i < count; i++)
    sorted[i].probability = as_they_are ? sorted[i].score : exp(sorted[i].score - best) / total;
}

void check_classes(const tn_host_tensor *scores, labels names) {
  array values = array_view(scores);
  size_t count = class_count(&values.shape);
  if (count < 2)
    quit(EXIT_BAD_INPUT, "output \"%s\" (%s) has no classes to rank. Leave out --top and --labels.",
         scores->name, shape_text(&values.shape));
  if (names.count && names.count != count)
    quit(EXIT_BAD_INPUT,
         "--labels gives %zu names, and output \"%s\" has %zu classes. Give the model's own labels.",
         names.count, scores->name, count);
}

ranking rank_classes(const tn_host_tensor *scores, size_t most, labels names) {
  check_classes(scores, names);
  array values = array_view(scores);
  size_t count = class_count(&values.shape);
  ranking top = {
      .rows = array_count(&values) / count, .per_row = most < count ? most : count, .names = names};
  top.classes = keep(top.rows * top.per_row, sizeof *top.classes);
  ranked_class *row = allocate(count, sizeof *row);
  guard(free, row);
  for (size_t r = 0; r < top.rows; r++) {
    for (size_t i = 0; i < count; i++) {
      row[i] = (ranked_class){.index = i, .score = array_get(&values, r * count + i)};
      if (!(row[i].score < INFINITY))
        quit(EXIT_BAD_INPUT, "output \"%s\" holds %g, so its classes can't be ranked. Try \"tenon check\".",
             scores->name, row[i].score);
    }
    qsort(row, count, sizeof *row, best_first);
    set_probabilities(row, count);
    memcpy(top.classes + r * top.per_row, row, top.per_row * sizeof *row);
  }
  unguard();
  free(row);
  return top;
}

void ranking_print(const ranking *top) {
  for (size_t r = 0; r < top->rows; r++) {
    if (top->rows > 1) printf("%sRow %zu\n", r ? "\n" : "", r);
    table rows = {.alignment = "rl"};
    for (size_t i = 0; i < top->per_row; i++) {
      const ranked_class *class = &top->classes[r * top->per_row + i];
      const char *name = top->names.count ? top->names.names[class->index] : "";
      TABLE_ROW(&rows, text_of("%6.2f%%", 100 * class->probability),
                *name ? name : text_of("class %zu", class->index));
    }
    table_print(&rows);
  }
}

json_t *ranking_json(const ranking *top) {
  json_t *list = json_array();
  for (size_t i = 0; i < top->rows * top->per_row; i++) {
    const ranked_class *class = &top->classes[i];
    json_push(list,
              OBJECT({"row", json_size(i / top->per_row)}, {"index", json_size(class->index)},
                     {"label", json_text(top->names.count ? top->names.names[class->index] : NULL)},
                     {"probability", json_figure(class->probability)}, {"score", json_figure(class->score)}));
  }
  return list;
}
