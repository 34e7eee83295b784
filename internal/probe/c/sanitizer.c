// AddressSanitizer refuses to start unless its runtime is the first library, lest another take over
// malloc. The probe defines nothing that the sanitizer does, so the order is harmless.
#include "probe.h"

// A program's own definition hides this one. For that case mpistuck also extends ASAN_OPTIONS.
// It is called before the sanitizer is ready.
EXPORT __attribute__((no_sanitize_address)) const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}
