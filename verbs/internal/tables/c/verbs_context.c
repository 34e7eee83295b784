// The device contexts that are hooked, with the provider's own functions.
#include "verbs_probe.h"

enum { MAX_CONTEXTS = 1024 };
static struct device_context contexts[MAX_CONTEXTS];
static uint32_t used_contexts;

struct device_context *verbs_context_of(struct ibv_context *handle) {
    for (uint32_t slot = 0; slot < ACQUIRE(used_contexts); slot++)
        if (LOAD(contexts[slot].handle) == handle)
            return &contexts[slot];
    return NULL;
}

const struct ibv_context_ops *verbs_real_ops(struct ibv_context *handle) {
    const struct device_context *context = verbs_context_of(handle);
    return context ? &context->ops : &handle->ops;
}

struct device_context *verbs_free_context(void) {
    struct device_context *context = verbs_context_of(NULL);
    if (context || used_contexts == MAX_CONTEXTS)
        return context;
    RELEASE(used_contexts, used_contexts + 1);
    return &contexts[used_contexts - 1];
}

bool verbs_is_on(const struct device_context *context, const struct object *object) {
    return object->id && object->context == context - contexts;
}

uint8_t verbs_device(struct ibv_context *handle) {
    for (int slot = 0; handle && slot < MAX_DEVICES; slot++) {
        char *name = SUMMARY.devices[slot];
        if (!name[0])
            probe_copy(name, sizeof SUMMARY.devices[slot], handle->device->name);
        if (strncmp(name, handle->device->name, sizeof SUMMARY.devices[slot] - 1) == 0)
            return (uint8_t)(slot + 1);
    }
    return 0;
}

void *verbs_new_on(struct ibv_context *owner, enum object_kind kind, const void *handle,
                   uint64_t site) {
    struct device_context *context = verbs_context_of(owner);
    if (!context) {
        SUMMARY.untracked[kind]++;
        return NULL;
    }
    struct object *object = verbs_new(kind, handle, site);
    if (object) {
        object->context = (uint16_t)(context - contexts);
        object->device = verbs_device(owner);
    }
    return object;
}
