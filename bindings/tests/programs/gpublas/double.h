// What a double of a vendor's library does with a call that is passed on to it.
#pragma once

#include <cstdint>

// The most parameters that any GEMM has. Each is an integer or a pointer, and takes one word.
constexpr int max_parameters = 29;
// No vendor has this status.
constexpr int passed_on_status = 77;

struct PassedOn {
    const char* name;
    uint64_t words[max_parameters];
};

// This thread's next call is recorded there. Any other aborts, as rocBLAS does on a card that it
// has no kernels for.
extern "C" void double_expect(PassedOn* record);
