// The plug-in's entry points, its factory, and the options of a session.
#include "provider.h"

#include "memory.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/queue.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define PROVIDER_NAME "TenonExecutionProvider"
// Registered under a name that ends in this and a number, the provider keeps values on that device.
#define DEVICE_SUFFIX ".device"
#define NAME_BYTES 48
#define MOST_DEVICES 64

typedef struct factory {
  OrtEpFactory base;
  const OrtApi *api;
  _Atomic(tn_device *) devices[MOST_DEVICES]; // sessions share them, since one takes long to create
  char name[NAME_BYTES];
  // These are zeros unless it keeps values on a device.
  tn_device *home;
  uint32_t home_index;
  OrtMemoryInfo *value_memory, *weight_memory;
} factory;

void provider_log(const provider *self, const char *message) {
  self->api->ReleaseStatus(self->api->Logger_LogMessage(self->logger, ORT_LOGGING_LEVEL_INFO, message,
                                                        ORT_TSTR("tenon"), 0, PROVIDER_NAME));
}

typedef struct session_options {
  const OrtSessionOptions *entries;
  const char *provider_name;
} session_options;

static void refuse_option(task *t, const char *name, const char *value, const char *choices) {
  char message[4 * OPTION_BYTES];
  snprintf(message, sizeof message, "the option \"%s\" is \"%s\". It takes %s.", name, value, choices);
  task_require(t, false, message);
}

// Empty if it is not set.
static void read_entry(task *t, const session_options *session, const char *key, char value[OPTION_BYTES]) {
  int is_set = 0;
  if (!ORT(t, HasSessionConfigEntry, session->entries, key, &is_set) || !is_set ||
      !ORT(t, GetSessionConfigEntry, session->entries, key, value, &(size_t){OPTION_BYTES}))
    value[0] = '\0';
}

