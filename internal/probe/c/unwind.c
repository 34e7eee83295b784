// What lets cleanups run when a thread is cancelled inside a wrapped call. Linking libgcc_s for it
// could put the system's in place of a newer one that the program needs. By the time that these are
// called, glibc has loaded the right one.
#include "probe.h"
#include <dlfcn.h>
#include <stdlib.h>

#pragma GCC visibility push(hidden)

static void *from_libgcc(const char *name) {
    void *library = dlopen("libgcc_s.so.1", RTLD_LAZY);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        abort();
    return function;
}

int __gcc_personality_v0(int version, int actions, uint64_t kind, void *exception, void *context) {
    __typeof__(&__gcc_personality_v0) real = from_libgcc("__gcc_personality_v0");
    return real(version, actions, kind, exception, context);
}

void _Unwind_Resume(void *exception) {
    __typeof__(&_Unwind_Resume) real = from_libgcc("_Unwind_Resume");
    real(exception);
    abort();
}
