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

// Each class may have a probability of its own, as after a sigmoid. Logits may lie between 0 and 1 too, so a
// linear layer's must also sum to 1, as the votes of a forest do.
static bool are_probabilities(const ranked_class *sorted, size_t count, bool is_linear) {
  const double rounding = 1e-3;
  double sum = 0;
  for (size_t i = 0; i < count; i++) sum += sorted[i].score;
  return sorted[count - 1].score >= 0 && sorted[0].score <= 1 + rounding &&
         (!is_linear || fabs(sum - 1) < rounding);
}

static void set_probabilities(ranked_class *sorted, size_t count, bool is_linear) {
  bool as_they_are = are_probabilities(sorted, count, is_linear);
  double best = sorted[0].score, total = 0;
  for (size_t i = 0; i < count; i++) total += exp(sorted[i].score - best);
  for (size_t i = 0; i < count; i++)
    sorted[i].probability = as_they_are ? sorted[i].score : exp(sorted[i].score - best) / total;
}

name_list check_classes(const tn_host_tensor *scores, labels found) {
  array values = array_view(scores);
  size_t count = class_count(&values.shape);
  if (count < 2)
    quit(EXIT_BAD_INPUT, "output \"%s\" (%s) has no classes to rank. Leave out --top and --labels.",
         scores->name, shape_text(&values.shape));
  name_list names = labels_for(found, count);
  if (names.count && names.count != count)
    quit(EXIT_BAD_INPUT,
         "--labels gives %zu names, and output \"%s\" has %zu classes. Give the model's own labels.",
         names.count, scores->name, count);
  return names;
}

static bool is_linear(const tn_pipeline *pipeline, const char *output) {
  const tn_pipeline_info *info = tn_pipeline_get_info(pipeline);
  for (size_t i = info->input_count; i < info->input_count + info->output_count; i++)
    if (strcmp(tn_pipeline_binding(pipeline, i)->name, output) == 0)
      return tn_pipeline_binding(pipeline, i)->is_linear;
  return false;
}

ranking rank_classes(const tn_pipeline *pipeline, const tn_host_tensor *scores, size_t most, labels found) {
  name_list names = check_classes(scores, found);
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
    set_probabilities(row, count, is_linear(pipeline, scores->name));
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
