#include "report/layers.h"
#include "report/table.h"

#include <math.h>

shares shares_of(const tn_plan *plan) {
  size_t count = tn_plan_get_info(plan)->layer_count;
  shares all = {0};
  double total_ms = 0;
  for (size_t i = 0; i < count; i++) total_ms += fmax(tn_plan_layer(plan, i)->ms, 0);
  for (tn_units unit = TN_UNIT_CPU; unit <= TN_UNIT_NPU; unit <<= 1) {
    unit_share share = {(tn_unit)unit};
    for (size_t i = 0; i < count; i++) {
      const tn_layer *layer = tn_plan_layer(plan, i);
      share.layers += layer->unit == unit;
      if (layer->unit == unit && layer->ms > 0) share.of_time += layer->ms / total_ms;
    }
    if (!share.layers) continue;
    share.of_layers = (double)share.layers / (double)count;
    all.units[all.count++] = share;
  }
  return all;
}

// Neither 0% nor 100% stands for a share that is not quite that.
static const char *percent_text(double share) {
  double percent = round(100 * share);
  if (percent == 0 && share > 0) return "<1%";
  return percent == 100 && share < 1 - 1e-9 ? ">99%" : text_of("%.0f%%", percent);
}

const char *layer_shares_text(const shares *all) {
  const char *text = "";
  for (size_t i = 0; i < all->count; i++)
    text = listed(text,
                  text_of("%s %s", tn_unit_name(all->units[i].unit), percent_text(all->units[i].of_layers)));
  return text;
}

void json_shares(json *out, const shares *all) {
  json_object(out, "shares");
  for (const unit_share *share = all->units; share < all->units + all->count; share++) {
    json_object(out, tn_unit_name(share->unit));
    json_number(out, "layers", share->of_layers);
    json_number(out, "time", share->of_time);
    json_object_end(out);
  }
  json_object_end(out);
}

static void json_time(json *out, const char *key, double ms) { json_number(out, key, ms < 0 ? NAN : ms); }

static void json_layer(json *out, const tn_layer *layer) {
  json_object(out, NULL);
  json_string(out, "name", layer->name);
  json_string(out, "operator", layer->kind);
  json_string(out, "unit", tn_unit_name(layer->unit));
  json_bool(out, "pinned", layer->is_pinned);
  json_string(out, "type", tn_type_name(layer->type));
  json_integer(out, "step", (int64_t)layer->step);
  json_time(out, "ms", layer->ms);
  json_bool(out, "measured", layer->is_measured);
  json_list(out, "sources");
  for (size_t i = 0; i < layer->source_count; i++) json_integer(out, NULL, (int64_t)layer->sources[i]);
  json_list_end(out);
  json_object(out, "options");
  for (size_t i = 0; i < layer->option_count; i++) {
    const tn_layer_option *option = layer->options[i];
    json_object(out, tn_unit_name(option->unit));
    json_time(out, "ms", option->ms);
    json_bool(out, "measured", option->is_measured);
    json_string(out, "cause", option->cause);
    json_string(out, "fix", option->fix);
    json_object_end(out);
  }
  json_object_end(out);
  json_object_end(out);
}

void json_placement_fields(json *out, const tn_plan *plan) {
  const tn_plan_info *info = tn_plan_get_info(plan);
  shares all = shares_of(plan);
  json_shares(out, &all);
  json_string(out, "decision", info->decision);
  json_list(out, "candidates");
  for (size_t i = 0; i < info->candidate_count; i++) {
    const tn_candidate *one = tn_plan_candidate(plan, i);
    json_object(out, NULL);
    json_units(out, "units", one->units);
    json_integer(out, "segments", (int64_t)one->segment_count);
    json_time(out, "estimated_ms", one->estimated_ms);
    json_time(out, "measured_ms", one->measured_ms);
    json_bool(out, "chosen", one->is_chosen);
    json_string(out, "note", one->note);
    json_object_end(out);
  }
  json_list_end(out);
  json_list(out, "layers");
  for (size_t i = 0; i < info->layer_count; i++) json_layer(out, tn_plan_layer(plan, i));
  json_list_end(out);
}

static const char *micros_text(double ms, bool is_measured) {
  return ms < 0 ? "" : text_of("%s%.1f", is_measured ? "" : "~", 1e3 * ms);
}

static const char *others_text(const tn_layer *layer) {
  const char *text = "";
  for (size_t i = 0; i < layer->option_count; i++) {
    const tn_layer_option *option = layer->options[i];
    if (option->unit == layer->unit) continue;
    text = text_of("%s%s%s: %s", text, *text ? "; " : "", tn_unit_name(option->unit),
                   option->cause ? option->cause
                                 : text_of("%s us", micros_text(option->ms, option->is_measured)));
  }
  return text;
}

void print_layers(const tn_plan *plan) {
  table rows = {.alignment = "llllrrl"};
  TABLE_ROW(&rows, "layer", "operator", "unit", "type", "step", "us", "other units");
  for (size_t i = 0; i < tn_plan_get_info(plan)->layer_count; i++) {
    const tn_layer *layer = tn_plan_layer(plan, i);
    TABLE_ROW(&rows, layer->name, layer->kind, tn_unit_name(layer->unit), tn_type_name(layer->type),
              text_of("%zu", layer->step), micros_text(layer->ms, layer->is_measured), others_text(layer));
  }
  table_print(&rows);
  puts("\nThe layers of a step are fused, and share its time. A ~ marks the cost model's estimate.\n");
}

void print_placement(const tn_plan *plan) {
  const tn_plan_info *info = tn_plan_get_info(plan);
  shares all = shares_of(plan);
  for (const unit_share *share = all.units; share < all.units + all.count; share++)
    printf("On %s: %s of the layers, %s of the time.\n", tn_unit_name(share->unit),
           percent_text(share->of_layers), percent_text(share->of_time));
  if (info->candidate_count < 2) return;
  table rows = {.alignment = "lrrrl"};
  TABLE_ROW(&rows, "plan", "segments", "estimated ms", "measured ms", "");
  for (size_t i = 0; i < info->candidate_count; i++) {
    const tn_candidate *one = tn_plan_candidate(plan, i);
    TABLE_ROW(&rows, units_text(one->units), text_of("%zu", one->segment_count),
              text_of("%.3f", one->estimated_ms),
              one->measured_ms < 0 ? "" : text_of("%.3f", one->measured_ms),
              one->is_chosen ? text_of("chosen: %s", info->decision) : one->note);
  }
  putchar('\n');
  table_print(&rows);
}
