#include "units/plugin/plugin.h"

#include "base/file.h"

static const char *ended(tn_unit_text *words) {
  words->chars[sizeof words->chars - 1] = '\0';
  return words->chars;
}

tn_status plugin_fail(const loaded_plugin *plugin, const char *action, tn_unit_text *error) {
  return fail(TN_ERROR_DEVICE, "plug-in \"%s\" could not %s: %s", plugin->calls->name, action,
              error->chars[0] ? ended(error) : "it gave no reason");
}

void plugin_close(loaded_plugin *plugin) {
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

tn_status plugin_open(loaded_plugin *plugin, const char *path, const char *options) {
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
