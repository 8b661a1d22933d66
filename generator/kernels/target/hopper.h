// Hopper's barriers, clusters, TMA and warpgroup fences. Shared memory goes by its 32-bit address.

#include "target.h"

MT_DEVICE u32 shared_address(const void* at) { return u32(__cvta_generic_to_shared(at)); }

// True in exactly one lane, in a way that lets the compiler use uniform registers there.
MT_DEVICE bool elected() {
    u32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(chosen));
    return chosen;
}

MT_DEVICE u32 from_lane(u32 x, u32 lane) { return __shfl_sync(~0u, x, lane); }

MT_DEVICE bool in_any_lane(bool condition) { return __any_sync(~0u, condition); }

MT_DEVICE void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

MT_DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

MT_DEVICE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::
            "r"(barrier),
        "r"(parity)
        : "memory");
}

MT_DEVICE void barrier_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

MT_DEVICE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

MT_DEVICE void barrier_arrive_in_block(u32 barrier, u32 rank) {
    asm volatile(
        "{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [at]; }" ::
            "r"(barrier),
        "r"(rank)
        : "memory");
}

// The same place in another block of the cluster.
MT_DEVICE u32 in_block(u32 rank, u32 address) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

// Writes to a block of the cluster, and counts the bytes at its barrier.
MT_DEVICE void store_in_block(u32 rank, u32 to, Words<16> words, u32 barrier) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::
            "r"(in_block(rank, to)),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(in_block(rank, barrier))
        : "memory");
}

// The same for a barrier that these bytes alone complete.
MT_DEVICE void send_to_block(u32 rank, u32 to, Words<32> words, u32 barrier) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], 32;" ::"r"(in_block(rank, barrier))
        : "memory");
    MT_UNROLLED_FOR (u32 w = 0; w < 8; w += 4)
        store_in_block(rank, to + 4 * w, {words[w], words[w + 1], words[w + 2], words[w + 3]},
                       barrier);
}

// Starts copying 16 bytes of a column into shared memory, where all but the first `live` become
// zeros. The address is worked out here, or the compiler would keep each in two registers.
MT_DEVICE void copy_async_if(bool wanted, u32 to, u64 from, u32 column, u32 pitch, u32 live) {
    asm volatile(
        "{ .reg .pred p; .reg .b64 at; setp.ne.u32 p, %5, 0; mad.wide.u32 at, %2, %3, %1;"
        " @p cp.async.cg.shared.global [%0], [at], 16, %4; }" ::"r"(to),
        "l"(from), "r"(column), "r"(pitch), "r"(live), "r"(u32(wanted))
        : "memory");
}

// The same for one word, which becomes zero unless it is `live`.
MT_DEVICE void copy_word_async_if(bool wanted, u32 to, u64 from, bool live) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %3, 0; @p cp.async.ca.shared.global [%0], [%1], 4, %2; }" ::
            "r"(to),
        "l"(from), "r"(live ? 4 : 0), "r"(u32(wanted))
        : "memory");
}

MT_DEVICE void barrier_arrive_after_copies(u32 barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

MT_DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Adds one to a counter that the whole grid shares, and returns what it was.
MT_DEVICE u32 count_up(u64 counter) {
    u32 before;
    asm volatile("atom.relaxed.gpu.global.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(counter));
    return before;
}

MT_DEVICE void raise_to(u64 counter, u32 value) {
    asm volatile("red.relaxed.gpu.global.max.u32 [%0], %1;" ::"l"(counter), "r"(value));
}

// The halves of a barrier among a cluster's threads, of which those that have exited need take
// neither.
MT_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
MT_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// A numbered barrier among some of a block's threads. One that signals goes on without waiting.
template <u32 Threads> MT_DEVICE void meet_threads(u32 barrier) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}
template <u32 Threads> MT_DEVICE void signal_threads(u32 barrier) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

// After a return, the compiler may have a thread wait for the rest of its warp.
MT_DEVICE void exit_thread() { asm volatile("exit;"); }

MT_DEVICE void prefetch_line(u64 address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}
MT_DEVICE void prefetch_map(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

MT_DEVICE void tma_prefetch(const TensorMap& map, u32 x, u32 y, u32 z, u64 policy) {
    asm volatile(
        "cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;" ::"l"(
            map),
        "r"(x), "r"(y), "r"(z), "l"(policy));
}

// An operand that only streams past gets the L2 evict-first policy. For the others, evict_normal is
// not the default: it slows tiles that share lines by up to a half.
MT_DEVICE u64 cache_policy(bool streams) {
    u64 first, usual;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
    asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(usual));
    return streams ? first : usual;
}

MT_DEVICE void tma_load(u32 to, const TensorMap& map, u32 x, u32 y, u32 z, u32 barrier,
                        u64 policy) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier), "l"(policy)
        : "memory");
}

MT_DEVICE void tma_multicast(u32 to, const TensorMap& map, u32 x, u32 y, u32 z, u32 barrier,
                             u16 blocks, u64 policy) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
        " [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(to),
        "l"(map), "r"(x), "r"(y), "r"(z), "r"(barrier), "h"(blocks), "l"(policy)
        : "memory");
}

MT_DEVICE void tma_store(const TensorMap& map, u32 x, u32 y, u32 z, u32 from) {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(
            map),
        "r"(x), "r"(y), "r"(z), "r"(from)
        : "memory");
}

MT_DEVICE void tma_commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until at most `Pending` of this thread's groups of stores are still reading shared memory.
template <u32 Pending> MT_DEVICE void tma_await_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Orders this thread's shared-memory accesses before those of TMA and wgmma.
MT_DEVICE void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Stores four 8 x 8 matrices of 16-bit elements. Lane i gives the address of row i.
template <bool Transposed> MT_DEVICE void store_matrices(u32 row_address, const u32 (&pairs)[4]) {
#define MT_STORE(form)                                                      \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" form                       \
                 ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),  \
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) \
                 : "memory")
    if constexpr (Transposed) MT_STORE(".trans");
    else MT_STORE("");
}

template <bool Brain> MT_DEVICE u32 pack_halves(f32 low, f32 high) {
    if constexpr (Brain) return pair_to_bfloats(low, high);
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

MT_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
MT_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <u32 Pending> MT_DEVICE void wgmma_await() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving a use of an accumulator across a wgmma fence or wait.
MT_DEVICE void pin(f32& x) { asm volatile("" : "+f"(x)::"memory"); }
MT_DEVICE void pin(i32& x) { asm volatile("" : "+r"(x)::"memory"); }
MT_DEVICE void pin(u32& x) { asm volatile("" : "+r"(x)::"memory"); }

template <u32 Count> MT_DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <u32 Count> MT_DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}
