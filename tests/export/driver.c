/* Runs one exported case: its inputs come from stdin and its outputs go to stdout.
 * Usage: driver CASE, then the size of each input, "--", and the size of each output.
 * cases.h is written by the tests, and defines the table CASES. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct exported {
    const char *name;
    int (*run)(const void *const *inputs, void *const *outputs, void *workspace);
    size_t workspace_bytes;
};

#include "cases.h"

/* A buffer full of `fill` that ends at an inaccessible page. */
static void *guarded(size_t size, int fill) {
    size_t page = sysconf(_SC_PAGESIZE), room = (size / page + 1) * page;
    char *memory = mmap(0, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory + room, page, PROT_NONE)) abort();
    return memset(memory + room - size, fill, size);
}

int main(int argc, char **argv) {
    const struct exported *chosen = CASES;
    while (strcmp(chosen->name, argv[1])) chosen++;

    const void *inputs[16];
    void *outputs[16];
    int at = 2;
    for (; strcmp(argv[at], "--"); at++) {
        size_t size = atol(argv[at]);
        void *input = guarded(size, 0);
        if (fread(input, 1, size, stdin) != size) abort();
        inputs[at - 2] = input;
    }
    char **sizes = argv + at + 1;
    int count = argc - at - 1;
    for (int k = 0; k < count; k++) outputs[k] = guarded(atol(sizes[k]), 0x5A);
    int failed = chosen->run(inputs, outputs, guarded(chosen->workspace_bytes, 0xA5)) != 0;
    for (int k = 0; k < count; k++) fwrite(outputs[k], 1, atol(sizes[k]), stdout);
    return failed;
}
