#include <unistd.h>

static __attribute__((noinline)) int hidden(void) {
    return pause() + 1; // @hidden
}

int exported(void) {
    return hidden() + 1; // @exported
}
