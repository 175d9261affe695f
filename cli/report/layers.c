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

json_t *shares_json(const shares *all) {
  json_t *units = json_object();
  for (const unit_share *share = all->units; share < all->units + all->count; share++)
    WITH(units, {tn_unit_name(share->unit),
                 OBJECT({"layers", json_figure(share->of_layers)}, {"time", json_figure(share->of_time)})});
  return units;
}

static json_t *layer_json(const tn_layer *layer) {
  json_t *sources = json_array(), *choices = json_object();
  for (size_t i = 0; i < layer->source_count; i++) json_push(sources, json_size(layer->sources[i]));
  for (size_t i = 0; i < layer->option_count; i++) {
    const tn_layer_option *option = layer->options[i];
    json_t *choice = OBJECT({"ms", json_time(option->ms)}, {"measured", json_boolean(option->is_measured)},
                            {"cause", json_text(option->cause)}, {"fix", json_text(option->fix)});
    WITH(choices, {tn_unit_name(option->unit), choice});
  }
  return OBJECT({"name", json_text(layer->name)}, {"operator", json_text(layer->kind)},
                {"unit", json_text(tn_unit_name(layer->unit))}, {"pinned", json_boolean(layer->is_pinned)},
                {"type", json_text(tn_type_name(layer->type))}, {"step", json_size(layer->step)},
                {"ms", json_time(layer->ms)}, {"measured", json_boolean(layer->is_measured)},
                {"sources", sources}, {"options", choices});
}

void add_placement(json_t *report, const tn_plan *plan) {
  const tn_plan_info *info = tn_plan_get_info(plan);
  json_t *candidates = json_array(), *layers = json_array();
  for (size_t i = 0; i < info->candidate_count; i++) {
    const tn_candidate *one = tn_plan_candidate(plan, i);
    json_push(candidates,
              OBJECT({"units", json_units(one->units)}, {"segments", json_size(one->segment_count)},
                     {"estimated_ms", json_time(one->estimated_ms)},
                     {"measured_ms", json_time(one->measured_ms)}, {"chosen", json_boolean(one->is_chosen)},
                     {"note", json_text(one->note)}));
  }
  for (size_t i = 0; i < info->layer_count; i++) json_push(layers, layer_json(tn_plan_layer(plan, i)));
  shares all = shares_of(plan);
  WITH(report, {"shares", shares_json(&all)}, {"decision", json_text(info->decision)},
       {"candidates", candidates}, {"layers", layers});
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
