// Loads a plug-in.
#include "runtime/plugin/plugin.h"

#include "base/file.h"

#include <string.h>

_Static_assert(sizeof(tn_plugin_desc) == END_OF(tn_plugin_desc, options), "tn_plugin_desc ends in padding");

static const char *ended(tn_unit_text *words) {
  words->chars[sizeof words->chars - 1] = '\0';
  return words->chars;
}

tn_status plugin_fail(const tn_plugin *plugin, const char *action, tn_unit_text *error) {
  return fail(TN_ERROR_DEVICE, "plug-in \"%s\" could not %s: %s", plugin->calls->name, action,
              error->chars[0] ? ended(error) : "it gave no reason");
}

static void clear_plugin(void *self) {
  tn_plugin *plugin = self;
  if (plugin->is_open) plugin->calls->close(plugin->unit);
  mutex_destroy(plugin->lock);
}

static tn_status find_calls(const char *path, const tn_unit_interface **found) {
  void *library = library_open(path);
  if (!library) return fail(TN_ERROR_FILE, "it won't load: %s", library_error());
  const tn_unit_interface *(*entry)(void);
  *(void **)&entry = library_symbol(library, "tn_unit_entry");
  const tn_unit_interface *calls = entry ? entry() : NULL;
  if (!calls)
    return fail(TN_ERROR_ARGUMENT, "it has no tn_unit_entry that gives an interface. See <tenon/unit.h>.");
  if (calls->version != TN_UNIT_VERSION)
    return fail(
        TN_ERROR_UNSUPPORTED,
        "it has version %u of the interface, and this Tenon takes version %d. Build it again with this "
        "<tenon/unit.h>.",
        calls->version, TN_UNIT_VERSION);
  if (!calls->name || !calls->open || !calls->close || !calls->compile || !calls->run || !calls->destroy)
    return fail(TN_ERROR_ARGUMENT, "its interface lacks a name or a function. Only `takes` may be NULL.");
  *found = calls;
  return TN_OK;
}

static tn_status open_plugin(tn_plugin *plugin, const char *path, const char *options) {
  TRY(mutex_create(&plugin->lock));
  TRY(find_calls(path, &plugin->calls));
  tn_unit_text error = {""};
  plugin->is_open = plugin->calls->open(options, &plugin->abilities, &plugin->unit, &error);
  if (!plugin->is_open) return fail(TN_ERROR_DEVICE, "it could not start: %s", ended(&error));
  plugin->info =
      (tn_plugin_info){plugin->calls->name, ended(&plugin->abilities.device), plugin->abilities.types};
  plugin->key =
      hash_string(hash_string(hash_string((hash128){0}, plugin->info.name), plugin->info.device), options);
  return TN_OK;
}

tn_status tn_plugin_load(const tn_plugin_desc *desc, tn_plugin **plugin) {
  CLEAR_RESULT(plugin);
  tn_plugin_desc given;
  TRY(DESC_READ(tn_plugin_desc, desc, &given));
  if (!given.path || !given.path[0]) return fail(TN_ERROR_ARGUMENT, "tn_plugin_desc has no `path`");
  tn_plugin *made = object_create(sizeof *made, clear_plugin, NULL);
  if (!made) return TN_ERROR_MEMORY;
  tn_status status = fail_context(open_plugin(made, given.path, given.options ? given.options : ""),
                                  "plug-in \"%s\"", given.path);
  return OBJECT_FINISH(status, made, plugin);
}

void tn_plugin_retain(tn_plugin *plugin) { object_retain(plugin); }
void tn_plugin_release(tn_plugin *plugin) { object_release(plugin); }

const tn_plugin_info *tn_plugin_get_info(const tn_plugin *plugin) {
  return object_check(plugin, "plug-in") == TN_OK ? &plugin->info : NULL;
}
