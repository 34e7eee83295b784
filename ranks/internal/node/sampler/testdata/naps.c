// Between two short naps, it overwrites the stack on which it naps.
#include <stdio.h>
#include <unistd.h>

static __attribute__((noinline)) void scribble(void) {
    volatile char room[1024];
    for (int round = 0; round < 40; round++)
        for (unsigned i = 0; i < sizeof room; i++)
            room[i] = 0x55;
}

int main(void) {
    puts("ready");
    fflush(stdout);
    for (;;) {
        usleep(20);
        scribble();
    }
}
