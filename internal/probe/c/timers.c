// The interval timers of alarm() and setitimer(). Only the process itself can read them.
#include "probe.h"
#include <sys/time.h>

void probe_note_timers(void) {
    for (int which = ITIMER_REAL; which <= ITIMER_PROF; which++) {
        struct itimerval timer;
        if (getitimer(which, &timer) != 0 || timerisset(&timer.it_value) ||
            timerisset(&timer.it_interval))
            STORE(probe_core.tables.timer_seen[which], probe_clock());
    }
}
