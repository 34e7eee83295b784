// Finds the real definitions behind the probe's wrappers.
#include "probe.h"
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>

struct walk {
    int skip;
    char path[PATH_MAX];
};

static int take_path(struct dl_phdr_info *object, size_t size, void *data) {
    struct walk *walk = data;
    (void)size;
    if (walk->skip-- > 0)
        return 0;
    probe_copy(walk->path, sizeof walk->path, object->dlpi_name);
    return 1;
}

static void *look_up(void *library, const char *name, const char *version) {
    return version ? dlvsym(library, name, version) : dlsym(library, name);
}

static bool in_probe(void *address) {
    Dl_info theirs, ours;
    return dladdr(address, &theirs) && dladdr((void *)in_probe, &ours) &&
           theirs.dli_fbase == ours.dli_fbase;
}

// RTLD_NEXT does not see a library that was loaded with RTLD_LOCAL, as by UCX and by Python.
// The walk starts afresh for each object because dlopen must not be called from inside it.
static void *search_loaded(const char *name, const char *version) {
    for (int index = 1;; index++) {
        struct walk walk;
        walk.skip = index;
        if (!dl_iterate_phdr(take_path, &walk))
            return NULL;
        void *library = dlopen(walk.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!library)
            continue;
        void *found = look_up(library, name, version);
        if (found && !in_probe(found))
            return found; // the handle stays open, so that the address stays good
        dlclose(library);
    }
}

void *probe_next_for(uint64_t caller, const char *name) {
    Dl_info info;
    void *found = dlsym(RTLD_NEXT, name), *library;
    if (!found && dladdr((void *)caller, &info) &&
        (library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD))) {
        found = dlsym(library, name);
        dlclose(library);
    }
    return found && !in_probe(found) ? found : probe_next(name, NULL);
}

void *probe_next(const char *name, const char *version) {
    int saved = errno;
    void *found = look_up(RTLD_NEXT, name, version);
    if (!found)
        found = search_loaded(name, version);
    dlerror();
    errno = saved;
    return found;
}
