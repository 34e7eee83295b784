// Spins on the clock, and prints for how many nanoseconds it was away each time that it was
// stopped. With an argument, each time that it was away at all.
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

// A stop counts as a voluntary switch, and being preempted does not.
static long stops(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    puts("ready");
    for (long seen = stops(), last = nanoseconds();;) {
        long now = nanoseconds(), gap = now - last;
        last = now;
        if (gap > 2000 && (argv[argc > 0] || stops() != seen)) {
            printf("%ld\n", gap);
            seen = stops();
            last = nanoseconds();
        }
    }
}
