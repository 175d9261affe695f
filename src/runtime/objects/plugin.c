#include "runtime/objects/plugin.h"

#include "base/thread.h"

ENDS_WITH(tn_plugin_desc, options);

static void clear_plugin(void *self) { plugin_close(&((tn_plugin *)self)->loaded); }

tn_status tn_plugin_load(const tn_plugin_desc *desc, tn_plugin **plugin) {
  CLEAR_RESULT(plugin);
  tn_plugin_desc given;
  TRY(DESC_READ(tn_plugin_desc, desc, &given));
  if (!given.path || !given.path[0]) return fail(TN_ERROR_ARGUMENT, "tn_plugin_desc has no `path`");
  tn_plugin *made = object_create(sizeof *made, clear_plugin, NULL);
  if (!made) return TN_ERROR_MEMORY;
  made->base.process = process_id();
  tn_status status = fail_context(plugin_open(&made->loaded, given.path, given.options ? given.options : ""),
                                  "plug-in \"%s\"", given.path);
  return OBJECT_FINISH(status, made, plugin);
}

void tn_plugin_retain(tn_plugin *plugin) { object_retain(plugin); }
void tn_plugin_release(tn_plugin *plugin) { object_release(plugin); }

const tn_plugin_info *tn_plugin_get_info(const tn_plugin *plugin) {
  return object_check(plugin, "plug-in") == TN_OK ? &plugin->loaded.info : NULL;
}
