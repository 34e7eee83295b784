// The event ring. An event costs a read of the processor's counter and three stores. All else is
// done once in a tick: finding a lane, looking at the lease, and relating the counter to the clock.
#include "ring.h"
#include <errno.h>
#include <pthread.h>
#include <time.h>

ring_section probe_ring;
#define RING (probe_ring.tables)

static __thread struct {
    uint64_t checked; // one more than the tick in which the rest was last seen to
    struct ring_lane *lane;
    struct ring_event *events;
    uint64_t mask;
} own;

static pthread_key_t exit_key;

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

HOT uint64_t cycles(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t count;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#else
    return nanoseconds();
#endif
}

// The tightest of a few readings, since the thread may lose its CPU in the middle of one.
static struct ring_clock read_clocks(void) {
    struct ring_clock best = {0, 0};
    uint64_t tightest = UINT64_MAX;
    for (int i = 0; i < 3; i++) {
        uint64_t before = cycles(), now = nanoseconds(), width = cycles() - before;
        if (width < tightest) {
            tightest = width;
            best = (struct ring_clock){before + width / 2, now};
        }
    }
    return best;
}

static void release_lane(void *lane) {
    own.lane = NULL;
    own.checked = 0;
    RELEASE(((struct ring_lane *)lane)->taken, 0);
}

static void publish(void) {
    if (pthread_key_create(&exit_key, release_lane) != 0)
        return;
    probe_publish(SECTION_RING, RING_VERSION, &RING, sizeof RING);
    RING.control.origin = read_clocks();
    // Without a tick no lease would ever end.
    if (probe_tick() && probe_option("MPISTUCK_RECORD", false)) {
        RING.control.unclaimed = 1;
        STORE(RING.control.lease, probe_tick() + FIRST_LEASE_MILLISECONDS);
    }
}

void ring_publish(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, publish);
}

static void take_lane(uint32_t i) {
    bool is_long = i < LONG_LANES;
    own.lane = &RING.lanes[i];
    own.mask = (is_long ? LONG_LANE : SHORT_LANE) - 1;
    own.events = &RING.events[is_long ? i * LONG_LANE
                                      : LONG_LANES * LONG_LANE + (i - LONG_LANES) * SHORT_LANE];
    pthread_setspecific(exit_key, own.lane);
    for (uint32_t used = LOAD(RING.control.lanes); used <= i;)
        if (__atomic_compare_exchange_n(&RING.control.lanes, &used, i + 1, false, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED))
            break;
}

HOT void append(uint64_t what) {
    struct ring_lane *lane = own.lane;
    uint64_t head = lane->head;
    own.events[head & own.mask] = (struct ring_event){cycles(), what};
    RELEASE(lane->head, head + 1);
}

static __attribute__((cold, noinline)) void check_and_append(uint64_t what) {
    uint64_t tick = probe_tick(), lease = LOAD(RING.control.lease);
    if (lease < tick && __atomic_compare_exchange_n(&RING.control.lease, &lease, 0, false,
                                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        return;
    int saved = errno;
    for (uint32_t i = 0; !own.lane && i < MAX_LANES; i++)
        if (!LOAD(RING.lanes[i].taken) &&
            !__atomic_exchange_n(&RING.lanes[i].taken, 1, __ATOMIC_ACQUIRE))
            take_lane(i);
    if (own.lane) {
        own.lane->clock = read_clocks();
        own.checked = tick + 1;
        append(what);
    } else {
        ATOMIC_ADD(RING.control.laneless, 1);
    }
    errno = saved;
}

void ring_append(uint64_t what) {
    if (likely(own.checked > probe_tick()))
        append(what);
    else
        check_and_append(what);
}
