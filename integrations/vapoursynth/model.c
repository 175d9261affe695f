#include "model.h"

#include <stdarg.h>
#include <stdio.h>
#include <tenon/build.h>

enum { CHANNEL = 1, ROW, COLUMN, RANK };

bool refuse(char message[static MESSAGE_BYTES], const char *format, ...) {
  int used = snprintf(message, MESSAGE_BYTES, "tenon.Model: ");
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + used, (size_t)(MESSAGE_BYTES - used), format, arguments);
  va_end(arguments);
  return false;
}

static bool passed(tn_status status, char *message) {
  return status == TN_OK || refuse(message, "%s", tn_last_error());
}

static int64_t declared_size(const tn_port *port, int axis) {
  return port->shape.rank == RANK ? port->shape.dims[axis] : TN_OPEN;
}

static int choose_side(int wanted, int64_t fixed, int whole) {
  if (!wanted && fixed > 0 && fixed <= INT32_MAX) return (int)fixed;
  return wanted && wanted < whole ? wanted : whole;
}

static bool choose_tile(const model_desc *desc, const tn_port *port, extent *tile, char *message) {
  extent size = desc->size;
  *tile = (extent){choose_side(desc->tile.width, declared_size(port, COLUMN), size.width),
                   choose_side(desc->tile.height, declared_size(port, ROW), size.height)};
  if (tile->width > size.width || tile->height > size.height)
    return refuse(message, "the model takes %dx%d pixels, and the clip has %dx%d. Add borders to it.",
                  tile->width, tile->height, size.width, size.height);
  if (!desc->tile.width && desc->overlap < 0 && (tile->width < size.width || tile->height < size.height))
    return refuse(message, "the model takes %dx%d pixels, and the clip has %dx%d. For tiles, give overlap.",
                  tile->width, tile->height, size.width, size.height);
  return true;
}

// The planes go to the model's inputs in order, as many to each as it has channels.
static bool gather_planes(tn_graph *g, const tn_graph *loaded, const model_desc *desc, extent tile,
                          tn_value *inputs, char *message) {
  size_t count = tn_graph_get_info(loaded)->input_count;
  int used = 0;
  for (size_t i = 0; i < count; i++) {
    const tn_port *port = tn_graph_input(loaded, i);
    if ((port->shape.rank >= 0 && port->shape.rank != RANK) || port->type < TN_TYPE_F32 ||
        port->type > TN_TYPE_F64)
      return refuse(message, "input \"%s\" is not floats of the shape [1, channels, height, width]",
                    port->name);
    int64_t channels = declared_size(port, CHANNEL);
    if (channels < 0) channels = (desc->plane_count - used) / (int64_t)(count - i);
    if (channels < 1 || channels > desc->plane_count - used)
      return refuse(message, "input \"%s\" takes %lld planes, and the clips have %d left for it", port->name,
                    (long long)channels, desc->plane_count - used);
    tn_value planes[MOST_PLANES];
    for (int channel = 0; channel < channels; channel++, used++) {
      char name[32];
      snprintf(name, sizeof name, "plane.%d", used);
      planes[channel] = tn_cast(
          g, tn_input(g, name, desc->planes[used], TN_SHAPE(1, 1, tile.height, tile.width)), port->type);
    }
    inputs[i] = tn_concat(g, planes, (size_t)channels, CHANNEL);
  }
  return used == desc->plane_count ||
         refuse(message, "the model takes %d planes, and the clips have %d", used, desc->plane_count);
}

static bool scale_side(int64_t result, int tile, int whole, int *side) {
  int64_t scaled = result * whole / tile;
  *side = (int)scaled;
  return result > 0 && scaled <= INT32_MAX && (tile == whole || result % tile == 0);
}

static bool build(tn_graph *g, tn_graph *loaded, const model_desc *desc, model *made, char *message) {
  size_t count = tn_graph_get_info(loaded)->input_count;
  if (!count || count > MOST_PLANES) return refuse(message, "the model has %zu inputs", count);
  extent tile;
  tn_value inputs[MOST_PLANES];
  if (!choose_tile(desc, tn_graph_input(loaded, 0), &tile, message) ||
      !gather_planes(g, loaded, desc, tile, inputs, message))
    return false;
  tn_value result = tn_call(g, loaded, TN_DESC(tn_call_desc, .inputs = inputs, .input_count = count), NULL);
  if (!passed(tn_graph_check(g), message)) return false;
  tn_shape shape = tn_value_port(g, result)->shape;
  if (shape.rank != RANK || shape.dims[0] != 1 || shape.dims[CHANNEL] < 1 ||
      shape.dims[CHANNEL] > MOST_PLANES)
    return refuse(message, "the model's first output does not have the shape [1, channels, height, width]");
  if (!scale_side(shape.dims[COLUMN], tile.width, desc->size.width, &made->size.width) ||
      !scale_side(shape.dims[ROW], tile.height, desc->size.height, &made->size.height))
    return refuse(message, "a tile of %dx%d gives %lldx%lld pixels, which is no whole multiple of it",
                  tile.width, tile.height, (long long)shape.dims[COLUMN], (long long)shape.dims[ROW]);
  int side = tile.width < desc->size.width ? tile.width : INT32_MAX;
  if (tile.height < desc->size.height && tile.height < side) side = tile.height;
  made->overlap = desc->overlap < 0 ? side / 4 : desc->overlap;
  if (made->overlap > side / 2)
    return refuse(message, "overlap can be at most a quarter of a tile, which is %d", side / 4);
  made->result_count = (int)shape.dims[CHANNEL];
  for (int channel = 0; channel < made->result_count; channel++) {
    char name[32];
    snprintf(name, sizeof name, "result.%d", channel);
    tn_output(g, name, tn_cast(g, tn_slice(g, result, CHANNEL, channel, channel + 1, 1), desc->result_type));
  }
  return true;
}

static bool load(const model_desc *desc, tn_graph **loaded, char *message) {
  if (!desc->path) return passed(tn_graph_load_memory(desc->data, desc->bytes, loaded), message);
  return tn_graph_load(desc->path, loaded) == TN_OK || refuse(message, "%s: %s", desc->path, tn_last_error());
}

bool model_create(const model_desc *desc, model *made, char message[static MESSAGE_BYTES]) {
  tn_graph *loaded = NULL, *g = NULL;
  bool succeeded =
      load(desc, &loaded, message) && passed(tn_graph_create(&g), message) &&
      build(g, loaded, desc, made, message) &&
      passed(tn_device_create(TN_DESC(tn_device_desc, .index = desc->device, .units = desc->units),
                              &made->device),
             message) &&
      passed(tn_compile(made->device, g,
                        TN_DESC(tn_compile_desc, .units = desc->units, .precision = desc->precision,
                                .data_home = TN_DATA_HOST),
                        &made->pipeline),
             message);
  tn_graph_release(g);
  tn_graph_release(loaded);
  return succeeded;
}
