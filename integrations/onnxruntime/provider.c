// The plug-in's entry points, its factory, and the options of a session.
#include "provider.h"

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
// ONNX Runtime puts this before each of a provider's options.
#define OPTION_PREFIX "ep.tenonexecutionprovider."
#define MOST_DEVICES 64

typedef struct factory {
  OrtEpFactory base;
  const OrtApi *api;
  _Atomic(tn_device *) devices[MOST_DEVICES]; // sessions share them, since one takes long to create
} factory;

void provider_log(const provider *self, const char *message) {
  self->api->ReleaseStatus(self->api->Logger_LogMessage(self->logger, ORT_LOGGING_LEVEL_INFO, message,
                                                        ORT_TSTR("tenon"), 0, PROVIDER_NAME));
}

static void refuse_option(task *t, const char *name, const char *value, const char *choices) {
  char message[4 * OPTION_BYTES];
  snprintf(message, sizeof message, "the option \"%s\" is \"%s\". It takes %s.", name, value, choices);
  task_require(t, false, message);
}

// Empty if it is not set.
static void read_entry(task *t, const OrtSessionOptions *session, const char *key, char value[OPTION_BYTES]) {
  int is_set = 0;
  if (!ORT(t, HasSessionConfigEntry, session, key, &is_set) || !is_set ||
      !ORT(t, GetSessionConfigEntry, session, key, value, &(size_t){OPTION_BYTES}))
    value[0] = '\0';
}

static void read_option(task *t, const OrtSessionOptions *session, const char *name,
                        char value[OPTION_BYTES]) {
  char key[OPTION_BYTES];
  snprintf(key, sizeof key, OPTION_PREFIX "%s", name);
  read_entry(t, session, key, value);
}

// A provider that compiles for such a session must give EPContext nodes.
static void refuse_context_model(task *t, const OrtSessionOptions *session) {
  char value[OPTION_BYTES];
  read_entry(t, session, "ep.context_enable", value);
  task_require(
      t, strcmp(value, "1") != 0,
      "it writes no EPContext model. Leave ep.context_enable off: compiled shaders are cached anyway.");
}

// The place of an option's value among the words of `choices`, or 0 if it is not set.
static int read_choice(task *t, const OrtSessionOptions *session, const char *name, const char *choices) {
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

static tn_units read_units(task *t, const OrtSessionOptions *session) {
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

static tn_device *obtain_device(task *t, factory *owner, const OrtSessionOptions *session) {
  char value[OPTION_BYTES], *end;
  read_option(t, session, "device", value);
  unsigned long index = strtoul(value, &end, 10);
  if (*end || index >= MOST_DEVICES) refuse_option(t, "device", value, "a number that `tenon devices` lists");
  if (t->status || index >= MOST_DEVICES) return NULL;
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

static const char *ORT_API_CALL name_provider(const OrtEp *ep) {
  (void)ep;
  return PROVIDER_NAME;
}

static void ORT_API_CALL release_provider(OrtEpFactory *owner, OrtEp *ep) {
  (void)owner;
  if (ep) tn_device_release(((provider *)ep)->device);
  free(ep);
}

static OrtStatus *ORT_API_CALL create_provider(OrtEpFactory *base, const OrtHardwareDevice *const *hardware,
                                               const OrtKeyValuePairs *const *metadata, size_t count,
                                               const OrtSessionOptions *session, const OrtLogger *logger,
                                               OrtEp **ep) {
  (void)hardware, (void)metadata, (void)count;
  factory *owner = (factory *)base;
  task t = {owner->api};
  provider *made = calloc(1, sizeof *made);
  *ep = NULL;
  if (!made) return owner->api->CreateStatus(ORT_FAIL, "Tenon: the host has no memory left");
  *made = (provider){{.ort_version_supported = API_VERSION,
                      .GetName = name_provider,
                      .GetCapability = claim_nodes,
                      .Compile = compile_parts,
                      .ReleaseNodeComputeInfos = release_parts},
                     owner->api,
                     logger,
                     NULL,
                     {sizeof made->options, .data_home = TN_DATA_HOST}};
  refuse_context_model(&t, session);
  made->options.units = read_units(&t, session);
  made->options.precision = read_choice(&t, session, "precision", "model, fp32, fp16, int8");
  made->options.placement = read_choice(&t, session, "placement", "auto, measure, estimate");
  made->options.tune = read_choice(&t, session, "tune", "0, 1");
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
  task t = {((factory *)base)->api};
  const OrtHardwareDevice *chosen = NULL;
  for (size_t i = count; i-- > 0;) {
    OrtHardwareDeviceType type = t.api->HardwareDevice_Type(hardware[i]);
    if (type == OrtHardwareDeviceType_GPU || (type == OrtHardwareDeviceType_CPU && !chosen))
      chosen = hardware[i];
  }
  *offered_count = room && chosen && ORT(&t, GetEpApi()->CreateEpDevice, base, chosen, NULL, NULL, offered);
  return task_end(&t);
}

static const char *ORT_API_CALL name_factory(const OrtEpFactory *base) {
  (void)base;
  return PROVIDER_NAME;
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

// ONNX Runtime's tensors stay in host memory, so there is no allocator, transfer or stream of Tenon's.
static OrtStatus *ORT_API_CALL create_no_allocator(OrtEpFactory *base, const OrtMemoryInfo *memory,
                                                   const OrtKeyValuePairs *options,
                                                   OrtAllocator **allocator) {
  (void)base, (void)memory, (void)options;
  *allocator = NULL;
  return NULL;
}

static void ORT_API_CALL release_no_allocator(OrtEpFactory *base, OrtAllocator *allocator) {
  (void)base, (void)allocator;
}

static OrtStatus *ORT_API_CALL create_no_transfer(OrtEpFactory *base, OrtDataTransferImpl **transfer) {
  (void)base;
  *transfer = NULL;
  return NULL;
}

static bool ORT_API_CALL has_no_streams(const OrtEpFactory *base) {
  (void)base;
  return false;
}

EXPORTED OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *runtime,
                                      const OrtLogger *logger, OrtEpFactory **factories, size_t room,
                                      size_t *count);
EXPORTED OrtStatus *ReleaseEpFactory(OrtEpFactory *base);

OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *runtime, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t room, size_t *count) {
  (void)registered_name, (void)logger;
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
                              .CreateAllocator = create_no_allocator,
                              .ReleaseAllocator = release_no_allocator,
                              .CreateDataTransfer = create_no_transfer,
                              .IsStreamAware = has_no_streams};
  made->api = api;
  factories[(*count)++] = &made->base;
  return NULL;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *base) {
  factory *gone = (factory *)base;
  for (size_t i = 0; i < MOST_DEVICES; i++) tn_device_release(gone->devices[i]);
  free(gone);
  return NULL;
}