static void read_option(task *t, const session_options *session, const char *name, char value[OPTION_BYTES]) {
  char key[OPTION_BYTES];
  snprintf(key, sizeof key, "ep.%s.%s", session->provider_name, name);
  for (char *letter = key; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
  read_entry(t, session, key, value);
}

// A provider that compiles for such a session must give EPContext nodes.
static void refuse_context_model(task *t, const session_options *session) {
  char value[OPTION_BYTES];
  read_entry(t, session, "ep.context_enable", value);
  task_require(
      t, strcmp(value, "1") != 0,
      "it writes no EPContext model. Leave ep.context_enable off: compiled shaders are cached anyway.");
}

// The place of an option's value among the words of `choices`, or 0 if it is not set.
static int read_choice(task *t, const session_options *session, const char *name, const char *choices) {
  char value[OPTION_BYTES];
  read_option(t, session, name, value);
  const char *word = choices;
  for (int place = 0; value[0] && *word; place++) {
    size_t length = strcspn(word, ",");
    if (length == strlen(value) && strncmp(word, value, length) == 0) return place;
    word += length + strspn(word + length, ", ");
  }
  if (value[0]) refuse_option(t, name, value, choices);
  return 0;
}

static tn_units read_units(task *t, const session_options *session) {
  char value[OPTION_BYTES];
  read_option(t, session, "units", value);
  tn_units units = 0;
  for (const char *word = value; *word && strcmp(value, "all") != 0; word += strspn(word, ",")) {
    size_t length = strcspn(word, ",");
    tn_units found = 0;
    for (tn_units unit = TN_UNIT_CPU; unit <= TN_UNIT_MATRIX; unit <<= 1)
      if (strlen(tn_unit_name(unit)) == length && strncmp(word, tn_unit_name(unit), length) == 0)
        found = unit;
    if (!found) refuse_option(t, "units", value, "all, or a list of cpu, gpu and matrix");
    units |= found;
    word += length;
  }
  return units;
}

static tn_device *obtain_device(task *t, factory *owner, const session_options *session) {
  char value[OPTION_BYTES], *end;
  read_option(t, session, "device", value);
  unsigned long index = strtoul(value, &end, 10);
  if (*end || index >= MOST_DEVICES) refuse_option(t, "device", value, "a number that `tenon devices` lists");
  if (owner->home && value[0] && index != owner->home_index)
    refuse_option(t, "device", value, "only the number that the provider was registered with");
  if (t->status || index >= MOST_DEVICES) return NULL;
  tn_device_retain(owner->home);
  if (owner->home) return owner->home;
  // It is taken out for the time being, so that no other thread can release it.
  tn_device *device = atomic_exchange(&owner->devices[index], NULL);
  bool is_lost = device && tn_device_wait(device, 0) == TN_ERROR_DEVICE;
  if (is_lost) tn_device_release(device);
  if ((!device || is_lost) &&
      !task_check(t, tn_device_create(TN_DESC(tn_device_desc, .index = index), &device)))
    return NULL;
  tn_device_retain(device);
  tn_device_release(atomic_exchange(&owner->devices[index], device));
  return device;
}

static const char *ORT_API_CALL name_provider(const OrtEp *ep) { return ((const provider *)ep)->name; }

static void ORT_API_CALL release_provider(OrtEpFactory *owner, OrtEp *ep) {
  (void)owner;
  if (ep) tn_device_release(((provider *)ep)->device);
  free(ep);
}

static OrtStatus *ORT_API_CALL create_provider(OrtEpFactory *base, const OrtHardwareDevice *const *hardware,
                                               const OrtKeyValuePairs *const *metadata, size_t count,
                                               const OrtSessionOptions *entries, const OrtLogger *logger,
                                               OrtEp **ep) {
  (void)hardware, (void)metadata, (void)count;
  factory *owner = (factory *)base;
  task t = {owner->api};
  const session_options *session = &(session_options){entries, owner->name};
  provider *made = calloc(1, sizeof *made);
  *ep = NULL;
  if (!made) return owner->api->CreateStatus(ORT_FAIL, "Tenon: the host has no memory left");
  *made = (provider){{.ort_version_supported = API_VERSION,
                      .GetName = name_provider,
                      .GetCapability = claim_nodes,
                      .Compile = compile_parts,
                      .ReleaseNodeComputeInfos = release_parts},
                     owner->api,
                     owner->name,
                     logger,
                     NULL,
                     {sizeof made->options, .data_home = owner->home ? TN_DATA_DEVICE : TN_DATA_HOST}};
  refuse_context_model(&t, session);
  made->options.units = read_units(&t, session);
  made->options.precision = read_choice(&t, session, "precision", "model, fp32, fp16, int8");
  made->options.placement = read_choice(&t, session, "placement", "auto, measure, estimate");
  made->options.tune = read_choice(&t, session, "tune", "0, 1");
  made->has_frozen_bodies = read_choice(&t, session, "frozen", "0, 1");
  read_option(&t, session, "exclude", made->excluded);
  made->device = obtain_device(&t, owner, session);
  if (t.status)
    release_provider(base, &made->base);
  else
    *ep = &made->base;
  return task_end(&t);
}

// One is offered, since an option chooses Tenon's device. It stands on a GPU if ONNX Runtime has found one.
static OrtStatus *ORT_API_CALL offer_device(OrtEpFactory *base, const OrtHardwareDevice *const *hardware,
                                            size_t count, OrtEpDevice **offered, size_t room,
                                            size_t *offered_count) {
  const factory *self = (factory *)base;
  task t = {self->api};
  const OrtHardwareDevice *chosen = NULL;
  for (size_t i = count; i-- > 0;) {
    OrtHardwareDeviceType type = t.api->HardwareDevice_Type(hardware[i]);
    if (type == OrtHardwareDeviceType_GPU || (type == OrtHardwareDeviceType_CPU && !chosen))
      chosen = hardware[i];
  }
  *offered_count = room && chosen && ORT(&t, GetEpApi()->CreateEpDevice, base, chosen, NULL, NULL, offered);
  if (*offered_count && self->home &&
      ORT(&t, GetEpApi()->EpDevice_AddAllocatorInfo, *offered, self->value_memory))
    (void)ORT(&t, GetEpApi()->EpDevice_AddAllocatorInfo, *offered, self->weight_memory);
  return task_end(&t);
}

static const char *ORT_API_CALL name_factory(const OrtEpFactory *base) {
  return ((const factory *)base)->name;
}

static const char *ORT_API_CALL name_vendor(const OrtEpFactory *base) {
  (void)base;
  return "Tenon";
}

static uint32_t ORT_API_CALL number_vendor(const OrtEpFactory *base) {
  (void)base;
  return 0;
}

static const char *ORT_API_CALL name_version(const OrtEpFactory *base) {
  (void)base;
  return tn_version();
}

static OrtStatus *ORT_API_CALL create_allocator(OrtEpFactory *base, const OrtMemoryInfo *memory,
                                                const OrtKeyValuePairs *options, OrtAllocator **allocator) {
  (void)options;
  const factory *self = (factory *)base;
  task t = {self->api};
  OrtAllocatorType kind = OrtDeviceAllocator;
  *allocator = NULL;
  if (self->home && ORT(&t, MemoryInfoGetType, memory, &kind)) {
    *allocator = kind == OrtReadOnlyAllocator ? allocator_create(self->weight_memory, NULL)
                                              : allocator_create(self->value_memory, self->home);
    task_require(&t, *allocator != NULL, "the host has no memory left");
  }
  return task_end(&t);
}

static void ORT_API_CALL release_allocator(OrtEpFactory *base, OrtAllocator *allocator) {
  (void)base;
  allocator_free(allocator);
}

static OrtStatus *ORT_API_CALL create_transfer(OrtEpFactory *base, OrtDataTransferImpl **transfer) {
  const factory *self = (factory *)base;
  task t = {self->api};
  *transfer = self->home ? transfer_create(self->api, self->home_index) : NULL;
  task_require(&t, !self->home || *transfer, "the host has no memory left");
  return task_end(&t);
}

static bool ORT_API_CALL has_no_streams(const OrtEpFactory *base) {
  (void)base;
  return false;
}

// For tenon_onnxruntime_counter.
static _Atomic(tn_device *) homes[MOST_DEVICES];

static void describe_memory(task *t, const factory *self, OrtAllocatorType kind, OrtMemoryInfo **info) {
  (void)ORT(t, CreateMemoryInfo_V2, kind == OrtReadOnlyAllocator ? "Tenon weights" : "Tenon",
            OrtMemoryInfoDeviceType_GPU, MEMORY_VENDOR, (int32_t)self->home_index,
            OrtDeviceMemoryType_DEFAULT, 0, kind, info);
}

static void find_home(task *t, factory *self, const char *registered_name) {
  snprintf(self->name, sizeof self->name, PROVIDER_NAME);
  const char *suffix = strrchr(registered_name, '.');
  if (!suffix || strncmp(suffix, DEVICE_SUFFIX, strlen(DEVICE_SUFFIX)) != 0) return;
  const char *number = suffix + strlen(DEVICE_SUFFIX);
  if (!*number || number[strspn(number, "0123456789")]) return;
  unsigned long index = strtoul(number, NULL, 10);
  if (!task_require(t, index < MOST_DEVICES,
                    "the registered name must end in a number that `tenon devices` lists") ||
      !task_require(t, !homes[index], "a provider with that device's memory is registered already") ||
      !task_check(t, tn_device_create(TN_DESC(tn_device_desc, .index = index), &self->home)))
    return;
  homes[self->home_index = (uint32_t)index] = self->home;
  snprintf(self->name, sizeof self->name, "TenonDevice%luExecutionProvider", index);
  describe_memory(t, self, OrtDeviceAllocator, &self->value_memory);
  describe_memory(t, self, OrtReadOnlyAllocator, &self->weight_memory);
}

// tn_device_counter, of a device on which a registered provider keeps values. Otherwise 0.
EXPORTED uint64_t tenon_onnxruntime_counter(uint32_t device_index, tn_counter counter);

uint64_t tenon_onnxruntime_counter(uint32_t device_index, tn_counter counter) {
  return device_index < MOST_DEVICES ? tn_device_counter(homes[device_index], counter) : 0;
}

EXPORTED OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *runtime,
                                      const OrtLogger *logger, OrtEpFactory **factories, size_t room,
                                      size_t *count);
