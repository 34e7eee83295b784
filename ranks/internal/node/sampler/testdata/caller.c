#include <stdio.h>

int exported(void);

int main(void) {
    puts("ready");
    fflush(stdout);
    return exported() + 1; // @main
}
