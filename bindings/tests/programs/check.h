#include <macrotile.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            printf("line %d: %s; %s\n", __LINE__, #condition, macrotile_last_error());    \
            exit(1);                                                                      \
        }                                                                                 \
    } while (0)
#define OK(call) CHECK((call) == MACROTILE_SUCCESS)

static macrotile_context *context;

static void *upload(const void *values, size_t bytes) {
    void *memory;
    OK(macrotile_alloc(context, bytes, &memory));
    OK(macrotile_copy(context, memory, values, bytes, NULL));
    return memory;
}