EXPORTED OrtStatus *ReleaseEpFactory(OrtEpFactory *base);

OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *runtime, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t room, size_t *count) {
  (void)logger;
  *count = 0;
  const OrtApi *api = task_find_api(runtime);
  if (!api) return runtime->GetApi(1)->CreateStatus(ORT_FAIL, "Tenon needs ONNX Runtime 1.23 or later");
  factory *made = room ? calloc(1, sizeof *made) : NULL;
  if (!made) return api->CreateStatus(ORT_FAIL, "Tenon: there is no room for a factory");
  made->base = (OrtEpFactory){.ort_version_supported = API_VERSION,
                              .GetName = name_factory,
                              .GetVendor = name_vendor,
                              .GetSupportedDevices = offer_device,
                              .CreateEp = create_provider,
                              .ReleaseEp = release_provider,
                              .GetVendorId = number_vendor,
                              .GetVersion = name_version,
                              .CreateAllocator = create_allocator,
                              .ReleaseAllocator = release_allocator,
                              .CreateDataTransfer = create_transfer,
                              .IsStreamAware = has_no_streams};
  made->api = api;
  task t = {api};
  find_home(&t, made, registered_name);
  if (t.status)
    ReleaseEpFactory(&made->base);
  else
    factories[(*count)++] = &made->base;
  return task_end(&t);
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *base) {
  factory *gone = (factory *)base;
  for (size_t i = 0; i < MOST_DEVICES; i++) tn_device_release(gone->devices[i]);
  if (gone->home) homes[gone->home_index] = NULL;
  tn_device_release(gone->home);
  gone->api->ReleaseMemoryInfo(gone->value_memory);
  gone->api->ReleaseMemoryInfo(gone->weight_memory);
  free(gone);
  return NULL;
}
