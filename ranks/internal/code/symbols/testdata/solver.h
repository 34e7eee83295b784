#include <unistd.h>

static inline __attribute__((always_inline)) int await_neighbours(int count) {
    return pause() + count;
}
