// Translates groups of a simulated world, whose size is the argument. Its groups are searched as
// Open MPI's are. For each shape of group it prints the comparisons that were made for each member.
#include "../c/mpi_translate.c"
#include <assert.h>
#include <stdio.h>

struct abi abi;
static long comparisons, unfreed;

struct group {
    int size, members[];
};

static struct group *new_group(int size) {
    struct group *group = malloc(sizeof *group + sizeof(int) * size);
    group->size = size;
    unfreed++;
    return group;
}

static int size_of(word group, int *size) {
    *size = ((struct group *)group)->size;
    return 0;
}

static int include(word whole, int count, const int *ranks, word *part) {
    struct group *from = (struct group *)whole, *group = new_group(count);
    for (int i = 0; i < count; i++) {
        assert(ranks[i] >= 0 && ranks[i] < from->size && (i == 0 || ranks[i] != ranks[i - 1]));
        group->members[i] = from->members[ranks[i]];
    }
    *part = (word)group;
    return 0;
}

static int release(word *group) {
    free((void *)*group);
    unfreed--;
    return 0;
}

static int search(word one, int count, const int *ranks, word other, int *result) {
    const struct group *from = (struct group *)one, *to = (struct group *)other;
    for (int i = 0; i < count; i++) {
        assert(ranks[i] >= 0 && ranks[i] < from->size);
        int at = 0;
        for (; at < to->size && to->members[at] != from->members[ranks[i]]; at++)
            comparisons++;
        result[i] = at < to->size ? at : UNDEFINED_RANK;
    }
    return 0;
}

int main(int argc, char **argv) {
    abi = (struct abi){.searches_groups = true,
                       .Group_size = size_of,
                       .Group_incl = include,
                       .Group_free = release,
                       .Group_translate_ranks = search};
    const int size = atoi(argv[argc - 1]), half = size / 2;
    struct group *world = new_group(size), *part = new_group(half);
    for (int i = 0; i < size; i++)
        world->members[i] = i;
    const char *shapes[] = {"upper", "odd", "reversed", "paired", "shuffled", "partly-outside"};
    for (size_t shape = 0; shape < COUNT_OF(shapes); shape++) {
        for (int i = 0; i < half; i++)
            part->members[i] = (int[]){half + i,
                                       2 * i + 1,
                                       size - 1 - i,
                                       i / 2 * 4 + i % 2,
                                       (int)(i * 7919L % size),
                                       i % 50 ? i : size + i}[shape];
        comparisons = 0;
        int count, *ranks = abi_translate((word)part, (word)world, &count);
        assert(count == half && unfreed == 2);
        for (int i = 0; i < half; i++)
            assert(ranks[i] == (part->members[i] < size ? part->members[i] : UNDEFINED_RANK));
        free(ranks);
        printf("%s %ld\n", shapes[shape], comparisons / half);
    }
    return 0;
}
