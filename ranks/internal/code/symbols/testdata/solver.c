#include "solver.h"

static __attribute__((noinline)) int hidden_step(int count) {
    return 3 * await_neighbours(count);
}

int main(int argc, char **argv) {
    return hidden_step(argc) + !argv;
}
